"""The parts of a replay's report, and made-up results to time them on."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from rich.console import Console

from trace_replay import scenario as scenarios
from trace_replay.contenders import UNLIMITED, choose
from trace_replay.results import files
from trace_replay.results.measure import Measures, measure
from trace_replay.results.summary import Case, Document, Results
from trace_replay.results.table import print_results
from trace_replay.run import Run
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.traces import synthetic
from trace_replay.workload import Scenario

JOBS, SEEDS, LOADS = 730, 3, (1.0, 1.4)  # as in a tenth of half an hour of Alibaba's trace
PODS_PER_JOB, SOLVES_PER_JOB = 150, 100


def a_run(pods: int) -> tuple[Scenario, Run]:
    scenario = scenarios.build(synthetic.generate(0, pods))
    return scenario, run_unlimited(scenario.workload, Latencies())


def results(jobs: int, seeds: int) -> tuple[Results, Document]:
    """Every policy at two loads. Nothing is simulated: each run slows the unlimited one's jobs at random."""
    workload = (trace := synthetic.generate(0, 2 * jobs * PODS_PER_JOB)).workload
    trace = replace(trace, workload=workload.select(np.arange(len(workload.job_name)) < jobs))
    scenario = scenarios.build(trace)
    unlimited, rng = (
        measure(scenario, run_unlimited(scenario.workload, Latencies())),
        np.random.default_rng(0),
    )

    def slowed(solves: int) -> Measures:
        wait = rng.lognormal(1, 2, len(unlimited.wait))
        completion, gaps = unlimited.completion + wait, rng.exponential(1e-4, solves)
        return replace(unlimited, completion=completion, wait=wait, utility=1 / (1 + wait), solve_gaps=gaps)

    made = Results(choose(()), {load: [] for load in LOADS}, {"trace": "synthetic", "cluster": "sim"})
    for cases in made.cases.values():
        for seed in range(seeds):
            runs = {one: slowed(0 if one.is_baseline else jobs * SOLVES_PER_JOB) for one in made.contenders()}
            cases.append(Case(replace(scenario, seed=seed), unlimited, runs | {UNLIMITED: unlimited}))
    return made, made.document()


PARTS: dict[str, Callable[[Results, Document], object]] = {
    "results.json": lambda results, _: files.results_json(results.document()),
    "jobs.csv": lambda results, _: files.jobs_csv(results),
    "report.html": files.report_html,
    "The terminal's table": lambda _, document: print_results(document, Console(file=io.StringIO())),
}


def write(parts: list[str], results: Results, document: Document) -> None:
    for part in parts:
        PARTS[part](results, document)
