"""From kube-scheduler's messages, and the constraints of a pod, to the nodes where room may be made."""

from types import SimpleNamespace

import msgspec
import pytest

from scheduler.kube import Changes, records
from scheduler.placement import devices
from scheduler.placement.selectors import Device, may_select
from tests.support.builders import a_cluster, a_pod, container, show, stored

ZONE, APP = "zone", {"matchLabels": {"app": "web"}}
NEAR = {
    "podAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": ZONE, "labelSelector": APP}]
    }
}
SPREAD = {"topologyKey": "name", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": APP}
SOME = "1 Insufficient cpu, 2 node(s) didn't match pod affinity rules"


@pytest.fixture
def view():
    """Three full nodes; `a` and `b` share a zone, and `c` is tainted. The app runs on `a`."""
    cluster = a_cluster()
    for name in "abc":
        node = {"metadata": {"name": name, "labels": {"name": name, ZONE: "far" if name == "c" else "near"}}}
        node["spec"] = {"taints": [{"key": "special", "effect": "NoSchedule"}] if name == "c" else []}
        status = {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}}
        cluster.apply_nodes(Changes([stored(node, records.Node, status=status)], []))
        labels = {"app": "web"} if name == "a" else {}
        show(cluster, a_pod(container(cpu="4"), name=f"on-{name}", nodeName=name, labels=labels))
    return cluster


def refused(pod, reasons):
    message = f"0/3 nodes are available: {reasons}. preemption: 0/3 nodes are available: 3 Insufficient cpu."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return pod | {"status": {"conditions": [condition]}}


def planned(cluster, manifest):
    cluster.policy.tick(0)
    entry = show(cluster, manifest)
    cluster.policy.tick(1)
    return cluster.nodes.ids.keys.get(cluster.policy.describe_pod(entry.fact.id).node)


@pytest.mark.parametrize(
    ("reasons", "gets_room"),
    [
        ("2 Insufficient cpu, 1 node(s) had untolerated taint {special: }", True),
        ("3 Insufficient nvidia.com/gpu", True),
        ("2 cpushare: no room, 1 node(s) were unschedulable", True),
        ("1 Insufficient cpu, 2 cannot allocate all claims", True),
        ("2 cannot allocate all claims, 1 node(s) had untolerated taint {special: }", False),
        ('persistentvolumeclaim "data" not found', False),
    ],
)
def test_room_is_made_only_if_some_node_lacks_nothing_else(view, reasons, gets_room):
    assert bool(planned(view, refused(a_pod(container(cpu="1")), reasons))) == gets_room


def test_a_node_with_room_that_was_not_offered_is_ruled_out(view):
    view.pods.forget("uid-on-a")
    assert (
        planned(view, refused(a_pod(container(cpu="1")), "1 Insufficient cpu, 1 cannot allocate all claims"))
        == "b"
    )


def test_affinity_follows_a_pod_on_a_node_that_this_one_does_not_select(view):
    assert (
        planned(view, refused(a_pod(container(cpu="1"), affinity=NEAR, nodeSelector={"name": "b"}), SOME))
        == "b"
    )


@pytest.mark.parametrize(("taints", "node"), [("Ignore", None), ("Honor", "a")])
def test_a_spread_counts_tainted_nodes_as_it_says(view, taints, node):
    show(view, a_pod(container(cpu="0"), name="second", nodeName="b", labels={"app": "web"}))
    spread = [SPREAD | {"nodeTaintsPolicy": taints}]
    pod = a_pod(container(cpu="1"), labels={"app": "web"}, topologySpreadConstraints=spread)
    assert planned(view, refused(pod, SOME)) == node


@pytest.mark.parametrize(("cpu", "asks_for", "node"), [("1", 0, None), ("1500m", 500, "b")])
def test_a_replica_asks_only_for_what_its_predecessor_will_not_leave(view, cpu, asks_for, node):
    labels = {"app.kubernetes.io/name": "cpushare", "app.kubernetes.io/component": "scheduler"}
    alike = {"labels": labels, "schedulerName": "default-scheduler"}
    old = a_pod(container(cpu="1"), name="old", nodeName="b", **alike)
    old["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    show(view, old)
    assert (
        planned(view, refused(a_pod(container(cpu=cpu), name="new", **alike), "3 Insufficient cpu")) == node
    )
    new = view.pods.by_uid["uid-new"]
    assert new.fact.replica * new.fact.spec == asks_for
    view.pods.forget("uid-old")
    assert (new.fact.replica, new.fact.spec) == (True, 1000 + asks_for)


def test_nodes_that_change_places_under_one_message_are_told_apart_afresh(view):
    near = {"topologyKey": "name", "labelSelector": APP}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    view.policy.tick(0)
    entry = show(view, refused(a_pod(container(cpu="2"), affinity=affinity), SOME))
    assert entry.verdict.ruled_out == {"b", "c"}
    view.apply_pods(Changes([], ["uid-on-a"]))
    show(view, a_pod(container(cpu="4"), name="filler", nodeName="a"))
    show(view, a_pod(container(cpu="0"), name="moved", nodeName="b", labels={"app": "web"}))
    for uid in list(view.pods.verdicts.worked_out):
        view.judge_again(uid)
    assert entry.verdict.ruled_out == {"a", "c"}


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        ("device.driver == 'other.test'", False),
        ("device.attributes['cards.test'].model.lowerAscii().matches('^big')", True),
        ("device.attributes['cards.test'].model in ['Small', 'Tiny']", False),
        ("device.attributes['links.test'].lanes > 8", False),
        ("has(device.attributes['cards.test'].colour)", False),
        ("device.attributes['cards.test'].firmware.isGreaterThan(semver('1.9.0'))", True),
        ("device.attributes['cards.test'].firmware.isLessThan(semver('1.9.0'))", False),
        ("device.capacity['cards.test'].memory.compareTo(quantity('40960Mi')) == 0", True),
        ("device.capacity['cards.test'].memory.isGreaterThan(quantity('43G'))", False),
        ("cel.bind(card, device.attributes['cards.test'], card.isNew && card.model == 'Big')", False),
        ("cel.bind(card, device.attributes['cards.test'], !card.isNew)", True),
        ("device.attributes['cards.test'].firmware.unheardOf()", True),
        ("device.attributes['cards.test'].firmware.unheardOf() && device.driver == 'other.test'", False),
    ],
)
def test_a_device_is_ruled_out_only_by_a_selector_that_is_surely_false(expression, selected):
    attributes = {"model": {"string": "Big"}, "links.test/lanes": {"int": 8}, "isNew": {"bool": False}}
    attributes["firmware"] = {"version": "1.10.0+7"}
    device = msgspec.convert({"attributes": attributes, "capacity": {"memory": {"value": "40Gi"}}}, Device)
    assert may_select(expression, "cards.test", device) == selected


def test_many_pods_with_a_slow_selector_share_one_allowance_of_time(view, monkeypatch):
    asked = []
    monkeypatch.setattr(devices, "time", SimpleNamespace(monotonic=lambda: 0.06 * len(asked)))
    monkeypatch.setattr(devices, "may_select", lambda *_: asked.append(True) or True)
    claims, slices, _ = view.pods.verdicts.stores[-3:]
    request = {"exactly": {"selectors": [{"cel": {"expression": "slow"}}]}}
    for store, spec in (
        (claims, {"devices": {"requests": [request]}}),
        (slices, {"nodeName": "a", "devices": [{"name": str(n)} for n in range(8)]}),
    ):
        store.apply(Changes([stored({"metadata": {"name": "card"}, "spec": spec}, store.kind)], []))
    pod = stored(a_pod(container(cpu="1"), resourceClaims=[{"name": "a", "resourceClaimName": "card"}]))
    assert {view.pods.verdicts.ruled_out(pod) for _ in range(50)} == {frozenset("bc")}
    assert len(asked) == 2
