"""One policy on one cluster, given up as soon as it cannot be quick enough."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trace_replay.contenders import Contender
from trace_replay.experiments.experiment import Experiment, Simulator
from trace_replay.experiments.sizing import resources
from trace_replay.experiments.sweep import OnProgress
from trace_replay.results.measure import Measures, measure
from trace_replay.results.summary import Case, Document, by_namespace, pool
from trace_replay.run import Run
from trace_replay.workload import Floats, Nodes, offsets

LOOKS = 50  # at the delay so far, while jobs arrive


class Outcome(NamedTuple):
    """Of one seed."""

    delay: float  # of all jobs together; the least that it could be, if the run did not finish
    measures: Measures | None = None
    fullness: Floats | None = None


class Trial(NamedTuple):
    """Of all seeds."""

    nodes: int
    contender: Contender
    delay: float  # the mean job's
    passes: bool = False
    figures: Document | None = None  # None unless every job finished and every service found room


def attempt(
    experiment: Experiment, case: Case, contender: Contender, count: int, most_delay: float, _: OnProgress
) -> Outcome:
    workload, nodes = case.scenario.workload, case.scenario.nodes
    scenario = replace(
        case.scenario, nodes=Nodes(nodes.cpu[:count], nodes.memory[:count], nodes.pods[:count])
    )
    first, timed = offsets(workload.job_pods)[:-1], workload.job_timed
    due = workload.job_arrival[timed] + case.unlimited.completion
    next_look = delay = 0.0

    def is_hopeless(run: Run, now: float) -> bool:
        nonlocal next_look, delay
        if now >= next_look:
            next_look = now + max(now, workload.window) / LOOKS
            soonest = np.fmax(np.fmin(run.started, now) + workload.pod_duration, now)
            ends = np.maximum.reduceat(np.where(np.isnan(run.ended), soonest, run.ended), first)
            delay = float(np.maximum(ends[timed] - due, 0).sum())
        return delay > most_delay

    run = experiment.replay(Simulator(experiment.step), scenario, contender, is_hopeless=is_hopeless)
    if delay > most_delay:
        return Outcome(delay)
    measures = measure(scenario, run)
    if measures.pods_without_room or np.isnan(measures.completion).any():
        return Outcome(most_delay)
    fullness = resources.fullness(scenario, run, contender.strategy().switches.resizes, experiment.alpha)
    return Outcome(float((measures.completion - case.unlimited.completion).sum()), measures, fullness)


def judge(nodes: int, contender: Contender, outcomes: list[tuple[Case, Outcome]], allowed: float) -> Trial:
    jobs = sum(len(case.unlimited.completion) for case, _ in outcomes)
    delay = sum(outcome.delay for _, outcome in outcomes) / jobs
    runs = [(case, outcome.measures) for case, outcome in outcomes if outcome.measures]
    if len(runs) < len(outcomes):
        return Trial(nodes, contender, delay)
    fullness = np.mean([outcome.fullness for _, outcome in outcomes if outcome.fullness is not None], axis=0)
    figures = {
        "binds": resources.NAMES[int(fullness.argmax())],
        "full": dict(zip(resources.NAMES, fullness.tolist(), strict=True)),
        **pool(runs),
        "by_namespace": by_namespace(runs),
        "notes": list(dict.fromkeys(note for _, run in runs for note in run.notes)),
    }
    return Trial(nodes, contender, delay, delay <= allowed, figures)
