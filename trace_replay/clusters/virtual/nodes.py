"""Node objects with no machine behind them, and the heartbeats that keep them Ready."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from scheduler.kube import list_all
from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Pod
from trace_replay.clusters.binaries import KUBERNETES_VERSION
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.virtual.accounting import MIB
from trace_replay.clusters.virtual.audit import Load, load_of
from trace_replay.workload import Nodes

HEARTBEAT_SECONDS = 10.0
DAEMON_SECONDS = 1.0  # in which DaemonSets bind another pod to a new node, if they have more
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@dataclass
class VirtualNodes:
    sizes: Nodes
    prefix: str = "node"
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    taints: Sequence[dict[str, str]] = ()
    owners: Sequence[dict[str, Any]] = ()

    def __post_init__(self) -> None:
        sizes = self.sizes
        figures = zip(sizes.cpu.tolist(), (sizes.memory * MIB).tolist(), sizes.pods.tolist(), strict=True)
        self.allocatable = {f"{self.prefix}-{index}": Load(*load) for index, load in enumerate(figures)}

    async def register(self, writer: Writer) -> None:
        await asyncio.gather(*(self._register(writer, name) for name in self.allocatable))

    async def make_up_for_daemons(self, writer: Writer) -> None:
        """Enlarge each node by the pods that DaemonSets, which may tolerate every taint, have put on it."""
        before, sizes = None, self.allocatable
        while sizes != before:
            await asyncio.sleep(DAEMON_SECONDS)
            before, sizes = sizes, dict(self.allocatable)
            for pod in await list_all(writer.client, "/api/v1/pods", Pod):
                if (name := pod.spec.node_name) in sizes:
                    sizes[name] = Load(*map(int.__add__, sizes[name], load_of(pod)))
            for name in (name for name in sizes if sizes[name] != before[name]):
                await writer.write("PATCH", f"/api/v1/nodes/{name}/status", {"status": _room(sizes[name])})

    async def keep_ready(self, writer: Writer) -> None:
        loop = asyncio.get_running_loop()
        while True:
            began = loop.time()
            await asyncio.sleep(HEARTBEAT_SECONDS)
            renewal = {"spec": {"renewTime": timestamp()}}
            await self._patch_each(writer, LEASES + "/{}", renewal)
            if loop.time() - began > 3 * HEARTBEAT_SECONDS:  # long enough to have been marked unreachable
                await self._patch_each(writer, "/api/v1/nodes/{}/status", {"status": _health()})

    async def _patch_each(self, writer: Writer, path: str, body: Any) -> None:
        writes = (writer.write("PATCH", path.format(name), body, fine=[404]) for name in self.allocatable)
        await asyncio.gather(*writes)

    async def _register(self, writer: Writer, name: str) -> None:
        node = {
            "metadata": {
                "name": name,
                # From 1.36, the API server resizes pods only on nodes that are labelled Linux.
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **self.labels},
                "annotations": self.annotations,
                "ownerReferences": self.owners,
            },
            "spec": {"taints": self.taints},
            "status": {
                **_room(self.allocatable[name]),
                "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}", "osImage": "virtual"},
                **_health(),
            },
        }
        await writer.create("/api/v1/nodes", node)
        # Every node is created with the not-ready taint, and only a controller manager would remove it.
        stored = await writer.write("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": self.taints}})
        owner = {
            "apiVersion": "v1",
            "kind": "Node",
            "name": name,
            "uid": json.loads(stored)["metadata"]["uid"],
        }
        lease = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": timestamp()}
        await writer.create(LEASES, {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": lease})


def _room(load: Load) -> dict[str, Any]:
    amounts = {
        "cpu": cpu_text(load.cpu),
        "memory": f"{-(-load.memory // 1024)}Ki",
        "pods": str(load.pods),
        "ephemeral-storage": "1Ti",
    }
    return {"capacity": amounts, "allocatable": amounts}


def _health() -> dict[str, Any]:
    states = {"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp())
    return {
        "conditions": [
            {"type": kind, "status": state, "reason": "VirtualKubelet", **times}
            for kind, state in states.items()
        ]
    }
