"""A live replay is recorded in both ways, and each recording is replayed in the simulator."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from scheduler.kube.quantities import parse
from tests.support import state_metrics
from tests.support.prometheus import start_prometheus
from trace_replay import scenario as scenarios
from trace_replay.clusters.control_plane.local import ApiError
from trace_replay.clusters.replay.live import LiveCluster
from trace_replay.clusters.replay.sites import LocalSite
from trace_replay.contenders import Contender
from trace_replay.results.measure import measure
from trace_replay.simulator import simulate

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("prometheus"), reason="no Prometheus")]
RECORD = [sys.executable, "-m", "cpushare", "record", "--out"]


class RecordedSite(LocalSite):
    def __init__(self, folder):
        self.folder, self.counters = folder, {}

    @contextmanager
    def stage(self, namespace, entry):
        with (
            super().stage(namespace, entry) as stage,
            state_metrics.serving(lambda: self.scrape(stage.plane)) as target,
        ):
            query = start_prometheus(stage.plane.processes, "prometheus", target, scrape_interval="5s")
            command = [*RECORD, self.folder / "watch.csv", "--kubeconfig", stage.kubeconfig]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watching:
                try:
                    assert "Recording" in watching.stderr.readline()
                    yield stage
                    time.sleep(6)
                finally:
                    watching.send_signal(signal.SIGINT)
            assert watching.returncode == 0
            subprocess.run(
                [*RECORD, self.folder / "prometheus.csv", "--prometheus", query.url, "--since", "20m"],
                check=True,
            )

    def scrape(self, plane):
        """The counters of use are summed up from the virtual kubelet's measurements."""
        pods, nodes = (plane.request("GET", f"/api/v1/{kind}")["items"] for kind in ("pods", "nodes"))
        try:
            uses = plane.request("GET", "/apis/metrics.k8s.io/v1beta1/pods")["items"]
        except ApiError:
            uses = []
        cores = {use["metadata"]["name"]: float(parse(use["containers"][0]["usage"]["cpu"])) for use in uses}
        lines = [one for node in nodes for one in state_metrics.node_series(node)]
        for pod in pods:
            name, status = pod["metadata"]["name"], pod["status"]
            lines += state_metrics.pod_series(pod)
            if status["phase"] == "Running" and name in cores:
                since, used = self.counters.get(name, (state_metrics.unix(status["startTime"]), 0))
                self.counters[name] = time.time(), used + cores[name] * (time.time() - since)
                lines += state_metrics.use_series(pod, self.counters[name][1])
        return lines


@pytest.mark.parametrize("policy", ["stock", "cpushare"])
def test_both_recordings_give_the_mean_completion_time_within_a_tenth(policy, tmp_path):
    original, contender = scenarios.build(max_pods=600, load=1.4, seed=2), Contender(policy)
    live = measure(original, LiveCluster(RecordedSite(tmp_path), None).replay(original, contender, speed=1))
    means = {}
    for way in "watch", "prometheus":
        again = scenarios.build(tmp_path / f"{way}.csv")
        assert sorted(again.workload.job_pods) == sorted(original.workload.job_pods)
        assert again.workload.job_size.sum() == pytest.approx(original.workload.job_size.sum())
        assert again.nodes.cpu.tolist() == original.nodes.cpu.tolist()
        strategies = [contender.strategy() for _ in range(8 if policy == "stock" else 1)]
        for strategy, rate in zip(strategies, np.linspace(1500, 2500, 8), strict=False):
            strategy.ATTEMPTS_A_SECOND = rate  # kube-scheduler's pace varies, which moves stock's mean
        means[way] = np.mean([measure(again, simulate(again, one)).completion for one in strategies])
    print(policy, "live", live.completion.mean(), means)
    assert means == pytest.approx(dict.fromkeys(means, live.completion.mean()), rel=0.1)
