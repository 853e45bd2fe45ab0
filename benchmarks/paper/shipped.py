"""Remakes what the solvers `clstm-paper`, `gd` and `gdm` ship with: python -m benchmarks.paper.shipped"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from allocator.generating import generate
from allocator.paper import solvers
from allocator.paper.descent import GD_GRID, GDM_GRID, Rates, descend, grid_search
from allocator.paper.iteration import Iterate
from allocator.paper.network import CoupledLSTM, Design
from allocator.paper.scaled import Scaled
from allocator.paper.training import Schedule, train
from allocator.problems import Problems
from allocator.scoring import utility_at
from allocator.solvers import solve_batch

SETS = ("paper-quadratic", "paper-sigmoid", "raw-quadratic", "node-sigmoid", "node-mixed", "cluster")
PUBLISHED = Design(gradient_scale=0.3, primal_scale=0.03, dual_scale=0.1)
DESIGNS = (PUBLISHED, replace(PUBLISHED, penalty=3.0))
SCHEDULES = [replace(Schedule().shortened(100, 120), seed=seed) for seed in range(3)]


class Validation:
    """Problems of every set in turn, scored by the part of the possible gain that is reached."""

    def __init__(self, rounds: int, random: np.random.Generator) -> None:
        self.problems = Problems.join([mixture(random) for _ in range(rounds)])
        floors = utility_at(self.problems, self.problems.floor)
        self.possible = torch.from_numpy(solve_batch(self.problems, "price").utility - floors).clamp(
            min=1e-300
        )

    def network(self, network: CoupledLSTM) -> float:
        scaled = Scaled(self.problems)
        return float(self._gain(scaled, network.iterate(scaled.program()), solvers.NETWORK_ITERATIONS))

    def rates(self, grid: list[Rates], count: int) -> Tensor:
        scaled = Scaled(self.problems.take(np.arange(count)))
        return self._gain(scaled, descend(scaled.program(), grid), solvers.DESCENT_ITERATIONS)

    def _gain(self, scaled: Scaled, iterates: Iterator[Iterate], iterations: int) -> Tensor:
        gained = scaled.best(iterates, iterations)[1]
        return (gained / self.possible[: gained.shape[-1]]).mean((-2, -1))


def mixture(random: np.random.Generator) -> Problems:
    return Problems.join([generate(name, 1, int(4 * 32 ** random.random()), random) for name in SETS])


def train_network(validation: Validation, random: np.random.Generator) -> None:
    """Of the method as published and the augmented one, the better over all seeds; and of that, the best."""
    trained: dict[Design, list[tuple[float, CoupledLSTM, Schedule]]] = {design: [] for design in DESIGNS}
    for design, schedule in product(DESIGNS, SCHEDULES):
        network = train(lambda: Scaled(mixture(random)).program(), design, schedule, keep_last=True)
        trained[design].append((gain := validation.network(network), network, schedule))
        print(f"Penalty {design.penalty:g}, seed {schedule.seed}: {gain:.4f}", flush=True)
    better = max(trained.values(), key=lambda seeds: sum(gain for gain, *_ in seeds))
    gain, network, schedule = max(better, key=lambda seed: seed[0])
    network.save(solvers.WEIGHTS, {**asdict(schedule), "sets": SETS}, {"validation_gain": gain})
    print(f"Wrote {solvers.WEIGHTS}", flush=True)


def search_rates(validation: Validation) -> None:
    for name, grid in (("GD_RATES", GD_GRID), ("GDM_RATES", GDM_GRID)):
        print(name, "=", grid_search(grid, validation.rates, len(validation.problems), effort=1200))


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    generator = np.random.default_rng(0)
    held_out = Validation(8, generator)
    train_network(held_out, generator)
    search_rates(held_out)
