"""The figures by which one workload is compared with another."""

import numpy as np

from trace_replay.workload import Workload


def describe(workload: Workload) -> dict[str, str]:
    request = np.repeat(workload.task_request, workload.task_width)
    by_job = np.sort(workload.job_work)
    used = (workload.pod_demand * workload.pod_seconds).sum() / 1000
    return {
        "Jobs": f"{len(workload.job_name):,}",
        "Tasks": f"{len(workload.task_job):,}",
        "Pods": f"{len(workload.pod_duration):,}",
        "Arrival window": f"{workload.window:,.0f} s",
        "Cores requested in the window, mean": f"{workload.offered_cpu() / 1000:,.1f}",
        "Pods in a job: median, p90, p99": _spread(workload.job_pods),
        "Tasks in a job": _spread(np.bincount(workload.task_job)),
        "A pod's run time, s": _spread(workload.pod_seconds),
        "A job's longest chain, s": _spread(workload.job_length[workload.job_timed]),
        "Demand over request, %": _spread(100 * workload.pod_demand / request),
        "Requested core-seconds that are used": f"{used / by_job.sum():.0%}",
        "Core-seconds in the largest 1% of jobs": f"{by_job[-len(by_job) // 100 :].sum() / by_job.sum():.0%}",
    }


def _spread(values: np.ndarray) -> str:
    return " / ".join(f"{value:,.0f}" for value in np.quantile(values, [0.5, 0.9, 0.99]))
