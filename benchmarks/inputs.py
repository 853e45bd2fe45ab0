"""Generated problems, as users would write them."""

import itertools
from typing import Any

import numpy as np

from allocator import curves
from allocator.problems import Problems


def job_numbers(problems: Problems) -> dict[str, np.ndarray]:
    request = problems.request
    return {
        "request": request,
        "alpha": problems.floor / request,
        "beta": problems.ceiling / request,
        "weight": problems.weight,
        "shape": problems.shape,
    }


def as_dicts(problems: Problems, decimals: int = 15) -> list[dict[str, Any]]:
    numbers = job_numbers(problems)
    jobs = [
        dict(zip(numbers, row, strict=True), utility=curves.NAMES[curve])
        for row, curve in zip(
            np.transpose([*numbers.values()]).round(decimals).tolist(), problems.curve, strict=True
        )
    ]
    spans = zip(problems.capacity.tolist(), itertools.pairwise(problems.offsets), strict=True)
    return [{"capacity": capacity, "jobs": jobs[first:end]} for capacity, (first, end) in spans]
