import pytest

from scheduler.config import Config, NodePool
from scheduler.kube import Changes
from scheduler.kube.records import Object
from scheduler.pods.opt_in import Membership, may_be_taken
from tests.support.builders import a_cluster, a_pod, bounds, container, owner, show, stored, terms

TAKEN = {"cpushare.io/opted-in-by": "namespace"}


def change(cluster, enabled="true", uid="uid-team", **given):
    """Returns the Events' reasons and messages."""
    annotations = terms(**{key.replace("_", "-"): value for key, value in given.items()})
    metadata = {
        "name": "team",
        "uid": uid,
        "annotations": annotations,
        "labels": {"cpushare.io/enabled": enabled},
    }
    warnings = []
    cluster.namespaces.on_warning = lambda _, reason, message: warnings.append(f"{reason}: {message}")
    for name in cluster.namespaces.apply_settings(Changes([stored({"metadata": metadata}, Object)], [])):
        cluster.reread(list(cluster.pods.by_name.get(name, {}).values()))
    return warnings


def member(cluster, name="pod", limit=None, cpu="2", annotations=None, **options):
    manifest = a_pod(
        container(cpu=cpu, limit=limit),
        name=name,
        namespace="team",
        annotations=TAKEN | (annotations or {}),
        **options,
    )
    return show(cluster, manifest)


def test_a_namespace_s_defaults_yield_to_a_pod_s_own_and_make_no_service_or_driver_elastic():
    cluster = a_cluster()
    assert change(cluster, alpha=0.5, beta=2, utility="Quadratic", shape=0) == []
    plain = member(cluster)
    assert bounds(plain) == (1000, 2000, 4000) and plain.fact.shape == 0
    own = member(cluster, "own", annotations=terms(alpha=0.1, utility="amdahl"))
    assert bounds(own) == (200, 2000, 4000) and own.fact.shape == 0.9
    assert bounds(member(cluster, "service", owners=[owner("ReplicaSet")])) == (2000,) * 3
    assert bounds(member(cluster, "driver", labels={"spark-role": "driver"})) == (2000,) * 3
    assert bounds(member(cluster, "limited", limit="2")) == (2000,) * 3
    assert bounds(show(cluster, a_pod(container(cpu="2"), name="elsewhere"))) == (500, 2000, 2000)
    change(cluster)
    assert bounds(plain) == (500, 2000, 2000)


def test_the_operator_s_caps_hold_and_each_warning_is_given_once():
    cluster, given = a_cluster(), {"alpha": 0, "beta": 100, "max_passed_over_seconds": 1}
    assert [warning.split(":")[0] for warning in change(cluster, **given)] == ["Capped"] * 2
    assert change(cluster, **given) == []
    assert bounds(member(cluster)) == (100, 2000, 8000)
    assert cluster.namespaces.settings("team").max_passed_over_seconds == 10
    change(cluster, max_passed_over_seconds=600)
    assert cluster.namespaces.settings("team").max_passed_over_seconds == 120


@pytest.mark.parametrize(
    ("given", "remedy", "floor"),
    [
        ({"alpha": "half"}, "a number from 0 to 1", 2000),
        ({"beta": "nan"}, "1 or more", 2000),
        ({"utility": "measured"}, "name another", 2000),
        ({"alhpa": "0.9"}, "rename it to cpushare.io/alpha", 2000),
        ({"max_passed_over_seconds": "1m"}, "a number of seconds", 500),
        ({"max_passed_over": "60"}, "rename it to cpushare.io/max-passed-over-seconds", 2000),
        ({"limit_equals_request": "true"}, "one of keep, share, share-whole-cores", 500),
        ({"weight": "2"}, "namespaces.weights", 500),
        ({"enabled": "yes"}, 'set it to "true"', 2000),
    ],
)
def test_a_mistake_names_its_remedy_and_shrinks_nothing_that_it_may_have_meant_to_keep(given, remedy, floor):
    cluster = a_cluster()
    (warning,) = change(cluster, **given)
    assert remedy in warning and member(cluster).fact.floor == floor
    assert cluster.namespaces.settings("team").max_passed_over_seconds is None


def test_only_pods_that_the_label_took_leave_with_it_and_any_pod_can_opt_out():
    cluster = a_cluster()
    change(cluster)
    taken = member(cluster)
    named = show(cluster, a_pod(container(cpu="2"), name="named", namespace="team"))
    assert member(cluster, "out", labels={"cpushare.io/enabled": "false"}).fact.floor == 2000
    change(cluster, "false")
    assert (taken.fact.floor, named.fact.floor) == (2000, 500)


def test_a_namespace_that_was_made_again_during_a_gap_in_the_watch_keeps_its_settings():
    cluster = a_cluster()
    change(cluster, uid="old")
    change(cluster, uid="new")
    assert not cluster.namespaces.apply_settings(Changes([], ["old"]))
    assert cluster.namespaces.apply_settings(Changes([], ["new"])) == {"team"}


@pytest.mark.parametrize(
    ("setting", "floors"),
    [("keep", [1500, 2000, 1499]), ("share", [375, 2000, 375]), ("share-whole-cores", [375, 500, 375])],
)
def test_a_pod_whose_limit_equals_its_request_follows_the_setting(setting, floors):
    cluster = a_cluster()
    change(cluster, limit_equals_request=setting)
    lowered = {"cpushare.io/was-guaranteed": "main"}
    entries = (
        member(cluster, "part", "1500m", "1500m"),
        member(cluster, "whole", "2"),
        member(cluster, "lowered", "1500m", "1499m", lowered),
    )
    assert [entry.fact.floor for entry in entries] == floors


@pytest.mark.parametrize(
    ("selector", "taken"),
    [
        ({}, True),
        ({"kubernetes.io/os": "linux"}, True),
        ({"disk": "ssd"}, False),
        ({"pool": "web"}, False),
        ({"pool": "batch", "disk": "ssd"}, True),
    ],
)
def test_a_pod_that_may_need_nodes_outside_the_pool_is_left_to_the_default_scheduler(selector, taken):
    membership = Membership.of(Config(node_pool=NodePool({"pool": "batch"})), "cpushare", "home")
    assert may_be_taken(membership, stored(a_pod(container(cpu="1"), nodeSelector=selector))) == taken
    assert not may_be_taken(membership, stored(a_pod(container(cpu="1"), namespace="home")))
