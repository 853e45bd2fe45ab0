"""The alternation of dual and primal steps, which the coupled LSTMs and gradient descent share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from allocator.errors import UserError
from allocator.paper.projections import Projection
from allocator.paper.threads import threads_for

Rule = Callable[[Tensor, Tensor], Tensor]  # a point and the gradient of J there, to the next point


@dataclass(frozen=True)
class Program:
    """A batch of independent problems: minimise objective(x) subject to constraints(x) ≤ 0."""

    objective: Callable[[Tensor], Tensor]  # [problems, variables] to [problems]
    constraints: Callable[[Tensor], Tensor]  # [problems, variables] to [problems, constraints]
    start: Tensor  # [problems, variables]
    # [constraints]: how much of each constraint's excess its multiplier answers to. For a sum of n variables
    # about 1 / n, as all n move when the multiplier does.
    damping: Tensor | float = 1.0

    def check(self) -> None:
        """Refuse the shapes that broadcasting would otherwise turn into another problem."""
        if self.start.ndim != 2 or not self.start.is_floating_point():
            raise UserError("start must be a floating-point tensor of shape [problems, variables]")
        x = self.start.detach().requires_grad_()
        with torch.enable_grad():
            results = {"objective": (self.objective(x), 1), "constraints": (self.constraints(x), 2)}
        for name, (result, axes) in results.items():
            if result.ndim != axes or len(result) != len(x):
                wanted = f"[{len(x)}]" if axes == 1 else f"[{len(x)}, constraints]"
                raise UserError(f"{name} gave shape {list(result.shape)}, not {wanted}")
            if not result.requires_grad:
                raise UserError(f"{name} must be computed from x with differentiable PyTorch operations")

    def first_dual(self) -> Tensor:
        """Not 0, where the power projections have no slope and λ would never move."""
        return torch.full_like(self.constraints(self.start), 0.5)

    def violation(self, x: Tensor) -> Tensor:
        """By how much each problem's worst constraint is broken."""
        return self.constraints(x).amax(-1).clamp(min=0)


class Iterate(NamedTuple):
    """The outcome of iteration k, and the two gradients that led to it."""

    x: Tensor  # x[k + 1]
    dual: Tensor  # λ[k + 1]
    primal_gradient: Tensor  # of J(x[k], ψ(λ[k + 1])) in x
    dual_gradient: Tensor  # of J(x[k], ψ(λ[k])) in λ


def alternate(
    program: Program,
    dual: Tensor,
    projection: Projection,
    primal_rule: Rule,
    dual_rule: Rule,
    penalty: float = 0.0,
) -> Iterator[Iterate]:
    """Equations 2 to 5, without end: λ moves first, and x answers the new multipliers."""
    x = program.start
    multiplier, slope = projection(dual)
    while True:
        with threads_for(x.numel()), torch.no_grad():
            lagrangian = Lagrangian(program, x, penalty)
            dual_gradient = slope * lagrangian.in_multiplier(multiplier)
            dual = dual_rule(dual, dual_gradient)
            multiplier, slope = projection(dual)
            primal_gradient = lagrangian.in_x(multiplier)
            x = primal_rule(lagrangian.x, primal_gradient)
        yield Iterate(x, dual, primal_gradient, dual_gradient)


class Lagrangian:
    """The gradients of J at one x, for multipliers u.

    With no penalty, J is the paper's f + u·h. With a penalty ρ it is Rockafellar's augmented Lagrangian,
    f + Σ (max(u + ρh, 0)² - u²) / 2ρ, which has a saddle point at a local optimum even where f is concave.
    """

    def __init__(self, program: Program, x: Tensor, penalty: float) -> None:
        self.x, self.penalty = x.detach().requires_grad_(), penalty
        with torch.enable_grad():
            self.objective, self.constraints = program.objective(self.x), program.constraints(self.x)
        self.excess = self.constraints.detach() * program.damping

    def in_multiplier(self, multiplier: Tensor) -> Tensor:
        return self.excess.maximum(multiplier / -self.penalty) if self.penalty else self.excess

    def in_x(self, multiplier: Tensor) -> Tensor:
        if self.penalty:
            multiplier = multiplier.add(self.excess, alpha=self.penalty).relu_()
        weights = torch.ones_like(self.objective), multiplier
        return torch.autograd.grad((self.objective, self.constraints), self.x, weights)[0]


def after(iterates: Iterator[Iterate], iterations: int) -> Iterate:
    return next(islice(iterates, iterations - 1, None))
