"""Measured use, and from it what to expect of pods that are too young to have been measured."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy import tuning
from scheduler.policy.state.prefetching import AHEAD, prefetch
from scheduler.policy.state.rows import UNMEASURED, Stage, Tables
from scheduler.policy.state.totals import mark_due, residents, update_totals


def note_use(t: Tables, rows: np.ndarray, use: np.ndarray, now: float) -> None:
    """Take one round of measurements. A pod that is not in it counts as unmeasured."""
    placed, _ = residents(t, np.arange(len(t.nodes)))
    _note_use(t, np.sort(placed), rows, use, now)  # sorted, so that memory is read in order


@kernel
def _note_use(t: Tables, placed: np.ndarray, rows: np.ndarray, use: np.ndarray, now: float) -> None:
    pods, nodes, jobs, header = t.pods, t.nodes, t.jobs, t.header[0]
    (used, requested), before = np.empty((2, len(jobs))), np.empty(len(placed))
    all_used = all_requested = 0.0
    for at, row in enumerate(placed):
        before[at], pods[row].measured_use = pods[row].measured_use, UNMEASURED
        used[pods[row].job] = requested[pods[row].job] = 0  # the jobs that only wait are not looked at
    for i in range(len(rows)):
        pod = pods[rows[i]]
        if pod.lifecycle.stage != Stage.BOUND:
            continue
        fact, node = pod.fact, nodes[pod.lifecycle.node]
        is_saturated = node.expected_use >= tuning.SATURATED_PART * node.cpu
        is_throttled = is_saturated and use[i] >= tuning.BUSY_PART * fact.actual
        pod.measured_use, pod.expected_use = use[i], max(use[i], pod.expected_use) if is_throttled else use[i]
        if fact.managed and fact.request > 0:
            used[pod.job] += pod.expected_use
            requested[pod.job] += fact.request
            all_used, all_requested = all_used + pod.expected_use, all_requested + fact.request
    ratio = all_used / all_requested if all_requested else 1.0
    header.news += header.is_measured != (len(rows) > 0) or abs(ratio - header.use_ratio) * all_requested >= 1
    for job in range(len(jobs) if header.is_measured and not len(rows) else 0):
        jobs[job].use_ratio = UNMEASURED
    header.is_measured, header.use_ratio = len(rows) > 0, ratio
    for at, row in enumerate(placed):
        prefetch(pods, placed[min(at + AHEAD, len(placed) - 1)])
        node, job = nodes[pods[row].lifecycle.node], pods[row].job
        if requested[job]:
            jobs[job].use_ratio = used[job] / requested[job]
        if node.is_priced and abs(pods[row].measured_use - before[at]) >= 1:
            mark_due(node, now)
        update_totals(t, row, now)
