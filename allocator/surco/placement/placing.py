"""Every placement method by name, behind one call."""

import math
import time

import numpy as np

from allocator.errors import UserError
from allocator.surco import methods
from allocator.surco.derivatives import Blackbox
from allocator.surco.placement import network
from allocator.surco.placement.generating import draw_problem, synthetic_sizes
from allocator.surco.placement.problem import UNPLACED, PlacementProblem
from allocator.surco.placement.searching import Limit, greedy, search, true_board
from allocator.surco.placement.surrogate import Surrogate

METHODS = ("greedy", "search", "zero", "prior", "hybrid")
WORK_PER_SECOND = 1e8  # roughly, on one core
DERIVATIVE = Blackbox(strength=0.3)
_RATE, _MOST_STEPS = 5e-4, 12


def check_method(method: str) -> None:
    if method not in METHODS:
        raise UserError(f"unknown method {method[:40]!r}: choose from {', '.join(METHODS)}")


def usual_work(problem: PlacementProblem) -> float:
    """About what search needs to reach a local optimum and try a few kicks."""
    pods, nodes = problem.allowed.shape
    return min(max(400 * pods * (pods + nodes), 3e5), 1e8)


def place(
    problem: PlacementProblem,
    method: str,
    *,
    work: float | None = None,
    seconds: float = math.inf,
    trained: methods.Prior | None = None,
    polish: bool = True,
) -> np.ndarray:
    """Each pod's node, or UNPLACED.

    A method completes its first placement, then improves on it until `work` or `seconds` is spent. With
    neither, the work follows the problem's size. Only `seconds` makes the answer depend on the machine.
    The SurCo methods descend for half of that at most, and leave the rest to search, if `polish`.
    """
    check_method(method)
    started = time.perf_counter()
    pods, nodes = problem.allowed.shape
    if not pods or not nodes:
        return np.full(pods, UNPLACED)
    if work is None:
        work = math.inf if seconds < math.inf else usual_work(problem)
    if method in ("greedy", "search"):
        board = greedy(problem)
        return board.chosen if method == "greedy" else search(board, Limit(work, started + seconds))

    surrogate = Surrogate(problem)
    step_work = 3 * pods * (pods + nodes) + 20_000
    steps = int(min(work / 2 / step_work, _MOST_STEPS))
    descent = methods.Descent(DERIVATIVE, _RATE, steps, deadline=started + seconds / 2)
    if method == "zero":
        result = methods.zero(
            methods.Instance(surrogate.solve, surrogate.objective), surrogate.first_costs(), descent
        )
    else:
        run = methods.prior if method == "prior" else methods.hybrid
        result = run(network.instance_of(surrogate), trained or network.shipped(), descent)
    chosen = surrogate.chosen(result.solution)
    if not polish:
        return chosen
    return search(
        true_board(problem, chosen), Limit(work - len(result.losses) * step_work, started + seconds)
    )


def warm_up(method: str) -> None:
    """Load and compile all that `method` needs, so that no request does."""
    random = np.random.default_rng(0)
    place(draw_problem("busy", 4, 2, synthetic_sizes(random), random), method, work=1e5)
