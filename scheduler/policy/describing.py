"""The ledger as people read it, for `explain` and the metrics. CPU is in millicores."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.admission.queue import Obstacle, Queue
from scheduler.policy.facts import UNKNOWN_SIZE
from scheduler.policy.records import Table
from scheduler.policy.shares.prices import weights
from scheduler.policy.state.gangs import size_of
from scheduler.policy.state.rows import PodRow, Resize, Stage, Tables

_OBSTACLES = {
    Obstacle.NONE: "pods that are ahead of it go first",
    Obstacle.QUOTA: (
        "its namespace's running pods fill the CPU quota at their original requests, "
        "or the rest is kept for a pod that has waited longer"
    ),
    Obstacle.BACKOFF: "kube-scheduler could not place it or a pod of its job; it will be tried again",
    Obstacle.TURN: (
        "a member of its gang, or a pod with devices, host ports or anti-affinity, is being placed first"
    ),
    Obstacle.VETTING: "kube-scheduler is being asked where the pods ahead of it may run",
    Obstacle.SHORT: (
        "its gang is short of members: it needs {size} and has {members}. "
        "Members have one pod group, one cpushare.io/job or one owner"
    ),
    Obstacle.TOO_LARGE: (
        "its gang of {size} is too large for the nodes that its members' constraints allow, even when empty"
    ),
    Obstacle.GANG_ROOM: "its gang of {size} starts when there is room for all together",
}
NO_NODES = "its constraints rule out every node"
_LACKS = (
    "memory is short: no node that it may use has enough free",
    "pod slots are short: the nodes that it may use hold as many pods as they can",
    "CPU is short: no node that it may use has room for its floor, even with all pods at theirs",
)
_TOO_LARGE = "it needs more {} than any node that it may use has"
_SATURATED = "CPU is short: the cores of the nodes that it may use are busy"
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


def describe_pod(t: Tables, row: int, waits_because: str | None) -> PodView:
    pod = t.pods[row]
    stage = Stage(pod.lifecycle.stage)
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
        waits_because=waits_because,
    )


def waits_because(t: Tables, queue: Queue, row: int, saturation: float) -> str | None:
    """The one reason. The pod's owner reads it, so it says nothing of other tenants.

    It also holds no figure that moves, as each change rewrites the pod's condition and its Event.
    """
    pod, obstacle, nodes = t.pods[row], queue.obstacle_of(row), t.nodes.view()
    if obstacle is None and pod.lifecycle.stage == Stage.RELEASED and pod.lifecycle.accepted_for:
        return "room is kept for it while the rest of its gang is placed"
    if obstacle == Obstacle.SHORT and pod.fact.min_pods == UNKNOWN_SIZE:
        return "the PodGroup that it names does not exist"
    if obstacle is None:
        return _STAGES.get(Stage(pod.lifecycle.stage))
    allowed = t.node_sets[pod.fact.node_set] & nodes["is_known"]
    if not (allowed.any() or obstacle in (Obstacle.QUOTA, Obstacle.SHORT)):
        return NO_NODES
    if obstacle != Obstacle.ROOM:
        gang = t.jobs[pod.job].gang
        return _OBSTACLES[obstacle].format(size=size_of(gang), members=gang.members + gang.elsewhere)
    cpu, memory = least_cpu(pod), pod.fact.memory
    for name, need, column in (("memory", memory, "memory"), ("CPU", cpu, "cpu")):
        if need > nodes[column][allowed].max():
            return _TOO_LARGE.format(name)
    lacks = np.array(
        [
            nodes["used_memory"] + memory > nodes["memory"],
            nodes["pods"] >= nodes["slots"],
            nodes["floors"] + cpu > nodes["cpu"],
        ]
    )[:, allowed]
    faults = lacks.sum(axis=0)
    if faults.min():  # what most of the nodes that come nearest lack
        return _LACKS[lacks[:, faults == faults.min()].sum(axis=1).argmax()]
    is_busy = nodes["expected_use"] > saturation * nodes["cpu"]
    is_busy &= nodes["wanted"] + pod.fact.request > nodes["cpu"]
    is_saturated = t.header[0].is_measured and is_busy[allowed][faults == 0].all()
    return _SATURATED if is_saturated else _OBSTACLES[Obstacle.NONE]


class Line:
    """Each queued pod's place among those of its namespace, from 1. Namespaces take turns."""

    def __init__(self, t: Tables, queue: Queue, candidates: Table[Candidate]) -> None:
        (rows, classes), given = queued(queue), candidates.view()
        of_class = np.zeros(len(queue.classes), np.int64)
        of_class[given["pod_class"]] = np.arange(len(given))
        like, of = given["like"], of_class[classes]
        job, created = like["job"][of], like["created"][of]
        key = given["key"][of] + given["step"][of] * turns(job, created)
        places = turns(like["namespace"][of], created, key, -like["priority"][of]) + 1
        self._places = dict(zip(t.pods.view()["fact"]["id"][rows].tolist(), places.tolist(), strict=True))

    def place(self, pod: int) -> int | None:
        return self._places.get(pod)


def queued(queue: Queue) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the queue, and their classes."""
    rows = queue.first(queue.active(), queue.pods)
    return rows, queue.places.view()["pod_class"][rows]


def running_sums(amounts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Within each group. `groups` is sorted."""
    sums = amounts.cumsum()
    return sums - (sums - amounts)[np.searchsorted(groups, groups)]


def turns(groups: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each item's place in its group, from 0. The last key counts most."""
    order, places = np.lexsort((*keys, groups)), np.empty(len(groups), np.int64)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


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
