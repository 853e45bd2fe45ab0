"""The ledger as people read it, for `explain` and the metrics. CPU is in millicores."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Queue
from scheduler.policy.admission.round import Obstacle
from scheduler.policy.state.rows import Resize, Stage, Tables

_OBSTACLES = {
    Obstacle.NONE: "pods that are ahead of it go first",
    Obstacle.ROOM: "the nodes that it may use are saturated, or lack memory, a pod slot or CPU for its floor",
    Obstacle.QUOTA: (
        "its namespace's running pods fill the CPU quota at their original requests, "
        "or the rest is kept for a pod that has waited longer"
    ),
    Obstacle.BACKOFF: "kube-scheduler could not place it or a pod of its job; it will be tried again",
}
_STAGES = {
    Stage.QUEUED: "it is being deleted, has another scheduling gate, or belongs to another scheduler",
    Stage.PLANNED: "its node's other pods are shrinking to make room",
    Stage.RELEASED: "room is kept for it, and kube-scheduler has yet to place it",
    Stage.BINDING: "it is being bound",
}


class PodView(NamedTuple):
    stage: str  # queued, planned, released, binding or bound
    node: int
    share: int  # what the spec asks for now
    target: int | None  # the share that it is about to get
    resize: str  # acknowledged, wanted, sent, deferred, infeasible or failed
    elastic: bool
    weight: float
    use: float | None
    waits_because: str | None


class NodesView(NamedTuple):
    """Columns, one entry a node."""

    node: np.ndarray
    allocatable: np.ndarray
    requested: np.ndarray  # the original requests of its planned and bound pods
    committed: np.ndarray
    floors: np.ndarray
    expected_use: np.ndarray
    pods: np.ndarray
    price: np.ndarray  # utility per millicore
    utility: np.ndarray


class NamespacesView(NamedTuple):
    """Columns, indexed by namespace id, over the pods that opted in."""

    lent: np.ndarray  # by pods below their requests
    borrowed: np.ndarray  # by pods above them
    waiting: np.ndarray  # requests of unbound pods
    waiting_pods: np.ndarray
    oldest_created: np.ndarray  # of the waiting pods; inf without any


def describe_pod(t: Tables, queue: Queue, row: int, weight: float) -> PodView:
    pod, stage = t.pods[row], Stage(t.pods[row]["stage"])
    lane = queue.lane_of.get(row)
    return PodView(
        stage=stage.name.lower(),
        node=int(pod["node"]),
        share=int(t.facts[row]["spec"]),
        target=int(pod["target"]) or None,
        resize=Resize(pod["state"]).name.lower(),
        elastic=bool(t.counted[row]["elastic"]),
        weight=weight,
        use=float(pod["use"]) if pod["use"] >= 0 else None,
        waits_because=_STAGES.get(stage) if lane is None else _OBSTACLES[queue.lanes[lane]["obstacle"]],
    )


def describe_nodes(t: Tables) -> NodesView:
    known = np.flatnonzero(t.nodes["known"])
    columns = ("cpu", "requested", "committed", "floors", "load", "pods", "price", "utility")
    return NodesView(known, *(t.nodes[name][known] for name in columns))


def describe_namespaces(t: Tables) -> NamespacesView:
    return NamespacesView(*_namespace_totals(t))


@kernel
def _namespace_totals(t: Tables) -> np.ndarray:
    facts, pods = t.facts, t.pods
    totals = np.zeros((5, len(t.namespaces)))
    totals[4] = np.inf
    for row in range(len(pods)):
        if pods[row].stage == Stage.GONE or not facts[row].managed:
            continue
        fact = facts[row]
        if pods[row].stage == Stage.BOUND:
            totals[0 if fact.actual < fact.request else 1, fact.namespace] += abs(fact.actual - fact.request)
        elif not fact.held_back:
            totals[2, fact.namespace] += fact.request
            totals[3, fact.namespace] += 1
            totals[4, fact.namespace] = min(totals[4, fact.namespace], fact.created)
    return totals
