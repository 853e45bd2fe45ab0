"""The allocator's speed beside its peers: arrays in host memory to shares in host memory."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import allocator
from allocator import scoring
from allocator.clstm import devices, eager, model
from allocator.generating import generate
from allocator.problems import Problems
from allocator.solvers import THREADS, solve_batch
from benchmarks import solver_peers
from benchmarks.accuracy import table_header, table_row
from benchmarks.inputs import as_dicts
from benchmarks.timing import best_seconds

SEED, PODS = 2027, 32
_SAMPLE = 100  # nodes for the peers that take milliseconds each
FEW = 4  # iterations: PyTorch cannot stop a node early, so it is quicker to leave more to the backstop
Solver = Callable[[Problems], np.ndarray]


def batches(nodes: int) -> Iterator[str]:
    """Peers that solve a node at a time are timed on a sample, and credited with as many cores as ours."""
    network = eager.network_of(model.default(), "cpu")
    solvers: dict[str, Solver] = {
        "clstm": partial(_shares, device="cpu"),
        "price": partial(_shares, solver="price"),
        "exact": partial(_shares, solver="exact"),
        "clstm in eager PyTorch": partial(solver_peers.pytorch, network=network, iterations=16),
        f"the same, {FEW} iterations": partial(solver_peers.pytorch, network=network, iterations=FEW),
    }
    if devices.has_cuda():
        solvers["clstm on CUDA"] = partial(_shares, device="cuda")
        solvers[f"clstm on CUDA, {FEW} iterations"] = partial(_shares, device="cuda", iterations=FEW)
    one_by_one: dict[str, Solver] = {"SLSQP": solver_peers.slsqp}
    if importlib.util.find_spec("casadi"):
        one_by_one["IPOPT"] = solver_peers.ipopt

    yield table_header(f"{nodes:,} nodes of {PODS}, Solver, ms, Times clstm's, Gain")
    for name in ("node-mixed", "cluster"):
        problems, ours = generate(name, nodes, PODS, SEED), 0.0
        merged = solver_peers.merged(problems)
        sample = merged.take(np.arange(min(_SAMPLE, nodes)))
        for label, solver in (solvers | one_by_one).items():
            given = (
                sample if label in one_by_one else problems if label == "clstm" or "CUDA" in label else merged
            )
            utility = scoring.utility_at(given, solver(given))
            seconds = best_seconds(partial(solver, given))
            if label in one_by_one:
                seconds *= nodes / len(sample) / THREADS
            ours = ours or seconds
            gain = scoring.gain(given, utility, solve_batch(given, "exact").utility).mean()
            yield table_row(name, label, f"{1e3 * seconds:,.1f}", f"{seconds / ours:.3g}", f"{gain:.5f}")


def sizes() -> Iterator[str]:
    """From one node up, to show where each device wins and that time follows size."""
    on = ["cpu", "cuda"] if devices.has_cuda() else ["cpu"]
    yield table_header("Problems, Jobs each, Device, ms, µs a job")
    for count, jobs in ((1, 32), (1, 512), (100, 32), (5_000, 32), (50_000, 32), (3_000, 500)):
        problems = generate("cluster", count, jobs, SEED)
        for device in on:
            seconds = best_seconds(partial(_shares, problems, device=device))
            yield table_row(
                f"{count:,}", jobs, device, f"{1e3 * seconds:.3f}", f"{1e6 * seconds / count / jobs:.2f}"
            )
    one = as_dicts(generate("cluster", 1, PODS, SEED))[0]
    seconds = best_seconds(partial(allocator.solve, one))
    yield table_row(
        "1, a dict to `allocator.solve`", PODS, "cpu", f"{1e3 * seconds:.3f}", f"{1e6 * seconds / PODS:.2f}"
    )

    yield "\n" + table_header("The paper's 1,000 problems, Device, Iterations, Accuracy, ms")
    for name in ("paper-quadratic", "paper-sigmoid"):
        problems = generate(name, 1000, 10, SEED)
        best = solve_batch(problems, "exact").utility
        for device in on:
            for iterations in range(1, 17):
                solve = partial(solve_batch, problems, "clstm-raw", iterations=iterations, device=device)
                if (accuracy := scoring.accuracy(solve().utility, best).mean()) >= 0.97:
                    break
            yield table_row(name, device, iterations, accuracy, f"{1e3 * best_seconds(solve):.2f}")


def _shares(problems: Problems, solver: str = "clstm", **options: Any) -> np.ndarray:
    solutions = solve_batch(problems, solver, **options)
    if solutions.statistics.device_errors:
        raise RuntimeError("CUDA failed, so this row would time the CPU")
    return solutions.shares
