"""Slow and exact: the surrogate's linear problem by HiGHS, and the true problem by enumeration."""

import itertools

import numpy as np
from scipy import optimize, sparse

from allocator import curves
from allocator.problems import offsets_of
from allocator.solvers import solve_batch
from allocator.surco.derivatives import Floats
from allocator.surco.placement.problem import PlacementProblem, problems_of
from allocator.surco.placement.surrogate import SEGMENTS, Surrogate


def solve_with_highs(surrogate: Surrogate, costs: Floats, seconds: float = 10.0) -> Floats:
    """The optimum of the mixed-integer programme, or the best that HiGHS finds in `seconds`."""
    problem = surrogate.problem
    pods, nodes = problem.allowed.shape

    def per_node(of_pods: np.ndarray, of_segments: float = 0.0) -> sparse.sparray:
        return sparse.kron([np.append(of_pods, np.full(SEGMENTS, of_segments))], sparse.eye_array(nodes))

    matrix = sparse.vstack(
        [
            per_node(surrogate.loads, -1.0),
            per_node(problem.pods["floor"]),
            per_node(problem.pod_memory),
            per_node(np.ones(pods)),
            sparse.kron(sparse.eye_array(pods, pods + SEGMENTS), np.ones((1, nodes))),
        ],
        format="csc",
    )
    room = np.concatenate([problem.free_cpu, problem.free_memory, problem.free_slots]).clip(0)
    most = np.concatenate([np.zeros(nodes), room, np.ones(pods)])
    found = optimize.milp(
        costs.ravel(),
        integrality=np.arange(costs.size) < pods * nodes,
        bounds=optimize.Bounds(0, np.vstack([problem.allowed, surrogate.widths]).ravel()),
        constraints=optimize.LinearConstraint(matrix, 0, most),
        options={"time_limit": seconds, "mip_rel_gap": 1e-6},
    )
    solution = np.zeros(costs.shape) if found.x is None else found.x.reshape(costs.shape)  # or place nothing
    solution[:pods] = solution[:pods].round()
    return solution


def optimum(problem: PlacementProblem) -> float:
    """The best value of any placement: every subset of pods is solved exactly on every node. For a dozen
    pods at most."""
    pods = len(problem.pods)
    subsets = (np.arange(2**pods)[:, None] >> np.arange(pods) & 1).astype(bool)
    # Every way to split a set of pods between one node and the nodes before it.
    roles = np.array(list(itertools.product(range(3), repeat=pods)))
    here, before = ((roles == role) @ 2 ** np.arange(pods) for role in (1, 2))
    best = np.zeros(2**pods)
    for node in range(len(problem.nodes)):
        values = _subset_values(problem, node, subsets)
        best, earlier = np.full(2**pods, -np.inf), best
        np.maximum.at(best, here + before, values[here] + earlier[before])
    return float(best.max())


def _subset_values(problem: PlacementProblem, node: int, subsets: np.ndarray) -> np.ndarray:
    residents = problem.residents[problem.nodes.owner == node]
    members = np.hstack([subsets, np.ones((len(subsets), len(residents)), bool)])
    jobs = np.concatenate([problem.pods, residents])[np.nonzero(members)[1]]
    capacity = np.full(len(subsets), problem.nodes.capacity[node])
    batch = problems_of(capacity, offsets_of(members.sum(axis=1)), jobs, problem.nodes.table)
    idle = batch.total(batch.weight * curves.value(batch.curve, batch.shape, 0.0, batch.table))
    values = solve_batch(batch, "exact").utility - idle
    fits = (
        (subsets @ problem.pod_memory <= max(problem.free_memory[node], 0))
        & (subsets.sum(axis=1) <= max(problem.free_slots[node], 0))
        & ~(subsets @ ~problem.allowed[:, node])
    )
    return np.where(fits & ~np.isnan(values), values, -np.inf)
