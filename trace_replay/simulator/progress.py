"""Which pods exist by now: a task's are created when its job has arrived and its parents have ended."""

import heapq

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import kernel
from trace_replay.workload import Floats, Ints, Workload


def pod_tasks(workload: Workload) -> Ints:
    """Each pod's task."""
    return np.repeat(np.arange(len(workload.task_job)), np.diff(workload.task_pods))


class Progress:
    def __init__(self, workload: Workload) -> None:
        tasks = len(workload.task_job)
        self.pod_task = pod_tasks(workload)
        self.created: Floats = np.full(len(self.pod_task), np.nan)  # exact, whenever `due` was asked
        self.ended: Floats = np.full(len(self.pod_task), np.nan)
        self.pods_left = len(self.pod_task)
        self._task_pods = workload.task_pods
        self._task_pods_left = np.diff(workload.task_pods)
        self._task_end = np.zeros(tasks)
        self._delay = workload.terms["delay"]
        self._ready_at = workload.job_arrival[workload.task_job] + self._delay
        self._parents_left = np.bincount(workload.edge_child, minlength=tasks)
        self._children: dict[int, list[int]] = {}
        for parent, child in zip(workload.edge_parent.tolist(), workload.edge_child.tolist(), strict=True):
            self._children.setdefault(parent, []).append(child)
        roots = np.flatnonzero(self._parents_left == 0)
        self._roots = roots[np.argsort(self._ready_at[roots], kind="stable")]
        self._root_arrivals = self._ready_at[self._roots]
        self._arrived = 0
        self._unblocked: list[int] = []
        self._delayed: list[tuple[float, int]] = []  # a heap of unblocked tasks, by when they are due

    def next_arrival(self) -> float:
        """When the next task is due that waits for no pod; infinite if there is none."""
        root = float(self._root_arrivals[self._arrived]) if self._arrived < len(self._roots) else np.inf
        return min(root, self._delayed[0][0]) if self._delayed else root

    def due(self, now: float) -> Ints:
        """The pods to create now, oldest first. Each is returned once."""
        tasks, self._unblocked = self._unblocked, []
        while self._delayed and self._delayed[0][0] <= now:
            tasks.append(heapq.heappop(self._delayed)[1])
        if self.next_arrival() <= now:
            arrived = int(np.searchsorted(self._root_arrivals, now, side="right"))
            tasks += self._roots[self._arrived : arrived].tolist()
            self._arrived = arrived
        if not tasks:
            return np.empty(0, np.int64)
        tasks.sort(key=lambda task: (self._ready_at[task], task))
        pods = np.concatenate([np.arange(self._task_pods[task], self._task_pods[task + 1]) for task in tasks])
        self.created[pods] = self._ready_at[self.pod_task[pods]]
        return pods

    def finish(self, pods: ArrayLike, times: ArrayLike) -> None:
        """Record that pods have ended. Each is given once."""
        pods = np.array(pods, np.int64, ndmin=1)
        self.ended[pods] = times
        self.pods_left -= len(pods)
        count = _count_out(pods, self.pod_task, self.ended, self._task_pods_left, self._task_end)
        for task in pods[:count].tolist():
            for child in self._children.get(task, ()):
                self._ready_at[child] = max(self._ready_at[child], self._task_end[task] + self._delay[child])
                self._parents_left[child] -= 1
                if self._parents_left[child]:
                    continue
                if self._delay[child]:
                    heapq.heappush(self._delayed, (float(self._ready_at[child]), child))
                else:
                    self._unblocked.append(child)


@kernel
def _count_out(pods: Ints, pod_task: Ints, ended: Floats, pods_left: Ints, task_end: Floats) -> int:
    """Overwrites `pods` with the tasks that they complete. Returns how many those are."""
    count = 0
    for pod in pods:
        task = pod_task[pod]
        pods_left[task], task_end[task] = pods_left[task] - 1, max(task_end[task], ended[pod])
        if not pods_left[task]:
            pods[count], count = task, count + 1
    return count
