"""Waiting pods of other schedulers, which take whatever room they see and know nothing of our plans."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Stage, Tables

YIELD_SECONDS = 2.0  # what their scheduler needs to notice room and bind
MOST_OFFERED_SECONDS = 10.0  # its longest backoff; a pod that leaves room for longer waits for something else
WORK_PER_TICK = 500_000  # pods times nodes; the newest pods stand for the rest


class Neighbours:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: dict[int, None] = {}
        self._marked = False

    def sync(self, rows: np.ndarray) -> None:
        t = self._ledger.t
        foreign = ~t.facts["managed"][rows]
        if not foreign.any():
            return
        rows = rows[foreign]
        waiting = (t.pods["stage"][rows] == Stage.QUEUED) & ~t.facts["held_back"][rows]
        for row in self._waiting.keys() & rows[~waiting].tolist():
            del self._waiting[row]
        self._waiting.update(dict.fromkeys(rows[waiting].tolist()))

    def mark(self, now: float) -> float:
        """Mark on each node what they may take from it. Returns when that next changes by itself."""
        if not (self._waiting or self._marked):
            return np.inf
        t = self._ledger.t
        self._marked = bool(self._waiting)
        most = max(32, WORK_PER_TICK // max(1, len(t.nodes)))
        rows = np.fromiter(reversed(self._waiting), np.int64, min(most, len(self._waiting)))
        return _mark(t, rows, self._ledger.allowed, now)


@kernel
def _mark(t: Tables, rows: np.ndarray, allowed: np.ndarray, now: float) -> float:
    facts, pods, nodes = t.facts, t.pods, t.nodes
    wake = np.inf
    for row in rows:
        pod = pods[row]
        if pod.offered_at:
            pod.offered, pod.offered_at = pod.offered + min(now - pod.offered_at, YIELD_SECONDS), 0
    for i in range(len(nodes)):
        node = nodes[i]
        node.contested, node.coveted, reclaim = 0, False, False
        for row in rows:
            fact, pod = facts[row], pods[row]
            if not (
                node.schedulable
                and allowed[fact.placement, i]
                and node.lasting_memory + fact.memory <= node.memory
            ):
                continue
            if fact.unschedulable:
                reclaim |= node.floors + fact.request <= node.cpu
                node.coveted |= node.fed > 0 and node.lasting_cpu + fact.request <= node.cpu
            until = max(pod.since, node.freed_at) + YIELD_SECONDS
            if (
                now < until
                and pod.offered < MOST_OFFERED_SECONDS
                and node.bound + node.contested + fact.request <= node.cpu
            ):
                node.contested += fact.request
                wake, pod.offered_at = min(wake, until), now
        if reclaim != node.reclaim:
            node.reclaim, node.due = reclaim, min(node.due, now)
    return wake
