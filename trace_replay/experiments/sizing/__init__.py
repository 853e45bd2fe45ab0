"""`cpushare size`: each policy's fewest nodes that keep jobs nearly as quick as on an unlimited cluster."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from allocator.errors import UserError
from trace_replay import memory
from trace_replay.contenders import UNLIMITED, Contender
from trace_replay.experiments.experiment import Experiment, Simulator
from trace_replay.experiments.sizing import resources
from trace_replay.experiments.sizing.search import Search
from trace_replay.experiments.sizing.trial import Outcome, Trial, attempt, judge
from trace_replay.experiments.sweep import Work, sweep
from trace_replay.results.summary import Document, pool
from trace_replay.scenario import MOST_NODES

FORMAT_VERSION = 1
HOURS_A_MONTH = 730
HOPELESS = 3  # times the allowed delay; a replay that stays below it ends, and gives the search a slope
BEYOND_PEAK = 4  # times the nodes that hold the peak of requests; what these cannot give, no more will


class Sizing:
    """All policies' searches, which go on side by side."""

    def __init__(self, experiment: Experiment, within: float, price: float | None = None) -> None:
        if not 0 < within <= 1000:
            raise UserError(f"--within is a fraction above 0, such as 0.1 for 10%, not {within:g}")
        if price is not None and not 0 < price < 1e9:
            raise UserError(f"--node-price is the cost of a node for an hour, above 0, not {price:g}")
        self.experiment, self.within, self.price = experiment, within, price
        # Every cluster that is tried is the beginning of this one.
        results = experiment.prepare(Simulator(None), replace(experiment, nodes=MOST_NODES).plan())
        (self.cases,) = results.cases.values()
        self.setup, self.errors = results.setup, results.errors
        self.unlimited = pool([(case, case.unlimited) for case in self.cases])
        self.allowed = within * self.unlimited["mean_jct_s"]  # seconds of delay for the mean job
        self.least, self.least_by, peak = resources.extremes(self.cases, experiment.latencies, self.allowed)
        most = min(BEYOND_PEAK * max(peak, self.least), MOST_NODES)
        first = min(math.isqrt(self.least * peak), 2 * self.least)
        self.searches = {
            name: Search(contenders, self.allowed, self.least, first, most)
            for name, contenders in results.policies.items()
            if contenders != [UNLIMITED]
        }
        if not self.searches:
            raise UserError("the unlimited cluster is what the others are measured by: name another --policy")

    def run(self, on_trial: Callable[[str, Trial], None] = lambda policy, trial: None) -> None:
        work: list[Work] = []
        asked: list[tuple[str, int, Contender, int]] = []  # policy, nodes, contender and case, for each work
        outcomes: dict[str, dict[tuple[Contender, int], Outcome | Exception]] = {}
        most_delay = HOPELESS * self.allowed * self.unlimited["jobs"]

        def ask(policy: str) -> None:
            search, outcomes[policy] = self.searches[policy], {}
            if (nodes := search.next()) is not None:
                for contender in search.contenders:
                    for index, case in enumerate(self.cases):
                        asked.append((policy, nodes, contender, index))
                        work.append(partial(attempt, self.experiment, case, contender, nodes, most_delay))

        def take(index: int, outcome: Outcome | Exception) -> None:
            policy, nodes, contender, case = asked[index]
            search, found = self.searches[policy], outcomes[policy]
            if nodes != search.next():  # after Ctrl-C, an outcome may be handed over again
                return
            found[contender, case] = outcome
            if len(found) < len(search.contenders) * len(self.cases):
                return
            ran = {key: one for key, one in found.items() if isinstance(one, Outcome)}
            if len(ran) < len(found):
                error = next(one for key, one in found.items() if key not in ran)
                self.errors.append(f"{policy} failed on {nodes:,} nodes: {error}")
                return
            trials = [
                judge(nodes, one, [(case, ran[one, i]) for i, case in enumerate(self.cases)], self.allowed)
                for one in search.contenders
            ]
            on_trial(policy, search.learn(trials))
            ask(policy)

        for policy in self.searches:
            ask(policy)
        pods = max(len(case.scenario.workload.pod_duration) for case in self.cases)
        with memory.advising():
            sweep(work, lambda *_: None, take, self.experiment.workers_for(pods), self.experiment.dask)

    def document(self) -> Document:
        workloads = [case.scenario.workload for case in self.cases]
        cpu = np.sum([resources.cpu_seconds(workload) for workload in workloads], axis=0)
        return {
            "format_version": FORMAT_VERSION,
            "within": self.within,
            "complete": all(search.is_over for search in self.searches.values()),
            "errors": self.errors,
            "policies": {name: self._policy(search) for name, search in self.searches.items()},
            "least": {"nodes": self.least, "binds": self.least_by, **self._cost(self.least)},
            "unlimited": {key: self.unlimited[key] for key in ("jobs", "pods", "mean_jct_s", "p99_jct_s")},
            "requested_cpu": {"used": cpu[1] / cpu[0], "fixed": cpu[2] / cpu[0]},
            "jobs_too_large": sum(case.scenario.too_large for case in self.cases),
            "node_price": self.price,
            "setup": self.setup,
            "scenarios": [
                {"seed": case.scenario.seed, "notes": case.scenario.workload.notes} for case in self.cases
            ],
        }

    def _policy(self, search: Search) -> Document:
        tried = [
            {
                "nodes": trial.nodes,
                "mean_jct_s": self.unlimited["mean_jct_s"] + trial.delay,
                "finished": trial.figures is not None,
            }
            for trial in sorted(search.trials, key=lambda trial: trial.nodes)
        ]
        found: Document = {
            "nodes": None,
            "too_few": search.too_few,
            "baseline": search.contenders[0].is_baseline,
        }
        if (best := search.enough) and search.is_over:
            found |= {"nodes": best.nodes, "ratio": best.contender.ratio, **self._cost(best.nodes)}
            found |= best.figures or {}
        return found | {"tried": tried}

    def _cost(self, nodes: int) -> Document:
        return {"cost_per_month": self.price and round(self.price * nodes * HOURS_A_MONTH, 2)}
