"""A real Prometheus scrapes the sandbox while pods come and go."""

import math
import re
import shutil
import subprocess

import pytest
import urllib3
import yaml

from deploy.render import CHART
from tests.support.cluster import Pods, wait_for
from tests.support.prometheus import ALERTS, DASHBOARD, start_prometheus
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.clusters.sandbox import equal_nodes, sandbox

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="no Prometheus: run .ci/install-kubelet")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    kubeconfig = tmp_path_factory.mktemp("sandbox") / "kubeconfig"
    with sandbox(equal_nodes(1, 4000, 65536, 110), kubeconfig, None, None) as running:
        yield running


@pytest.fixture(scope="module")
def query(running):
    """Evaluates PromQL, once a node is crowded and a pod waits."""
    target = running.replica.metrics_url.removeprefix("http://")
    evaluate = start_prometheus(running.plane.processes, "prometheus", target)

    def query(expression):
        return [(labels, value) for labels, value in evaluate(expression) if math.isfinite(value)]

    wait_for(lambda: query("cpushare_leader == 1"), "the first scrape")
    pods = Pods(running.plane, "tenant")
    for name in ("a", "b"):
        pods.create(name, "3")
        pods.wait_for_phase(name)
        wait_for(
            lambda: query("cpushare_namespace_pods_bound_total"), "a scrape, for the next pod to give a rate"
        )
    pods.create("too-large", "100")
    return query


def test_every_query_of_the_dashboard_returns_data_with_the_labels_of_its_legend(query):
    def shows(expression):
        found = query(expression)
        return found and all(DASHBOARD[expression] <= set(labels) for labels, _ in found)

    def empty():
        return [expression for expression in DASHBOARD if not shows(expression)]

    wait_for(lambda: not empty(), empty, every=0.5)


def test_the_figures_are_those_of_the_cluster(query):
    expected = {
        "node_allocatable_cpu_cores": 4,
        "node_requested_cpu_cores": 6,
        "namespace_waiting_cpu_cores": 100,
        "namespace_waiting_pods": 1,
        "pods_bound_total": 2,
        "node_allocated_cpu_cores + on () cpushare_namespace_lent_cpu_cores": 6,
    }

    def figures():
        return {name: sum(value for _, value in query(f"cpushare_{name}")) for name in expected}

    wait_for(lambda: figures() == pytest.approx(expected), figures)


def test_every_series_that_an_alert_reads_exists_and_no_critical_alert_is_pending(query):
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    selectors = {found for rule in rules for found in re.findall(r"cpushare_\w+(?:{.*?})?", rule["expr"])}

    def missing():
        return [selector for selector in selectors if not query(selector)]

    wait_for(lambda: not missing(), missing)
    wait_for(lambda: not query('ALERTS{severity="critical"}'), lambda: query("ALERTS"))


def test_tenants_keep_their_label_on_a_prometheus_that_does_not_honour_labels(running, query):
    template = (CHART / "templates/monitoring.yaml").read_text()
    rules = yaml.safe_load(re.search(r"metricRelabelings:\n((?: +- .*\n)+)", template)[1])
    renamed = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    with Processes() as processes:
        evaluate = start_prometheus(
            processes,
            "prometheus",
            running.replica.metrics_url.removeprefix("http://"),
            relabel_configs=[{"target_label": "namespace", "replacement": "cpushare-system"}],
            metric_relabel_configs=[{renamed.get(key, key): rule[key] for key in rule} for rule in rules],
        )
        ((labels, _),) = wait_for(lambda: evaluate("cpushare_namespace_waiting_pods"), "the first scrape")
        assert labels["namespace"] == "tenant" and "exported_namespace" not in labels
        assert evaluate("cpushare_leader")[0][0]["namespace"] == "cpushare-system"


def test_promtool_finds_no_fault_in_the_metrics(running, query):
    metrics = urllib3.request("GET", f"{running.replica.metrics_url}/metrics").data
    assert b"cpushare_node_price" in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
