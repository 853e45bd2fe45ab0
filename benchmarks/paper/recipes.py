"""The settings that the paper leaves open, for each family of problems.

They were chosen from short runs on problems made of the training half of the jobs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from allocator.paper.network import Design
from benchmarks.paper.cases import Family

FRAME_ITERATIONS = {"quadratic": 20, "sigmoid": 40}
# Training pushes the augmented steps on sigmoids to the edge of stability, where they flip for ever.
FULL_STEPS, RATE_PART = 120, 0.5


class Scales(NamedTuple):
    gradient: float
    primal: float
    dual: float
    penalty: float
    pull: float  # the capacity constraint's damping, times the jobs


# By curve, whether augmented, and jobs. Other numbers of jobs get scales in between.
SCALES = {
    ("quadratic", False): {10: Scales(1, 0.03, 0.1, 0, 10)},
    ("quadratic", True): {10: Scales(1, 0.02, 0.1, 10, 10)},
    ("sigmoid", False): {
        10: Scales(0.3, 0.1, 0.1, 0, 10),
        50: Scales(0.03, 0.006, 0.5, 0, 10),
        100: Scales(0.03, 0.005, 0.6, 0, 10),
    },
    ("sigmoid", True): {
        10: Scales(0.1, 0.1, 0.05, 6, 0.5),
        50: Scales(0.08, 0.03, 0.09, 25, 2.3),
        100: Scales(0.08, 0.025, 0.09, 30, 2.7),
    },
}


@dataclass(frozen=True)
class Recipe:
    family: Family
    design: Design
    damping: float
    frame_iterations: int  # K
    longer: int = 1  # times the budget's epochs
    rate_part: float = 1.0  # of the paper's learning rate


def recipe(family: Family, augmented: bool = False) -> Recipe:
    known = SCALES[family.curve, augmented]
    columns = zip(*known.values(), strict=True)
    scales = Scales(*(float(np.interp(family.jobs, list(known), column)) for column in columns))
    is_calmed = augmented and family.curve == "sigmoid"
    design = Design(
        gradient_scale=scales.gradient,
        primal_scale=scales.primal,
        dual_scale=scales.dual,
        penalty=scales.penalty,
        full_steps=FULL_STEPS * is_calmed,
    )
    damping, rate_part = scales.pull / family.jobs, RATE_PART if is_calmed else 1.0
    return Recipe(family, design, damping, FRAME_ITERATIONS[family.curve], rate_part=rate_part)
