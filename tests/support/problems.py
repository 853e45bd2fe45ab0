"""Allocation problems that the generated sets lack."""

from dataclasses import replace

import numpy as np

from allocator.curves import CurveTable
from allocator.generating import SETS, generate
from allocator.problems import Problems


def with_measured_curves(count, jobs, seed):
    """Mixed nodes in which half the jobs have measured curves, many of them bumpy."""
    problems, random = generate("node-mixed", count, jobs, seed), np.random.default_rng(seed)
    problems.table = CurveTable()
    for j in range(0, len(problems.request), 2):
        points = zip(random.uniform(0.1, 3, 4), np.sort(random.uniform(0, 1, 4)), strict=True)
        problems.curve[j], problems.shape[j] = problems.table.add(list(points), 1)
    return problems


def reordered(problems, order):
    """The same problems, with the jobs in this order."""
    names = ("request", "floor", "ceiling", "weight", "shape", "curve")
    return replace(problems, **{name: getattr(problems, name)[order] for name in names})


def every_kind(count, most_jobs=40, seed=4):
    """`count` nodes of each generated set and of measured curves, of unlike sizes."""
    sizes = np.random.default_rng(0).integers(1, most_jobs, count)
    return Problems.join(
        [*(generate(name, count, sizes, seed) for name in SETS), with_measured_curves(count, 6, seed)]
    )
