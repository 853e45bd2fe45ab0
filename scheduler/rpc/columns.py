"""SolveColumns: packed arrays to the solver's own, with no Python object for a job."""

import itertools
from collections.abc import Iterator

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

from allocator import curves
from allocator.errors import UserError
from allocator.formats import records
from allocator.formats.answering import Answerer
from allocator.problems import Status, offsets_of
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc.rows import refusal

JOBS_PER_STEP = 65_536  # enough to spread over cores
_DEFAULTS = records.JobSpec(request=np.nan)
_STATUSES = np.array([messages.Solution.Status.Value(status.name) for status in Status])


def answer(
    answerer: Answerer, request: messages.ProblemColumns, response: messages.SolutionColumns
) -> Iterator[None]:
    """Fill `response`, yielding before each step."""
    capacity, offsets = _outline(request)
    jobs = _jobs(request, offsets)
    problems = jobs.problems(capacity, offsets)
    step_starts = np.flatnonzero(np.diff(offsets[:-1] // JOBS_PER_STEP, prepend=-1))
    for first, end in itertools.pairwise([*step_starts, len(capacity)]):
        yield
        found = answerer.solver.solve(problems.span(first, end), jobs.start[offsets[first] : offsets[end]])
        # Packed doubles and bytes are alike on the wire, and both are field 1. `extend` is 100 times slower.
        response.MergeFromString(BytesValue(value=found.shares.astype("<f8").tobytes()).SerializeToString())
        response.status.extend(_STATUSES[found.status].tolist())
        for name in ("utility", "bound", "price"):
            getattr(response, name).extend(getattr(found, name).tolist())


def _outline(request: messages.ProblemColumns) -> tuple[np.ndarray, np.ndarray]:
    """The problems' capacities and offsets."""
    if len(request.job_count) != len(request.capacity):
        raise UserError(
            f"job_count has {len(request.job_count):,} entries, and capacity {len(request.capacity):,}"
        )
    capacity, counts = np.array(request.capacity, float), np.array(request.job_count, np.int64)
    if len(capacity):
        # If any problem is out of range, so is one of the extremes. NaN counts as one.
        for problem in sorted({capacity.argmin(), capacity.argmax(), counts.argmin(), counts.argmax()}):
            try:
                records.check_problem(capacity[problem], counts[problem])
            except UserError as error:
                raise refusal(int(problem), str(error)) from None
    return capacity, offsets_of(counts)


def _jobs(request: messages.ProblemColumns, offsets: np.ndarray) -> records.JobColumns:
    def column(name: str, default: float | np.ndarray, kind: type = float) -> np.ndarray:
        given = getattr(request, name)
        if len(given) == offsets[-1]:
            return np.array(given, kind)
        if given or name == "request":
            raise UserError(f"{name} has {len(given):,} entries, and job_count sums to {offsets[-1]:,}")
        return np.full(offsets[-1], default, kind)

    def curve_of(j: int, _: curves.CurveTable) -> tuple[int, float]:
        if curve[j] < 0:
            raise UserError(f"utility {request.utility[j]} is not a Curve")
        return curves.named(curves.NAMES[curve[j]], shape[j])

    numbers = [
        column(name, getattr(_DEFAULTS, name)) for name in ("request", "alpha", "beta", "weight", "share")
    ]
    curve = column("utility", curves.LOG, np.int64)
    curve[(curve < 0) | (curve >= curves.MEASURED)] = -1
    shape = column("shape", records.DEFAULT_SHAPES[curve])
    jobs = records.check_jobs(numbers, curve, shape, curve_of)
    if jobs.faults:
        j = min(jobs.faults)
        problem = int(np.searchsorted(offsets, j, "right")) - 1
        raise refusal(problem, f"jobs[{j - offsets[problem]}]: {jobs.faults[j]}")
    return jobs
