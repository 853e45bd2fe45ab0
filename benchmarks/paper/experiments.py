"""The experiments of the paper's section V. Each gives plain data, for `tables` and `plots`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from allocator.paper.descent import GD_GRID, GDM_GRID, Rates, descend, grid_search
from allocator.paper.projections import PROJECTIONS
from benchmarks.paper import published
from benchmarks.paper.cases import JOBS, Cases, Family, Run
from benchmarks.paper.lab import Lab
from benchmarks.paper.recipes import Recipe, recipe

Result = dict[str, Any]  # by method or setting, a run for each seed
PUBLISHED, AUGMENTED = "CLSTM", "CLSTM, augmented"
EARLY_ITERATIONS = 100
QUADRATIC = Family("quadratic")


def convergence(curve: str, lab: Lab) -> Result:
    """Figures 2, 3 and 6: accuracy against iterations and time, and its distribution at the end.

    The paper tunes its baselines for the last iteration, on the test problems, and then compares speed.
    So "GDM, early" is added, tuned for speed.
    """
    recipes, cases = both_methods(lab, Family(curve)), lab.test_cases(Family(curve))
    lab.train(list(recipes.values()))
    return {
        **{name: lab.runs(each, cases) for name, each in recipes.items()},
        "GD": baseline(lab, cases, GD_GRID, early=False),
        "GDM": baseline(lab, cases, GDM_GRID, early=False),
        "GDM, early": baseline(lab, cases, GDM_GRID, early=True),
        "SLSQP": cases.summary(cases.local_optima()),
    }


def projections(lab: Lab) -> Result:
    """Figure 4."""
    usual = recipe(QUADRATIC)
    designs = {name: replace(usual.design, projection=name) for name in PROJECTIONS}
    return compare(lab, {name: replace(usual, design=design) for name, design in designs.items()})


def frames(lab: Lab) -> Result:
    """Figure 5a and b."""
    return compare(lab, {str(k): replace(recipe(QUADRATIC), frame_iterations=k) for k in range(10, 70, 10)})


def shift(lab: Lab) -> Result:
    """Figure 5c and d: trained on μ below 1, and scored on μ below 1 to 2."""
    trained = recipe(replace(QUADRATIC, most_mu=1))
    wider = {str(percent): replace(QUADRATIC, most_mu=1 + percent / 100) for percent in range(0, 120, 20)}
    return {name: lab.runs(trained, lab.test_cases(each), whole_course=False) for name, each in wider.items()}


def sizes(lab: Lab) -> Result:
    """Table I, with networks trained for each size. GDM gets the penalty too, to show what the LSTMs add."""
    families = {
        Family("sigmoid", jobs): both_methods(lab, Family("sigmoid", jobs)) for jobs in published.SIZES
    }
    lab.train([each for recipes in families.values() for each in recipes.values()])
    result = {}
    for family, recipes in families.items():
        cases, augmented = lab.test_cases(family), recipes[AUGMENTED]
        result[str(family.jobs)] = {
            **{name: lab.runs(each, cases) for name, each in recipes.items()},
            "GDM, augmented": baseline(
                lab, cases, GDM_GRID, True, augmented.damping, augmented.design.penalty
            ),
        }
    return result


def both_methods(lab: Lab, family: Family) -> dict[str, Recipe]:
    longer = lab.budget.longer if family.jobs == JOBS else 1
    return {PUBLISHED: replace(recipe(family), longer=longer), AUGMENTED: recipe(family, augmented=True)}


def compare(lab: Lab, recipes: dict[str, Recipe]) -> Result:
    lab.train(list(recipes.values()))
    cases = lab.test_cases(QUADRATIC)
    return {name: lab.runs(each, cases, whole_course=False) for name, each in recipes.items()}


def baseline(
    lab: Lab, cases: Cases, grid: list[Rates], early: bool, damping: float = 1.0, penalty: float = 0.0
) -> list[Run]:
    """The one run of the rates that are most accurate on these very cases: at the end, or early on."""
    budget = lab.budget
    first, last = (10, min(EARLY_ITERATIONS, budget.iterations)) if early else (budget.iterations,) * 2

    def accuracy(grid: list[Rates], count: int) -> Tensor:
        part = cases.first(count)
        sampled = islice(descend(part.program(damping), grid, penalty), first - 1, last, 10)
        return torch.stack([part.accuracy(iterate.x) for iterate in sampled]).mean((0, -1))

    runs_at_once = 2**17 if cases.start.is_cuda else 2**12
    rates = grid_search(grid, accuracy, len(cases.start), budget.search_effort, runs_at_once)
    run = cases.follow(descend(cases.program(damping), rates, penalty), budget.iterations)
    return [{**run, "rates": rates}]


EXPERIMENTS: dict[str, Callable[[Lab], Result]] = {
    "quadratic": partial(convergence, "quadratic"),
    "sigmoid": partial(convergence, "sigmoid"),
    "projections": projections,
    "frames": frames,
    "shift": shift,
    "sizes": sizes,
}
