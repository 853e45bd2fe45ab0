import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from allocator.errors import UserError
from tests.support.cluster import Pods, a_pod, virtual_nodes, wait_for
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.clusters.replay import driver
from trace_replay.clusters.replay.live import open_cluster
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.contenders import Contender
from trace_replay.workload import Scenario, Workload

HALF_ENTRY = """
from trace_replay.baselines import Stock

class Half(Stock):
    def entry_share(self, waiting):
        return waiting.request // 2
"""


def two_stages(request=1000):
    """One job on one node of two cores: four mostly idle pods, and then a fifth."""
    workload = Workload(
        job_name=["job"],
        job_arrival=np.zeros(1),
        task_job=np.array([0, 0]),
        task_request=np.array([request, 1000]),
        task_memory=np.array([10, 10]),
        task_pods=np.array([0, 4, 5]),
        edge_parent=np.array([0]),
        edge_child=np.array([1]),
        pod_duration=np.array([5.0, 5, 5, 5, 1]),
        pod_demand=np.full(5, 100.0),
        window=1.0,
    )
    return Scenario(workload, equal_nodes(1, 2000, 1024, 110), load=1.0, seed=0)


def names(plane, resource):
    return {item["metadata"]["name"] for item in plane.request("GET", f"/api/v1/{resource}")["items"]}


def replay_namespaces(plane):
    items = plane.request("GET", "/api/v1/namespaces?labelSelector=cpushare.io/replay")["items"]
    return [item["metadata"]["name"] for item in items if "deletionTimestamp" not in item["metadata"]]


@pytest.fixture(scope="module")
def someones_cluster():
    with ControlPlane() as plane, virtual_nodes(plane, 1, 64_000, prefix="real"):
        yield plane


def test_the_command_replays_on_a_local_control_plane(tmp_path):
    options = ["--cluster=local", "--max-pods=60", "--seed=1", "--speed=10", f"--out={tmp_path}"]
    command = [sys.executable, "-m", "cpushare", "replay", "--policy=cpushare", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "results.json").read_text())["policies"]["cpushare"]
    assert result["jobs_finished"] == result["jobs"] > 0
    assert result["capacity_violations"] == 0
    assert result["resizes"] > 0


def test_stock_keeps_the_dag_and_full_requests_and_stays_off_real_nodes(someones_cluster):
    with open_cluster("existing", someones_cluster.kubeconfig) as cluster:
        run = cluster.replay(two_stages(), Contender("stock"), speed=10)
    # With the real node's 64 cores, all four would have run at once.
    assert np.sort(run.bound[:4])[2] >= run.ended[:4].min()
    assert run.created[4] == run.ended[:4].max()
    assert np.isfinite(run.ended).all()
    assert run.shares.share.tolist() == [1000] * 5
    assert (run.resizes, run.capacity_violations, run.pods_failed) == (0, 0, 0)
    assert names(someones_cluster, "nodes") == {"real-0"}
    assert replay_namespaces(someones_cluster) == []


def test_daemons_take_no_room_from_the_workload_on_nodes_labelled_linux(someones_cluster):
    everywhere = {"nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": [{"operator": "Exists"}]}
    template = a_pod("", "500m", scheduler="default-scheduler", restartPolicy="Always", **everywhere)
    template["metadata"]["labels"] = labels = {"app": "daemon"}
    daemons = {
        "metadata": {"name": "daemon"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    path = "/apis/apps/v1/namespaces/default/daemonsets"
    someones_cluster.request("POST", path, daemons)
    with open_cluster("existing", someones_cluster.kubeconfig) as cluster:
        run = cluster.replay(two_stages(), Contender("stock"), speed=10)
    someones_cluster.request("DELETE", f"{path}/daemon")
    assert (run.bound < run.ended.min()).sum() == 2
    assert (
        someones_cluster.kubectl("get", "events", "--field-selector=reason=SuccessfulCreate").count("daemon")
        > 3
    )


def test_a_policy_from_a_file_runs_without_touching_the_clusters_own_pods(someones_cluster, tmp_path):
    (tmp_path / "half.py").write_text(HALF_ENTRY)
    theirs = Pods(someones_cluster)
    before = theirs.create("theirs", "1", schedulingGates=[{"name": "cpushare.io/queue"}])
    with open_cluster("existing", someones_cluster.kubeconfig) as cluster:
        run = cluster.replay(two_stages(), Contender(f"{tmp_path}/half.py:Half"), speed=10)
    assert run.shares.share.tolist() == [500] * 5
    assert (run.resizes, run.running_resizes) == (5, 0)
    assert np.isfinite(run.ended).all()
    assert theirs.get("theirs") == before


def test_pods_that_can_never_run_end_the_replay_with_the_reason(someones_cluster, monkeypatch):
    monkeypatch.setattr(driver, "STALL_SECONDS", 0.5)
    with open_cluster("existing", someones_cluster.kubeconfig) as cluster:
        run = cluster.replay(two_stages(request=3000), Contender("stock"))
    assert np.isnan(run.ended).all()
    assert run.notes[0].startswith("Gave up on 4 pods")


def test_other_pods_stay_off_the_virtual_nodes_and_sigterm_removes_them(someones_cluster, tmp_path):
    plane, theirs = someones_cluster, Pods(someones_cluster)
    options = [f"--kubeconfig={plane.kubeconfig}", "--max-pods=200", "--speed=0.1", f"--out={tmp_path}"]
    with Processes() as processes:
        replay = processes.start(
            "replay", [sys.executable, "-m", "cpushare", "replay", "--policy=stock", *options]
        )
        replay.wait_until(lambda: len(names(plane, "nodes")) > 1)
        virtual = min(names(plane, "nodes") - {"real-0"})
        selector = {"kubernetes.io/hostname": virtual}
        theirs.submit(a_pod("theirs", "1m", scheduler="default-scheduler", nodeSelector=selector))
        theirs.wait_until("theirs", lambda pod: "untolerated taint" in json.dumps(pod["status"]))
        (namespace,) = wait_for(lambda: replay_namespaces(plane))
        replay.stop(signal.SIGTERM)
    assert names(plane, "nodes") == {"real-0"}
    assert plane.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"] == []
    assert replay_namespaces(plane) == []


def test_a_cluster_that_does_not_answer_is_named(someones_cluster, tmp_path):
    dead = tmp_path / "kubeconfig"
    closed = f"https://127.0.0.1:{someones_cluster.processes.free_port()}"
    dead.write_text(someones_cluster.kubeconfig.read_text().replace(someones_cluster.url, closed))
    with (
        pytest.raises(UserError, match=f"cannot use the cluster of .*{closed}"),
        open_cluster("existing", dead),
    ):
        pass


def test_burning_on_virtual_nodes_is_refused():
    with pytest.raises(UserError, match="needs real nodes"), open_cluster("local", burn=True):
        pass
