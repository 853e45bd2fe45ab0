"""A placement problem, and what a placement of it is worth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from allocator import curves
from allocator.curves.measured import NO_CURVES, CurveTable
from allocator.problems import Problems, offsets_of
from allocator.solvers import solve_batch

UNPLACED = -1


@dataclass
class PlacementProblem:
    """P waiting pods and N nodes. A pod's value is weight · (u(share / request) - u(0)), or 0 if unplaced.

    The residents' floors must fit their nodes.
    """

    pods: np.ndarray  # JOB[P]
    pod_memory: np.ndarray  # f64[P]
    nodes: Problems  # each node's capacity and residents, and the measured curves of pods and residents
    free_memory: np.ndarray  # f64[N]: what the residents leave; may be infinite
    free_slots: np.ndarray  # f64[N]: how many more pods fit; may be infinite
    allowed: np.ndarray  # bool[P, N]

    @cached_property
    def residents(self) -> np.ndarray:
        return self.nodes.jobs()

    @cached_property
    def free_cpu(self) -> np.ndarray:
        """What the residents' floors leave."""
        return self.nodes.capacity - self.nodes.total(self.nodes.floor)

    def divide(self, chosen: np.ndarray) -> tuple[float, np.ndarray]:
        """The value of all pods and residents under this choice of nodes, and each pod's share."""
        placed = np.flatnonzero(chosen != UNPLACED)
        owner = np.concatenate([chosen[placed], self.nodes.owner])
        order = np.argsort(owner, kind="stable")
        jobs = np.concatenate([self.pods[placed], self.residents])[order]
        offsets = offsets_of(np.bincount(owner, minlength=len(self.nodes)))
        solutions = solve_batch(problems_of(self.nodes.capacity, offsets, jobs, self.nodes.table), "price")
        shares = np.zeros(len(self.pods))
        shares[placed] = solutions.shares[np.argsort(order)[: len(placed)]]
        idle = jobs["weight"] @ curves.value(jobs["curve"], jobs["shape"], 0.0, self.nodes.table)
        return float(solutions.utility.sum() - idle), shares


def problems_of(
    capacity: np.ndarray, offsets: np.ndarray, jobs: np.ndarray, table: CurveTable = NO_CURVES
) -> Problems:
    return Problems(capacity, offsets, **{name: jobs[name] for name in jobs.dtype.names or ()}, table=table)
