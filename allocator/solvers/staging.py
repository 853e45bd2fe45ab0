"""The host's work around a launch, on Numba's threads: Python's take longer to wake than it lasts."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numba
import numpy as np

from allocator.certificate.auditing import is_sound
from allocator.certificate.certifying import ANSWER, Sheet, certify
from allocator.compiled import inner, parallel_kernel
from allocator.curves.jobs import UNKNOWN_CURVE
from allocator.problems import Problems, pack_jobs
from allocator.solvers.solver import THREADS, Solver

_JOBS_WORTH_THREADS = 2000
_SOLVED_AGAIN = 16  # nodes of each batch
_lock = Lock()  # without OpenMP, Numba's threads serve one caller at a time


def fill(sheet: Sheet, problems: Problems, start: np.ndarray, answers: np.ndarray) -> None:
    sheet.offsets[:], sheet.capacity[:] = problems.offsets, problems.capacity
    sheet.table[:] = problems.table.rows[: len(sheet.table)]
    copies = (start, sheet.start, answers, sheet.answers)
    if _spread(_fill, len(sheet.jobs), *problems.columns(), sheet.table, sheet.jobs, *copies):
        raise ValueError(UNKNOWN_CURVE)


def finish(sheet: Sheet, shares: np.ndarray, answers: np.ndarray, solver: Solver, turn: int) -> bool:
    """Check the card's sheet, and finish it in `shares` and `answers`. False if the card was wrong."""
    every = len(answers) // _SOLVED_AGAIN + 1
    effort = (solver.backstop, solver.tolerance, solver.branches)
    return not _spread(_finish, len(shares), *sheet, shares, answers, every, turn, *effort)


def warm_up() -> None:
    none = np.empty(0)
    problems, answers = Problems(none, np.zeros(1), *[none] * 6), np.empty(0, ANSWER)
    sheet = Sheet.of(problems, none, none, answers)
    fill(sheet, problems, none, answers)
    finish(sheet, none, answers, Solver(), 0)


def _spread(work: Callable[..., Any], jobs: int, *arguments: Any) -> Any:
    threads = THREADS if jobs >= _JOBS_WORTH_THREADS else 1
    with _lock:
        theirs = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            return work(threads, *arguments)
        finally:
            numba.set_num_threads(theirs)


@inner
def _part(part: int, parts: int, size: int) -> tuple[int, int]:
    first = size * int(np.int64(part))  # prange counts unsigned
    return first // parts, (first + size) // parts


@parallel_kernel
def _fill(
    parts: int,
    numbers: tuple[np.ndarray, ...],
    curve: np.ndarray,
    table: np.ndarray,
    jobs: np.ndarray,
    start: np.ndarray,
    cards_start: np.ndarray,
    answers: np.ndarray,
    cards_answers: np.ndarray,
) -> int:
    request, floor, ceiling, weight, shape = numbers
    unknown = 0
    for part in numba.prange(parts):
        first, end = _part(part, parts, len(jobs))
        unknown += pack_jobs((request, floor, ceiling, weight, shape), curve, table, jobs, first, end)
        _copy(start[first:end], cards_start[first:end])
        first, end = _part(part, parts, len(answers))
        _copy(answers[first:end], cards_answers[first:end])
    return unknown


@inner
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@parallel_kernel
def _finish(
    parts: int,
    jobs: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    start: np.ndarray,
    cards_shares: np.ndarray,
    cards_answers: np.ndarray,
    shares: np.ndarray,
    answers: np.ndarray,
    every: int,
    turn: int,
    backstop: bool,
    tolerance: float,
    branches: int,
) -> int:
    wrong = 0
    for part in numba.prange(parts):
        first, end = _part(part, parts, len(capacity))
        _copy(cards_shares[offsets[first] : offsets[end]], shares[offsets[first] : offsets[end]])
        _copy(cards_answers[first:end], answers[first:end])
        sheet = Sheet(
            jobs, offsets[first : end + 1], capacity[first:end], table, start, shares, answers[first:end]
        )
        if is_sound(sheet, every, (turn - first) % every, tolerance):
            certify(sheet, backstop, tolerance, branches)
        else:
            wrong += 1
    return wrong
