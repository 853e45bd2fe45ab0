"""Tells each pod that waits why it does, in one Event that is rewritten when the reason changes.

A pod's first Event costs one write, so those come no faster than pods are created. They have a budget of
their own, and give way to the writes that start pods. Later ones keep to the usual budget.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

from scheduler.cluster import terms
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.config import Config
from scheduler.control.events import Events
from scheduler.kube.records import is_device
from scheduler.policy.admission.queue import Obstacle
from scheduler.policy.describing import NO_NODES, Line
from scheduler.policy.facts import NO_NODE
from scheduler.support import names
from scheduler.support.tasks import give_way, race

FIRST_SECONDS = 5.0  # most pods have started by then
LOOK_SECONDS = 1.0
NEW_REASON_SECONDS, NEW_PLACE_SECONDS = 5.0, 60.0  # after a pod's last Event
REFRESH_SECONDS = 1800.0  # the API server drops an Event after an hour
CHECKS_A_LOOK = 100
CONCURRENT_EVENTS = 8
BUSY_WRITES = 32  # with more than this under way, Events go one at a time
REST = 50  # times as long as it took to work out the places, before that is done again
_WARNINGS = {Obstacle.SHORT: "GangIncomplete", Obstacle.TOO_LARGE: "GangTooLarge"}


def waits_because(cluster: Cluster, entry: Entry) -> str | None:
    """The policy's reason, with the names that it does not know."""
    fact, reason = entry.fact, cluster.policy.waits_because(entry.fact.id)
    if fact.gated_elsewhere and not fact.deleting:
        gates = (gate.name for gate in entry.pod.spec.scheduling_gates if gate.name != names.GATE)
        return f"another scheduling gate holds it: {', '.join(gates)}"
    if reason == NO_NODES and (nodes := cluster.nodes.node_sets.keys[fact.node_set]).only is None:
        if devices := " or ".join(name for name, _ in nodes.scarce if is_device(name)):
            return f"{devices} is short: no node that it may use has enough free"
        if nodes.scarce:
            return f"{reason}, or none has enough ephemeral storage free"
    return reason


class _Word(NamedTuple):
    reason: str
    place: int | None
    terms: str
    at: float


class Waiting:
    def __init__(
        self, cluster: Cluster, events: Events, config: Config, writes_under_way: Callable[[], int]
    ) -> None:
        self._cluster, self._events, self._writes_under_way = cluster, events, writes_under_way
        self._later_per_second = config.events_per_second
        self._first_per_second = config.waiting_events_per_second if config.events_per_second else 0
        # A pod's id is in one of these three while it waits.
        self._new: deque[tuple[float, int]] = deque()  # with when to tell it
        self._due: dict[str, OrderedDict[int, deque[int]]] = {}  # by namespace and job, which take turns
        self._told: dict[int, _Word] = {}
        self._line: Line | None = None
        self._line_until = 0.0

    def observed(self, entry: Entry, is_new: bool) -> None:
        if is_new and self._first_per_second and entry.fact.node == NO_NODE:
            self._new.append((time.monotonic() + FIRST_SECONDS, entry.fact.id))
        elif entry.fact.node != NO_NODE:
            self._told.pop(entry.fact.id, None)

    async def run(self, is_working: Callable[[], bool]) -> None:
        await race(self._tell_first(is_working), self._tell_again(is_working))

    async def _tell_first(self, is_working: Callable[[], bool]) -> None:
        while True:
            while self._new and self._new[0][0] <= time.monotonic():
                if entry := self._waiting(self._new.popleft()[1]):
                    jobs = self._due.setdefault(entry.pod.metadata.namespace, OrderedDict())
                    jobs.setdefault(entry.fact.job, deque()).append(entry.fact.id)
            if not (self._due and is_working()):
                await asyncio.sleep(LOOK_SECONDS)
                continue
            batch = list(islice(self._turns(), 1 if self._is_busy() else CONCURRENT_EVENTS))
            await asyncio.gather(*map(self._tell, batch), asyncio.sleep(len(batch) / self._first_per_second))

    async def _tell_again(self, is_working: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            for pod in list(filterfalse(self._cluster.pods.by_id.__contains__, self._told)):
                del self._told[pod]
            for pod in list(islice(self._told, CHECKS_A_LOOK)) if is_working() else ():
                if (last := self._told.pop(pod, None)) and (entry := self._waiting(pod)):
                    self._told[pod] = last
                    if _is_news(self._word(entry), last):
                        await asyncio.gather(self._tell(entry), asyncio.sleep(1 / self._later_per_second))
                    await give_way()

    def _is_busy(self) -> bool:
        return self._writes_under_way() > BUSY_WRITES

    def _turns(self) -> Iterator[Entry]:
        while self._due:
            jobs = self._due.pop(namespace := next(iter(self._due)))
            job, pods = jobs.popitem(last=False)
            pod = pods.popleft()
            if pods:
                jobs[job] = pods
            if jobs:
                self._due[namespace] = jobs
            if entry := self._waiting(pod):
                yield entry

    def _waiting(self, pod: int) -> Entry | None:
        entry = self._cluster.pods.by_id.get(pod)
        return entry if entry and entry.fact.node == NO_NODE and not entry.fact.deleting else None

    def _word(self, entry: Entry) -> _Word:
        now, policy = time.monotonic(), self._cluster.policy
        if self._line is None or now >= self._line_until:
            self._line = policy.line()
            self._line_until = now + max(LOOK_SECONDS, REST * (time.monotonic() - now))
        reason = waits_because(self._cluster, entry) or ""
        return _Word(reason, self._line.place(entry.fact.id), terms.text_of(entry), now)

    async def _tell(self, entry: Entry) -> None:
        if not self._waiting(pod := entry.fact.id):
            return
        word = self._word(entry)
        notes = {names.TERMS: word.terms, names.REASON: word.reason}
        message = f"It waits because {word.reason}"
        if word.place:
            notes[names.PLACE] = str(word.place)
            message += f". It is about number {word.place} in its namespace's queue"
        obstacle = self._cluster.policy.obstacle_of(pod) or Obstacle.NONE
        was_sent = await self._events.waiting(entry, _WARNINGS.get(obstacle), message, notes)
        self._told[pod] = word if was_sent else word._replace(reason="")


def _is_news(word: _Word, last: _Word) -> bool:
    if (word.reason, word.terms) != (last.reason, last.terms):
        return word.at >= last.at + NEW_REASON_SECONDS
    return word.at >= last.at + (REFRESH_SECONDS if word.place == last.place else NEW_PLACE_SECONDS)
