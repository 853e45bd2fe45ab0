"""What the parts of the benchmark share."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import psutil

from scheduler.kube import Client, Watch
from scheduler.kube.records import Pod
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import Process
from trace_replay.clusters.control_plane.replicas import Replica
from trace_replay.clusters.control_plane.writing import Writer

PODS = "/api/v1/namespaces/default/pods"
PATIENCE = 120  # seconds; a pod that waits longer is a fault, not a figure


def a_pod(name: str, scheduler: str, cpu: str, annotations: dict[str, str], **spec: Any) -> dict[str, Any]:
    container = {
        "name": "main",
        "image": "virtual",
        "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}},
    }
    return {
        "metadata": {"name": name, "annotations": {names.JOB: name, **annotations}},
        "spec": {"schedulerName": scheduler, "restartPolicy": "Never", "containers": [container], **spec},
    }


class Start(NamedTuple):
    seconds: float
    memory: int  # bytes
    idle: float  # percent of a core


def cold_start(start: Callable[[], Process], idle_seconds: float) -> Start:
    """`start` returns once its process is ready."""
    began = time.perf_counter()
    running = psutil.Process(start().pid)
    seconds = time.perf_counter() - began
    time.sleep(idle_seconds / 2)
    idle = running.cpu_percent(idle_seconds)
    return Start(seconds, running.memory_info().rss, idle)


def cpu_seconds(process: Process) -> float:
    return float(sum(psutil.Process(process.pid).cpu_times()[:2]))


def serve_alone(replica: Replica) -> Process:
    """Start `serve` without its kube-scheduler, and wait until it schedules."""
    replica.serve.start()
    replica.wait_until_leading()
    return replica.serve


@asynccontextmanager
async def writing(plane: ControlPlane) -> AsyncIterator[Writer]:
    async with Client(plane.kubeconfig, agent="bench") as client:
        yield Writer(client)


class Bindings:
    """When each pod was first seen on a node, by the API server's own watch."""

    def __init__(self, client: Client, path: str = PODS) -> None:
        self.at: dict[str, float] = {}
        self._watch = Watch(client, path, Pod, {"fieldSelector": "spec.nodeName!="})
        self._listed, self._changed = asyncio.Event(), asyncio.Condition()

    async def __aenter__(self) -> "Bindings":
        self._task = asyncio.create_task(self._follow())
        await self._listed.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def of(self, pod: str) -> float:
        async with asyncio.timeout(PATIENCE), self._changed:
            return await self._changed.wait_for(lambda: self.at.get(pod, 0.0))

    async def reach(self, count: int) -> None:
        async with asyncio.timeout(PATIENCE), self._changed:
            await self._changed.wait_for(lambda: len(self.at) >= count)

    async def _follow(self) -> None:
        async for changes in self._watch:
            self._listed.set()
            for pod in changes.updated:
                self.at.setdefault(pod.metadata.name, time.perf_counter())
            async with self._changed:
                self._changed.notify_all()
