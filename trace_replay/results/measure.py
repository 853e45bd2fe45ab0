"""Reduce a run's record of pods to figures for each job, which are small enough to send and to pool."""

from dataclasses import dataclass, replace

import numpy as np

from allocator import curves
from trace_replay.run import Run, Shares
from trace_replay.simulator.progress import pod_tasks
from trace_replay.workload import Floats, Ints, Scenario, Workload, offsets

TIMELINE_POINTS = 200
TIMELINE_WINDOWS = 2.5  # how far a timeline reaches, in arrival windows
NOTABLE_WAIT = 60.0  # seconds
UTILITY_SHAPE = 0.05  # of the log curve, which every pod is assumed to have


@dataclass(frozen=True)
class Timeline:
    """Means over the intervals that end at `time`."""

    time: Floats
    used: Floats  # of the cluster's CPU
    waiting: Floats  # pods


@dataclass(frozen=True)
class Measures:
    # An entry for each timed job.
    completion: Floats  # seconds from arrival to its last pod's end; NaN if unfinished
    wait: Floats  # the mean over its pods, from creation to binding
    utility: Floats
    pods: Ints

    makespan: float
    utilisation: float
    committed: float
    timeline: Timeline
    resizes: int
    running_resizes: int
    capacity_violations: int
    pods_failed: int
    pods_without_room: int  # of untimed jobs, which would not show as unfinished
    solve_gaps: Floats
    wall_seconds: float
    notes: list[str]


def measure(scenario: Scenario, run: Run) -> Measures:
    workload, capacity = scenario.workload, float(scenario.nodes.cpu.sum())
    pods = workload.job_pods
    first = offsets(pods)[:-1]
    request = workload.task_request[pod_tasks(workload)].astype(np.float64)
    last = float(np.fmax.reduce(run.ended, initial=np.nanmax(run.created)))
    window = np.array([0, max(workload.window, 1.0)])
    edges = np.linspace(0, window[1] * TIMELINE_WINDOWS, TIMELINE_POINTS + 1)
    run = replace(run, ended=np.where(np.isinf(workload.pod_duration), max(last, window[1]), run.ended))

    shares, until = spans(run.shares, run.ended)
    gain = _gain(shares.share / request[shares.pod]) * (until - shares.time)
    pod_utility = np.bincount(shares.pod, gain, len(request)) / np.maximum(run.ended - run.created, 1e-9)

    timed, untimed = workload.job_timed, np.repeat(~workload.job_timed, pods)
    waited_until = np.where(np.isnan(run.bound), last, run.bound)
    notes, longest = (
        run.notes,
        np.max(waited_until - run.created, where=untimed & ~np.isnan(run.bound), initial=0),
    )
    if longest > NOTABLE_WAIT:
        notes = [
            *notes,
            f"A service or an unfinished job waited {longest:,.0f} s for room, which no figure counts.",
        ]
    return Measures(
        completion=(np.maximum.reduceat(run.ended, first) - workload.job_arrival)[timed],
        wait=(np.add.reduceat(run.bound - run.created, first) / pods)[timed],
        utility=(np.add.reduceat(pod_utility * request, first) / np.add.reduceat(request, first))[timed],
        pods=pods[timed],
        makespan=last - float(workload.job_arrival[0]),
        utilisation=float(_mean_use(workload, run, window)[0] / capacity),
        committed=float(_mean_level(shares.time, until, shares.share / capacity, window)[0]),
        timeline=Timeline(
            edges[1:],
            used=_mean_use(workload, run, edges) / capacity,
            waiting=_mean_level(run.created, waited_until, np.ones(len(request)), edges),
        ),
        resizes=run.resizes,
        running_resizes=run.running_resizes,
        capacity_violations=run.capacity_violations,
        pods_failed=run.pods_failed,
        pods_without_room=int((np.isnan(run.bound) & untimed).sum()),
        solve_gaps=run.solve_gaps,
        wall_seconds=run.wall_seconds,
        notes=notes,
    )


def spans(shares: Shares, ended: Floats) -> tuple[Shares, Floats]:
    """The rows by pod and time, and when each share gave way to the next or to the pod's end."""
    order = np.lexsort((shares.time, shares.pod))
    shares = Shares._make(column[order] for column in shares)
    until = ended[shares.pod]
    followed = np.flatnonzero(shares.pod[1:] == shares.pod[:-1])
    until[followed] = shares.time[followed + 1]
    return shares, until


def _gain(fraction: Floats) -> Floats:
    """The value of holding a fraction of the request: 0 for none, 1 for all."""
    z = np.concatenate([[0.0, 1.0], fraction])
    value = curves.value(np.full(len(z), curves.LOG), np.full(len(z), UTILITY_SHAPE), z)
    return (value[2:] - value[0]) / (value[1] - value[0])


def _mean_use(workload: Workload, run: Run, edges: Floats) -> Floats:
    """Millicores in use between the edges. Without a record of it, each pod is taken to have run evenly."""
    if run.used:
        return np.diff(np.interp(edges, *np.transpose(run.used))) / np.diff(edges)
    pace = np.minimum(workload.pod_duration / np.maximum(run.ended - run.started, 1e-9), 1)
    return _mean_level(run.started, run.ended, pace * workload.pod_demand, edges)


def _mean_level(start: Floats, end: Floats, level: Floats, edges: Floats) -> Floats:
    """The mean, between evenly spaced edges, of a sum of levels that each last from a start to an end."""
    known = np.isfinite(start + end)
    bins, width = len(edges) - 1, edges[1]
    means = np.zeros(bins + 1)
    for time, change in ((start[known], level[known]), (end[known], -level[known])):
        position = np.clip(time / width, 0, bins)
        index = position.astype(np.int64)
        means += np.bincount(index, change, bins + 1).cumsum()
        means -= np.bincount(index, change * (position - index), bins + 1)
    return np.maximum(means[:bins], 0)
