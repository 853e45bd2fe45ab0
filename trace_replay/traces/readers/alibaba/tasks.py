"""Choosing the rows of batch_task that make up whole, replayable jobs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from allocator.errors import UserError
from trace_replay.traces import tables
from trace_replay.traces.readers.alibaba.formats import STATUSES, TASKS, timed_blocks
from trace_replay.traces.selection import Selection

MOST_TASKS = 3_000_000  # a day and a half of the whole cluster, and about 2 GB here
TOO_LARGE = "choose a window with --start and --duration, or a smaller --sample"
QUIET_END = 0.01  # of a window; if no job arrives in it, another pass finds whether the trace has ended
_STARTS = replace(TASKS, texts=("job_name",), wholes=("start_time", "end_time"), decimals=())


def select(path: Path, selection: Selection, notes: list[str]) -> tuple[pd.DataFrame, float, float]:
    """All rows of the selected jobs, with each job's `arrival`; and the window's ends.

    A job arrives with its first task. Its rows may lie anywhere, so a window takes two passes.
    """
    candidates = _jobs_near_window(path, selection) if selection.windowed else None
    parts, arrivals, total, kept, first, last = [], [], 0, 0, np.inf, -np.inf
    for rows in tables.for_lookup(timed_blocks(path, TASKS), len(candidates or ())):
        total += len(rows)
        starts = tables.numbers(rows, "start_time")
        first, last = (
            starts.min(where=starts >= 0, initial=first),
            starts.max(where=starts >= 0, initial=last),
        )
        if selection.duration is None:
            arrivals.append(_arrivals(rows))
        if candidates is not None:
            rows = rows.filter(pc.is_in(rows["job_name"], candidates))
        if selection.sample < 1:
            names = pc.unique(rows["job_name"])
            names = names.filter(selection.sampled(names.to_pylist()))
            rows = rows.filter(pc.is_in(rows["job_name"], names))
        parts.append(rows)
        if (kept := kept + len(rows)) > MOST_TASKS:
            raise UserError(f"{path}: more than {MOST_TASKS:,} tasks are selected; {TOO_LARGE}")
    if first > last:
        raise UserError(f"{path}: {'no task has a start_time' if total else 'the table has no rows'}")

    tasks = tables.gather(parts, TASKS).to_pandas()
    tasks["arrival"] = tasks.groupby("job_name").start_time.transform("min")
    if selection.duration is not None:
        closes = (first if selection.start is None else selection.start) + selection.duration
        if not (tasks.arrival >= closes - max(QUIET_END * selection.duration, 1)).any():
            arrivals = [_arrivals(rows) for rows in timed_blocks(path, _STARTS)]
    if arrivals:  # later times belong to the tasks of jobs that had arrived
        last = pc.max(_arrivals(pa.concat_tables(arrivals))["start_time"]).as_py()
    start, end = selection.window(first, last)
    tasks = tasks[~((tasks.arrival < start) | (tasks.arrival >= end))]
    notes.append(
        f"Alibaba cluster-trace-v2018, {path.name}: {total:,} rows; "
        f"arrivals in seconds {start:.0f}-{end:.0f}."
    )
    if selection.sample < 1:
        notes.append(selection.sample_note(tasks.job_name.nunique()))
    if tasks.empty:
        raise UserError(f"{path}: no job arrives between seconds {start:.0f} and {end:.0f}")
    if len(tasks) < total:
        notes.append(
            f"Left out {total - len(tasks):,} task rows: their jobs are outside the window or sample."
        )
    return tasks, start, end


def _arrivals(rows: pa.Table) -> pa.Table:
    rows = rows.filter(tables.numbers(rows, "start_time") >= 0)
    earliest = rows.group_by("job_name", use_threads=False).aggregate([("start_time", "min")])
    return earliest.rename_columns({"start_time_min": "start_time"})


def _jobs_near_window(path: Path, selection: Selection) -> pa.Array:
    """Jobs with a task that starts in the window."""
    parts, first, kept = [], np.inf, 0
    if selection.start is None:
        for rows in timed_blocks(path, _STARTS):
            starts = tables.numbers(rows, "start_time")
            first = starts.min(where=starts >= 0, initial=first)
    start = first if selection.start is None else selection.start
    for rows in timed_blocks(path, _STARTS):
        starts = tables.numbers(rows, "start_time")
        inside = (starts >= start) & (starts < start + (selection.duration or np.inf))
        names = pc.unique(rows["job_name"].filter(inside))
        parts.append(names.filter(selection.sampled(names.to_pylist())) if selection.sample < 1 else names)
        if (kept := kept + len(parts[-1])) > MOST_TASKS:
            raise UserError(f"{path}: more than {MOST_TASKS:,} tasks are selected; {TOO_LARGE}")
    return pc.unique(pa.chunked_array(parts, pa.string()))


def replayable(tasks: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The jobs whose every task ran to its end, in an order that does not depend on the file's."""
    tasks = tasks.assign(status=tasks.status.str.lower())
    tasks = tasks.sort_values(["arrival", "job_name", "task_name", "end_time", "status"], na_position="first")
    repeated = tasks.duplicated(["job_name", "task_name"], keep="last")
    if repeated.any():
        notes.append(
            f"Left out {repeated.sum():,} task rows that repeat a task; the one that ends last is used."
        )
    tasks = tasks[~repeated]
    for status in sorted(STATUSES - {"terminated"}):
        tasks = without_jobs(tasks, tasks.status == status, f"has the status {status.capitalize()}", notes)
    if (unknown := tasks.status != "terminated").any():
        example = tasks.status[unknown].iloc[0][:20]
        tasks = without_jobs(tasks, unknown, f"has an unknown status, such as {example!r}", notes)
    for reason, sound in {
        "has no task_name": tasks.task_name != "",
        "has no instance_num": tasks.instance_num > 0,
        "has no plan_cpu": tasks.plan_cpu > 0,
        "has no valid plan_mem": tasks.plan_mem.between(0, 100),
        "has no start_time": tasks.start_time >= 0,
        "has no end_time, or one before its start": tasks.end_time >= tasks.start_time,
    }.items():
        tasks = without_jobs(tasks, ~sound[tasks.index], reason, notes)
    return tasks


def without_jobs(tasks: pd.DataFrame, faulty: pd.Series, reason: str, notes: list[str]) -> pd.DataFrame:
    """A job goes whole: without one of its tasks, its completion time would mean nothing."""
    if not faulty.any():
        return tasks
    jobs = tasks.job_name[faulty].unique()
    gone = tasks.job_name.isin(jobs)
    notes.append(f"Left out {len(jobs):,} jobs ({gone.sum():,} task rows): a task {reason}.")
    return tasks[~gone]
