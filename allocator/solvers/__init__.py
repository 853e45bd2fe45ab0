"""Every solver by name, behind one call."""

import importlib
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np

from allocator import curves
from allocator.certificate import branching, certifying
from allocator.clstm import devices, fused, layout
from allocator.clstm.model import Model, default
from allocator.errors import UserError
from allocator.problems import Problems, Solutions, Statistics, Status
from allocator.rounding import whole_shares

SOLVERS = ("clstm", "clstm-raw", "clstm-paper", "gd", "gdm", "exact", "price", "proportional")
_NETWORK = ("clstm", "clstm-raw")
_SEARCHING = ("clstm", "exact", "price")  # branch and bound may replace their shares

# (tolerance as a part of the gain over the floors, most branches)
BACKSTOP_EFFORT = (layout.TOLERANCE, 64)
EXACT_EFFORT = (1e-6, 100_000)

_JOBS_PER_THREAD = 10_000
THREADS = min(numba.config.NUMBA_NUM_THREADS, 8)  # type: ignore[attr-defined]


def check_name(solver: str) -> None:
    if solver not in SOLVERS:
        raise UserError(f"unknown solver {solver!r}: choose from {', '.join(SOLVERS)}")


def is_compiled(solver: str, device: str | None) -> bool:
    """Whether a small batch runs as compiled code, without PyTorch."""
    if solver in _NETWORK:
        return not devices.wants_cuda(device, jobs=1)
    return solver in (*_SEARCHING, "proportional")


def solve_batch(
    problems: Problems,
    solver: str = "clstm",
    start: np.ndarray | None = None,
    *,
    model: Model | None = None,
    iterations: int = layout.ITERATIONS,
    device: str | None = None,
) -> Solutions:
    """Solve every problem. Whatever the solver, the shares are feasible and the bound is true.

    `start` holds the current shares, NaN where a job has none. It and the keywords concern the network.
    The arrays are trusted: all finite, requests and weights positive, and 0 ≤ floor ≤ ceiling.
    """
    check_name(solver)
    table, statistics = problems.table.rows, Statistics()
    shares, answers = np.empty(len(problems.request)), np.zeros(len(problems), certifying.ANSWER)
    if start is not None:
        start = np.array(start, float)
        if start.shape != shares.shape:
            raise ValueError(f"start has shape {start.shape}, for {len(shares)} jobs")
    network = (model or default()) if solver in _NETWORK else None
    on_cuda = network is not None and devices.wants_cuda(device, len(shares))
    proposed_first = on_cuda or solver not in (*_NETWORK, *_SEARCHING)

    if proposed_first:
        certifying.triage(problems.jobs(), problems.offsets, problems.capacity, table, shares, answers)
        contended = answers["state"] == certifying.OPEN
        if network is not None:
            devices.try_cuda(problems, shares, answers, start, iterations, network, statistics)
        elif contended.any():
            shares[contended[problems.owner]] = _propose(solver, problems.take(np.flatnonzero(contended)))
            answers["state"][contended] = certifying.PROPOSED

    def finish(first: int, end: int) -> None:
        part = problems if end - first == len(problems) else problems.span(first, end)
        own = slice(problems.offsets[first], problems.offsets[end])
        batch = (part.jobs(), part.offsets, part.capacity, table, shares[own], answers[first:end])
        if not proposed_first:
            certifying.triage(*batch)
        if network is not None:
            memory = fused.scratch(part.counts.max(initial=0))
            fused.run(
                *batch, np.empty(0) if start is None else start[own], iterations, network.packed, memory
            )
        effort = EXACT_EFFORT if solver == "exact" else BACKSTOP_EFFORT
        space = branching.workspace(part.counts.max(initial=0), effort[1])
        certifying.certify(*batch, solver in _SEARCHING, *effort, space)

    _in_threads(finish, problems)
    return _solutions(solver, shares, answers, statistics)


def warm_up(solver: str = "clstm") -> None:
    """Load and compile all that `solver` needs, so that no request does."""
    pair = np.ones(2)
    problems = Problems(np.array([3.0]), np.array([0, 2]), 2 * pair, pair, 2 * pair, pair, pair, 0 * pair)
    whole_shares(problems, solve_batch(problems, solver).shares)
    curves.value(curves.LOG, 1.0, 1.0)
    if solver in _NETWORK and devices.wants_cuda(None, devices.LEAST_JOBS_FOR_CUDA):
        solve_batch(problems, solver, device="cuda")


def _propose(solver: str, problems: Problems) -> np.ndarray:
    if solver == "proportional":  # as Linux divides; Σ request · ln(share) has just that optimum
        each = np.ones(len(problems.request))
        logs = replace(problems, weight=problems.request, shape=1e-12 * each, curve=curves.LOG * each)
        return solve_batch(logs, "price").shares
    return getattr(importlib.import_module("allocator.paper.solvers"), solver.replace("-", "_"))(problems)


def _in_threads(work: Callable[[int, int], None], problems: Problems) -> None:
    """Call `work` on ranges of problems that cover the batch."""
    threads = min(len(problems.request) // _JOBS_PER_THREAD, THREADS)
    if threads < 2:
        work(0, len(problems))
        return
    cuts = np.linspace(0, len(problems), 4 * threads + 1).astype(int)  # several each, as problems differ
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: work(*span), itertools.pairwise(cuts)))


def _solutions(solver: str, shares: np.ndarray, answers: np.ndarray, statistics: Statistics) -> Solutions:
    state = answers["state"]
    counts = np.bincount(state, minlength=len(certifying.STATES)).tolist()
    statistics.uncontended, statistics.iterations = (
        counts[certifying.UNCONTENDED],
        int(answers["iterations"].sum()),
    )
    if solver == "clstm":
        statistics.backstop_won = counts[certifying.REPLACED]
        statistics.backstop_needed = counts[certifying.REPLACED] + counts[certifying.BACKED_UP]
    status = np.where(state == certifying.INFEASIBLE, Status.INFEASIBLE.value, Status.OK.value)
    if solver == "exact":
        status[answers["unproven"] != 0] = Status.UNPROVEN
    return Solutions(shares, answers["utility"], answers["bound"], answers["price"], status, statistics)
