"""What a planner needs to place several pods together, and how its answer is taken."""

from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from allocator.curves import CurveTable
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.admission.fitting import holds
from scheduler.policy.admission.queue import Queue
from scheduler.policy.records import Table
from scheduler.policy.shares.prices import weights
from scheduler.policy.state import lifecycle
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import residents
from scheduler.policy.tuning import PLANNER_NODES


class Pods(NamedTuple):
    """Columns, with CPU in millicores. Fixed load has floor = ceiling."""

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
    curves: CurveTable


def placement_problem(
    t: Tables, curves: CurveTable, queue: Queue, candidates: np.ndarray, limit: int
) -> PlacementProblem | None:
    pods, nodes, watched, like = (
        t.pods.view(),
        t.nodes.view(),
        t.watched[: t.header[0].watched],
        candidates["like"],
    )
    rows = watched[pods["lifecycle"]["stage"][watched] == Stage.PLANNED][:limit].tolist()
    for number in candidates["pod_class"][
        np.lexsort((like["created"], candidates["key"], -like["priority"]))[:limit]
    ]:
        rows += queue.first(number, limit - len(rows)).tolist()
    ids = np.flatnonzero(nodes["is_known"])
    if len(rows) < 2 or len(ids) < 2:
        return None
    pressure = nodes["expected_use"][ids] / np.maximum(nodes["cpu"][ids], 1)
    ids, waiting = ids[np.argsort(pressure, kind="stable")[:PLANNER_NODES]], np.array(rows)
    present, offsets = residents(t, ids)
    stays = ~np.isin(present, waiting)

    def columns(rows: np.ndarray, fixed_at: np.ndarray) -> Pods:
        facts, elastic = pods["fact"][rows], pods["counted"]["is_elastic"][rows]
        floor, ceiling = (np.where(elastic, facts[name], fixed_at[rows]) for name in ("floor", "ceiling"))
        request, rest = (
            np.maximum(facts["request"], 1),
            (facts[name] for name in ("curve", "shape", "memory")),
        )
        return Pods(facts["id"], request, floor, ceiling, weights(t, rows), *rest)

    return PlacementProblem(
        waiting=columns(waiting, pods["fact"]["spec"]),
        allowed=t.node_sets[np.ix_(pods["fact"]["node_set"][waiting], ids)],
        node_id=ids,
        node_cpu=nodes["cpu"][ids],
        node_memory=nodes["memory"][ids],
        node_pods=nodes["slots"][ids],
        residents=columns(present[stays], pods["counted"]["floor"]),
        resident_node=np.repeat(np.arange(len(ids)), np.diff(offsets))[stays],
        curves=curves,
    )


def by_candidate(advice: dict[int, int], queue: Queue, candidates: Table[Candidate]) -> np.ndarray:
    """The nodes advised for queued rows, class after class: the pods of a class are interchangeable."""
    by_class: dict[int, list[int]] = {}
    for row, node in advice.items():
        if (number := queue.class_of(row)) is not None:
            by_class.setdefault(number, []).append(node)
    nodes: list[int] = []
    for it in candidates if by_class else ():
        it.advised = len(nodes)
        nodes += by_class.get(it.pod_class, ())
        it.advice_end = len(nodes)
    return np.array(nodes, np.int64)


@kernel
def replan(t: Tables, rows: np.ndarray, nodes: np.ndarray, now: float) -> None:
    """Move planned pods to their advised nodes, where that costs them no wait."""
    for at in range(len(rows)):
        pod, node = t.pods[rows[at]], t.nodes[nodes[at]]
        may_move = pod.lifecycle.stage == Stage.PLANNED and t.node_sets[pod.fact.node_set, nodes[at]]
        is_free = node.committed + node.promised + pod.counted.floor <= node.cpu
        if may_move and is_free and holds(node, pod.counted.floor, pod.fact.memory):
            lifecycle.replan(t, rows[at], nodes[at], pod.lifecycle.share, now)
