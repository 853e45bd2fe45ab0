"""Problems as users write them, checked and turned into arrays."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np

from allocator import curves
from allocator.curves import CurveTable
from allocator.errors import UserError
from allocator.formats.jsonl import TOO_LONG
from allocator.problems import DEFAULT_ALPHA, Problems

MAX_JOBS = 65_536  # in one problem
# Within these, no product or quotient that a solver forms can overflow.
SMALLEST, LARGEST, LARGEST_MULTIPLE = 1e-18, 1e18, 1e6

Spec = TypeVar("Spec")


class JobSpec(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    request: float
    alpha: float = DEFAULT_ALPHA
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
    if source is TOO_LONG:
        raise UserError(f"the line has {TOO_LONG}")
    try:
        spec = (
            msgspec.json.decode(source, type=kind)
            if isinstance(source, str)
            else msgspec.convert(source, kind)
        )
        # `id` alone is optional among keys that may be unknown, so in capitals it would be passed over.
        capitals = (
            "I" in source and '"I' in source
            if isinstance(source, str)
            else isinstance(source, dict) and {"ID", "Id"} & source.keys()
        )
        if not capitals:
            return spec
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
        tidied: dict[str, Any] = {}
        for key, item in value.items():
            if (name := str(key).strip().lower()) in tidied:
                raise UserError(f"the key {name[:40]!r} is given twice")
            if item is not None:
                tidied[name] = item if name in ("id", "name") else _tidy(item)
        return tidied
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def check_capacity(capacity: float) -> None:
    if not 0 <= capacity <= LARGEST:
        raise UserError(f"capacity must be from 0 to {LARGEST:g}, not {capacity:g}")


def check_problem(capacity: float, jobs: int) -> None:
    check_capacity(capacity)
    if not jobs:
        raise UserError("the problem has no jobs")
    if jobs > MAX_JOBS:
        raise UserError(f"the problem has {jobs:,} jobs, and the limit is {MAX_JOBS:,}")


@dataclass
class JobColumns:
    columns: tuple[np.ndarray, ...]  # request, floor, ceiling, weight, shape, curve: as `Problems` takes them
    start: np.ndarray
    faults: dict[int, str]  # by index. Such a job's columns are not to be used
    table: CurveTable

    def problems(self, capacity: np.ndarray, offsets: np.ndarray, first: int = 0) -> Problems:
        """Problems of the jobs from `first` on."""
        columns = (column[first : first + offsets[-1]] for column in self.columns)
        return Problems(capacity, offsets, *columns, table=self.table)


def job_columns(specs: Sequence[JobSpec]) -> JobColumns:
    """Check jobs and lay them out."""
    # Most jobs name a built-in curve exactly and give a good shape. The rest are taken one by one.
    curve = np.array(
        [_PLAIN_IDS.get(spec.utility, -1) if spec.points is None else -1 for spec in specs], np.int64
    )
    shape = np.array([spec.shape for spec in specs], float)
    if np.isnan(shape).any():
        shape = np.where([spec.shape is None for spec in specs], DEFAULT_SHAPES[curve], shape)
    numbers = (
        [spec.request for spec in specs],
        [spec.alpha for spec in specs],
        [spec.beta for spec in specs],
        [spec.weight for spec in specs],
        [spec.share for spec in specs],
    )
    columns = [np.fromiter(each, float, len(specs)) for each in numbers]
    return check_jobs(columns, curve, shape, lambda j, table: _curve_of(specs[j], table))


def check_jobs(
    numbers: list[np.ndarray],
    curve: np.ndarray,
    shape: np.ndarray,
    curve_of: Callable[[int, CurveTable], tuple[int, float]],
) -> JobColumns:
    """Check columns: `numbers` holds request, alpha, beta, weight and share.

    Where a curve is -1 or a shape is out of range, `curve_of` gives that job's two, or says what is wrong.
    """
    request, alpha, beta, weight, start = numbers
    faults: dict[int, str] = {}
    table = CurveTable()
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
    plain = (curve >= 0) & (_LEAST_SHAPES[curve] <= shape) & (shape <= _MOST_SHAPES[curve])
    for j in np.flatnonzero(~plain).tolist():
        try:
            if j not in faults:
                curve[j], shape[j] = curve_of(j, table)
        except UserError as error:
            faults[j] = str(error)
    with np.errstate(all="ignore"):  # faulty jobs may hold anything
        return JobColumns(
            (request, alpha * request, beta * request, weight, shape, curve), start, faults, table
        )


_PLAIN_IDS = {None: curves.LOG} | {
    name: curve for name, curve in curves.IDS.items() if curve != curves.MEASURED
}
DEFAULT_SHAPES = np.array(curves.DEFAULT_SHAPES)
_LEAST_SHAPES, _MOST_SHAPES = np.array(curves.SHAPE_RANGES).T


def _curve_of(spec: JobSpec, table: CurveTable) -> tuple[int, float]:
    if spec.points is None:
        return curves.named("log" if spec.utility is None else spec.utility, spec.shape)
    if spec.shape is not None or (spec.utility or "measured").strip().lower() != "measured":
        raise UserError("points make a measured curve, which takes no other utility and no shape")
    return table.add(spec.points, spec.request)
