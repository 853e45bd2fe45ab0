"""Choosing the rows of batch_task that make up whole, replayable jobs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from allocator.errors import UserError
from trace_replay import memory
from trace_replay.traces import tables
from trace_replay.traces.readers.alibaba import dag
from trace_replay.traces.readers.alibaba.formats import STATUSES, TASKS, timed_blocks
from trace_replay.traces.selection import Selection
from trace_replay.workload import Ints, earliest_starts

MOST_TASKS = 3_000_000  # a day and a half of the whole cluster, and about 2 GB here
QUIET_END = 0.01  # of a window; if no job arrives in it, more passes find whether the trace ends there
OUTER_ROWS = 2000  # of the earliest and of the latest, among whose jobs the trace's ends are sought first
MOST_CLASHES = 0.02  # of the rows; above it, the names cannot be those of jobs and tasks
_STARTS = replace(TASKS, texts=("job_name",), wholes=("start_time", "end_time"), decimals=())
_SIZES = ["instance_num", "plan_cpu", "plan_mem"]


class Selected(NamedTuple):
    tasks: pd.DataFrame  # of the jobs that can be replayed, with each job's `arrival`
    job_names: pd.Series  # of the others too
    start: float
    end: float


class _Survey(NamedTuple):
    span: tuple[float, float]  # the first and the last arrival in the whole table
    tasks: pd.DataFrame  # of the outer jobs and the sample's
    total: int


@dataclass(frozen=True)
class TaskTable:
    """A job arrives with its first task. Its rows may lie anywhere, so choosing jobs takes several passes.

    Only jobs that can be replayed set the window's ends: the window sizes the cluster.
    """

    path: Path
    largest_cpu: float = np.inf  # of any machine, as plan_cpu
    largest_memory: float = 100

    def select(self, selection: Selection, notes: list[str]) -> Selected:
        reasons: list[str] = []
        given = selection.start is not None and selection.duration is not None
        whole = not selection.windowed and selection.sample == 1
        if whole:
            (start, end), (tasks, total) = (0.0, np.inf), self._rows_of(None)
        elif selection.windowed:
            start, end = selection.window(*(0, np.inf) if given else self._survey().span)
            tasks, total = self._rows_of(self._jobs_near(start, end, selection))
            tasks = tasks[tasks.arrival.between(start, end, inclusive="left")]
        else:
            span, tasks, total = self._survey(selection)
            start, end = selection.window(*span)
            tasks = tasks[selection.sampled(tasks.job_name.unique())[job_numbers(tasks)]]
        kept, quiet = self._replayable(tasks, reasons), max(QUIET_END * (end - start), 1)
        if whole:
            start, end = selection.window(*self._ends(kept, reasons))
        elif given and not (kept.arrival.min() < start + quiet and kept.arrival.max() >= end - quiet):
            start, end = selection.window(*self._survey().span)
        notes.append(
            f"Alibaba cluster-trace-v2018, {self.path.name}: {total:,} rows; "
            f"arrivals in seconds {start:.0f}-{end:.0f}."
        )
        if selection.sample < 1:
            notes.append(selection.sample_note(tasks.job_name.nunique()))
        if tasks.empty:
            raise UserError(f"{self.path}: no job arrives between seconds {start:.0f} and {end:.0f}")
        if len(tasks) < total:
            notes.append(
                f"Left out {total - len(tasks):,} task rows: their jobs are outside the window or sample."
            )
        notes += reasons
        self._ends(kept, reasons)
        return Selected(kept, tasks.job_name, start, end)

    def _survey(self, sample: Selection | None = None) -> _Survey:
        """Find the table's ends without holding all of it. A sample is read in the same pass."""
        count = OUTER_ROWS
        while True:
            outer = tables.gather([], _STARTS)
            for block in timed_blocks(self.path, _STARTS):
                outer = pa.concat_tables([outer, block])
                starts = tables.numbers(outer, "start_time")
                early, late = _thresholds(starts[starts >= 0], count)
                outer = outer.filter((starts <= early) | (starts >= late))
            jobs = pc.unique(outer["job_name"]) if early < late else None
            reasons: list[str] = []
            tasks, total = self._rows_of(jobs, sample)
            kept = self._replayable(
                tasks if jobs is None else tasks[tasks.job_name.isin(jobs.to_pylist())], reasons
            )
            if jobs is None or (kept.arrival.min() <= early and kept.arrival.max() >= late):
                return _Survey(self._ends(kept, reasons), tasks, total)
            count *= 16

    def _ends(self, kept: pd.DataFrame, reasons: list[str]) -> tuple[float, float]:
        if kept.empty:
            cause = f"no job can be replayed. {' '.join(reasons)}" if reasons else "the table has no rows"
            raise UserError(f"{self.path}: {cause}")
        return kept.arrival.min(), kept.arrival.max()

    def _jobs_near(self, start: float, end: float, selection: Selection) -> pa.Array:
        """Jobs with a task that starts in the window."""
        parts = []
        for rows in timed_blocks(self.path, _STARTS):
            starts = tables.numbers(rows, "start_time")
            parts.append(_sampled(rows["job_name"].filter((starts >= start) & (starts < end)), selection))
            self._check_size(parts)
        return pc.unique(pa.chunked_array(parts, pa.string()))

    def _rows_of(self, jobs: pa.Array | None, sample: Selection | None = None) -> tuple[pd.DataFrame, int]:
        """The rows of these jobs and of the sample's, or with None of all; and how many the table has."""
        parts, total = [], 0
        for rows in tables.for_lookup(timed_blocks(self.path, TASKS), len(jobs or ())):
            total += len(rows)
            if jobs is not None:
                wanted = pa.concat_arrays([jobs, _sampled(rows["job_name"], sample)]) if sample else jobs
                rows = rows.filter(pc.is_in(rows["job_name"], wanted))
            parts.append(rows)
            self._check_size(parts)
        tasks = tables.gather(parts, TASKS).to_pandas()
        tasks["status"] = tasks.status.str.lower()
        tasks["repeated"] = self._repeated(tasks)
        tasks["arrival"] = tasks.start_time.mask(tasks.repeated).groupby(tasks.job_name).transform("min")
        return tasks, total

    def _check_size(self, parts: list) -> None:
        if sum(map(len, parts)) > MOST_TASKS:
            raise UserError(f"{self.path}: more than {MOST_TASKS:,} tasks are selected; {memory.ADVICE}")

    def _repeated(self, tasks: pd.DataFrame) -> pd.Series:
        """Of several rows for one task, all but the one that ends last."""
        names = ["job_name", "task_name"]
        twins = tasks[tasks.duplicated(names, keep=False)]
        sized = twins.dropna(subset=_SIZES).drop_duplicates(names + _SIZES)
        if len(clashes := sized[sized.duplicated(names)]) > max(1, MOST_CLASHES * len(tasks)):
            job, task = clashes[names].iloc[0]
            raise UserError(
                f"{self.path}: {len(clashes):,} rows have another's job_name and task_name but not its size, "
                f"such as {job[:50]!r} and {task[:50]!r}; give each job a job_name of its own"
            )
        twins = twins.sort_values(["end_time", "status", "start_time", *_SIZES], na_position="first")
        return twins.duplicated(names, keep="last").reindex(tasks.index, fill_value=False)

    def _replayable(self, tasks: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
        """The jobs whose every task ran to its end, in an order that does not depend on the file's."""
        if count := tasks.repeated.sum():
            notes.append(f"Left out {count:,} task rows that repeat a task; the one that ends last is used.")
        tasks = tasks[~tasks.repeated].sort_values(["arrival", "job_name", "task_name"], na_position="first")
        for status in sorted(STATUSES - {"terminated"}):
            tasks = _without_jobs(
                tasks, tasks.status == status, f"has the status {status.capitalize()}", notes
            )
        if (unknown := tasks.status != "terminated").any():
            example = tasks.status[unknown].iloc[0][:20]
            tasks = _without_jobs(tasks, unknown, f"has an unknown status, such as {example!r}", notes)
        for reason, sound in {
            "has no task_name": tasks.task_name != "",
            "has no instance_num": tasks.instance_num > 0,
            "has no plan_cpu": tasks.plan_cpu > 0,
            "has no valid plan_mem": tasks.plan_mem.between(0, 100),
            "has no start_time": tasks.start_time >= 0,
            "has no end_time, or one before its start": tasks.end_time >= tasks.start_time,
            "is larger than any machine": (tasks.plan_cpu <= self.largest_cpu)
            & (tasks.plan_mem <= self.largest_memory),
        }.items():
            tasks = _without_jobs(tasks, ~sound[tasks.index], reason, notes)
        edges = dag.edges(job_numbers(tasks), tasks.task_name)
        stuck = np.isinf(earliest_starts(np.zeros(len(tasks)), edges.parent, edges.child))
        return _without_jobs(tasks, pd.Series(stuck, tasks.index), "waits for itself", notes)


def job_numbers(tasks: pd.DataFrame) -> Ints:
    return pd.factorize(tasks.job_name)[0].astype(np.int64)


def _sampled(jobs: pa.ChunkedArray, selection: Selection) -> pa.Array:
    names = pc.unique(jobs)
    return names.filter(selection.sampled(names.to_pylist())) if selection.sample < 1 else names


def _thresholds(values: np.ndarray, count: int) -> tuple[float, float]:
    """The `count`th smallest and largest value; or, if the two sets overlap, bounds that let all through."""
    if len(values) < 2 * count:
        return np.inf, -np.inf
    ordered = np.partition(values, [count - 1, -count])
    return ordered[count - 1], ordered[-count]


def _without_jobs(tasks: pd.DataFrame, faulty: pd.Series, reason: str, notes: list[str]) -> pd.DataFrame:
    """A job goes whole: without one of its tasks, its completion time would mean nothing."""
    if not faulty.any():
        return tasks
    jobs = tasks.job_name[faulty].unique()
    gone = tasks.job_name.isin(jobs)
    notes.append(f"Left out {len(jobs):,} jobs ({gone.sum():,} task rows): a task {reason}.")
    return tasks[~gone]
