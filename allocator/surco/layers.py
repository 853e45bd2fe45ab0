"""A perceptron whose weights are NumPy arrays in use and PyTorch tensors in training."""

from itertools import pairwise
from typing import Any

import numpy as np

from allocator.surco.methods import Weights


def new_perceptron(
    name: str, widths: list[int], random: np.random.Generator, output_scale: float = 1.0
) -> dict[str, np.ndarray]:
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        scale = (output_scale if layer == len(widths) - 2 else 2**0.5) / inputs**0.5
        weights[f"{name}.{layer}.matrix"] = random.normal(0, scale, (inputs, outputs)).astype(np.float32)
        weights[f"{name}.{layer}.bias"] = np.zeros(outputs, np.float32)
    return weights


def perceptron(weights: Weights, name: str, inputs: Any) -> Any:
    """Applies to the last axis, with a rectifier between layers."""
    layer = 0
    while f"{name}.{layer}.matrix" in weights:
        inputs = inputs.clip(min=0) if layer else inputs
        inputs = inputs @ weights[f"{name}.{layer}.matrix"] + weights[f"{name}.{layer}.bias"]
        layer += 1
    return inputs
