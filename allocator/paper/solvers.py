"""The paper's three methods as solvers of allocation problems. `allocator.solvers` checks their answers."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from allocator.paper.descent import Rates, descend
from allocator.paper.iteration import Iterate, Program
from allocator.paper.network import CoupledLSTM
from allocator.paper.scaled import Scaled
from allocator.paper.threads import threads_for
from allocator.problems import Problems

WEIGHTS = Path(__file__).with_name("clstm-paper.safetensors")
NETWORK_ITERATIONS, DESCENT_ITERATIONS = 200, 1000
GD_RATES = Rates(0.01, 1.0)  # these two are what `python -m benchmarks.paper.shipped` finds
GDM_RATES = Rates(0.01, 1.0, 0.1, 0.1)
NETWORK_JOBS, DESCENT_JOBS = 1024, 16384  # solved at once: about what the cache holds


def clstm_paper(problems: Problems) -> np.ndarray:
    return _solve(problems, _network().iterate, NETWORK_ITERATIONS, NETWORK_JOBS)


def gd(problems: Problems) -> np.ndarray:
    return _solve(problems, partial(descend, rates=GD_RATES), DESCENT_ITERATIONS, DESCENT_JOBS)


def gdm(problems: Problems) -> np.ndarray:
    return _solve(problems, partial(descend, rates=GDM_RATES), DESCENT_ITERATIONS, DESCENT_JOBS)


@cache
def _network() -> CoupledLSTM:
    return CoupledLSTM.load(WEIGHTS)


def _solve(
    problems: Problems, method: Callable[[Program], Iterator[Iterate]], iterations: int, jobs_at_once: int
) -> np.ndarray:
    cuts = np.flatnonzero(np.diff(problems.offsets[:-1] // jobs_at_once)) + 1
    parts = (Scaled(problems.take(part)) for part in np.split(np.arange(len(problems)), cuts))
    with threads_for(jobs_at_once):
        return np.concatenate([part.best(method(part.program()), iterations)[0][0] for part in parts])
