"""Room is made only where kube-scheduler would take the pod, and it evicts no more than it must."""

import signal
import time

import pytest

from tests.support.cluster import a_pod, wait_for
from tests.support.scheduler_rig import add_quota, fill, requests_of, squeeze

HOST = "kubernetes.io/hostname"
STORAGE, DRA = "/apis/storage.k8s.io/v1", "/apis/resource.k8s.io/v1"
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


def add(pods, path, name, **fields):
    """An object that goes with the test."""
    path = path.format(pods.namespace)
    pods.plane.request("POST", path, {"metadata": {"name": name}, **fields})
    pods.leftovers.append(f"{path}/{name}")


def add_volume(pods, node, name="data", kind="", claimed=True, **source):
    """A claim, and a volume on that node."""
    on_node = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    volume = {"accessModes": ["ReadWriteOnce"], "storageClassName": kind, "capacity": {"storage": "1Gi"}}
    volume |= source or {
        "local": {"path": "/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    }
    add(pods, "/api/v1/persistentvolumes", f"{pods.namespace}-{name}", spec=volume)
    add_claim(pods, name, kind, **({"volumeName": f"{pods.namespace}-{name}"} if claimed else {}))


def add_claim(pods, name, kind, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "storageClassName": kind}
    path = "/api/v1/namespaces/{}/persistentvolumeclaims"
    add(pods, path, name, spec=spec | {"resources": {"requests": {"storage": "1Gi"}}})


def add_class(pods, provisioner, **fields):
    path = f"{STORAGE}/storageclasses"
    add(pods, path, "late", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer", **fields)


def a_spare_volume(pods):
    add_class(pods, "kubernetes.io/no-provisioner")
    add_volume(pods, "node-2", kind="late", claimed=False)


def a_class_for_one_node(pods):
    add_class(
        pods,
        "disks.test",
        allowedTopologies=[{"matchLabelExpressions": [{"key": HOST, "values": ["node-2"]}]}],
    )
    add_claim(pods, "data", "late")


def pools_of_which_one_has_room(pods):
    add(pods, f"{STORAGE}/csidrivers", "disks.test", spec={"storageCapacity": True})
    add_class(pods, "disks.test")
    for n, size in enumerate(("0", "1Mi", "1Gi")):
        pool = {
            "storageClassName": "late",
            "capacity": size,
            "nodeTopology": {"matchLabels": {HOST: f"node-{n}"}},
        }
        add(pods, STORAGE + "/namespaces/{}/csistoragecapacities", f"pool-{n}", **pool)
    add_claim(pods, "data", "late")


def nodes_that_can_attach_no_more(pods):
    for n, most in enumerate((0, 0, 1)):
        driver = {"name": "disks.test", "nodeID": f"node-{n}", "allocatable": {"count": most}}
        add(pods, f"{STORAGE}/csinodes", f"node-{n}", spec={"drivers": [driver]})
    add_volume(pods, "", csi={"driver": "disks.test", "volumeHandle": "1"})


def one_free_device_of_the_right_driver(pods, drivers=("other.test", "cards.test", "cards.test"), **asked):
    selector = {"cel": {"expression": "device.driver == 'cards.test'"}}
    add(pods, f"{DRA}/deviceclasses", "cards", spec={"selectors": [selector]})
    for n, driver in enumerate(drivers):
        pool = {"name": f"node-{n}", "generation": 1, "resourceSliceCount": 1}
        device = {"name": "first", "capacity": {"memory": {"value": f"{20 + 30 * n}Gi"}}}
        spec = {"driver": driver, "nodeName": f"node-{n}", "pool": pool, "devices": [device]}
        add(pods, f"{DRA}/resourceslices", f"node-{n}", spec=spec)
    path, request = (
        DRA + "/namespaces/{}/resourceclaims",
        {"name": "a", "exactly": {"deviceClassName": "cards", **asked}},
    )
    for name in ("card", "taken"):
        add(pods, path, name, spec={"devices": {"requests": [request]}})
    result = {"request": "a", "driver": "cards.test", "pool": "node-1", "device": "first"}
    status = {"allocation": {"devices": {"results": [result]}}}
    status["reservedFor"] = [{"resource": "others", "name": "other", "uid": "1"}]
    pods.plane.request("PATCH", f"{path.format(pods.namespace)}/taken/status", {"status": status})


def one_free_device_that_is_large_enough(pods):
    large = "device.capacity['cards.test'].memory.compareTo(quantity('40Gi')) >= 0"
    one_free_device_of_the_right_driver(pods, ["cards.test"] * 3, selectors=[{"cel": {"expression": large}}])


VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
SPREAD["labelSelector"] = {"matchLabels": {"app": "far"}}
# What the newcomer has, and what the residents of all nodes but the last have.
OBSTACLES = {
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
    run(pods, "newcomer", "2", **own)
    assert [was_resized(pods, f"resident-{n}") for n in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    "obstacle",
    [
        pytest.param(lambda pods: add_volume(pods, "node-2"), id="a_bound_volume"),
        a_spare_volume,
        a_class_for_one_node,
        pools_of_which_one_has_room,
        nodes_that_can_attach_no_more,
        one_free_device_of_the_right_driver,
        one_free_device_that_is_large_enough,
    ],
)
def test_only_the_node_that_can_have_the_pods_claim_is_shrunk(rig, pods, obstacle):
    rig.nodes(3)
    obstacle(pods)
    for n, memory in enumerate(("1Gi", "1Gi", "50Gi")):  # so that the right node is the last choice
        submit(pods, f"resident-{n}", "4", memory, nodeSelector={HOST: f"node-{n}"})
    for n in range(3):
        pods.wait_for_phase(f"resident-{n}")
    device = {"resourceClaims": [{"name": "card", "resourceClaimName": "card"}]}
    submit(
        pods,
        "newcomer",
        "2",
        "8Gi",
        **device if "device" in obstacle.__name__ else {"volumes": VOLUMES},
    )
    wait_for(lambda: any(was_resized(pods, f"resident-{n}") for n in range(3)), "room to be made")
    assert [was_resized(pods, f"resident-{n}") for n in range(3)] == [False, False, True]


def test_a_pod_without_its_volume_disturbs_nobody_and_then_starts_by_shrinking(rig, node, pods, urgent):
    run(pods, "resident", "4")
    submit(pods, "waiting", "2", volumes=VOLUMES, **urgent)
    assert "not found" in rig.event(pods, "waiting", "FailedScheduling")
    time.sleep(1.5)
    assert not was_resized(pods, "resident")
    add_volume(pods, "node-0")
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


def test_a_pod_that_was_told_not_to_preempt_does_once_its_quota_allows(rig, node, pods, urgent):
    fill(pods, "a", "b")
    neighbours = squeeze(rig, pods, "a", "b", cpu="2")
    run(neighbours, "hoarder", "1m", "48Gi", priorityClassName="cheap")
    add_quota(pods, {"requests.cpu": "4"})
    time.sleep(1)  # a pod of the quota's own second counts as older than it
    with rig.without_webhook(neighbours):
        submit(pods, "newcomer", "100m", "48Gi", **urgent)
    rig.event(pods, "newcomer", "OverQuota")
    time.sleep(2)  # kube-scheduler has shelved it
    assert "hoarder" in names(neighbours)
    rig.proxy.inject("POST /api/v1/namespaces/kube-system/pods", times=1, status=500)
    rig.plane.request("DELETE", f"/api/v1/namespaces/{pods.namespace}/resourcequotas/cpu")
    wait_for(lambda: "nodeName" in pods.get("newcomer")["spec"], "its preemption", seconds=30)
    assert names(neighbours) == {"neighbour"}
    assert "cpushare-placeholder-retry" not in names(rig.pods("kube-system"))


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
