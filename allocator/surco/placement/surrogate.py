"""Placement as a SurCo instance.

Costs on assignments alone would pile every pod on the cheapest node. So the linear problem also gives each
pod a load, its share at the pooled price, and splits each node's load into segments with a cost each:

    minimise Σ c_ij x_ij + Σ c_kj y_kj    with    Σ_k y_kj = Σ_i load_i x_ij,   0 ≤ y_kj ≤ width_kj

within the true limits on floors, memory and pods. The last segment is endless, so every placement stays
feasible. Costs and solutions are arrays of P + K rows, pods and then segments, by N nodes.
"""

import numpy as np

from allocator.surco.derivatives import Floats
from allocator.surco.placement.board import new_board, surpluses
from allocator.surco.placement.market import LADDER, pooled_market
from allocator.surco.placement.moves import advance
from allocator.surco.placement.problem import UNPLACED, PlacementProblem
from allocator.surco.placement.searching import NO_PODS, true_board

SEGMENTS = len(LADDER) + 1
_SLOPES = np.concatenate([[0.0], np.sqrt(LADDER[:-1] * LADDER[1:]), [2 * LADDER[-1]]])
# In one linear solve: passes over every pod's moves and swaps, and looks for each pod, to keep time linear.
_MOST_PASSES, _MOST_LOOKS = 30, 10_000.0


class Surrogate:
    """Loads are in units of the mean planned share, and costs in units of that share at the pooled price."""

    def __init__(self, problem: PlacementProblem) -> None:
        self.problem = problem
        self.market = market = pooled_market(problem)
        self.unit = market.shares.mean() or 1.0
        self.loads = market.shares / self.unit
        self.values = market.values / (market.price * self.unit)
        self.room = market.left[LADDER == 1][0] / self.unit
        # The load at which a node's price reaches each rung, if its pods respond as the average pod does.
        planned = market.shares @ market.admitted
        shrinking = (
            (market.demand @ market.admitted / planned).clip(0.05) if planned else np.ones(len(LADDER))
        )
        edges = np.maximum.accumulate((market.left / shrinking[:, None]).clip(0)) / self.unit
        self.widths = np.diff(edges, axis=0, prepend=0, append=edges[-1:] + self.loads.sum())
        self.true = true_board(problem, np.full(len(self.loads), UNPLACED))
        self.linear = new_board(problem, SEGMENTS)
        self.linear.seats["load"] = self.loads

    def first_costs(self) -> Floats:
        """What the pooled market suggests, before any learning."""
        return np.repeat(np.concatenate([-self.values, _SLOPES])[:, None], len(self.problem.nodes), axis=1)

    def solve(self, costs: Floats) -> Floats:
        """The fast linear solver: greedy at first and later from its last answer, then moves and swaps."""
        board, pods = self.linear, len(self.loads)
        order = np.argsort(costs[pods:], axis=0, kind="stable"), np.arange(costs.shape[1])
        slopes, widths = costs[pods:][order], self.widths[order]
        starts = widths.cumsum(axis=0) - widths
        board.tolls[:, 0] = ((slopes * widths).cumsum(axis=0) - slopes * (starts + widths)).T
        board.tolls[:, 1] = slopes.T
        if not board.work[0]:
            self._fill_greedily(costs[:pods])
        board.gains[:] = -costs[:pods].T
        looks = min(float(_MOST_PASSES * (pods + costs.shape[1])), _MOST_LOOKS)
        advance(board, board.chosen, True, NO_PODS, pods * looks)
        solution = np.zeros_like(costs)
        placed = np.flatnonzero(board.seats["node"] != UNPLACED)
        solution[placed, board.seats["node"][placed]] = 1
        solution[pods:][order] = (board.nodes["load"] - starts).clip(0, widths)
        return solution

    def _fill_greedily(self, costs: Floats) -> None:
        """Largest first. A node that is short of memory charges for it, lest one pod strand its CPU."""
        memory, admitted = self.problem.pod_memory, self.market.admitted
        typical = memory.mean() or 1.0
        load_per_memory = self.loads @ admitted / (memory @ admitted or typical)
        needed = self.room.clip(0) / self.problem.free_memory.clip(1e-3 * typical)
        self.linear.gains[:] = -costs.T - (needed - load_per_memory).clip(0)[:, None] * memory
        queue = np.lexsort((-np.maximum(self.loads, memory / typical), ~admitted))
        advance(self.linear, self.linear.chosen, True, queue, 0.0)

    def chosen(self, solution: Floats) -> np.ndarray:
        assignment = solution[: len(self.loads)]
        return np.where(assignment.any(axis=1), assignment.argmax(axis=1), UNPLACED)

    def objective(self, solution: Floats) -> tuple[float, Floats]:
        """The negated value, found by solving the nodes. Its gradient is in the surpluses at their prices."""
        advance(self.true, self.chosen(solution), False, NO_PODS, 0.0)
        gradient = np.zeros_like(solution)
        surpluses(self.problem.pods, self.true.nodes["price"].copy(), self.true.table, gradient)
        return -self.true.value, -gradient
