"""Curves drawn through a user's measurements.

Such a curve joins its points with straight lines, starts at the origin unless measured there, is flat
after the last point, and is scaled to peak at 1. Each distinct one has a row in a `CurveTable`, and that
row's number serves as the curve's shape.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from allocator.compiled import record
from allocator.curves.formulas import MEASURED
from allocator.errors import UserError

MAX_POINTS = 64
_SLOTS = MAX_POINTS + 2  # the origin, and a point far out on the flat tail
_FAR = 1e30
ROW = record([("z", "f8", _SLOTS), ("value", "f8", _SLOTS), ("concave", "?")])


class CurveTable:
    def __init__(self) -> None:
        self.rows = np.zeros(0, ROW)  # for compiled code; replaced as it grows
        self._numbers: dict[bytes, int] = {}
        self._owned: dict[Hashable, int] = {}
        self._holders: Counter[int] = Counter()
        self._free: list[int] = []

    def add(
        self, points: Sequence[Sequence[float]], request: float, owner: Hashable = None
    ) -> tuple[int, float]:
        """Return the (curve, shape) for points of (share, throughput), with shares in the request's unit.

        The curve replaces any that `owner` had. One without an owner lasts as long as the table.
        """
        row = _draw(points, request)
        number = self._numbers.get(_key(row))
        if number is None:
            if not self._free:
                self._free.extend(range(2 * len(self.rows), len(self.rows) - 1, -1))
                self.rows = np.concatenate([self.rows, np.zeros(len(self._free), ROW)], dtype=ROW)
            number = self._numbers[_key(row)] = self._free.pop()
            self.rows[number] = row
        self._holders[number] += 1
        if owner is not None:
            self.release(owner)
            self._owned[owner] = number
        return MEASURED, float(number)

    def release(self, owner: Hashable) -> None:
        """Let go of the owner's curve, if it has one. A row that nobody holds is used again."""
        if (number := self._owned.pop(owner, None)) is not None:
            self._holders[number] -= 1
            if not self._holders[number]:
                del self._holders[number], self._numbers[_key(self.rows[number])]
                self._free.append(number)


NO_CURVES = CurveTable()  # for calls with built-in curves alone; never added to


def _key(row: np.ndarray) -> bytes:
    return row["z"].tobytes() + row["value"].tobytes()


def _draw(points: Sequence[Sequence[float]], request: float) -> np.ndarray:
    if not 1 <= len(points) <= MAX_POINTS:
        raise UserError(f"a measured curve takes 1 to {MAX_POINTS} points, not {len(points)}")
    for share, throughput in points:
        if not (0 <= share < math.inf and 0 <= throughput < math.inf):
            raise UserError(f"the point ({share:g}, {throughput:g}) must be finite and not negative")
        if share and not 1e-9 <= share / request <= 1e9:
            raise UserError(f"the point at share {share:g} is not in the unit of the request, {request:g}")
    runs = itertools.groupby(
        sorted((share / request, speed) for share, speed in points), lambda point: point[0]
    )
    means = {0.0: 0.0} | {z: float(np.mean([speed for _, speed in repeats])) for z, repeats in runs}
    z, value = np.array(list(means)), np.array(list(means.values()))
    if not value.any():
        raise UserError("a measured curve needs a point with some throughput")
    row = np.zeros((), ROW)
    row["z"], row["value"] = _FAR * np.arange(1, _SLOTS + 1), value[-1] / value.max()
    row["z"][: len(z)], row["value"][: len(z)] = z, value / value.max()
    slopes = np.diff(row["value"]) / np.diff(row["z"])
    row["concave"] = (np.diff(slopes) <= 1e-12 * np.abs(slopes[1:])).all()
    return row
