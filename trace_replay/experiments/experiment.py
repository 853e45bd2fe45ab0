"""`cpushare replay` from its options to its results: every policy, on every load and seed."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from allocator.errors import UserError
from scheduler.policy import Settings
from trace_replay import memory, traces
from trace_replay import scenario as scenarios
from trace_replay.contenders import UNLIMITED, Contender, choose
from trace_replay.experiments.sweep import OnProgress, default_workers, sweep
from trace_replay.results.measure import Measures, measure
from trace_replay.results.summary import Case, Results
from trace_replay.run import Run
from trace_replay.simulator import ALPHA, BETA, simulate
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.workload import Scenario

LIVE_PODS, BURNING_PODS = 2000, 50  # what a live replay takes when --max-pods is not given
WORKER_BYTES, BYTES_PER_POD = 600e6, 600
LEAST_BYTES_PER_POD = 150  # to measure the unlimited cluster's run
LONGEST_LATENCY, LARGEST_BETA = 3600, 100
NODE_OPTIONS = ("nodes", "node_cores", "node_memory", "pods_per_node")


class Cluster(Protocol):
    """Where a workload runs: the simulator, or a real control plane."""

    @property
    def usual_speed(self) -> float | None: ...

    def fit(self, scenario: Scenario) -> Scenario: ...

    def replay(
        self, scenario: Scenario, contender: Contender, *, speed: float | None, **terms: Any
    ) -> Run: ...


@dataclass(frozen=True)
class Simulator:
    step: float | None
    usual_speed = None

    def fit(self, scenario: Scenario) -> Scenario:
        return scenario

    def replay(self, scenario: Scenario, contender: Contender, *, speed: float | None, **terms: Any) -> Run:
        return simulate(scenario, contender.strategy(), solver=contender.solver, step=self.step, **terms)


class Plan(NamedTuple):
    policies: dict[str, list[Contender]]
    scenarios: dict[float, list[Scenario]]  # by load, one for each seed


@dataclass(frozen=True)
class Experiment:
    trace: Path | None = None
    policies: Sequence[str] = ()  # none means all
    loads: Sequence[float] = ()  # none means `nodes`, else the trace's own cluster, else 1
    nodes: int | None = None
    node_cores: float | None = None
    node_memory: float | None = None
    seeds: Sequence[int] = (0,)
    sample: float = 1.0
    start: float | None = None
    duration: float | None = None
    max_pods: int | None = None
    pods_per_node: int | None = None
    alpha: float = ALPHA
    beta: float = BETA
    settings: Settings = field(default_factory=Settings)
    latencies: Latencies = field(default_factory=Latencies)
    cluster: str = "sim"
    kubeconfig: Path | None = None
    burn: bool = False
    image: str | None = None
    node_image: str | None = None
    cpushare_image: str | None = None
    speed: float | None = None
    step: float | None = None
    workers: int | None = None
    dask: str | None = None

    def __post_init__(self) -> None:
        for load in self.loads or (None,):
            scenarios.check_options(load, self.nodes, self.max_pods)
        scenarios.Machine(self.node_cores, self.node_memory, self.pods_per_node)
        if not 0 < self.alpha <= 1:
            raise UserError(f"--alpha must be above 0 and at most 1, not {self.alpha:g}")
        if not 1 <= self.beta <= LARGEST_BETA:
            raise UserError(f"--beta must be from 1 to {LARGEST_BETA}, not {self.beta:g}")
        for name, seconds in (("start", self.latencies.start), ("resize", self.latencies.resize)):
            if not 0 <= seconds <= LONGEST_LATENCY:
                raise UserError(
                    f"--{name}-latency must be from 0 to {LONGEST_LATENCY} seconds, not {seconds:g}"
                )
        if self.speed is not None and not 0 < self.speed < math.inf:
            raise UserError(f"--speed must be above 0, not {self.speed:g}")
        if self.step is not None and not 0.001 <= self.step <= 60:
            raise UserError(f"--step must be from 0.001 to 60 seconds, not {self.step:g}")
        if not self.live and (self.kubeconfig or self.burn or self.speed):
            raise UserError("--kubeconfig, --burn and --speed are for a real cluster, not the simulator")
        if self.kubeconfig and self.cluster in ("local", "kind"):
            raise UserError(
                f"--cluster {self.cluster} makes a cluster of its own, and --kubeconfig names an existing "
                "one: give only one of them"
            )
        if self.image and not self.burn:
            raise UserError("--image is for the pods of --burn")
        if (self.node_image or self.cpushare_image) and self.cluster != "kind":
            raise UserError("--node-image and --cpushare-image are for --cluster kind")
        if self.live and (self.dask or self.workers or self.step):
            raise UserError("--dask, --workers and --step are for the simulator, not a real cluster")

    @property
    def live(self) -> bool:
        return self.cluster != "sim"

    @property
    def most_pods(self) -> int | None:
        usual = BURNING_PODS if self.burn else LIVE_PODS if self.live else None
        return self.max_pods or usual

    def open_cluster(self) -> AbstractContextManager[Cluster]:
        if not self.live:
            return nullcontext(Simulator(self.step))
        from trace_replay.clusters.replay.live import open_cluster  # loads aiohttp and the Kubernetes client

        images = {name: getattr(self, name) for name in ("image", "node_image", "cpushare_image")}
        return open_cluster(self.cluster, self.kubeconfig, burn=self.burn, **images)

    def plan(self) -> Plan:
        """Read the trace and size the clusters. No cluster is needed, so mistakes show early."""
        policies = choose(self.policies)
        by_load: dict[Any, list[Scenario]] = {load: [] for load in self.loads or (None,)}
        draws_jobs = not self.trace or self.sample < 1 or self.most_pods is not None
        trace, drawn, repeats = None, set(), []
        for seed in dict.fromkeys(self.seeds):
            selection = traces.Selection(self.start, self.duration, self.sample, seed)
            if self.trace and (trace is None or self.sample < 1):
                trace = traces.read(self.trace, selection)
            options: dict[str, Any] = {name: getattr(self, name) for name in NODE_OPTIONS}
            options["max_pods"] = self.most_pods
            options |= {"seed": seed} if trace else asdict(selection)
            built = [scenarios.build(trace, load=load, **options) for load in by_load]
            nodes = tuple((one.nodes.cpu.tobytes(), one.nodes.memory.tobytes()) for one in built)
            if not draws_jobs and nodes in drawn:  # it would multiply the counts, and claim a spread of zero
                repeats.append(str(seed))
                continue
            drawn.add(nodes)
            for found, scenario in zip(by_load.values(), built, strict=True):
                found.append(scenario)
        if repeats:
            note = (
                f"Left out {len(repeats):,} seeds ({', '.join(repeats)}): they give the same jobs and nodes "
                "as an earlier one. With --sample, each seed draws its own jobs."
            )
            for found in by_load.values():
                found[:] = [replace(one, workload=one.workload.noting(note)) for one in found]
        if found := by_load.pop(None, []):
            by_load[float(f"{sum(one.load for one in found) / len(found):.2g}")] = found
        return Plan(policies, by_load)

    def prepare(self, cluster: Cluster, plan: Plan) -> Results:
        """The results hold only the unlimited cluster's runs so far."""

        def case(scenario: Scenario) -> Case:
            memory.require(len(scenario.workload.pod_duration), LEAST_BYTES_PER_POD)
            unlimited = measure(scenario, run_unlimited(scenario.workload, self.latencies))
            return Case(scenario, unlimited, {UNLIMITED: unlimited})

        cases = {load: [case(cluster.fit(one)) for one in found] for load, found in plan.scenarios.items()}
        setup = {
            "cpushare": version("cpushare"),
            "trace": str(self.trace or "synthetic"),
            "cluster": self.cluster,
            **{
                name: getattr(self, name) for name in ("sample", "start", "duration", "alpha", "beta", "step")
            },
            **{name: getattr(self, name) for name in NODE_OPTIONS},
            "max_pods": self.most_pods,
            "speed": self.speed or cluster.usual_speed,
            "burn": self.burn,
            "latencies": asdict(self.latencies),
            # Through JSON, which has no infinity.
            "settings": msgspec.json.decode(msgspec.json.encode(self.settings)),
        }
        return Results(plan.policies, cases, setup)

    def run(self, cluster: Cluster, results: Results, on_progress: Callable[[int, int, float], None]) -> None:
        """Fill in `results` as runs finish, so that an interruption loses none.

        `on_progress` is told the runs finished, the runs in all, and the fraction of pods that have ended.
        """
        runs = [
            (load, case, contender)
            for load, cases in results.cases.items()
            for case in cases
            for contender in results.contenders()
            if contender not in case.runs
        ]
        pods = [len(case.scenario.workload.pod_duration) for _, case, _ in runs]
        ended, finished, all_ended, all_pods = [0] * len(runs), 0, 0, sum(pods)

        def progressed(index: int, count: int) -> None:
            nonlocal all_ended
            all_ended += count - ended[index]
            ended[index] = count
            on_progress(finished, len(runs), all_ended / all_pods)

        def finish(index: int, result: Measures | Exception) -> None:
            nonlocal finished
            load, case, contender = runs[index]
            if isinstance(result, Exception):
                where = f"{contender.spec} failed at load {load:g}, seed {case.scenario.seed}"
                results.errors.append(f"{where}: {result}")
            else:
                case.runs[contender] = result
            finished += 1
            progressed(index, pods[index])

        work = [partial(self._replay, cluster, case.scenario, contender) for _, case, contender in runs]
        sweep(work, progressed, finish, self.workers_for(max(pods, default=0)), self.dask)

    def workers_for(self, pods: int) -> int:
        return 1 if self.live else self.workers or default_workers(WORKER_BYTES + BYTES_PER_POD * pods)

    def _replay(
        self, cluster: Cluster, scenario: Scenario, contender: Contender, count: OnProgress
    ) -> Measures:
        with memory.advising():
            return measure(scenario, self.replay(cluster, scenario, contender, on_progress=count))

    def replay(self, cluster: Cluster, scenario: Scenario, contender: Contender, **hooks: Any) -> Run:
        terms = {name: getattr(self, name) for name in ("speed", "settings", "latencies", "alpha", "beta")}
        if contender.is_baseline:  # a floor at the request would make pods fixed load, and forbid overcommit
            terms["alpha"] = ALPHA
        try:
            with memory.advising():
                return cluster.replay(scenario, contender, **hooks, **terms)
        except (Exception, SystemExit) as error:  # explained here: a traceback stays in its process
            raise UserError(contender.explain(error)) from error


def settings_from(assignments: Sequence[str]) -> Settings:
    """The policy's settings, with each NAME=VALUE applied."""
    names = {known.encode_name for known in msgspec.structs.fields(Settings)}
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or name not in names:
            raise UserError(f"--set {assignment}: write NAME=VALUE, with one of {', '.join(sorted(names))}")
        values[name] = value
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"--set: {error}") from None
