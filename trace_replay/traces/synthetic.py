"""A generated workload with the shape of Alibaba's batch trace.

The constants are rounded fits to half an hour of cluster-trace-v2018; docs/benchmarks.md compares them.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from trace_replay.traces.readers.alibaba.formats import LEAST_DEMAND, MACHINE_CPU, MACHINE_MEMORY
from trace_replay.workload import Floats, Ints, Trace, Workload, offsets

PODS = 30_000
WINDOW = 600.0
LONGEST_TASK = 600.0  # seconds; the trace has a few of hours, which only lengthen a replay

TASKS_PER_JOB = 0.7, 1.0  # each such pair is the mean and deviation of a logarithm
LONE_TASKS = 0.64  # the fraction of tasks that have one pod
WIDTH = 2.9, 2.0  # of the others
LONE_RUN_TIME, WIDE_RUN_TIME = (0.5, 1.8), (2.7, 1.6)
USE = 6.3, 0.6  # millicores, for a task of median run time; what it requests matters little
USE_BY_RUN_TIME = -0.17  # long tasks idle more
SIBLING_SPREAD = 0.2  # between the pods of one task, in run time and in use
REQUESTS = {100: 0.03, 500: 0.48, 1000: 0.485, 2000: 0.005}
MEMORY_AT_ONE_CORE, MEMORY_SPREAD = 0.0036 * MACHINE_MEMORY, 0.35
HAS_PARENT, HAS_ANOTHER_PARENT = 0.8, 0.27


def generate(seed: int = 0, pods: int = PODS) -> Trace:
    """About that many pods, with no job above a tenth of them, so that no single job decides a replay."""
    rng = np.random.default_rng(seed)
    task_job, width, request = _tasks(rng, jobs=pods // 4 + 100)
    job_pods = np.bincount(task_job, width)
    kept = job_pods <= max(pods // 10, 20)
    kept &= np.cumsum(job_pods * kept) - job_pods < pods
    tasks = kept[task_job]
    task_job, width, request = (np.cumsum(kept) - 1)[task_job[tasks]], width[tasks], request[tasks]

    mean, deviation = np.where(width[:, None] == 1, LONE_RUN_TIME, WIDE_RUN_TIME).T
    log_time = np.clip(mean + deviation * _alike_within_jobs(rng, task_job, 0.5), 0, np.log(LONGEST_TASK))
    log_use = rng.normal(*USE, len(width)) + USE_BY_RUN_TIME * (log_time - WIDE_RUN_TIME[0])
    memory = MEMORY_AT_ONE_CORE * np.sqrt(request / 1000) * rng.lognormal(0, MEMORY_SPREAD, len(width))
    edge_parent, edge_child = _edges(rng, task_job)
    workload = Workload(
        job_name=[f"job-{job}" for job in range(kept.sum())],
        job_arrival=np.sort(rng.uniform(0, WINDOW, kept.sum())).round(1),
        task_job=task_job,
        task_request=request,
        task_memory=memory.astype(np.int64),
        task_pods=offsets(width),
        edge_parent=edge_parent,
        edge_child=edge_child,
        pod_duration=np.maximum(rng.lognormal(np.repeat(log_time, width), SIBLING_SPREAD).round(), 1),
        pod_demand=np.maximum(rng.lognormal(np.repeat(log_use, width), SIBLING_SPREAD).round(), LEAST_DEMAND),
        window=WINDOW,
        notes=[
            f"Synthetic workload (seed {seed}), not real data: drawn from distributions fitted to Alibaba's "
            "batch trace, with no job above a tenth of the pods "
            f"and tasks of at most about {LONGEST_TASK:.0f} s."
        ],
    )
    return Trace(workload, np.array([MACHINE_CPU]), np.array([MACHINE_MEMORY]))


def job_sizes(jobs: int, seed: int = 0) -> Floats:
    """The cores that each of so many jobs requests in all, with the heavy tail uncut."""
    task_job, width, request = _tasks(np.random.default_rng(seed), jobs)
    return np.bincount(task_job, width * request) / 1000


def _tasks(rng: np.random.Generator, jobs: int) -> tuple[Ints, Ints, Ints]:
    task_job = np.repeat(np.arange(jobs), np.ceil(rng.lognormal(*TASKS_PER_JOB, jobs)).astype(np.int64))
    rank = (ndtr(_alike_within_jobs(rng, task_job, 0.3)) - LONE_TASKS) / (1 - LONE_TASKS)
    wide = np.exp(WIDTH[0] + WIDTH[1] * ndtri(rank.clip(1e-9, 0.9998))) + 1
    width = np.where(rank > 0, np.ceil(wide), 1).astype(np.int64)
    return task_job, width, rng.choice(list(REQUESTS), len(task_job), p=list(REQUESTS.values()))


def _alike_within_jobs(rng: np.random.Generator, task_job: Ints, correlation: float) -> Floats:
    """A standard normal number for each task."""
    shared = rng.standard_normal(task_job[-1] + 1)[task_job]
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.standard_normal(len(task_job))


def _edges(rng: np.random.Generator, task_job: Ints) -> tuple[Ints, Ints]:
    """Most tasks wait for the one before; some join several."""
    tasks = np.arange(len(task_job))
    earlier = tasks - np.searchsorted(task_job, task_job)
    parents = rng.geometric(1 - HAS_ANOTHER_PARENT, len(tasks)) * (rng.random(len(tasks)) < HAS_PARENT)
    parents = np.minimum(parents, earlier)
    child = np.repeat(tasks, parents)
    return child - 1 - (np.arange(len(child)) - offsets(parents)[child]), child
