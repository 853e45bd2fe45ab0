"""Seeded random problems, for training and for scoring.

`paper-*` and `raw-*` follow the CLSTM paper's experiments, in machines: the first with jobs of 0.1 to 2
machines, the second with every size. `node-*` are nodes of unlike pods. `cluster` is what the scheduler
poses by default, and `wild` is hostile.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from allocator.curves.formulas import AMDAHL, LOG, QUADRATIC, SIGMOID
from allocator.errors import UserError
from allocator.problems import Problems, offsets_of

PAPER_SIZES = (0.1, 2.0)


@dataclass
class _Draw:
    """Draws for one batch."""

    random: np.random.Generator
    counts: np.ndarray
    sizes: np.ndarray | None
    most_mu: float

    def __post_init__(self) -> None:
        self.owner = np.repeat(np.arange(len(self.counts)), self.counts)
        self.jobs = len(self.owner)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, self.jobs)

    def decades(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def for_node(self, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, len(self.counts))

    def spread(self, least: float, most: float) -> np.ndarray:
        """Log-normal values, whose deviation differs from node to node."""
        return np.exp(self.random.normal(size=self.jobs) * self.for_node(least, most)[self.owner])

    def requests(self) -> np.ndarray:
        if self.sizes is None:
            return self.spread(0.2, 1.3)
        return self.random.choice(self.sizes, self.jobs)

    def total(self, per_job: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, per_job, len(self.counts))

    def problems(self, capacity: np.ndarray, *columns: np.ndarray | float) -> Problems:
        return Problems(
            capacity, offsets_of(self.counts), *(np.full(self.jobs, column) for column in columns)
        )


def _paper(curve: int, every_size: bool, draw: _Draw) -> Problems:
    if draw.sizes is not None:
        sizes = draw.sizes if every_size else draw.sizes[np.clip(draw.sizes, *PAPER_SIZES) == draw.sizes]
        request = draw.random.choice(sizes if len(sizes) else np.clip(draw.sizes, *PAPER_SIZES), draw.jobs)
    elif every_size:  # as in Alibaba's batch jobs: most are a core or two, a few are hundreds of machines
        request = np.minimum(0.003 * np.exp(draw.random.gamma(1.8, 1.7, draw.jobs)), 2000.0)
    else:
        request = draw.decades(*PAPER_SIZES)
    capacity = 0.5 * draw.total(draw.uniform(0.3, 0.9))  # a machine to every two jobs
    mu = draw.uniform(0.001, draw.most_mu)
    shape = mu * request if curve == SIGMOID else mu
    return draw.problems(capacity, request, 0.0, 5 * request, 1.0, shape, curve)


def _node(curves: tuple[int, ...], draw: _Draw) -> Problems:
    request = draw.requests()
    floor, ceiling = request * draw.uniform(0.1, 0.5), request * draw.uniform(1.2, 4)
    capacity = np.maximum(draw.total(request) / draw.for_node(0.5, 2.5), 1.02 * draw.total(floor))
    curve = draw.random.choice(curves, draw.jobs)
    shape = np.choose(curve, [0.05, draw.uniform(0.1, 3), draw.uniform(2, 20), draw.uniform(0.5, 0.99)])
    return draw.problems(capacity, request, floor, ceiling, draw.spread(0.7, 0.7), shape, curve)


def _cluster(draw: _Draw) -> Problems:
    """Default pods in millicores. Runs of like pods come from one job, and jobs' weights differ vastly."""
    first = draw.uniform(0, 1) < np.exp(draw.for_node(np.log(0.05), 0))[draw.owner]
    first[offsets_of(draw.counts)[:-1]] = True
    job = np.flatnonzero(first)[np.cumsum(first) - 1]
    request = draw.random.choice(
        [100.0, 250, 500, 1000, 2000, 4000], draw.jobs, p=[0.05, 0.05, 0.3, 0.5, 0.05, 0.05]
    )
    weight = 10 ** (-draw.uniform(0, 1) * draw.for_node(0, 8)[draw.owner])
    request, weight = request[job], weight[job]
    floor = np.ceil(0.25 * request)
    ceiling = request * np.where(draw.for_node(0, 1) < 0.8, 1, 2)[draw.owner]
    room = draw.for_node(0, 1) ** draw.for_node(1, 3)  # a busy cluster keeps nodes near their floors
    capacity = np.ceil(draw.total(floor) + room * draw.total(ceiling - floor))
    return draw.problems(capacity, request, floor, ceiling, weight, 0.05, LOG)


def _wild(draw: _Draw) -> Problems:
    """Sizes and weights over eight orders of magnitude, extreme shapes, fixed jobs, and no room to spare."""
    request, weight = draw.decades(1e-4, 1e4), draw.decades(1e-4, 1e4)
    floor = request * draw.uniform(-0.3, 1.2).clip(0)
    ceiling = floor + request * draw.uniform(-0.5, 5).clip(0)
    room = 10 ** draw.for_node(-8, 0.2) * (draw.for_node(0, 1) > 0.02)
    capacity = draw.total(floor) + room * draw.total(ceiling - floor)
    curve = draw.random.integers(4, size=draw.jobs)
    shapes = [
        draw.decades(1e-4, 10),
        draw.decades(1e-4, 100),
        draw.decades(0.01, 1e4),
        draw.uniform(0.01, 1.1),
    ]
    shapes[AMDAHL] = np.minimum(shapes[AMDAHL], 1)
    return draw.problems(capacity, request, floor, ceiling, weight, np.choose(curve, shapes), curve)


_RECIPES: dict[str, Callable[[_Draw], Problems]] = {
    "paper-quadratic": partial(_paper, QUADRATIC, False),
    "paper-sigmoid": partial(_paper, SIGMOID, False),
    "raw-quadratic": partial(_paper, QUADRATIC, True),
    "raw-sigmoid": partial(_paper, SIGMOID, True),
    "node-sigmoid": partial(_node, (SIGMOID,)),
    "node-mixed": partial(_node, (LOG, QUADRATIC, SIGMOID, AMDAHL)),
    "node-concave": partial(_node, (LOG, QUADRATIC, AMDAHL)),
    "cluster": _cluster,
    "wild": _wild,
}
SETS = tuple(_RECIPES)


def generate(
    name: str,
    count: int,
    jobs: int | np.ndarray,
    seed: int | np.random.Generator,
    sizes: np.ndarray | None = None,
    most_mu: float = 10.0,
) -> Problems:
    """Draw `count` problems of `jobs` jobs each. `sizes`, in machines, are real job sizes to draw from."""
    if name not in _RECIPES:
        raise UserError(f"unknown problem set {name!r}: choose from {', '.join(SETS)}")
    return _RECIPES[name](_Draw(np.random.default_rng(seed), np.full(count, jobs), sizes, most_mu))
