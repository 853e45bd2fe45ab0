"""Plan the nodes of several waiting pods together. A pure function: it shares nothing with the policy."""

import math
from typing import NamedTuple

import numpy as np

from allocator.curves.jobs import pack
from allocator.problems import offsets_of
from allocator.surco.placement import placing
from allocator.surco.placement.problem import UNPLACED, PlacementProblem, problems_of
from scheduler.policy.admission import advice
from scheduler.policy.facts import NO_NODE

MAX_PODS = 200  # in one plan
BUDGET_SECONDS = 0.02
_LEAST_WEIGHT = 1e-12


class Advice(NamedTuple):
    pods: np.ndarray
    nodes: np.ndarray  # NO_NODE where the plan has no place for the pod


def plan(
    problem: advice.PlacementProblem, method: str, budget: float = BUDGET_SECONDS, timed: bool = True
) -> Advice:
    """Spend about `budget` seconds. Unless `timed`, that is counted in work, so the advice is repeatable."""
    placement = _placement(problem)
    nodes = np.full(len(problem.waiting.id), NO_NODE)
    if len(placement.pods) > 1:
        chosen = placing.place(
            placement,
            method,
            work=min(budget * placing.WORK_PER_SECOND, placing.usual_work(placement)),
            seconds=budget if timed else math.inf,
        )
        nodes[: len(chosen)] = np.where(chosen == UNPLACED, NO_NODE, problem.node_id[chosen])
    return Advice(problem.waiting.id, nodes)


def warm_up(method: str) -> None:
    if method != "none":
        placing.warm_up(method)


def _placement(problem: advice.PlacementProblem) -> PlacementProblem:
    residents, waiting = problem.residents, problem.waiting

    def by_node(amounts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(problem.resident_node, amounts, len(problem.node_id)).astype(float)

    floors = by_node(residents.floor)
    free_cpu = problem.node_cpu - floors
    free_memory = problem.node_memory - by_node(residents.memory)
    free_slots = np.where(free_cpu < 0, 0, problem.node_pods - by_node())
    elastic = residents.floor < residents.ceiling  # the rest only take up room
    capacity = np.maximum(problem.node_cpu, floors) - by_node(residents.floor * ~elastic)

    # Fairness, not value, decides who runs next: so plan only as far down the queue as there is room.
    placeable = problem.allowed.any(axis=1)
    within_room = (
        ((waiting.floor * placeable).cumsum() <= free_cpu.clip(0).sum())
        & ((waiting.memory * placeable).cumsum() <= free_memory.clip(0).sum())
        & (placeable.cumsum() <= free_slots.clip(0).sum())
    )
    return PlacementProblem(
        pods=_jobs(waiting)[within_room],
        pod_memory=waiting.memory[within_room].astype(float),
        nodes=problems_of(capacity, offsets_of(by_node(elastic)), _jobs(residents)[elastic], problem.curves),
        free_memory=free_memory,
        free_slots=free_slots,
        allowed=problem.allowed[within_room],
    )


def _jobs(pods: advice.Pods) -> np.ndarray:
    weight = np.maximum(pods.weight, _LEAST_WEIGHT)
    return pack(len(pods.id), pods.curve, pods.shape, weight, pods.request, pods.floor, pods.ceiling)
