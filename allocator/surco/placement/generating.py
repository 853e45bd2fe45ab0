"""Seeded placement problems with unequal nodes and mixed curves, for training and for scoring."""

from typing import NamedTuple

import numpy as np

from allocator.generating import generate
from allocator.problems import offsets_of
from allocator.surco.placement.problem import PlacementProblem, problems_of

SETTINGS = ("idle", "busy", "short")
POD_LIMIT = 110


class Sizes(NamedTuple):
    """Rows of CPU and memory to draw from."""

    pods: np.ndarray
    nodes: np.ndarray


def synthetic_sizes(random: np.random.Generator) -> Sizes:
    pod_cpu = np.exp(random.normal(2.0, random.uniform(0.4, 1.0), 1000))
    node_cpu = random.choice([16.0, 32, 48, 64, 96, 128], 1000, p=random.dirichlet([1, 1, 1, 2, 3, 2]))
    return Sizes(
        np.column_stack([pod_cpu, pod_cpu * np.exp(random.normal(1.1, 0.5, 1000))]),
        np.column_stack([node_cpu, node_cpu * random.choice([4.0, 6, 8], 1000)]),
    )


def draw_problem(
    setting: str, pods: int, nodes: int, sizes: Sizes, random: np.random.Generator, curves: str = "node-mixed"
) -> PlacementProblem:
    """`idle` nodes are empty. On `busy` ones residents request up to 90% of the CPU and of the memory.
    `short` ones are empty, but only 15-45% of their CPU and memory is on offer."""
    room = random.choice(sizes.nodes, nodes)
    if setting == "short":
        room = room * random.uniform(0.15, 0.45, room.shape)
    candidates = 30 if setting == "busy" else 0
    jobs = generate(curves, 1, pods + nodes * candidates, random).jobs()
    asked = random.choice(sizes.pods, len(jobs))
    for bound in ("floor", "ceiling"):
        jobs[bound] *= asked[:, 0] / jobs["request"]
    jobs["request"] = asked[:, 0]
    offered = asked[pods:].reshape(nodes, candidates, 2)
    stays = (offered.cumsum(axis=1) <= 0.9 * room[:, None]).all(axis=2)
    return PlacementProblem(
        pods=jobs[:pods],
        pod_memory=asked[:pods, 1],
        nodes=problems_of(room[:, 0], offsets_of(stays.sum(axis=1)), jobs[pods:][stays.ravel()]),
        free_memory=room[:, 1] - (offered[..., 1] * stays).sum(axis=1),
        free_slots=POD_LIMIT - stays.sum(axis=1),
        allowed=np.ones((pods, nodes), bool),
    )
