"""One job as compiled code sees it: a `JOB` record, and what its curve says of it.

`table` is the `rows` of a `CurveTable`. The shape is `job["shape"]`, as Python's `job.shape` is NumPy's.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import inner, record
from allocator.curves.formulas import AMDAHL, FORMULAS, LOG, MEASURED, QUADRATIC, SIGMOID

JOB = record(
    [
        ("curve", "i8"),
        ("shape", "f8"),
        ("weight", "f8"),
        ("request", "f8"),
        ("floor", "f8"),
        ("ceiling", "f8"),
    ]
)
Job = Any  # a record of JOB
LEAST_RATE = 1e-290  # keeps knees finite at a price of 0

_log_value, _quadratic_value, _sigmoid_value, _amdahl_value = (inner(curve.value) for curve in FORMULAS)
_log_slope, _quadratic_slope, _sigmoid_slope, _amdahl_slope = (inner(curve.slope) for curve in FORMULAS)
_log_knee, _quadratic_knee, _sigmoid_knee, _amdahl_knee = (inner(curve.knee) for curve in FORMULAS)


def pack(size: int | tuple[int, ...], *columns: ArrayLike) -> np.ndarray:
    """Make records of columns in the order of `JOB`'s fields, broadcasting each to `size`."""
    jobs = np.empty(size, JOB)
    for name, column in zip(JOB.names or (), columns, strict=True):
        jobs[name] = column
    return jobs


@inner
def check_curve(job: Job, table: np.ndarray) -> None:
    if job.curve == MEASURED and not 0 <= job["shape"] < len(table):
        raise ValueError("a measured curve is not in the CurveTable that came with it")


@inner
def alike_but_for_weight(job: Job, other: Job) -> bool:
    return (
        job.request == other.request
        and job.floor == other.floor
        and job.ceiling == other.ceiling
        and job["shape"] == other["shape"]
        and job.curve == other.curve
    )


@inner
def is_concave(job: Job, table: np.ndarray) -> bool:
    """Whether the curve is concave from the floor on."""
    if job.curve == MEASURED:
        return table[int(job["shape"])].concave
    return job.curve != SIGMOID or job.floor >= job.request


@inner
def _on_segment(row: Any, z: float) -> tuple[float, float]:
    """A measured curve's value, and its slope to the right."""
    end = 1
    while row.z[end] <= z:
        end += 1
    slope = (row.value[end] - row.value[end - 1]) / (row.z[end] - row.z[end - 1])
    return row.value[end - 1] + slope * (z - row.z[end - 1]), slope


@inner
def utility(job: Job, share: float, table: np.ndarray) -> float:
    """weight · u(share / request)"""
    z = share / job.request
    if job.curve == LOG:
        value = _log_value(z, job["shape"])
    elif job.curve == QUADRATIC:
        value = _quadratic_value(z, job["shape"])
    elif job.curve == SIGMOID:
        value = _sigmoid_value(z, job["shape"])
    elif job.curve == AMDAHL:
        value = _amdahl_value(z, job["shape"])
    else:
        value = _on_segment(table[int(job["shape"])], z)[0]
    return job.weight * value


@inner
def marginal(job: Job, share: float, table: np.ndarray) -> float:
    """The derivative of `utility` in the share."""
    per_request = 1.0 / job.request
    z = share * per_request
    if job.curve == LOG:
        slope = _log_slope(z, job["shape"])
    elif job.curve == QUADRATIC:
        slope = _quadratic_slope(z, job["shape"])
    elif job.curve == SIGMOID:
        slope = _sigmoid_slope(z, job["shape"])
    elif job.curve == AMDAHL:
        slope = _amdahl_slope(z, job["shape"])
    else:
        slope = _on_segment(table[int(job["shape"])], z)[1]
    return job.weight * slope * per_request


@inner
def _best_corner(job: Job, price: float, table: np.ndarray) -> float:
    """A measured curve's best response. Of equals it takes the smallest."""
    row = table[int(job["shape"])]
    best, most, share, point = job.floor, -np.inf, -1.0, 0
    while share < job.ceiling:
        share = min(max(row.z[point] * job.request, job.floor), job.ceiling)
        surplus = job.weight * _on_segment(row, share / job.request)[0] - price * share
        if surplus > most:
            best, most = share, surplus
        point += 1
    return best


@inner
def knee(job: Job, price: float, table: np.ndarray) -> tuple[float, float]:
    """The share, not yet clipped to the bounds, at which `marginal` falls to the price; and its give."""
    rate = max(price * job.request / job.weight, LEAST_RATE)
    if job.curve == LOG:
        z, give = _log_knee(rate, job["shape"])
    elif job.curve == QUADRATIC:
        z, give = _quadratic_knee(rate, job["shape"])
    elif job.curve == SIGMOID:
        z, give = _sigmoid_knee(rate, job["shape"]) if price > 0.0 else (np.inf, 0.0)
    elif job.curve == AMDAHL:
        z, give = _amdahl_knee(rate, job["shape"])
    else:
        return _best_corner(job, price, table), 0.0
    return z * job.request, give * job.request


@inner
def respond(job: Job, price: float, table: np.ndarray) -> tuple[float, float]:
    """The share within bounds that maximises utility - price · share; and -d share / d ln(price)."""
    share, give = knee(job, price, table)
    if share <= job.floor:
        return job.floor, 0.0
    if share >= job.ceiling:
        share, give = job.ceiling, 0.0
    if job.curve == SIGMOID and job.floor < job.request:
        gain = job.weight * (
            _sigmoid_value(share / job.request, job["shape"])
            - _sigmoid_value(job.floor / job.request, job["shape"])
        )
        if gain < price * (share - job.floor):
            return job.floor, 0.0
    return share, give
