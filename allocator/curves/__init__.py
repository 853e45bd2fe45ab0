"""Curves by id and name, and their values, slopes and best responses over NumPy arrays.

Arguments broadcast, and one call may mix curves. `formulas` has the mathematics; a `CurveTable` makes the
(curve, shape) of a user's own points, and must be passed with them.
"""

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import kernel
from allocator.curves.formulas import AMDAHL, FORMULAS, LOG, MEASURED, QUADRATIC, SIGMOID
from allocator.curves.jobs import UNKNOWN_CURVE, has_unknown_curve, marginal, pack, respond, utility
from allocator.curves.measured import NO_CURVES, CurveTable
from allocator.errors import UserError

__all__ = ["AMDAHL", "FORMULAS", "LOG", "MEASURED", "QUADRATIC", "SIGMOID", "CurveTable"]

NAMES = (*(curve.name for curve in FORMULAS), "measured")
IDS = {name: curve for curve, name in enumerate(NAMES)}
DEFAULT_SHAPES = tuple(curve.default_shape for curve in FORMULAS)
SHAPE_RANGES = tuple(curve.shape_range for curve in FORMULAS)

_VALUE, _SLOPE, _RESPONSE = range(3)


def named(name: str, shape: float | None = None) -> tuple[int, float]:
    """The checked (curve, shape) of a built-in curve."""
    curve = IDS.get(name.strip().lower())
    if curve is None:
        raise UserError(f"unknown curve {name[:40]!r}: utility must be one of {', '.join(NAMES)}")
    if curve == MEASURED:
        raise UserError("a measured curve needs its points")
    if shape is None:
        return curve, DEFAULT_SHAPES[curve]
    least, most = SHAPE_RANGES[curve]
    if not least <= shape <= most:
        raise UserError(f"the shape of {NAMES[curve]} must be from {least:g} to {most:g}, not {shape:g}")
    return curve, shape


def value(curve: ArrayLike, shape: ArrayLike, z: ArrayLike, table: CurveTable = NO_CURVES) -> np.ndarray:
    """u(z), where z = share / request."""
    return _map(_VALUE, table, z, curve, shape, 1.0, 1.0, 0.0, 0.0)


def slope(curve: ArrayLike, shape: ArrayLike, z: ArrayLike, table: CurveTable = NO_CURVES) -> np.ndarray:
    """u'(z)"""
    return _map(_SLOPE, table, z, curve, shape, 1.0, 1.0, 0.0, 0.0)


def best_response(
    curve: ArrayLike,
    shape: ArrayLike,
    weight: ArrayLike,
    request: ArrayLike,
    floor: ArrayLike,
    ceiling: ArrayLike,
    price: ArrayLike,
    table: CurveTable = NO_CURVES,
) -> np.ndarray:
    """The share from floor to ceiling that maximises weight · u(share / request) - price · share."""
    return _map(_RESPONSE, table, price, curve, shape, weight, request, floor, ceiling)


def _map(question: int, table: CurveTable, argument: ArrayLike, *columns: ArrayLike) -> np.ndarray:
    answers = np.empty(np.broadcast(argument, *columns).shape)
    answers[...] = argument
    _answer(question, pack(answers.shape, *columns).ravel(), table.rows, answers.reshape(-1))
    return answers


@kernel
def _answer(question: int, jobs: np.ndarray, table: np.ndarray, numbers: np.ndarray) -> None:
    for j in range(len(jobs)):
        if has_unknown_curve(jobs[j], table):
            raise ValueError(UNKNOWN_CURVE)
        if question == _VALUE:
            numbers[j] = utility(jobs[j], numbers[j], table)
        elif question == _SLOPE:
            numbers[j] = marginal(jobs[j], numbers[j], table)
        else:
            numbers[j] = respond(jobs[j], numbers[j], table)[0]
