import pytest

from scheduler.kube.quantities import millicores
from tests.support.cluster import Pods, a_pod, condition, virtual_nodes, wait_for
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.simulator.node_model import Latencies

HERE = {"nodeName": "node-0"}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane, virtual_nodes(plane, 1, 2000, memory=1024, speed=20, measured=True):
        yield plane


@pytest.fixture
def pods(plane):
    pods = Pods(plane)
    yield pods
    pods.delete_all()


def pending_reason(pod):
    return condition(pod, "PodResizePending").get("reason")


def test_a_job_is_scheduled_runs_and_completes(plane, pods):
    pod = a_pod("", "1", scheduler="default-scheduler", duration=1)
    job = {"metadata": {"name": "job"}, "spec": {"completions": 3, "parallelism": 3, "template": pod}}
    path = f"/apis/batch/v1/namespaces/{pods.namespace}/jobs"
    plane.request("POST", path, job)
    wait_for(lambda: plane.request("GET", f"{path}/job")["status"].get("succeeded") == 3)


@pytest.mark.parametrize("how", ["deleted", "evicted"])
def test_a_pod_that_is_ended_early_has_not_succeeded(plane, pods, how):
    manifest = a_pod("long", "1", duration=1e6, **HERE)
    manifest["metadata"]["finalizers"] = ["example.com/keep"]
    pods.submit(manifest)
    pods.wait_for_phase("long")
    if how == "deleted":
        plane.request("DELETE", f"{pods.path}/long")
    else:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "long"}}
        plane.request("POST", f"{pods.path}/long/eviction", eviction)
    status = pods.wait_until("long", lambda pod: pod["status"]["phase"] != "Running")["status"]
    plane.request("PATCH", f"{pods.path}/long", {"metadata": {"finalizers": None}})
    assert status["phase"] == "Failed"
    assert status["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 143


def test_a_pod_that_does_not_fit_fails_for_good(pods):
    pods.create("resident", "1500m", **HERE)
    pods.create("cpu", "600m", **HERE)
    greedy = a_pod("memory", "100m", **HERE)
    greedy["spec"]["containers"][0]["resources"]["requests"]["memory"] = "2Gi"
    pods.submit(greedy)
    assert pods.wait_for_phase("cpu", "Failed")["status"]["reason"] == "OutOfcpu"
    assert pods.wait_for_phase("memory", "Failed")["status"]["reason"] == "OutOfmemory"


def test_memory_is_counted_in_bytes(pods):
    for name, amount in (("a", 2**29 + 1), ("b", 2**29 - 1)):
        manifest = a_pod(name, "100m", **HERE)
        manifest["spec"]["containers"][0]["resources"]["requests"]["memory"] = str(amount)
        pods.submit(manifest)
        pods.wait_for_phase(name)


def test_a_grow_is_deferred_until_there_is_room_and_infeasible_past_the_node(pods):
    for name in ("a", "b"):
        pods.create(name, "1", **HERE)
        pods.wait_for_phase(name)
    pods.resize("a", "5")
    pods.wait_until("a", lambda pod: pending_reason(pod) == "Infeasible")
    pods.resize("a", "1500m")
    pods.wait_until("a", lambda pod: pending_reason(pod) == "Deferred")
    assert pods.share("a") == 1000
    pods.delete("b")
    pods.wait_for_share("a", 1500)
    pod = pods.get("a")
    assert pod["status"]["observedGeneration"] == pod["metadata"]["generation"]
    assert not condition(pod, "PodResizePending") and not condition(pod, "PodResizeInProgress")


def test_a_shrink_frees_nothing_until_the_status_shows_it(plane, pods):
    with virtual_nodes(plane, 1, 2000, latencies=Latencies(start=0, resize=1e6), prefix="slow"):
        pods.create("resident", "2", nodeName="slow-0")
        pods.wait_for_phase("resident")
        pods.resize("resident", "1")
        pods.create("early", "1", nodeName="slow-0")
        assert pods.wait_for_phase("early", "Failed")["status"]["reason"] == "OutOfcpu"
        assert pods.share("resident") == 2000
        pods.delete_all()
    plane.request("DELETE", "/api/v1/nodes/slow-0")


def test_sidecars_resize_and_a_restart_policy_is_obeyed(plane, pods):
    restart = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    small = {"image": "none", "resources": {"requests": {"cpu": "200m"}}}
    sidecar = {"name": "proxy", "restartPolicy": "Always", "resizePolicy": restart, **small}
    pods.create(
        "a", "1", initContainers=[{"name": "set-up", **small}, sidecar], restartPolicy="Always", **HERE
    )
    pods.wait_for_phase("a")
    change = {"initContainers": [{"name": "proxy", "resources": {"requests": {"cpu": "300m"}}}]}
    plane.request("PATCH", f"{pods.path}/a/resize", {"spec": change})
    status = pods.wait_until("a", lambda pod: pod["status"]["observedGeneration"] == 2)["status"]
    set_up, proxy = status["initContainerStatuses"]
    assert "terminated" in set_up["state"]
    assert (proxy["resources"]["requests"]["cpu"], proxy["restartCount"]) == ("300m", 1)
    assert status["containerStatuses"][0]["restartCount"] == 0


def test_measured_use_follows_the_shares_of_a_busy_node(plane, pods):
    pods.create("large", "1500m", demand="2", **HERE)
    pods.create("small", "500m", demand="2", **HERE)

    def use():
        items = plane.request("GET", f"/apis/metrics.k8s.io/v1beta1/namespaces/{pods.namespace}/pods")[
            "items"
        ]
        return {item["metadata"]["name"]: millicores(item["containers"][0]["usage"]["cpu"]) for item in items}

    wait_for(lambda: use() == pytest.approx({"large": 1500, "small": 500}, abs=1), use)
    assert "large" in plane.kubectl("top", "pods", "--namespace", pods.namespace)


def test_a_bad_annotation_stops_no_pod(pods):
    pods.create("odd", "1", duration="soon", demand="-1", **HERE)
    pods.wait_for_phase("odd")


def test_the_kubelet_carries_on_after_the_api_server_restarts(plane, pods):
    pods.create("ends-meanwhile", "1", duration=10, **HERE)
    pods.wait_until("ends-meanwhile", lambda pod: pod["status"]["phase"] != "Pending")
    plane.restart_api_server()
    pods.wait_for_phase("ends-meanwhile", "Succeeded")
    pods.create("later", "1", **HERE)
    pods.wait_for_phase("later")
