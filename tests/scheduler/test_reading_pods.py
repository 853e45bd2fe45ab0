"""From a pod and its namespace's rules to bounds, and from a share to containers. No server is needed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allocator import curves
from scheduler.kube import Changes, rules
from scheduler.kube.quantities import cpu_text
from scheduler.pods import footprint, sizing
from tests.support.builders import (
    a_cluster,
    a_pod,
    bounds,
    container,
    guaranteed,
    owner,
    show,
    show_rule,
    sidecar,
    stored,
    terms,
)

TWO = container(cpu="2")


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (a_pod(TWO), (500, 2000, 2000)),
        (a_pod(TWO, container("other", "1")), (750, 3000, 3000)),
        (a_pod(TWO, container("istio-proxy", "200m"), container("tiny", "50m")), (750, 2250, 2250)),
        (
            a_pod(container(cpu="4"), initContainers=[sidecar("s", "250m")], overhead={"cpu": "100m"}),
            (1350, 4350, 4350),
        ),
        (a_pod(container(cpu="1"), initContainers=[container("init", "2")]), (2000, 2000, 2000)),
        (a_pod(TWO, initContainers=[sidecar("s", "250m"), container("init", "1")]), (1250, 2250, 2250)),
        (a_pod(TWO, initContainers=[container("init", "1"), sidecar("s", "250m")]), (1000, 2250, 2250)),
        (a_pod(container(cpu="2", limit="3"), annotations=terms(beta=2)), (500, 2000, 3000)),
        (a_pod(container(cpu="2", limit="2"), annotations=terms(beta=2)), (500, 2000, 2000)),
        (a_pod(container(cpu="100m"), annotations=terms(alpha=0.07, beta=1.15)), (7, 100, 115)),
        (a_pod(TWO, annotations=terms(alpha=" 0.5 ", utility="Sigmoid")), (1000, 2000, 2000)),
        (a_pod(TWO, annotations=terms(alpha=0, beta=99)), (100, 2000, 8000)),
        (a_pod(TWO, owners=[owner("ReplicaSet")], annotations=terms(alpha=0.5)), (1000, 2000, 2000)),
        (a_pod(TWO, owners=[owner("Job")]), (500, 2000, 2000)),
    ],
)
def test_a_pods_floor_request_and_ceiling(pod, expected):
    assert bounds(show(a_cluster(), pod)) == expected


RESTARTS = container(cpu="2", resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])
WILLING = terms(alpha=0.5)


@pytest.mark.parametrize(
    ("pod", "qos", "reason"),
    [
        (a_pod(container(), annotations=WILLING), "BestEffort", "BestEffort"),
        (a_pod(RESTARTS, annotations=WILLING), "Burstable", "would restart it"),
        (a_pod(TWO, annotations=WILLING, resources={"requests": {"cpu": "3"}}), "Burstable", "pod-level"),
        (a_pod(TWO, annotations=WILLING, os={"name": "windows"}), "Burstable", "Windows"),
        (a_pod(container(memory="1Gi"), annotations=WILLING), "Burstable", "requests no CPU"),
        (a_pod(TWO, initContainers=[container("fetch", "2")]), "Burstable", "an init container"),
        (a_pod(TWO, annotations=terms(enabled="false")), "Burstable", "is a label"),
        (a_pod(guaranteed()), "Guaranteed", "limit equals its request"),
        (a_pod(container(cpu="2", limit="2000m")), "Burstable", "limit equals its request"),
        (a_pod(TWO, labels={"spark-role": "driver"}), "Burstable", "depend on it"),
        *((a_pod(TWO, owners=[owner(kind)]), "Burstable", kind) for kind in ("ReplicaSet", "DaemonSet")),
    ],
)
def test_what_a_resize_could_hurt_is_fixed_load(pod, qos, reason):
    entry = show(a_cluster(), pod, qos)
    assert bounds(entry) == (entry.fact.spec,) * 3
    assert reason in entry.reading.fixed_because


@pytest.mark.parametrize(
    ("given_terms", "named"),
    [
        *(({"alpha": text}, "alpha") for text in ("", "nan", "1.5", "-1", "0,5")),
        *(({"beta": text}, "beta") for text in ("inf", "0.5")),
        ({"weight": "0"}, "weight"),
        ({"utility": "linear"}, "utility"),
        ({"utility": "amdahl", "shape": "2"}, "shape"),
        ({"aplha": "0.9"}, "alpha"),
        ({"Alpha": "0.9"}, "alpha"),
        ({"utility": "measured"}, "points"),
        ({"points": "1:2, fast"}, "points"),
        ({"points": "1:nan, 2:3"}, "points"),
        ({"points": "1:1,2:2", "utility": "log"}, "points"),
        ({"original-cpu": '{"version": 2}'}, "original-cpu has format version 2"),
    ],
)
def test_a_bad_annotation_is_named_and_makes_the_pod_fixed_load(given_terms, named):
    entry = show(a_cluster(), a_pod(TWO, annotations=terms(**given_terms)))
    assert bounds(entry) == (2000, 2000, 2000)
    assert f"cpushare.io/{named}" in entry.reading.annotations.error


@pytest.mark.parametrize(
    ("given", "weight"),
    [({}, 0), ({"weight": "x"}, 0), ({"weight": 16, "alpha": "half"}, 16), ({"weight": 16, "aplha": 1}, 16)],
)
def test_a_pod_states_its_jobs_weight_only_if_that_can_be_read(given, weight):
    assert show(a_cluster(), a_pod(TWO, annotations=terms(**given))).fact.job_weight == weight


def test_the_operators_defaults_and_caps_apply():
    caps = {"weight": {"min": 1, "max": 2}, "utility": ["log", "sigmoid"]}
    cluster = a_cluster({"pods": {"defaults": {"alpha": 0.5, "utility": "sigmoid"}, "caps": caps}})
    fact = show(cluster, a_pod(TWO, annotations=terms(weight=50, shape=1000))).fact
    assert (fact.floor, fact.job_weight, fact.curve, fact.shape) == (1000, 2, curves.SIGMOID, 20)
    assert (
        "log, sigmoid"
        in show(cluster, a_pod(TWO, annotations=terms(utility="amdahl"))).reading.annotations.error
    )


def test_a_measured_curve_is_held_only_while_its_pod_lives():
    cluster, pod = a_cluster(), a_pod(TWO, annotations=terms(points="250m:41, 1:100, 2:130"))
    show(cluster, pod)
    fact = show(cluster, pod).fact
    assert fact.curve == curves.MEASURED
    cluster.apply_pods(Changes([], ["uid-pod"]))
    _, shape = cluster.policy.curves.add([(1, 1), (3, 2.5)], 3)
    assert shape == fact.shape, "its row is free again"


def test_pods_form_a_job_by_annotation_else_by_controller_and_a_driver_joins_its_executors():
    cluster = a_cluster()

    def job(name, **options):
        return show(cluster, a_pod(TWO, name=name, **options)).fact.job

    assert job("a", owners=[owner("Job")]) == job("b", owners=[owner("Job")]) != job("c") != job("d")
    assert job("e", annotations=terms(job="x")) == job("f", annotations=terms(job="x"), owners=[owner("Job")])
    assert job("g", annotations=terms(job="x"), namespace="other") != job("h", annotations=terms(job="x"))
    executor = job("executor", owners=[owner("Pod", "driver")])  # listed before its owner
    assert job("driver", owners=[owner("SparkApplication")]) == executor
    assert "depend on it" in cluster.pods.by_uid["uid-driver"].reading.fixed_because


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}, (1500, 2000, 3000)),
        ({"type": "Container", "min": {"cpu": "700m"}}, (700, 2000, 3000)),
        ({"type": "Pod", "min": {"cpu": "900m"}}, (900, 2000, 3000)),
        ({"type": "Pod", "maxLimitRequestRatio": {"cpu": "2.5"}}, (1200, 2000, 3000)),
        ({"type": "PersistentVolumeClaim"}, (500, 2000, 3000)),
    ],
)
def test_a_limit_range_narrows_the_bounds_until_it_is_deleted(limit, expected):
    cluster = a_cluster()
    entry = show(cluster, a_pod(container(cpu="2", limit="3"), annotations=terms(beta=2)))
    show_rule(cluster, rules.LimitRange, limits=[limit])
    assert bounds(entry) == expected
    cluster.apply_rules(Changes([], ["uid-rule"]))
    assert bounds(entry) == (500, 2000, 3000)


@pytest.mark.parametrize(
    ("pod", "defaults", "floor"),
    [
        (a_pod(TWO), {"default": {"cpu": "3"}}, 2000),
        (a_pod(TWO), {"defaultRequest": {"memory": "1Gi"}}, 2000),
        (a_pod(TWO, initContainers=[sidecar("s", None)]), {"defaultRequest": {"cpu": "1"}}, 2000),
        (a_pod(TWO), {"defaultRequest": {"cpu": "1"}}, 500),
        (a_pod(container(cpu="2", memory_limit="1Gi")), {"default": {"memory": "64Mi"}}, 500),
    ],
)
def test_a_pod_that_lacks_a_limit_ranges_defaults_is_fixed_load(pod, defaults, floor):
    cluster = a_cluster()
    entry = show(cluster, pod)
    show_rule(cluster, rules.LimitRange, limits=[{"type": "Container", **defaults}])
    assert entry.fact.floor == floor


def test_a_vertical_autoscaler_on_a_cronjob_covers_its_jobs_pods():
    cluster = a_cluster()
    covered = show(cluster, a_pod(TWO, name="a", owners=[owner("Job", "nightly-2910")]))
    other = show(cluster, a_pod(TWO, name="b", owners=[owner("Job", "weekly-2910")]))
    show_rule(cluster, rules.Autoscaler, targetRef={"kind": "CronJob", "name": "nightly"})
    assert (covered.fact.floor, other.fact.floor) == (2000, 500)


def test_pods_that_a_scoped_or_a_limits_quota_counts_are_not_shrunk():
    cluster = a_cluster()
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    show_rule(cluster, rules.ResourceQuota, "scoped", hard={"cpu": "8"}, scopeSelector=scope)
    show_rule(cluster, rules.ResourceQuota, "limits", hard={"limits.cpu": "8"})
    assert (
        show(cluster, a_pod(container(cpu="2", limit="3"), name="a", priorityClassName="high")).fact.floor
        == 2000
    )
    assert show(cluster, a_pod(container(cpu="2", limit="3"), name="b")).fact.floor == 500
    assert show(cluster, a_pod(guaranteed(), name="c", annotations=WILLING), "Guaranteed").fact.floor == 2000


@given(
    st.lists(st.integers(100, 9000), min_size=1, max_size=5),
    st.floats(0.05, 1),
    st.floats(1, 4),
    st.floats(0, 1),
    st.integers(0, 9000),
)
def test_any_share_within_the_bounds_splits_exactly_and_within_each_containers(
    requests, alpha, beta, at, init
):
    apps = (container(f"c{index}", cpu_text(cpu)) for index, cpu in enumerate(requests))
    inits = [sidecar("s", "250m"), container("init", cpu_text(init))]
    entry = show(a_cluster(), a_pod(*apps, initContainers=inits, annotations=terms(alpha=alpha, beta=beta)))
    found = entry.reading.sizing
    share = round(found.floor + at * (found.ceiling - found.floor))
    split = found.split(share)
    assert footprint.cpu_demand(entry.pod.spec, split).total == share
    assert all(part.floor <= split[part.name] <= part.ceiling for part in found.parts)
    assert list(found.split(found.request).values()) == requests


def test_a_figure_that_is_only_spelt_differently_needs_no_patch():
    assert sizing.changes(
        stored(a_pod(container(cpu="1000m"), container("b", "1"))), {"main": 1000, "b": 9}
    ) == {"b": 9}


@pytest.mark.parametrize(
    ("wanted", "reason", "counted"),
    [("250M", "", 1 << 30), ("1500M", "Deferred", 1_500_000_000), ("100Gi", "Infeasible", 1 << 30)],
)
def test_memory_counts_in_bytes_at_the_larger_of_a_feasible_spec_and_the_status(wanted, reason, counted):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}] if reason else [],
    }
    pod = a_pod(container(cpu="1", memory=wanted), nodeName="node") | {"status": status}
    assert show(a_cluster(), pod).fact.memory == counted
