"""The figures that the paper states in its text and its Table I. It reports no constraint violation."""

from typing import NamedTuple


class Convergence(NamedTuple):
    accuracy: dict[int, float]  # the mean, by iteration
    fifth_percentile: float  # after 1,000 iterations
    fewer_iterations: float  # than GDM needs to reach 0.90
    less_time: float


class Size(NamedTuple):
    accuracy: float  # after 10 iterations
    deviation: float
    iterations: int  # to reach 0.97
    seconds: float  # on a TITAN Xp


CONVERGENCE = {
    "quadratic": Convergence({22: 0.90, 67: 0.98, 1000: 0.99}, 0.96, 0.86, 0.56),
    "sigmoid": Convergence({11: 0.90, 68: 0.97, 1000: 0.98}, 0.91, 0.81, 0.33),
}
LAST_SIGMOID_ACCURACY = CONVERGENCE["sigmoid"].accuracy[1000]
PROJECTIONS_THAT_WORK = ("power-2", "power-4", "power-6")  # best first
PROJECTION_FIFTH_PERCENTILE = 0.9  # which those exceed
SHIFT = {0: (0.99, 0.01), 100: (0.89, 0.18)}  # by the percentage added to μ's range: accuracy, deviation
SIZES = {
    10: Size(0.90, 0.09, 68, 1.2),
    50: Size(0.94, 0.04, 66, 1.2),
    70: Size(0.92, 0.06, 62, 1.0),
    90: Size(0.92, 0.05, 70, 1.2),
    100: Size(0.96, 0.03, 66, 1.2),
}
