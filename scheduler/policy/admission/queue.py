"""Our pods that have no node yet, in lanes of pods that are alike in all that admission looks at."""

from collections import OrderedDict
from itertools import islice

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.state.rows import Rows, Stage, Tables, grown, record

# not_before: the end of a backoff. passed_at: when a pod behind it first went ahead.
LANE = record(
    "pods obstacle namespace priority request floor spec memory placement job bounces",
    "created not_before passed_at",
)


class Queue:
    def __init__(self) -> None:
        self.lanes = np.zeros(0, LANE)
        self.members: dict[int, OrderedDict[int, None]] = {}  # a lane's rows, oldest first
        self.lane_of: dict[int, int] = {}
        self.changes = 0  # grows when pods have come or gone, as of the last `active`
        self._by_key = Rows()
        self._keys: dict[int, tuple] = {}
        self._active: np.ndarray | None = None
        self._recount: set[int] = set()

    def sync(self, t: Tables, rows: np.ndarray) -> None:
        """Put these rows in the lanes where they now belong, or in none."""
        others, queued, keys, ends = _sorted_out(t, rows)
        for row in self.lane_of.keys() & others.tolist():
            self._leave(row)
        start = 0
        for key, end in zip(keys, ends, strict=True):
            self._join(key, queued[start:end].tolist())
            start = end

    def active(self) -> np.ndarray:
        """The lanes that hold pods, with their counts brought up to date."""
        if self._recount:
            counts = self.lanes["pods"]
            for lane in self._recount:
                counts[lane] = len(self.members.get(lane, ()))
            self._recount.clear()
            self.changes += 1
        if self._active is None:
            self._active = np.fromiter(self.members, np.int64, len(self.members))
        return self._active

    def first(self, lane: int, count: int) -> list[int]:
        return list(islice(self.members[lane], count))

    def take(self, lanes: list[int]) -> np.ndarray:
        """Take out the oldest row of a lane, each time that it is named."""
        members, lane_of = self.members, self.lane_of
        rows = [members[lane].popitem(last=False)[0] for lane in lanes]
        for row in rows:
            del lane_of[row]
        for lane in dict.fromkeys(lanes):
            self._shrank(lane)
        return np.array(rows, np.int64)

    def _join(self, key: tuple, rows: list[int]) -> None:
        if not self.lane_of.keys().isdisjoint(rows):
            for row in rows:
                if row in self.lane_of and self._keys[self.lane_of[row]] != key:
                    self._leave(row)
        lane = self._by_key.get(key)
        if lane is None:
            lane = self._open(key)
        members, lane_of = self.members[lane], self.lane_of
        for row in rows:
            members[row], lane_of[row] = None, lane
        self._recount.add(lane)

    def _open(self, key: tuple) -> int:
        lane = self._by_key[key]
        self.lanes = grown(self.lanes, lane + 1)
        self.lanes[lane] = (0, 0, *key, np.inf)
        self._keys[lane], self.members[lane] = key, OrderedDict()
        self._active = None
        return lane

    def _leave(self, row: int) -> None:
        lane = self.lane_of.pop(row)
        del self.members[lane][row]
        self._shrank(lane)

    def _shrank(self, lane: int) -> None:
        self._recount.add(lane)
        if not self.members[lane]:
            del self.members[lane]
            self._active = None
            self._by_key.free([self._keys.pop(lane)])


@inner
def _key(fact: np.record, pod: np.record) -> tuple:
    """In the order of a lane's fields."""
    floor = fact.spec if pod.pinned else fact.floor
    return (
        fact.namespace,
        fact.priority,
        fact.request,
        floor,
        fact.spec,
        fact.memory,
        fact.placement,
        pod.job,
        pod.bounces,
        fact.created,
        pod.retry_at,
    )


@kernel
def _sorted_out(t: Tables, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list, list]:
    """The rows that belong in no lane, the others, and of each run of like ones the key and the end."""
    facts, pods = t.facts, t.pods
    others, queued = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    keys, ends, count = [_key(facts[0], pods[0])][:0], [0][:0], 0
    for at in range(len(rows)):
        fact, pod = facts[rows[at]], pods[rows[at]]
        if pod.stage != Stage.QUEUED or not fact.managed or fact.held_back:
            others[at - count] = rows[at]
            continue
        queued[count], count = rows[at], count + 1
        if not keys or keys[-1] != _key(fact, pod):
            keys.append(_key(fact, pod))
            ends.append(0)
        ends[-1] = count
    return others[: len(rows) - count], queued[:count], keys, ends
