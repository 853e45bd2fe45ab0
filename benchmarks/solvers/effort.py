"""Utility against time on nodes that are not concave, as each solver is allowed more effort."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from allocator import scoring, solvers
from allocator.generating import generate
from allocator.solvers.solver import Solver
from benchmarks import markdown
from benchmarks.timing import best_seconds

_NONE = 1e-7  # where a shortfall of nothing is drawn


def _price(branches: int) -> Solver:
    solver = Solver()
    solver.branches = branches
    return solver


def run(plot: Path | None, seed: int, jobs_in_all: int = 10_000) -> Iterator[str]:
    """The batch is small enough to stay on one core."""
    families: dict[str, dict[Any, Solver]] = {
        "clstm-raw, by iterations": {
            most: solvers.build("clstm-raw", None, most, "cpu") for most in (1, 2, 4, 16)
        },
        "clstm, by iterations": {most: solvers.build("clstm", None, most, "cpu") for most in (1, 16)},
        "price, by branches": {most: _price(most) for most in (0, 2, 64)},
        "exact": {"": solvers.build("exact")},
    }
    figure = Figure((10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True).flat
    yield markdown.header("Set | Jobs | Solver | Effort | µs a node | Mean shortfall")
    for (name, jobs), panel in zip(product(("node-sigmoid", "node-mixed"), (10, 100)), panels, strict=True):
        problems = generate(name, jobs_in_all // jobs, jobs, seed)
        best = solvers.solve_batch(problems, "exact").utility
        for (label, family), marker in zip(families.items(), "osD*", strict=True):
            points = []
            for effort, solver in family.items():
                shortfall = 1 - scoring.gain(problems, solver.solve(problems).utility, best).mean()
                micros = 1e6 * best_seconds(partial(solver.solve, problems)) / len(problems)
                points.append((micros, max(shortfall, _NONE)))
                panel.annotate(str(effort), points[-1], (4, 4), textcoords="offset points", size=8)
                yield markdown.row(name, jobs, label, effort, f"{micros:.1f}", f"{shortfall:.1e}")
            panel.loglog(*zip(*points, strict=True), marker=marker, label=label)
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
        panel.set(title=f"{name}, {jobs} jobs", xlabel="µs a node")
    figure.supylabel(f"Part of the possible gain that is missed (none is drawn at {_NONE:g})", size=10)
    figure.axes[0].legend()
    if plot:
        figure.savefig(plot, dpi=90)
