"""What the experiments share: a budget, job sizes, and the networks trained so far."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from allocator.errors import UserError
from allocator.generating import PAPER_SIZES
from allocator.paper.network import CoupledLSTM, Design
from allocator.paper.training import Schedule, train
from benchmarks.paper.cases import JOBS, Cases, Family
from trace_replay import traces
from trace_replay.traces import synthetic
from trace_replay.traces.readers.alibaba.formats import MACHINE_CPU

DESIGNS = {
    "quadratic": Design(primal_scale=0.03, dual_scale=0.1),
    "sigmoid": Design(gradient_scale=0.3, dual_scale=0.1),
}
FRAME_ITERATIONS = {"quadratic": 20, "sigmoid": 40}
FEWEST_SIZES = 2 * JOBS


@dataclass(frozen=True)
class Budget:
    main: Schedule  # for each curve's own network
    side: Schedule  # for the many networks that the other experiments compare
    batch: int  # problems in an epoch; with more jobs, fewer in proportion
    seeds: int  # networks for each projection and each K
    problems: int  # to score on
    side_problems: int
    iterations: int  # of a full run
    search_effort: int | None  # see `grid_search`


BUDGETS = {
    "quick": Budget(
        Schedule().shortened(80, 200), Schedule().shortened(25, 180), 16, 1, 200, 100, 1000, 2000
    ),
    "standard": Budget(Schedule(), Schedule().shortened(50, 300), 16, 3, 1000, 200, 1000, 10000),
    "paper": Budget(Schedule(), Schedule(), 5120, 5, 1000, 1000, 1000, None),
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
    def __init__(self, budget: Budget, sizes: np.ndarray, seed: int) -> None:
        self.budget, self.seed = budget, seed
        self.training_sizes, self.test_sizes = np.array_split(
            np.random.default_rng(seed).permutation(sizes), 2
        )
        self._networks: dict[tuple[Family, Design, Schedule], CoupledLSTM] = {}

    def test_cases(self, family: Family, count: int) -> Cases:
        """Made of jobs that no network trained on. Families that differ only in μ get the same jobs."""
        return family.draw(count, self.test_sizes, np.random.default_rng([self.seed, 0]))

    def network(
        self,
        family: Family,
        schedule: Schedule,
        repeat: int = 0,
        projection: str = "power-2",
        frame_iterations: int | None = None,
    ) -> CoupledLSTM:
        """The last network of Algorithm 1, as in the paper: none is picked by its score."""
        random = np.random.default_rng([self.seed, 1, repeat])
        design = replace(DESIGNS[family.curve], projection=projection)
        schedule = replace(
            schedule,
            frame_iterations=frame_iterations or FRAME_ITERATIONS[family.curve],
            seed=int(random.integers(2**32)),
        )
        batch = max(self.budget.batch * JOBS // family.jobs, 4)
        key = family, design, schedule
        if key not in self._networks:
            self._networks[key] = train(
                lambda: family.draw(batch, self.training_sizes, random).program,
                design,
                schedule,
                keep_last=True,
            )
        return self._networks[key]
