"""The paper's baselines: descent on x and ascent on λ, with or without momentum, and their grid search."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from allocator.paper.iteration import Iterate, Program, alternate

LEARNING_RATES = (0.001, 0.01, 0.1, 0.5, 1.0)
MOMENTA = tuple(tenths / 10 for tenths in range(1, 11))
FEWEST_PROBLEMS = 8


class Rates(NamedTuple):
    primal: float
    dual: float
    primal_momentum: float = 0.0
    dual_momentum: float = 0.0


GD_GRID = [Rates(*rates) for rates in product(LEARNING_RATES, LEARNING_RATES)]
GDM_GRID = [Rates(*rates) for rates in product(LEARNING_RATES, LEARNING_RATES, MOMENTA, MOMENTA)]


class HeavyBall:
    """Polyak's momentum."""

    def __init__(self, rate: Tensor, momentum: Tensor) -> None:
        self.rate, self.momentum, self.velocity = rate, momentum, torch.zeros_like(rate)

    def __call__(self, point: Tensor, gradient: Tensor) -> Tensor:
        self.velocity = torch.addcmul(self.momentum * self.velocity, self.rate, gradient)
        return point + self.velocity


def descend(program: Program, rates: Rates | list[Rates], penalty: float = 0.0) -> Iterator[Iterate]:
    """The iterates, without end. λ starts at 0 and is clipped there, so it needs no projection function.

    A list of rates runs side by side on a new first axis, over which the program must broadcast.
    """
    table = torch.tensor(rates).to(program.start).movedim(-1, 0)[..., None, None]
    primal_rate, dual_rate, primal_momentum, dual_momentum = table
    program = replace(program, start=program.start + torch.zeros_like(primal_rate))
    ascend, one = HeavyBall(dual_rate, dual_momentum), program.start.new_ones(())
    return alternate(
        program,
        torch.zeros_like(program.first_dual()),
        lambda dual: (dual, one),
        HeavyBall(-primal_rate, primal_momentum),
        lambda dual, gradient: ascend(dual, gradient).clamp_(min=0),
        penalty,
    )


def grid_search(
    grid: list[Rates],
    score: Callable[[list[Rates], int], Tensor],
    problems: int,
    effort: int | None = None,
    runs_at_once: int = 4096,  # about what a CPU's cache holds
) -> Rates:
    """The rates that score best on all `problems`. `score(rates, n)` scores each on the first n.

    Without `effort`, all rates meet all problems, as in the paper. With it, each round makes about that
    many runs (rates times problems), and its best fifth go on to more problems.
    """
    while True:
        count = min(problems, max(effort // len(grid), FEWEST_PROBLEMS)) if effort else problems
        together = max(1, runs_at_once // count)
        scores = torch.cat([score(grid[at : at + together], count) for at in range(0, len(grid), together)])
        order = scores.nan_to_num(-torch.inf).argsort(descending=True, stable=True).tolist()
        if count == problems or len(grid) <= 5:
            return grid[order[0]]
        grid = [grid[place] for place in order[: len(grid) // 5]]
