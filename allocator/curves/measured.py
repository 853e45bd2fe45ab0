"""Curves drawn through a user's measurements.

Such a curve joins its points with straight lines, starts at the origin unless measured there, is flat
after the last point, and is scaled to peak at 1. Each distinct one has a row in a table that the whole
process shares, and that row's number serves as the curve's shape.
"""

import itertools
import math
import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np

from allocator.curves.formulas import MEASURED
from allocator.errors import UserError

MAX_POINTS = 64
_SLOTS = MAX_POINTS + 2  # the origin, and a point far out on the flat tail
_FAR = 1e30
ROW = np.dtype([("z", "f8", _SLOTS), ("value", "f8", _SLOTS), ("concave", "?")], align=True)

_lock = threading.Lock()
_table = np.zeros(1, ROW)
_rows: dict[bytes, int] = {}
_holders: Counter[int] = Counter()
_free = [0]


def table() -> np.ndarray:
    """The rows, for compiled code. Ask again after interning: the table may have grown."""
    return _table


def intern(points: Sequence[Sequence[float]], request: float) -> tuple[int, float]:
    """Return the (curve, shape) for points of (share, throughput), with shares in the request's unit."""
    global _table
    row = _draw(points, request)
    with _lock:
        number = _rows.get(_key(row))
        if number is None:
            if not _free:
                _free.extend(range(len(_table), 2 * len(_table)))
                _table = np.concatenate([_table, np.zeros_like(_table)])
            number = _rows[_key(row)] = _free.pop()
            _table[number] = row
        _holders[number] += 1
    return MEASURED, float(number)


def release(shape: float) -> None:
    """Undo one `intern`. The last release frees the row for another curve."""
    number = int(shape)
    with _lock:
        _holders[number] -= 1
        if not _holders[number]:
            del _holders[number], _rows[_key(_table[number])]
            _free.append(number)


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
