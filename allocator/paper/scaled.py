"""Allocation problems of any size, unit and curves, as a program of the general method."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from allocator import curves
from allocator.paper.iteration import Iterate, Program
from allocator.problems import Problems

CHECK_EVERY = 10


class Scaled:
    """A ragged batch whose floors fit, with no unit left in it.

    A job's variable is 0 at its floor and 1 at the most that it could get. Utility counts in the gain of
    the problem's average job, and each capacity constraint has a gradient of length 1. The problems
    share no variable, so the batch is a single row of a `Program`, with no padding.
    """

    def __init__(self, problems: Problems) -> None:
        self.problems, self.owner = problems, problems.owner
        spare = np.maximum(problems.capacity - problems.total(problems.floor), 0)
        self.span = np.minimum(problems.ceiling - problems.floor, spare[self.owner])
        wanted = curves.best_response(
            problems.curve,
            problems.shape,
            problems.weight,
            problems.request,
            problems.floor,
            problems.floor + self.span,
            0.0,
            problems.table,
        )
        self.at_floor = self._utility(problems.floor)
        mean_gain = problems.total(self._utility(wanted) - self.at_floor) / np.maximum(problems.counts, 1)
        self.worth = problems.weight * self.span / problems.request / _nonzero(mean_gain)[self.owner]
        portion = self.span / _nonzero(spare)[self.owner]
        length = _nonzero(np.sqrt(problems.total(portion**2)))
        self.use = torch.from_numpy(portion / length[self.owner]).float()
        self.room = torch.from_numpy(1 / length).float()
        self.index = torch.from_numpy(self.owner)

    def program(self) -> Program:
        """Starts with the spare capacity divided in proportion to the jobs' ranges."""
        return Program(self._objective, self._constraints, self._repair(torch.ones(1, len(self.span))))

    def best(self, iterates: Iterator[Iterate], iterations: int) -> tuple[np.ndarray, Tensor]:
        """For each problem, the best of the checked iterates once made feasible: shares, and utility gained.

        With sigmoids there is often no saddle point, and the iterates circle for ever.
        """
        best, most = torch.zeros(()), torch.tensor(-torch.inf)
        for iterate in islice(iterates, CHECK_EVERY - 1, iterations, CHECK_EVERY):
            feasible = self._repair(iterate.x)
            gained = self._total(torch.from_numpy(self._utility(self._shares(feasible)) - self.at_floor))
            best, most = torch.where((gained > most)[..., self.index], feasible, best), gained.maximum(most)
        return self._shares(best), most

    def _shares(self, x: Tensor) -> np.ndarray:
        return self.problems.floor + self.span * x.detach().nan_to_num().clamp(0, 1).numpy()

    def _utility(self, shares: np.ndarray) -> np.ndarray:
        jobs = self.problems
        return jobs.weight * curves.value(jobs.curve, jobs.shape, shares / jobs.request, jobs.table)

    def _objective(self, x: Tensor) -> Tensor:
        """Right only in its gradient, which is all that the method reads. Past a bound it is straight."""
        jobs = self.problems
        slope = self.worth * curves.slope(jobs.curve, jobs.shape, self._shares(x) / jobs.request, jobs.table)
        return -(torch.from_numpy(slope).clamp(-1e6, 1e6).float() * x).sum(-1)

    def _constraints(self, x: Tensor) -> Tensor:
        return torch.cat([self._total(self.use * x) - self.room, -x, x - 1], -1)

    def _total(self, per_job: Tensor) -> Tensor:
        return per_job.new_zeros(*per_job.shape[:-1], len(self.room)).index_add(-1, self.index, per_job)

    def _repair(self, x: Tensor) -> Tensor:
        x = x.nan_to_num().clamp(0, 1)
        return x * (self.room / self._total(self.use * x)).clamp(max=1)[..., self.index]


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)
