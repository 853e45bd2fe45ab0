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
TANGENT_ROUNDS = 6


class Scaled:
    """A ragged batch whose floors fit, with no unit left in it.

    A job's variable is 0 at its floor and 1 at the most that it could get. Utility counts in the gain of
    the problem's average job, and capacity in that job's range, so that all multipliers are near 1. The
    problems share no variable, so the batch is a single row of a `Program`, with no padding.

    The method assumes that there is no duality gap, so a sigmoid is posed as its concave envelope: a
    straight line from the floor to where it touches the curve.
    """

    def __init__(self, problems: Problems) -> None:
        self.problems, self.owner = problems, problems.owner
        spare = np.maximum(problems.capacity - problems.total(problems.floor), 0)
        self.span = np.minimum(problems.ceiling - problems.floor, spare[self.owner])
        self.at_floor, wanted = self._utility(problems.floor), self._response(0.0)
        self.tangent, self.chord = self._envelope(wanted)
        counts = np.maximum(problems.counts, 1)
        mean_gain = problems.total(self._utility(wanted) - self.at_floor) / counts
        self.worth = self.span / _nonzero(mean_gain)[self.owner]
        usual_span = _nonzero(np.sqrt(problems.total(self.span**2) / counts))
        self.use = torch.from_numpy(self.span / usual_span[self.owner]).float()
        self.room = torch.from_numpy(spare / usual_span).float()
        self.damping = torch.from_numpy(np.concatenate([1 / counts, np.ones(2 * len(self.span))])).float()
        self.index = torch.from_numpy(self.owner)

    def program(self) -> Program:
        """Starts with the spare capacity divided in proportion to the jobs' ranges."""
        start = self._repair(torch.ones(1, len(self.span)))
        return Program(self._objective, self._constraints, start, self.damping)

    def best(self, iterates: Iterator[Iterate], iterations: int) -> tuple[np.ndarray, Tensor]:
        """For each problem, the best of the checked iterates once made feasible: shares, and utility gained.

        The true curves judge, so an iterate on the way may beat the envelope's optimum.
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

    def _response(self, price: np.ndarray | float) -> np.ndarray:
        jobs = self.problems
        most = jobs.floor + self.span
        return curves.best_response(
            jobs.curve, jobs.shape, jobs.weight, jobs.request, jobs.floor, most, price, jobs.table
        )

    def _envelope(self, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the steepest chord from each sigmoid's floor ends, and its slope, by Dinkelbach's method."""
        floor = self.problems.floor
        for _ in range(TANGENT_ROUNDS):
            tangent, chord = share, (self._utility(share) - self.at_floor) / _nonzero(share - floor)
            response = self._response(chord)
            share = np.where(response > floor, response, share)
        return np.where(self.problems.curve == curves.SIGMOID, tangent, -np.inf), chord

    def _objective(self, x: Tensor) -> Tensor:
        """Right only in its gradient, which is all that the method reads. Past a bound it is straight."""
        jobs, shares = self.problems, self._shares(x)
        slope = curves.slope(jobs.curve, jobs.shape, shares / jobs.request, jobs.table)
        slope = self.worth * np.where(shares <= self.tangent, self.chord, jobs.weight / jobs.request * slope)
        return -(torch.from_numpy(slope).clamp(-1e6, 1e6).float() * x).sum(-1)

    def _constraints(self, x: Tensor) -> Tensor:
        return torch.cat([self._total(self.use * x) - self.room, -x, x - 1], -1)

    def _total(self, per_job: Tensor) -> Tensor:
        return per_job.new_zeros(*per_job.shape[:-1], len(self.room)).index_add(-1, self.index, per_job)

    def _repair(self, x: Tensor) -> Tensor:
        x = x.nan_to_num().clamp(0, 1)
        return x * (self.room / self._total(self.use * x)).nan_to_num(1).clamp(max=1)[..., self.index]


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)
