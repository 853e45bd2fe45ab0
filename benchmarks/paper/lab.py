"""What the experiments share: a budget, job sizes, and the networks trained so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from allocator.errors import UserError
from allocator.generating import PAPER_SIZES
from allocator.paper.gpu import side_by_side
from allocator.paper.network import CoupledLSTM
from allocator.paper.training import Schedule, Training
from benchmarks.paper.cases import JOBS, Cases, Family, Run
from benchmarks.paper.recipes import Recipe
from trace_replay import traces
from trace_replay.traces import synthetic
from trace_replay.traces.readers.alibaba.formats import MACHINE_CPU

FEWEST_SIZES = 2 * JOBS
MOST_AT_ONCE = 18  # networks in training on a GPU
STEP_BYTES = 1500  # that training holds for one step of one variable or multiplier


@dataclass(frozen=True)
class Budget:
    quadratic: Schedule
    sigmoid: Schedule
    longer: int  # the method as published gets this many times the epochs, in the paper's main figures
    batch: int  # problems in an epoch
    batch_jobs: int  # but fewer, if they would have more jobs than this in all
    seeds: int  # networks behind each figure
    problems: int  # to score on
    scored_jobs: int  # likewise
    iterations: int  # of a full run
    search_effort: int | None  # see `grid_search`

    def batch_of(self, family: Family) -> int:
        return min(self.batch, self.batch_jobs // family.jobs)


_short = Schedule().shortened
BUDGETS = {
    "quick": Budget(_short(20, 180), _short(30, 120), 1, 16, 400, 1, 100, 2000, 300, 1000),
    "standard": Budget(_short(40, 300), _short(64, 120), 5, 16, 400, 3, 200, 4000, 1000, 2000),
    "large": Budget(_short(50, 300), _short(100, 120), 3, 1024, 25_600, 3, 1000, 100_000, 1000, 100_000),
    "paper": Budget(Schedule(), Schedule(), 1, 5120, 512_000, 5, 1000, 100_000, 1000, None),
}


def job_sizes(trace: Path | None, sample: float, seed: int) -> np.ndarray:
    """In machines. The paper's learning rates are stable only for jobs of a tenth of the unit or more."""
    selection = traces.Selection(sample=sample, seed=seed)
    cores = traces.read(trace, selection).workload.job_size if trace else synthetic.job_sizes(20_000, seed)
    sizes = cores * 1000 / MACHINE_CPU
    sizes = sizes[sizes.clip(*PAPER_SIZES) == sizes]
    if len(sizes) < FEWEST_SIZES:
        least, most = (size * MACHINE_CPU / 1000 for size in PAPER_SIZES)
        raise UserError(
            f"{trace} gives {len(sizes)} jobs of {least:g} to {most:g} cores, and the experiments need "
            f"{FEWEST_SIZES}: use a longer trace or a larger --sample"
        )
    return sizes


class Lab:
    def __init__(self, budget: Budget, sizes: np.ndarray, seed: int, device: str = "cpu") -> None:
        self.budget, self.seed, self.device = budget, seed, device
        self.training_sizes, self.test_sizes = np.array_split(
            np.random.default_rng(seed).permutation(sizes), 2
        )
        self._networks: dict[tuple[Recipe, int], CoupledLSTM] = {}

    def test_cases(self, family: Family) -> Cases:
        """Made of jobs that no network trained on. Families that differ only in μ get the same jobs."""
        random = np.random.default_rng([self.seed, 0])
        count = min(self.budget.problems, self.budget.scored_jobs // family.jobs)
        return family.draw(count, self.test_sizes, random, self.device)

    def runs(self, recipe: Recipe, cases: Cases, whole_course: bool = True) -> list[Run]:
        """One for each seed."""
        self.train([recipe])
        networks = (self._networks[recipe, repeat] for repeat in range(self.budget.seeds))
        program = cases.program(recipe.damping)
        return [
            cases.follow(each.iterate(program), self.budget.iterations, whole_course) for each in networks
        ]

    def train(self, recipes: Sequence[Recipe]) -> None:
        """Each seed's last network of Algorithm 1, as in the paper: none is picked by its score."""
        wanted = [(recipe, repeat) for recipe in recipes for repeat in range(self.budget.seeds)]
        missing = [key for key in dict.fromkeys(wanted) if key not in self._networks]
        if self.device == "cpu":
            for key in missing:
                list(self._training(*key))
        elif missing:
            most = max(self._bytes(recipe) for recipe, _ in missing)
            at_once = int(np.clip(torch.cuda.mem_get_info()[0] // most, 1, MOST_AT_ONCE))
            for first in range(0, len(missing), at_once):
                side_by_side([self._training(*key) for key in missing[first : first + at_once]])

    def _bytes(self, recipe: Recipe) -> int:
        coordinates = self.budget.batch_of(recipe.family) * (3 * recipe.family.jobs + 1)
        return STEP_BYTES * coordinates * recipe.frame_iterations

    def _training(self, recipe: Recipe, repeat: int) -> Iterator[float]:
        """Yields the iterations done."""
        random = np.random.default_rng([self.seed, 1, repeat])
        schedule = getattr(self.budget, recipe.family.curve)
        schedule = schedule.shortened(schedule.epochs * recipe.longer, schedule.epoch_iterations)
        rate = schedule.learning_rate * recipe.rate_part
        schedule = replace(schedule, frame_iterations=recipe.frame_iterations, learning_rate=rate)
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**32)))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(random.integers(2**32)))
            network = CoupledLSTM(recipe.design).to(self.device)
        training = Training(network, schedule, generator, replay=self.device != "cpu")
        batch = self.budget.batch_of(recipe.family), self.training_sizes, random
        cases = recipe.family.draw(*batch, self.device)
        program = cases.program(recipe.damping)
        for epoch in range(schedule.epochs):
            cases.refill(recipe.family.draw(*batch))
            for frame, _ in enumerate(training.epoch(program), 1):
                yield (epoch + frame / schedule.frames) * schedule.epoch_iterations
        self._networks[recipe, repeat] = network.cpu()  # which waits for the GPU to end the last frame
