"""Utility and time of the placement methods on drawn problems. Yields the lines of Markdown tables."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from allocator.surco.placement import placing, reference
from allocator.surco.placement.generating import SETTINGS, Sizes, draw_problem, synthetic_sizes
from allocator.surco.placement.problem import PlacementProblem
from allocator.surco.placement.searching import Limit, descend, greedy
from allocator.surco.placement.surrogate import Surrogate
from trace_replay import traces

Method = Callable[[PlacementProblem], np.ndarray]
MILLISECONDS = (5, 10, 25, 50, 200)
LONG_RUN_SECONDS = 0.6


def read_sizes(trace: Path | None) -> Sizes:
    if trace is None:
        return synthetic_sizes(np.random.default_rng(2**31))
    read = traces.read(trace)
    pods = np.column_stack([read.workload.task_request, read.workload.task_memory])
    return Sizes(pods / 1000, np.column_stack([read.machine_cpu, read.machine_memory]) / 1000)


def against_optimum(sizes: Sizes, instances: int, seed: int) -> Iterator[str]:
    problems = _draw(10, 3, sizes, instances, seed)
    methods: dict[str, Method] = {name: partial(placing.place, method=name) for name in placing.METHODS}
    methods |= _unpolished() | {"one linear solve by HiGHS": _by_highs}
    values, seconds = _run(methods, problems)
    optima = np.array([reference.optimum(problem) for problem in problems])
    yield "| Method | Mean gap, % | Worst gap, % | Within 0.01% | ms |"
    yield "| --- | --- | --- | --- | --- |"
    for name in methods:
        gaps = 100 * (1 - values[name] / optima).clip(0)
        yield (
            f"| {name} | {gaps.mean():.3f} | {gaps.max():.2f} | {(gaps < 0.01).sum()} of {len(gaps)}"
            f" | {1000 * seconds[name].mean():.1f} |"
        )


def at_equal_time(sizes: Sizes, pods: int, nodes: int, instances: int, seed: int) -> Iterator[str]:
    problems = _draw(pods, nodes, sizes, instances, seed)
    untimed: dict[str, Method] = {
        "greedy": partial(placing.place, method="greedy"),
        "search, to its first local optimum": _local_optimum,
        **_unpolished(),
    }
    timed = {
        f"{name} {limit}": partial(placing.place, method=name, seconds=limit / 1000)
        for name in placing.METHODS[1:]
        for limit in MILLISECONDS
    }
    long_runs = {
        name: partial(placing.place, method=name, seconds=LONG_RUN_SECONDS) for name in ("search", "zero")
    }
    values, seconds = _run({**untimed, **timed, **long_runs}, problems)
    best = np.max(list(values.values()), axis=0)
    gaps = {name: 100 * (1 - found / best) for name, found in values.items()}

    yield f"Gaps are in % of the best known utility, whose mean is {best.mean():.2f}.\n"
    yield f"| Method | Utility | Gap | {' | '.join(SETTINGS)} | ms |"
    yield "| --- " * (len(SETTINGS) + 4) + "|"
    for name in untimed:
        by_setting = " | ".join(f"{gap:.3f}" for gap in gaps[name].reshape(len(SETTINGS), -1).mean(axis=1))
        yield (
            f"| {name} | {values[name].mean():.2f} | {gaps[name].mean():.3f} | {by_setting}"
            f" | {1000 * seconds[name].mean():.1f} |"
        )
    yield f"\n| Gap (ms taken) | {' | '.join(f'{limit} ms' for limit in MILLISECONDS)} |"
    yield "| --- " * (len(MILLISECONDS) + 1) + "|"
    for name in placing.METHODS[1:]:
        runs = [f"{name} {limit}" for limit in MILLISECONDS]
        cells = (f"{gaps[run].mean():.3f} ({1000 * seconds[run].mean():.0f})" for run in runs)
        yield f"| {name} | {' | '.join(cells)} |"


def _draw(pods: int, nodes: int, sizes: Sizes, instances: int, seed: int) -> list[PlacementProblem]:
    random = np.random.default_rng(seed)
    return [
        draw_problem(setting, pods, nodes, sizes, random) for setting in SETTINGS for _ in range(instances)
    ]


def _run(
    methods: dict[str, Method], problems: list[PlacementProblem]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Methods take turns on each problem, so that a busy spell of the machine falls on all alike."""
    placing.warm_up("hybrid")
    values, seconds = ({name: np.empty(len(problems)) for name in methods} for _ in range(2))
    for at, problem in enumerate(problems):
        for name, method in methods.items():
            started = time.perf_counter()
            chosen = method(problem)
            seconds[name][at] = time.perf_counter() - started
            values[name][at] = problem.divide(chosen)[0]
    return values, seconds


def _unpolished() -> dict[str, Method]:
    return {
        "one linear solve, nothing learned": partial(placing.place, method="zero", work=0, polish=False)
    } | {
        f"{name}, without search": partial(placing.place, method=name, polish=False)
        for name in ("zero", "prior", "hybrid")
    }


def _local_optimum(problem: PlacementProblem) -> np.ndarray:
    board = greedy(problem)
    descend(board, Limit(math.inf))
    return board.chosen


def _by_highs(problem: PlacementProblem) -> np.ndarray:
    surrogate = Surrogate(problem)
    return surrogate.chosen(reference.solve_with_highs(surrogate, surrogate.first_costs()))
