"""What a workload asks of CPU, memory and pod slots: at the least, at its peak, and while pods wait."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from trace_replay.results.measure import spans
from trace_replay.results.summary import Case
from trace_replay.run import Run
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.workload import Floats, Nodes, Scenario, Workload, offsets

NAMES = ("cpu", "memory", "pods")
MOMENTS = 1000  # at which a level is read
TIMES, LATER_TIMES, SIZES = 96, 32, 64  # the bound's grid: while jobs arrive, after that, and of jobs' work


def cpu_seconds(workload: Workload) -> tuple[float, float, float]:
    """Requested, used, and requested by fixed pods."""
    seconds = workload.pod_seconds
    requested = workload.task_total(seconds) * workload.task_request
    return requested.sum(), float(seconds @ workload.pod_demand), requested[workload.terms["fixed"]].sum()


def extremes(cases: Sequence[Case], latencies: Latencies, allowed: float) -> tuple[int, str, int]:
    """The least nodes for any scheduler, the resource that decides it, and the nodes for peak requests."""
    budget = allowed * sum(len(case.unlimited.completion) for case in cases)
    capacity = np.cumsum(_capacity(cases[0].scenario.nodes), axis=1)
    bounds, peak = [], 1
    for case in cases:
        workload = case.scenario.workload
        # Of the services, only a fixed one is sure of its CPU.
        sure = np.minimum(
            workload.pod_demand, _of_pods(workload, workload.task_request * workload.terms["fixed"])
        )
        cpu = np.where(np.isinf(workload.pod_duration), sure, workload.pod_demand)
        bounds.append([_Bound(case, need, budget) for need in _needs(workload, cpu)])
        run = run_unlimited(workload, latencies)
        moments = np.sort(run.created)[:: -(-len(run.created) // MOMENTS)]
        asked = np.maximum(_of_pods(workload, workload.task_request), workload.pod_demand)
        for need, sums in zip(_needs(workload, asked), capacity, strict=True):
            peak = max(
                peak, int(np.searchsorted(sums, _level(run.created, run.ended, need, moments).max())) + 1
            )

    def fewest(sums: Floats, of_seeds: Sequence[_Bound]) -> int:
        return 1 + bisect_left(
            sums, True, key=lambda size: sum(one.delay(size) for one in of_seeds) <= budget
        )

    least = list(map(fewest, capacity, zip(*bounds, strict=True)))
    return max(least), NAMES[int(np.argmax(least))], peak


def fullness(scenario: Scenario, run: Run, resizes: bool, alpha: float) -> Floats:
    """The part of each resource that is taken while pods wait, or at its peak if none does.

    A policy that resizes hands out all CPU anyway, so for it CPU is taken by use or by floors.
    """
    workload, waits = scenario.workload, np.cumsum(run.bound - run.created)
    if contended := waits[-1] > 1e-6 * len(waits):
        places = (np.arange(MOMENTS) + 0.5) / MOMENTS * waits[-1]
        pods = np.searchsorted(waits, places)
        moments = run.bound[pods] - (waits[pods] - places)
    else:
        moments = np.sort(run.started)[:: -(-len(waits) // MOMENTS)]
    floors = _of_pods(workload, workload.task_request * np.where(workload.terms["fixed"], 1, alpha))
    levels = np.array([_level(run.bound, run.ended, need, moments) for need in _needs(workload, floors)])
    if not resizes:
        shares, until = spans(run.shares, run.ended)
        levels[0] = _level(shares.time, until, shares.share, moments)
    levels[0] = np.maximum(levels[0], _level(run.started, run.ended, workload.pod_demand, moments))
    parts = np.minimum(levels / _capacity(scenario.nodes).sum(axis=1)[:, None], 1)
    return parts.mean(axis=1) if contended else parts.max(axis=1)


class _Bound:
    """The least delay with which one resource can serve a workload, were it one pool without fragments.

    Take the jobs that arrive after s and would end by t. What the pool cannot do for them between s and t
    leaves some of them late at t: at the fewest, the largest. Late jobs, summed over time, are the delay.
    """

    def __init__(self, case: Case, need: Floats, budget: float) -> None:
        workload, timed = case.scenario.workload, case.scenario.workload.job_timed
        self._services = float(need[np.isinf(workload.pod_duration)].sum())
        work = np.add.reduceat(need * workload.pod_seconds, offsets(workload.job_pods)[:-1])[timed]
        arrival = workload.job_arrival[timed]
        due = arrival + case.unlimited.completion
        horizon = max(workload.window, float(np.median(due)))
        later = np.geomspace(horizon, max(due.max(), horizon) + budget, LATER_TIMES)
        self._times = np.concatenate([np.linspace(0, horizon, TIMES, endpoint=False), later])
        self._sizes = np.geomspace(1, 1e-6, SIZES) * max(work.max(), 1)
        size = np.searchsorted(-self._sizes, -work, side="right") - 1
        start, end = (
            np.searchsorted(self._times, arrival, side="right") - 1,
            np.searchsorted(self._times, due),
        )
        table = np.zeros((TIMES + LATER_TIMES, TIMES + LATER_TIMES + 1, SIZES))
        np.add.at(table, (start, end, size), work)
        self._work = table[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)[:, :-2]  # by s, t and size
        self._larger = self._work.cumsum(axis=2) - self._work

    def delay(self, capacity: float) -> float:
        if capacity < self._services:
            return np.inf
        served = capacity * np.maximum(self._times[None, 1:] - self._times[:, None], 0)
        left = (self._work.sum(axis=2) - served)[..., None]
        late = (np.clip(left - self._larger, 0, self._work) / self._sizes).sum(axis=2)
        return float(np.ceil(late.max(axis=0) - 1e-9) @ np.diff(self._times))


def _capacity(nodes: Nodes) -> Floats:
    return np.array([nodes.cpu, nodes.memory, nodes.pods], np.float64)


def _of_pods(workload: Workload, of_tasks: np.ndarray) -> Floats:
    return np.repeat(of_tasks, workload.task_width).astype(np.float64)


def _needs(workload: Workload, cpu: Floats) -> tuple[Floats, Floats, Floats]:
    return cpu, _of_pods(workload, workload.task_memory), np.ones(len(cpu))


def _level(start: Floats, end: Floats, level: np.ndarray, moments: Floats) -> Floats:
    """At each moment, in order of time, the sum of the levels that have started and not ended."""
    moments = np.sort(moments)
    rise, fall = (
        np.bincount(np.searchsorted(moments, times), level, len(moments) + 1) for times in (start, end)
    )
    return np.cumsum(rise - fall)[:-1]
