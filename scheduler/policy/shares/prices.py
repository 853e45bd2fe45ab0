"""What CPU is worth to a pod: its weight, and what it would buy at a node's last price."""

import numpy as np

from allocator.compiled import kernel
from allocator.curves import CurveTable, best_response, value
from scheduler.policy import tuning
from scheduler.policy.state import lifecycle
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import is_crowded


@kernel
def weights(t: Tables, rows: np.ndarray) -> np.ndarray:
    """Weight is divided among namespaces, then among their jobs, then among a job's pods by request.

    Waiting pods take the same part of every namespace's weight. Else one with more of them would lose
    twice: with fewer pods running, and each of them lighter.
    """
    total, running = np.zeros((2, len(t.namespaces)))
    for job in t.jobs:
        if job.elastic_pods:
            total[job.namespace] += job.weight
            running[job.namespace] += job.weight * job.running / max(job.running + job.waiting, 1)
    of_all = of_running = 0.0
    for i, namespace in enumerate(t.namespaces):
        if running[i]:
            of_all, of_running = (
                of_all + namespace.weight,
                of_running + namespace.weight * (running[i] / total[i]),
            )
    result = np.empty(len(rows))
    for i in range(len(rows)):
        fact, job = t.pods[rows[i]].fact, t.jobs[t.pods[rows[i]].job]
        own = fact.namespace
        evened = (of_running / of_all) / (running[own] / total[own]) if running[own] else 1.0
        of_job = t.namespaces[own].weight * job.weight / max(total[own], job.weight)
        result[i] = evened * of_job * fact.request / max(job.running + job.waiting, 1)
    return result


def price_newcomers(t: Tables, curves: CurveTable, rows: np.ndarray, now: float) -> None:
    """Give pods just planned on crowded nodes the share that they would buy at the last price."""
    rows, prices = _on_priced_nodes(t, rows)
    if len(rows):
        _set_shares(t, rows, _best_shares(t, curves, rows, prices), now)


def scores(t: Tables, curves: CurveTable, row: int, nodes: np.ndarray) -> np.ndarray:
    """The planned node scores highest; the others by the value that the pod adds at their prices."""
    pod, columns = t.pods[row], t.nodes.view()
    fact, prices = pod.fact, columns["price"][nodes]
    worth = -columns["expected_use"][nodes] / np.maximum(columns["cpu"][nodes], 1)
    if prices.min() < prices.max() and pod.counted.is_elastic:
        rows = np.full(len(prices), row)
        share = _best_shares(t, curves, rows, prices) - fact.unresizable
        curve, shape = np.full(len(rows), fact.curve), np.full(len(rows), fact.shape)
        utility = value(curve, shape, share / (fact.request - fact.unresizable), curves)
        worth = weights(t, rows[:1]) * utility - prices * share
    others = np.rint(tuning.BEST_OTHER_SCORE * (worth - worth.min()) / (np.ptp(worth) or 1))
    return np.where(nodes == pod.lifecycle.node, tuning.PLANNED_SCORE, others)


def _best_shares(t: Tables, curves: CurveTable, rows: np.ndarray, prices: np.ndarray) -> np.ndarray:
    facts = t.pods.view().take(rows)["fact"]
    request, floor, ceiling = (facts[name] - facts["unresizable"] for name in ("request", "floor", "ceiling"))
    share = best_response(
        facts["curve"], facts["shape"], weights(t, rows), request, floor, ceiling, prices, curves
    )
    return share.astype(np.int64) + facts["unresizable"]


@kernel
def _on_priced_nodes(t: Tables, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, prices, count = np.empty(len(rows), np.int64), np.empty(len(rows)), 0
    for row in rows:
        pod, node = t.pods[row], t.nodes[t.pods[row].lifecycle.node]
        if (
            pod.lifecycle.stage == Stage.PLANNED
            and pod.counted.is_elastic
            and node.is_priced
            and is_crowded(node)
        ):
            found[count], prices[count], count = row, node.price, count + 1
    return found[:count], prices[:count]


@kernel
def _set_shares(t: Tables, rows: np.ndarray, shares: np.ndarray, now: float) -> None:
    for i in range(len(rows)):
        lifecycle.replan(t, rows[i], t.pods[rows[i]].lifecycle.node, shares[i], now)
