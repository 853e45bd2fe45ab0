"""Pool the measures of runs into the document that results.json holds. The table and the report read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trace_replay.contenders import Contender
from trace_replay.results.conclusion import comparable, compare, conclusion, may_be_chance
from trace_replay.results.measure import Measures
from trace_replay.workload import Floats, Ints, Scenario

FORMAT_VERSION = 1
JOB_SIZES = {"1": 1, "2-10": 10, "11-100": 100, "101-1000": 1000, "over 1000": np.inf}  # most pods
WITH_SPREAD = (
    "mean_jct_s",
    "median_jct_s",
    "p99_jct_s",
    "delay_s",
    "mean_slowdown",
    "worst_slowdown",
    "mean_wait_s",
    "makespan_s",
    "utility",
    "utilisation",
    "fairness",
    "resizes_per_pod",
    "mean_solve_gap",
)

Document = dict[str, Any]


@dataclass
class Case:
    """One scenario, and the runs on it that have finished."""

    scenario: Scenario
    unlimited: Measures
    runs: dict[Contender, Measures] = field(default_factory=dict)


@dataclass
class Results:
    policies: dict[str, list[Contender]]  # by name; of several contenders the best is reported
    cases: dict[float, list[Case]]  # by the load asked for, one for each seed
    setup: dict[str, Any]
    errors: list[str] = field(default_factory=list)

    def contenders(self) -> list[Contender]:
        return list(dict.fromkeys(contender for group in self.policies.values() for contender in group))

    def best(self, load: float) -> dict[str, Contender]:
        """For each policy with a finished run at this load, the contender that did best over the seeds."""

        def rank(contender: Contender) -> tuple[int, int, float]:
            figures = pool(self.finished(load, contender))
            unfinished = figures["jobs"] - figures["jobs_finished"]
            return -len(self.finished(load, contender)), unfinished, figures["mean_jct_s"] or 0.0

        ran = {name: [c for c in group if self.finished(load, c)] for name, group in self.policies.items()}
        return {name: min(contenders, key=rank) for name, contenders in ran.items() if contenders}

    def finished(self, load: float, contender: Contender) -> list[tuple[Case, Measures]]:
        return [(case, case.runs[contender]) for case in self.cases[load] if contender in case.runs]

    def document(self) -> Document:
        loads = [self._load(load) for load in self.cases]
        contenders = set(self.contenders())
        return {
            "format_version": FORMAT_VERSION,
            "complete": all(contenders <= set(case.runs) for cases in self.cases.values() for case in cases),
            "errors": self.errors,
            "conclusion": conclusion(max(loads, key=lambda load: (bool(load["policies"]), load["load"]))),
            "setup": self.setup,
            "policies": loads[0]["policies"],
            "loads": loads,
        }

    def _load(self, load: float) -> Document:
        scenarios = [case.scenario for case in self.cases[load]]
        policies = {name: self._policy(load, name, best) for name, best in self.best(load).items()}
        whole = comparable(policies)
        for name, figures in policies.items():
            rivals = [
                rival for rival in whole if whole[rival]["baseline"] and rival != name and name in whole
            ]
            figures["against"] = {rival: compare(figures, whole[rival]) for rival in rivals}
        return {
            "load": load,
            "load_achieved": float(np.mean([scenario.load for scenario in scenarios])),
            "scenarios": [_describe(scenario) for scenario in scenarios],
            "policies": policies,
        }

    def _policy(self, load: float, name: str, best: Contender) -> Document:
        runs = self.finished(load, best)
        seeds = [{"seed": run[0].scenario.seed, **pool([run])} for run in runs]
        tried = [c for c in self.policies[name] if c.ratio is not None and self.finished(load, c)]
        return {
            **pool(runs),
            "baseline": best.is_baseline,
            "ratio": best.ratio,
            "mean_jct_s_by_ratio": {str(c.ratio): pool(self.finished(load, c))["mean_jct_s"] for c in tried},
            "by_job_size": _by_job_size(runs),
            "by_namespace": by_namespace(runs),
            "spread": {key: _spread([seed[key] for seed in seeds]) for key in WITH_SPREAD},
            "seeds": seeds,
            "notes": list(dict.fromkeys(note for _, run in runs for note in run.notes)),
        }


def job_columns(runs: Sequence[tuple[Case, Measures]]) -> tuple[Floats, Floats, Floats]:
    """Completion time, the same on an unlimited cluster, and pods, for every job of every run."""
    columns = [(run.completion, case.unlimited.completion, run.pods) for case, run in runs]
    completion, ideal, pods = np.concatenate(columns, axis=1)
    return completion, ideal, pods


def pool(runs: Sequence[tuple[Case, Measures]]) -> Document:
    """Figures over the finished jobs of all these runs together. Counts are totals."""
    completion, ideal, pods = job_columns(runs)
    done = np.isfinite(completion)
    slowdown = (completion / ideal)[done]

    def each(name: str) -> Floats:
        return np.concatenate([np.atleast_1d(getattr(run, name)) for _, run in runs])

    def total(name: str) -> int:
        return int(each(name).sum())

    gaps = each("solve_gaps")
    return {
        "jobs": len(completion),
        "jobs_finished": int(done.sum()),
        "mean_jct_s": _over(completion[done], np.mean),
        "median_jct_s": _over(completion[done], np.median),
        "p99_jct_s": _over(completion[done], _p99),
        "delay_s": _over((completion - ideal)[done], np.mean),
        "mean_slowdown": _over(slowdown, np.mean),
        "worst_slowdown": _over(slowdown, np.max),
        "mean_wait_s": _over(each("wait")[done], np.mean),
        "p99_wait_s": _over(each("wait")[done], _p99),
        "makespan_s": _over(each("makespan"), np.mean),
        "utility": _over(each("utility")[done], np.mean),
        "utilisation": _over(each("utilisation"), np.mean),
        "committed": _over(each("committed"), np.mean),
        "fairness": _over(1 / slowdown, _jain),
        "pods": int(pods.sum()),
        "pods_failed": total("pods_failed"),
        "pods_without_room": total("pods_without_room"),
        "resizes": total("resizes"),
        "running_resizes": total("running_resizes"),
        "resizes_per_pod": total("resizes") / int(pods.sum()),
        "capacity_violations": total("capacity_violations"),
        "solves": len(gaps),
        "mean_solve_gap": _over(gaps, np.mean),
        "p99_solve_gap": _over(gaps, _p99),
        "worst_solve_gap": _over(gaps, np.max),
    }


def faults(document: Document) -> list[str]:
    """What `--check` fails on: a broken rule under any policy, or a loss to a baseline."""
    found = []
    for load in document["loads"]:
        policies = load["policies"]
        for name, figures in policies.items():
            counts = {
                "capacity violations": figures["capacity_violations"],
                "failed pods": figures["pods_failed"],
                "services' pods without room": figures["pods_without_room"],
                "unfinished jobs": figures["jobs"] - figures["jobs_finished"],
            }
            where = f"{name} at load {load['load']:g}"
            found += [f"{where}: {what}: {count}" for what, count in counts.items() if count]
            if name == "unlimited" or figures["baseline"] or not figures["jobs_finished"]:
                continue
            for rival, theirs in policies.items():
                whole = theirs["jobs_finished"] == theirs["jobs"]
                loses = (
                    theirs["baseline"] and whole and figures["mean_jct_s"] > theirs["mean_jct_s"] * (1 + 1e-9)
                )
                # Where CPU does not bind, fair-static is the same policy, and chance decides.
                if loses and not (rival.startswith("fair-static") and may_be_chance(figures, theirs)):
                    found.append(
                        f"{where}: mean completion time {figures['mean_jct_s']:.2f} s "
                        f"loses to {theirs['mean_jct_s']:.2f} s under {rival}"
                    )
    return found


def _describe(scenario: Scenario) -> Document:
    workload, nodes = scenario.workload, scenario.nodes
    return {
        "seed": scenario.seed,
        "load": scenario.load,
        "jobs": len(workload.job_name),
        "pods": len(workload.pod_duration),
        "window_s": float(workload.window),
        "nodes": len(nodes.cpu),
        "cores": int(nodes.cpu.sum()) / 1000,
        "pods_per_node": int(nodes.pods.max()),
        "notes": workload.notes,
    }


def _by_job_size(runs: Sequence[tuple[Case, Measures]]) -> Document:
    return _by_group(runs, list(JOB_SIZES), np.searchsorted(list(JOB_SIZES.values()), job_columns(runs)[2]))


def by_namespace(runs: Sequence[tuple[Case, Measures]]) -> Document:
    """Empty if the trace names none."""
    workloads = [case.scenario.workload for case, _ in runs]
    groups = np.concatenate([workload.job_namespace[workload.job_timed] for workload in workloads])
    return _by_group(runs, workloads[0].namespaces, groups)


def _by_group(runs: Sequence[tuple[Case, Measures]], names: Sequence[str], group: Ints) -> Document:
    completion, ideal, _ = job_columns(runs)
    order = np.argsort(np.where(np.isfinite(completion), group, len(names)), kind="stable")
    counts = np.bincount(group[np.isfinite(completion)], minlength=len(names))
    return {
        name: {
            "jobs": len(chosen),
            "mean_jct_s": _over(completion[chosen], np.mean),
            "p99_jct_s": _over(completion[chosen], _p99),
            "delay_s": _over(completion[chosen] - ideal[chosen], np.mean),
            "mean_slowdown": _over(completion[chosen] / ideal[chosen], np.mean),
        }
        for name, chosen in zip(names, np.split(order, np.cumsum(counts)), strict=False)
        if len(chosen)
    }


def _spread(values: list[float | None]) -> Document | None:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return None
    return {"min": min(known), "max": max(known), "std": float(np.std(known, ddof=1))}


def _over(values: Floats, statistic: Callable[[Floats], Any]) -> float | None:
    return float(statistic(values)) if len(values) else None


def _p99(values: Floats) -> float:
    return float(np.percentile(values, 99))


def _jain(values: Floats) -> float:
    return float(values.mean() ** 2 / np.square(values).mean())
