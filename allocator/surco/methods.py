"""SurCo-zero, SurCo-prior and SurCo-hybrid, over any linear solver and any differentiable objective."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from allocator.surco.derivatives import Derivative, Floats, LinearSolver

Objective = Callable[[Floats], tuple[float, Floats]]
"""From a solution to its loss, and the loss's gradient there."""

Weights = Mapping[str, Any]

Network = Callable[[Weights, Any], Any]
"""From weights and features to costs, in operations that NumPy (for use) and PyTorch (for training) share."""


class Instance(NamedTuple):
    solve: LinearSolver
    objective: Objective
    features: Any = None  # what a prior's network reads: an array, or a tuple of arrays


class Prior(NamedTuple):
    network: Network
    weights: Weights


@dataclass(frozen=True)
class Descent:
    """How to descend on the costs, with Adam, and when to stop."""

    derivative: Derivative
    rate: float
    steps: int
    momentum: float = 0.7
    memory: float = 0.9  # of the squared gradient
    decay: float = 1.0  # of the rate, at each step
    shrink: float = 0.0  # of the costs, at each step, so that no choice becomes too firm to undo
    enough: float = -math.inf  # a loss that ends the descent
    deadline: float = math.inf  # by time.perf_counter


class Result(NamedTuple):
    solution: Floats  # the best that was met
    loss: float
    losses: list[float]  # of every solution met, in order


def zero(instance: Instance, costs: Floats, descent: Descent) -> Result:
    """Descend on one instance's costs. The first solution is always scored, however early the deadline."""
    mean, square = np.zeros_like(costs), np.zeros_like(costs)
    best, least, losses = costs, math.inf, []
    for step in range(1, descent.steps + 2):
        solution = instance.solve(costs)
        loss, gradient = instance.objective(solution)
        losses.append(loss)
        if step == 1 or loss < least:
            best, least = solution, loss
        if step > descent.steps or loss <= descent.enough or time.perf_counter() >= descent.deadline:
            break
        slope = descent.derivative(instance.solve, costs, solution, gradient)
        mean += (1 - descent.momentum) * (slope - mean)
        square += (1 - descent.memory) * (slope * slope - square)
        unbiased = math.sqrt(1 - descent.memory**step) / (1 - descent.momentum**step)
        rate = descent.rate * descent.decay ** (step - 1) * unbiased
        costs = (1 - descent.shrink) * costs - rate * mean / (np.sqrt(square) + 1e-8)
    return Result(best, least, losses)


def hybrid(instance: Instance, trained: Prior, descent: Descent) -> Result:
    """Descend from the costs that the network predicts."""
    return zero(instance, np.asarray(trained.network(trained.weights, instance.features), float), descent)


def prior(instance: Instance, trained: Prior, descent: Descent) -> Result:
    """One call of the network and one of the solver."""
    return hybrid(instance, trained, replace(descent, steps=0))
