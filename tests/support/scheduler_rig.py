"""One control plane and one cpushare for many tests, with the chart's RBAC and a proxy in between."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from scheduler.kube.quantities import millicores
from tests.support.cluster import Pods, a_pod, virtual_nodes, wait_for
from tests.support.scheduler_proxy import Proxy
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook

CONFIG = {
    "namespaces": {"allow": ["test-*", "heavy"], "weights": {"heavy": 3}},
    "nodePool": {"tolerations": [{"key": "pool", "operator": "Exists"}]},
    "measuredUseSeconds": 0.5,
    "eventsPerSecond": 200,
    "policy": {"growAfterSeconds": 0.1, "solveIntervalSeconds": 0.05, "exposeAfterSeconds": 2},
}
WORKLOADS = (
    "apps/v1/deployments",
    "apps/v1/statefulsets",
    "batch/v1/cronjobs",
    "batch/v1/jobs",
    "apps/v1/replicasets",
)


class Rig:
    def __init__(self, stack: ExitStack):
        self.plane = stack.enter_context(ControlPlane())
        self.proxy = stack.enter_context(Proxy(self.plane))
        self.access = grant_access(self.plane)
        flags = [f"--kubeconfig={self.proxy.kubeconfig(self.access)}", "--log-level=debug"]
        self.replica = Replica(self.plane.processes, self.access, config=CONFIG, flags=flags)
        self.replica.wait_until_leading()
        install_webhook(self.plane, self.replica)
        self._kubelets = stack.enter_context(ExitStack())
        self._tenants = []

    def nodes(self, count=1, millicores=4000, **options):
        """Virtual nodes until the end of the test. Returns their kubelet."""
        if options.get("measured"):  # or the next test's would find the old port registered
            registered = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"
            self._kubelets.callback(self.plane.request, "DELETE", registered)
        return self._kubelets.enter_context(virtual_nodes(self.plane, count, millicores, **options)).kubelet

    def pods(self, namespace=None):
        self._tenants.append(Pods(self.plane, namespace))
        return self._tenants[-1]

    def clean(self):
        self.proxy.reset()
        now = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        for tenant in self._tenants:
            for workload in WORKLOADS:
                group, _, kind = workload.rpartition("/")
                self.plane.request("DELETE", f"/apis/{group}/namespaces/{tenant.namespace}/{kind}", now)
            wait_for(
                lambda path=tenant.path: not self.plane.request("DELETE", path, now)["items"],
                "the pods to go",
            )
            for path in tenant.leftovers:
                self.plane.request("DELETE", path)
        self._tenants.clear()
        self._kubelets.close()
        self.plane.request("DELETE", "/api/v1/nodes")
        if self.replica.serve.running:
            self.replica.wait_until_leading()
            wait_for(lambda: not self.metric("cpushare_node_price", None), "the nodes' series to go")
        self.proxy.calls.clear()

    def start(self):
        if not self.replica.serve.running:
            self.replica.serve.start()
        self.replica.wait_until_leading()

    @contextmanager
    def stopped(self, how=signal.SIGKILL):
        self.replica.serve.stop(how)
        yield
        self.start()

    @contextmanager
    def without_webhook(self, pods):
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/cpushare"
        self.plane.request("DELETE", path)
        try:
            probe = a_pod("probe", "1")
            wait_for(lambda: not is_gated(self.plane.request("POST", f"{pods.path}?dryRun=All", probe)))
            yield
        finally:
            install_webhook(self.plane, self.replica)

    def ask(self, verb, body):
        """Call the extender as kube-scheduler does."""
        return urllib3.request("POST", f"{self.replica.extender_url}/{verb}", json=body, timeout=60).json()

    def scrape(self, url=None):
        return urllib3.request("GET", f"{url or self.replica.metrics_url}/metrics", timeout=60).data.decode()

    def metric(self, name, total=sum, url=None, **labels):
        """The sum of the matching series, or with `total=None` their values."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.scrape(url))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return total(values) if total else values

    def event(self, pods, name, reason):
        """The message of an Event on a pod, once there is one."""
        query = f"fieldSelector=involvedObject.name={name},reason={reason}"
        path = f"/api/v1/namespaces/{pods.namespace}/events?{query}"
        return wait_for(lambda: self.plane.request("GET", path)["items"], f"{reason} on {name}")[0]["message"]

    def run(self, *arguments, kubeconfig=None):
        """A cpushare command, as the administrator."""
        command = [
            sys.executable,
            "-m",
            "cpushare",
            *arguments,
            f"--kubeconfig={kubeconfig or self.plane.kubeconfig}",
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def log(self):
        return [json.loads(line) for line in self.replica.serve.log.read_text().splitlines()]


def requests_of(pod):
    """The spec's millicores by container."""
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return {
        found["name"]: millicores(found["resources"].get("requests", {}).get("cpu", "0"))
        for found in containers
    }


def is_gated(pod):
    return {"name": "cpushare.io/queue"} in pod["spec"].get("schedulingGates", ())


def run_all(pods, *names):
    for name in names:
        pods.wait_for_phase(name)


def fill(pods, *names, cpu="2", **options):
    """Start each pod in turn."""
    for name in names:
        pods.create(name, cpu, **options)
        pods.wait_for_phase(name)


def squeeze(rig, pods, *names, cpu="3"):
    """Have another tenant's pod shrink these. Returns that tenant."""
    neighbours = rig.pods()
    fill(neighbours, "neighbour", cpu=cpu, annotations={"cpushare.io/alpha": "1"})
    wait_for(lambda: all(pods.share(name) < 2000 for name in names), "the pods to shrink")
    return neighbours


def add_quota(pods, hard):
    path = f"/api/v1/namespaces/{pods.namespace}/resourcequotas"
    pods.plane.request("POST", path, {"metadata": {"name": "cpu"}, "spec": {"hard": hard}})
    wait_for(
        lambda: pods.plane.request("GET", f"{path}/cpu")["status"].get("used"), "the quota to be counted"
    )
