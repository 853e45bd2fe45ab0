"""What the mirror keeps, forgets and survives."""

from scheduler.kube import Changes, records
from tests.support.builders import (
    a_mirror,
    a_pod,
    bounds,
    container,
    owner,
    show,
    show_rule,
    stored,
)

TWO = container(cpu="2")


def test_the_mirror_keeps_nothing_of_pods_and_nodes_that_are_gone():
    mirror = a_mirror()
    for turn in range(50):
        node = stored(
            {"metadata": {"name": f"n{turn}"}, "status": {"allocatable": {"cpu": "4"}}}, records.Node
        )
        mirror.nodes.apply(Changes([node], []))
        show(mirror, a_pod(TWO, name="a", namespace=f"ns{turn}", nodeName=f"n{turn}", owners=[owner("Pod")]))
        show(mirror, a_pod(TWO, name="b", nodeSelector={"turn": str(turn)}))
        mirror.flush()
        mirror.nodes.apply(Changes([], [node.metadata.uid]))
        mirror.apply_pods(Changes([], ["uid-a", "uid-b"]))
        mirror.flush()
    assert max(mirror.nodes.ids.end, mirror.namespaces.end, mirror.nodes.placements.end) <= 2
    assert not (mirror.by_uid or mirror.by_id or mirror.by_name or len(mirror.policy.describe_nodes().node))


def test_a_change_of_rule_has_only_the_pods_read_again_that_it_covered_or_now_covers():
    mirror, read = a_mirror(), []
    for name in "abc":
        show(mirror, a_pod(TWO, name=name, owners=[owner("Job", name)], priorityClassName=name))
    mirror.on_change = lambda entry, *_: read.append((entry.pod.metadata.name, entry.fact.floor))
    for target in "ab":
        show_rule(mirror, records.Autoscaler, "vertical", targetRef={"kind": "Job", "name": target})
    show_rule(mirror, records.ResourceQuota, "whole", hard={"cpu": "8"})
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["c"]}]}
    show_rule(mirror, records.ResourceQuota, "scoped", hard={"cpu": "8"}, scopeSelector=scope)
    mirror.apply_rules(Changes([], ["uid-scoped"]))
    assert read == [("a", 2000), ("a", 500), ("b", 2000), ("c", 2000), ("c", 500)]


def test_a_pod_that_trips_a_bug_is_fixed_load_and_stops_nothing_else(monkeypatch):
    mirror = a_mirror()
    with monkeypatch.context() as broken:
        broken.setattr("scheduler.pods.reading.size", None)
        assert bounds(show(mirror, a_pod(TWO, name="odd"))) == (2000, 2000, 2000)
    assert bounds(show(mirror, a_pod(TWO))) == (500, 2000, 2000)


def test_a_late_reply_neither_revives_a_deleted_pod_nor_undoes_a_newer_fact():
    mirror = a_mirror()
    old = stored(a_pod(TWO))
    entry = show(mirror, a_pod(container(cpu="1")))
    mirror.refresh(old)
    assert entry.fact.spec == 1000
    mirror.apply_pods(Changes([], ["uid-pod"]))
    mirror.refresh(stored(a_pod(TWO)))
    assert not mirror.by_uid
