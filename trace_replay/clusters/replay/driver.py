"""Submits a workload's pods in DAG order, and records what the API server then shows of them."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import numpy as np

from allocator.errors import UserError
from scheduler.kube import Changes, Watch
from scheduler.kube.records import Pod
from scheduler.support.tasks import Background, race
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.replay.obstacles import broken_container, unplaced
from trace_replay.clusters.replay.pods import PodMaker, pod_id
from trace_replay.clusters.virtual import accounting
from trace_replay.clusters.virtual.audit import Auditor
from trace_replay.run import Run, Shares
from trace_replay.simulator.progress import Progress

STALL_SECONDS = 120.0  # real seconds for which pods may wait while none runs
SUSPECT_SECONDS = 10.0  # after which the first of them is looked at
CREATED_TOGETHER = 4  # of one task; so a wide task does not hold up the next job in our own client
LATE = 0.05  # of a pod's mean run time; a longer lag in creating pods distorts the results


class Driver:
    """Times are those at which the watch delivered an event, in trace seconds."""

    def __init__(
        self, writer: Writer, maker: PodMaker, auditor: Auditor, used: Callable[[], float] | None = None
    ):
        """`used` tells the millicore-seconds used so far, where that is known."""
        self._writer, self._maker, self._auditor, self._speed = writer, maker, auditor, maker.speed
        self._used = used
        self._use: list[tuple[float, float]] = []
        self._progress = Progress(maker.workload)
        self._pods = self._progress.pods_left
        self._seen, self._bound, self._started = np.full((3, self._pods), np.nan)
        self._spec, self._shown = np.zeros((2, self._pods), np.int64)
        self._shares: list[tuple[int, float, int]] = []
        self._ids: dict[str, int] = {}
        self._unfinished: set[int] = set()
        self._failures: list[str] = []
        self._resizes = self._running_resizes = 0
        self._notes: list[str] = []
        self._listed, self._changed = asyncio.Event(), asyncio.Event()
        self._origin = self._last_running = time.monotonic()

    async def run(
        self,
        on_progress: Callable[[int], None],
        check: Callable[[], None],
        *beside: Coroutine[Any, Any, None],
    ) -> Run:
        """`check` is called now and then, to raise if the cluster has failed. `beside` run meanwhile."""
        creating = Background()
        supervising = self._supervise(on_progress, check)
        await race(self._watch(), self._submit(creating), creating.run(), supervising, *beside)
        on_progress(self._pods - self._progress.pods_left)
        pod, at, share = np.array(self._shares, np.float64).reshape(-1, 3).T
        return Run(
            self._progress.created,
            self._bound,
            self._started,
            self._progress.ended,
            Shares(pod.astype(np.int64), at, share.astype(np.int64)),
            resizes=self._resizes,
            running_resizes=self._running_resizes,
            capacity_violations=len(self._auditor.violations),
            pods_failed=len(self._failures),
            used=self._use,
            wall_seconds=time.monotonic() - self._origin,
            notes=[*self._notes, *self._auditor.violations[:3], *self._failures[:3]],
        )

    def _now(self) -> float:
        return (time.monotonic() - self._origin) * self._speed

    async def _submit(self, creating: Background) -> None:
        await self._listed.wait()
        self._origin = self._last_running = time.monotonic()
        while True:
            self._changed.clear()
            due = self._progress.due(self._now()).tolist()
            self._unfinished.update(due)
            for _, pods in itertools.groupby(due, self._progress.pod_task.__getitem__):
                creating.start(self._create(list(pods)))
            wait = (self._progress.next_arrival() - self._now()) / self._speed
            if wait == math.inf and not self._unfinished:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else wait):
                    await self._changed.wait()

    async def _create(self, pods: list[int]) -> None:
        for first in range(0, len(pods), CREATED_TOGETHER):
            manifests = map(self._maker.manifest, pods[first : first + CREATED_TOGETHER])
            await asyncio.gather(*(self._writer.create(self._maker.path, pod) for pod in manifests))

    async def _supervise(self, on_progress: Callable[[int], None], check: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(0.25)
            check()
            if self._used:
                self._use.append((self._now(), self._used()))
            on_progress(self._pods - self._progress.pods_left)
            if not self._unfinished or np.isfinite(self._started[list(self._unfinished)]).any():
                self._last_running = time.monotonic()
            elif (stalled := time.monotonic() - self._last_running) > min(SUSPECT_SECONDS, STALL_SECONDS):
                example = await self._writer.client.get(self._maker.path_of(min(self._unfinished)), dict)
                if cause := broken_container(example):
                    raise UserError(f"a pod of {self._maker.image} cannot start; see --image. {cause}")
                if stalled > STALL_SECONDS:
                    reason = unplaced(example) or "no reason is given"
                    self._notes.append(
                        f"Gave up on {len(self._unfinished):,} pods, as none ran for {STALL_SECONDS:.0f} s."
                        f" The first is {example['status']['phase']}: {reason}"
                    )
                    return

    async def _watch(self) -> None:
        # Real nodes hold other people's pods too, which the auditor must count.
        path = "/api/v1/pods" if self._maker.image else self._maker.path
        async for changes in Watch(self._writer.client, path, Pod):
            self._auditor.observe(changes)
            self._record(changes, self._now())
            if changes.listed:
                self._listed.set()

    def _record(self, changes: Changes[Pod], now: float) -> None:
        for uid in changes.deleted:
            if uid in self._ids:
                self._end(self._ids.pop(uid), now, "was deleted")
        for found in changes.updated:
            if found.metadata.namespace != self._maker.namespace:
                continue
            pod = self._ids[found.metadata.uid] = pod_id(found)
            if math.isnan(self._seen[pod]):
                self._seen[pod], self._spec[pod] = now, self._maker.request(pod)
            if (spec := accounting.cpu_requested(found)) != self._spec[pod]:
                self._spec[pod] = spec
                self._resizes += 1
                self._running_resizes += not math.isnan(self._bound[pod])
            shown = accounting.cpu_shown(found)
            if found.spec.node_name and shown != self._shown[pod]:
                self._shown[pod] = shown
                self._shares.append((pod, now, shown))
            if found.spec.node_name:
                self._bound[pod] = np.fmin(self._bound[pod], now)
            if found.status.phase in ("Running", "Succeeded"):
                self._started[pod] = np.fmin(self._started[pod], now)
            if found.ended:
                failed = found.status.phase == "Failed"
                self._end(pod, now, f"failed: {found.status.reason or 'a container erred'}" if failed else "")

    def _end(self, pod: int, now: float, failure: str) -> None:
        if pod in self._unfinished:
            self._unfinished.remove(pod)
            self._changed.set()
            if failure:
                self._failures.append(f"Pod {pod} {failure}.")
            else:
                self._progress.finish(pod, now)

    def lag_notes(self) -> list[str]:
        lags = (self._seen - self._progress.created)[np.isfinite(self._seen)]
        if not len(lags) or lags.mean() <= LATE * self._maker.workload.pod_duration.mean():
            return []
        return [
            f"At {self._speed:g} times real speed, pods were created {lags.mean():.1f} trace seconds late on "
            "average, which their completion times include. A lower --speed shortens that."
        ]
