"""Binds a pod once its node has room for it. Asking twice is harmless."""

import asyncio
import logging
import time
from contextlib import suppress
from weakref import WeakValueDictionary

from scheduler.cluster import terms
from scheduler.cluster.pods import Entry
from scheduler.control.controller import Controller
from scheduler.control.holding import Holder
from scheduler.control.pod_writes import outcome_of
from scheduler.kube import ApiError
from scheduler.policy.facts import Outcome, Reservation

log = logging.getLogger(__name__)

ROOM_SECONDS = 10  # with the write's own time-out, well within kube-scheduler's httpTimeout
ATTEMPTS = 5
CONCURRENT_MEMBERS = 8  # of one gang, so that no other binding queues behind a huge gang's
WATCH_SECONDS = 1.0  # that a member keeps its turn until our watch shows it bound


class Binder:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._under_way: dict[tuple[int, str], asyncio.Task[str]] = {}
        self._holder = Holder(controller)
        self._turns: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()  # by job

    async def bind(self, entry: Entry, node: str) -> str:
        """An empty string, or why the pod was not bound. The work goes on if kube-scheduler hangs up."""
        key = (entry.fact.id, node)
        if key not in self._under_way:
            bind = self._bind_member if entry.fact.min_pods > 1 else self._bind
            task = self._under_way[key] = self._controller.background.start(bind(entry, node))
            task.add_done_callback(lambda _: self._under_way.pop(key))
        task = self._under_way[key]
        await asyncio.wait([task])
        return "this replica stopped leading" if task.cancelled() else task.result()

    async def _bind_member(self, entry: Entry, node: str) -> str:
        verdict = await self._holder.hold(entry, node)
        if verdict == Reservation.WAIT:
            return "the pod waits for the rest of its gang"
        if verdict == Reservation.DENIED:
            return "the pod's gang has lost its room, and waits again"
        async with self._turns.setdefault(entry.fact.job, asyncio.Semaphore(CONCURRENT_MEMBERS)):
            problem = await self._bind(entry, node)
            with suppress(TimeoutError):  # else the watches fall behind, and every pod waits for them
                async with asyncio.timeout(WATCH_SECONDS):
                    while not (problem or entry.pod.spec.node_name):
                        await self._controller.news.wait()
            return problem

    async def _bind(self, entry: Entry, node: str) -> str:
        controller, cluster = self._controller, self._controller.cluster
        deadline, attempts = time.monotonic() + ROOM_SECONDS, 0
        while controller.answering and entry.fact.id in cluster.pods.by_id:
            if bound_to := entry.pod.spec.node_name:
                return "" if bound_to == node else f"the pod is already bound to {bound_to}"
            verdict = Reservation.WAIT
            if not entry.writing:
                verdict = cluster.policy.reserve(
                    entry.fact.id, cluster.nodes.present.get(node, -1), cluster.clock.now()
                )
            if verdict == Reservation.DENIED:
                return f"node {node} no longer has room for the pod"
            if verdict == Reservation.GRANTED:
                outcome, problem = await self._send(entry, node)
                attempts += 1
                if outcome != Outcome.CONFLICT or attempts == ATTEMPTS:
                    return problem
                continue
            try:
                await asyncio.wait_for(controller.ticked.wait(), deadline - time.monotonic())
            except TimeoutError:
                return f"the other pods of node {node} have not made room yet"
        return "the pod is gone" if controller.answering else "this replica cannot schedule just now"

    async def _send(self, entry: Entry, node: str) -> tuple[Outcome, str]:
        controller, cluster, pod = self._controller, self._controller.cluster, entry.pod
        outcome = told = Outcome.DONE
        problem, is_early = "", cluster.policy.starts_early(entry.fact.id)
        try:
            await controller.patcher.bind(pod, node, terms.text_of(entry))
            controller.metrics.bound.inc()
            controller.metrics.wait.observe(
                waited := (cluster.clock.now() - entry.created) / cluster.clock.scale
            )
            controller.metrics.starts.count(pod.metadata.namespace, waited, is_early)
            log.debug("bound", extra={"pod": entry.name, "node": node})
        except ApiError as error:
            outcome = told = outcome_of(error)
            problem = str(error)
            if outcome == Outcome.CONFLICT:
                told = await self._learn_why(entry)
            else:
                log.warning("binding failed", extra={"pod": entry.name, "node": node, "error": problem})
        cluster.policy.bound(entry.fact.id, told, cluster.clock.now())
        controller.wake()
        return outcome, problem

    async def _learn_why(self, entry: Entry) -> Outcome:
        """After a conflict: the pod had changed, or an earlier binding went through."""
        try:
            self._controller.cluster.pods.refresh(await self._controller.patcher.reread(entry.pod))
        except ApiError:
            return Outcome.CONFLICT
        return Outcome.CONFLICT if entry.pod.spec.node_name else Outcome.REFUSED
