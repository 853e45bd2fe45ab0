"""The solvers beside the tuned CLSTM. `price` is `Solver` itself."""

import importlib
from dataclasses import replace

import numpy as np

from allocator import curves, model_files
from allocator.certificate.certifying import OPEN, PROPOSED, Sheet
from allocator.problems import Problems, Solutions, Status
from allocator.solvers.solver import Solver


class Exact(Solver):
    tolerance, branches = 1e-6, 100_000

    def solutions(self, shares: np.ndarray, answers: np.ndarray) -> Solutions:
        solutions = super().solutions(shares, answers)
        solutions.status[answers["unproven"] != 0] = Status.UNPROVEN
        return solutions


class Unaided(Solver):
    """A method whose shares are made feasible, and never replaced."""

    backstop = False

    def shares(self, contended: Problems) -> np.ndarray:
        raise NotImplementedError

    def propose(self, problems: Problems, sheet: Sheet) -> None:
        is_open = sheet.answers["state"] == OPEN
        if is_open.any():
            sheet.shares[is_open[problems.owner]] = self.shares(problems.take(np.flatnonzero(is_open)))
            sheet.answers["state"][is_open] = PROPOSED


class Proportional(Unaided):
    """As Linux divides. Σ request · ln(share) has just that optimum."""

    threads = 1  # it solves within its own proposal, which spreads over the cores by itself

    def shares(self, contended: Problems) -> np.ndarray:
        each = np.ones(len(contended.request))
        logs = replace(contended, weight=contended.request, shape=1e-12 * each, curve=curves.LOG * each)
        return Solver().solve(logs).shares


class FromPaper(Unaided):
    """One of the functions in `allocator.paper.solvers`, which needs PyTorch."""

    compiled, threads = False, 1

    def __init__(self, function: str) -> None:
        methods = importlib.import_module("allocator.paper.solvers")
        self._method = getattr(methods, function)
        if self._method is methods.clstm_paper:
            self.model_id = model_files.identify(methods.WEIGHTS)

    def shares(self, contended: Problems) -> np.ndarray:
        return self._method(contended)
