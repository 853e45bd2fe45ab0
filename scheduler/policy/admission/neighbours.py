"""Waiting pods of other schedulers, which take whatever room they see and know nothing of our plans."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy import tuning
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import mark_due


class Neighbours:
    def __init__(self) -> None:
        self._waiting: dict[int, None] = {}
        self._replicas: set[int] = set()  # of cpushare, that wait
        self._marked = False

    def sync(self, t: Tables, rows: np.ndarray) -> None:
        pods = t.pods.view()
        if len(rows := rows[~pods["fact"]["managed"][rows]]):
            stage, is_replica = pods["lifecycle"]["stage"][rows], pods["fact"]["replica"][rows]
            waiting = (stage == Stage.QUEUED) & ~is_replica
            self._replicas.difference_update(rows.tolist())
            self._replicas.update(rows[is_replica & (stage >= Stage.QUEUED) & (stage < Stage.BOUND)].tolist())
            for row in self._waiting.keys() & rows[~waiting].tolist():
                del self._waiting[row]
            self._waiting.update(dict.fromkeys(rows[waiting].tolist()))

    def mark(self, t: Tables, now: float) -> float:
        """Mark on each node what they may take from it. Returns when that next changes by itself."""
        if not (self._waiting or self._marked):
            return np.inf
        self._marked = bool(self._waiting)
        t.header[0].news += 1
        most = max(tuning.LEAST_NEIGHBOUR_PODS, tuning.NEIGHBOUR_STEPS // max(1, len(t.nodes)))
        rows = np.fromiter(reversed(self._waiting), np.int64, min(most, len(self._waiting)))
        return _mark(t, rows, bool(self._replicas), now)


@kernel
def _mark(t: Tables, rows: np.ndarray, replica_waits: bool, now: float) -> float:
    """A replica of ours goes before them in their scheduler's queue, so room made for it feeds nobody."""
    pods, wake = t.pods, np.inf
    for row in rows:
        if pods[row].yielded_at:
            pods[row].yielded_seconds += min(now - pods[row].yielded_at, tuning.YIELD_SECONDS)
            pods[row].yielded_at = 0
    for i, node in enumerate(t.nodes):
        node.kept_for_foreign, node.is_foreign_waiting, is_reclaiming = 0, False, False
        for row in rows:
            pod, fact = pods[row], pods[row].fact
            is_allowed = node.is_known and t.node_sets[fact.node_set, i]
            if not is_allowed or node.long_running_memory + fact.memory > node.memory:
                continue
            if fact.unschedulable:
                is_reclaiming |= node.floors + fact.request <= node.cpu
                node.is_foreign_waiting |= (
                    node.foreign_taken > 0 and node.long_running_cpu + fact.request <= node.cpu
                )
            until = max(pod.lifecycle.since, node.freed_at) + tuning.YIELD_SECONDS
            fits = node.bound + node.kept_for_foreign + fact.request <= node.cpu
            if fits and now < until and pod.yielded_seconds < tuning.MOST_YIELD_SECONDS:
                node.kept_for_foreign += fact.request
                wake, pod.yielded_at = min(wake, until), now
        node.is_foreign_waiting &= not replica_waits
        if is_reclaiming != node.is_reclaiming:
            node.is_reclaiming = is_reclaiming
            mark_due(node, now)
    return wake
