"""cpushare's own format, which `cpushare record` and people write: a row a pod, and a file of nodes."""

import re
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np
import pandas as pd

from allocator.errors import UserError
from trace_replay import memory
from trace_replay.traces import tables
from trace_replay.traces.readers import Reader
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables import cells, files
from trace_replay.traces.tables.cells import Cells
from trace_replay.traces.tables.layout import Format, plain
from trace_replay.workload import ANY_MEMORY, TERMS, Floats, Ints, Mask, Nodes, Trace, Workload

VERSION = 1
MOST_PODS, MOST_NODES, BYTES_PER_POD = 20_000_000, 50_000, 600
ASSUMED_CORES = 32
LEAD_SECONDS = 1.0  # for which the pods that were there before the first job are placed ahead of it
LONGEST_PAUSE = 1800  # seconds, within a job
LONGEST_LAG = 15  # seconds for a controller to start a job's next stage; Argo's looks every 10
LEAST_PACE = 0.25  # of its request, for a pod without measurements on a crowded cluster
SHORTEST_RUN = 0.001
_VERSION_MARK = re.compile(r"(?:cpushare.*?|^\W*#\W*(?:format\W?)?)(?:version|\bv)\W*(\d+)", re.IGNORECASE)


def _format(name: str, required: str, optional: str) -> Format:
    order = f"{required} {optional}"
    return Format(name, order, tuple(order.split()), (), optional=tuple(optional.split()), numbered=True)


PODS = _format(
    "a table of pods",
    "submitted finished cpu_request",
    "started pod job namespace memory_request cpu_used cpu_limit priority min_pods fixed kind",
)
NODES = _format("a table of nodes", "cpu", "node memory pods count")


class Kind(IntEnum):
    job = 0  # it ends when its work is done
    service = 1  # it runs until it is replaced
    daemon = 2  # every node has one
    pending = 3  # it never ran


def nodes_file(path: Path) -> Path:
    """Where `record` puts the nodes of a file of pods."""
    return path.with_name(f"{path.stem}.nodes.csv")


def read(path: Path, selection: Selection) -> Trace:
    _check_version(path)
    pods, namespaces = _parse(path)
    notes = [_contents(path, PODS, f"{len(pods):,} pods")]
    nodes = _nodes_beside(path, notes)
    pods["pace"] = _pace(pods, float(nodes.cpu.sum()), notes) if nodes else 1.0
    daemons = pods[pods.kind == Kind.daemon]
    pods, window = _in_window(path, _assume(pods[pods.kind != Kind.daemon], notes), selection, notes)
    workload = selection.take_sample(_workload(pods, window, namespaces, notes))
    if not workload.job_timed.any():
        raise UserError(f"{path}: no job in the sample finishes; raise --sample")
    trace = _with_daemons(_on_machines(workload, nodes, path), daemons)
    return trace if selection.sample == 1 else replace(trace, is_cluster=False)


def _contents(path: Path, table: Format, rows: str) -> str:
    """A misspelt column would otherwise count as a missing one, without a word."""
    others = ", ".join(repr(name[:40]) for name in tables.other_columns(path, table)[:10])
    return f"{path.name}: {rows}." + f" Columns that are not read: {others}." * bool(others)


def _check_version(path: Path) -> None:
    for line in tables.first_lines(path):
        if "cpurequest" in plain(line):
            return
        if (mark := _VERSION_MARK.search(line)) and int(mark[1]) > VERSION:
            raise UserError(f"{path} has format version {mark[1]}, and this cpushare reads only {VERSION}")


def _cells(path: Path, table: Format, most: int) -> Cells:
    parts, rows = [], 0
    for part in tables.blocks(path, table):
        parts.append(part)
        if (rows := rows + len(part)) > most:
            raise UserError(f"{path} has over {most:,} rows, which is the most: split it")
        memory.require(rows, BYTES_PER_POD)
    if not rows:
        raise UserError(f"{path} has a header and no rows")
    return Cells(path, tables.gather(parts, table))


def _kind(cell: str) -> int:
    if cell.lower() not in Kind.__members__:
        raise ValueError(f"write one of {', '.join(Kind.__members__)}, or leave it blank")
    return Kind[cell.lower()]


def _parse(path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    table = _cells(path, PODS, MOST_PODS)
    submitted, started, finished = table.times("submitted", "started", "finished")
    request, used, limit = (
        table.numbers(f"cpu_{name}", cells.millicores) for name in ("request", "used", "limit")
    )
    table.refuse(np.isnan(submitted), "submitted is blank")
    table.refuse(np.isnan(request), "cpu_request is blank; write 0 for a pod that requests none")
    table.refuse(started < submitted, "started is before submitted")
    table.refuse(finished < started, "finished is before started")
    table.refuse(finished < submitted, "finished is before submitted")
    table.refuse((limit > 0) & (limit < request), "cpu_limit is below cpu_request")
    min_pods = table.numbers("min_pods", cells.whole)
    table.refuse(min_pods < 0, "min_pods is below 0")

    (job, jobs), (pod, names) = (
        table.labels("job", lambda name: "" if name in tables.BLANKS else name),
        table.names("pod"),
    )
    namespace, namespaces = table.labels("namespace", lambda name: name.lower() or "default")
    alone = np.array([not name for name in jobs])[job]
    labels = np.where(alone, np.array(names, object)[pod], np.array(jobs, object)[job])
    pods = pd.DataFrame(
        {
            "submitted": submitted,
            "started": started,
            "finished": finished,
            "request": request,
            "used": used,
            "limit": np.nan_to_num(limit),
            "memory": table.numbers("memory_request", cells.mebibytes),
            "priority": np.nan_to_num(table.numbers("priority", cells.whole)),
            "min_pods": np.fmax(min_pods, 1),
            "fixed": table.numbers("fixed", cells.flag) == 1,
            "kind": table.numbers("kind", _kind),
            "namespace": namespace,
            "job": np.where(alone, np.arange(len(job)) - len(job), job * len(namespaces) + namespace),
            "name": pd.Series(labels, dtype=object),
            "alone": alone,
        }
    )
    return pods, tuple(namespaces) if any(table.names("namespace")[1]) else ()


def _pace(pods: pd.DataFrame, capacity: float, notes: list[str]) -> pd.Series:
    """The part of its demand that each pod got. Requests may have exceeded a recorded cluster's cores."""
    ran = pods[(pods.kind == Kind.job) & (pods.finished > pods.started)]
    times, places = np.unique(np.concatenate([ran.started, ran.finished]), return_inverse=True)
    start, end = np.split(places, 2)

    def level(of_pods: pd.Series) -> Floats:
        return np.cumsum(np.bincount(start, of_pods, len(times)) - np.bincount(end, of_pods, len(times)))[:-1]

    blank = ran.used.isna()
    asked, left = level(ran.request * blank), capacity - level(ran.used.fillna(0))
    part = np.where(level(ran.request) > capacity, left / np.maximum(asked, 1), 1).clip(LEAST_PACE, 1)
    lost = np.append(0, np.cumsum((1 - part) * np.diff(times)))
    pace = (1 - (lost[end] - lost[start]) / (ran.finished - ran.started))[blank & (lost[end] > lost[start])]
    if len(pace):
        notes.append(
            f"{len(pace):,} pods have no `cpu_used` and ran while requests exceeded the nodes' cores: "
            "they got their part of what the measured pods left, and with more they end sooner."
        )
    return pace.reindex(pods.index, fill_value=1.0)


def _assume(pods: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Fill in what the rows leave open, and say so."""

    def note(rows: "Mask | pd.Series", text: str) -> None:
        if count := int(rows.sum()):
            notes.append(f"{count:,} of {len(rows):,} pods {text}.")

    note(pods.kind == Kind.pending, "are left out: they never ran, so their run time is unknown")
    pods = pods[pods.kind != Kind.pending]
    unfinished, end = pods.finished.isna(), pods[["submitted", "started", "finished"]].max().max()
    cut = unfinished & (pods.kind == Kind.job)
    began = pods.started.fillna(pods.submitted)
    duration = (pods.finished.mask(cut, end) - began).clip(lower=SHORTEST_RUN).fillna(np.inf)
    pods = pods.assign(job=_runs(pods, notes))
    untimed = (unfinished | (pods.kind == Kind.service)).groupby(pods.job).transform("any")
    demand = pods.used.fillna(pods.request).clip(lower=1)
    throttled = (pods.limit > 0) & (demand > pods.limit)
    capped = demand.mask(throttled, pods.limit)

    note(pods.started.isna() & ~unfinished, "have no `started`: their run time counts from `submitted`")
    note(unfinished & ~cut, "have no `finished`: they keep their room to the end of the replay")
    note(cut, "were still at work when the file ends, and run as long as they had by then")
    note(untimed, "belong to services or unfinished jobs, which take room but have no completion time")
    note(pods.used.isna(), "have no `cpu_used`: they use all that they request")
    note(
        pods.used > 100 * pods.request.clip(lower=100),
        "use over 100 times their request: a bare number counts cores",
    )
    if duration.median() < 0.1:
        note(duration < 0.1, "run for under 0.1 s: a time that is a bare number counts seconds")
    note(throttled, "use more than their `cpu_limit`, and take longer for being held to it")
    note(pods.request == 0, "request no CPU, and count as fixed at 1m")
    note(pods.fixed, "are fixed: no policy changes their request")
    note(pods.memory.isna(), "have no `memory_request`, and take no memory")
    note((pods.memory > 0) & (pods.memory < 1), "request under 1Mi of memory: a bare number counts bytes")
    note(pods.alone, "have no `job`, and are each a job of their own")
    if pods.priority.nunique() > 1:
        notes.append("A higher priority goes first, and preempts nobody.")
    return pods.assign(
        duration=duration * pods.pace * demand / capped,
        demand=capped,
        untimed=untimed,
        fixed=pods.fixed | (pods.request == 0),
        request=pods.request.clip(lower=1),
        memory=np.ceil(pods.memory.fillna(0)),
        arrival=pods.submitted.groupby(pods.job).transform("min"),
    )


def _runs(pods: pd.DataFrame, notes: list[str]) -> pd.Series:
    """A number for each job, where a name that comes again, as `nightly` does, begins another."""
    pods = pods.sort_values(["job", "submitted"])
    busy_until = pods.finished.fillna(np.inf).groupby(pods.job).cummax().shift()
    is_new = pods.job != pods.job.shift()
    is_again = ~is_new & (pods.submitted > busy_until + LONGEST_PAUSE)
    if again := int(is_again.sum()):
        notes.append(
            f"{again:,} times a job's name returns after over {LONGEST_PAUSE // 60} minutes "
            "without a pod, and begins a new job."
        )
    return (is_new | is_again).cumsum()


def _in_window(
    path: Path, pods: pd.DataFrame, selection: Selection, notes: list[str]
) -> tuple[pd.DataFrame, float]:
    """With times from the window's opening. It follows the timed jobs, as a service may be years old."""
    arrivals = pods.arrival[~pods.untimed]
    if arrivals.empty:
        raise UserError(
            f"{path}: no job finishes, so there is no completion time to compare; record for longer"
        )
    start, end = selection.window(arrivals.min(), arrivals.max())
    if not selection.duration:
        end = max(end, pods.submitted[~pods.untimed].max() + 1)
    early = pods.untimed & (pods.submitted <= start)
    elapsed = (start - pods.started.fillna(pods.submitted)).clip(lower=0).where(early, 0)
    inside = pods.arrival.between(start, end, inclusive="left") & ~pods.untimed
    if not inside.any():
        raise UserError(f"{path}: no job that finishes arrives between seconds {start:.0f} and {end:.0f}")
    inside |= pods.untimed & (pods.duration > elapsed) & ((pods.submitted < end) | (not selection.duration))
    if not inside.all():
        notes.append(
            f"Left out {(~inside).sum():,} pods: they lie outside the window of the jobs that finish."
        )
    lead = LEAD_SECONDS * (early & inside).any()
    submitted = (pods.submitted - start + lead).mask(early, 0).round(6)
    pods = pods.assign(
        submitted=submitted,
        finished=(pods.finished - start + lead).round(6),
        duration=(pods.duration - elapsed).round(6),
    )[inside]
    pods = pods.assign(arrival=pods.submitted.groupby(pods.job).transform("min"))
    return pods, float(end - start + lead)


def _workload(pods: pd.DataFrame, window: float, namespaces: tuple[str, ...], notes: list[str]) -> Workload:
    """A task is the pods of a job that are submitted together and alike."""
    members = (pods.min_pods > 1).groupby(pods.job).transform("sum").clip(lower=1)
    if short := int((pods.min_pods > members).sum()):
        notes.append(f"{short:,} pods have a `min_pods` above their gang's pods, and wait for all of those.")
    pods = pods.assign(min_pods=np.minimum(pods.min_pods, members))
    alike = ["arrival", "job", "submitted", "request", "memory", "limit", "priority", "min_pods", "fixed"]
    pods = pods.iloc[np.lexsort([pods[name].to_numpy() for name in reversed(alike)])]
    first = np.flatnonzero(~pods.duplicated(alike))
    tasks = pods.iloc[first]
    opens_job = ~tasks.job.duplicated().to_numpy()
    jobs = tasks[opens_job]

    terms = np.zeros(len(tasks), TERMS)
    terms["delay"] = tasks.submitted - tasks.arrival
    parent, child, lag = _stages(tasks, np.maximum.reduceat(pods.finished.to_numpy(), first))
    terms["delay"][child] = lag
    if followers := np.diff(first, append=len(pods))[child].sum():
        notes.append(
            f"{followers:,} pods were submitted within {LONGEST_LAG} s after others of their job had ended, "
            "and wait for those."
        )
    notes.append(
        f"{'Other pods' if followers else 'Pods'} are submitted at the file's times. All use CPU evenly."
    )
    for name in "namespace", "priority", "limit", "fixed", "untimed":
        terms[name] = tasks[name]
    return Workload(
        job_name=[name or f"row-{row + 1}" for row, name in zip(jobs.index, jobs.name, strict=True)],
        job_arrival=jobs.arrival.to_numpy(copy=True),
        task_job=np.cumsum(opens_job) - 1,
        task_request=tasks.request.to_numpy(np.int64),
        task_memory=tasks.memory.to_numpy(np.int64),
        task_pods=np.append(first, len(pods)),
        edge_parent=parent,
        edge_child=child,
        pod_duration=pods.duration.to_numpy(copy=True),
        pod_demand=pods.demand.to_numpy(copy=True),
        window=window,
        notes=notes,
        namespaces=namespaces,
        task_terms=terms,
        task_min_pods=tasks.min_pods.to_numpy(np.int64),
    )


def _stages(tasks: pd.DataFrame, ends: Floats) -> tuple[Ints, Ints, Floats]:
    """Parents, children and their lags. Without them, the recorded cluster's waits are in every replay."""
    rows = tasks[["job", "submitted"]].assign(task=np.arange(len(tasks)), end=ends)
    rows = rows[(tasks.kind == Kind.job) & ~tasks.untimed]
    pairs = pd.merge_asof(
        rows.sort_values("submitted"),
        rows.sort_values(["end", "submitted"], ascending=[True, False]),
        left_on="submitted",
        right_on="end",
        by="job",
        suffixes=("", "_parent"),
        tolerance=float(LONGEST_LAG),
    )
    pairs = pairs[pairs.submitted_parent < pairs.submitted]
    return (
        pairs.task_parent.to_numpy(np.int64),
        pairs.task.to_numpy(np.int64),
        (pairs.submitted - pairs.end_parent).to_numpy(),
    )


def _nodes_beside(path: Path, notes: list[str]) -> Nodes | None:
    """With 0 for a pod limit that is not given."""
    beside = {files.stem(other) for other in path.parent.iterdir()}
    wanted = [*(f"{files.stem(path)}{joint}nodes" for joint in ".-_"), "nodes"]
    found = next((files.find(path.parent, name) for name in wanted if name in beside), None)
    if found is None:
        return None
    table = _cells(found, NODES, MOST_NODES)
    cpu_each, memory_each = table.numbers("cpu", cells.millicores), table.numbers("memory", cells.mebibytes)
    slots, count = (
        table.numbers("pods", cells.whole),
        np.nan_to_num(table.numbers("count", cells.whole), nan=1),
    )
    node, names = table.names("node")
    table.refuse(
        np.array([name.lower() == "total" for name in names])[node], "a total is no node; delete the row"
    )
    table.refuse(~(cpu_each > 0), "cpu must be above 0")
    table.refuse(memory_each < 1, "memory is under 1Mi, as a bare number counts bytes; write 64Gi, say")
    table.refuse((slots < 1) | (count < 1), "pods and count must be at least 1")
    table.refuse(np.cumsum(count) > MOST_NODES, f"that makes over {MOST_NODES:,} nodes, which is the most")

    notes.append(_contents(found, NODES, f"{count.sum():,.0f} nodes"))

    def each(values: np.ndarray, blank: int) -> Ints:
        return np.repeat(np.nan_to_num(values, nan=blank), count.astype(np.int64)).astype(np.int64)

    return Nodes(each(cpu_each, 0), each(memory_each, ANY_MEMORY), each(slots, 0))


def _on_machines(workload: Workload, nodes: Nodes | None, path: Path) -> Trace:
    if nodes:
        return Trace(workload, nodes.cpu, nodes.memory, nodes.pods, is_cluster=True)
    cpu = max(ASSUMED_CORES * 1000, int(workload.task_request.max()))
    return Trace(
        workload, np.array([cpu]), np.array([ANY_MEMORY]), assumed=f"There is no {nodes_file(path).name}"
    )


def _with_daemons(trace: Trace, daemons: pd.DataFrame) -> Trace:
    """Their pods come and go with the nodes, so each takes its room from every node, however many."""
    if daemons.empty:
        return trace
    times = pd.concat([daemons.finished.fillna(np.inf), daemons.submitted], ignore_index=True)
    changes = pd.DataFrame({"job": np.tile(daemons.job, 2), "change": np.repeat([-1, 1], len(daemons))})
    changes = changes.iloc[np.argsort(times, kind="stable")]
    at_once = changes.groupby("job").change.cumsum().groupby(changes.job).max()
    part = (at_once / (len(trace.machine_cpu) if trace.is_cluster else at_once.max())).clip(upper=1)
    sizes = daemons.assign(pods=1).fillna({"memory": 0}).groupby("job")[["request", "memory", "pods"]].mean()
    cpu, mebibytes, pods = (round(total) for total in part @ sizes)
    note = (
        f"The {len(daemons):,} pods of DaemonSets are not replayed. They take {cpu:,}m of CPU, "
        f"{mebibytes:,}Mi and {pods:,} of the pod limit from every node; the sizes below are what is left."
    )
    return replace(trace, workload=trace.workload.noting(note), daemons=(cpu, mebibytes, pods))


def _is_table(path: Path) -> bool:
    """By any two of its columns, so that a header which lacks one is told so."""
    words = ("submitted", "finished", "cpurequest")
    return any(sum(word in plain(line) for word in words) > 1 for line in tables.first_lines(path))


READER = Reader(
    "pods.csv", lambda folder: next(filter(_is_table, folder.glob("pods.csv")), None), _is_table, read
)
