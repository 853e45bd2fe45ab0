"""Turns changed nodes into a batch of problems, and the solutions into the resizes that are worth making."""

from dataclasses import dataclass

import numpy as np

from allocator.compiled import kernel
from allocator.curves import best_response
from allocator.problems import Problems
from allocator.rounding import whole_shares
from allocator.solvers import Solutions
from scheduler.policy.facts import Cause
from scheduler.policy.settings import Settings
from scheduler.policy.shares.targets import ceiling_of, choose_resizes, expected_share, want
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import headroom_of, residents, restate

PODS_PER_BATCH = 8192  # filter calls wait while a batch is built
REFRESH_SECONDS = 15.0  # a pod's weight also moves with its job's pods on other nodes
IDLE = 0.1  # of its request; a pod that uses less goes to its floor on a crowded node


@dataclass(frozen=True)
class Batch:
    """One problem for each node, over its elastic pods, in millicores and without their rigid parts."""

    problems: Problems
    start: np.ndarray
    nodes: np.ndarray
    rows: np.ndarray
    pod_ids: np.ndarray


class Division:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._solving = False
        # Resizes beyond a few seconds of the write budget would be stale before they were sent.
        self._backlog_limit = max(PODS_PER_BATCH // 4, int(5 * settings.resizes_per_second))
        self._refreshed_at, self._refreshed_changes = -np.inf, 0

    def weights(self, rows: np.ndarray) -> np.ndarray:
        return _weights(self._ledger.t, rows)

    def price_newcomers(self, rows: np.ndarray, now: float) -> None:
        """Give pods just planned on crowded nodes the share that they would buy at the last price."""
        t = self._ledger.t
        rows = _priced(t, rows)
        if len(rows):
            share = self.best_shares(rows, t.nodes["price"][t.pods["node"][rows]])
            t.pods["target"][rows] = np.minimum(share, t.facts["spec"][rows])
            restate(t, rows, now)

    def best_shares(self, rows: np.ndarray, prices: np.ndarray) -> np.ndarray:
        facts = self._ledger.t.facts[rows]
        rigid = facts["rigid"]
        request, floor, ceiling = (facts[name] - rigid for name in ("request", "floor", "ceiling"))
        share = best_response(
            facts["curve"], facts["shape"], self.weights(rows), request, floor, ceiling, prices
        )
        return share.astype(np.int64) + rigid

    def next_batch(self, now: float) -> tuple[Batch | None, float]:
        """The problems of the nodes that are due, and when the next are."""
        if self._solving:
            return None, np.inf
        t, settings = self._ledger.t, self._settings
        refresh_at = np.inf
        if t.header["changes"][0] != self._refreshed_changes:
            refresh_at = self._refreshed_at + REFRESH_SECONDS
            if now >= refresh_at:
                t.nodes["due"][t.nodes["priced"]] = now
                self._refreshed_at, self._refreshed_changes, refresh_at = now, t.header["changes"][0], np.inf
        nodes, wake = _due(t, settings.solve_interval_seconds, self._backlog_limit, now)
        if not len(nodes):
            return None, min(wake, refresh_at)
        nodes, offsets, capacity, rows, columns, settled = _gather(t, nodes)
        if settled:
            wake = now
        if not len(nodes):
            return None, min(wake, refresh_at)
        request, floor, ceiling, shape, start = columns
        problems = Problems(
            capacity=capacity,
            offsets=offsets,
            request=request,
            floor=floor,
            ceiling=ceiling,
            weight=self.weights(rows),
            shape=shape,
            curve=t.facts["curve"][rows],
        )
        self._solving = True
        return Batch(problems, start, nodes, rows, t.facts["id"][rows]), min(wake, refresh_at)

    def accept(self, batch: Batch, solutions: Solutions | None, now: float) -> None:
        t, problems, settings = self._ledger.t, batch.problems, self._settings
        self._solving = False
        if solutions is None or not np.isfinite(solutions.shares).all():
            t.nodes["due"][batch.nodes] = now
            return
        t.nodes["price"][batch.nodes] = solutions.price
        t.nodes["utility"][batch.nodes] = solutions.utility
        choose_resizes(
            t,
            batch.nodes,
            problems.offsets,
            problems.capacity,
            batch.rows,
            batch.pod_ids,
            whole_shares(problems, solutions.shares),
            settings.min_step,
            now,
        )


@kernel
def _weights(t: Tables, rows: np.ndarray) -> np.ndarray:
    """Weight is divided among namespaces, then among their jobs, then among a job's pods by request."""
    facts, pods, jobs, namespaces = t.facts, t.pods, t.jobs, t.namespaces
    total = np.zeros(len(namespaces))
    for job in jobs:
        if job.elastic_pods:
            total[job.namespace] += job.weight
    weights = np.empty(len(rows))
    for i in range(len(rows)):
        job = jobs[pods[rows[i]].job]
        of_job = namespaces[job.namespace].weight * job.weight / max(total[job.namespace], job.weight)
        weights[i] = of_job * facts[rows[i]].request / max(job.running + job.waiting, 1)
    return weights


@kernel
def _priced(t: Tables, rows: np.ndarray) -> np.ndarray:
    found = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        node = t.nodes[t.pods[row].node]
        if t.counted[row].elastic and node.priced and node.wanted > node.cpu:
            found[count], count = row, count + 1
    return found[:count]


@kernel
def _due(t: Tables, interval: float, backlog_limit: int, now: float) -> tuple[np.ndarray, float]:
    """Nodes where a pod waits come first, then those over capacity, then those longest unsolved."""
    nodes = t.nodes
    due = np.empty(len(nodes), np.int64)
    count, pods, wake, oldest = 0, 0, np.inf, now
    for node in nodes:
        if node.known and node.due <= now:
            oldest = min(oldest, max(node.solved_at, now - REFRESH_SECONDS))
    backlog = t.header[0].backlog
    for turn in range(4):
        for i in range(len(nodes)):
            node = nodes[i]
            if not node.known or node.due == np.inf:
                continue
            over = node.committed > node.cpu and node.due > node.solved_at
            at = node.due if over else max(node.due, node.solved_at + interval)
            if not (node.promised > 0, over, node.solved_at <= (oldest + now) / 2, True)[turn]:
                continue
            if turn and backlog > backlog_limit:
                wake = min(wake, now + max(interval, 0.1))
            elif at > now or pods > (PODS_PER_BATCH if turn == 0 else min(PODS_PER_BATCH, backlog_limit)):
                wake = min(wake, max(at, now))
            else:
                node.due, node.solved_at = np.inf, now
                due[count], count, pods = i, count + 1, pods + node.pods
    return due[:count], wake


@kernel
def _gather(
    t: Tables, due: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """Build the problems. A node that leaves nothing to choose is settled here, without a solve."""
    facts, pods, counts, namespaces = t.facts, t.pods, t.counted, t.namespaces
    present, edges = residents(t, due)
    nodes, offsets, capacity = (
        np.empty(len(due), np.int64),
        np.zeros(len(due) + 1, np.int64),
        np.empty(len(due)),
    )
    rows, columns = np.empty(len(present), np.int64), np.empty((5, len(present)))
    count, settled = 0, False
    for turn, i in enumerate(due):
        node = t.nodes[i]
        crowded = node.wanted > node.cpu
        start = end = offsets[count]
        room, floors, open_choice = node.cpu, 0, False
        for row in present[edges[turn] : edges[turn + 1]]:
            fact, pod, counted = facts[row], pods[row], counts[row]
            if counted.elastic:
                floor, ceiling = (
                    counted.floor if crowded else counted.wanted,
                    ceiling_of(fact, node, namespaces),
                )
                if crowded and 0 <= pod.use < min(IDLE * fact.request, 0.9 * fact.floor):
                    ceiling = floor
                ceiling = max(ceiling, floor)
                rows[end] = row
                columns[0, end] = fact.request - fact.rigid
                columns[1, end] = floor - fact.rigid
                columns[2, end] = ceiling - fact.rigid
                columns[3, end] = fact.shape
                columns[4, end] = min(max(expected_share(fact, pod), floor), ceiling) - fact.rigid
                room, floors, end = room - fact.rigid, floors + floor - fact.rigid, end + 1
                open_choice |= floor < ceiling
            else:
                room -= counted.floor
        if not crowded:
            node.priced, node.price = False, 0.0
        if end > start and (open_choice or crowded):
            nodes[count], offsets[count + 1] = i, end
            capacity[count] = max(floors, room - headroom_of(node))
            count += 1
            continue
        node.utility = np.nan
        for at in range(start, end):
            fact, pod = facts[rows[at]], pods[rows[at]]
            share = int(columns[1, at]) + fact.rigid
            if pod.stage == Stage.BOUND and (pod.target > 0 or share != expected_share(fact, pod)):
                want(t, rows[at], share, Cause.ROOM if share > fact.spec else Cause.RECLAIM, node.solved_at)
                settled = True
    end = offsets[count]
    return nodes[:count], offsets[: count + 1], capacity[:count], rows[:end], columns[:, :end], settled
