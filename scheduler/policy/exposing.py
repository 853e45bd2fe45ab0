"""Lets some waiting pods out at their full request: autoscalers and preemption ignore gated pods."""

import numpy as np

from scheduler.policy.choosing import Obstacle
from scheduler.policy.ledger import Ledger
from scheduler.policy.queue import Queue
from scheduler.policy.settings import Settings

_NOBODY = np.zeros(0, np.int64)


def expose(ledger: Ledger, queue: Queue, settings: Settings, now: float) -> tuple[np.ndarray, float]:
    """The rows to let out now, and when the next are due."""
    if not queue.members:
        return _NOBODY, np.inf
    lanes = queue.lanes
    active = np.fromiter(queue.members, np.int64, len(queue.members))
    blocked = active[lanes["obstacle"][active] == Obstacle.ROOM.value]
    if not len(blocked):
        return _NOBODY, np.inf
    rows: list[int] = []
    # One pod of a lane preempts at a time, so that no more is evicted than is needed.
    for lane in blocked[lanes["priority"][blocked] > ledger.lowest_priority][
        : settings.max_released
    ].tolist():
        rows += queue.first(lane, 1)
    rows = [row for row in rows if row not in queue.exposed]
    queue.exposed.update(rows)

    wake = np.inf
    # A pod that no node would take stays out for good, so each placement has its own allowance.
    for placement in set(lanes["placement"][blocked].tolist()):
        alike = blocked[lanes["placement"][blocked] == placement]
        oldest = alike[np.argsort(lanes["created"][alike], kind="stable")[: settings.max_exposed]]
        allowance = settings.max_exposed
        for lane in oldest.tolist():
            due = lanes["created"][lane] + settings.expose_after_seconds
            if now < due:
                wake = min(wake, due)
            if now < due or not allowance:
                break
            first = queue.first(lane, allowance)
            allowance -= len(first)
            rows += [row for row in first if row not in queue.exposed]
            queue.exposed.update(first)
    return np.array(rows, np.int64), wake
