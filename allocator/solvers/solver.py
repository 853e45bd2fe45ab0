"""What every solver does: triage, a proposal of its own, and the certificate."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from allocator import curves
from allocator.certificate import certifying
from allocator.certificate.certifying import Sheet
from allocator.clstm.layout import TOLERANCE
from allocator.problems import Problems, Solutions, Statistics
from allocator.rounding import whole_shares

THREADS = min(numba.config.NUMBA_NUM_THREADS, 8)  # type: ignore[attr-defined]
_JOBS_PER_THREAD = 10_000
_COLD = np.empty(0)


class Solver:
    """By itself it proposes nothing, and leaves every node to price search. Threads may share one."""

    device = "cpu"
    backstop = True  # whether branch and bound may replace the proposal
    tolerance, branches = TOLERANCE, 64  # its effort; the first is a part of the gain over the floors
    compiled = True  # so it releases the GIL, and is quickest on what fits a core's cache
    threads = THREADS  # over which a large batch is spread
    model_id = "none"  # the start of the SHA-256 of its weights file
    batch_jobs = 8192  # the largest batch that is worth gathering for it

    def propose(self, problems: Problems, sheet: Sheet) -> None:
        """Write shares for the OPEN problems, and mark them PROPOSED or CERTIFIED."""

    def solve(
        self, problems: Problems, start: np.ndarray | None = None, price: np.ndarray | None = None
    ) -> Solutions:
        """Solve every problem. Whatever the solver, the shares are feasible and the bound is true.

        `start` holds each job's current share, or NaN; `price` each node's last price, or 0. The problems are
        trusted: all finite, requests and weights positive, and 0 ≤ floor ≤ ceiling.
        """
        shares, answers = np.empty(len(problems.request)), np.zeros(len(problems), certifying.ANSWER)
        if start is not None and np.shape(start) != shares.shape:
            raise ValueError(f"start has shape {np.shape(start)}, for {len(shares)} jobs")
        if price is not None:
            answers["price"] = price
        self.answer(problems, _COLD if start is None else np.array(start, float), shares, answers)
        return self.solutions(shares, answers)

    def answer(self, problems: Problems, start: np.ndarray, shares: np.ndarray, answers: np.ndarray) -> None:
        def work(part: Problems, jobs: slice, nodes: slice) -> None:
            sheet = Sheet.of(part, start[jobs], shares[jobs], answers[nodes])
            certifying.triage(sheet)
            self.propose(part, sheet)
            certifying.certify(sheet, self.backstop, self.tolerance, self.branches)

        _in_parts(work, problems, self.threads)

    def solutions(self, shares: np.ndarray, answers: np.ndarray) -> Solutions:
        status = np.empty(len(answers), np.int64)
        statistics = Statistics(self.device, *certifying.tally(answers, status))
        return Solutions(shares, answers["utility"], answers["bound"], answers["price"], status, statistics)

    def warm_up(self) -> None:
        """Load and compile all that the CPU needs, so that no request does."""
        pair = np.ones(2)
        problems = Problems(np.array([3.0]), np.array([0, 2]), 2 * pair, pair, 2 * pair, pair, pair, 0 * pair)
        whole_shares(problems, self.solve(problems).shares)
        curves.value(curves.LOG, 1.0, 1.0)


def _in_parts(work: Callable[[Problems, slice, slice], None], problems: Problems, threads: int) -> None:
    """Call `work` with each part of the batch, its jobs and its nodes."""
    threads = min(len(problems.request) // _JOBS_PER_THREAD, threads)
    if threads < 2:
        return work(problems, slice(None), slice(None))

    def do(span: tuple[int, int]) -> None:
        work(problems.span(*span), slice(*problems.offsets[list(span)]), slice(*span))

    cuts = np.linspace(0, len(problems), 4 * threads + 1).astype(int)
    list(_pool(os.getpid()).map(do, itertools.pairwise(cuts)))


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, "allocator")
