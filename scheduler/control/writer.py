"""Carries out the policy's releases and resizes, and reports how each ended."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from allocator.errors import UserError
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.control.announcing import Announcer
from scheduler.control.pod_writes import Patcher, outcome_of
from scheduler.kube import ApiError
from scheduler.kube.records import Pod
from scheduler.metrics import Metrics
from scheduler.pods import footprint, original, sizing
from scheduler.pods.reading import Reading
from scheduler.policy import Plan
from scheduler.policy.facts import NO_NODE, Cause, Outcome
from scheduler.support.tasks import Background, give_way

log = logging.getLogger(__name__)

CONCURRENT_WRITES = 64
CONCURRENT_WRITES_A_NODE = 8  # so that a node whose writes hang cannot take every turn
REPAIRS_PER_SECOND = 10


class _Write:
    """One action on one pod, planned on the pod as it was then."""

    def __init__(self, kind: str, entry: Entry, share: int) -> None:
        assert entry.reading
        self.kind, self.entry, self.share = kind, entry, share
        self.pod, self.fact, self.reading = entry.pod, entry.fact, entry.reading
        self.resize_sent = False
        self.outcome, self.retry_after = Outcome.DONE, 0.0
        entry.writing += 1


class Writer:
    def __init__(
        self,
        patcher: Patcher,
        cluster: Cluster,
        seal: original.Seal,
        background: Background,
        announcer: Announcer,
        metrics: Metrics,
        on_news: Callable[[], None],
    ) -> None:
        self._patcher, self._cluster, self._background = patcher, cluster, background
        self._announcer, self._metrics, self._on_news = announcer, metrics, on_news
        self._seal = seal
        self._turns = {kind: asyncio.Semaphore(CONCURRENT_WRITES) for kind in ("release", "resize", "repair")}
        self._node_turns: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
        self._planned: asyncio.Queue[Callable[[], Coroutine[None, None, None]]] = asyncio.Queue()
        self._stale: dict[str, None] = {}  # UIDs, oldest first
        self._any_stale = asyncio.Event()

    def carry_out(self, plan: Plan) -> None:
        entries = self._cluster.pods.by_id
        for pod, share, cause in zip(*(column.tolist() for column in plan.resizes), strict=True):
            self._planned.put_nowait(
                partial(self._resize, _Write("resize", entries[pod], share), Cause(cause))
            )
        for pod, share, node in zip(*(column.tolist() for column in plan.releases), strict=True):
            entries[pod].released = node != NO_NODE
            self._planned.put_nowait(partial(self._release, _Write("release", entries[pod], share), node))

    async def begin_writes(self) -> None:
        """One by one: hundreds begun in one turn of the event loop would hold up filter."""
        while True:
            self._background.start((await self._planned.get())())
            await give_way()

    def note_stale_record(self, entry: Entry) -> None:
        self._stale[entry.pod.metadata.uid] = None
        self._any_stale.set()

    async def repair_records(self) -> None:
        """Rewrite `original-cpu` after someone edited it or resized the pod, for the next leader's sake."""
        while True:
            await self._any_stale.wait()
            uid = next(iter(self._stale))
            del self._stale[uid]
            entry = self._cluster.pods.by_uid.get(uid)
            if entry and entry.reading and entry.reading.record_is_stale:
                if not entry.writing:
                    await self._repair(_Write("repair", entry, entry.fact.spec))
                self._stale[uid] = None  # until it is seen to be right
                await asyncio.sleep(1 / REPAIRS_PER_SECOND)
            if not self._stale:
                self._any_stale.clear()

    async def _repair(self, write: _Write) -> None:
        record = write.reading.original
        assert record
        async with self._attempt(write, NO_NODE):
            edited = not _is_sealed(self._seal, write.pod)
            self._took(write, await self._patcher.record(write.pod, self._seal.close(record)))
            if edited:
                self._announcer.record_restored(write.entry)
        if write.outcome not in (Outcome.DONE, Outcome.CONFLICT):
            await asyncio.sleep(max(1.0, write.retry_after))

    async def _resize(self, write: _Write, cause: Cause) -> None:
        fact = write.fact
        direction = "shrink" if write.share < fact.spec else "grow"
        async with self._attempt(write, fact.node):
            if write.share == fact.spec:
                # An earlier resize went unanswered. Any new version keeps it from being applied late.
                self._took(write, await self._patcher.wake(write.pod))
            else:
                write.entry.resize_sent = (direction, time.monotonic(), write.share)
                await self._set_share(write, cause)
        outcome, version = write.outcome, int(write.pod.metadata.resource_version)
        self._metrics.resizes.labels(direction, outcome.name.lower()).inc()
        if outcome == Outcome.UNKNOWN and not write.resize_sent:
            outcome = Outcome.CONFLICT  # only the record may have been written
        clock = self._cluster.clock
        self._cluster.policy.resized(
            [fact.id],
            outcome,
            [version + (outcome == Outcome.UNKNOWN)],
            clock.now(),
            write.retry_after * clock.scale,
        )

    async def _release(self, write: _Write, node: int) -> None:
        fact, entry = write.fact, write.entry
        async with self._attempt(write, node):
            if write.share != fact.spec:
                await self._set_share(write, None)  # which also wakes the pod
            elif not fact.gated and (fact.unschedulable or entry.turned_away):
                self._took(write, await self._patcher.wake(write.pod))
            if fact.gated:
                self._took(write, await self._patcher.ungate(write.pod))
            entry.turned_away = False
        self._metrics.releases.labels(write.outcome.name.lower()).inc()
        await asyncio.sleep(write.retry_after)
        self._cluster.policy.released([fact.id], write.outcome, self._cluster.clock.now())
        self._on_news()

    async def _set_share(self, write: _Write, cause: Cause | None) -> None:
        requests = _requests(write.pod, write.reading, write.share)
        record = original.before_resize(write.pod, write.reading.original, requests)
        self._took(write, await self._patcher.record(write.pod, self._seal.close(record)))
        write.resize_sent = True
        self._took(write, await self._patcher.resize(write.pod, requests))
        self._announcer.resized(write.entry, write.fact.spec, write.share, cause)

    def _took(self, write: _Write, reply: Pod) -> None:
        write.pod = reply
        self._cluster.pods.refresh(reply)

    @asynccontextmanager
    async def _attempt(self, write: _Write, node: int) -> AsyncIterator[None]:
        node_turn = self._node_turns.setdefault(node, asyncio.Semaphore(CONCURRENT_WRITES_A_NODE))
        about = {"write": write.kind, "pod": write.entry.name}
        try:
            async with node_turn, self._turns[write.kind]:
                yield
            log.debug("wrote", extra=about | {"millicores": write.share})
        except ApiError as error:
            write.outcome, write.retry_after = outcome_of(error), error.retry_after
            level = logging.DEBUG if write.outcome == Outcome.CONFLICT else logging.WARNING
            log.log(
                level,
                "write failed",
                extra=about | {"outcome": write.outcome.name.lower(), "error": str(error)},
            )
            if write.outcome == Outcome.REFUSED and write.share != write.fact.spec:
                self._announcer.refused(write.entry, write.share, error.message)
        finally:
            write.entry.writing -= 1
            self._on_news()


def _requests(pod: Pod, reading: Reading, share: int) -> dict[str, int]:
    """The container requests that must change for the pod to have exactly `share`."""
    requests = reading.sizing.split(share)
    if footprint.cpu_demand(pod.spec, requests).total != share:
        # Outside the bounds: taking back a resize that the kubelet refused. The status has the old figures.
        statuses = pod.status.container_statuses
        requests = {
            found.name: footprint.cpu_of(found.resources.requests) for found in statuses if found.resources
        }
    if footprint.cpu_demand(pod.spec, requests).total != share:
        raise ApiError(422, f"its containers cannot be given {share}m in all")
    return sizing.changes(pod, requests)


def _is_sealed(seal: original.Seal, pod: Pod) -> bool:
    try:
        return seal.read(pod) is not None
    except UserError:
        return False
