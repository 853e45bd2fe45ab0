"""The one gate that every solver's answer passes: made feasible, given a bound, and backed up."""

from typing import Any, NamedTuple, Self

import numpy as np

from allocator.certificate.branching import improve, workspace
from allocator.certificate.price_search import EPSILON, floor_utility, spare_capacity, total_utility
from allocator.compiled import inner, kernel, record
from allocator.compiled.team import least, mine, total
from allocator.curves.formulas import NEARLY_STRAIGHT
from allocator.curves.jobs import marginal, respond
from allocator.problems import Problems, Status

# What is known of a problem. It begins OPEN, and a GPU may take it as far as APPROVED.
OPEN, INFEASIBLE, UNCONTENDED, PROPOSED, CERTIFIED, APPROVED, BACKED_UP, REPLACED = range(8)
ANSWER = record(
    [
        ("state", "i8"),
        ("iterations", "i8"),
        ("unproven", "i8"),
        ("utility", "f8"),
        ("bound", "f8"),
        ("gain", "f8"),  # over the floors, by the network's count
        ("price", "f8"),  # at first the last one, or 0
    ]
)
Answer = Any  # a record of ANSWER


class Sheet(NamedTuple):
    """Problems and their answers in the making, as compiled code sees them."""

    jobs: np.ndarray
    offsets: np.ndarray
    capacity: np.ndarray
    table: np.ndarray
    start: np.ndarray  # empty for a cold start
    shares: np.ndarray
    answers: np.ndarray

    @classmethod
    def of(cls, problems: Problems, start: np.ndarray, shares: np.ndarray, answers: np.ndarray) -> Self:
        return cls(
            problems.jobs(), problems.offsets, problems.capacity, problems.table.rows, start, shares, answers
        )


@inner
def most_jobs(sheet: Sheet) -> int:
    most = 0
    for b in range(len(sheet.capacity)):
        most = max(most, sheet.offsets[b + 1] - sheet.offsets[b])
    return most


@inner
def triage_node(
    node: np.ndarray, capacity: float, table: np.ndarray, shares: np.ndarray, answer: Answer
) -> None:
    """Answer a problem that leaves no choice: all that the jobs want fits, or no more than their floors."""
    jobs, own = mine(node), mine(shares)
    wanted = price = 0.0
    for j in range(len(jobs)):
        own[j] = respond(jobs[j], 0.0, table)[0]
        wanted += own[j]
    spare = 0.0
    if total(wanted) > capacity:
        spare = spare_capacity(node, capacity)
        if spare > 0.0:
            answer.price = answer.price if 0.0 < answer.price < 1e100 else 0.0
            return
        for j in range(len(jobs)):
            if own[j] > jobs[j].floor:
                price = max(price, marginal(jobs[j], jobs[j].floor, table))
            own[j] = jobs[j].floor
    answer.state, answer.price = INFEASIBLE if spare < 0.0 else UNCONTENDED, abs(least(-price))
    answer.utility = answer.bound = np.nan if spare < 0.0 else total_utility(node, shares, table)


@kernel
def triage(sheet: Sheet) -> None:
    for b in range(len(sheet.capacity)):
        own = slice(sheet.offsets[b], sheet.offsets[b + 1])
        triage_node(sheet.jobs[own], sheet.capacity[b], sheet.table, sheet.shares[own], sheet.answers[b])


@inner
def _make_feasible(node: np.ndarray, capacity: float, all_shares: np.ndarray) -> None:
    """Clip to the bounds, then cut what is above the floors in proportion. NaN becomes the floor.

    A share within rounding of a bound becomes that bound, and a cut as small as rounding spares those.
    """
    jobs, shares = mine(node), mine(all_shares)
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
    taken, between, spare = total(taken), total(between), spare_capacity(node, capacity)
    if taken > spare:
        slight = taken - spare < 1e-9 * between
        kept = 1.0 - (taken - spare) / between if slight else spare / taken
        for j in range(len(jobs)):
            if not slight or shares[j] < jobs[j].ceiling:
                shares[j] = min(jobs[j].floor + (shares[j] - jobs[j].floor) * kept, shares[j])


@inner
def rounding(node: np.ndarray, capacity: float, utility: float, price: float) -> float:
    """The most that a utility or a bound can be out by."""
    weight = 0.0  # utilities of opposite signs can hide large terms in a small sum
    for job in mine(node):
        weight += job.weight
    error = 4.0 * (len(node) + 16) * EPSILON * (abs(utility) + price * capacity + total(weight))
    return error + 100.0 * NEARLY_STRAIGHT * price * max(spare_capacity(node, capacity), 0.0)


@inner
def approve(node: np.ndarray, capacity: float, table: np.ndarray, shares: np.ndarray, answer: Answer) -> None:
    """Finish a problem that needs no search."""
    _make_feasible(node, capacity, shares)
    answer.state, answer.utility = APPROVED, total_utility(node, shares, table)
    answer.bound = max(answer.bound, answer.utility) + rounding(node, capacity, answer.utility, answer.price)


@kernel
def certify(sheet: Sheet, backstop: bool, tolerance: float, max_branches: int) -> None:
    """Finish every problem that `triage` left. Without `backstop`, a search only finds a missing bound."""
    table, space = sheet.table, workspace(most_jobs(sheet), max_branches)
    for b in range(len(sheet.capacity)):
        own, answer = slice(sheet.offsets[b], sheet.offsets[b + 1]), sheet.answers[b]
        node, shares, capacity = sheet.jobs[own], sheet.shares[own], sheet.capacity[b]
        if answer.state == CERTIFIED or (answer.state == PROPOSED and answer.iterations and not backstop):
            approve(node, capacity, table, shares, answer)
        if answer.state != OPEN and answer.state != PROPOSED:
            continue
        proposed = -np.inf
        if answer.state == PROPOSED:
            _make_feasible(node, capacity, shares)
            answer.utility = proposed = total_utility(node, shares, table)
        found = shares if backstop else np.empty(len(shares))
        branches = max_branches * 512 // max(len(node), 512)  # so time grows no faster than the node
        best, bound, answer.price = improve(
            node, capacity, table, found, proposed, answer.price, tolerance, branches, space
        )
        error = rounding(node, capacity, best, answer.price)
        answer.bound = bound + error
        if backstop:
            answer.utility, answer.state = best, REPLACED if best > proposed else BACKED_UP
            gap = bound - best - error - 1e-13 * abs(best)
            answer.unproven = gap > 0.0 and gap > tolerance * (best - floor_utility(node, table))


@kernel
def tally(answers: np.ndarray, status: np.ndarray) -> tuple[int, int, int, int]:
    """Mark the infeasible in `status`. Count the uncontended, the iterations, and how often the
    backstop followed the network, and won."""
    uncontended = iterations = searched = replaced = 0
    for b in range(len(answers)):
        state = answers[b].state
        status[b] = Status.INFEASIBLE.value if state == INFEASIBLE else Status.OK.value
        uncontended += state == UNCONTENDED
        iterations += answers[b].iterations
        searched += answers[b].iterations > 0 and state in (BACKED_UP, REPLACED)
        replaced += answers[b].iterations > 0 and state == REPLACED
    return uncontended, iterations, searched, replaced
