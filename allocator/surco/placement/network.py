"""The prior's network. It reads pods and nodes one at a time, so it takes any number of either."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from allocator import model_files
from allocator.surco.layers import new_perceptron, perceptron
from allocator.surco.methods import Instance, Prior, Weights
from allocator.surco.placement.surrogate import SEGMENTS, Surrogate

KIND = "placement-prior"
SHIPPED = Path(__file__).with_name("prior.safetensors")
_ROW_FEATURES, _NODE_FEATURES, _HIDDEN, _RANK = 9 + SEGMENTS, 8, 24, 6
_REACH = 0.1  # of a correction, in the surrogate's unit of cost


def instance_of(surrogate: Surrogate) -> Instance:
    return Instance(surrogate.solve, surrogate.objective, _features(surrogate))


def _features(surrogate: Surrogate) -> tuple[np.ndarray, ...]:
    """The market's own costs, then unit-free figures for each row of the costs and for each node."""
    problem, market, loads = surrogate.problem, surrogate.market, surrogate.loads
    memory = problem.pod_memory.mean() or 1.0
    rows = np.zeros((len(loads) + SEGMENTS, _ROW_FEATURES), np.float32)
    rows[len(loads) :, -SEGMENTS:] = np.eye(SEGMENTS)
    of_pods = [
        loads,
        surrogate.values - loads,
        market.admitted,
        problem.pod_memory / memory,
        problem.pods["floor"] / surrogate.unit,
        *(market.demand[[0, 2, -2, -1]] / surrogate.unit - loads),  # how it gives as the price moves
    ]
    rows[: len(loads), :-SEGMENTS] = np.arcsinh(of_pods).T
    room = surrogate.room
    of_nodes = [
        room,
        *(market.left[[0, 2, -2]] / surrogate.unit - room),
        problem.free_cpu / surrogate.unit,
        (problem.free_memory / memory).clip(0, 100),
        problem.free_slots.clip(0, 100),
        np.full(len(room), market.admitted.mean()),
    ]
    return surrogate.first_costs(), rows, np.arcsinh(of_nodes).T.astype(np.float32)


def predict(weights: Weights, features: Any) -> Any:
    """The market's costs, corrected by the product of a row's embedding and a node's."""
    first_costs, rows, nodes = features
    return first_costs + _REACH * (perceptron(weights, "row", rows) @ perceptron(weights, "node", nodes).T)


def untrained(random: np.random.Generator) -> Prior:
    """Predicts the market's costs unchanged."""
    rows = new_perceptron("row", [_ROW_FEATURES, _HIDDEN, _RANK], random, output_scale=0.0)
    return Prior(predict, rows | new_perceptron("node", [_NODE_FEATURES, _HIDDEN, _RANK], random, 0.3))


def load(path: Path) -> Prior:
    return Prior(predict, model_files.load(path, KIND).tensors)


@functools.cache
def shipped() -> Prior:
    return load(SHIPPED)
