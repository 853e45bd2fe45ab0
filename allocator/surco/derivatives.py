"""Ways to carry a gradient back through a linear solver, whose true derivative is zero almost everywhere."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LinearSolver = Callable[[Floats], Floats]
"""From costs c to the feasible x, of the same shape, that minimises c·x. A heuristic will do."""

Derivative = Callable[[LinearSolver, Floats, Floats, Floats], Floats]
"""From the solver, the costs, their solution and the loss's gradient there, to a gradient in the costs."""


def unit_scale(gradient: Floats) -> Floats:
    """The same direction with a root mean square of 1, so that no setting depends on the loss's unit."""
    size = np.sqrt(np.vdot(gradient, gradient) / gradient.size)
    return gradient / size if size > 0 else gradient


@dataclass(frozen=True)
class Blackbox:
    """Solve again with the costs pushed along the gradient, and compare (Vlastelica et al., ICLR 2020).

    A push that changes nothing teaches nothing, so it is doubled until it does, `attempts` times at most.
    A `central` difference also pushes the other way. That costs a second solve, but it confirms the choices
    that are right, without which the costs of a rugged objective all drift towards a tie.
    """

    strength: float
    central: bool = False
    attempts: int = 4

    def __call__(self, solve: LinearSolver, costs: Floats, solution: Floats, gradient: Floats) -> Floats:
        push = self.strength * unit_scale(gradient)
        for _ in range(self.attempts):
            change = solve(costs + push) - (solve(costs - push) if self.central else solution)
            if change.any():
                break
            push = 2 * push
        return change


@dataclass(frozen=True)
class Smoothed:
    """Differentiate a softmax in the solver's place. For regions in which each row picks one column."""

    temperature: float

    def __call__(self, solve: LinearSolver, costs: Floats, solution: Floats, gradient: Floats) -> Floats:
        odds = np.exp((costs.min(axis=-1, keepdims=True) - costs) / self.temperature)
        chance = odds / odds.sum(axis=-1, keepdims=True)
        return chance * ((chance * gradient).sum(axis=-1, keepdims=True) - gradient) / self.temperature


def pass_through(solve: LinearSolver, costs: Floats, solution: Floats, gradient: Floats) -> Floats:
    """Pretend that the solver returns the negated costs."""
    return -unit_scale(gradient)
