"""Every solver by name, behind one call."""

import importlib
from dataclasses import replace

import numpy as np

from allocator import certifying, curves, measured
from allocator.errors import UserError
from allocator.problems import Problems, Solutions, Statistics, Status
from allocator.rounding import whole_shares

SOLVERS = ("clstm", "clstm-raw", "clstm-paper", "gd", "gdm", "exact", "price", "proportional")
TOLERANCE, BACKSTOP_BRANCHES = 5e-4, 64
EXACT_TOLERANCE, EXACT_BRANCHES = 1e-6, 200_000


def solve_batch(problems: Problems, solver: str = "clstm", start: np.ndarray | None = None) -> Solutions:
    if solver not in SOLVERS:
        raise UserError(f"unknown solver {solver!r}: choose from {', '.join(SOLVERS)}")
    shares, answers = np.empty(len(problems.request)), np.zeros(len(problems), certifying.ANSWER)
    batch = (problems.jobs(), problems.offsets, problems.capacity, measured.table(), shares, answers)
    certifying.triage(*batch)
    backstop = solver in ("clstm", "clstm-raw", "exact", "price")
    if not backstop:
        contended = answers["state"] == certifying.OPEN
        if contended.any():
            shares[contended[problems.owner]] = _propose(solver, problems.take(np.flatnonzero(contended)))
            answers["state"][contended] = certifying.PROPOSED
    effort = (EXACT_TOLERANCE, EXACT_BRANCHES) if solver == "exact" else (TOLERANCE, BACKSTOP_BRANCHES)
    certifying.certify(*batch, backstop, *effort)
    status = np.where(answers["state"] == certifying.INFEASIBLE, Status.INFEASIBLE, Status.OK)
    return Solutions(shares, answers["utility"], answers["bound"], answers["price"], status, Statistics())


def warm_up(solver: str = "clstm") -> None:
    """Load and compile all that `solver` needs, so that no request does."""
    pair = np.ones(2)
    problems = Problems(np.array([3.0]), np.array([0, 2]), 2 * pair, pair, 2 * pair, pair, pair, 0 * pair)
    whole_shares(problems, solve_batch(problems, solver).shares)
    curves.value(curves.LOG, 1.0, 1.0)


def _propose(solver: str, problems: Problems) -> np.ndarray:
    if solver == "proportional":
        zeros = np.zeros(len(problems.request))
        return solve_batch(
            replace(problems, weight=problems.request, shape=zeros + 1e-12, curve=zeros), "price"
        ).shares
    return getattr(importlib.import_module("allocator.paper.solvers"), solver.replace("-", "_"))(problems)
