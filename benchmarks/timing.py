"""Timing a call that can be repeated."""

import timeit
from collections.abc import Callable
from typing import Any


def best_seconds(work: Callable[[], Any], clock: Callable[[], float] = timeit.default_timer) -> float:
    """The best of at least three runs, and of as many as fit in half a second."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        times.append(timeit.timeit(work, timer=clock, number=1))
    return min(times)
