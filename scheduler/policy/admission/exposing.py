"""Lets some waiting pods out at their full request: autoscalers and preemption ignore gated pods."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Queue
from scheduler.policy.admission.round import Obstacle
from scheduler.policy.settings import Settings
from scheduler.policy.state.ledger import Ledger

PAUSE_SECONDS = 1.0  # between two looks at the queue for autoscalers, and after a write that failed


class Exposer:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings) -> None:
        self._ledger, self._queue, self._settings = ledger, queue, settings
        self._paused_until = self._looked_at = -np.inf
        self._asked: set[int] = set()  # rows that were let out, until a fact shows it
        self._seen: tuple[int, bytes] | None = None  # the queue at the last look
        self._due = np.inf  # when, in that queue, the next pod will have waited long enough

    def sync(self, rows: np.ndarray) -> None:
        if self._asked:
            gated = self._ledger.t.facts["gated"]
            for row in self._asked.intersection(rows.tolist()):
                if not (gated[row] and row in self._queue.lane_of):
                    self._asked.remove(row)

    def expose(self, now: float) -> tuple[np.ndarray, float]:
        """The rows to let out now, and when the next may be due."""
        blocked, highest = _blocked(self._queue.lanes, self._queue.active())
        if not len(blocked) or now < self._paused_until:
            return blocked[:0], self._paused_until if len(blocked) else np.inf
        rows = self._preemptors(blocked, highest, now)
        if (seen := (self._queue.changes, blocked.tobytes())) != self._seen:
            self._seen, self._due = seen, now
        if now >= self._looked_at + PAUSE_SECONDS:
            self._looked_at = now
            if now >= self._due:
                longest_waiting, self._due = self._longest_waiting(blocked, now)
                rows += longest_waiting
        gated = self._ledger.t.facts["gated"]
        rows = [row for row in dict.fromkeys(rows) if gated[row] and row not in self._asked]
        self._asked.update(rows)
        just_looked = self._looked_at == now < self._due
        return np.array(rows, np.int64), self._due if just_looked else self._looked_at + PAUSE_SECONDS

    def failed(self, rows: np.ndarray, now: float) -> None:
        if hidden := self._asked.intersection(rows.tolist()):
            self._asked -= hidden
            self._paused_until, self._seen = now + PAUSE_SECONDS, None

    def _preemptors(self, blocked: np.ndarray, highest: int, now: float) -> list[int]:
        """One pod of a job preempts at a time, so that no more is evicted than is needed."""
        lowest, _ = self._ledger.lowest_priorities(highest, now)
        if highest <= lowest:
            return []
        lanes = self._queue.lanes
        urgent = blocked[lanes["priority"][blocked] > lowest]
        urgent = urgent[np.lexsort((lanes["created"][urgent], -lanes["priority"][urgent]))]
        _, first_of_job = np.unique(lanes["job"][urgent], return_index=True)
        chosen = urgent[np.sort(first_of_job)[: self._settings.max_released]]
        return [self._queue.first(lane, 1)[0] for lane in chosen.tolist()]

    def _longest_waiting(self, blocked: np.ndarray, now: float) -> tuple[list[int], float]:
        """The rows that have waited long enough, and when the next will have."""
        lanes, settings = self._queue.lanes, self._settings
        due = lanes["created"][blocked] + settings.expose_after_seconds
        overdue = blocked[due <= now]
        order = np.lexsort([lanes[name][overdue] for name in ("created", "placement", "namespace")])
        chosen, counts = _within_allowance(lanes, overdue[order], settings.max_exposed)
        pairs = zip(chosen.tolist(), counts.tolist(), strict=True)
        rows = [row for lane, count in pairs for row in self._queue.first(lane, count)]
        return rows, float(due[due > now].min(initial=np.inf))


@kernel
def _blocked(lanes: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, int]:
    """The lanes that have found no room, and their highest priority."""
    blocked, count, highest = np.empty(len(active), np.int64), 0, 0
    for lane in active:
        if lanes[lane].obstacle == Obstacle.ROOM:
            highest = max(highest, lanes[lane].priority) if count else lanes[lane].priority
            blocked[count], count = lane, count + 1
    return blocked[:count], highest


@kernel
def _within_allowance(
    lanes: np.ndarray, in_order: np.ndarray, allowance: int
) -> tuple[np.ndarray, np.ndarray]:
    """A pod that no node would take stays out for good, so each tenant and placement has an allowance."""
    chosen, counts = np.empty(len(in_order), np.int64), np.empty(len(in_order), np.int64)
    group, left, found = (-1, -1), 0, 0
    for index in in_order:
        lane = lanes[index]
        if (lane.namespace, lane.placement) != group:
            group, left = (lane.namespace, lane.placement), allowance
        if left:
            chosen[found], counts[found] = index, min(left, lane.pods)
            left, found = left - counts[found], found + 1
    return chosen[:found], counts[:found]
