"""How long gangs wait under cpushare, and under all-or-nothing admission with shares fixed at the start."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.markdown import header, row
from scheduler.policy import Settings, Strategy
from scheduler.policy.strategy import Waiting
from trace_replay import scenario as scenarios
from trace_replay.baselines import Fair, Fifo
from trace_replay.run import Run
from trace_replay.simulator import simulate
from trace_replay.simulator.progress import pod_tasks
from trace_replay.workload import Scenario

LARGEST_PART = 0.25  # of the cluster's CPU, that a gang may request


class Shortest(Strategy):
    """cpushare's order, at full requests."""

    elastic = False

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        return waiting.request


FAMILIES: dict[str, dict[str, Callable[[], Strategy]]] = {
    "full requests": {"first come": Fifo, "fair": Fair, "cpushare's order": Shortest},
    "overcommit": {"fair, 0.5": lambda: Fair(0.5), "fair, 0.75": lambda: Fair(0.75)},
}
# Each strategy is tried with each of these: the wait before nodes are drained, and gangs' priority.
SETTINGS = {
    "no drains": (None, 0),
    "drains after 10 s": (10.0, 0),
    "drains after 1 s": (1.0, 0),
    "drains after 1 s, gangs first": (1.0, 1),
}


def with_gangs(scenario: Scenario) -> Scenario:
    """Of each job's tasks of several pods that are not too large, the widest becomes a gang."""
    workload = scenario.workload
    fits = workload.task_width * workload.task_request <= LARGEST_PART * scenario.nodes.cpu.sum()
    width = np.where(fits, workload.task_width, 1)
    order = np.lexsort((-width, workload.task_job))
    widest = order[np.unique(workload.task_job[order], return_index=True)[1]]
    min_pods = np.ones_like(width)
    min_pods[widest] = width[widest]
    return replace(scenario, workload=replace(workload, task_min_pods=min_pods))


def figures(scenario: Scenario, run: Run) -> np.ndarray:
    """The table's columns. A gang waits until its last member is bound."""
    workload = scenario.workload
    first, is_gang = workload.task_pods[:-1], workload.task_min_pods > 1
    wait, finish = (np.maximum.reduceat(at - run.created, first)[is_gang] for at in (run.bound, run.ended))
    ends = np.zeros(len(workload.job_name))
    np.maximum.at(ends, workload.task_job[pod_tasks(workload)], run.ended)
    return np.array(
        [wait.mean(), np.quantile(wait, 0.99), finish.mean(), (ends - workload.job_arrival).mean()]
    )


def _measure(
    built: list[Scenario], make: Callable[[], Strategy], drain: float | None, priority: int
) -> np.ndarray:
    found = []
    for scenario in built:
        strategy, terms = make(), scenario.workload.terms.copy()
        strategy.bounds_waiting = drain is not None
        terms["priority"] += priority * (scenario.workload.task_min_pods > 1)
        ranked = replace(scenario, workload=replace(scenario.workload, task_terms=terms))
        run = simulate(ranked, strategy, Settings(max_passed_over_seconds=drain) if drain else None)
        found.append(figures(scenario, run))
    return np.mean(found, axis=0)


def compare(
    trace: Path | None,
    sample: float,
    loads: list[float],
    seeds: int,
    node_cores: float | None = None,
    pods_per_node: int | None = None,
) -> Iterator[str]:
    """A family's row is its setting with the least mean wait of gangs."""
    yield header("Load | Policy | Gangs' wait, s | p99 | Gangs' completion | All jobs' completion")
    for load in loads:
        built = [
            with_gangs(
                scenarios.build(
                    trace,
                    sample=sample,
                    seed=seed,
                    load=load,
                    node_cores=node_cores,
                    pods_per_node=pods_per_node,
                )
            )
            for seed in range(seeds)
        ]

        rows = {"cpushare": _measure(built, Strategy, Settings().max_passed_over_seconds, 0)}
        for family, strategies in FAMILIES.items():
            tried = {
                f"{family}: {name}, {words}": _measure(built, make, *setting)
                for name, make in strategies.items()
                for words, setting in SETTINGS.items()
            }
            best = min(tried, key=lambda name: np.nan_to_num(tried[name][0], nan=np.inf))
            rows[best] = tried[best]
        for name, found in rows.items():
            yield row(f"{load:g}", name, *(f"{figure:.1f}" for figure in found))
    sizes = np.concatenate([it.workload.task_min_pods[it.workload.task_min_pods > 1] for it in built])
    pods = sum(len(it.workload.pod_duration) for it in built)
    yield f"\n{len(sizes):,} gangs of {sizes.min()} to {sizes.max()} hold {sizes.sum():,} of {pods:,} pods."
