"""Turns the nodes that have changed into a batch of problems, and takes its solutions back."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from allocator.curves import CurveTable
from allocator.problems import Problems, Solutions
from allocator.rounding import whole_shares
from scheduler.policy import tuning
from scheduler.policy.facts import Cause
from scheduler.policy.settings import Settings
from scheduler.policy.shares.prices import weights
from scheduler.policy.shares.targets import ceiling_of, choose_resizes, expected_share
from scheduler.policy.shares.use import heed_use
from scheduler.policy.state import resize
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import PodRow, Stage, Tables
from scheduler.policy.state.totals import headroom_of, is_crowded, mark_due, residents


class Batch(NamedTuple):
    """One problem for each node, over its elastic pods, in millicores and without what cannot be resized."""

    problems: Problems
    start: np.ndarray  # each pod's present share
    price: np.ndarray  # each node's last, or 0
    nodes: np.ndarray
    rows: np.ndarray
    pod_ids: np.ndarray


class Batcher:
    def __init__(self, ledger: Ledger, settings: Settings, curves: CurveTable) -> None:
        self._ledger, self._settings, self._curves = ledger, settings, curves
        self._solving = False
        self._refreshed_at, self._refreshed_changes = -np.inf, 0

    def next_batch(self, most_pods: int, now: float) -> tuple[Batch | None, float]:
        """The problems of the nodes that are due, and when the next are."""
        if self._solving:
            return None, np.inf
        t, settings, refresh_at = self._ledger.t, self._settings, self._refresh(now)
        # Most of a batch's pods keep their shares, so a solver that prefers large batches gets them.
        backlog = int(tuning.BACKLOG_SECONDS * settings.resizes_per_second)
        backlog = max(tuning.LEAST_BACKLOG_PODS * most_pods // tuning.BATCH_PODS, backlog)
        nodes, wake = _take_due(t, settings.solve_interval_seconds, most_pods, backlog, now)
        if len(nodes):
            nodes, offsets, capacity, price, rows, ids, curve, columns, has_settled = _gather(t, nodes)
            wake = now if has_settled else wake
        if not len(nodes):
            return None, min(wake, refresh_at)
        request, floor, ceiling, shape, start = columns
        weight = weights(t, rows)
        heed_use(t, nodes, offsets, rows, weight, columns, capacity)
        problems = Problems(
            capacity=capacity,
            offsets=offsets,
            request=request,
            floor=floor,
            ceiling=ceiling,
            weight=weight,
            shape=shape,
            curve=curve,
            table=self._curves,
        )
        self._solving = True
        return Batch(problems, start, price, nodes, rows, ids), min(wake, refresh_at)

    def accept(self, batch: Batch, solutions: Solutions | None, now: float) -> None:
        t, problems, self._solving = self._ledger.t, batch.problems, False
        if solutions is None or not np.isfinite(solutions.shares).all():
            _mark_all_due(t, batch.nodes, now)
            return
        nodes, shares = t.nodes.view(), whole_shares(problems, solutions.shares)
        nodes["price"][batch.nodes], nodes["utility"][batch.nodes] = solutions.price, solutions.utility
        solved = (batch.nodes, problems.offsets, problems.capacity, batch.rows, batch.pod_ids, shares)
        choose_resizes(t, *solved, self._settings.min_step, now)

    def _refresh(self, now: float) -> float:
        """Now and then, solve all crowded nodes if anything has changed. Returns when that is next due."""
        t, changes = self._ledger.t, self._ledger.header.changes
        if changes != self._refreshed_changes:
            if now < self._refreshed_at + tuning.REFRESH_SECONDS:
                return self._refreshed_at + tuning.REFRESH_SECONDS
            _mark_all_due(t, np.flatnonzero(t.nodes.view()["is_priced"]), now)
            self._refreshed_at, self._refreshed_changes = now, changes
        return np.inf


@kernel
def _mark_all_due(t: Tables, nodes: np.ndarray, now: float) -> None:
    for node in nodes:
        mark_due(t.nodes[node], now)


@kernel
def _take_due(
    t: Tables, interval: float, most_pods: int, backlog: int, now: float
) -> tuple[np.ndarray, float]:
    """Nodes where a pod waits come first, then those over capacity, then those longest unsolved."""
    nodes, due = t.nodes, np.empty(len(t.nodes), np.int64)
    count, pods, wake, oldest = 0, 0, np.inf, now
    for node in nodes:
        if node.is_known and node.due <= now:
            oldest = min(oldest, max(node.solved_at, now - tuning.REFRESH_SECONDS))
    for turn in range(4):
        for i in range(len(nodes)):
            node = nodes[i]
            if not node.is_known or node.due == np.inf:
                continue
            over = node.committed > node.cpu and node.due > node.solved_at
            at = node.due if over else max(node.due, node.solved_at + interval)
            if not (node.promised > 0, over, node.solved_at <= (oldest + now) / 2, True)[turn]:
                continue
            if turn and t.header[0].backlog > backlog:
                wake = min(wake, now + max(interval, tuning.LEAST_WAKE_SECONDS))
            elif at > now or pods > (min(most_pods, backlog) if turn else most_pods):
                wake = min(wake, max(at, now))
            else:
                node.due, node.solved_at = np.inf, now
                due[count], count, pods = i, count + 1, pods + node.pods
    return due[:count], wake


@kernel
def _gather(t: Tables, due: np.ndarray) -> tuple:
    """Build the problems. A node that leaves nothing to choose is settled here, without a solve."""
    due = due[: _drop_settled(t, due)]
    present, edges = residents(t, due)
    nodes, offsets = np.zeros((2, len(due) + 1), np.int64)
    capacity, price = np.empty((2, len(due)))
    rows, ids, curve = np.empty((3, len(present)), np.int64)
    columns, count, has_settled = np.empty((5, len(present))), 0, False
    for turn, i in enumerate(due):
        node = t.nodes[i]
        start = end = offsets[count]
        room, floors, has_choice = node.cpu, 0, is_crowded(node)
        for row in present[edges[turn] : edges[turn + 1]]:
            pod = t.pods[row]
            if not pod.counted.is_elastic:
                room -= pod.counted.floor
                continue
            (floor, ceiling), fact, fixed = _bounds(t, pod), pod.fact, pod.fact.unresizable
            rows[end], ids[end], curve[end] = row, fact.id, fact.curve
            columns[0, end], columns[1, end] = fact.request - fixed, floor - fixed
            columns[2, end], columns[3, end] = ceiling - fixed, fact.shape
            columns[4, end] = min(max(expected_share(pod), floor), ceiling) - fixed
            room, floors, end = room - fixed, floors + floor - fixed, end + 1
            has_choice |= floor < ceiling
        if not is_crowded(node):
            node.is_priced, node.price = False, 0.0
        if end > start and has_choice:
            nodes[count], offsets[count + 1], price[count] = i, end, node.price
            capacity[count], count = max(floors, room - headroom_of(node)), count + 1
            continue
        node.utility = np.nan
        for row in rows[start:end]:
            pod = t.pods[row]
            share, is_bound = pod.counted.wanted, pod.lifecycle.stage == Stage.BOUND
            if is_bound and (pod.resizing.target > 0 or share != expected_share(pod)):
                resize.want(
                    t, row, share, Cause.ROOM if share > pod.fact.spec else Cause.RECLAIM, node.solved_at
                )
                has_settled = True
    end = offsets[count]
    of_nodes = (nodes[:count], offsets[: count + 1], capacity[:count], price[:count])
    return of_nodes + (rows[:end], ids[:end], curve[:end], columns[:, :end], has_settled)  # noqa: RUF005


@inner
def _drop_settled(t: Tables, due: np.ndarray) -> int:
    """Most nodes have room for all requests, and pods that hold just those. Their pods need not be read."""
    count = 0
    for i in due:
        node = t.nodes[i]
        if is_crowded(node) or node.unsettled:
            due[count], count = i, count + 1
        else:
            node.is_priced, node.price, node.utility = False, 0.0, np.nan
    return count


@inner
def _bounds(t: Tables, pod: PodRow) -> tuple[int, int]:
    """Where the requests fit, they are the floors."""
    floor = pod.counted.floor if is_crowded(t.nodes[pod.lifecycle.node]) else pod.counted.wanted
    return floor, max(floor, ceiling_of(t, pod))
