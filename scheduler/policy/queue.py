"""Our pods that have no node yet, in lanes of pods that are alike in all that admission looks at."""

from collections import OrderedDict
from itertools import islice

import numpy as np

from scheduler.policy.tables import Rows, Stage, Tables, grown

_FROM_FACT = ["namespace", "priority", "request", "floor", "spec", "memory", "placement", "created"]

LANE = np.dtype(
    [(name, np.int64) for name in (*_FROM_FACT[:-1], "job", "bounces", "pods", "obstacle")]
    # not_before: the end of a backoff. passed_at: when a pod behind it first went ahead.
    + [(name, np.float64) for name in ("created", "not_before", "passed_at")],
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
        facts, pods = t.facts, t.pods
        queued = (
            (pods["stage"][rows] == Stage.QUEUED.value) & facts["managed"][rows] & ~facts["held_back"][rows]
        )
        for row in self.lane_of.keys() & rows[~queued].tolist():
            self._leave(row)
        rows = rows[queued]
        if not len(rows):
            return
        columns = [facts[name][rows] for name in _FROM_FACT]
        columns[3] = np.where(pods["pinned"][rows], columns[4], columns[3])
        columns += [pods[name][rows] for name in ("job", "bounces", "retry_at")]
        keys = zip(*(column.tolist() for column in columns), strict=True)
        for row, key in zip(rows.tolist(), keys, strict=True):
            old = self.lane_of.get(row)
            if old is not None:
                if self._keys[old] == key:
                    continue
                self._leave(row)
            lane = self._by_key.get(key)
            if lane is None:
                lane = self._open(key)
            self.members[lane][row] = None
            self.lane_of[row] = lane
            self._recount.add(lane)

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

    def take(self, lane: int) -> int:
        row = next(iter(self.members[lane]))
        self._leave(row)
        return row

    def _open(self, key: tuple) -> int:
        lane = self._by_key[key]
        self.lanes = grown(self.lanes, lane + 1)
        *fact, created, job, bounces, not_before = key
        self.lanes[lane] = (*fact, job, bounces, 0, 0, created, not_before, np.inf)
        self._keys[lane], self.members[lane] = key, OrderedDict()
        self._active = None
        return lane

    def _leave(self, row: int) -> None:
        lane = self.lane_of.pop(row)
        members = self.members[lane]
        del members[row]
        self._recount.add(lane)
        if not members:
            del self.members[lane]
            self._active = None
            self._by_key.free([self._keys.pop(lane)])
