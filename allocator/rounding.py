"""Round shares to whole millicores."""

import math

import numpy as np

from allocator.compiled import kernel
from allocator.problems import Problems


def whole_shares(problems: Problems, shares: np.ndarray) -> np.ndarray:
    """Round feasible shares, each by less than 1, keeping the bounds and the capacity.

    Floors and ceilings must be whole numbers. The floors of an infeasible problem stay as they are.
    """
    whole = np.empty(len(shares), np.int64)
    _round(
        problems.offsets, problems.capacity, problems.floor, problems.ceiling, np.array(shares, float), whole
    )
    return whole


@kernel
def _round(
    offsets: np.ndarray,
    capacity: np.ndarray,
    floor: np.ndarray,
    ceiling: np.ndarray,
    shares: np.ndarray,
    whole: np.ndarray,
) -> None:
    for b in range(len(capacity)):
        left = math.floor(capacity[b])
        for j in range(offsets[b], offsets[b + 1]):
            # A share a hair under a whole number, such as its ceiling, means that number.
            whole[j] = math.floor(min(max(shares[j] + 1e-4, floor[j]), ceiling[j]))
            left -= whole[j]
        carried = 0.5
        for j in range(offsets[b], offsets[b + 1]):
            fraction = shares[j] - whole[j]
            carried += fraction
            if carried >= 1.0 and fraction > 1e-4 and left > 0 and whole[j] + 1 <= ceiling[j]:
                whole[j] += 1
                carried -= 1.0
                left -= 1
            elif left < 0 and fraction < 0.0 and whole[j] - 1 >= floor[j]:
                whole[j] -= 1
                left += 1
