"""Sends wanted resizes within the write budget, shrinks first."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy import tuning
from scheduler.policy.facts import Cause, Resizes
from scheduler.policy.settings import Settings
from scheduler.policy.shares.targets import ceiling_of
from scheduler.policy.state import resize
from scheduler.policy.state.rows import Tables
from scheduler.policy.state.totals import is_crowded, is_elastic, room_of


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._rate, self._grow_after = settings.resizes_per_second, settings.grow_after_seconds
        self._tokens, self._filled_at, self._paused_until = 0.0, -np.inf, -np.inf

    def send(self, t: Tables, rows: np.ndarray, now: float) -> tuple[Resizes, float]:
        if not len(rows) or now < self._paused_until:
            return Resizes(rows[:0], rows[:0], rows[:0]), self._paused_until if len(rows) else np.inf
        self._tokens = min(max(1.0, self._rate), self._tokens + max(0.0, now - self._filled_at) * self._rate)
        resizes = Resizes(*_send(t, rows, int(self._tokens), now + self._grow_after, now))
        self._tokens, self._filled_at = self._tokens - len(resizes.pod), now
        return resizes, now + max(tuning.LEAST_WAKE_SECONDS, 1 / self._rate) if self._tokens < 1 else np.inf

    def pause(self, seconds: float, now: float) -> None:
        self._paused_until = max(self._paused_until, now + max(seconds, tuning.LEAST_THROTTLE_SECONDS))


@kernel
def _send(t: Tables, rows: np.ndarray, budget: int, grow_at: float, now: float) -> tuple:
    ids, shares, causes = np.empty((3, min(len(rows), budget)), np.int64)
    count = 0
    for turn in range(3):  # shrinks that a pod waits for, other shrinks, grows
        growing = turn == 2
        for row in rows:
            pod = t.pods[row]
            fact, node, share = pod.fact, t.nodes[pod.lifecycle.node], pod.resizing.target
            if count == budget or pod.resizing.is_writing or share == 0 or (turn == 0 and node.promised == 0):
                continue
            if pod.resizing.cause != Cause.REVERT:  # the ledger may have moved on since the solve
                share = min(max(share, fact.floor if is_crowded(node) else fact.request), ceiling_of(t, pod))
                if not is_elastic(pod) or (share == fact.spec and pod.resizing.largest_sent == 0):
                    resize.cancel(pod)
                    continue
            extra = share - pod.counted.committed
            if (extra > 0) == growing and (not growing or extra <= room_of(node) - node.promised):
                resize.send(t, row, share, grow_at, now)
                ids[count], shares[count], causes[count], count = (
                    fact.id,
                    share,
                    pod.resizing.cause,
                    count + 1,
                )
    return ids[:count], shares[:count], causes[:count]
