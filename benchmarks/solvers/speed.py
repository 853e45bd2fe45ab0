"""The allocator's speed beside its peers: arrays in host memory to shares in host memory."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import allocator
from allocator import scoring, solvers
from allocator.clstm import model
from allocator.generating import generate
from allocator.problems import Problems, Solutions
from allocator.solvers import solve_batch
from allocator.solvers.network import OnCpu
from allocator.solvers.solver import THREADS, Solver
from benchmarks import markdown
from benchmarks.inputs import as_dicts
from benchmarks.solvers import peers
from benchmarks.solvers.eager import FEW, InPyTorch
from benchmarks.timing import best_seconds
from trace_replay import scenario
from trace_replay.simulator import simulate

SEED, PODS = 2027, 32
_SAMPLE = 100  # nodes for the peers that take milliseconds each
Peer = Callable[[Problems], np.ndarray]


def batches(nodes: int) -> Iterator[str]:
    """Peers that solve a node at a time are timed on a sample, and credited with as many cores as ours."""
    whole: dict[str, Peer] = {
        name: partial(_shares, solvers.build(name, device="cpu")) for name in ("clstm", "price", "exact")
    }
    whole["clstm in eager PyTorch"] = partial(_shares, InPyTorch(model.default()))
    whole[f"the same, {FEW} iterations"] = partial(_shares, InPyTorch(model.default(), FEW))
    one_by_one: dict[str, Peer] = {"SLSQP": peers.slsqp}
    if importlib.util.find_spec("casadi"):
        one_by_one["IPOPT"] = peers.ipopt

    yield markdown.header(f"{nodes:,} nodes of {PODS} | Solver | ms | Times clstm's | Gain")
    for name in ("node-mixed", "cluster"):
        problems, ours = generate(name, nodes, PODS, SEED), 0.0
        merged = peers.merged(problems)
        sample = merged.take(np.arange(min(_SAMPLE, nodes)))
        for label, solver in (whole | one_by_one).items():
            given = sample if label in one_by_one else problems if label == "clstm" else merged
            utility = scoring.utility_at(given, solver(given))
            seconds = best_seconds(partial(solver, given))
            if label in one_by_one:
                seconds *= nodes / len(sample) / THREADS
            ours = ours or seconds
            gain = scoring.gain(given, utility, solve_batch(given, "exact").utility).mean()
            yield markdown.row(name, label, f"{1e3 * seconds:,.1f}", f"{seconds / ours:.3g}", f"{gain:.5f}")


def sizes() -> Iterator[str]:
    """From one node up, to show that time follows size."""
    yield markdown.header("Problems | Jobs each | ms | µs a job")
    for count, jobs in ((1, 32), (1, 512), (100, 32), (5_000, 32), (50_000, 32), (3_000, 500)):
        seconds = best_seconds(partial(solve_batch, generate("cluster", count, jobs, SEED), device="cpu"))
        yield markdown.row(f"{count:,}", jobs, f"{1e3 * seconds:.3f}", f"{1e6 * seconds / count / jobs:.2f}")
    seconds = best_seconds(partial(allocator.solve, as_dicts(generate("cluster", 1, PODS, SEED))[0]))
    yield markdown.row(
        "1, a dict to `allocator.solve`", PODS, f"{1e3 * seconds:.3f}", f"{1e6 * seconds / PODS:.2f}"
    )


def replayed(trace: Path | None, sample: float) -> Iterator[str]:
    """The batches that a replay poses, each with its nodes' last shares and prices."""
    posed: list[Any] = []

    class Recording(OnCpu):
        def solve(self, *batch: Any, **named: Any) -> Solutions:
            posed.append(batch)
            return super().solve(*batch, **named)

    solvers.SOLVERS["recording"] = lambda *_: Recording(model.default())
    try:
        simulate(scenario.build(trace, sample=sample), solver="recording")
    finally:
        del solvers.SOLVERS["recording"]
        solvers.kept.cache_clear()
    cold = [batch[:1] for batch in posed]
    clstm, price = solvers.build("clstm", device="cpu"), solvers.build("price")
    rows = {
        "clstm, warm": (clstm, posed),
        "price, warm": (price, posed),
        "price, warm, with like pods merged beforehand": (
            price,
            [(peers.merged(problems), None, last) for problems, _, last in posed],
        ),
        "clstm, cold": (clstm, cold),
        "price, cold": (price, cold),
    }
    seconds, iterations = dict.fromkeys(rows, np.inf), {}
    for _ in range(5):  # in turns, so that a busy moment costs every row alike
        for label, (solver, given) in rows.items():
            began = time.perf_counter()
            iterations[label] = sum(solver.solve(*batch).statistics.iterations for batch in given)
            seconds[label] = min(seconds[label], time.perf_counter() - began)
    nodes, pods = (sum(len(getattr(batch[0], name)) for batch in posed) for name in ("capacity", "request"))
    yield markdown.header(
        f"{len(posed):,} batches, {nodes:,} nodes, {pods:,} pods | µs a batch | Ratio | Iterations a node"
    )
    for label, taken in seconds.items():
        ratio = taken / seconds["clstm, warm"]
        yield markdown.row(
            label, f"{1e6 * taken / len(posed):.1f}", f"{ratio:.2f}", f"{iterations[label] / nodes:.2f}"
        )


def _shares(solver: Solver, problems: Problems) -> np.ndarray:
    return solver.solve(problems).shares
