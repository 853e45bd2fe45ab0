"""Pods as people write them, through the real kube-scheduler."""

import json
from pathlib import Path

import pytest

from tests.support.builders import a_pod, container, guaranteed, owner, sidecar, terms
from tests.support.cluster import audited, condition, wait_for
from tests.support.scheduler_rig import fill, is_gated, requests_of, run_all

EXAMPLES = Path(__file__).parents[2] / "examples"


def shrunk(pods, name, below=2000):
    return wait_for(lambda: (share := pods.share(name)) and share < below and share, f"{name} to shrink")


def test_a_newcomer_that_stock_leaves_pending_runs_and_the_residents_get_their_requests_back(rig, node, pods):
    """With one node kube-scheduler skips prioritize, and shares are set all the same."""
    scored = rig.metric("cpushare_request_duration_seconds_count", verb="prioritize")
    fill(pods, "a", "b")
    pods.create("stock", "2", scheduler="default-scheduler")
    waiting = pods.wait_until(
        "stock", lambda pod: condition(pod, "PodScheduled").get("reason") == "Unschedulable"
    )
    assert "Insufficient cpu" in condition(waiting, "PodScheduled")["message"]
    pods.delete("stock")

    assert is_gated(pods.create("newcomer", "2"))
    pods.wait_for_phase("newcomer")
    assert 500 <= shrunk(pods, "a") < 2000 and 500 <= shrunk(pods, "b") < 2000
    assert "other pods on its node need the CPU more" in rig.event(pods, "a", "Shrunk")
    record = json.loads(pods.get("a")["metadata"]["annotations"]["cpushare.io/original-cpu"])
    assert (record["version"], record["containers"]["main"]["request"]) == (1, "2")

    pods.delete("newcomer")
    pods.wait_for_share("a", 2000)
    pods.wait_for_share("b", 2000)
    assert rig.metric("cpushare_request_duration_seconds_count", verb="prioritize") == scored


def test_the_examples_share_a_crowded_node_and_driver_service_and_sidecars_keep_their_requests(rig, pods):
    rig.nodes(millicores=10000)
    with audited(rig.plane):
        rig.plane.kubectl("apply", "--namespace", pods.namespace, "--filename", EXAMPLES)

        def settled():
            found = pods.all()
            return len(found) == 12 and all(pod["status"]["phase"] == "Running" for pod in found) and found

        running = wait_for(settled, lambda: rig.plane.kubectl("get", "pods", "-n", pods.namespace))
    kept = {
        "spark-kubernetes-driver": 1000,
        "web": 500,
        "istio-proxy": 100,
        "wait": 100,
        "init": 100,
        "dind": 250,
    }
    requests = [item for pod in running for item in requests_of(pod).items()]
    assert {item for item in requests if item[0] in kept} == set(kept.items())
    shrinkable = {"spark-kubernetes-executor", "main", "runner", "work"}
    assert {name for name, cpu in requests if name not in kept and 500 <= cpu < 2000} == shrinkable
    assert rig.proxy.seen("/resize$") and not [call for call in rig.proxy.calls if call.status in (403, 422)]


def test_no_resize_changes_a_qos_class_or_is_refused(rig, node, pods):
    pods.submit(a_pod(container(), name="best-effort"))
    pods.submit(a_pod(container("main", "500m", "1", "1Gi", "1Gi"), name="nearly", annotations=terms(beta=4)))
    pods.wait_for_share("nearly", 999)
    pods.submit(a_pod(guaranteed(cpu="1"), name="kept"))
    pods.submit(a_pod(guaranteed(cpu="2"), name="willing", annotations=terms(alpha=0.25)))
    run_all(pods, "best-effort", "kept", "willing")
    fill(pods, "crowd")
    shrunk(pods, "willing")

    resources = pods.get("willing")["spec"]["containers"][0]["resources"]
    assert resources["requests"] == resources["limits"]
    assert pods.share("kept") == 1000
    assert pods.get("nearly")["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "1"
    assert "limit equals its request" in rig.event(pods, "kept", "FixedLoad")
    assert {call.status for call in rig.proxy.seen("/resize$")} <= {200, 409}


def test_sidecars_overhead_and_init_containers_count_as_kube_scheduler_counts_them(rig, pods):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}}
    rig.plane.apply(kind | {"handler": "runc", "overhead": {"podFixed": {"cpu": "100m"}}})
    rig.nodes(millicores=6350)
    with audited(rig.plane):
        big = a_pod(
            container(cpu="4"), name="big", initContainers=[sidecar("log", "250m")], runtimeClassName="heavy"
        )
        pods.submit(big)
        pods.submit(a_pod(container(cpu="1"), name="slow-start", initContainers=[container("init", "2")]))
        run_all(pods, "big", "slow-start")
        wait_for(lambda: rig.metric("cpushare_node_requested_cpu_cores") == 6.35, "4350m + 2000m")
        fill(pods, "crowd")
    assert requests_of(pods.get("big"))["main"] < 4000 and requests_of(pods.get("big"))["log"] == 250
    assert not rig.proxy.seen("slow-start/resize"), "shrinking its app would free nothing"


def test_pods_under_an_autoscaler_and_pods_that_own_pods_are_left_alone(rig, node, pods):
    def controlled(name, kind):
        held = rig.plane.request(
            "POST", f"/api/v1/namespaces/{pods.namespace}/configmaps", {"metadata": {"name": name}}
        )
        return a_pod(container(cpu="1"), name=name, owners=[owner(kind, name, held["metadata"]["uid"])])

    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "scaled"}  # any owner that is not a service
    scaler = {
        "metadata": {"name": "hpa"},
        "spec": {"scaleTargetRef": target | {"apiVersion": "x/v1"}, "maxReplicas": 3},
    }
    rig.plane.request(
        "POST", f"/apis/autoscaling/v2/namespaces/{pods.namespace}/horizontalpodautoscalers", scaler
    )
    pods.submit(controlled("scaled", "ConfigMap"))
    assert "autoscaler" in rig.event(pods, "scaled", "FixedLoad")
    parent = pods.submit(a_pod(container(cpu="1"), name="parent"))
    run_all(pods, "scaled", "parent")
    pods.submit(
        a_pod(container(cpu="4"), name="child", owners=[owner("Pod", "parent", parent["metadata"]["uid"])])
    )
    assert shrunk(pods, "child", below=2001)
    assert not rig.proxy.seen("(scaled|parent)/resize")


@pytest.mark.parametrize("kind", ["StatefulSet", "CronJob"])
def test_a_statefulsets_pod_keeps_its_request_and_a_cronjobs_does_not(rig, node, pods, kind):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": a_pod(container(cpu="3"))["spec"]}
    head = {"kind": kind, "metadata": {"name": "x", "namespace": pods.namespace}}
    if kind == "StatefulSet":
        template["spec"]["restartPolicy"] = "Always"
        spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template}
        rig.plane.apply(head | {"apiVersion": "apps/v1", "spec": spec})
    else:
        spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
        rig.plane.apply(head | {"apiVersion": "batch/v1", "spec": spec})
        rig.plane.kubectl("create", "job", "x-1", "--from=cronjob/x", "--namespace", pods.namespace)
    name = wait_for(pods.all)[0]["metadata"]["name"]
    pods.wait_for_share(name, 3000)
    fill(pods, "crowd", cpu="3", annotations=terms(alpha=0.3))
    assert (pods.share(name) == 3000) == (kind == "StatefulSet")


def test_a_pod_with_no_node_to_go_to_blocks_nobody_and_starts_when_one_comes(rig, node, pods):
    pods.create("picky", "1", nodeSelector={"disk": "ssd"})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-0"]}]}
    named = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    fill(pods, "named", cpu="100m", affinity={"nodeAffinity": named})
    pods.create("held", "1", schedulingGates=[{"name": "example.com/wait"}])
    fill(pods, "easy")
    rig.nodes(prefix="ssd", labels={"disk": "ssd"}, taints=[{"key": "reserved", "effect": "NoSchedule"}])
    pods.create(
        "tolerant", "1", nodeSelector={"disk": "ssd"}, tolerations=[{"key": "reserved", "operator": "Exists"}]
    )
    assert pods.wait_for_phase("tolerant")["spec"]["nodeName"] == "ssd-0"
    assert "nodeName" not in pods.get("picky")["spec"] and "nodeName" not in pods.get("held")["spec"]

    rig.plane.kubectl("taint", "node", "ssd-0", "reserved-")
    theirs = [{"$patch": "delete", "name": "example.com/wait"}]
    rig.plane.request("PATCH", f"{pods.path}/held", {"spec": {"schedulingGates": theirs}})
    run_all(pods, "picky", "held")


def test_preferences_are_weighed_and_a_pod_without_any_skips_the_scoring(rig, pods):
    def scored():
        return rig.metric("cpushare_request_duration_seconds_count", verb="prioritize")

    rig.nodes(3)
    before = scored()
    fill(pods, "plain", cpu="100m")
    assert scored() == before
    for index in range(3):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [f"node-{index}"]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
        fill(pods, f"wants-{index}", cpu="100m", affinity={"nodeAffinity": preferred})
        assert pods.get(f"wants-{index}")["spec"]["nodeName"] == f"node-{index}"
    assert scored() >= before + 3


def test_room_is_made_on_the_node_that_has_a_gpu_free(rig, pods):
    def with_gpu(name, **spec):
        app = container(cpu="4")
        app["resources"]["limits"] = {"nvidia.com/gpu": "1"}
        pods.submit(a_pod(app, name=name, annotations=terms(alpha=0.25), **spec))
        return pods.wait_for_phase(name)["spec"]["nodeName"]

    rig.nodes(20)
    for name in ("node-7", "node-8"):
        gpus = {side: {"nvidia.com/gpu": "1"} for side in ("capacity", "allocatable")}
        rig.plane.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": gpus})
    with_gpu("first", nodeSelector={"kubernetes.io/hostname": "node-7"})
    fill(pods, "resident", cpu="4", nodeSelector={"kubernetes.io/hostname": "node-8"})
    assert with_gpu("second") == "node-8"
    assert len(rig.proxy.seen("second/resize")) >= 1 and not rig.proxy.seen("first/resize")


def test_a_cordoned_node_takes_no_pod_and_a_node_that_shrinks_is_repaired(rig, pods):
    rig.nodes()
    fill(pods, "a", "b")
    rig.plane.request("PATCH", "/api/v1/nodes/node-0", {"spec": {"unschedulable": True}})
    rig.plane.request("PATCH", "/api/v1/nodes/node-0/status", {"status": {"allocatable": {"cpu": "3"}}})
    wait_for(lambda: pods.share("a") + pods.share("b") <= 3000, "the excess to go")
    pods.create("c", "1")
    pods.wait_until("c", lambda pod: condition(pod, "PodScheduled").get("reason") == "Unschedulable")
    rig.plane.request("PATCH", "/api/v1/nodes/node-0", {"spec": {"unschedulable": False}})
    pods.wait_for_phase("c")


def test_unmet_demand_stays_visible_to_node_autoscalers_at_the_full_request(rig, node, pods):
    fill(pods, "a", "b", annotations=terms(alpha=0.9))
    pods.create("waiting", "3")
    waiting = pods.wait_until(
        "waiting", lambda pod: condition(pod, "PodScheduled").get("reason") == "Unschedulable"
    )
    assert requests_of(waiting) == {"main": 3000}
    assert rig.metric("cpushare_namespace_waiting_cpu_cores", namespace=pods.namespace) == 3
    rig.nodes(prefix="added")
    pods.wait_for_share("waiting", 3000)


def test_a_high_priority_pod_shrinks_others_first_and_preempts_when_floors_do_not_fit(rig, node, pods):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    rig.plane.apply(high | {"metadata": {"name": "high"}})
    fill(pods, "a", "b", annotations=terms(alpha=0.5))
    late = rig.proxy.inject("/resize$", held=True)  # so that kube-scheduler gets as far as preempt
    # As after a failure of the webhook: it is not gated.
    ungated = a_pod(container(cpu="2"), name="mild", priorityClassName="high", annotations=terms(alpha=0.5))
    asked = rig.metric("cpushare_request_duration_seconds_count", verb="preempt")
    with rig.without_webhook(pods):
        assert not is_gated(pods.submit(ungated))
    wait_for(lambda: rig.metric("cpushare_request_duration_seconds_count", verb="preempt") > asked, "preempt")
    late.lift()
    pods.wait_for_phase("mild")
    assert not any("deletionTimestamp" in pod["metadata"] for pod in pods.all()) and len(pods.all()) == 3

    pods.delete("mild")
    pods.create("firm", "3", priorityClassName="high", annotations=terms(alpha=1))
    pods.wait_for_share("firm", 3000)
    assert len(pods.all()) < 3


def test_cpu_lent_above_requests_goes_back_to_another_schedulers_pod(rig, node, pods):
    pods.create("greedy", "1", annotations=terms(beta=4))
    wait_for(lambda: (pods.share("greedy") or 0) > 3000, "it to grow")
    pods.create("theirs", "2", scheduler="default-scheduler")
    pods.wait_for_share("theirs", 2000)
    assert 1000 <= pods.share("greedy") <= 2000
    assert not rig.proxy.seen("/theirs")


def test_idle_pods_shrink_first_where_use_is_measured(rig, pods):
    rig.nodes(measured=True, speed=30)
    pods.create("idle", "2", demand="100m")
    pods.create("busy", "2", demand="2")
    wait_for(lambda: rig.metric("cpushare_measured_pods") == 2, "measurements")
    pods.create("newcomer", "1", demand="1")
    pods.wait_for_phase("newcomer")
    wait_for(lambda: pods.share("idle") + 500 < pods.share("busy"), lambda: f"{pods.all()}")
