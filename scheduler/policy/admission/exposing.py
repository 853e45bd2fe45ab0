"""Lets some waiting pods out at their full request: autoscalers and preemption ignore gated pods."""

from collections import Counter

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Obstacle, PodClass, Queue
from scheduler.policy.records import Table
from scheduler.policy.settings import Settings
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.tuning import EXPOSE_PAUSE_SECONDS

_NO_ROWS = np.zeros(0, np.int64)


class Exposer:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings) -> None:
        self._ledger, self._queue, self._settings = ledger, queue, settings
        self._paused_until = self._looked_at = -np.inf
        self._asked = _NO_ROWS  # the rows that were let out; some may have left the queue since
        self._seen: tuple[int, bytes] | None = None  # the queue at the last look
        self._as_of, self._blocked = (0, 0), (_NO_ROWS, 0, (0, b""))
        self._due = np.inf  # when, in that queue, the next pod will have waited long enough

    def expose(self, now: float) -> tuple[list[int], float]:
        """The rows to let out now, and when the next may be due."""
        queue = self._queue
        if (as_of := (queue.changes, queue.rounds)) != self._as_of:
            blocked, highest = _blocked(queue.classes, queue.twins.leaders())
            self._as_of, self._blocked = as_of, (blocked, highest, (queue.changes, blocked.tobytes()))
        blocked, highest, seen = self._blocked
        if not len(blocked) or now < self._paused_until:
            return [], self._paused_until if len(blocked) else np.inf
        rows = self._preemptors(blocked, highest, now)
        if seen != self._seen:
            self._seen, self._due = seen, now
        if now >= self._looked_at + EXPOSE_PAUSE_SECONDS:
            self._looked_at = now
            if now >= self._due:
                rows += self._longest_waiting(blocked, now)
        if rows:
            pods, is_exposed = self._ledger.t.pods, self._queue.places.view()["is_exposed"]
            rows = [row for row in dict.fromkeys(rows) if not is_exposed[row]]
            # A member that was let out before its gang could preempt is woken.
            rows = [row for row in rows if pods[row].fact.gated or pods[row].fact.min_pods > 1]
            self._asked = np.append(self._asked[is_exposed[self._asked]], np.array(rows, np.int64))
            is_exposed[rows] = True
        return (
            rows,
            self._due if self._looked_at == now < self._due else self._looked_at + EXPOSE_PAUSE_SECONDS,
        )

    def failed(self, rows: np.ndarray, now: float) -> None:
        is_exposed = self._queue.places.view()["is_exposed"]
        if is_exposed[rows].any():
            is_exposed[rows] = False
            self._paused_until, self._seen = now + EXPOSE_PAUSE_SECONDS, None

    def _preemptors(self, blocked: np.ndarray, highest: int, now: float) -> list[int]:
        """One pod of a job preempts at a time, so that no more is evicted than is needed."""
        lowest, _ = self._ledger.lowest_priorities(highest, now)
        if highest <= lowest:
            return []
        like = self._queue.classes.view()["like"]
        urgent, _ = self._queue.twins.fronts(
            blocked[like["priority"][blocked] > lowest], min(len(self._queue), self._settings.max_released)
        )
        urgent = urgent[
            np.lexsort((like["created"][urgent], ~like["is_let_out"][urgent], -like["priority"][urgent]))
        ]
        _, first_of_job = np.unique(like["job"][urgent], return_index=True)
        chosen = urgent[np.sort(first_of_job)[: self._settings.max_released]]
        return self._queue.first(chosen, 1).tolist()

    def _longest_waiting(self, blocked: np.ndarray, now: float) -> list[int]:
        """A pod that no node would take stays out for good, so each tenant and node set has an allowance."""
        like = self._queue.classes.view()["like"]
        blocked, _ = self._queue.twins.fronts(blocked, max(1, self._settings.max_exposed))
        due = like["created"][blocked] + self._settings.expose_after_seconds
        self._due, overdue = float(due[due > now].min(initial=np.inf)), blocked[due <= now]
        group = like["namespace"][overdue] << 32 | like["node_set"][overdue]
        order = np.lexsort((like["created"][overdue], -like["priority"][overdue], group))
        overdue, group, most = overdue[order], group[order], self._settings.max_exposed
        counts = self._queue.classes.view()["pods"][overdue]
        ahead = counts.cumsum() - counts
        left = most - (ahead - ahead[np.searchsorted(group, group)])
        is_exposed, new = (
            self._queue.places.view()["is_exposed"],
            self._queue.first(overdue[left > 0], left[left > 0]),
        )
        if not len(new := new[~is_exposed[new]]):
            return []
        # Each job has one too, since kube-scheduler's verdict can move a pod that is out to another node set.
        pods, rows = self._ledger.t.pods.view(), []
        of_job = Counter(pods["job"][self._asked[is_exposed[self._asked]]].tolist())
        for row, job in zip(new.tolist(), pods["job"][new].tolist(), strict=True):
            of_job[job] += 1
            rows += [row] * (of_job[job] <= most)
        return rows


@kernel
def _blocked(classes: Table[PodClass], active: np.ndarray) -> tuple[np.ndarray, int]:
    """The classes that have found no room, and their highest priority."""
    blocked, count, highest = np.empty(len(active), np.int64), 0, 0
    for number in active:
        if classes[number].obstacle == Obstacle.ROOM:
            highest = max(highest, classes[number].like.priority) if count else classes[number].like.priority
            blocked[count], count = number, count + 1
    return blocked[:count], highest
