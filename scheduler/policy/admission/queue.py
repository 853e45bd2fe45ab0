"""Our pods that have no node yet, in classes of pods that are alike in all that admission looks at."""

from collections import OrderedDict
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.records import Rows, Table, blank, grown
from scheduler.policy.state.rows import PodRow, Stage, Tables

ABOVE_ALL = 2**31  # of the priorities that Kubernetes has


class Obstacle(IntEnum):
    """Why the pods of a class still wait."""

    NONE = 0
    ROOM = 1
    QUOTA = 2
    BACKOFF = 3
    VETTING = 4
    TURN = 5
    SHORT = 6  # its gang lacks members
    TOO_LARGE = 7  # its gang would not fit the empty nodes
    GANG_ROOM = 8  # its gang does not fit now, though the pod itself may


class Likeness(NamedTuple):
    namespace: int
    job: int
    allowance: int
    leads: int
    joins: int
    priority: int
    request: int
    floor: int
    spec: int
    memory: int
    node_set: int
    nominated: int
    failed_placements: int
    created: float
    not_before: float  # the end of a backoff
    waits_for_quota: bool
    unvetted: bool
    solitary: bool
    outranks: bool
    is_replica: bool
    is_member: bool  # of a gang
    is_let_out: bool  # a member without our gate
    never_preempts: bool


class PodClass:
    like: Likeness
    pods: int
    obstacle: int
    passed_at: float = np.inf  # when a pod behind it first went ahead


class Queue:
    def __init__(self) -> None:
        self.classes: Table[PodClass] = blank(PodClass).copy()
        self.members: dict[int, OrderedDict[int, None]] = {}  # a class's rows, oldest first
        self.class_of: dict[int, int] = {}
        self.changes = 0  # grows when pods have come or gone, as of the last `active`
        self._by_likeness = Rows()
        self._likeness: dict[int, Likeness] = {}
        self._active: np.ndarray | None = None
        self._recount: set[int] = set()

    def sync(self, t: Tables, rows: np.ndarray) -> None:
        """Put these rows in the classes where they now belong, or in none."""
        others, queued, likenesses, ends = _classify(t.pods, rows)
        self.remove(others)
        for like, start, end in zip(likenesses, [0, *ends], ends, strict=False):
            self._join(like, queued[start:end].tolist())

    def remove(self, rows: np.ndarray) -> None:
        for row in self.class_of.keys() & rows.tolist():
            self._leave(row)

    def active(self) -> np.ndarray:
        """The classes that hold pods, with their counts brought up to date."""
        if self._recount:
            counts = self.classes.view()["pods"]
            for number in self._recount:
                counts[number] = len(self.members.get(number, ()))
            self._recount.clear()
            self.changes += 1
        if self._active is None:
            self._active = np.fromiter(self.members, np.int64, len(self.members))
        return self._active

    def obstacle_of(self, row: int) -> Obstacle | None:
        return Obstacle(self.classes[self.class_of[row]].obstacle) if row in self.class_of else None

    def first(self, number: int, count: int) -> list[int]:
        return list(islice(self.members[number], count))

    def take(self, numbers: list[int]) -> np.ndarray:
        """Take out the oldest row of a class, each time that it is named."""
        members, class_of = self.members, self.class_of
        rows = [members[number].popitem(last=False)[0] for number in numbers]
        for row in rows:
            del class_of[row]
        for number in dict.fromkeys(numbers):
            self._shrank(number)
        return np.array(rows, np.int64)

    def _join(self, like: Likeness, rows: list[int]) -> None:
        if not self.class_of.keys().isdisjoint(rows):
            for row in rows:
                if row in self.class_of and self._likeness[self.class_of[row]] != like:
                    self._leave(row)
        is_new, number = like not in self._by_likeness, self._by_likeness[like]
        if is_new:
            self.classes = grown(self.classes, number + 1, PodClass)
            self.classes[number] = blank(PodClass)[0]
            self.classes[number].like = self._likeness[number] = like
            self.members[number], self._active = OrderedDict(), None
        members, class_of = self.members[number], self.class_of
        for row in rows:
            members[row], class_of[row] = None, number
        self._recount.add(number)

    def _leave(self, row: int) -> None:
        number = self.class_of.pop(row)
        del self.members[number][row]
        self._shrank(number)

    def _shrank(self, number: int) -> None:
        self._recount.add(number)
        if not self.members[number]:
            del self.members[number]
            self._active = None
            self._by_likeness.free([self._likeness.pop(number)])


@inner
def _likeness_of(pod: PodRow) -> Likeness:
    fact = pod.fact
    priority = ABOVE_ALL if fact.replica else fact.priority
    floor = fact.spec if pod.resizing.is_refused else fact.floor
    is_member = fact.min_pods > 1
    is_let_out = is_member and not fact.gated
    return Likeness(
        namespace=fact.namespace,
        job=pod.job,
        allowance=fact.allowance,
        leads=fact.leads,
        joins=fact.joins,
        priority=priority,
        request=fact.request,
        floor=floor,
        spec=fact.spec,
        memory=fact.memory,
        node_set=fact.node_set,
        failed_placements=pod.lifecycle.failed_placements,
        created=max(fact.created, pod.lifecycle.eligible_at),
        not_before=pod.lifecycle.retry_at,
        waits_for_quota=fact.waits_for_quota,
        unvetted=fact.unvetted,
        solitary=fact.solitary,
        nominated=fact.nominated,
        outranks=pod.lifecycle.outranks,
        is_replica=fact.replica,
        is_member=is_member,
        is_let_out=is_let_out,
        never_preempts=fact.never_preempts,
    )


@kernel
def _classify(pods: Table[PodRow], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list, list]:
    """The rows that belong in no class, the others, and of each run of like ones the likeness and the end."""
    others, queued = np.empty((2, len(rows)), np.int64)
    likenesses, ends, count = [_likeness_of(pods[0])][:0], [0][:0], 0
    for at in range(len(rows)):
        pod = pods[rows[at]]
        if pod.lifecycle.stage != Stage.QUEUED or not (pod.fact.managed or pod.fact.replica):
            others[at - count] = rows[at]
            continue
        queued[count], count = rows[at], count + 1
        if not likenesses or likenesses[-1] != _likeness_of(pod):
            likenesses.append(_likeness_of(pod))
            ends.append(0)
        ends[-1] = count
    return others[: len(rows) - count], queued[:count], likenesses, ends
