"""Lets some waiting pods out at their full request: autoscalers and preemption ignore gated pods."""

import numpy as np

from scheduler.policy.choosing import Obstacle
from scheduler.policy.ledger import Ledger
from scheduler.policy.queue import Queue
from scheduler.policy.settings import Settings

PAUSE_SECONDS = 1.0  # between two looks at the queue for autoscalers, and after a write that failed


class Exposer:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings) -> None:
        self._ledger, self._queue, self._settings = ledger, queue, settings
        self._paused_until = self._next_look = -np.inf

    def expose(self, now: float) -> tuple[np.ndarray, float]:
        """The rows to let out now, and when the next may be due."""
        queue = self._queue
        active = np.fromiter(queue.members, np.int64, len(queue.members))
        blocked = active[queue.lanes["obstacle"][active] == Obstacle.ROOM.value]
        if not len(blocked) or now < self._paused_until:
            return blocked[:0], self._paused_until if len(blocked) else np.inf
        rows, wake = self._preemptors(blocked, now), self._next_look
        if now >= self._next_look:
            self._next_look = now + PAUSE_SECONDS
            longest_waiting, wake = self._longest_waiting(blocked, now)
            rows += longest_waiting
        rows = [row for row in dict.fromkeys(rows) if row not in queue.exposed]
        queue.exposed.update(rows)
        return np.array(rows, np.int64), wake

    def failed(self, rows: np.ndarray, now: float) -> None:
        if hidden := self._queue.exposed.intersection(rows[self._ledger.t.facts["gated"][rows]].tolist()):
            self._queue.exposed -= hidden
            self._paused_until = now + PAUSE_SECONDS

    def _preemptors(self, blocked: np.ndarray, now: float) -> list[int]:
        """One pod of a job preempts at a time, so that no more is evicted than is needed."""
        lanes = self._queue.lanes
        priority = lanes["priority"][blocked]
        lowest, _ = self._ledger.lowest_priorities(int(priority.max()), now)
        urgent = blocked[priority > lowest]
        if not len(urgent):
            return []
        urgent = urgent[np.lexsort((lanes["created"][urgent], -lanes["priority"][urgent]))]
        _, first_of_job = np.unique(lanes["job"][urgent], return_index=True)
        chosen = urgent[np.sort(first_of_job)[: self._settings.max_released]]
        return [self._queue.first(lane, 1)[0] for lane in chosen.tolist()]

    def _longest_waiting(self, blocked: np.ndarray, now: float) -> tuple[list[int], float]:
        """A pod that no node would take stays out for good, so each tenant and placement has an allowance."""
        lanes, settings = self._queue.lanes, self._settings
        due = lanes["created"][blocked] + settings.expose_after_seconds
        overdue = blocked[due <= now]
        overdue = overdue[np.argsort(lanes["created"][overdue], kind="stable")]
        rows: list[int] = []
        allowances: dict[tuple[int, int], int] = {}
        groups = zip(lanes["namespace"][overdue].tolist(), lanes["placement"][overdue].tolist(), strict=True)
        for lane, group in zip(overdue.tolist(), groups, strict=True):
            if allowance := allowances.get(group, settings.max_exposed):
                first = self._queue.first(lane, allowance)
                allowances[group] = allowance - len(first)
                rows += first
        return rows, float(due[due > now].min(initial=np.inf))
