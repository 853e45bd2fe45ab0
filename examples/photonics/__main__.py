"""Design a photonic device with each method, print a table and draw the loss curves and the designs."""

import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from allocator.surco.derivatives import Blackbox, pass_through
from allocator.surco.methods import Descent, Instance, Prior, hybrid, zero
from allocator.surco.training import train_prior
from examples.photonics import brush

try:
    from examples.photonics import devices
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install the example's extra: pip install -e '.[photonics]'")

DERIVATIVE = Blackbox(strength=2.0, central=True)
# Rates and decays come from a sweep for each method on the converter, on other seeds.
SURCO = Descent(DERIVATIVE, rate=0.2, steps=200, decay=0.985, enough=0)
PASS_THROUGH = Descent(pass_through, rate=0.3, steps=200, decay=0.99, enough=0)
TRAINING_SHIFTS = (-6.0, -3.0, 3.0, 6.0)  # nm: the prior never sees the wavelengths that are asked for


class Name(StrEnum):
    converter = "converter"
    multiplexer = "multiplexer"


def instance_at(device, shift):
    objective = device.objective([nanometres + shift for nanometres in devices.WAVELENGTHS])
    return Instance(brush.draw, objective, np.array([1.0, shift / 20]))


def costs_for_shift(weights, features):
    return weights["pixels"] @ features


def train_on_neighbours(neighbours, start, steps, random):
    untrained = Prior(costs_for_shift, {"pixels": np.stack([start, np.zeros_like(start)], axis=-1)})
    return train_prior(
        untrained,
        lambda: [neighbours[random.integers(len(neighbours))]],
        DERIVATIVE,
        steps=steps,
        rate=SURCO.rate,
        held_out=lambda: neighbours,
        checks=4,
    )


def design(device, seeds, steps):
    """For each method, a result for each seed. All start from the same random costs."""
    instance = instance_at(device, 0.0)
    neighbours = [instance_at(device, shift) for shift in TRAINING_SHIFTS]
    surco, baseline = replace(SURCO, steps=steps), replace(PASS_THROUGH, steps=steps)
    results = {"pass-through": [], "zero": [], "hybrid": []}
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        start = random.normal(0, 0.3, device.model.design_variable_shape)
        results["pass-through"].append(zero(instance, start, baseline))
        results["zero"].append(zero(instance, start, surco))
        results["hybrid"].append(
            hybrid(instance, train_on_neighbours(neighbours, start, steps, random), surco)
        )
    return results


def print_table(device, results):
    """Designs are judged by ceviche's own full simulation, not by the reduced one that made them."""
    print("| Method | Drawable | Meet targets | Steps taken | Median loss | Transmission, dB | Stray, dB |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for method, runs in results.items():
        powers = np.array([abs(device.model.simulate(run.solution)[0][:, 0]) ** 2 for run in runs])
        decibels = 10 * np.log10(powers)
        print(
            f"| {method} | {sum(brush.is_drawable(run.solution) for run in runs)} of {len(runs)}"
            f" | {sum(map(device.meets_targets, powers))} of {len(runs)}"
            f" | {', '.join(str(len(run.losses) - 1) for run in runs)}"
            f" | {np.median([run.loss for run in runs]):.2f}"
            f" | {np.median(decibels[:, device.wanted].min(axis=1)):.2f}"
            f" | {np.median(decibels[:, ~device.wanted].max(axis=1)):.1f} |"
        )


def save_picture(device, results, steps, path):
    figure = Figure(figsize=(11, 3), layout="constrained")
    curves, layout, *waves = figure.subplots(1, 4, width_ratios=[2, 1, 1, 1])
    for colour, (method, runs) in enumerate(results.items()):
        padded = [np.pad(run.losses, (0, steps + 1 - len(run.losses)), "edge") for run in runs]
        best_so_far = np.minimum.accumulate(padded, axis=1)
        curves.plot(best_so_far.T, color=f"C{colour}", alpha=0.25, linewidth=0.7)
        curves.plot(np.median(best_so_far, axis=0), color=f"C{colour}", label=method)
    curves.set(xlabel="step", ylabel="least loss so far (median in bold)", yscale="symlog", ylim=(-0.1, None))
    curves.legend()
    best = min(results["hybrid"], key=lambda run: run.loss).solution
    layout.imshow(device.model.density(best).T, cmap="Greys", origin="lower")
    layout.set(title="hybrid's best design", xticks=[], yticks=[])
    for axes, nanometres, field in zip(
        waves, devices.WAVELENGTHS, device.model.simulate(best)[1], strict=True
    ):
        axes.imshow(abs(field[0]).T, cmap="magma", origin="lower")
        axes.set(title=f"|Ez| at {nanometres:.0f} nm", xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main(
    name: Annotated[Name, typer.Argument(metavar="DEVICE", help="converter or multiplexer")],
    seeds: Annotated[int, typer.Option(min=1, help="Random starts for each method.")] = 5,
    steps: Annotated[int, typer.Option(min=1, help="The most steps of a descent, and of training.")] = 200,
    picture: Annotated[Path, typer.Option(help="Where to save the picture.")] = Path("photonics.png"),
):
    """Design a photonic device by SurCo-zero, SurCo-hybrid and pass-through."""
    device = getattr(devices, name)()
    results = design(device, seeds, steps)
    print_table(device, results)
    save_picture(device, results, steps, picture)


if __name__ == "__main__":
    typer.run(main)
