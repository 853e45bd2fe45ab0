"""Chooses which differences between a solution and the present shares are worth a resize."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.facts import Cause
from scheduler.policy.state import lifecycle, resize
from scheduler.policy.state.rows import NO_QUOTA, PodRow, Resize, Stage, Tables
from scheduler.policy.state.totals import headroom_of, is_crowded, mark_due


@inner
def expected_share(pod: PodRow) -> int:
    """What the pod will hold if nothing more is sent."""
    if pod.lifecycle.stage < Stage.BINDING:
        return pod.lifecycle.share
    return pod.resizing.sent if pod.resizing.state == Resize.SENT else pod.fact.spec


@inner
def ceiling_of(t: Tables, pod: PodRow) -> int:
    """CPU above a request would keep another scheduler's pod waiting, or use up the tenant's quota."""
    fact = pod.fact
    is_capped = t.nodes[pod.lifecycle.node].is_reclaiming or t.namespaces[fact.namespace].quota != NO_QUOTA
    return min(fact.ceiling, fact.request) if is_capped else fact.ceiling


@kernel
def choose_resizes(
    t: Tables,
    nodes: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray,
    shares: np.ndarray,
    min_step: float,
    now: float,
) -> None:
    """Grow a pod only by a real step, and shrink as few pods as will pay for it."""
    surplus = np.zeros(len(rows), np.int64)
    for n in range(len(nodes)):
        node, shortfall = t.nodes[nodes[n]], -int(capacity[n])
        node.is_priced = is_crowded(node)
        for at in range(offsets[n], offsets[n + 1]):
            pod = t.pods[rows[at]]
            if pod.fact.id != ids[at] or pod.lifecycle.node != nodes[n]:
                continue
            shares[at] += pod.fact.unresizable
            if pod.lifecycle.stage == Stage.PLANNED:
                lifecycle.replan(t, rows[at], nodes[n], shares[at], now)
            holding = expected_share(pod)
            if pod.lifecycle.stage == Stage.BOUND:
                holding = _grow_or_reclaim(t, rows[at], shares[at], min_step, now)
                surplus[at] = holding - shares[at]
            shortfall += holding - pod.fact.unresizable
        cause = Cause.EXCESS if node.committed > node.cpu else Cause.CONTENTION
        would_feed_foreign = node.is_foreign_waiting and node.is_priced and cause != Cause.EXCESS
        if shortfall <= tuning.HEADROOM_SLACK_PART * headroom_of(node) or would_feed_foreign:
            continue
        while shortfall > 0:
            largest = offsets[n]
            for at in range(offsets[n], offsets[n + 1]):
                largest = at if surplus[at] > surplus[largest] else largest
            if surplus[largest] <= 0:
                break
            resize.want(t, rows[largest], shares[largest], cause, now)
            shortfall, surplus[largest] = shortfall - surplus[largest], 0


@inner
def _grow_or_reclaim(t: Tables, row: int, share: int, min_step: float, now: float) -> int:
    """Returns what the pod then holds."""
    pod = t.pods[row]
    fact, node, holding = pod.fact, t.nodes[pod.lifecycle.node], expected_share(pod)
    if pod.resizing.cause != Cause.REVERT and pod.resizing.largest_sent == 0:
        resize.cancel(pod)
    elif pod.resizing.state != Resize.SENT and pod.resizing.target > holding:
        # An unanswered grow counts until another write settles it, and that write must need no room.
        resize.want(t, row, holding, Cause.ROOM, now)
    if holding > ceiling_of(t, pod):
        resize.want(t, row, share, Cause.RECLAIM, now)
        return share
    is_owed = holding < (fact.floor if node.is_priced else fact.request)
    step = min(min_step * (fact.request - fact.unresizable), tuning.WORTHWHILE_NODE_PART * node.cpu)
    is_worthwhile = share - holding >= max(1, step)
    if share > holding and (is_owed or (is_worthwhile and now >= pod.resizing.grow_at)):
        resize.want(t, row, share, Cause.ROOM, now)
        return share
    if is_worthwhile:
        mark_due(node, pod.resizing.grow_at)
    return holding
