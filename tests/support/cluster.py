"""A real control plane with virtual nodes, and cpushare under its own ServiceAccount.

with ControlPlane() as plane, virtual_nodes(plane, 1, millicores=4000):
    start_cpushare(plane)
    pods = Pods(plane)
    pods.create("a", cpu="3")
    pods.wait_for_share("a", 3000)
"""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec

from scheduler.kube import Client, Watch
from scheduler.kube.quantities import millicores as parse_millicores
from scheduler.kube.records import Node, Pod
from scheduler.policy.facts import Kubelet
from scheduler.support.tasks import race
from trace_replay.clusters.control_plane.local import ApiError
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.audit import Auditor, allocatable
from trace_replay.clusters.virtual.background import BackgroundKubelet
from trace_replay.clusters.virtual.kubelet import DEMAND, DURATION, VirtualKubelet
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies

QUICK = Latencies(start=0.05, resize=0.05)
_namespaces = itertools.count()


def wait_for(find, what="a condition", seconds=120, every=0.05):
    """The first true result of `find`."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(every)
    return found


class FaultyKubelet(VirtualKubelet):
    """Put a pod's name in `silent` and its resizes get no answer; in `pinned` and they are Infeasible."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.silent, self.pinned = set(), set()

    def _resize(self, resident, pod, now):
        if pod.metadata.name in self.silent:
            return
        if pod.metadata.name in self.pinned and pod.spec.containers != resident.actual.containers:
            resident.pod = pod
            self._report(resident, resident.running(Kubelet.INFEASIBLE, allocated=-1, actual=-1))
            return
        super()._resize(resident, pod, now)


def virtual_nodes(
    plane,
    count=1,
    millicores=4000,
    *,
    memory=65536,
    pods=110,
    latencies=QUICK,
    speed=1,
    measured=False,
    **looks,
):
    """A context manager. `looks`: prefix (nodes are PREFIX-0, ...), labels, taints."""
    nodes = VirtualNodes(equal_nodes(count, millicores, memory, pods), **looks)
    return BackgroundKubelet(plane, nodes, latencies, speed=speed, measured=measured, kind=FaultyKubelet)


def start_cpushare(plane, *, config=None, flags=(), webhook=True):
    """One replica that is leading when this returns. It ends with the control plane."""
    replica = Replica(plane.processes, grant_access(plane), config=config, flags=flags)
    replica.wait_until_leading()
    if webhook:
        install_webhook(plane, replica)
    return replica


def a_pod(
    name, cpu, *, scheduler="cpushare", duration=None, demand=None, annotations=None, limit=None, **spec
):
    """It runs for `duration` seconds when it gets `demand` (a quantity), or until it is deleted."""
    work = {key: str(value) for key, value in ((DURATION, duration), (DEMAND, demand)) if value is not None}
    resources = {"requests": {"cpu": cpu}, "limits": {"cpu": limit} if limit else {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": work | (annotations or {})},
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "none", "resources": resources}],
            **spec,
        },
    }


class Pods:
    """The pods of a fresh namespace."""

    def __init__(self, plane, namespace=None):
        self.plane = plane
        self.namespace = namespace or f"test-{next(_namespaces)}"
        self.path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.leftovers = []  # the paths of other objects, which the rig deletes with the pods
        plane.create_namespace(self.namespace)

    def create(self, name, cpu, **options):
        return self.submit(a_pod(name, cpu, **options))

    def submit(self, manifest):
        return self.plane.request("POST", self.path, manifest)

    def get(self, name):
        """The pod, or None."""
        try:
            return self.plane.request("GET", f"{self.path}/{name}")
        except ApiError as error:
            if error.status != 404:
                raise

    def all(self):
        return self.plane.request("GET", self.path)["items"]

    def resize(self, name, cpu, container="main"):
        containers = [{"name": container, "resources": {"requests": {"cpu": cpu}}}]
        return self.plane.request("PATCH", f"{self.path}/{name}/resize", {"spec": {"containers": containers}})

    def delete(self, name):
        self.plane.request("DELETE", f"{self.path}/{name}")
        wait_for(lambda: not self.get(name), f"{name} to go")

    def delete_all(self):
        self.plane.request("DELETE", self.path)
        wait_for(lambda: not self.all(), "the pods to go")

    def share(self, name):
        """Millicores in force for the app containers, by the status; None unless the pod runs."""
        status = self.get(name)["status"]
        if status["phase"] == "Running":
            requests = (shown["resources"].get("requests", {}) for shown in status["containerStatuses"])
            return sum(parse_millicores(request.get("cpu", "0")) for request in requests)

    def wait_until(self, name, holds):
        """The pod, once `holds(pod)`."""
        return wait_for(
            lambda: (pod := self.get(name)) and holds(pod) and pod,
            lambda: f"{name}, which is {self.get(name)}",
        )

    def wait_for_phase(self, name, phase="Running"):
        return self.wait_until(name, lambda pod: pod["status"]["phase"] == phase)

    def wait_for_share(self, name, millicores):
        self.wait_until(name, lambda _: self.share(name) == millicores)


def condition(pod, kind):
    """One of a pod's conditions; empty if it has none of that type."""
    return next((found for found in pod["status"].get("conditions", ()) if found["type"] == kind), {})


@contextmanager
def audited(plane):
    """Fail if a change takes one of the present nodes over capacity, or a kubelet refuses a pod."""
    nodes = msgspec.convert(plane.request("GET", "/api/v1/nodes")["items"], list[Node])
    auditor = Auditor({node.metadata.name: allocatable(node) for node in nodes})
    listed, finish = threading.Event(), threading.Event()

    async def follow():
        async with Client(plane.kubeconfig) as client:

            async def watch():
                async for changes in Watch(client, "/api/v1/pods", Pod):
                    auditor.observe(changes)
                    if changes.listed:
                        listed.set()

            await race(watch(), asyncio.to_thread(finish.wait))

    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(asyncio.run, follow())
        try:
            assert listed.wait(120)
            yield auditor
        finally:
            finish.set()
        following.result()
    assert auditor.violations == []
    assert auditor.refused == {}
