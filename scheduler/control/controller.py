"""One term as leader, and the wait for it: a copy of the cluster, and the loop that ticks its policy."""

import asyncio
import contextlib
import logging
import math
import time
from functools import partial

from scheduler.autoscalers.holding import NodeHolder
from scheduler.autoscalers.placeholders import Placeholders
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.cluster.watches import Follower
from scheduler.config import Config
from scheduler.control import planning
from scheduler.control.events import Events
from scheduler.control.pod_writes import Patcher
from scheduler.control.preemption import Postponed
from scheduler.control.quotas import keep_quotas
from scheduler.control.solving import Solving
from scheduler.control.waiting import Waiting
from scheduler.control.writer import Writer
from scheduler.kube import Client
from scheduler.metrics import Metrics
from scheduler.pods.original import Seal
from scheduler.pods.reading import Reading
from scheduler.policy import Batch, facts
from scheduler.support.tasks import Background, Pulse, give_way, race, restarting

log = logging.getLogger(__name__)

REST = 3  # after a tick, the loop is left to requests for this many times as long as the tick took
LONGEST_REST = 0.05
JUDGE_SECONDS = 5
PLAN_SECONDS = 0.25
DRAIN_SECONDS = 5
SUCCESSOR_SECONDS = 20
STANDBY_SECONDS = 0.5
LOOK_OVER_PODS = 256


class Controller:
    def __init__(
        self,
        client: Client,
        patcher: Patcher,
        cluster: Cluster,
        config: Config,
        seal: Seal,
        solving: Solving,
        metrics: Metrics,
        hostname: str,
        stands_by: bool,
    ) -> None:
        self.cluster, self.patcher, self.metrics = cluster, patcher, metrics
        self._solving, self._planner = solving, config.policy.planner
        self.background = Background()
        self.news = Pulse()  # a fact or an outcome has come
        self.ticked = Pulse()
        self._due = asyncio.Event()
        self._leads = self._stopping = False
        self._events = Events(client, config.events_per_second, hostname, metrics)
        shown = config.autoscalers.max_pods if config.policy.max_exposed else 0
        self.placeholders = Placeholders(patcher.client, cluster, shown, hostname, metrics)
        self._writer = Writer(
            patcher,
            cluster,
            config,
            seal,
            self.background,
            self._events,
            metrics,
            self.wake,
            self.placeholders.make_way,
        )
        self.overtaking = self._writer.overtaking
        self._waiting = Waiting(cluster, self._events, config, self.background.count)
        self.postponed = Postponed(cluster, self.placeholders.end_one)
        self._holder = NodeHolder(patcher.client, cluster, config.autoscalers.hold_nodes, metrics)
        self.follower = Follower(client, cluster, config.measured_use_seconds, self.wake, stands_by)

    @property
    def working(self) -> bool:
        """Whether our copy is complete enough to release and resize pods by."""
        return self.follower.current and self.answering

    @property
    def answering(self) -> bool:
        """Also while pods are listed again: kube-scheduler checks each placement against its own cache."""
        return self._leads and self.follower.warm.is_set() and not self._stopping

    async def follow(self) -> None:
        """Keep the copy, from before `lead` to its end. This writes nothing."""
        await race(self.follower.run(), self._keep_judging(), self._keep_up())

    async def lead(self) -> None:
        await self.follower.catch_up()
        cluster, self._leads = self.cluster, True
        cluster.pods.on_change = self._observed
        cluster.namespaces.on_warning = self._events.about_namespace
        cluster.namespaces.warn_again()
        self.background.start(self._look_over(list(cluster.pods.by_id.values())))
        self.wake()
        untold, unshown = self.metrics.events.labels("failed").inc, self.metrics.autoscaler_errors.inc
        side_tasks = (self._waiting, untold), (self.placeholders, unshown), (self._holder, unshown)
        try:
            await race(
                self._keep_ticking(),
                self.background.run(),
                self._writer.begin_writes(),
                self._writer.keep_repairing(),
                self._keep_quotas(),
                self.postponed.run(lambda: self.working),
                restarting(self._events.run, untold),
                *(restarting(partial(it.run, lambda: self.working), count) for it, count in side_tasks),
                *([self._keep_planning()] if self._planner != "none" else []),
            )
        finally:
            self._stop()

    def owes_room(self) -> bool:
        """Whether a replica of cpushare waits for room, which only a leader can make, or soon may."""
        pods, policy = self.cluster.pods, self.cluster.policy
        for fact in (pods.by_uid[uid].fact for uid in pods.replicas.waiting() if self.working):
            view = policy.describe_pod(fact.id)
            if not fact.unschedulable or (fact.replica and view and view.stage != "released"):
                return True
        return False

    async def finish(self) -> None:
        """See our successor onto a node. Then begin nothing new, and let the writes under way end."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SUCCESSOR_SECONDS):
                while self.owes_room():
                    await self.ticked.wait()
        self._stop()
        self.background.start(self.placeholders.withdraw())
        await self.background.drain(DRAIN_SECONDS)

    def wake(self) -> None:
        self._due.set()
        self.news.fire()

    def catch_up(self) -> None:
        """Tick now if there is news, for a question about a pod that the policy may not have queued yet."""
        if self._due.is_set() and self.working:
            self._tick()

    def _stop(self) -> None:
        self._stopping = True
        self.news.fire()
        self.ticked.fire()

    async def _keep_up(self) -> None:
        """A standby has no ticks, but its policy, too, learns from when pods start and end."""
        pods = self.cluster.pods
        while not self._leads:
            self.cluster.flush()
            pods.changed_namespaces &= pods.by_name.keys()
            await asyncio.sleep(STANDBY_SECONDS)
        await asyncio.Future()

    async def _look_over(self, entries: list[Entry]) -> None:
        """The pods that we came to know as a standby may need an Event or a repair."""
        for start in range(0, len(entries), LOOK_OVER_PODS):
            for entry in entries[start : start + LOOK_OVER_PODS]:
                if entry.reading and entry.fact.id in self.cluster.pods.by_id:
                    self._observed(entry, None, None)
            await give_way()

    async def _keep_ticking(self) -> None:
        timer = None
        try:
            while True:
                await self._due.wait()
                self._due.clear()
                if not self.working:
                    continue
                began = time.monotonic()
                wake = self._tick()
                clock = self.cluster.clock
                if timer:
                    timer.cancel()
                if wake < math.inf:
                    delay = max(0.001, (wake - clock.now()) / clock.scale)
                    timer = asyncio.get_running_loop().call_later(delay, self._due.set)
                await asyncio.sleep(min(LONGEST_REST, REST * (time.monotonic() - began)))
        finally:
            if timer:
                timer.cancel()

    def _tick(self) -> float:
        with self.metrics.tick_time.time():
            self.cluster.give_back()
            self.cluster.policy.batch_pods = self._solving.solver.batch_jobs
            plan = self.cluster.policy.tick(self.cluster.clock.now())
            self._writer.carry_out(plan)
        if plan.batch is not None:
            self.background.start(self._solve(plan.batch))
        self.ticked.fire()
        return plan.wake

    async def _solve(self, batch: Batch) -> None:
        solutions = await self._solving.solve(batch)
        self.cluster.policy.accept(batch, solutions, self.cluster.clock.now())
        self.wake()

    async def _keep_quotas(self) -> None:
        await self.follower.warm.wait()
        await keep_quotas(self.cluster, self._writer.park, self.wake)

    async def _keep_judging(self) -> None:
        while True:
            await asyncio.sleep(JUDGE_SECONDS)
            for uid in list(self.cluster.pods.verdicts.worked_out):
                began = time.monotonic()
                self.cluster.judge_again(uid)
                self.wake()
                await asyncio.sleep(0.01 + 10 * (time.monotonic() - began))

    async def _keep_planning(self) -> None:
        """Joint placement is advice, worked out in a thread of its own. No tick waits for it."""
        while True:
            await self.ticked.wait()
            if (problem := self.cluster.policy.placement_problem(planning.MAX_PODS)) is not None:
                try:
                    advice = await asyncio.to_thread(planning.plan, problem, self._planner)
                except Exception:
                    log.exception("planning failed")
                else:
                    self.cluster.policy.advise(*advice, self.cluster.clock.now())
                    self.wake()
                await asyncio.sleep(PLAN_SECONDS / self.cluster.clock.scale)

    def _observed(self, entry: Entry, last: facts.Pod | None, before: Reading | None) -> None:
        self._events.observed(entry, last, before)
        self._waiting.observed(entry, is_new=last is None)
        if last is None and entry.fact.unschedulable:  # the last leader may have postponed it
            self.postponed.add(entry.pod.metadata.uid)
        self._holder.observed(entry)
        self._writer.check(entry)
