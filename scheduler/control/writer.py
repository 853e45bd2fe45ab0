"""Carries out the policy's releases and resizes, and reports how each ended."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from weakref import WeakValueDictionary

from scheduler.cluster import terms
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.config import Config
from scheduler.control.events import Events
from scheduler.control.overtaking import Overtaking
from scheduler.control.pod_writes import Patcher, outcome_of, recount_may_help
from scheduler.kube import ApiError
from scheduler.kube.records import Pod
from scheduler.metrics import Metrics
from scheduler.pods import footprint, original, sizing
from scheduler.pods.filling import NO_HOST, Host, largest
from scheduler.pods.opt_in import tolerate
from scheduler.pods.reading import Reading
from scheduler.policy import Plan
from scheduler.policy.facts import NO_NODE, Cause, Outcome
from scheduler.support import names
from scheduler.support.tasks import Background, give_way

log = logging.getLogger(__name__)

CONCURRENT_WRITES = 64
CONCURRENT_WRITES_A_NODE = 8  # so that a node whose writes hang cannot take every turn
PARK_AGAIN_SECONDS = 10
RECOUNT_AGAIN_SECONDS = 5  # one recount serves all the pods of a namespace
REPAIRS_PER_SECOND = 50
LONGEST_REPAIR_PAUSE = 120.0
REPAIR_AFTER_SECONDS = 1.0  # by when a resize that met a conflict has been tried again, with a new record


class _Write:
    """One action on one pod, planned on the pod as it was then."""

    def __init__(self, kind: str, entry: Entry, share: int) -> None:
        assert entry.reading
        self.kind, self.entry, self.share = kind, entry, share
        self.pod, self.fact, self.reading = entry.pod, entry.fact, entry.reading
        self.spec = footprint.spec_cpu(self.pod)  # not the fact's, if the pod is parked
        self.resize_sent = False
        self.outcome, self.retry_after = Outcome.DONE, 0.0
        entry.writing += 1


class Writer:
    def __init__(
        self,
        patcher: Patcher,
        cluster: Cluster,
        config: Config,
        seal: original.Seal,
        background: Background,
        events: Events,
        metrics: Metrics,
        on_news: Callable[[], None],
        before_letting_out: Callable[[Entry], Awaitable[None]] | None = None,
    ) -> None:
        self._patcher, self._cluster, self._background = patcher, cluster, background
        self._events, self._metrics, self._on_news = events, metrics, on_news
        self._config, self._seal, self._before_letting_out = config, seal, before_letting_out
        self._turns = {kind: asyncio.Semaphore(CONCURRENT_WRITES) for kind in ("release", "resize", "repair")}
        self._node_turns: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
        self._planned: asyncio.Queue[Callable[[], Coroutine[None, None, None]]] = asyncio.Queue()
        # By UID, soonest first: when to repair each pod, and how long it last rested.
        self._stale: dict[str, tuple[float, float]] = {}
        self._resting: set[str] = set()
        self._any_stale = asyncio.Event()
        self._recount_at: dict[str, float] = {}  # by namespace
        self.overtaking = Overtaking(cluster.pods.by_id)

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

    def park(self, entry: Entry) -> None:
        assert entry.reading
        pod, limits = entry.pod, self._cluster.namespaces.tenancy(entry.pod.metadata.namespace).limits
        lowest = sizing.lowest(
            pod, original.requests_of(pod, entry.reading.original), limits, self._config.pods
        )
        if not entry.writing and (requests := sizing.changes(pod, lowest)):
            share = footprint.cpu_demand(pod.spec, requests).total
            self._planned.put_nowait(partial(self._park, _Write("repair", entry, share), requests))

    def check(self, entry: Entry, last_pause: float = 0.0) -> None:
        if self._needs_repair(entry) and (uid := entry.pod.metadata.uid) not in self._resting:
            self._stale.setdefault(uid, (time.monotonic() + REPAIR_AFTER_SECONDS, last_pause))
            self._any_stale.set()

    async def keep_repairing(self) -> None:
        while True:
            await self._any_stale.wait()
            uid, (due, last_pause) = next(iter(self._stale.items()))
            await asyncio.sleep(due - time.monotonic())
            del self._stale[uid]
            entry = self._cluster.pods.by_uid.get(uid)
            if entry and self._needs_repair(entry):
                write = _Write("repair", entry, footprint.spec_cpu(entry.pod))
                await asyncio.gather(self._repair(write), asyncio.sleep(1 / REPAIRS_PER_SECOND))
                if uid in self._stale and write.outcome != Outcome.CONFLICT:
                    self._rest(entry, min(2 * last_pause or REPAIR_AFTER_SECONDS, LONGEST_REPAIR_PAUSE))
                await asyncio.sleep(write.retry_after)
            if not self._stale:
                self._any_stale.clear()

    def _rest(self, entry: Entry, pause: float) -> None:
        """Its repair was refused, or taken and undone, as by another webhook."""

        def try_again() -> None:
            self._resting.remove(uid)
            self.check(entry, pause)

        del self._stale[uid := entry.pod.metadata.uid]
        self._resting.add(uid)
        asyncio.get_running_loop().call_later(pause, try_again)

    def _needs_repair(self, entry: Entry) -> bool:
        """Its record or its terms are out of date, or the webhook missed it and it lacks our tolerations."""
        stale = entry.reading is not None and (entry.reading.record_is_stale or terms.are_stale(entry))
        return not entry.writing and (stale or bool(tolerate(entry.pod.spec, self._config.node_pool)))

    async def _repair(self, write: _Write) -> None:
        record, condition = write.reading.original, write.pod.condition(names.ORIGINAL)
        edited = condition and condition.message != write.pod.metadata.annotations.get(names.ORIGINAL)
        async with self._attempt(write, NO_NODE):
            if record and write.reading.record_is_stale:
                self._took(write, await self._patcher.record(write.pod, self._seal.close(record)))
                if edited:
                    self._events.record_restored(write.entry)
            if steps := tolerate(write.pod.spec, self._config.node_pool):
                self._took(write, await self._patcher.amend(write.pod, steps))
            if terms.are_stale(write.entry):
                shown = {names.TERMS: terms.text_of(write.entry)}
                self._took(write, await self._patcher.annotate(write.pod, shown))

    async def _park(self, write: _Write, requests: dict[str, int]) -> None:
        async with self._attempt(write, NO_NODE):
            await self._set_requests(write, requests, largest(self._cluster.pods.hosts.values()))
            self._events.parked(write.entry)
        if write.outcome != Outcome.DONE:
            await asyncio.sleep(
                max(write.retry_after, PARK_AGAIN_SECONDS * (write.outcome != Outcome.CONFLICT))
            )
            self._cluster.pods.changed_namespaces.add(write.pod.metadata.namespace)

    async def _resize(self, write: _Write, cause: Cause) -> None:
        fact = write.fact
        direction = "shrink" if write.share < fact.spec else "grow"
        async with self._attempt(write, fact.node):
            if write.share == fact.spec:
                # An earlier resize went unanswered. Any new version keeps it from being applied late.
                self._took(write, await self._patcher.wake(write.pod))
            else:
                write.entry.resize_sent = (direction, time.monotonic(), write.share)
                await self._set_share(write, fact.node, cause)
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
        if node == NO_NODE and self._before_letting_out:
            await self._before_letting_out(entry)
        turn = self.overtaking.turn(entry, write.share == write.spec) if fact.gated else nullcontext()
        async with turn, self._attempt(write, node):
            if write.share != write.spec and not (write.reading.parked and node == NO_NODE):
                await self._set_share(write, node, None)  # which also wakes the pod
            elif not fact.gated and (fact.unschedulable or entry.turned_away):
                self._took(write, await self._patcher.wake(write.pod))
            if fact.gated:
                self._took(write, await self._patcher.ungate(write.pod))
            entry.turned_away = False
        if write.outcome != Outcome.DONE:
            self.overtaking.forget(entry)
        self._metrics.releases.labels(write.outcome.name.lower()).inc()
        await asyncio.sleep(write.retry_after)
        self._cluster.policy.released([fact.id], write.outcome, self._cluster.clock.now())
        self._on_news()

    async def _set_share(self, write: _Write, node: int, cause: Cause | None) -> None:
        host = self._cluster.pods.hosts.get(self._cluster.nodes.ids.keys.get(node, ""), NO_HOST)
        if host.os not in ("", "linux") and write.share < write.fact.request:
            raise ApiError(422, f"its node runs {host.os}, where it could not grow back")
        await self._set_requests(write, _requests(write.pod, write.reading, write.share), host)
        self._events.resized(
            write.entry, write.spec, write.share, Cause.ROOM if write.reading.parked else cause
        )

    async def _set_requests(self, write: _Write, requests: dict[str, int], host: Host) -> None:
        record = self._seal.close(original.before_resize(write.pod, write.reading.original, requests))
        self._took(write, await self._patcher.record(write.pod, record))
        tenancy = self._cluster.namespaces.tenancy(write.pod.metadata.namespace)
        write.resize_sent = True
        try:
            self._took(write, await self._patcher.resize(write.pod, requests, record, tenancy, host))
        except ApiError as error:
            namespace, now = write.pod.metadata.namespace, time.monotonic()
            if (
                tenancy.overdrawn
                or now < self._recount_at.get(namespace, 0)
                or not recount_may_help(write.pod, error)
            ):
                raise
            self._recount_at[namespace] = now + RECOUNT_AGAIN_SECONDS
            self._took(write, await self._patcher.have_quota_recounted(write.pod))
            self._took(write, await self._patcher.resize(write.pod, requests, record, tenancy, host))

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
            if write.outcome == Outcome.REFUSED and write.share != write.spec:
                self._events.refused(write.entry, write.share, error.message)
        finally:
            write.entry.writing -= 1
            self.check(write.entry)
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
