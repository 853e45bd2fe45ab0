"""The settings that the paper leaves open, for each family of problems.

They were searched for on problems made of the training half of the jobs, with equal effort for both methods.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from allocator.paper.network import Design
from benchmarks.paper.cases import JOBS, Family

FRAME_ITERATIONS = {"quadratic": 20, "sigmoid": 40}


class Scales(NamedTuple):
    gradient: float
    primal: float
    dual: float
    penalty: float
    damping: float  # of the capacity constraint


# By curve and whether augmented: for 10 jobs, then for 100. Between those, each is a power of the jobs.
SCALES = {
    ("quadratic", False): [Scales(1, 0.03, 0.1, 0, 1)],
    ("quadratic", True): [Scales(1, 0.03, 0.1, 3, 1)],
    ("sigmoid", False): [Scales(0.3, 0.1, 0.1, 0, 1), Scales(0.1, 0.03, 1, 0, 0.03)],
    ("sigmoid", True): [Scales(0.3, 0.2, 0.1, 5, 0.07), Scales(0.08, 0.025, 0.09, 30, 0.027)],
}


@dataclass(frozen=True)
class Recipe:
    family: Family
    design: Design
    damping: float
    frame_iterations: int  # K


def recipe(family: Family, augmented: bool = False) -> Recipe:
    ends, way = SCALES[family.curve, augmented], math.log10(family.jobs / JOBS)
    scales = Scales(*(few ** (1 - way) * many**way for few, many in zip(ends[0], ends[-1], strict=True)))
    design = Design(
        gradient_scale=scales.gradient,
        primal_scale=scales.primal,
        dual_scale=scales.dual,
        penalty=scales.penalty,
    )
    return Recipe(family, design, scales.damping, FRAME_ITERATIONS[family.curve])
