"""The threads that solve one node together: one on a CPU, as here, and a warp on a GPU.

Code for both takes `mine` of each array over jobs, loops over that, and passes its sums through `total`.
Every thread of the team must reach each call of the functions that combine values.
"""

import numpy as np

from allocator.compiled import inner

__all__ = ["least", "meet", "mine", "rank", "size", "total", "total_before"]


@inner
def size() -> int:
    return 1


@inner
def rank() -> int:
    """Which thread this is."""
    return 0


@inner
def mine(array: np.ndarray) -> np.ndarray:
    """Every `size`-th item, from `rank` on."""
    return array


@inner
def total(number: float) -> float:
    return number


@inner
def least(number: float) -> float:
    return number


@inner
def total_before(number: float) -> float:
    """The sum over the threads of lower rank."""
    return 0.0


@inner
def meet() -> None:
    """Wait until what each thread has written can be read by the others."""
