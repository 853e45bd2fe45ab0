"""The scheduler with each planner, and with none, on the same simulated workloads."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from allocator.surco.placement import placing
from scheduler.policy import Settings
from trace_replay import scenario
from trace_replay.results.measure import measure
from trace_replay.simulator import simulate


def compare(
    trace: Path | None, sample: float, duration: float | None, load: float, seeds: int
) -> Iterator[str]:
    """The lines of a Markdown table."""
    scenarios = [
        scenario.build(trace, sample=sample, seed=seed, load=load, duration=duration) for seed in range(seeds)
    ]
    placing.warm_up("hybrid")
    simulate(scenario.build(max_pods=200))  # compiles
    yield "| Planner | Mean job completion, s | Each seed | 99th percentile, s | Resizes | CPU seconds |"
    yield "| --- | --- | --- | --- | --- | --- |"
    planner: Any
    for planner in ("none", *placing.METHODS):
        started = time.process_time()
        runs = [simulate(one, settings=Settings(planner=planner)) for one in scenarios]
        times = [measure(one, run).completion for one, run in zip(scenarios, runs, strict=True)]
        means = [completion.mean() for completion in times]
        yield (
            f"| {planner} | {np.mean(means):.1f} | {', '.join(f'{mean:.1f}' for mean in means)}"
            f" | {np.mean([np.percentile(completion, 99) for completion in times]):.0f}"
            f" | {np.mean([run.resizes for run in runs]):,.0f}"
            f" | {(time.process_time() - started) / seeds:.1f} |"
        )
