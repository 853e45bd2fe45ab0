"""The experiments of the paper's section V. Each gives plain data, for `tables` and `plots`."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from allocator.paper.descent import GD_GRID, GDM_GRID, Rates, descend, grid_search
from allocator.paper.iteration import after
from allocator.paper.network import CoupledLSTM
from allocator.paper.projections import PROJECTIONS
from benchmarks.paper.cases import JOBS, Cases, Family
from benchmarks.paper.lab import Lab

Result = dict[str, Any]
EARLY_ITERATIONS = 100
QUADRATIC = Family("quadratic")


def convergence(curve: str, lab: Lab) -> Result:
    """Figures 2, 3 and 6: accuracy against iterations and time, and its distribution at the end.

    The paper tunes its baselines for the last iteration, on the test problems, and then compares speed.
    So "GDM, early" is added, tuned for speed.
    """
    budget, family = lab.budget, Family(curve)
    cases = lab.test_cases(family, budget.problems)

    def final_accuracy(grid: list[Rates], count: int) -> Tensor:
        part = cases.first(count)
        return part.accuracy(after(descend(part.program, grid), budget.iterations).x).mean(-1)

    def early_accuracy(grid: list[Rates], count: int) -> Tensor:
        part = cases.first(count)
        sampled = islice(descend(part.program, grid), 9, min(EARLY_ITERATIONS, budget.iterations), 10)
        return torch.stack([part.accuracy(iterate.x) for iterate in sampled]).mean((0, -1))

    search = partial(grid_search, problems=budget.problems, effort=budget.search_effort)
    rates = {
        "GD": search(GD_GRID, final_accuracy),
        "GDM": search(GDM_GRID, final_accuracy),
        "GDM, early": search(GDM_GRID, early_accuracy),
    }
    runs = {"CLSTM": lab.network(family, budget.main).iterate(cases.program)}
    runs |= {name: descend(cases.program, chosen) for name, chosen in rates.items()}
    result: Result = {}
    for name, iterates in runs.items():
        course, x = cases.follow(iterates, budget.iterations)
        result[name] = {
            "course": course,
            "percentiles": percentiles(cases.accuracy(x)),
            "rates": rates.get(name),
        }
    return result


def projections(lab: Lab) -> Result:
    """Figure 4. The networks of all seeds are pooled."""
    cases, result = lab.test_cases(QUADRATIC, lab.budget.side_problems), {}
    for name in PROJECTIONS:
        x = final_iterates(lab, cases, repeats(lab, projection=name))
        result[name] = {**cases.summary(x), "percentiles": percentiles(cases.accuracy(x))}
    return result


def frames(lab: Lab) -> Result:
    """Figure 5a and b: each K's summaries, one a seed."""
    cases = lab.test_cases(QUADRATIC, lab.budget.side_problems)
    return {
        str(k): [cases.summary(x) for x in final_iterates(lab, cases, repeats(lab, frame_iterations=k))]
        for k in range(10, 70, 10)
    }


def shift(lab: Lab) -> Result:
    """Figure 5c and d: trained on μ below 1, and scored on μ below 1 to 2."""
    network, result = lab.network(Family("quadratic", most_mu=1), lab.budget.side), {}
    for percent in range(0, 120, 20):
        cases = lab.test_cases(Family("quadratic", most_mu=1 + percent / 100), lab.budget.side_problems)
        result[str(percent)] = cases.summary(final_iterates(lab, cases, [network]))
    return result


def sizes(lab: Lab) -> Result:
    """Table I: the course on sigmoids for each number of jobs, with a network trained for it."""
    budget, result = lab.budget, {}
    for jobs in (JOBS, 50, 70, 90, 100):
        family = Family("sigmoid", jobs)
        cases = lab.test_cases(family, budget.side_problems)
        iterates = lab.network(family, budget.side).iterate(cases.program)
        result[str(jobs)] = cases.follow(iterates, min(EARLY_ITERATIONS, budget.iterations))[0]
    return result


def repeats(lab: Lab, **settings: Any) -> list[CoupledLSTM]:
    return [lab.network(QUADRATIC, lab.budget.side, repeat, **settings) for repeat in range(lab.budget.seeds)]


def final_iterates(lab: Lab, cases: Cases, networks: list[CoupledLSTM]) -> Tensor:
    return torch.stack(
        [after(network.iterate(cases.program), lab.budget.iterations).x for network in networks]
    )


def percentiles(accuracy: Tensor) -> list[float]:
    """The 0th to the 100th."""
    return np.percentile(accuracy.numpy(), np.arange(101)).tolist()


EXPERIMENTS: dict[str, Callable[[Lab], Result]] = {
    "quadratic": partial(convergence, "quadratic"),
    "sigmoid": partial(convergence, "sigmoid"),
    "projections": projections,
    "frames": frames,
    "shift": shift,
    "sizes": sizes,
}
