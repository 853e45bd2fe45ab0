"""One virtual kubelet for many nodes: it feeds bound pods to the node model and writes its reports."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from scheduler.kube import Changes, Watch
from scheduler.kube.quantities import millicores
from scheduler.policy.facts import Kubelet
from scheduler.support.tasks import Background, race
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.virtual import accounting
from trace_replay.clusters.virtual.nodes import VirtualNodes, timestamp
from trace_replay.clusters.virtual.pod_status import Resident, RunnablePod, Status
from trace_replay.simulator.node_model import SHORTEST_MEASUREMENT, Admission, Latencies, NodeModel
from trace_replay.workload import Nodes

log = logging.getLogger(__name__)

DURATION = "virtual.cpushare.io/duration"
DEMAND = "virtual.cpushare.io/demand"
_GONE = (404, 409, 422)  # the pod was deleted, and its name may belong to another by now


class Work(NamedTuple):
    id: int  # the pod's latencies are drawn from it
    duration: float = math.inf  # seconds, when its demand is met
    demand: float | None = None  # millicores


class Use(NamedTuple):
    pod: RunnablePod
    millicores: float


class Measurement(NamedTuple):
    timestamp: str
    window: float  # real seconds
    uses: list[Use]


class VirtualKubelet:
    """`work` says what each pod does; by default its annotations do. Time runs `speed` times as fast."""

    def __init__(
        self,
        writer: Writer,
        nodes: VirtualNodes,
        latencies: Latencies,
        *,
        speed: float = 1.0,
        work: Callable[[RunnablePod], Work] | None = None,
        namespace: str | None = None,
    ):
        self.nodes = nodes
        self.speed = speed
        self._measurement = Measurement(timestamp(), 0.0, [])
        self._measured_at = 0.0
        self._writer = writer
        self._work = work or self._annotated_work
        self._path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        self._node_index = {name: index for index, name in enumerate(nodes.allocatable)}
        self._ids = itertools.count()
        self._by_uid: dict[str, Resident] = {}
        self._by_id: dict[int, Resident] = {}
        self._changed = asyncio.Event()
        self._writes = Background()
        _compile_model()
        self._model = NodeModel(nodes.sizes, latencies)
        self._origin = time.monotonic()

    async def run(self) -> None:
        """For ever. The nodes must have been registered."""
        await race(self._watch(), self._keep_time(), self._writes.run(), self.nodes.keep_ready(self._writer))

    def measure(self) -> Measurement:
        """Mean use since the last measurement. Taken when asked for, it is as fresh as the simulator's."""
        now = self._advance()
        if (window := now - self._measured_at) >= SHORTEST_MEASUREMENT:
            pods, figures = self._model.measure(now)
            residents = zip((self._by_id[pod] for pod in pods.tolist()), figures.tolist(), strict=True)
            uses = [Use(resident.pod, use) for resident, use in residents if resident.measured]
            self._measurement, self._measured_at = Measurement(timestamp(), window / self.speed, uses), now
        return self._measurement

    def used(self) -> float:
        """The millicore-seconds that all pods have used so far."""
        return self._model.used(self._advance())

    def _now(self) -> float:
        return (time.monotonic() - self._origin) * self.speed

    async def _watch(self) -> None:
        bound = {"fieldSelector": "spec.nodeName!="}
        async for changes in Watch(self._writer.client, self._path, RunnablePod, bound):
            self._observe(changes)

    async def _keep_time(self) -> None:
        while True:
            now = self._advance()
            wait = (self._model.next_event() - now) / self.speed
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else wait):
                    await self._changed.wait()

    def _advance(self) -> float:
        now = self._now()
        reports = self._model.advance(now)
        columns = reports.pod, reports.ended, reports.kubelet, reports.allocated, reports.actual
        for pod, ended, verdict, allocated, actual in zip(*(c.tolist() for c in columns), strict=True):
            resident = self._by_id[pod]
            if ended:
                del self._by_id[pod]
            if resident.ended:
                continue
            if ended:
                resident.ended = True
                self._report(resident, resident.finished())
            else:
                self._report(resident, resident.running(Kubelet(verdict), allocated, actual))
        return now

    def _observe(self, changes: Changes[RunnablePod]) -> None:
        now = self._advance()
        for uid in changes.deleted:
            if (resident := self._by_uid.pop(uid, None)) and not resident.ended:
                self._model.kill(resident.id, resident.node, now)
                now = self._advance()  # its room is free for the pods below
        for pod in changes.updated:
            if pod.spec.node_name not in self._node_index:
                continue
            resident = self._by_uid.get(pod.metadata.uid) or self._admit(pod, now)
            if pod.metadata.deletion_timestamp:
                self._remove(resident, now)
            elif not resident.ended and pod.ended:  # failed by someone else, whose status stands
                resident.ended = True
                self._model.kill(resident.id, resident.node, now)
            elif not resident.ended and pod.metadata.generation > resident.pod.metadata.generation:
                self._resize(resident, pod, now)
        self._changed.set()

    def _admit(self, pod: RunnablePod, now: float) -> Resident:
        work = self._work(pod)
        resident = Resident(work.id, self._node_index[pod.spec.node_name], pod, work.demand is not None)
        self._by_uid[pod.metadata.uid] = resident
        if pod.ended:
            resident.ended = True
            return resident
        (admission,) = self._model.bind(
            resident.id,
            resident.node,
            now,
            share=accounting.cpu_requested(pod),
            memory=accounting.memory_requested(pod) / accounting.MIB,
            limit=accounting.cpu_limit(pod),
            duration=work.duration,
            demand=work.demand or 1e-3,
        )
        if admission == Admission.Admitted:
            self._by_id[resident.id] = resident
        else:
            resident.ended = True
            self._report(resident, resident.refused(Admission(admission).name))
        return resident

    def _resize(self, resident: Resident, pod: RunnablePod, now: float) -> None:
        resident.ask(pod)
        share, limit = accounting.cpu_requested(pod), accounting.cpu_limit(pod)
        self._model.resize(resident.id, resident.node, now, share=share, limit=limit)

    def _remove(self, resident: Resident, now: float) -> None:
        if not resident.removing:
            resident.removing = True
            if resident.ended:
                self._report(resident, resident.unwritten)
            else:
                self._model.kill(resident.id, resident.node, now)

    def _report(self, resident: Resident, status: Status | None) -> None:
        resident.unwritten = status
        if not resident.writing:
            resident.writing = True
            self._writes.start(self._write(resident))

    async def _write(self, resident: Resident) -> None:
        """One pod's statuses go out in order, and a newer one replaces one that still waits."""
        metadata = resident.pod.metadata
        path = f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}"
        while status := resident.unwritten:
            resident.unwritten = None
            patch = {"metadata": {"uid": metadata.uid}, "status": status}
            await self._writer.write("PATCH", f"{path}/status", patch, fine=_GONE)
        resident.writing = False
        if resident.removing and resident.ended:
            at_once = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata.uid}}
            await self._writer.write("DELETE", path, at_once, fine=_GONE)

    def _annotated_work(self, pod: RunnablePod) -> Work:
        """A pod with no duration runs until it is deleted, and so does one that would be restarted."""
        annotations, work = pod.metadata.annotations, Work(next(self._ids))
        try:
            duration = float(annotations.get(DURATION, math.inf))
            demand = millicores(annotations[DEMAND]) if DEMAND in annotations else None
            if not duration >= 0 or (demand or 0) < 0:
                raise ValueError("it is not 0 or more")
        except ValueError as error:
            log.warning("pod %s runs for ever: bad %s or %s: %s", pod.metadata.name, DURATION, DEMAND, error)
            return work
        return Work(work.id, math.inf if pod.spec.restart_policy == "Always" else duration, demand)


def _compile_model() -> None:
    """So that the first pod does not wait for the compiler."""
    model = NodeModel(Nodes(*np.ones((3, 1), np.int64)), Latencies())
    model.bind(0, 0, 0.0, share=1, memory=1, duration=1.0, demand=1.0)
    model.resize(0, 0, 0.0, share=1)
    model.advance(10.0)
