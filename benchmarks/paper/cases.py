"""The paper's allocation problems as programs, and how well a run of iterates solves them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from allocator.curves.formulas import FORMULAS
from allocator.generating import generate
from allocator.paper.iteration import Iterate, Program
from allocator.problems import Problems
from allocator.solvers import solve_batch

JOBS = 10


@dataclass(frozen=True)
class Family:
    curve: str  # quadratic or sigmoid
    jobs: int = JOBS
    most_mu: float = 10.0

    def draw(self, count: int, sizes: np.ndarray, random: np.random.Generator) -> "Cases":
        """Five machines, however many jobs share them. Each run starts from a random feasible point."""
        problems = generate(f"paper-{self.curve}", count, self.jobs, random, sizes, self.most_mu)
        five_machines = generate(f"paper-{self.curve}", count, JOBS, random).capacity
        start = (problems.request * random.random(count * self.jobs)).reshape(count, self.jobs)
        start *= np.minimum(five_machines / start.sum(1), 1)[:, None]
        return Cases(replace(problems, capacity=five_machines), torch.from_numpy(start).float())


class Cases:
    """Problems of one curve and size, posed as in the paper's equation 18, in machines."""

    def __init__(self, problems: Problems, start: Tensor) -> None:
        self.problems, self.value = problems, FORMULAS[problems.curve[0]].value
        self.capacity, self.request, self.ceiling, self.shape = (
            torch.from_numpy(column).float().view(len(problems), -1)
            for column in (problems.capacity, problems.request, problems.ceiling, problems.shape)
        )
        self.program = Program(lambda x: -self.utility(x), self.constraints, start)

    def first(self, count: int) -> "Cases":
        part = Cases(self.problems.take(np.arange(count)), self.program.start[:count])
        part.optimum = self.optimum[:count]
        return part

    @cached_property
    def optimum(self) -> Tensor:
        return torch.from_numpy(solve_batch(self.problems, "exact").utility).float()

    def utility(self, x: Tensor) -> Tensor:
        return self.value(x / self.request, self.shape).sum(-1)

    def constraints(self, x: Tensor) -> Tensor:
        return torch.cat([x.sum(-1, keepdim=True) - self.capacity, -x, x - self.ceiling], -1)

    def accuracy(self, x: Tensor) -> Tensor:
        """The paper's relative accuracy, floored at 0, as an optimum near 0 would swamp the mean."""
        return (1 - ((self.utility(x) - self.optimum) / self.optimum).abs()).nan_to_num().clamp(min=0)

    def violation(self, x: Tensor) -> Tensor:
        """The worst constraint's excess as a part of the capacity. A run that diverged counts as 1."""
        return (self.program.violation(x) / self.capacity[:, 0]).nan_to_num(1).clamp(max=1)

    def gain(self, x: Tensor) -> Tensor:
        """The part of the possible gain over the floors that is left once x is clipped and cut to fit."""
        x = x.nan_to_num().clamp(min=0).minimum(self.ceiling)
        x = x * (self.capacity / x.sum(-1, keepdim=True)).clamp(max=1)
        at_floors = self.utility(torch.zeros_like(x))
        return (self.utility(x) - at_floors) / (self.optimum - at_floors)

    def summary(self, x: Tensor) -> dict[str, float]:
        accuracy = self.accuracy(x)
        return {
            "accuracy": float(accuracy.mean()),
            "deviation": float(accuracy.std()),
            "violation": float(self.violation(x).mean()),
            "gain": float(self.gain(x).mean()),
        }

    def follow(self, iterates: Iterator[Iterate], iterations: int) -> tuple[list[dict[str, float]], Tensor]:
        """Summaries of the start, the first 100 iterates and each tenth after; and the last iterate."""
        x, seconds = self.program.start, 0.0
        course = [{"iteration": 0, "seconds": seconds, **self.summary(x)}]
        began = time.process_time()
        for count, (x, *_) in enumerate(islice(iterates, iterations), 1):
            if count <= 100 or count % 10 == 0:
                seconds += time.process_time() - began
                course.append({"iteration": count, "seconds": seconds, **self.summary(x)})
                began = time.process_time()
        return course, x
