"""One scenario on both kubelets, so that what other tests show on the virtual one holds on the real one."""

import pytest

from tests.support.cluster import condition, virtual_nodes
from tests.support.kubelet import busybox_pod
from trace_replay.simulator.node_model import Latencies

pytestmark = pytest.mark.kubelet


@pytest.fixture(params=["real", "virtual"])
def here(request, node):
    """A node of 2000m, as the part of a pod's spec that binds it there unchecked."""
    if request.param == "real":
        yield {"nodeName": node.name}
    else:
        with virtual_nodes(node.plane, 1, 2000, latencies=Latencies()):
            yield {"nodeName": "node-0"}


def acknowledged(pod):
    (status,) = pod["status"]["containerStatuses"]
    wanted = pod["spec"]["containers"][0]["resources"]["requests"]
    return (
        pod["status"]["observedGeneration"] == pod["metadata"]["generation"]
        and status["allocatedResources"] == status["resources"]["requests"] == wanted
        and not (condition(pod, "PodResizePending") or condition(pod, "PodResizeInProgress"))
    )


def test_both_kubelets_refuse_and_delay_the_same_things(here, pods):
    def admit(name, cpu):
        pods.submit(busybox_pod(name, cpu, **here))
        status = pods.wait_until(name, lambda pod: pod["status"]["phase"] != "Pending")["status"]
        return status.get("reason", status["phase"])

    def wait_for_answer(name, reason):
        pods.wait_until(name, lambda pod: condition(pod, "PodResizePending").get("reason") == reason)

    assert [admit("a", "1"), admit("b", "1"), admit("on-a-full-node", "100m")] == ["Running"] * 2 + [
        "OutOfcpu"
    ]

    # A shrink frees nothing until its status shows. The kubelet looks once a second and has only just
    # looked, so a newcomer is in time to fail; on a crowded machine that can take another try.
    share = 1000
    for attempt in range(5):
        pods.resize("a", f"{share - 20}m")
        pods.wait_until("a", acknowledged)
        share -= 120
        assert not acknowledged(pods.resize("a", f"{share}m"))
        early = admit(f"early-{attempt}", f"{1000 - share}m")
        pods.wait_until("a", acknowledged)
        if early == "OutOfcpu":
            break
        pods.delete(f"early-{attempt}")
    assert early == "OutOfcpu"
    assert admit("after-the-acknowledgement", f"{1000 - share}m") == "Running"

    pods.resize("b", "3")
    wait_for_answer("b", "Infeasible")
    pods.resize("b", "1100m")
    wait_for_answer("b", "Deferred")
    assert pods.share("b") == 1000

    # The deferred grow takes the room that another pod frees, ahead of any newcomer.
    pods.delete("after-the-acknowledgement")
    pods.wait_until("b", acknowledged)
    assert pods.share("b") == 1100
    assert admit("after-the-grow", f"{1000 - share}m") == "OutOfcpu"

    assert [pods.get(name)["status"]["containerStatuses"][0]["restartCount"] for name in "ab"] == [0, 0]
