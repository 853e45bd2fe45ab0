"""The allocator's speed beside its peers: arrays in host memory to shares in host memory."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

import allocator
from allocator import curves, records, scoring
from allocator.clstm import devices, eager, model
from allocator.generating import generate
from allocator.problems import Problems
from allocator.solvers import solve_batch
from benchmarks import solver_peers
from benchmarks.accuracy import table_header, table_row

SEED, PODS = 2027, 32
_SAMPLE = 100  # nodes for the peers that take milliseconds each
_FEW = 4  # iterations: PyTorch cannot stop a node early, so it is quicker to leave more to the backstop
Solver = Callable[[Problems], np.ndarray]


def batches(nodes: int, compiled: bool) -> Iterator[str]:
    """Peers that solve a node at a time are timed on a sample, and credited with full use of every core."""
    network = eager.network_of(model.default(), "cpu")
    solvers: dict[str, Solver] = {
        "clstm": partial(_shares, device="cpu"),
        "price": partial(_shares, solver="price"),
        "exact": partial(_shares, solver="exact"),
        "clstm in eager PyTorch": partial(solver_peers.pytorch, network=network, iterations=16),
        f"the same, {_FEW} iterations": partial(solver_peers.pytorch, network=network, iterations=_FEW),
    }
    if compiled:
        fast = eager.network_of.__wrapped__(model.default(), "cpu")
        fast.compile()
        solvers[f"torch.compile, {_FEW} iterations"] = partial(
            solver_peers.pytorch, network=fast, iterations=_FEW
        )
    if devices.has_cuda():
        solvers["clstm on CUDA"] = partial(_shares, device="cuda")
        solvers[f"clstm on CUDA, {_FEW} iterations"] = partial(_shares, device="cuda", iterations=_FEW)
    one_by_one: dict[str, Solver] = {"SLSQP": solver_peers.slsqp}
    if importlib.util.find_spec("casadi"):
        one_by_one["IPOPT"] = solver_peers.ipopt

    yield table_header(f"{nodes:,} nodes of {PODS}, Solver, ms, Times clstm's, Gain")
    for name in ("node-mixed", "cluster"):
        problems, ours = generate(name, nodes, PODS, SEED), 0.0
        sample = problems.take(np.arange(min(_SAMPLE, nodes)))
        for label, solver in (solvers | one_by_one).items():
            given = sample if label in one_by_one else problems
            utility = scoring.utility_at(given, solver(given))
            seconds = _seconds(partial(solver, given))
            if label in one_by_one:
                seconds *= nodes / len(sample) / torch.get_num_threads()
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
            seconds = _seconds(partial(_shares, problems, device=device))
            yield table_row(
                f"{count:,}", jobs, device, f"{1e3 * seconds:.3f}", f"{1e6 * seconds / count / jobs:.2f}"
            )
    one = _as_dicts(generate("cluster", 1, PODS, SEED))[0]
    seconds = _seconds(partial(allocator.solve, one))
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
            yield table_row(name, device, iterations, accuracy, f"{1e3 * _seconds(solve):.1f}")


def command_line(lines: int) -> Iterator[str]:
    problems = generate("node-mixed", lines, 10, SEED)
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        large, small = Path(scratch, "large.jsonl"), Path(scratch, "small.jsonl")
        texts = [msgspec.json.encode(problem).decode() + "\n" for problem in _as_dicts(problems)]
        large.write_text("".join(texts))
        small.write_text(texts[0])
        yield table_header("`cpushare solve`, Seconds")
        cold = os.environ | {"NUMBA_CACHE_DIR": scratch}
        yield table_row("1 line, compiling the kernels", f"{_run(small, cold):.1f}")
        yield table_row("1 line", f"{_run(small, cold):.2f}")
        yield table_row(f"{lines:,} lines of 10 mixed jobs", f"{_run(large, cold):.2f}")
    parse = timeit.timeit(
        lambda: all(records.parse(text, records.ProblemSpec) for text in texts), timer=_clock, number=1
    )
    yield table_row("of which parsing", f"{parse:.2f}")
    yield table_row("of which solving", f"{_seconds(partial(_shares, problems)):.2f}")


def _shares(problems: Problems, solver: str = "clstm", **options: Any) -> np.ndarray:
    solutions = solve_batch(problems, solver, **options)
    if solutions.statistics.device_errors:
        raise RuntimeError("CUDA failed, so this row would time the CPU")
    return solutions.shares


def _clock() -> float:
    """Wall time; or with one thread and no GPU, CPU time, which other work on the machine disturbs less."""
    if torch.get_num_threads() > 1 or devices.has_cuda():
        return time.perf_counter()
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def _seconds(work: Callable[[], Any]) -> float:
    """The best of at least three runs, and of as many as fit in half a second."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        times.append(timeit.timeit(work, timer=_clock, number=1))
    return min(times)


def _run(path: Path, environment: dict[str, str]) -> float:
    began = _clock()
    command = [sys.executable, "-m", "cpushare", "solve", str(path)]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return _clock() - began


def _as_dicts(problems: Problems) -> list[dict[str, Any]]:
    request = problems.request
    columns = (request, problems.floor / request, problems.ceiling / request, problems.weight, problems.shape)
    jobs = [
        dict(
            zip(("request", "alpha", "beta", "weight", "shape"), row, strict=True),
            utility=curves.NAMES[curve],
        )
        for row, curve in zip(np.stack(columns, 1).round(6).tolist(), problems.curve, strict=True)
    ]
    spans = zip(problems.capacity.tolist(), problems.offsets, problems.offsets[1:], strict=False)
    return [{"capacity": capacity, "jobs": jobs[first:end]} for capacity, first, end in spans]
