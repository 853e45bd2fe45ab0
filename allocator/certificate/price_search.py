"""Search for the price at which one node's jobs together ask for its capacity.

Exact for concave curves. Otherwise it solves the concave envelope, which gives a bound, and leaves at
most one job stranded between its two best responses.
"""

import math

import numpy as np

from allocator.compiled import inner
from allocator.compiled.team import mine, rank, total
from allocator.curves.jobs import is_concave, respond, utility

EPSILON = float(np.finfo(float).eps)
_MAX_STEPS = 300


@inner
def spare_capacity(jobs: np.ndarray, capacity: float) -> float:
    """What is left above the floors, less the most that summing can err. Negative if they do not fit."""
    spare = capacity if rank() == 0 else 0.0
    for job in mine(jobs):
        spare -= job.floor
    spare, error = total(spare), 2.0 * (len(jobs) + 1) * EPSILON * capacity
    return spare if spare < -error else max(spare - error, 0.0)


@inner
def total_utility(jobs: np.ndarray, shares: np.ndarray, table: np.ndarray) -> float:
    own, own_shares, reached = mine(jobs), mine(shares), 0.0
    for j in range(len(own)):
        reached += utility(own[j], own_shares[j], table)
    return total(reached)


@inner
def floor_utility(jobs: np.ndarray, table: np.ndarray) -> float:
    at_floors = 0.0
    for j in range(len(jobs)):
        at_floors += utility(jobs[j], jobs[j].floor, table)
    return at_floors


@inner
def dual_bound(jobs: np.ndarray, capacity: float, price: float, table: np.ndarray) -> float:
    """An upper bound on the utility, whatever the price."""
    reached, unsold = 0.0, capacity
    for j in range(len(jobs)):
        share = respond(jobs[j], price, table)[0]
        reached += utility(jobs[j], share, table)
        unsold -= share
    return reached + price * unsold


@inner
def _chord(jobs: np.ndarray, lean: np.ndarray, rich: np.ndarray, table: np.ndarray) -> float:
    """The price at which the two allocations are equally good."""
    gain = extra = 0.0
    for j in range(len(jobs)):
        if rich[j] != lean[j]:
            gain += utility(jobs[j], rich[j], table) - utility(jobs[j], lean[j], table)
            extra += rich[j] - lean[j]
    return max(gain / extra, 0.0)


@inner
def _blend(
    jobs: np.ndarray, lean: np.ndarray, rich: np.ndarray, part: float, table: np.ndarray, shares: np.ndarray
) -> int:
    """Go `part` of the way from lean to rich, and return the stranded job or -1.

    Jobs that are not concave pool their parts and take all or nothing in turn.
    """
    pool = 0.0
    for j in range(len(jobs)):
        if not is_concave(jobs[j], table):
            pool += part * (rich[j] - lean[j])
    stranded = -1
    for j in range(len(jobs)):
        step = rich[j] - lean[j]
        if is_concave(jobs[j], table):
            taken = part * step
        else:
            taken = min(pool, step)
            pool -= taken
            if 0.0 < taken < step:
                stranded = j
        shares[j] = min(lean[j] + taken, jobs[j].ceiling)
    return stranded


@inner
def search_price(
    jobs: np.ndarray,
    spare: float,
    guess: float,
    table: np.ndarray,
    shares: np.ndarray,
    lean: np.ndarray,
    rich: np.ndarray,
) -> tuple[float, int]:
    """Divide `spare` above the floors into `shares`; return the price and the stranded job or -1.

    `lean` and `rich` end as the responses to the nearest prices found too high and too low. Newton steps
    in ln(price) do the work; where demand jumps or is flat, the chord between those two takes over.
    """
    over, under = -spare, spare
    for j in range(len(jobs)):
        lean[j] = jobs[j].floor
        shares[j] = rich[j] = respond(jobs[j], 0.0, table)[0]
        over += rich[j] - lean[j]
    if over <= 0.0:
        return 0.0, -1
    low, high, last_miss = 0.0, np.inf, np.inf
    price = guess if guess > 0.0 else _chord(jobs, lean, rich, table)
    for _ in range(_MAX_STEPS):
        excess, give = -spare, 0.0
        for j in range(len(jobs)):
            shares[j] = lean[j]
            if rich[j] != lean[j]:
                shares[j], own_give = respond(jobs[j], price, table)
                give += own_give
            excess += shares[j] - jobs[j].floor
        if excess > 0.0:
            low, over, side = price, excess, rich
        else:
            high, under, side = price, -excess, lean
        for j in range(len(jobs)):
            side[j] = shares[j]
        if abs(excess) <= 1e-11 * spare:
            break
        price *= math.exp(excess / give)
        if not (low < price < high and abs(excess) < 0.7 * last_miss and abs(excess) < 30.0 * give):
            price = min(max(_chord(jobs, lean, rich, table), low), high)
            if not low * (1.0 + 1e-11) < price < high * (1.0 - 1e-11):
                break
        last_miss = abs(excess)
    return price, _blend(jobs, lean, rich, under / (over + under), table, shares)
