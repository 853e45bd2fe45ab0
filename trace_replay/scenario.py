"""From a trace to something to replay: which jobs, and on how many nodes."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from allocator.errors import UserError
from trace_replay import traces
from trace_replay.traces import Selection, synthetic
from trace_replay.workload import ANY_MEMORY, Floats, Ints, Mask, Nodes, Scenario, Trace, Workload, ranges

PODS_PER_NODE = 110  # the kubelet's default
FEWEST_NODES = 8
MOST_NODES = 50_000
LOAD_TOLERANCE = 0.01  # machines stay whole if that misses the load by no more
MUST_FIT = 0.95  # machines are never cut so small that fewer of the jobs fit by CPU, or by memory
# Of trace time. At four times real speed a contended cluster then ends about 17 pods a second, which a small
# machine's control plane keeps up with.
LIVE_PODS_PER_SECOND = 6


@dataclass(frozen=True)
class Machine:
    """What the user says of each node. The rest is the trace's."""

    cores: float | None = None
    memory: float | None = None  # GiB
    pods: int | None = None

    def __post_init__(self) -> None:
        for name, amount in ("cores", self.cores), ("memory", self.memory):
            if amount is not None and not 0.001 <= amount <= 100_000:
                raise UserError(f"--node-{name} must be from 0.001 to 100,000, not {amount:g}")
        if self.pods is not None and self.pods < 1:
            raise UserError(f"a node must hold at least one pod, not {self.pods}")

    def put_in(self, trace: Trace) -> Trace:
        if self.cores:
            cpu = np.array([round(self.cores * 1000)])
            trace = Trace(trace.workload, cpu, np.array([ANY_MEMORY]), daemons=trace.daemons)
        elif trace.assumed:
            note = f"{trace.assumed}, so the nodes' size is assumed; --node-cores sets it."
            trace = replace(trace, workload=trace.workload.noting(note))
        if self.memory:
            trace = replace(trace, machine_memory=np.full_like(trace.machine_cpu, round(self.memory * 1024)))
        own = (
            np.zeros_like(trace.machine_cpu)
            if self.pods or trace.machine_pods is None
            else trace.machine_pods
        )
        sizes = [trace.machine_cpu, trace.machine_memory, np.where(own > 0, own, self.pods or PODS_PER_NODE)]
        left = np.where(np.equal(sizes, ANY_MEMORY), sizes, sizes - np.array(trace.daemons)[:, None])
        if not (usable := (left > 0).all(axis=0)).any():
            raise UserError("the DaemonSets alone would fill every node: give larger nodes")
        cpu, memory, pods = left[:, usable]
        return replace(trace, machine_cpu=cpu, machine_memory=memory, machine_pods=pods)


def build(
    trace: Trace | Path | str | None = None,
    *,
    sample: float = 1.0,
    seed: int = 0,
    load: float | None = None,
    nodes: int | None = None,
    node_cores: float | None = None,
    node_memory: float | None = None,
    max_pods: int | None = None,
    pods_per_node: int | None = None,
    start: float | None = None,
    duration: float | None = None,
) -> Scenario:
    """Choose jobs from a trace (a path, one already read, or None: the synthetic one); size a cluster.

    With neither `load` nor `nodes` that is the cluster on which the trace was recorded, else one at load 1.
    """
    selection, machine = (
        Selection(start, duration, sample, seed),
        Machine(node_cores, node_memory, pods_per_node),
    )
    check_options(load, nodes, max_pods)

    if isinstance(trace, Path | str):
        trace = traces.read(trace, selection)
        workload = trace.workload
    elif selection.windowed:
        raise UserError("--start and --duration choose a window of a trace's files, so they need --trace")
    else:
        # Most pods belong to jobs too large for a live replay, so that needs many to choose from.
        trace = trace or synthetic.generate(seed, max(synthetic.PODS, 15 * (max_pods or 0)))
        workload = selection.take_sample(trace.workload)
    trace = machine.put_in(replace(trace, workload=workload))
    if load is None and nodes is None and trace.is_cluster and max_pods is None:
        nodes = len(trace.machine_cpu)
    load = load or 1.0
    if max_pods is None:
        return _on_cluster(trace, load, nodes, seed)
    workload = _for_live_replay(trace.workload, max_pods, seed)
    for haste in 1, 1.25, 1.5, 2, 3:  # a few hundred pods must come faster to load even the smallest nodes
        window = max(len(workload.pod_duration) / LIVE_PODS_PER_SECOND, 10) / haste
        built = _on_cluster(replace(trace, workload=_compressed(workload, window)), load, nodes, seed)
        if nodes or built.load >= load * (1 - LOAD_TOLERANCE):
            break
    return built


def check_options(load: float | None, nodes: int | None, max_pods: int | None) -> None:
    if load is not None and not 0 < load < math.inf:
        raise UserError(f"--load must be above 0, not {load:g}")
    if nodes is not None and not 1 <= nodes <= MOST_NODES:
        raise UserError(f"--nodes must be from 1 to {MOST_NODES:,}, not {nodes:,}")
    if load and nodes:
        raise UserError("--load and --nodes each size the cluster: give only one of them")
    if max_pods is not None and not 1 <= max_pods <= 1_000_000:
        raise UserError(f"--max-pods must be from 1 to 1,000,000, not {max_pods:,}")


def _for_live_replay(workload: Workload, pods: int, seed: int) -> Workload:
    """Jobs are chosen by size, length and lot alone, never by how any policy fares on them."""
    most_pods = max(pods // 10, min(pods, 20))
    longest = float(np.clip(pods / LIVE_PODS_PER_SECOND / 2, 30, 300))
    too_large = workload.job_pods > most_pods
    too_long = ~too_large & ((workload.job_length > longest) | ~workload.job_timed)
    too_heavy = _too_heavy(workload, ~too_large & ~too_long, pods)
    eligible = ~(too_large | too_long | too_heavy)
    chosen, room = np.zeros(len(eligible), bool), pods
    for job in np.random.default_rng(seed).permutation(np.flatnonzero(eligible)):
        if workload.job_pods[job] <= room:
            chosen[job], room = True, room - int(workload.job_pods[job])
    if not chosen.any():
        raise UserError(
            f"no job has at most {most_pods:,} pods and lasts at most {longest:.0f} s: raise --max-pods"
        )

    return workload.select(chosen).noting(
        f"For a real control plane, {chosen.sum():,} jobs with {pods - room:,} pods were drawn at random "
        f"(seed {seed}). Left out: {too_large.sum():,} jobs of more than {most_pods:,} pods, "
        f"{too_long.sum():,} that last more than {longest:.0f} s, "
        f"{too_heavy.sum():,} that would hold over a tenth of the core-seconds, "
        f"and {(eligible & ~chosen).sum():,} not drawn."
    )


def _compressed(workload: Workload, window: float) -> Workload:
    if window >= workload.window:
        return workload
    note = f"Arrivals are compressed from {workload.window:,.0f} s to {window:,.0f} s; run times are not."
    arrival = workload.job_arrival * (window / workload.window)
    return replace(workload, job_arrival=arrival, window=window).noting(note)


def _too_heavy(workload: Workload, candidates: Mask, pods: int) -> Mask:
    """One such job, arriving late, adds little to the load and minutes to the replay."""
    work, kept = workload.job_work, candidates
    while kept.any():
        usual_total = work[kept].sum() * pods / workload.job_pods[kept].sum()
        heavy = kept & (work > max(usual_total / 10, np.quantile(work[candidates], 0.75)))
        if not heavy.any():
            break
        kept = kept & ~heavy
    return candidates & ~kept


def _on_cluster(trace: Trace, load: float, count: int | None, seed: int) -> Scenario:
    """So many nodes, or else as many as give the load."""
    machines = np.array([trace.machine_cpu, trace.machine_memory, trace.machine_pods])
    order = _evenly_mixed(machines) if count else np.random.default_rng(seed).permutation(machines.shape[1])
    machines = machines[:, order]
    workload, fits = trace.workload, _jobs_that_fit(trace.workload, *machines[:2])
    usual_pod = np.quantile(workload.largest_pods(), MUST_FIT, axis=1, method="higher")
    while True:  # leaving a job out lowers the load, which can shrink the nodes again
        if not (fits & workload.job_timed).any():
            raise UserError("every job has a pod that is larger than any of the machines")
        workload = workload if fits.all() else _without_others(workload, fits)
        offered = workload.offered_cpu()
        if count:
            (cpu, memory), cut = machines[:2, np.arange(count) % machines.shape[1]], 1.0
        else:
            cpu, memory, cut = _draw_nodes(machines[:2], offered / load, usual_pod)
        if (fits := _jobs_that_fit(workload, cpu, memory)).all():
            break

    left_out = len(trace.workload.job_name) - len(workload.job_name)
    achieved = offered / cpu.sum()
    nodes = Nodes(cpu, memory, np.resize(machines[2], len(cpu)))
    notes = []
    if left_out:
        share = 1 - workload.job_work.sum() / trace.workload.job_work.sum()
        notes.append(
            f"Left out {left_out:,} jobs, with {share:.0%} of the requested core-seconds: "
            "a pod of theirs fits no node."
        )
    binds = machines[1].min() < ANY_MEMORY
    gibibytes = f", {_span(memory / 1024)} GiB" if binds else ""
    sizes = f"{_span(cpu / 1000)} cores{gibibytes} and at most {_span(nodes.pods)} pods"
    if count:
        notes.append(f"Nodes have {sizes}.")
    else:
        notes.append(
            f"{len(cpu):,} nodes of {sizes} give a load of {achieved:.2f}"
            + (f"; each has {cut:.1%} of a machine's CPU and memory." if cut < 1 else ".")
        )
    if not binds:
        notes.append("The nodes' memory is not given, so it never binds.")
    if not count and achieved < load * 0.95:
        notes.append(
            f"The load of {load:g} is not reached: there is too little work for {FEWEST_NODES} nodes "
            "that are large enough for its pods."
        )
    lacking = (
        "utilities or weights" if workload.terms["priority"].any() else "utilities, weights or priorities"
    )
    notes.append(f"The workload has no {lacking}: all pods get the same assumed ones.")
    return Scenario(workload.noting(*notes), nodes, float(achieved), seed, left_out)


def _span(sizes: np.ndarray) -> str:
    return "-".join(dict.fromkeys(f"{round(float(size), 2):,g}" for size in (sizes.min(), sizes.max())))


def _evenly_mixed(machines: Ints) -> Ints:
    """An order whose every beginning has the sizes in about their proportion, the largest first."""
    _, size, counts = np.unique(-machines, axis=1, return_inverse=True, return_counts=True)
    by_size = np.argsort(size, kind="stable")
    place = ranges(np.zeros_like(counts), counts) / np.repeat(counts, counts)
    return by_size[np.argsort(place, kind="stable")]


def _without_others(workload: Workload, kept: Mask) -> Workload:
    """A job that is left out does not hold the window open, as that would dilute the load."""
    (first, last), arrivals = workload.job_arrival[[0, -1]], workload.job_arrival[kept]
    start = arrivals[0] if first == 0 else 0
    end = workload.window - (last - arrivals[-1] if workload.window - last <= 1 else 0)
    return replace(workload.select(kept), job_arrival=arrivals - start, window=float(end - start))


def _draw_nodes(machines: Ints, wanted: float, usual_pod: Floats) -> tuple[Ints, Ints, float]:
    """Nodes with `wanted` millicores in all, and the fraction of a machine that each one is."""
    totals = np.cumsum(np.resize(machines[0], MOST_NODES))
    if wanted > totals[-1]:
        raise UserError(f"that load needs more than {MOST_NODES:,} nodes: raise --load or lower --sample")
    count = max(int(np.abs(totals - wanted).argmin()) + 1, FEWEST_NODES)
    cut = 1.0
    if abs(wanted / totals[count - 1] - 1) > LOAD_TOLERANCE:
        count = max(int(np.searchsorted(totals, wanted)) + 1, FEWEST_NODES)
        cut = wanted / totals[count - 1]
    drawn = machines[:, np.arange(count) % machines.shape[1]]
    cut = min(max(cut, (usual_pod[:, None] / drawn).max(axis=0).min()), 1.0)
    cpu = np.ceil(np.round(drawn[0] * cut / 10, 6)) * 10
    return cpu.astype(np.int64), np.ceil(drawn[1] * cut).astype(np.int64), float(cut)


def _jobs_that_fit(workload: Workload, cpu: Ints, memory: Ints) -> Mask:
    fits = np.zeros(len(workload.task_job), bool)
    for node_cpu, node_memory in set(zip(cpu.tolist(), memory.tolist(), strict=True)):
        fits |= (workload.task_request <= node_cpu) & (workload.task_memory <= node_memory)
    return np.bincount(workload.task_job, ~fits) == 0
