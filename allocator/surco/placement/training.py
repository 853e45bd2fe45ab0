"""Train the placement prior on synthetic problems."""

from pathlib import Path

import numpy as np

from allocator import model_files
from allocator.surco.methods import Instance
from allocator.surco.placement import network
from allocator.surco.placement.generating import SETTINGS, draw_problem, synthetic_sizes
from allocator.surco.placement.placing import DERIVATIVE
from allocator.surco.placement.surrogate import Surrogate
from allocator.surco.training import train_prior

_BATCH, _RATE = 8, 2e-3


def draw_instances(count: int, random: np.random.Generator) -> list[Instance]:
    instances = []
    for _ in range(count):
        nodes = int(random.integers(3, 40))
        pods = int(nodes * random.uniform(1, 6))
        curves = random.choice(["node-mixed", "node-concave", "cluster"], p=[0.7, 0.15, 0.15])
        problem = draw_problem(random.choice(SETTINGS), pods, nodes, synthetic_sizes(random), random, curves)
        instances.append(network.instance_of(Surrogate(problem)))
    return instances


def train(path: Path, steps: int, seed: int) -> None:
    model_files.own_file(path, network.KIND).check()
    random = np.random.default_rng(seed)
    trained = train_prior(
        network.untrained(random),
        lambda: draw_instances(_BATCH, random),
        DERIVATIVE,
        steps=steps,
        rate=_RATE,
        held_out=lambda: draw_instances(min(steps, 300), np.random.default_rng([seed, 1])),
    )
    settings = {"steps": steps, "seed": seed}
    model_files.save(path, model_files.ModelFile(network.KIND, dict(trained.weights), settings))
