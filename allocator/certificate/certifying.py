"""The one gate that every solver's answer passes: made feasible, given a bound, and backed up."""

import numpy as np

from allocator.certificate.branching import Workspace, improve
from allocator.certificate.price_search import EPSILON, floor_utility, spare_capacity, total_utility
from allocator.compiled import inner, kernel
from allocator.curves.formulas import NEARLY_STRAIGHT
from allocator.curves.jobs import marginal, respond

# What is known of a problem. It begins OPEN.
STATES = range(7)
OPEN, INFEASIBLE, UNCONTENDED, PROPOSED, CERTIFIED, BACKED_UP, REPLACED = STATES
ANSWER = np.dtype(
    [
        ("state", "i8"),
        ("iterations", "i8"),
        ("unproven", "i8"),
        ("utility", "f8"),
        ("bound", "f8"),
        ("price", "f8"),
    ]
)


@kernel
def triage(
    jobs: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    shares: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Answer the problems that leave no choice: all that the jobs want fits, or no more than their floors."""
    for b in range(len(capacity)):
        node, own, answer = jobs[offsets[b] : offsets[b + 1]], shares[offsets[b] : offsets[b + 1]], answers[b]
        wanted = 0.0
        for j in range(len(node)):
            own[j] = respond(node[j], 0.0, table)[0]
            wanted += own[j]
        if wanted > capacity[b]:
            spare = spare_capacity(node, capacity[b])
            if spare > 0.0:
                continue
            for j in range(len(node)):
                if own[j] > node[j].floor:
                    answer.price = max(answer.price, marginal(node[j], node[j].floor, table))
                own[j] = node[j].floor
            if spare < 0.0:
                answer.state, answer.utility, answer.bound = INFEASIBLE, np.nan, np.nan
                continue
        answer.state = UNCONTENDED
        answer.utility = answer.bound = total_utility(node, own, table)


@inner
def _make_feasible(jobs: np.ndarray, capacity: float, shares: np.ndarray) -> None:
    """Clip to the bounds, then cut what is above the floors in proportion. NaN becomes the floor.

    A share within rounding of a bound becomes that bound, and a cut as small as rounding spares those.
    """
    taken = between = 0.0
    for j in range(len(jobs)):
        floor, ceiling = jobs[j].floor, jobs[j].ceiling
        near = 1e-12 * min(ceiling - floor, capacity)
        if not shares[j] > floor + near:
            shares[j] = floor
        elif shares[j] >= ceiling - near:
            shares[j] = ceiling
        else:
            between += shares[j] - floor
        taken += shares[j] - floor
    spare = spare_capacity(jobs, capacity)
    if taken > spare:
        slight = taken - spare < 1e-9 * between
        kept = 1.0 - (taken - spare) / between if slight else spare / taken
        for j in range(len(jobs)):
            if not slight or shares[j] < jobs[j].ceiling:
                shares[j] = min(jobs[j].floor + (shares[j] - jobs[j].floor) * kept, shares[j])


@kernel
def certify(
    jobs: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    shares: np.ndarray,
    answers: np.ndarray,
    backstop: bool,
    tolerance: float,
    max_branches: int,
    space: Workspace,
) -> None:
    """Finish every problem that `triage` left. Without `backstop`, a search only finds a missing bound."""
    for b in range(len(capacity)):
        node, own, answer = jobs[offsets[b] : offsets[b + 1]], shares[offsets[b] : offsets[b + 1]], answers[b]
        if answer.state == INFEASIBLE or answer.state == UNCONTENDED:
            continue
        proposed = -np.inf
        if answer.state != OPEN:
            _make_feasible(node, capacity[b], own)
            answer.utility = proposed = total_utility(node, own, table)
        best = proposed
        searching = answer.state != CERTIFIED if backstop else answer.iterations == 0
        if searching:
            found = own if backstop else np.empty(len(own))
            branches = max_branches * 512 // max(len(node), 512)  # so time grows no faster than the node
            best, answer.bound, answer.price = improve(
                node, capacity[b], table, found, proposed, answer.price, tolerance, branches, space
            )
        size = abs(best) + answer.price * capacity[b]
        for job in node:
            size += job.weight  # utilities of opposite signs can hide large terms in a small sum
        rounding = 4.0 * (len(node) + 16) * EPSILON * size
        rounding += 100.0 * NEARLY_STRAIGHT * answer.price * spare_capacity(node, capacity[b])
        if searching and backstop:
            answer.utility, answer.state = best, REPLACED if best > proposed else BACKED_UP
            gap = answer.bound - best - rounding - 1e-13 * abs(best)
            answer.unproven = gap > 0.0 and gap > tolerance * (best - floor_utility(node, table))
        answer.bound = max(answer.bound, best) + rounding
