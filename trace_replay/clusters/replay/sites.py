"""The clusters that a replay can run on, and how a policy is started on each."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from allocator.errors import UserError
from scheduler.kube import ApiError, Client, list_all
from scheduler.kube.records import Object
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import Processes
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.control_plane.schedulers import (
    DEFAULT_SCHEDULER,
    start_scheduler,
    stock_configuration,
)
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.replay.entry import Entry
from trace_replay.clusters.replay.pods import REPLAY


@dataclass(frozen=True)
class Stage:
    """A cluster that has the replay's namespace, and a scheduler ready for its pods."""

    kubeconfig: Path
    scheduler: str
    check: Callable[[], None] = lambda: None  # raises if a process of ours has ended
    gated: bool = False  # no webhook adds the gate, so pods must be created with it
    plane: ControlPlane | None = None  # if the cluster is ours alone, and on this machine


class LocalSite:
    """A fresh control plane for each run. With only our clients, it needs no queueing of requests."""

    kubeconfig = None

    @contextmanager
    def stage(self, namespace: str, entry: Entry) -> Iterator[Stage]:
        with ControlPlane(api_server_flags=["--enable-priority-and-fairness=false"]) as plane:
            plane.create_namespace(namespace)
            scheduler = DEFAULT_SCHEDULER
            if not entry.contender.uses_kube_scheduler:
                scheduler = names.SCHEDULER
                install_webhook(plane, _start_replica(plane.processes, grant_access(plane), entry))
            yield Stage(plane.kubeconfig, scheduler, plane.processes.check, plane=plane)


class ExistingSite:
    """Someone's cluster. The schedulers run on this machine, under a name that no other pod has."""

    def __init__(self, kubeconfig: Path):
        self.kubeconfig = kubeconfig.absolute()
        asyncio.run(self._check_reachable())

    @contextmanager
    def stage(self, namespace: str, entry: Entry) -> Iterator[Stage]:
        stock = entry.contender.uses_kube_scheduler
        with self.borrow(namespace), Processes() as processes:
            if stock:
                start_scheduler(processes, "kube-scheduler", stock_configuration(namespace), self.kubeconfig)
            else:
                _start_replica(
                    processes, self.kubeconfig, entry, namespace=namespace, scheduler_name=namespace
                )
            yield Stage(self.kubeconfig, namespace, processes.check, gated=not stock)

    @contextmanager
    def borrow(self, namespace: str) -> Iterator[None]:
        """Make the namespace, and in the end remove it with its pods and its virtual nodes."""
        try:
            asyncio.run(self._create(namespace))
            yield
        finally:
            asyncio.run(self._remove(namespace))

    async def _check_reachable(self) -> None:
        async with Client(self.kubeconfig) as client:
            try:
                await client.get("/api/v1/nodes", dict, query={"limit": 1}, timeout=10)
            except ApiError as error:
                raise UserError(f"cannot use the cluster of {self.kubeconfig}: {error}") from error

    async def _create(self, namespace: str) -> None:
        async with Client(self.kubeconfig) as client:
            writer, inside = Writer(client), f"/api/v1/namespaces/{namespace}"
            metadata = {"name": namespace, "labels": {REPLAY: namespace}}
            await writer.create("/api/v1/namespaces", {"metadata": metadata})
            await writer.create(f"{inside}/serviceaccounts", {"metadata": {"name": "default"}})
            await writer.create(f"{inside}/secrets", {"metadata": {"name": names.SEAL_SECRET}})

    async def _remove(self, namespace: str) -> None:
        async with Client(self.kubeconfig) as client:
            writer, inside = Writer(client), f"/api/v1/namespaces/{namespace}"
            try:
                # No kubelet is left to confirm that a virtual pod has stopped.
                await writer.write("DELETE", f"{inside}/pods", {"gracePeriodSeconds": 0}, fine=[403, 404])
                for node in await list_all(client, "/api/v1/nodes", Object):
                    if node.metadata.labels.get(REPLAY) == namespace:
                        await writer.write("DELETE", f"/api/v1/nodes/{node.metadata.name}", fine=[404])
                await writer.write("DELETE", inside, fine=[403, 404, 409])
            except (ApiError, UserError) as error:
                raise UserError(f"{error}\nTo clean up: kubectl delete namespace {namespace}") from error


def _start_replica(processes: Processes, kubeconfig: Path, entry: Entry, **naming: str) -> Replica:
    replica = Replica(
        processes,
        kubeconfig,
        namespace=naming.get("namespace", names.DEFAULT_NAMESPACE),
        scheduler_name=naming.get("scheduler_name", names.SCHEDULER),
        config=entry.config(),
        flags=entry.flags(),
    )
    replica.wait_until_leading()
    return replica
