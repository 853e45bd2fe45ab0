"""Synthetic embedding tables, the synthetic cost of a device, and a neural model of that cost."""

from typing import NamedTuple

import numpy as np
import torch

from allocator.surco.layers import new_perceptron, perceptron

DEVICES = 4
MEMORY_SLACK = 1.3  # a device holds this much of an even share
_EMBEDDING, _HIDDEN = 8, 32


class Tables(NamedTuple):
    rows: np.ndarray
    dimension: np.ndarray
    pooling: np.ndarray  # rows looked up for one sample

    @property
    def gigabytes(self):
        return 2e-9 * self.rows * self.dimension

    @property
    def device_gigabytes(self):
        """Enough that some device has room for any table, wherever the others are."""
        total, largest = self.gigabytes.sum(), self.gigabytes.max()
        return max(MEMORY_SLACK * total / DEVICES, (total - largest) / DEVICES + largest)

    @property
    def features(self):
        logs = np.log([self.rows / 4e6, self.dimension / 32, self.pooling / 8])
        sizes = [self.dimension / 64, self.dimension * self.pooling / 1000, self.gigabytes]
        return np.column_stack([*logs, *sizes]).astype(np.float32)


def draw_tables(count, random):
    """Log-normal, with the means and deviations of the DLRM tables."""

    def log_normal(mean, deviation):
        variance = np.log1p((deviation / mean) ** 2)
        return random.lognormal(np.log(mean) - variance / 2, variance**0.5, count)

    return Tables(
        log_normal(4.1e6, 3.1e6), 2.0 ** random.integers(2, 8, count), log_normal(15.8, 25.6).clip(1, 200)
    )


def true_milliseconds(tables, held):
    """Each device's time to look up and to send, where held[t, d] says whether it has table t.

    No method sees this function. Lookups are slower in tall tables, and a device's partly overlap.
    """
    lookups = 0.3 + 0.004 * tables.pooling * tables.dimension * (1 + 0.3 * np.log10(1 + tables.rows / 1e6))
    return np.column_stack([(lookups**1.25 @ held) ** 0.8, 0.06 * (tables.dimension @ held) ** 0.9])


def latency(milliseconds):
    """The exchange is all to all, so each phase waits for its slowest device."""
    return milliseconds.max(axis=-2).sum(axis=-1)


def _milliseconds(weights, summed):
    return 10 * perceptron(weights, "device", summed)


class CostModel:
    """A device's two times from the sum of its tables' embeddings, fitted to random devices."""

    def __init__(self, random, steps):
        arrays = new_perceptron("table", [6, _HIDDEN, _EMBEDDING], random, 0.1)
        arrays |= new_perceptron("device", [_EMBEDDING, _HIDDEN, 2], random)
        tensors = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
        optimiser = torch.optim.Adam(tensors.values(), 0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            optimiser.zero_grad()
            _relative_error(tensors, random).backward()
            optimiser.step()
            schedule.step()
        self.weights = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
        self.error = float(np.mean([_relative_error(tensors, random).item() for _ in range(50)]))

    def embed(self, tables):
        return perceptron(self.weights, "table", tables.features).astype(float)

    def milliseconds(self, summed):
        return _milliseconds(self.weights, summed)


def _relative_error(tensors, random):
    tables = draw_tables(200, random)
    held = (random.random((200, 128)) < random.uniform(1, 22, 128) / 200).astype(np.float32)
    held = held[:, held.any(axis=0)]
    summed = torch.from_numpy(held.T) @ perceptron(tensors, "table", torch.from_numpy(tables.features))
    return (
        (_milliseconds(tensors, summed) / torch.from_numpy(true_milliseconds(tables, held)) - 1).abs().mean()
    )
