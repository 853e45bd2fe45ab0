"""Every solver by name."""

import functools
import os
from collections.abc import Callable

import numpy as np

from allocator.clstm import layout
from allocator.clstm.model import Model, default
from allocator.errors import UserError
from allocator.problems import Problems, Solutions
from allocator.solvers.devices import DEVICES, OnEither
from allocator.solvers.network import OnCpu
from allocator.solvers.rivals import Exact, FromPaper, Proportional
from allocator.solvers.solver import Solver


def _network(model: Model | None, iterations: int, device: str, backstop: bool) -> Solver:
    cpu = OnCpu(model or default(), iterations, backstop)
    return cpu if device == "cpu" else OnEither(cpu, forced=device == "cuda")


# Each is made of a model, the most iterations and a device, which only the tuned CLSTM heeds.
SOLVERS: dict[str, Callable[[Model | None, int, str], Solver]] = {
    "clstm": functools.partial(_network, backstop=True),
    "clstm-raw": functools.partial(_network, backstop=False),
    "clstm-paper": lambda *_: FromPaper("clstm_paper"),
    "gd": lambda *_: FromPaper("gd"),
    "gdm": lambda *_: FromPaper("gdm"),
    "exact": lambda *_: Exact(),
    "price": lambda *_: Solver(),
    "proportional": lambda *_: Proportional(),
}


def build(
    name: str = "clstm",
    model: Model | None = None,
    iterations: int = layout.ITERATIONS,
    device: str | None = None,
) -> Solver:
    """The defaults are CPUSHARE_MODEL or the shipped model, and CPUSHARE_DEVICE or `auto`."""
    device = device or os.environ.get("CPUSHARE_DEVICE") or "auto"
    if name not in SOLVERS:
        raise UserError(f"unknown solver {name!r}: choose from {', '.join(SOLVERS)}")
    if device not in DEVICES:
        raise UserError(f"unknown device {device!r}: choose from {', '.join(DEVICES)}")
    return SOLVERS[name](model, iterations, device)


kept = functools.lru_cache(16)(build)  # for callers that name their solver anew each time


def solve_batch(
    problems: Problems,
    solver: str = "clstm",
    start: np.ndarray | None = None,
    price: np.ndarray | None = None,
    *,
    model: Model | None = None,
    iterations: int = layout.ITERATIONS,
    device: str | None = None,
) -> Solutions:
    """`build` and `Solver.solve` in one call."""
    return kept(solver, model, iterations, device).solve(problems, start, price)


def warm_up(solver: str = "clstm") -> None:
    build(solver).warm_up()
