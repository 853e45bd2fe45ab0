"""Branch and bound over price searches: the global optimum of one node, for any curves.

After Udell and Boyd, "Maximizing a Sum of Sigmoids". Each branch splits the interval of the job that the
price search left stranded.
"""

from typing import Any, NamedTuple

import numpy as np

from allocator.certificate.price_search import (
    dual_bound,
    floor_utility,
    search_price,
    spare_capacity,
    total_utility,
)
from allocator.compiled import inner, kernel, record
from allocator.curves.jobs import JOB, alike_but_for_weight, is_concave

_MAX_DEPTH = 2048
# A branch keeps `job` above or below `cut`. Its bound and price are its parent's.
_BRANCH = record(
    [("depth", "i8"), ("job", "i8"), ("cut", "f8"), ("above", "i8"), ("bound", "f8"), ("price", "f8")]
)


class Workspace(NamedTuple):
    box: np.ndarray
    shares: np.ndarray  # three rows
    branches: np.ndarray


@kernel
def workspace(most_jobs: int, most_branches: int) -> Workspace:
    deepest = min(most_branches, _MAX_DEPTH)
    return Workspace(np.empty(most_jobs, JOB), np.empty((3, most_jobs)), np.empty(2 * deepest + 4, _BRANCH))


@inner
def _narrow(jobs: np.ndarray, branch: Any, box: np.ndarray) -> None:
    """Apply a branch, also to the jobs that differ only in weight.

    Some optimum gives no less to the heavier, or the earlier, of two such jobs. Without that, a job's many
    like pods would each be tried in each other's place.
    """
    split = jobs[branch.job]
    for j in range(len(jobs)):
        job = jobs[j]
        if alike_but_for_weight(job, split):
            rank = job.weight - split.weight if job.weight != split.weight else float(branch.job - j)
            if branch.above and rank >= 0.0:
                box[j].floor = max(box[j].floor, branch.cut)
            elif not branch.above and rank <= 0.0:
                box[j].ceiling = min(box[j].ceiling, branch.cut)


@inner
def improve(
    jobs: np.ndarray,
    capacity: float,
    table: np.ndarray,
    shares: np.ndarray,
    best: float,
    guess: float,
    tolerance: float,
    max_branches: int,
    space: Workspace,
) -> tuple[float, float, float]:
    """Replace `shares`, whose utility is `best`, with any better; return (utility, bound, price).

    Stops once the bound is within `tolerance` of the gain over the floors, or after `max_branches`. The
    floors must fit. With no shares yet, `best` is -inf; with no guess at the price, `guess` is 0.
    """
    count = len(jobs)
    box, trial, lean, rich = space.box[:count], space.shares[0], space.shares[1], space.shares[2]
    deepest = min(max_branches, _MAX_DEPTH)
    path, waiting = space.branches[: deepest + 1], space.branches[deepest + 1 :]

    at_floors, bound, price = np.nan, -np.inf, 0.0
    depth = pending = made = 0
    while True:
        for j in range(count):
            box[j] = jobs[j]
        for level in range(depth):
            _narrow(jobs, path[level], box)
        spare = spare_capacity(box, capacity)
        if spare >= 0.0:
            for j in range(count):
                if not is_concave(box[j], table):  # a shorter interval has a tighter envelope
                    box[j].ceiling = min(box[j].ceiling, box[j].floor + spare)
            guess, stranded = search_price(box, spare, guess, table, trial, lean, rich)
            reached, reachable = total_utility(box, trial, table), dual_bound(box, capacity, guess, table)
            if depth == 0:
                price = guess
                if stranded >= 0:
                    at_floors = floor_utility(jobs, table)
            if reached > best:
                best = reached
                for j in range(count):
                    shares[j] = trial[j]
            margin = tolerance * (best - at_floors) + 1e-13 * abs(best)
            if stranded >= 0 and reachable > best + margin and made < max_branches and depth < deepest:
                made += 1
                step = rich[stranded] - lean[stranded]
                part = min(max((trial[stranded] - lean[stranded]) / step, 0.1), 0.9)
                for later in range(2):  # the nearer side goes on top
                    branch = waiting[pending]
                    branch.depth, branch.job, branch.cut = depth, stranded, lean[stranded] + part * step
                    branch.above, branch.bound, branch.price = later == (part > 0.5), reachable, guess
                    pending += 1
            else:
                bound = max(bound, reachable)
        while pending and waiting[pending - 1].bound <= best + tolerance * (best - at_floors):
            pending -= 1
            bound = max(bound, waiting[pending].bound)
        if not pending:
            return best, max(bound, best), price
        pending -= 1
        branch = waiting[pending]
        path[branch.depth] = branch
        depth, guess = branch.depth + 1, branch.price
