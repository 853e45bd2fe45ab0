import msgspec
import pytest

from scheduler.kube import Changes
from scheduler.kube.records import Pod
from trace_replay.clusters.virtual import accounting
from trace_replay.clusters.virtual.audit import Auditor, Load


def container(name, cpu, memory="0", **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu, "memory": memory}}, **more}


def a_pod(name, cpu, *, shown=None, allocated=None, memory="0", phase="Running", reason="", **spec):
    status = {"name": "main", "allocatedResources": {"cpu": allocated or cpu}}
    status["resources"] = {"requests": {"cpu": shown or cpu}}
    pod = {
        "metadata": {"name": name, "namespace": "n", "uid": name},
        "spec": {"nodeName": "node", "containers": [container("main", cpu, memory)], **spec},
        "status": {"phase": phase, "reason": reason, "containerStatuses": [status]},
    }
    return msgspec.convert(pod, Pod)


def audit(*events):
    auditor = Auditor({"node": Load(cpu=2000, memory=100 << 20, pods=3)})
    for event in events:
        auditor.observe(event if isinstance(event, Changes) else Changes([event], []))
    return auditor


@pytest.mark.parametrize(
    ("events", "what"),
    [
        ([a_pod("a", "2"), a_pod("b", "1m")], "cpu 2001 of 2000 after n/b"),
        ([a_pod("a", "1"), a_pod("b", "1"), a_pod("a", "2", shown="1", allocated="1")], "cpu 3000"),
        ([a_pod("a", "1", shown="2"), a_pod("b", "1")], "cpu 3000"),
        ([a_pod("a", "1", allocated="2"), a_pod("b", "1")], "cpu 3000"),
        ([a_pod("a", "1", memory="101Mi")], f"memory {101 << 20}"),
        ([a_pod(name, "1m") for name in "abcd"], "pods 4"),
    ],
    ids=["binding", "grow", "shrink not shown", "shrink not allocated", "memory", "pod limit"],
)
def test_each_way_of_overfilling_a_node_is_one_violation(events, what):
    (violation,) = audit(*events, events[-1]).violations
    assert what in violation


@pytest.mark.parametrize(
    "frees",
    [a_pod("a", "1"), a_pod("a", "2", phase="Succeeded"), Changes([], ["a"])],
    ids=["shrink", "end", "deletion"],
)
def test_room_that_was_freed_may_be_used(frees):
    assert audit(a_pod("a", "2"), frees, a_pod("b", "1")).violations == []


def test_a_second_excess_counts_though_it_is_smaller_than_the_first():
    assert len(audit(a_pod("a", "4"), Changes([], ["a"]), a_pod("b", "3")).violations) == 2


@pytest.mark.parametrize(("newcomer", "violations"), [("2", 0), ("3", 1)])
def test_a_list_is_judged_only_as_a_whole(newcomer, violations):
    page = Changes([a_pod("b", newcomer)], [], listing=True)
    assert len(audit(a_pod("a", "2"), page, Changes([], ["a"], listed=True)).violations) == violations


def test_a_kubelets_refusal_is_recorded():
    assert audit(a_pod("a", "1", phase="Failed", reason="OutOfcpu")).refused == {"n/a": "OutOfcpu"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"initContainers": [container("s", "250m", restartPolicy="Always")], "overhead": {"cpu": "100m"}},
            1350,
        ),
        ({"initContainers": [container("s", "250m", restartPolicy="Always"), container("i", "2")]}, 2250),
        ({"initContainers": [container("i", "2"), container("s", "250m", restartPolicy="Always")]}, 2000),
        ({"resources": {"requests": {"cpu": "3"}}}, 3000),
    ],
)
def test_a_pod_counts_as_kube_scheduler_counts_it(spec, expected):
    assert accounting.cpu_committed(a_pod("a", "1", **spec)) == expected
