"""What a planner needs to place several pods together, and how its answer is taken."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.candidates import Admission
from scheduler.policy.admission.fitting import holds
from scheduler.policy.admission.queue import Queue
from scheduler.policy.shares.batches import Division
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import residents, restate_one

MAX_NODES = 64  # the least loaded; a plan for a few hundred pods needs no more


class Pods(NamedTuple):
    """Columns, in millicores and MiB. Fixed load has floor = ceiling."""

    id: np.ndarray
    request: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    weight: np.ndarray
    curve: np.ndarray
    shape: np.ndarray
    memory: np.ndarray


class PlacementProblem(NamedTuple):
    waiting: Pods  # in order of admission
    allowed: np.ndarray  # waiting pod x node
    node_id: np.ndarray
    node_cpu: np.ndarray  # allocatable, as are the next two
    node_memory: np.ndarray
    node_pods: np.ndarray
    residents: Pods
    resident_node: np.ndarray  # an index into the node columns


def placement_problem(
    ledger: Ledger, queue: Queue, admission: Admission, division: Division, limit: int
) -> PlacementProblem | None:
    t = ledger.t
    watched = t.watched[: t.header["watched"][0]]
    rows = watched[t.pods["stage"][watched] == Stage.PLANNED][:limit].tolist()
    if queue.members:
        terms = admission.terms(admission.ticked_at)
        lanes = queue.lanes[terms["lane"]]
        for lane in terms["lane"][np.lexsort((lanes["created"], terms["key"], -lanes["priority"]))].tolist():
            if len(rows) == limit:
                break
            rows += queue.first(lane, limit - len(rows))
    nodes = np.flatnonzero(t.nodes["schedulable"])
    if len(rows) < 2 or len(nodes) < 2:
        return None
    pressure = t.nodes["load"][nodes] / np.maximum(t.nodes["cpu"][nodes], 1)
    nodes = nodes[np.argsort(pressure, kind="stable")[:MAX_NODES]]
    waiting = np.array(rows)
    present, offsets = residents(t, nodes)
    stays = ~np.isin(present, waiting)

    def columns(rows: np.ndarray, fixed_at: np.ndarray) -> Pods:
        facts, elastic = t.facts[rows], t.counted["elastic"][rows]
        floor, ceiling = (np.where(elastic, facts[name], fixed_at[rows]) for name in ("floor", "ceiling"))
        request, weight = np.maximum(facts["request"], 1), division.weights(rows)
        return Pods(
            facts["id"], request, floor, ceiling, weight, facts["curve"], facts["shape"], facts["memory"]
        )

    return PlacementProblem(
        columns(waiting, t.facts["spec"]),
        ledger.allowed[np.ix_(t.facts["placement"][waiting], nodes)],
        nodes,
        t.nodes["cpu"][nodes],
        t.nodes["memory"][nodes],
        t.nodes["slots"][nodes],
        columns(present[stays], t.counted["floor"]),
        np.repeat(np.arange(len(nodes)), np.diff(offsets))[stays],
    )


@kernel
def replan(t: Tables, rows: np.ndarray, places: np.ndarray, allowed: np.ndarray, now: float) -> None:
    """Move planned pods to their advised nodes, where that costs them no wait."""
    for at in range(len(rows)):
        fact, pod, node = t.facts[rows[at]], t.pods[rows[at]], t.nodes[places[at]]
        floor = t.counted[rows[at]].floor
        if (
            pod.stage == Stage.PLANNED
            and allowed[fact.placement, places[at]]
            and holds(node, floor, fact.memory, 0.0)
            and node.committed + node.promised + floor <= node.cpu
        ):
            pod.node = places[at]
            restate_one(t, rows[at], now)
