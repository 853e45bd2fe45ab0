"""How good an answer is, beside the best that there is."""

import numpy as np

from allocator import curves
from allocator.problems import Problems


def utility_at(problems: Problems, shares: np.ndarray) -> np.ndarray:
    return problems.total(
        problems.weight
        * curves.value(problems.curve, problems.shape, shares / problems.request, problems.table)
    )


def accuracy(utility: np.ndarray, best: np.ndarray) -> np.ndarray:
    """The paper's relative accuracy, 1 - shortfall / |best|, kept from 0 to 1."""
    return _part(best - utility, np.abs(best))


def gain(problems: Problems, utility: np.ndarray, best: np.ndarray) -> np.ndarray:
    """The part won of what can be gained over the floors. Unlike accuracy, it is sound near a best of 0."""
    return _part(best - utility, best - utility_at(problems, problems.floor))


def infeasible(problems: Problems, shares: np.ndarray) -> np.ndarray:
    """Which problems' shares break a bound at all, or the capacity by more than a sum's rounding."""
    astray = ~((problems.floor <= shares) & (shares <= problems.ceiling))
    return (problems.total(astray) > 0) | (problems.total(shares) > problems.capacity * (1 + 1e-15))


def _part(shortfall: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.clip(1 - shortfall / np.maximum(whole, 1e-300), 0, 1)
