"""What is replayed: jobs, their tasks, the tasks' pods, and the nodes that they run on."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Workload:
    """Jobs in order of arrival. A job's tasks are adjacent, and so are a task's pods.

    A task's pods are created when its job has arrived and all pods of its parents have ended.
    """

    job_name: list[str]
    job_arrival: Floats  # seconds after the window opens
    task_job: Ints
    task_request: Ints  # millicores for each pod
    task_memory: Ints  # MiB for each pod
    task_pods: Ints  # task t owns the pods task_pods[t]:task_pods[t + 1]
    edge_parent: Ints  # edge e: the task edge_child[e] waits for the task edge_parent[e]
    edge_child: Ints
    pod_duration: Floats  # seconds that the pod runs when its demand is met
    pod_demand: Floats  # millicores that it uses when nothing holds it back; above 0
    window: float  # seconds over which jobs arrive
    notes: list[str] = field(default_factory=list)  # the source, and what was left out, scaled or assumed


@dataclass(frozen=True)
class Nodes:
    cpu: Ints  # millicores
    memory: Ints  # MiB
    pods: Ints  # the most pods that each holds


@dataclass(frozen=True)
class Scenario:
    workload: Workload
    nodes: Nodes
    load: float  # as achieved
    seed: int
