"""Every pod as the API server would show it. Neither its duration nor its demand is among the facts."""

from typing import Any

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.facts import NO_NODE, POD, Kubelet, Pod
from scheduler.policy.records import Table, dtype_of
from trace_replay.simulator.node_model import Reports
from trace_replay.workload import Floats, Ints, Workload


class Stored:
    """The fields of a `Pod` in which the pods of one task differ."""

    task: int
    node: int
    spec: int
    held: int
    actual: int
    kubelet: int
    gated: bool
    unschedulable: bool
    long_running: bool


class PodStore:
    def __init__(self, workload: Workload, task: Ints, created: Floats, alpha: float, beta: float) -> None:
        self.tasks, self._created, self.version = _tasks(workload, alpha, beta), created, 0
        self.pods = pods = np.zeros(len(task), dtype_of(Stored))
        pods["task"], pods["node"], pods["gated"] = task, NO_NODE, True
        pods["spec"] = pods["held"] = pods["actual"] = workload.task_request[task]
        pods["long_running"] = np.isinf(workload.pod_duration)

    def facts(self, pods: Ints) -> np.ndarray:
        """A new version of these pods."""
        self.version, facts = self.version + 1, np.empty(len(pods), POD)
        _fill(facts, self.tasks, self.pods, self._created, pods, self.version)
        return facts


def _tasks(workload: Workload, alpha: float, beta: float) -> np.ndarray:
    blank = Pod(id=0, version=0, request=0, floor=0, ceiling=0, spec=0, held=0, actual=0, never_preempts=True)
    tasks, request = np.full(len(workload.task_job), np.array(blank, POD)), workload.task_request
    tasks["job"], tasks["min_pods"] = workload.task_job, workload.task_min_pods
    tasks["request"], tasks["memory"] = request, workload.task_memory
    tasks["floor"], tasks["ceiling"] = np.ceil(alpha * request), np.floor(beta * request)
    if (terms := workload.task_terms) is not None:
        tasks["namespace"], tasks["priority"] = terms["namespace"], terms["priority"]
        # A limit caps the use as well, which a pod's demand already reflects.
        np.minimum(tasks["ceiling"], terms["limit"], out=tasks["ceiling"], where=terms["limit"] > 0)
        for figure in "floor", "ceiling", "unresizable":
            np.copyto(tasks[figure], request, where=terms["fixed"])
    return tasks


@kernel
def _fill(
    facts: Table[Pod], tasks: Table[Pod], pods: Table[Stored], created: Floats, ids: Ints, version: int
) -> None:
    for i, id in enumerate(ids):
        pod = pods[id]
        facts[i] = tasks[pod.task]
        fact: Any = facts[i]  # a record here, which unlike the tuple can be written
        fact.id, fact.version, fact.created, fact.node = id, version, created[id], pod.node
        fact.spec, fact.held, fact.actual, fact.kubelet = pod.spec, pod.held, pod.actual, pod.kubelet
        fact.gated, fact.unschedulable, fact.long_running = pod.gated, pod.unschedulable, pod.long_running


@kernel
def note_reports(
    pods: Table[Stored], started: Floats, reports: Reports, held: Ints, is_resized: np.ndarray
) -> int:
    """Write statuses, and for each report its `held` and `is_resized`. Returns how many are resized."""
    for i, id in enumerate(reports.pod):
        is_resized[i], started[id] = (
            reports.actual[i] != pods[id].actual,
            np.fmin(started[id], reports.time[i]),
        )
    for i, id in enumerate(reports.pod):
        pod = pods[id]
        pod.actual, pod.kubelet = reports.actual[i], reports.kubelet[i]
        spec = 0 if pod.kubelet == Kubelet.INFEASIBLE else pod.spec
        held[i] = pod.held = max(spec, reports.allocated[i], pod.actual)
    return is_resized.sum()


@kernel
def still_running(ids: Ints, ended: Floats) -> Ints:
    """Those that have not ended, once each."""
    running, count = np.empty(len(ids), np.int64), 0
    for id in np.sort(ids):
        if np.isnan(ended[id]) and not (count and running[count - 1] == id):
            running[count], count = id, count + 1
    return running[:count]


@kernel
def release(pods: Table[Stored], ids: Ints, shares: Ints, nodes: Ints) -> int:
    """Returns how many had to be resized."""
    resizes = 0
    for i, id in enumerate(ids):
        pod = pods[id]
        resizes += pod.spec != shares[i]
        pod.spec = pod.held = pod.actual = shares[i]
        pod.gated, pod.unschedulable = False, nodes[i] == NO_NODE
    return resizes


@kernel
def bind(pods: Table[Stored], tasks: Table[Pod], ids: Ints, nodes: Ints) -> Ints:
    """Returns a row of their shares, and one of their memory."""
    sizes = np.empty((2, len(ids)), np.int64)
    for i, id in enumerate(ids):
        pod = pods[id]
        pod.node, pod.kubelet, pod.unschedulable = nodes[i], Kubelet.WORKING, False
        sizes[0, i], sizes[1, i] = pod.spec, tasks[pod.task].memory
    return sizes
