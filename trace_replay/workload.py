"""What is replayed: jobs, their tasks, the tasks' pods, and the nodes that they run on."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

ANY_MEMORY = 2**30  # MiB, for a node whose memory must not bind
# What a trace may say of a task beyond its size. Zero is each field's default.
TERMS = np.dtype(
    [
        ("delay", np.float64),  # seconds until it is submitted, from its job's arrival or its parents' end
        ("namespace", np.int64),  # an index of Workload.namespaces, the same for a whole job
        ("priority", np.int64),
        ("limit", np.int64),  # millicores, or 0 for none
        ("fixed", np.bool_),  # it is never resized
        ("untimed", np.bool_),  # it takes room, but its job has no completion time: a service, for one
    ]
)


def offsets(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def ranges(first: Ints, counts: Ints) -> Ints:
    """So many numbers from each `first`, one run after another."""
    numbers = np.repeat(first - offsets(counts)[:-1], counts)
    numbers += np.arange(len(numbers))
    return numbers


def earliest_starts(lengths: Floats, edge_parent: Ints, edge_child: Ints) -> Floats:
    """When each task starts if it waits only for its parents; infinite on or below a cycle."""
    waiting, fan_out = (np.bincount(ends, minlength=len(lengths)) for ends in (edge_child, edge_parent))
    by_parent, first = np.argsort(edge_parent, kind="stable"), offsets(fan_out)
    start, ready = np.zeros(len(lengths)), np.flatnonzero(waiting == 0)
    while len(ready):  # a level of every job at once
        edges = by_parent[ranges(first[ready], fan_out[ready])]
        parent, child = edge_parent[edges], edge_child[edges]
        np.maximum.at(start, child, start[parent] + lengths[parent])
        np.subtract.at(waiting, child, 1)
        ready = np.unique(child[waiting[child] == 0])
    return np.where(waiting == 0, start, np.inf)


@dataclass(frozen=True)
class Workload:
    """Jobs in order of arrival. A job's tasks are adjacent, and so are a task's pods.

    A task's pods are created when its job has arrived, all pods of its parents have ended, and its delay
    has passed.
    """

    job_name: list[str]
    job_arrival: Floats  # seconds after the window opens
    task_job: Ints
    task_request: Ints  # millicores for each pod
    task_memory: Ints  # MiB for each pod
    task_pods: Ints  # task t owns the pods task_pods[t]:task_pods[t + 1]
    edge_parent: Ints  # edge e: the task edge_child[e] waits for the task edge_parent[e]
    edge_child: Ints
    pod_duration: Floats  # seconds that the pod runs when its demand is met; infinite if it never ends
    pod_demand: Floats  # millicores that it uses when nothing holds it back; above 0
    window: float  # seconds over which jobs arrive
    notes: list[str] = field(default_factory=list)  # the source, and what was left out, scaled or assumed
    namespaces: tuple[str, ...] = ()  # none if the trace names none
    task_terms: np.ndarray | None = None  # of TERMS; read them as `terms`
    # A job's tasks with more than 1 are its gang: no pod of theirs starts until so many can.
    task_min_pods: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        if not len(self.task_min_pods):
            object.__setattr__(self, "task_min_pods", np.ones(len(self.task_job), np.int64))

    @cached_property
    def task_width(self) -> Ints:
        """How many pods each task has."""
        return np.diff(self.task_pods)

    @cached_property
    def terms(self) -> np.ndarray:
        return np.zeros(len(self.task_job), TERMS) if self.task_terms is None else self.task_terms

    @cached_property
    def job_timed(self) -> Mask:
        """Which jobs have a completion time. Only they are in the results."""
        return ~self._per_job(np.logical_or, self.terms["untimed"])

    @cached_property
    def job_namespace(self) -> Ints:
        return self._per_job(np.maximum, self.terms["namespace"])

    @cached_property
    def job_pods(self) -> Ints:
        """How many pods each job has."""
        return self._per_job(np.add, self.task_width)

    @cached_property
    def job_size(self) -> Floats:
        """The cores that each job's pods request in all."""
        return self._per_job(np.add, self.task_width * self.task_request) / 1000

    @cached_property
    def job_length(self) -> Floats:
        """Each job's longest chain of run times: its completion time if nothing ever held it up."""
        return self._per_job(np.maximum, self._task_start + self._task_length)

    @cached_property
    def job_work(self) -> Floats:
        """The core-seconds that each job requests."""
        return self._per_job(np.add, self.task_total(self.pod_seconds) * self.task_request) / 1000

    @property
    def pod_seconds(self) -> Floats:
        """Run times, where a pod that never ends counts for the window."""
        return np.where(np.isinf(self.pod_duration), self.window, self.pod_duration)

    def task_total(self, of_pods: Floats) -> Floats:
        return np.add.reduceat(of_pods, self.task_pods[:-1])

    def largest_pods(self) -> tuple[Ints, Ints]:
        """Each job's largest request for CPU, and for memory."""
        return self._per_job(np.maximum, self.task_request), self._per_job(np.maximum, self.task_memory)

    def offered_cpu(self) -> float:
        """Mean millicores requested in the window on an unlimited cluster. Load is this over capacity."""
        time_left = np.maximum(self.window - self.job_arrival[self.task_job] - self._task_start, 0)
        inside = np.minimum(self.pod_duration, np.repeat(time_left, self.task_width))
        return float((self.task_total(inside) * self.task_request).sum() / self.window)

    def select(self, jobs: Mask) -> "Workload":
        """The same workload with only the given jobs."""
        tasks = jobs[self.task_job]
        pods = np.repeat(tasks, self.task_width)
        edges = tasks[self.edge_child]
        task_index = np.cumsum(tasks) - 1
        return replace(
            self,
            job_name=[self.job_name[job] for job in np.flatnonzero(jobs)],
            job_arrival=self.job_arrival[jobs],
            task_job=(np.cumsum(jobs) - 1)[self.task_job[tasks]],
            task_request=self.task_request[tasks],
            task_memory=self.task_memory[tasks],
            task_min_pods=self.task_min_pods[tasks],
            task_pods=offsets(self.task_width[tasks]),
            edge_parent=task_index[self.edge_parent[edges]],
            edge_child=task_index[self.edge_child[edges]],
            pod_duration=self.pod_duration[pods],
            pod_demand=self.pod_demand[pods],
            task_terms=None if self.task_terms is None else self.task_terms[tasks],
        )

    def noting(self, *notes: str) -> "Workload":
        return replace(self, notes=[*self.notes, *notes])

    @cached_property
    def _task_length(self) -> Floats:
        return np.maximum.reduceat(self.pod_duration, self.task_pods[:-1])

    @cached_property
    def _task_start(self) -> Floats:
        delay = self.terms["delay"]
        return delay + earliest_starts(delay + self._task_length, self.edge_parent, self.edge_child)

    def _per_job(self, combine: np.ufunc, of_tasks: np.ndarray) -> np.ndarray:
        return combine.reduceat(of_tasks, np.searchsorted(self.task_job, np.arange(len(self.job_name))))


@dataclass(frozen=True)
class Nodes:
    cpu: Ints  # millicores
    memory: Ints  # MiB
    pods: Ints  # the most pods that each holds


@dataclass(frozen=True)
class Trace:
    """A workload, and the machines from which a cluster for it is drawn."""

    workload: Workload
    machine_cpu: Ints  # millicores
    machine_memory: Ints  # MiB
    machine_pods: Ints | None = None  # the most pods that each holds, or 0 where the trace does not say
    is_cluster: bool = False  # the workload ran on just these machines
    daemons: tuple[int, int, int] = (0, 0, 0)  # the CPU, memory and pods that DaemonSets take of every node
    assumed: str = ""  # why the machines are not the trace's own, if so


@dataclass(frozen=True)
class Scenario:
    workload: Workload
    nodes: Nodes
    load: float  # as achieved
    seed: int
    too_large: int = 0  # jobs that were left out, as a pod of theirs fits no node
