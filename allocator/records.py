"""Problems as users write them, checked and turned into arrays."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from allocator import curves, measured
from allocator.errors import UserError

MAX_JOBS = 65_536  # in one problem
# Within these, no product or quotient that a solver forms can overflow.
SMALLEST, LARGEST, LARGEST_MULTIPLE = 1e-18, 1e18, 1e6

Spec = TypeVar("Spec")


class JobSpec(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    request: float
    alpha: float = 0.25
    beta: float = 1.0
    weight: float = 1.0
    utility: str | None = None
    shape: float | None = None
    points: list[tuple[float, float]] | None = None  # (share, throughput), for a measured curve
    share: float = math.nan  # the current one, to start from
    name: Any = None  # for the user's own eyes


class ProblemSpec(msgspec.Struct, gc=False):
    capacity: float
    jobs: list[JobSpec]
    id: Any = None  # copied to the answer


def parse(source: Any, kind: type[Spec]) -> Spec:
    """Make a `kind` of JSON text or of Python values, or say what is wrong.

    Keys may be in any letter case, numbers may be quoted, and a null counts as left out.
    """
    try:
        return (
            msgspec.json.decode(source, type=kind)
            if isinstance(source, str)
            else msgspec.convert(source, kind)
        )
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        pass
    try:
        # Python's own parser takes NaN and Infinity, so that the checks can name the field.
        values = json.loads(source) if isinstance(source, str) else source
        return msgspec.convert(_tidy(values), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(str(error)[:300]) from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"not JSON in UTF-8: {error}") from None


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key).strip().lower(): _tidy(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def check_capacity(capacity: float) -> None:
    if not 0 <= capacity <= LARGEST:
        raise UserError(f"capacity must be from 0 to {LARGEST:g}, not {capacity:g}")


@dataclass
class JobColumns:
    columns: tuple[np.ndarray, ...]  # request, floor, ceiling, weight, shape, curve: as `Problems` takes them
    start: np.ndarray
    faults: dict[int, str] = field(default_factory=dict)  # by index. Such a job's columns are not to be used


@contextmanager
def job_columns(specs: Sequence[JobSpec]) -> Iterator[JobColumns]:
    """Check jobs and lay them out. Their measured curves last until the context ends."""
    request, alpha, beta, weight, start = (
        np.fromiter(map(attrgetter(name), specs), float, len(specs))
        for name in ("request", "alpha", "beta", "weight", "share")
    )
    faults: dict[int, str] = {}
    for name, values, least, most in (
        ("request", request, SMALLEST, LARGEST),
        ("weight", weight, SMALLEST, LARGEST),
        ("alpha", alpha, 0, LARGEST_MULTIPLE),
        ("beta", beta, 0, LARGEST_MULTIPLE),
    ):
        for j in np.flatnonzero(~((least <= values) & (values <= most))).tolist():
            sign = "positive, " if least else ""
            faults.setdefault(j, f"{name} must be {sign}from {least:g} to {most:g}, not {values[j]:g}")
    for j in np.flatnonzero(alpha > beta).tolist():
        faults.setdefault(j, f"alpha ({alpha[j]:g}) is above beta ({beta[j]:g})")

    # Most jobs name a built-in curve exactly and give a good shape. The rest are taken one by one.
    curve = np.array(
        [_PLAIN_IDS.get(spec.utility, -1) if spec.points is None else -1 for spec in specs], np.int64
    )
    shape = np.array([spec.shape for spec in specs], float)
    for j in np.flatnonzero(np.isnan(shape)).tolist():
        if specs[j].shape is None:
            shape[j] = curves.DEFAULT_SHAPES[curve[j]]
    lowest, highest = _SHAPE_RANGES[:, curve]
    held = []
    try:
        for j in np.flatnonzero((curve < 0) | ~((lowest <= shape) & (shape <= highest))).tolist():
            try:
                if j not in faults:
                    curve[j], shape[j] = _curve_of(specs[j])
                    held += [shape[j]] if curve[j] == curves.MEASURED else []
            except UserError as error:
                faults[j] = str(error)
        with np.errstate(all="ignore"):  # faulty jobs may hold anything
            columns = (request, alpha * request, beta * request, weight, shape, curve)
        yield JobColumns(columns, start, faults)
    finally:
        for row in held:
            measured.release(row)


_PLAIN_IDS = {None: curves.LOG} | {
    name: curve for name, curve in curves.IDS.items() if curve != curves.MEASURED
}
_SHAPE_RANGES = np.array(curves.SHAPE_RANGES).T


def _curve_of(spec: JobSpec) -> tuple[int, float]:
    if spec.points is None:
        return curves.named("log" if spec.utility is None else spec.utility, spec.shape)
    if spec.shape is not None or (spec.utility or "measured").strip().lower() != "measured":
        raise UserError("points make a measured curve, which takes no other utility and no shape")
    return measured.intern(spec.points, spec.request)
