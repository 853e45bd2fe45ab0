"""The ledger as people read it, for `explain` and the metrics. CPU is in millicores."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Obstacle, Queue
from scheduler.policy.shares.prices import weights
from scheduler.policy.state.rows import PodRow, Resize, Stage, Tables

_OBSTACLES = {
    Obstacle.NONE: "pods that are ahead of it go first",
    Obstacle.ROOM: "the nodes that it may use are saturated, or lack memory, a pod slot or CPU for its floor",
    Obstacle.QUOTA: (
        "its namespace's running pods fill the CPU quota at their original requests, "
        "or the rest is kept for a pod that has waited longer"
    ),
    Obstacle.BACKOFF: "kube-scheduler could not place it or a pod of its job; it will be tried again",
    Obstacle.TURN: "another pod with devices, host ports or anti-affinity is being placed on its node",
    Obstacle.VETTING: "kube-scheduler is being asked where the pods ahead of it may run",
    Obstacle.SHORT: "its gang is short of members",
    Obstacle.TOO_LARGE: "its gang is too large for the nodes that it may use, even if they were empty",
    Obstacle.GANG_ROOM: "its gang waits until there is room for all its members together",
}
_NO_NODES = "its constraints rule out every node"
_STAGES = {
    Stage.HELD: "it is being deleted, or has another scheduling gate",
    Stage.QUEUED: "it belongs to another scheduler",
    Stage.VETTING: "kube-scheduler is being asked where it may run",
    Stage.PLANNED: "its node's other pods are shrinking to make room",
    Stage.RELEASED: "room is kept for it, and kube-scheduler has yet to place it",
    Stage.BINDING: "it is being bound",
}


class PodView(NamedTuple):
    version: int
    stage: str  # queued, planned, released, binding or bound
    node: int
    share: int  # what the spec asks for now
    target: int | None  # the share that it is about to get
    resize: str  # acknowledged, wanted, sent, deferred, infeasible or failed
    elastic: bool
    weight: float
    use: float | None
    waits_because: str | None


class Room(NamedTuple):
    """What a node has free."""

    cpu: int
    cpu_at_floors: int
    memory: int
    slots: int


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


def describe_pod(t: Tables, queue: Queue, row: int) -> PodView:
    pod, obstacle = t.pods[row], queue.obstacle_of(row)
    stage, has_nodes = Stage(pod.lifecycle.stage), t.node_sets[pod.fact.node_set].any()
    return PodView(
        version=int(pod.fact.version),
        stage=(Stage.QUEUED if stage < Stage.PLANNED else stage).name.lower(),
        node=int(pod.lifecycle.node),
        share=int(pod.fact.spec),
        target=int(pod.resizing.target if stage == Stage.BOUND else pod.lifecycle.share) or None,
        resize=Resize(pod.resizing.state).name.lower(),
        elastic=bool(pod.counted.is_elastic),
        weight=float(weights(t, np.array([row]))[0]),
        use=float(pod.measured_use) if pod.measured_use >= 0 else None,
        waits_because=_STAGES.get(stage)
        if obstacle is None
        else _OBSTACLES[obstacle]
        if has_nodes
        else _NO_NODES,
    )


def least_cpu(pod: PodRow) -> int:
    """What the pod can do with."""
    return int(
        pod.counted.floor if pod.lifecycle.stage >= Stage.PLANNED or pod.counted.is_elastic else pod.fact.spec
    )


def nodes_with_room(t: Tables, cpu: int, memory: int) -> list[int]:
    """As they are, with no pod shrunk."""
    nodes = t.nodes.view()
    fits = (nodes["committed"] + cpu <= nodes["cpu"]) & (nodes["used_memory"] + memory <= nodes["memory"])
    return np.flatnonzero(fits & (nodes["pods"] < nodes["slots"])).tolist()


def describe_room(t: Tables, number: int) -> Room:
    node = t.nodes[number]
    return Room(
        node.cpu - node.bound, node.cpu - node.floors, node.memory - node.used_memory, node.slots - node.pods
    )


def describe_nodes(t: Tables) -> NodesView:
    nodes = t.nodes.view()
    known = np.flatnonzero(nodes["is_known"])
    return NodesView(known, nodes["cpu"][known], *(nodes[name][known] for name in NodesView._fields[2:]))


@kernel
def describe_namespaces(t: Tables) -> NamespacesView:
    lent, borrowed, waiting, waiting_pods, oldest = np.zeros((5, len(t.namespaces)))
    oldest[:] = np.inf
    for pod in t.pods:
        fact, stage = pod.fact, pod.lifecycle.stage
        if fact.managed and stage == Stage.BOUND:
            (lent if fact.actual < fact.request else borrowed)[fact.namespace] += abs(
                fact.actual - fact.request
            )
        elif fact.managed and stage >= Stage.QUEUED:
            waiting[fact.namespace] += fact.request
            waiting_pods[fact.namespace] += 1
            oldest[fact.namespace] = min(oldest[fact.namespace], fact.created)
    return NamespacesView(lent, borrowed, waiting, waiting_pods, oldest)
