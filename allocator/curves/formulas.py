"""The built-in curves, written once for both PyTorch tensors and Numba scalars.

With z = share / request and s = shape, a curve gives its `value`, its `slope`, and its `knee`: the z at
which the slope has fallen to `rate`, with the give there, -dz / d ln(rate). On any interval, the best
response to a price is the clipped knee or the lower end.

A new curve is a class here, added to the end of `FORMULAS`. It must be concave, as all but the sigmoid are.
A rate can be as small as 1e-290, so divide by it, and not by its square.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numba.extending import overload

Real = Any  # a tensor, or a float
NEARLY_STRAIGHT = 1e-12  # stands in for no curvature, so that a straight line has a knee


def exp(x: Real) -> Real:
    return np.exp(x) if isinstance(x, float) else x.exp()


def log(x: Real) -> Real:
    return np.log(x) if isinstance(x, float) else x.log()


def sqrt(x: Real) -> Real:
    return np.sqrt(x) if isinstance(x, float) else x.sqrt()


def at_least(x: Real, least: Real) -> Real:
    return max(x, least) if isinstance(x, float) else x.clamp(min=least)


overload(exp, strict=False)(lambda x: lambda x: math.exp(x))
overload(log, strict=False)(lambda x: lambda x: math.log(x))
overload(sqrt, strict=False)(lambda x: lambda x: math.sqrt(x))
overload(at_least, strict=False)(lambda x, least: lambda x, least: x if x > least else least)


class Formula:
    name: ClassVar[str]
    default_shape: ClassVar[float]
    shape_range: ClassVar[tuple[float, float]]  # both ends allowed
    pod_range: ClassVar[tuple[float, float]]  # what a pod's annotation may ask for, unless the operator says
    value: Any
    slope: Any
    knee: Any


class Log(Formula):
    name, default_shape, shape_range = "log", 0.05, (1e-9, 1e6)
    pod_range = (0.01, 10)

    @staticmethod
    def value(z: Real, s: Real) -> Real:
        return log(z + s)

    @staticmethod
    def slope(z: Real, s: Real) -> Real:
        return 1.0 / (z + s)

    @staticmethod
    def knee(rate: Real, s: Real) -> tuple[Real, Real]:
        give = 1.0 / rate
        return give - s, give


class Quadratic(Formula):
    name, default_shape, shape_range = "quadratic", 1.0, (0.0, 1e6)
    pod_range = (0, 4)

    @staticmethod
    def value(z: Real, s: Real) -> Real:
        return z - s * (z - 1.0) * (z - 1.0)

    @staticmethod
    def slope(z: Real, s: Real) -> Real:
        return 1.0 - 2.0 * s * (z - 1.0)

    @staticmethod
    def knee(rate: Real, s: Real) -> tuple[Real, Real]:
        reach = 0.5 / at_least(s, NEARLY_STRAIGHT)
        return 1.0 + (1.0 - rate) * reach, rate * reach


class Sigmoid(Formula):
    name, default_shape, shape_range = "sigmoid", 10.0, (1e-9, 1e6)
    pod_range = (1, 20)

    @staticmethod
    def value(z: Real, s: Real) -> Real:
        return 1.0 / (1.0 + exp(s * (1.0 - z)))

    @staticmethod
    def slope(z: Real, s: Real) -> Real:
        tail = exp(-s * abs(z - 1.0))
        return s * tail / ((1.0 + tail) * (1.0 + tail))

    @staticmethod
    def knee(rate: Real, s: Real) -> tuple[Real, Real]:
        steepest = at_least(0.25 * s / rate, 1.0)  # the slope peaks at s / 4, at the request
        root = sqrt(1.0 - 1.0 / steepest)
        return 1.0 + log(steepest * (1.0 + root) * (1.0 + root)) / s, 1.0 / (s * at_least(root, 0.1))


class Amdahl(Formula):
    name, default_shape, shape_range = "amdahl", 0.9, (1e-9, 1.0)
    pod_range = (0.01, 1)

    @staticmethod
    def value(z: Real, s: Real) -> Real:
        return z / ((1.0 - s) * z + s)

    @staticmethod
    def slope(z: Real, s: Real) -> Real:
        time = (1.0 - s) * z + s
        return s / (time * time)

    @staticmethod
    def knee(rate: Real, s: Real) -> tuple[Real, Real]:
        time, serial = sqrt(s / rate), at_least(1.0 - s, NEARLY_STRAIGHT)
        return (time - s) / serial, 0.5 * time / serial


FORMULAS: tuple[type[Formula], ...] = (Log, Quadratic, Sigmoid, Amdahl)  # a curve's id is its place here
LOG, QUADRATIC, SIGMOID, AMDAHL = range(4)
MEASURED = len(FORMULAS)
