"""Our pods that have no node yet, in classes of pods that are alike in all that admission looks at."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import inner, kernel
from scheduler.policy.admission.twins import Twins
from scheduler.policy.records import NO_ROW, Table, blank, grown
from scheduler.policy.state.rows import PodRow, Stage, Tables

ABOVE_ALL = 2**31  # of the priorities that Kubernetes has
NO_CLASS = -1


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
    first: int = NO_ROW  # of its list of pods, which is oldest first
    last: int = NO_ROW


class Place:
    """Where the pod of the same row is in the queue."""

    pod_class: int = NO_CLASS
    before: int
    after: int
    is_exposed: bool  # it was let out to be seen, and has been queued ever since


class Queue:
    def __init__(self) -> None:
        self.classes: Table[PodClass] = blank(PodClass).copy()
        self.places: Table[Place] = blank(Place).copy()
        self.twins = Twins()
        self.pods = 0
        self.changes = 0  # grows when pods have come, gone or changed class
        self.rounds = 0  # of admission, each of which writes the classes' obstacles
        self._numbers: dict[Likeness, int] = {}  # of the classes that hold pods, oldest first
        self._likeness: dict[int, Likeness] = {}
        self._free: list[int] = []
        self._active: np.ndarray | None = None

    def sync(self, t: Tables, rows: np.ndarray) -> None:
        """Put these rows in the classes where they now belong, or in none."""
        self.places = grown(self.places, len(t.pods), Place)
        queued, *left = _leave_unqueued(t.pods, self.classes, self.places, rows)
        self._note(*left)
        if queued:
            rows, likenesses, ends = _classify(t.pods, rows)
            for like, start, end in zip(likenesses, [0, *ends], ends, strict=False):
                number = self._numbers[like] if like in self._numbers else self._add(like)
                moved, *rest = _join(self.classes, self.places, number, rows[start:end])
                if moved:
                    self.twins.part(like.job)
                    self._note(moved, *rest)

    def __len__(self) -> int:
        return len(self._likeness)

    def active(self) -> np.ndarray:
        """The classes that hold pods."""
        if self._active is None:
            self._active = np.fromiter(self._likeness, np.int64, len(self._likeness))
        return self._active

    def class_of(self, row: int) -> int | None:
        return None if (number := self.places[row].pod_class) == NO_CLASS else int(number)

    def obstacle_of(self, row: int) -> Obstacle | None:
        if (number := self.class_of(row)) is None:
            return None
        return Obstacle(self.classes[self.twins.leader_of(number, self._likeness[number].job)].obstacle)

    def obstacles(self) -> np.ndarray:
        """Of all classes. A twin's is that of the first in its line."""
        obstacles = self.classes.view()["obstacle"].copy()
        members = self.twins.members.values()
        obstacles[[number for number, _ in members]] = obstacles[[line.first for _, line in members]]
        return obstacles

    def line_up(self, number: int, job_weight: float) -> None:
        like = self._likeness[number]
        kind = like._replace(job=0, created=0), int(self.classes[number].pods), job_weight
        self.twins.join(number, like.job, kind, like.created)

    def first(self, numbers: ArrayLike, most: ArrayLike) -> np.ndarray:
        """The oldest rows of these classes, class after class."""
        numbers = np.array(numbers, np.int64, ndmin=1)
        return _first(
            self.classes, self.places, numbers, np.minimum(self.classes.view()["pods"][numbers], most)
        )

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """Take out the oldest row of a class, each time that it is named."""
        rows = np.array(numbers)
        for number in set(rows.tolist()) if self.twins.members else ():
            self.twins.part(self._likeness[number].job)
        self._note(len(rows), -len(rows), _take(self.classes, self.places, rows))
        return rows

    def _add(self, like: Likeness) -> int:
        number = self._numbers[like] = self._free.pop() if self._free else len(self._likeness)
        self.classes = grown(self.classes, number + 1, PodClass)
        self.classes[number] = blank(PodClass)[0]
        self.classes[number].like = self._likeness[number] = like
        self._active = None
        self.twins.add(number)
        return number

    def _note(self, moved: int, gained: int, emptied: int) -> None:
        self.changes, self.pods = self.changes + moved, self.pods + gained
        while emptied != NO_CLASS:
            del self._numbers[like := self._likeness.pop(emptied)]
            self.twins.remove(emptied, like.job)
            self._free.append(emptied)
            emptied, self._active = int(self.classes[emptied].last), None


@inner
def _leave(classes: Table[PodClass], places: Table[Place], row: int, emptied: int) -> int:
    """Returns the chain of classes that have become empty, which are linked by their `last`."""
    place, number = places[row], places[row].pod_class
    it = classes[number]
    if place.before == NO_ROW:
        it.first = place.after
    else:
        places[place.before].after = place.after
    if place.after == NO_ROW:
        it.last = place.before
    else:
        places[place.after].before = place.before
    it.pods, place.pod_class = it.pods - 1, NO_CLASS
    if it.pods:
        return emptied
    it.last = emptied
    return number


@kernel
def _leave_unqueued(
    pods: Table[PodRow], classes: Table[PodClass], places: Table[Place], rows: np.ndarray
) -> tuple[int, int, int, int]:
    """Returns how many of the rows are queued, and then what `Queue._note` takes."""
    queued, left, emptied = 0, 0, NO_CLASS
    for row in rows:
        if _is_queued(pods[row]):
            queued += 1
            continue
        places[row].is_exposed = False
        if places[row].pod_class != NO_CLASS:
            left, emptied = left + 1, _leave(classes, places, row, emptied)
    return queued, left, -left, emptied


@kernel
def _join(
    classes: Table[PodClass], places: Table[Place], number: int, rows: np.ndarray
) -> tuple[int, int, int]:
    it, moved, gained, emptied = classes[number], 0, 0, NO_CLASS
    for row in rows:
        place = places[row]
        if place.pod_class == number:
            continue
        if place.pod_class == NO_CLASS:
            gained += 1
        else:
            emptied = _leave(classes, places, row, emptied)
        place.pod_class, place.before, place.after = number, it.last, NO_ROW
        if it.pods:
            places[it.last].after = row
        else:
            it.first = row
        it.last, it.pods, moved = row, it.pods + 1, moved + 1
    return moved, gained, emptied


@kernel
def _take(classes: Table[PodClass], places: Table[Place], numbers: np.ndarray) -> int:
    """Overwrites each number with the row that was taken."""
    emptied = NO_CLASS
    for i in range(len(numbers)):
        numbers[i] = classes[numbers[i]].first
        emptied = _leave(classes, places, numbers[i], emptied)
    return emptied


@kernel
def _first(
    classes: Table[PodClass], places: Table[Place], numbers: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    rows, at = np.empty(counts.sum(), np.int64), 0
    for i in range(len(numbers)):
        for turn in range(counts[i]):
            rows[at], at = places[rows[at - 1]].after if turn else classes[numbers[i]].first, at + 1
    return rows


@inner
def _is_queued(pod: PodRow) -> bool:
    return pod.lifecycle.stage == Stage.QUEUED and (pod.fact.managed or pod.fact.replica)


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
def _classify(pods: Table[PodRow], rows: np.ndarray) -> tuple[np.ndarray, list, list]:
    """The rows that belong in a class, and of each run of like ones the likeness and the end."""
    queued = np.empty(len(rows), np.int64)
    likenesses, ends, count = [_likeness_of(pods[0])][:0], [0][:0], 0
    for row in rows:
        if _is_queued(pods[row]):
            queued[count], count, like = row, count + 1, _likeness_of(pods[row])
            if not likenesses or likenesses[-1] != like:
                likenesses.append(like)
                ends.append(0)
            ends[-1] = count
    return queued, likenesses, ends
