"""Chooses which differences between a solution and the present shares are worth a resize."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.facts import Cause
from scheduler.policy.state.rows import NO_QUOTA, Resize, Stage, Tables
from scheduler.policy.state.totals import headroom_of, restate_one


@inner
def expected_share(fact: np.record, pod: np.record) -> int:
    """What the pod will hold if nothing more is sent."""
    if pod.stage < Stage.BINDING:
        return pod.target
    return pod.sent if pod.state == Resize.SENT else fact.spec


@inner
def ceiling_of(fact: np.record, node: np.record, namespaces: np.ndarray) -> int:
    """CPU above a request would keep another scheduler's pod waiting, or use up the tenant's quota."""
    if node.reclaim or namespaces[fact.namespace].quota != NO_QUOTA:
        return min(fact.ceiling, fact.request)
    return fact.ceiling


@inner
def want(t: Tables, row: int, share: int, cause: Cause, now: float) -> None:
    pod = t.pods[row]
    if pod.target == 0 or pod.cause != Cause.REVERT:
        pod.target, pod.cause = share, cause
        restate_one(t, row, now)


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
    facts, pods = t.facts, t.pods
    surplus = np.zeros(len(rows), np.int64)
    for n in range(len(nodes)):
        node = t.nodes[nodes[n]]
        crowded = node.priced = node.wanted > node.cpu
        shortfall = -int(capacity[n])
        for at in range(offsets[n], offsets[n + 1]):
            fact, pod = facts[rows[at]], pods[rows[at]]
            if pod.stage <= Stage.QUEUED or fact.id != ids[at] or pod.node != nodes[n]:
                continue
            share = shares[at] = shares[at] + fact.rigid
            if pod.stage == Stage.PLANNED:
                pod.target = min(share, fact.spec)
                restate_one(t, rows[at], now)
            holding = expected_share(fact, pod)
            if pod.stage == Stage.BOUND:
                if pod.cause != Cause.REVERT and pod.claim == 0:
                    pod.target = 0
                owed = holding < (fact.floor if crowded else fact.request)
                worth = share - holding >= max(1, min(min_step * (fact.request - fact.rigid), node.cpu / 10))
                if holding > ceiling_of(fact, node, t.namespaces):
                    want(t, rows[at], share, Cause.RECLAIM, now)
                    holding = share
                elif share > holding and (owed or (worth and now >= pod.grow_at)):
                    want(t, rows[at], share, Cause.ROOM, now)
                    holding = share
                elif worth:
                    node.due = min(node.due, pod.grow_at)
                surplus[at] = holding - share
            shortfall += holding - fact.rigid
        excess = node.committed > node.cpu
        # Headroom may run half empty before it is topped up.
        if shortfall <= headroom_of(node) // 2 or (node.coveted and not excess):
            continue
        while shortfall > 0:
            largest = offsets[n]
            for at in range(offsets[n], offsets[n + 1]):
                if surplus[at] > surplus[largest]:
                    largest = at
            if surplus[largest] <= 0:
                break
            want(t, rows[largest], shares[largest], Cause.EXCESS if excess else Cause.CONTENTION, now)
            shortfall, surplus[largest] = shortfall - surplus[largest], 0
