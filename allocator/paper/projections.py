"""The paper's five projection functions ψ, which map any real λ to a multiplier that is at least 0."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

Projection = Callable[[Tensor], tuple[Tensor, Tensor]]  # λ to ψ(λ) and its slope


def absolute(dual: Tensor) -> tuple[Tensor, Tensor]:
    """|λ|, which has no slope at 0."""
    return dual.abs(), dual.sign()


def hyperbola(dual: Tensor) -> tuple[Tensor, Tensor]:
    """(√(λ² + 1/4) + λ) / 2, whose slope vanishes as λ falls."""
    root = (dual * dual + 0.25).sqrt()
    multiplier = (root + dual) / 2
    return multiplier, multiplier / root


def power(dual: Tensor, exponent: int) -> tuple[Tensor, Tensor]:
    """λ to an even power between -1 and 1, continued along its tangents: the paper's equation 11."""
    inner = dual.clamp(-1, 1)
    odd_power = inner ** (exponent - 1)
    return odd_power * (exponent * dual - (exponent - 1) * inner), exponent * odd_power


PROJECTIONS: dict[str, Projection] = {
    "absolute": absolute,
    "hyperbola": hyperbola,
    "power-2": partial(power, exponent=2),
    "power-4": partial(power, exponent=4),
    "power-6": partial(power, exponent=6),
}
