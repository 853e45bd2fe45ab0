"""Draw the curves, and how each divides a node: python examples/plot_curves.py docs/images/curves.png"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from allocator import curves, solve

CAPACITIES = np.linspace(1, 3.5, 150)
Z = np.linspace(0, 2, 200)
SHAPES = {"log": (0.05, 0.5), "amdahl": (0.9, 0.5), "quadratic": (1, 0.5), "sigmoid": (10, 4)}

figure, axes = plt.subplots(2, len(SHAPES), figsize=(11, 5.2), layout="constrained")
for (name, shapes), (above, below) in zip(SHAPES.items(), axes.T, strict=True):
    for shape, style in zip(shapes, ("-", "--"), strict=True):
        above.plot(
            Z, curves.value(*curves.named(name, shape), Z), style, color="black", label=f"shape {shape:g}"
        )
    above.axvspan(0.25, 1, color="0.92")
    above.set(title=name, xlabel="share / request")
    above.legend(frameon=False, fontsize="small")

    weights = (2, 1.4, 1)
    jobs = [{"request": 1, "beta": 1.5, "weight": weight, "utility": name} for weight in weights]
    answers = solve([{"capacity": capacity, "jobs": jobs} for capacity in CAPACITIES], "exact")
    below.plot(CAPACITIES, [answer["shares"] for answer in answers], label=[f"weight {w:g}" for w in weights])
    below.set(xlabel="capacity, cores", ylim=(0, 1.6))
axes[0, 0].set_ylabel("utility")
axes[1, 0].set_ylabel("share, cores")
axes[1, 2].legend(frameon=False, fontsize="small", loc="upper left")
figure.savefig(sys.argv[1], dpi=90)
