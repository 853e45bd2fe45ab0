"""Training and placement, small and ten times larger. Times are CPU seconds."""

import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from allocator.solvers import training
from allocator.surco.placement import placing
from allocator.surco.placement import training as prior_training
from allocator.surco.placement.generating import draw_problem, synthetic_sizes
from benchmarks import markdown
from benchmarks.timing import best_seconds

SEED = 2027


def run(scale: float) -> Iterator[str]:
    steps, jobs, pods, nodes = (max(round(size * scale), 1) for size in (20, 400_000, 500, 100))
    yield markdown.header("Work | What grows | From | CPU seconds | Ten times larger | Ratio")
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        out = Path(scratch, "model.safetensors")

        def on_trace(count: int) -> None:
            training.train(out, steps, SEED, np.random.default_rng(SEED).lognormal(-2, 2, count))

        for label, what, size, train in (
            ("Training the CLSTM", "steps", steps, partial(training.train, out, seed=SEED)),
            (f"The same on a trace, {steps} steps", "jobs", jobs, on_trace),
            ("Training the placement prior", "steps", steps, partial(prior_training.train, out, seed=SEED)),
        ):
            train(1)  # PyTorch imports much on first use
            yield _row(label, what, size, partial(_once, train))
    placing.warm_up("hybrid")
    for method, label in (("greedy", "Greedy placement"), ("prior", "SurCo-prior's placement")):
        yield _row(f"{label} on {nodes} nodes", "pods", pods, partial(_place, method, nodes=nodes))
        yield _row(f"{label} of {pods} pods", "nodes", nodes, partial(_place, method, pods))


def _row(label: str, what: str, size: int, seconds: Callable[[int], float]) -> str:
    small, large = seconds(size), seconds(10 * size)
    return markdown.row(label, what, f"{size:,}", f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}")


def _once(work: Callable[[int], object], size: int) -> float:
    return timeit.timeit(partial(work, size), timer=time.process_time, number=1)


def _place(method: str, pods: int, nodes: int) -> float:
    """The first placement alone: what follows it has a budget of its own."""
    random = np.random.default_rng(SEED)
    problem = draw_problem("busy", pods, nodes, synthetic_sizes(random), random)
    return best_seconds(partial(placing.place, problem, method, work=0), time.process_time)
