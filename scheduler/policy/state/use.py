"""Measured use, and from it what to expect of pods that are too young to have been measured."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import residents, restate_one

SATURATED = 0.95  # of a node's CPU


def note_use(t: Tables, rows: np.ndarray, use: np.ndarray, now: float) -> None:
    """Take one round of measurements. A pod that is not in it counts as unmeasured."""
    placed, _ = residents(t, np.arange(len(t.nodes)))
    _note_use(t, np.sort(placed), rows, use, now)  # sorted, so that memory is read in order


@kernel
def _note_use(t: Tables, placed: np.ndarray, rows: np.ndarray, use: np.ndarray, now: float) -> None:
    facts, pods, nodes, jobs, header = t.facts, t.pods, t.nodes, t.jobs, t.header[0]
    used, requested = np.zeros(len(jobs)), np.zeros(len(jobs))
    all_used = all_requested = 0.0
    before = np.empty(len(placed))
    for at, row in enumerate(placed):
        before[at], pods[row].use = pods[row].use, -1
    for i in range(len(rows)):
        fact, pod = facts[rows[i]], pods[rows[i]]
        if pod.stage != Stage.BOUND:
            continue
        node = nodes[pod.node]
        # On a saturated node, a pod that uses all of its share may want more.
        held_back = node.load >= SATURATED * node.cpu and use[i] >= 0.9 * fact.actual
        pod.use, pod.load = use[i], max(use[i], pod.load) if held_back else use[i]
        if fact.managed and fact.request > 0:
            used[pod.job] += pod.load
            requested[pod.job] += fact.request
            all_used, all_requested = all_used + pod.load, all_requested + fact.request
    header.measured = len(rows) > 0
    header.use_ratio = all_used / all_requested if all_requested else 1.0
    for job in range(len(jobs)):
        if requested[job]:
            jobs[job].use_ratio = used[job] / requested[job]
        elif not header.measured:
            jobs[job].use_ratio = -1
    for at, row in enumerate(placed):
        node = nodes[pods[row].node]
        if node.priced and abs(pods[row].use - before[at]) >= 1:
            node.due = min(node.due, now)
        restate_one(t, row, now)
