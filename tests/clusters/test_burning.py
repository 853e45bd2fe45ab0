import numpy as np
import pytest

from tests.support.cluster import wait_for
from tests.support.kubelet import RealNode, private_network
from tests.support.kubelet_images import BUSYBOX
from trace_replay import scenario as scenarios
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.replay import burning
from trace_replay.clusters.replay.live import open_cluster
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.contenders import Contender
from trace_replay.workload import Scenario, Workload


def test_a_scenario_fitted_to_real_nodes_keeps_its_load_and_every_pod_fits():
    scenario = scenarios.build(None, max_pods=2000, load=1.4)
    fitted = burning.fit(scenario, equal_nodes(2, 1000, 4096, 110))
    assert fitted.workload.task_request.max() <= 1000
    assert fitted.load == pytest.approx(1.4, rel=0.2)


@pytest.mark.kubelet
def test_pods_on_a_real_node_use_the_cpu_that_the_trace_says():
    workload = Workload(
        job_name=["job"],
        job_arrival=np.zeros(1),
        task_job=np.array([0]),
        task_request=np.array([2000]),
        task_memory=np.array([10]),
        task_pods=np.array([0, 3]),
        edge_parent=np.empty(0, np.int64),
        edge_child=np.empty(0, np.int64),
        pod_duration=np.full(3, 4.0),
        pod_demand=np.full(3, 500.0),
        window=1.0,
    )
    scenario = Scenario(workload, equal_nodes(1, 2000, 1024, 110), load=1.0, seed=0)
    with private_network(), ControlPlane() as plane, RealNode(plane, 1000) as node:
        (kubepods,) = (usage for cgroup in node.cgroups for usage in cgroup.glob("kubepods/cpuacct.usage"))
        with open_cluster("existing", plane.kubeconfig, burn=True, image=BUSYBOX) as cluster:
            run = cluster.replay(cluster.fit(scenario), Contender("cpushare"))
        # The real node has half the cores, so each pod uses 250m for 4 s. Starting containers costs a little.
        assert 3.0 <= int(kubepods.read_text()) / 1e9 < 4.5
        assert (run.ended - run.bound >= 3.8).all()
        assert run.resizes > 0
        assert "the simulator gives" in run.notes[-1]
        assert (run.pods_failed, run.capacity_violations) == (0, 0)
        wait_for(lambda: not plane.request("GET", "/api/v1/pods")["items"], "the pods to be removed")
