"""One job as compiled code sees it: a `JOB` record, and what its curve says of it.

`table` is the `rows` of a `CurveTable`. The shape is `job["shape"]`, as Python's `job.shape` is NumPy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import inner, record
from allocator.curves.formulas import FORMULAS, MEASURED, SIGMOID, Sigmoid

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
UNKNOWN_CURVE = "a measured curve is not in the CurveTable that came with it"
LEAST_RATE = 1e-290  # keeps knees finite at a price of 0


def _by_curve(question: str, place: int = 0) -> Callable[[int, float, float], Any]:
    """A function that puts a question to any of FORMULAS from `place` on. It compiles to a chain of ifs."""
    formula = inner(getattr(FORMULAS[place], question))
    if place + 1 < len(FORMULAS):
        later = _by_curve(question, place + 1)

        def ask(curve: int, argument: float, shape: float) -> Any:
            return formula(argument, shape) if curve == place else later(curve, argument, shape)
    else:

        def ask(curve: int, argument: float, shape: float) -> Any:
            return formula(argument, shape)

    ask.__qualname__ = f"{question}_from_{place}"  # cached kernels link by name
    return inner(ask, inlined=True)


_value, _slope, _knee = map(_by_curve, ("value", "slope", "knee"))
_sigmoid_value = Sigmoid.value


def pack(size: int | tuple[int, ...], *columns: ArrayLike) -> np.ndarray:
    """Make records of columns in the order of `JOB`'s fields, broadcasting each to `size`."""
    jobs = np.empty(size, JOB)
    for name, column in zip(JOB.names or (), columns, strict=True):
        jobs[name] = column
    return jobs


@inner
def has_unknown_curve(job: Job, table: np.ndarray) -> bool:
    return job.curve == MEASURED and not 0 <= job["shape"] < len(table)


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
    if job.curve == MEASURED:
        return job.weight * _on_segment(table[int(job["shape"])], z)[0]
    return job.weight * _value(job.curve, z, job["shape"])


@inner
def marginal(job: Job, share: float, table: np.ndarray) -> float:
    """The derivative of `utility` in the share."""
    per_request = 1.0 / job.request
    z = share * per_request
    if job.curve == MEASURED:
        return job.weight * _on_segment(table[int(job["shape"])], z)[1] * per_request
    return job.weight * _slope(job.curve, z, job["shape"]) * per_request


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
    if job.curve == MEASURED:
        return _best_corner(job, price, table), 0.0
    if job.curve == SIGMOID and not price > 0.0:
        return np.inf, 0.0
    z, give = _knee(job.curve, max(price * job.request / job.weight, LEAST_RATE), job["shape"])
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
