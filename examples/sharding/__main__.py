"""Shard random tables with each method, print a table of latencies and draw it."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from allocator.surco.methods import hybrid, prior, zero
from examples.sharding.methods import DESCENT, Sharding, train
from examples.sharding.tables import CostModel, draw_tables, latency, true_milliseconds

COUNTS = (10, 20, 30, 40, 50, 60)


def compare(instances, model, trained, random):
    """For each method: true latencies by count of tables and instance, and the seconds that it took."""
    methods = {
        "greedy": Sharding.greedy,
        "search": lambda task: task.search(task.greedy()),
        "zero": lambda task: zero(task.instance(), task.random_costs(random), DESCENT).solution,
        "prior": lambda task: prior(task.instance(), trained, DESCENT).solution,
        "hybrid": lambda task: hybrid(task.instance(), trained, DESCENT).solution,
    }
    latencies, seconds = defaultdict(lambda: np.zeros((len(COUNTS), instances))), defaultdict(float)
    for row, column in np.ndindex(len(COUNTS), instances):
        task = Sharding(draw_tables(COUNTS[row], random), model)
        for name, method in methods.items():
            started = time.process_time()
            held = method(task)
            seconds[name] += time.process_time() - started
            latencies[name][row, column] = latency(true_milliseconds(task.tables, held))
    return latencies, seconds


def print_table(latencies, seconds):
    print(f"| Method | {' | '.join(map(str, COUNTS))} | All | Against greedy, ms | CPU ms to solve |")
    print("| --- " * (len(COUNTS) + 4) + "|")
    for name, found in latencies.items():
        change = found - latencies["greedy"]
        print(
            f"| {name} | {' | '.join(f'{mean:.2f}' for mean in found.mean(axis=1))} | {found.mean():.2f}"
            f" | {change.mean():+.2f} ± {change.std() / change.size**0.5:.2f}"
            f" | {1000 * seconds[name] / found.size:.1f} |"
        )


def save_picture(latencies, path):
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for name, found in latencies.items():
        change = found.mean(axis=1) / latencies["greedy"].mean(axis=1) - 1
        axes.plot(COUNTS, 100 * change, marker="o", label=name)
    axes.set(xlabel="tables on 4 devices", ylabel="latency against greedy, %")
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=80)


def main(
    instances: Annotated[int, typer.Option(min=1, help="For each count of tables.")] = 30,
    steps: Annotated[int, typer.Option(min=1, help="Of training the cost model; the prior gets 1/5.")] = 4000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    picture: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path("sharding.png"),
):
    """Shard embedding tables over four devices by greedy, local search and SurCo."""
    random = np.random.default_rng(seed)
    model = CostModel(random, steps)
    print(f"The cost model's mean error on unseen devices is {model.error:.1%}.\n")
    latencies, seconds = compare(instances, model, train(model, random, max(steps // 5, 1)), random)
    print_table(latencies, seconds)
    save_picture(latencies, picture)


if __name__ == "__main__":
    typer.run(main)
