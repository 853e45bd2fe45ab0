"""The paper's allocation problems as programs, and how well a run of iterates solves them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, minimize
from torch import Tensor

from allocator.curves.formulas import FORMULAS
from allocator.generating import generate
from allocator.paper.iteration import Iterate, Program
from allocator.problems import Problems
from allocator.solvers import solve_batch

JOBS = 10
Point = dict[str, float]  # one iterate's summary
Run = dict[str, Any]  # a `course` of points, the last accuracies' `percentiles`, and a baseline's `rates`


@dataclass(frozen=True)
class Family:
    curve: str  # quadratic or sigmoid
    jobs: int = JOBS
    most_mu: float = 10.0

    def draw(
        self, count: int, sizes: np.ndarray, random: np.random.Generator, device: str = "cpu"
    ) -> "Cases":
        """Five machines, however many jobs share them. Each run starts from a random feasible point."""
        problems = generate(f"paper-{self.curve}", count, self.jobs, random, sizes, self.most_mu)
        five_machines = generate(f"paper-{self.curve}", count, JOBS, random).capacity
        start = (problems.request * random.random(count * self.jobs)).reshape(count, self.jobs)
        start *= np.minimum(five_machines / start.sum(1), 1)[:, None]
        return Cases(replace(problems, capacity=five_machines), torch.from_numpy(start).float().to(device))


class Cases:
    """Problems of one curve and size, posed as in the paper's equation 18, in machines."""

    def __init__(self, problems: Problems, start: Tensor) -> None:
        self.problems, self.start, self.value = problems, start, FORMULAS[problems.curve[0]].value
        self.columns = [
            torch.from_numpy(column).float().to(start.device).view(len(problems), -1)
            for column in (problems.capacity, problems.request, problems.ceiling, problems.shape)
        ]
        self.capacity, self.request, self.ceiling, self.shape = self.columns

    def program(self, damping: float = 1.0) -> Program:
        """`damping` is that of the capacity constraint."""
        dampings = self.start.new_ones(1 + 2 * self.start.shape[1])
        dampings[0] = damping
        return Program(lambda x: -self.utility(x), self.constraints, self.start, dampings)

    def refill(self, other: "Cases") -> None:
        """Make this one's programs pose the other's problems."""
        for mine, theirs in zip([self.start, *self.columns], [other.start, *other.columns], strict=True):
            mine.copy_(theirs)

    def first(self, count: int) -> "Cases":
        part = Cases(self.problems.take(np.arange(count)), self.start[:count])
        part.optimum = self.optimum[:count]
        return part

    @cached_property
    def optimum(self) -> Tensor:
        return torch.from_numpy(solve_batch(self.problems, "exact").utility).to(self.start)

    def local_optima(self) -> Tensor:
        """What SciPy's SLSQP finds from the same starts. The paper's reference is such a solver."""
        slope, jobs = FORMULAS[self.problems.curve[0]].slope, self.start.shape[1]

        def solve(start: Tensor, capacity: Tensor, request: Tensor, ceiling: Tensor, shape: Tensor) -> Any:
            def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
                z = torch.from_numpy(x) / request
                return -float(self.value(z, shape).sum()), -(slope(z, shape) / request).numpy()

            box, fits = Bounds(0, ceiling.numpy()), LinearConstraint(np.ones(jobs), ub=float(capacity))
            return minimize(objective, start.numpy(), (), "SLSQP", True, bounds=box, constraints=fits).x

        rows = (column.cpu().double() for column in (self.start, *self.columns))
        return torch.from_numpy(np.array(list(map(solve, *rows)))).to(self.start)

    def utility(self, x: Tensor) -> Tensor:
        return self.value(x / self.request, self.shape).sum(-1)

    def constraints(self, x: Tensor) -> Tensor:
        return torch.cat([x.sum(-1, keepdim=True) - self.capacity, -x, x - self.ceiling], -1)

    def accuracy(self, x: Tensor) -> Tensor:
        """The paper's relative accuracy, floored at 0, as an optimum near 0 would swamp the mean."""
        return (1 - ((self.utility(x) - self.optimum) / self.optimum).abs()).nan_to_num().clamp(min=0)

    def violation(self, x: Tensor) -> Tensor:
        """The worst constraint's excess as a part of the capacity. A run that diverged counts as 1."""
        return (self.constraints(x).amax(-1).clamp(min=0) / self.capacity[:, 0]).nan_to_num(1).clamp(max=1)

    def gain(self, x: Tensor) -> Tensor:
        """The part of the possible gain over the floors that is left once x is clipped and cut to fit."""
        x = x.nan_to_num().clamp(min=0).minimum(self.ceiling)
        x = x * (self.capacity / x.sum(-1, keepdim=True)).clamp(max=1)
        at_floors = self.utility(torch.zeros_like(x))
        return (self.utility(x) - at_floors) / (self.optimum - at_floors)

    def summary(self, x: Tensor) -> Point:
        accuracy = self.accuracy(x)
        scores = {
            "accuracy": accuracy.mean(),
            "deviation": accuracy.std(),
            "violation": self.violation(x).mean(),
            "gain": self.gain(x).mean(),
        }
        return dict(zip(scores, torch.stack(list(scores.values())).tolist(), strict=True))

    def follow(self, iterates: Iterator[Iterate], iterations: int, whole_course: bool = True) -> Run:
        """Summarise the start and the end; for the whole course, iterates 1 to 100 and each tenth too."""
        x, seconds = self.start, 0.0
        course = [{"iteration": 0, "seconds": seconds, **self.summary(x)}]
        began = self._clock()
        for count, (x, *_) in enumerate(islice(iterates, iterations), 1):
            if count == iterations or (whole_course and (count <= 100 or count % 10 == 0)):
                seconds += self._clock() - began
                course.append({"iteration": count, "seconds": seconds, **self.summary(x)})
                began = self._clock()
        percentiles = np.percentile(self.accuracy(x).cpu().numpy(), np.arange(101))
        return {"course": course, "percentiles": percentiles.tolist()}

    def _clock(self) -> float:
        if not self.start.is_cuda:
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()
