"""The host's check of answers that a GPU has approved itself."""

import numpy as np

from allocator.certificate.branching import Workspace, improve, workspace
from allocator.certificate.certifying import (
    APPROVED,
    INFEASIBLE,
    PROPOSED,
    UNCONTENDED,
    Answer,
    Sheet,
    most_jobs,
    rounding,
)
from allocator.certificate.price_search import EPSILON, floor_utility, spare_capacity, total_utility
from allocator.compiled import inner, kernel


@kernel
def is_sound(sheet: Sheet, every: int, turn: int, tolerance: float) -> bool:
    """Check each problem's bounds, capacity and gap. Solve every `every`-th again, from `turn` on."""
    space = workspace(most_jobs(sheet), 0)
    for b in range(len(sheet.capacity)):
        own, answer = slice(sheet.offsets[b], sheet.offsets[b + 1]), sheet.answers[b]
        node, shares, capacity = sheet.jobs[own], sheet.shares[own], sheet.capacity[b]
        within, taken = True, 0.0
        for j in range(len(node)):
            within &= (node[j].floor <= shares[j]) & (shares[j] <= node[j].ceiling)
            taken += shares[j]
        if answer.state == PROPOSED:  # the host finishes it
            sound = 0.0 <= answer.price < np.inf
        elif answer.state == INFEASIBLE:
            sound = within and spare_capacity(node, capacity) < 0.0
        else:
            sound = (
                (answer.state == APPROVED or answer.state == UNCONTENDED)
                and within
                and taken <= capacity * (1.0 + 4.0 * (len(node) + 1) * EPSILON)
                and -np.inf < answer.utility <= answer.bound
                and answer.bound - answer.utility
                <= 2.0 * tolerance * answer.gain
                + 2.0 * rounding(node, capacity, answer.utility, answer.price)
                and 0.0 <= answer.price < np.inf
                and (
                    b % every != turn
                    or _is_as_good_as_claimed(node, capacity, sheet.table, shares, answer, tolerance, space)
                )
            )
        if not sound:
            return False
    return True


@inner
def _is_as_good_as_claimed(
    node: np.ndarray,
    capacity: float,
    table: np.ndarray,
    shares: np.ndarray,
    answer: Answer,
    tolerance: float,
    space: Workspace,
) -> bool:
    utility = total_utility(node, shares, table)
    # Steep curves magnify the last bits in which the two processors' exp and log differ.
    error = 1e3 * rounding(node, capacity, utility, answer.price)
    best = improve(node, capacity, table, space.shares[0], utility, answer.price, tolerance, 0, space)[0]
    return (
        abs(answer.utility - utility) <= error
        and best <= answer.bound + error
        and best - utility <= 2.0 * tolerance * (best - floor_utility(node, table)) + error
    )
