"""The queue brings nodes, and a short cluster keeps them, as judged by a stand-in for the autoscalers."""

import asyncio
import signal
import socket
import time
from contextlib import ExitStack

import pytest

from scheduler.commands import explain
from tests.support.autoscaler import Autoscaler
from tests.support.builders import terms
from tests.support.cluster import wait_for
from tests.support.scheduler_rig import fill, is_gated

HOME = "/api/v1/namespaces/kube-system"


def placeholders(rig):
    return rig.plane.request("GET", f"{HOME}/pods?labelSelector=cpushare.io/placeholder")["items"]


def count(pods, phase="Running"):
    return sum(pod["status"]["phase"] == phase for pod in pods.all())


def marks(pods):
    annotations = (key for pod in pods.all() for key in pod["metadata"].get("annotations", ()))
    return [key for key in annotations if "holds-node" in key or "karpenter" in key or "autoscaler" in key]


def scale_until_all_run(autoscaler, pods):
    wait_for(lambda: autoscaler.scale_up() or not count(pods, "Pending"), "all pods to run", every=0.5)


@pytest.mark.parametrize(
    ("nodes", "cores", "large", "waiting", "cpu"),
    [
        (2, 16, 9, 2, "300m"),
        pytest.param(4, 64, 40, 100, "500m", marks=pytest.mark.slow),
        pytest.param(2, 16, 9, 60, "2", marks=pytest.mark.slow),
    ],
)
def test_waiting_pods_bring_no_more_nodes_than_by_default_and_the_nodes_go_again(
    rig, pods, nodes, cores, large, waiting, cpu
):
    def submit(tenant, names, cpu, **options):
        for name in names:
            tenant.create(name, cpu, demand=cpu, **options)

    busy, late = [f"busy-{n}" for n in range(nodes * large)], [f"late-{n}" for n in range(waiting)]
    rig.nodes(nodes, cores * 1000, measured=True, speed=30)  # a pod is measured from its tenth second
    with ExitStack() as added:
        stock, tenant = Autoscaler(rig.plane, added, cores * 1000), rig.pods()
        submit(tenant, busy, "2", scheduler="default-scheduler")
        submit(tenant, late, cpu, scheduler="default-scheduler")
        scale_until_all_run(stock, tenant)
        tenant.delete_all()
    rig.plane.request("DELETE", "/api/v1/nodes?labelSelector=added")

    with ExitStack() as added:
        ours = Autoscaler(rig.plane, added, cores * 1000)
        # They start before their use is measured, and then saturate their nodes.
        rig.proxy.inject("GET /apis/metrics", status=503)
        wait_for(lambda: not rig.metric("cpushare_measured_pods"))
        submit(pods, busy, "2")
        wait_for(lambda: count(pods) == len(busy), "crowded nodes")
        rig.proxy.reset()
        wait_for(lambda: rig.metric("cpushare_measured_pods") == len(busy), "their use")
        submit(pods, late, cpu)
        pods.wait_until(late[-1], lambda pod: not is_gated(pod) or placeholders(rig))
        assert "cores of the nodes that it may use are busy" in why(rig, pods, late[-1])
        scale_until_all_run(ours, pods)
        wait_for(lambda: not placeholders(rig), "the placeholders to go")
        print(f"nodes added: {ours.added}; under the default scheduler: {stock.added}")
        assert 0 < ours.added <= stock.added and not ours.nodes_wanted()

        if waiting == 2:  # the new node's pods would fit into the others' headroom
            wait_for(lambda: ours.spare_nodes(heeding=False) and not ours.spare_nodes(), "it to be held")
            for name in busy[2:]:
                rig.plane.request("DELETE", f"{pods.path}/{name}")
            wait_for(lambda: not marks(pods), "the holds to end")
        else:
            pods.delete_all()
        assert len(ours.spare_nodes()) == nodes + ours.added
        pods.delete_all()


def why(rig, pods, name):
    return asyncio.run(
        explain.ask(f"pod/{name}", pods.namespace, None, rig.plane.kubeconfig, None)
    ).waits_because


@pytest.mark.slow
def test_placeholders_are_harmless_and_neither_they_nor_holds_outlive_cpushare(rig, node, pods):
    def shown():
        """The placeholders' UIDs, once they stand for all the pods that were not let out."""

        def complete():
            found = [pod for pod in placeholders(rig) if pod["status"].get("conditions")]
            return len(found) == sum(map(is_gated, pods.all())) and {pod["metadata"]["uid"] for pod in found}

        return wait_for(complete, "a placeholder for each gated pod", every=0.5)

    level = "pod-security.kubernetes.io/enforce"
    rig.plane.request("PATCH", HOME, {"metadata": {"labels": {level: "restricted"}}})
    fill(pods, "a", "b", "c", annotations=terms(alpha=0.6))
    for index in range(80):
        pods.create(f"secret-{index}", "3", annotations=terms(alpha=1, job="secret"))
    first = shown()
    assert "secret" not in str(placeholders(rig)) and pods.namespace not in str(placeholders(rig))
    assert rig.metric("cpushare_namespace_waiting_pods") == 80
    wait_for(lambda: marks(pods), "the node to be held")

    with rig.stopped(signal.SIGKILL):
        rig.nodes(prefix="empty")
        time.sleep(2)
        assert not any(pod["spec"].get("nodeName") for pod in placeholders(rig))
        rig.plane.request("DELETE", "/api/v1/nodes/empty-0")
    time.sleep(3)
    assert shown() <= first

    with rig.stopped(signal.SIGTERM):
        assert not placeholders(rig)
        rig.plane.request("PATCH", HOME, {"metadata": {"labels": {level: None}}})
        own = {"containers": [{"name": "cpushare", "image": "none"}], "schedulerName": "none"}
        rig.plane.request("POST", f"{HOME}/pods", {"metadata": {"name": socket.gethostname()}, "spec": own})
    shown()
    rig.replica.serve.stop(signal.SIGKILL)
    rig.plane.request("DELETE", f"{HOME}/pods/{socket.gethostname()}")
    wait_for(lambda: not placeholders(rig), "them to go with cpushare's pod")

    rig.start()
    shown()
    rig.replica.serve.stop(signal.SIGKILL)
    assert marks(pods) and rig.run("serve", "--dry-run", "--once").stdout.count("Pods: 83,") == 1
    assert "Not restored" in rig.run("restore", "--force").stdout
    assert not placeholders(rig) and not marks(pods)
