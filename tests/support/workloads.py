"""Small scenarios, written out by hand."""

import numpy as np

from trace_replay.simulator.node_model import Latencies
from trace_replay.workload import Nodes, Scenario, Workload, offsets

EXACT = Latencies(start=1, start_spread=0, resize=0.5, resize_spread=0)


def a_task(pods=1, request=1000, duration=10, demand=None, memory=1, after=(), min_pods=1):
    """`after` holds indices of tasks in the same job."""
    return {
        "pods": pods,
        "request": request,
        "duration": duration,
        "demand": demand or request,
        "memory": memory,
        "after": after,
        "min_pods": min_pods,
    }


def a_scenario(*jobs, nodes=1, cpu=4000, memory=1000, slots=110, window=100, names=None):
    """Each job is its arrival, then its tasks."""
    tasks, task_job, edges = [], [], []
    for job, (_, *own) in enumerate(jobs):
        first = len(tasks)
        edges += [(first + parent, first + i) for i, task in enumerate(own) for parent in task["after"]]
        tasks += own
        task_job += [job] * len(own)

    def column(name):
        return np.array([task[name] for task in tasks])

    workload = Workload(
        job_name=names or [f"job-{job}" for job in range(len(jobs))],
        job_arrival=np.array([job[0] for job in jobs], float),
        task_job=np.array(task_job),
        task_request=column("request"),
        task_memory=column("memory"),
        task_pods=offsets(column("pods")),
        edge_parent=np.array([parent for parent, _ in edges], np.int64),
        edge_child=np.array([child for _, child in edges], np.int64),
        pod_duration=np.repeat(column("duration"), column("pods")).astype(float),
        pod_demand=np.repeat(column("demand"), column("pods")).astype(float),
        window=window,
        task_min_pods=column("min_pods"),
    )
    return Scenario(workload, Nodes(*(np.full(nodes, size) for size in (cpu, memory, slots))), 1.0, 0)
