"""From objects to facts, and from a share to containers. No server is needed."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from allocator import curves, measured
from scheduler import names
from scheduler.kube import Changes, records
from scheduler.kube.quantities import cpu_text, mebibytes, millicores
from scheduler.pods import footprint, original, sizing
from scheduler.pods.placement import Placement, Site
from scheduler.policy.facts import Kubelet
from tests.support.builders import (
    a_mirror,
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
    ("text", "expected"),
    {"3920m": 3920, "192k": 192_000_000, "1e3": 1_000_000, "0.1m": 1, "5866711668n": 5867, "1000m": 1000,
     ".5": 500, "+2.": 2000, "1Ki": 1_024_000, "15E-1": 1500, "0": 0,
     "1e999999999": 2**40, "1E": 2**40}.items(),
)  # fmt: skip
def test_quantities_are_read_as_kubernetes_reads_them(text, expected):
    assert millicores(text) == expected


@pytest.mark.parametrize("text", ["NaN", "Infinity", "1K", "", "m", "1 m", "1e", "1_0", "١", "1\n"])
def test_what_kubernetes_refuses_is_no_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        millicores(text)


def test_a_quantity_with_thousands_of_digits_is_only_very_large_or_very_small():
    assert (millicores("9" * 9000), millicores("1." + "0" * 9000)) == (2**40, 1000)


def test_memory_is_rounded_up_to_mebibytes():
    assert [mebibytes(text) for text in ("1Gi", "1G", "1", "128974848000m")] == [1024, 954, 1, 123]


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
    assert bounds(show(a_mirror(), pod)) == expected


RESTARTS = container(cpu="2", resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])
WILLING = terms(alpha=0.5)


@pytest.mark.parametrize(
    ("pod", "qos", "reason"),
    [
        (a_pod(container(), annotations=WILLING), "BestEffort", "BestEffort"),
        (a_pod(RESTARTS, annotations=WILLING), "Burstable", "would restart it"),
        (a_pod(TWO, annotations=WILLING, resources={"requests": {"cpu": "3"}}), "Burstable", "pod-level"),
        (a_pod(TWO, annotations=WILLING, os={"name": "windows"}), "Burstable", "Windows"),
        (a_pod(container(memory="1Gi"), annotations=WILLING), "Burstable", "100m or more"),
        (a_pod(guaranteed()), "Guaranteed", "limit equals its request"),
        (a_pod(container(cpu="2", limit="2000m")), "Burstable", "limit equals its request"),
        (a_pod(TWO, labels={"spark-role": "driver"}), "Burstable", "depend on it"),
        *((a_pod(TWO, owners=[owner(kind)]), "Burstable", kind) for kind in ("ReplicaSet", "DaemonSet")),
    ],
)
def test_what_a_resize_could_hurt_is_fixed_load(pod, qos, reason):
    entry = show(a_mirror(), pod, qos)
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
    entry = show(a_mirror(), a_pod(TWO, annotations=terms(**given_terms)))
    assert bounds(entry) == (2000, 2000, 2000)
    assert f"cpushare.io/{named}" in entry.reading.terms.error


def test_the_operators_defaults_and_caps_apply():
    caps = {"weight": {"min": 1, "max": 2}, "utility": ["log", "sigmoid"]}
    mirror = a_mirror({"pods": {"defaults": {"alpha": 0.5, "utility": "sigmoid"}, "caps": caps}})
    fact = show(mirror, a_pod(TWO, annotations=terms(weight=50, shape=1000))).fact
    assert (fact.floor, fact.job_weight, fact.curve, fact.shape) == (1000, 2, curves.SIGMOID, 20)
    assert "log, sigmoid" in show(mirror, a_pod(TWO, annotations=terms(utility="amdahl"))).reading.terms.error


def test_a_measured_curve_is_held_only_while_its_pod_lives():
    mirror, pod = a_mirror(), a_pod(TWO, annotations=terms(points="250m:41, 1:100, 2:130"))
    show(mirror, pod)
    fact = show(mirror, pod).fact
    assert fact.curve == curves.MEASURED
    mirror.apply_pods(Changes([], ["uid-pod"]))
    _, shape = measured.intern([(1, 1), (3, 2.5)], 3)
    measured.release(shape)
    assert shape == fact.shape, "its row is free again"


def test_pods_form_a_job_by_annotation_else_by_controller_and_a_driver_joins_its_executors():
    mirror = a_mirror()

    def job(name, **options):
        return show(mirror, a_pod(TWO, name=name, **options)).fact.job

    assert job("a", owners=[owner("Job")]) == job("b", owners=[owner("Job")]) != job("c") != job("d")
    assert job("e", annotations=terms(job="x")) == job("f", annotations=terms(job="x"), owners=[owner("Job")])
    assert job("g", annotations=terms(job="x"), namespace="other") != job("h", annotations=terms(job="x"))
    executor = job("executor", owners=[owner("Pod", "driver")])  # listed before its owner
    assert job("driver", owners=[owner("SparkApplication")]) == executor
    assert "depend on it" in mirror.by_uid["uid-driver"].reading.fixed_because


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
    mirror = a_mirror()
    entry = show(mirror, a_pod(container(cpu="2", limit="3"), annotations=terms(beta=2)))
    show_rule(mirror, records.LimitRange, limits=[limit])
    assert bounds(entry) == expected
    mirror.apply_rules(Changes([], ["uid-rule"]))
    assert bounds(entry) == (500, 2000, 3000)


def test_a_vertical_autoscaler_on_a_cronjob_covers_its_jobs_pods():
    mirror = a_mirror()
    covered = show(mirror, a_pod(TWO, name="a", owners=[owner("Job", "nightly-2910")]))
    other = show(mirror, a_pod(TWO, name="b", owners=[owner("Job", "weekly-2910")]))
    show_rule(mirror, records.Autoscaler, targetRef={"kind": "CronJob", "name": "nightly"})
    assert (covered.fact.floor, other.fact.floor) == (2000, 500)


def test_pods_that_a_scoped_or_a_limits_quota_counts_are_not_shrunk():
    mirror = a_mirror()
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    show_rule(mirror, records.ResourceQuota, "scoped", hard={"cpu": "8"}, scopeSelector=scope)
    show_rule(mirror, records.ResourceQuota, "limits", hard={"limits.cpu": "8"})
    assert show(mirror, a_pod(TWO, name="a", priorityClassName="high")).fact.floor == 2000
    assert show(mirror, a_pod(TWO, name="b")).fact.floor == 500
    assert show(mirror, a_pod(guaranteed(), name="c", annotations=WILLING), "Guaranteed").fact.floor == 2000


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
    entry = show(a_mirror(), a_pod(*apps, initContainers=inits, annotations=terms(alpha=alpha, beta=beta)))
    found = entry.reading.sizing
    share = round(found.floor + at * (found.ceiling - found.floor))
    split = found.split(share)
    assert footprint.cpu_demand(entry.pod.spec, split).total == share
    assert all(part.floor <= split[part.name] <= part.ceiling for part in found.parts)
    assert list(found.split(found.request).values()) == requests


def resized(mirror, cpu, generation, *, wrote="1", annotations=None):
    """A running pod that asked for 2 cores, whose record says that we were about to give it `wrote`."""
    record = original.before_resize(stored(a_pod(TWO)), None, {"main": millicores(wrote)})
    text = {names.ORIGINAL: mirror.seal.close(record).text}
    pod = a_pod(container(cpu=cpu), nodeName="n", annotations=text | (annotations or {}))
    pod["metadata"]["generation"] = generation
    return pod


@pytest.mark.parametrize(
    ("cpu", "generation", "request_", "stale"),
    [("2", 1, 2000, False), ("1000m", 2, 2000, False), ("700m", 2, 700, True), ("2", 2, 2000, True)],
)
def test_the_original_survives_a_crash_at_any_point_and_yields_to_anothers_resize(
    cpu, generation, request_, stale
):
    mirror = a_mirror()
    entry = show(mirror, resized(mirror, cpu, generation))
    assert (entry.fact.request, entry.reading.record_is_stale) == (request_, stale)


def test_a_resize_back_to_the_figure_that_we_replaced_is_still_someone_elses():
    mirror = a_mirror()
    shrunk = show(mirror, resized(mirror, "1", 2))
    record = mirror.seal.close(original.before_resize(shrunk.pod, shrunk.reading.original, {"main": 2000}))
    pod = a_pod(container(cpu="1"), annotations={names.ORIGINAL: record.text})
    pod["metadata"]["generation"] = 4
    assert show(mirror, pod).fact.request == 1000


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record | {"containers": {"main": {"request": "8", "wrote": "1"}}},
        lambda record: record | {"seal": "é"},
        lambda record: record | {"uid": "another", "version": 7},
        lambda record: [record],
    ],
)
def test_a_record_that_we_did_not_seal_for_this_pod_is_ignored(change):
    mirror = a_mirror()
    pod = resized(mirror, "1", 2)
    annotations = pod["metadata"]["annotations"]
    annotations[names.ORIGINAL] = json.dumps(change(json.loads(annotations[names.ORIGINAL])))
    assert bounds(show(mirror, pod)) == (250, 1000, 1000)


def test_a_shrunken_pod_that_raises_its_floor_or_turns_fixed_cannot_claim_room_at_once():
    for annotations in (terms(alpha=1), terms(alpha="oops")):
        mirror = a_mirror()
        entry = show(mirror, resized(mirror, "1", 2, annotations=annotations))
        assert bounds(entry) == (1000, 2000, 2000)
        assert entry.reading.sizing.split(1500) == {"main": 1500}


def test_a_limit_that_someone_lowers_below_the_original_becomes_the_original():
    mirror = a_mirror()
    pod = resized(mirror, "1", 3, annotations=terms(alpha=0.5))
    pod["spec"]["containers"] = [container(cpu="1", limit="1500m")]
    assert bounds(show(mirror, pod)) == (750, 1500, 1500)


def test_a_figure_that_is_only_spelt_differently_needs_no_patch():
    assert sizing.changes(
        stored(a_pod(container(cpu="1000m"), container("b", "1"))), {"main": 1000, "b": 9}
    ) == {"b": 9}


def running(spec, allocated, actual, *conditions, observed=2):
    status = {
        "name": "main",
        "allocatedResources": {"cpu": allocated},
        "resources": {"requests": {"cpu": actual}},
    }
    pod = a_pod(container(cpu=spec), nodeName="n")
    pod["metadata"]["generation"] = 2
    shown = {"phase": "Running", "observedGeneration": observed, "containerStatuses": [status]}
    return stored(pod, status=shown | {"conditions": list(conditions)})


def pending(reason, observed=2):
    return {"type": "PodResizePending", "status": "True", "reason": reason, "observedGeneration": observed}


@pytest.mark.parametrize(
    ("pod", "held", "kubelet"),
    [
        (running("1", "1", "1000m"), 1000, Kubelet.ACKNOWLEDGED),
        (running("1", "1", "1", observed=0), 1000, Kubelet.ACKNOWLEDGED),
        (running("1", "1", "1", observed=1), 1000, Kubelet.WORKING),
        (running("1", "1", "2"), 2000, Kubelet.WORKING),
        (running("1", "2", "1"), 2000, Kubelet.WORKING),
        (running("1", "1", "1", {"type": "PodResizeInProgress", "status": "True"}), 1000, Kubelet.WORKING),
        (running("3", "1", "1", pending("Deferred")), 3000, Kubelet.DEFERRED),
        (running("3", "1", "1", pending("Infeasible")), 1000, Kubelet.INFEASIBLE),
        (running("3", "1", "1", pending("Infeasible", observed=1)), 3000, Kubelet.WORKING),
        (stored(a_pod(TWO, nodeName="n")), 2000, Kubelet.WORKING),
    ],
)
def test_only_a_full_acknowledgement_counts(pod, held, kubelet):
    standing = footprint.standing(pod)
    assert (standing.held, standing.kubelet) == (held, kubelet)


@pytest.mark.parametrize(
    ("name", "kubelet"),
    {
        "running": Kubelet.ACKNOWLEDGED,
        "resize-deferred": Kubelet.DEFERRED,
        "resize-infeasible": Kubelet.INFEASIBLE,
    }.items(),
)
def test_a_real_kubelets_status_is_understood(test_data, name, kubelet):
    pod = msgspec.json.decode((test_data / "wire" / f"pod-{name}.json").read_bytes(), type=records.Pod)
    standing = footprint.standing(pod)
    assert standing.kubelet == kubelet
    assert standing.held == (standing.spec if kubelet == Kubelet.DEFERRED else standing.actual)


def requiring(*expressions, field="matchExpressions"):
    terms_ = [
        {field: [dict(zip(("key", "operator", "values"), found, strict=False))]} for found in expressions
    ]
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms_}}
        }
    }


@pytest.mark.parametrize(
    ("spec", "taint", "allowed"),
    [
        ({"nodeSelector": {"zone": "a"}}, None, True),
        ({"nodeSelector": {"zone": "b"}}, None, False),
        (requiring(("zone", "In", ["b"]), ("cores", "Gt", ["4"])), None, True),
        (requiring(("zone", "Lt", ["4"])), None, False),
        (requiring(("absent", "NotIn", ["a"])), None, True),
        (requiring(("zone", "DoesNotExist")), None, False),
        (requiring(("metadata.name", "In", ["n"]), field="matchFields"), None, True),
        ({}, "NoSchedule", False),
        ({}, "PreferNoSchedule", True),
        ({"tolerations": [{"operator": "Exists"}]}, "NoExecute", True),
        ({"tolerations": [{"key": "pool", "value": "batch"}]}, "NoSchedule", True),
        ({"tolerations": [{"key": "pool", "value": "batch", "effect": "NoExecute"}]}, "NoSchedule", False),
    ],
)
def test_selectors_affinity_and_taints_decide_where_room_is_made(spec, taint, allowed):
    taints = [{"key": "pool", "value": "batch", "effect": taint}] if taint else []
    node = {"metadata": {"name": "n", "labels": {"zone": "a", "cores": "8"}}, "spec": {"taints": taints}}
    placement = Placement.of(stored(a_pod(TWO, **spec)).spec)
    assert placement.allows(Site.of(stored(node, records.Node))) == allowed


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
