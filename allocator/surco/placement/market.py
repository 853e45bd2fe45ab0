"""What pods would take if all nodes were one: the price, and the demand around that price."""

import math
from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from allocator.curves.jobs import knee, respond, utility
from allocator.surco.placement.problem import PlacementProblem

LADDER = np.array([1 / 16, 1 / 3, 0.6, 0.85, 1.0, 1.18, 1.7, 3.0])  # prices, as multiples of the pooled one
_BISECTIONS = 14


class Market(NamedTuple):
    price: float
    shares: np.ndarray  # f64[P]: what each pod is planned to take
    values: np.ndarray  # f64[P]: and is worth with that
    admitted: np.ndarray  # bool[P]: it pays its way, and the pooled memory and slots hold it
    demand: np.ndarray  # f64[K, P]: best responses along the ladder
    left: np.ndarray  # f64[K, N]: what the residents leave of each node along the ladder


def pooled_market(problem: PlacementProblem) -> Market:
    pods, table = problem.pods.copy(), problem.nodes.table.rows
    pods["ceiling"] = np.minimum(pods["ceiling"], problem.free_cpu.max()).clip(pods["floor"])
    memory, slots = problem.free_memory.clip(0).sum(), problem.free_slots.clip(0).sum()
    bulk = np.maximum(problem.pod_memory / max(memory, 1e-300), 1 / max(slots, 1))
    bulk[~problem.allowed.any(axis=1)] = np.inf
    shares, values, admitted = np.empty(len(pods)), np.empty(len(pods)), np.empty(len(pods))
    demand, left = np.empty((len(LADDER), len(pods))), np.empty((len(LADDER), len(problem.nodes)))
    nodes = (problem.residents, problem.nodes.offsets, problem.nodes.capacity)
    price = _clear(pods, bulk, *nodes, table, shares, values, admitted, demand, left)
    return Market(price, shares, values, admitted > 0, demand, left)


@inner
def _demand(jobs: np.ndarray, price: float, table: np.ndarray) -> float:
    total = 0.0
    for j in range(len(jobs)):
        total += respond(jobs[j], price, table)[0]
    return total


@inner
def _admit(
    pods: np.ndarray,
    bulk: np.ndarray,
    price: float,
    table: np.ndarray,
    shares: np.ndarray,
    values: np.ndarray,
    admitted: np.ndarray,
) -> float:
    """Admit the pods with most surplus for their bulk, until the bulks add up to 1. Returns their demand."""
    low, high = 0.0, 0.0
    for j in range(len(pods)):
        shares[j] = respond(pods[j], price, table)[0]
        values[j] = utility(pods[j], shares[j], table) - utility(pods[j], 0.0, table)
        admitted[j] = (values[j] - price * shares[j]) / bulk[j]
        high = max(high, admitted[j])
    rent = 0.0
    for _ in range(_BISECTIONS):
        held = 0.0
        for j in range(len(pods)):
            held += bulk[j] if admitted[j] > rent else 0.0
        low, high = (rent, high) if held > 1.0 else (low, rent)
        if high == 0.0:
            break
        rent = 0.5 * (low + high)
    total = 0.0
    for j in range(len(pods)):
        admitted[j] = admitted[j] > low
        total += admitted[j] * shares[j]
    return total


@kernel
def _clear(
    pods: np.ndarray,
    bulk: np.ndarray,
    residents: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    shares: np.ndarray,
    values: np.ndarray,
    admitted: np.ndarray,
    demand: np.ndarray,
    left: np.ndarray,
) -> float:
    """Bisect on the logarithm of the price."""
    supply = scale = 0.0
    for node in range(len(capacity)):
        supply += capacity[node]
    for j in range(len(pods)):
        scale += math.log(pods[j].weight / pods[j].request) / len(pods)
    low, high, price = scale - 20.0, scale + 20.0, 0.0
    for step in range(_BISECTIONS + 1):
        wanted = _admit(pods, bulk, price, table, shares, values, admitted) + _demand(residents, price, table)
        if step == 0:  # a roomy cluster still needs a price for crowding one node: that of a slight shortage
            supply = min(supply, 0.99 * wanted)
        elif wanted > supply:
            low = 0.5 * (low + high)
        else:
            high = 0.5 * (low + high)
        price = math.exp(0.5 * (low + high) if step < _BISECTIONS - 1 else low)
    for j in range(len(pods)):
        if values[j] <= price * shares[j]:  # if it does run, let it be past the steep part of its curve
            shares[j] = min(max(knee(pods[j], price, table)[0], pods[j].floor), pods[j].ceiling)
            values[j] = utility(pods[j], shares[j], table) - utility(pods[j], 0.0, table)
    for rung in range(len(LADDER)):
        for j in range(len(pods)):
            demand[rung, j] = respond(pods[j], price * LADDER[rung], table)[0]
        for node in range(len(capacity)):
            held = _demand(residents[offsets[node] : offsets[node + 1]], price * LADDER[rung], table)
            left[rung, node] = capacity[node] - held
    return price
