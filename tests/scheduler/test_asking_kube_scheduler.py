"""Room is made only where kube-scheduler would take the pod, and it evicts no more than it must."""

import signal
import time

import pytest

from tests.support.cluster import a_pod, wait_for
from tests.support.scheduler_rig import requests_of

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def term(app):
    return {REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}]}


def submit(pods, name, cpu, memory=None, app=None, port=None, **spec):
    pod = a_pod(name, cpu)
    pod["metadata"]["labels"] = {"app": app} if app else {}
    pod["spec"] |= spec
    container = pod["spec"]["containers"][0]
    container["resources"]["requests"] |= {"memory": memory} if memory else {}
    container["ports"] = [{"containerPort": 80, "hostPort": port}] if port else []
    pods.submit(pod)


def run(pods, name, *arguments, **options):
    submit(pods, name, *arguments, **options)
    pods.wait_for_phase(name)


def names(pods):
    return {pod["metadata"]["name"] for pod in pods.all()}


def was_resized(pods, name):
    return "cpushare.io/original-cpu" in pods.get(name)["metadata"].get("annotations", {})


def bind_volume(pods, node):
    """A claim named data, whose volume is on that node."""
    on_node = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = both | {"capacity": {"storage": "1Gi"}, "local": {"path": "/disk"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_node]}}
    pods.plane.request(
        "POST", "/api/v1/persistentvolumes", {"metadata": {"name": pods.namespace}, "spec": volume}
    )
    claim = both | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": pods.namespace}
    path = f"/api/v1/namespaces/{pods.namespace}/persistentvolumeclaims"
    pods.plane.request("POST", path, {"metadata": {"name": "data"}, "spec": claim})


VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
SPREAD["labelSelector"] = {"matchLabels": {"app": "far"}}
# What the newcomer has, and what the residents of all nodes but the last have.
OBSTACLES = {
    "volume": ({"volumes": VOLUMES}, {}),
    "anti-affinity": ({"affinity": {"podAntiAffinity": term("far")}}, {}),
    "their anti-affinity": ({"app": "new"}, {"affinity": {"podAntiAffinity": term("new")}}),
    "affinity": ({"affinity": {"podAffinity": term("near")}}, {}),
    "host port": ({"port": 8080}, {"port": 8080}),
    "spread": ({"app": "far", "topologySpreadConstraints": [SPREAD]}, {}),
}


@pytest.fixture
def urgent(rig):
    path = "/apis/scheduling.k8s.io/v1/priorityclasses"
    rig.plane.request("POST", path, {"metadata": {"name": "urgent"}, "value": 50})
    rig.plane.request("POST", path, {"metadata": {"name": "cheap"}, "value": -5})
    yield {"priorityClassName": "urgent"}
    for name in ("urgent", "cheap"):
        rig.plane.request("DELETE", f"{path}/{name}")


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_only_the_node_that_kube_scheduler_would_take_is_shrunk(rig, pods, obstacle):
    rig.nodes(3)
    own, theirs = OBSTACLES[obstacle]
    for n, has in enumerate([{"app": "far"} | theirs] * 2 + [{"app": "near"}]):
        submit(pods, f"resident-{n}", "4", nodeSelector={HOST: f"node-{n}"}, **has)
    for n in range(3):
        pods.wait_for_phase(f"resident-{n}")
    if "volumes" in own:
        bind_volume(pods, "node-2")
    run(pods, "newcomer", "2", **own)
    assert [was_resized(pods, f"resident-{n}") for n in range(3)] == [False, False, True]


def test_a_pod_without_its_volume_disturbs_nobody_and_then_starts_by_shrinking(rig, node, pods, urgent):
    run(pods, "resident", "4")
    submit(pods, "waiting", "2", volumes=VOLUMES, **urgent)
    assert "not found" in rig.event(pods, "waiting", "FailedScheduling")
    time.sleep(1.5)
    assert not was_resized(pods, "resident")
    bind_volume(pods, "node-0")
    pods.wait_for_phase("waiting")
    assert names(pods) == {"resident", "waiting"}


def test_a_pod_that_anti_affinity_keeps_out_preempts_that_pod_alone(node, pods, urgent):
    run(pods, "rival", "500m", app="solo")
    run(pods, "bystander", "3500m", priorityClassName="cheap")
    run(pods, "newcomer", "2", affinity={"podAntiAffinity": term("solo")}, **urgent)
    assert names(pods) == {"bystander", "newcomer"}


def test_preemption_takes_one_pod_for_its_memory_by_budget_and_then_priority(rig, node, pods, urgent):
    quarter = "16Gi"
    budget = {
        "metadata": {"name": "keep"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "kept"}}},
    }
    rig.plane.request("POST", f"/apis/policy/v1/namespaces/{pods.namespace}/poddisruptionbudgets", budget)
    run(pods, "protected", "1", quarter, app="kept", priorityClassName="cheap")
    run(pods, "cheap", "1", quarter, priorityClassName="cheap")
    run(pods, "first", "1", quarter)
    run(pods, "second", "1", quarter)
    run(pods, "newcomer", "4", quarter, **urgent)
    assert names(pods) == {"protected", "first", "second", "newcomer"}


def test_only_a_pod_that_tolerates_a_cordon_goes_to_the_node(rig, node, pods):
    rig.plane.request("PATCH", "/api/v1/nodes/node-0", {"spec": {"unschedulable": True}})
    submit(pods, "ordinary", "1")
    run(pods, "probe", "1", tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
    assert "nodeName" not in pods.get("ordinary")["spec"]


def test_a_leader_that_is_told_to_stop_first_makes_room_for_its_successor(rig, node, pods):
    run(pods, "resident", "4")
    home = rig.pods("kube-system")
    successor = a_pod("successor", "2")
    successor["metadata"]["labels"] = {
        "app.kubernetes.io/name": "cpushare",
        "app.kubernetes.io/component": "scheduler",
    }
    successor["spec"]["schedulerName"] = "default-scheduler"
    rig.proxy.inject("/resize", delay=1)
    home.submit(successor)
    wait_for(lambda: was_resized(pods, "resident"), "the first write")
    with rig.stopped(signal.SIGTERM):
        home.wait_for_phase("successor")
        assert requests_of(pods.get("resident"))["main"] <= 2000
