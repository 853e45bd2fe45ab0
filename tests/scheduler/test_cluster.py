"""What our copy of the cluster keeps, forgets and survives."""

from scheduler.kube import Changes, records, rules
from scheduler.pods.quota import Quota
from tests.support.builders import (
    a_cluster,
    a_pod,
    bounds,
    container,
    owner,
    show,
    show_rule,
    stored,
)

TWO = container(cpu="2")


def test_nothing_is_kept_of_pods_and_nodes_that_are_gone():
    cluster = a_cluster()
    for turn in range(50):
        node = stored(
            {"metadata": {"name": f"n{turn}"}, "status": {"allocatable": {"cpu": "4"}}}, records.Node
        )
        cluster.nodes.apply(Changes([node], []))
        show(cluster, a_pod(TWO, name="a", namespace=f"ns{turn}", nodeName=f"n{turn}", owners=[owner("Pod")]))
        show(cluster, a_pod(TWO, name="b", nodeSelector={"turn": str(turn)}))
        assert len(cluster.policy.describe_nodes().node) == 1
        cluster.nodes.apply(Changes([], [node.metadata.uid]))
        cluster.apply_pods(Changes([], ["uid-a", "uid-b"]))
        assert not len(cluster.policy.describe_nodes().node)
    assert max(cluster.nodes.ids.end, cluster.namespaces.ids.end, cluster.nodes.node_sets.end) <= 2
    assert not (cluster.pods.by_uid or cluster.pods.by_id or cluster.pods.by_name)


def test_a_change_of_rule_has_only_the_pods_read_again_that_it_covered_or_now_covers():
    cluster, read = a_cluster(), []
    for name in "abc":
        show(
            cluster, a_pod(TWO, name=name, owners=[owner("Job", name)], priorityClassName=name, nodeName="n")
        )
    cluster.pods.on_change = lambda entry, *_: read.append((entry.pod.metadata.name, entry.fact.floor))
    for target in "ab":
        show_rule(cluster, rules.Autoscaler, "vertical", targetRef={"kind": "Job", "name": target})
    show_rule(cluster, rules.ResourceQuota, "whole", hard={"cpu": "8"})
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["c"]}]}
    show_rule(cluster, rules.ResourceQuota, "scoped", hard={"cpu": "8"}, scopeSelector=scope)
    cluster.apply_rules(Changes([], ["uid-scoped"]))
    assert read == [("a", 2000), ("a", 500), ("b", 2000), ("c", 2000), ("c", 500)]


def test_a_pod_that_trips_a_bug_is_fixed_load_and_stops_nothing_else(monkeypatch):
    cluster = a_cluster()
    with monkeypatch.context() as broken:
        broken.setattr("scheduler.pods.reading.size", None)
        assert bounds(show(cluster, a_pod(TWO, name="odd", activeDeadlineSeconds=13))) == (2000, 2000, 2000)
    assert bounds(show(cluster, a_pod(TWO))) == (500, 2000, 2000)


def test_a_late_reply_neither_revives_a_deleted_pod_nor_undoes_a_newer_fact():
    cluster = a_cluster()
    old = stored(a_pod(TWO))
    entry = show(cluster, a_pod(container(cpu="1")))
    cluster.pods.refresh(old)
    assert entry.fact.spec == 1000
    cluster.apply_pods(Changes([], ["uid-pod"]))
    cluster.pods.refresh(stored(a_pod(TWO)))
    assert not cluster.pods.by_uid


def test_a_quota_dates_from_the_last_edit_of_its_spec():
    edits = [
        {"time": f"2030-01-0{day}T00:00:00Z", "fieldsV1": {part: {}}}
        for day, part in enumerate(["f:spec", "f:spec", "f:metadata", "f:status"], 1)
    ]
    quota = stored({"metadata": {"name": "cpu", "managedFields": edits}}, rules.ResourceQuota)
    assert Quota.of(quota).since.day == 2
