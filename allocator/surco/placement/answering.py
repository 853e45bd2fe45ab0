"""Answer placement problems as users write them, each by itself: a bad one does not stop the rest."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from allocator.certificate.price_search import EPSILON
from allocator.errors import UserError
from allocator.formats import records
from allocator.problems import offsets_of
from allocator.surco.placement.problem import UNPLACED, PlacementProblem

MAX_JOBS, MAX_NODES, MAX_PAIRS, MAX_RESIDENTS = 5_000, 20_000, 5_000_000, 150_000


class PodSpec(records.JobSpec, forbid_unknown_fields=True, gc=False):
    memory: float = 0.0
    nodes: list[int] | None = None  # the indices of those that it may use


class NodeSpec(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    capacity: float
    memory: float = math.inf
    max_pods: int | None = None
    jobs: list[PodSpec] = []  # already running there
    name: Any = None  # for the user's own eyes


class PlacementSpec(msgspec.Struct, gc=False):
    nodes: list[NodeSpec]
    jobs: list[PodSpec]
    id: Any = None  # copied to the answer


def answer(source: Any, choose: Callable[[PlacementProblem], np.ndarray]) -> dict[str, Any]:
    """Answer a problem given as a dict or as JSON text, with the nodes that `choose` picks."""
    head = {}
    try:
        spec = records.parse(source, PlacementSpec)
        head = {} if spec.id is None else {"id": spec.id}
        _check_size(spec)
        pods = spec.jobs + [pod for node in spec.nodes for pod in node.jobs]
        jobs = records.job_columns(pods)
        _check_figures(spec, pods, jobs.faults)
        return head | _place(_problem(spec, jobs), choose)
    except UserError as error:
        return head | {"status": "invalid", "error": str(error)}


def _place(problem: PlacementProblem, choose: Callable[[PlacementProblem], np.ndarray]) -> dict[str, Any]:
    nodes = problem.nodes
    for node in np.flatnonzero(problem.free_cpu < -(nodes.counts + 1) * EPSILON * nodes.capacity):
        error = f"nodes[{node}]: the floors of its jobs exceed its capacity by {-problem.free_cpu[node]:.12g}"
        return {"status": "infeasible", "error": error}
    chosen = choose(problem)
    utility, shares = problem.divide(chosen)
    return {
        "status": "ok",
        "nodes": [None if node == UNPLACED else node for node in chosen.tolist()],
        "shares": shares.tolist(),
        "utility": utility,
    }


def _check_size(spec: PlacementSpec) -> None:
    for count, limit, what in (
        (len(spec.jobs), MAX_JOBS, "waiting jobs"),
        (len(spec.nodes), MAX_NODES, "nodes"),
        (len(spec.jobs) * len(spec.nodes), MAX_PAIRS, "pairs of a job and a node"),
        (sum(len(node.jobs) for node in spec.nodes), MAX_RESIDENTS, "running jobs"),
    ):
        if count > limit:
            raise UserError(f"the problem has {count:,} {what}, and the limit is {limit:,}")


def _check_figures(spec: PlacementSpec, pods: list[PodSpec], faults: dict[int, str]) -> None:
    for j, pod in enumerate(pods):
        if not 0 <= pod.memory <= records.LARGEST:
            faults[j] = f"memory must be from 0 to {records.LARGEST:g}, not {pod.memory:g}"
        elif pod.nodes and not 0 <= min(pod.nodes) <= max(pod.nodes) < len(spec.nodes):
            faults[j] = f"nodes must be indices from 0 to {len(spec.nodes) - 1}"
    if faults:
        names = [f"jobs[{j}]" for j in range(len(spec.jobs))]
        names += [f"nodes[{n}].jobs[{j}]" for n, node in enumerate(spec.nodes) for j in range(len(node.jobs))]
        raise UserError(f"{names[min(faults)]}: {faults[min(faults)]}")
    for n, node in enumerate(spec.nodes):
        try:
            records.check_capacity(node.capacity)
            if not node.memory >= 0:
                raise UserError(f"memory must be 0 or more, not {node.memory:g}")
            if node.max_pods is not None and node.max_pods < 0:
                raise UserError("max_pods must be 0 or more")
        except UserError as error:
            raise UserError(f"nodes[{n}]: {error}") from None


def _problem(spec: PlacementSpec, jobs: records.JobColumns) -> PlacementProblem:
    waiting, nodes = len(spec.jobs), spec.nodes
    allowed = np.ones((waiting, len(nodes)), bool)
    for row, pod in zip(allowed, spec.jobs, strict=True):
        if pod.nodes is not None:
            row[:] = False
            row[pod.nodes] = True
    capacity, offsets = np.array([node.capacity for node in nodes]), offsets_of([len(n.jobs) for n in nodes])
    most = waiting + MAX_RESIDENTS
    return PlacementProblem(
        pods=jobs.problems(np.zeros(1), offsets_of([waiting])).jobs(),
        pod_memory=np.array([pod.memory for pod in spec.jobs], float),
        nodes=jobs.problems(capacity, offsets, first=waiting),
        free_memory=np.array([node.memory - math.fsum(pod.memory for pod in node.jobs) for node in nodes]),
        free_slots=np.array(
            [most if n.max_pods is None else min(n.max_pods, most) - len(n.jobs) for n in nodes]
        ),
        allowed=allowed,
    )
