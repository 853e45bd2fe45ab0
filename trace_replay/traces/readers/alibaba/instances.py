"""Pods' run times and demands: from batch_instance where it has them, else estimated from their task."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_replay.traces import tables
from trace_replay.traces.readers.alibaba.formats import (
    INSTANCES,
    LEAST_DEMAND,
    MILLICORES_PER_UNIT,
    TYPICAL_USE,
    timed_blocks,
)
from trace_replay.workload import Floats, Ints, offsets, ranges

_RUN = pa.schema([("task", pa.int32()), ("duration", pa.float64()), ("use", pa.float64())])


def pods(
    path: Path | None, tasks: pd.DataFrame, request: Ints, estimate: Floats, notes: list[str]
) -> tuple[Floats, Floats]:
    """Each pod's run time and demand. A task has `instance_num` pods, whatever rows there are for it."""
    width = tasks.instance_num.to_numpy(np.int64)
    left_out: Counter[str] = Counter()
    runs = _finished_runs(path, tasks, left_out) if path else _RUN.empty_table()
    found = np.bincount(runs["task"].to_numpy(), minlength=len(tasks))
    surplus = np.maximum(found - width, 0)
    left_out["their task has more of them than its instance_num"] += int(surplus.sum())

    # Each task's own runs, or else its estimate, are dealt round its pods.
    order = _shuffled_within_tasks(runs, found - surplus, surplus)
    durations = np.concatenate([tables.numbers(runs, "duration")[order], estimate])
    uses = np.concatenate([tables.numbers(runs, "use")[order], np.full(len(tasks), np.nan)])
    first = np.where(found > 0, offsets(found)[:-1], len(runs) + np.arange(len(tasks)))
    source = ranges(np.zeros_like(width), width)
    source %= np.repeat(np.maximum(found, 1), width)
    source += np.repeat(first, width)
    duration, demand = durations[source], uses[source] * MILLICORES_PER_UNIT
    unmeasured = ~(demand >= 0)
    demand[unmeasured] = np.repeat(request * TYPICAL_USE, width)[unmeasured]

    if path:
        notes.append(f"{path.name} gives the run times of {np.minimum(found, width).sum():,} pods.")
    notes += [f"Left out {count:,} instance rows: {reason}." for reason, count in left_out.items() if count]
    assumptions = {
        "have no instance row, and repeat other pods of their task": np.maximum(width - found, 0)[
            found > 0
        ].sum(),
        "have no instance row, and run as long as their task did once its parents had ended": (
            width[found == 0].sum()
        ),
        f"have no cpu_avg, and are assumed to use {TYPICAL_USE:.0%} of their request": unmeasured.sum(),
        "ran for less than the trace's one-second step, and get 1 s": (duration < 1).sum(),
        f"used next to no CPU, and get a demand of {LEAST_DEMAND:.0f}m": (demand < LEAST_DEMAND).sum(),
    }
    notes += [f"{count:,} pods {assumption}." for assumption, count in assumptions.items() if count]
    return np.maximum(duration, 1, out=duration), np.maximum(demand, LEAST_DEMAND, out=demand)


def _shuffled_within_tasks(runs: pa.Table, used: Ints, surplus: Ints) -> Ints:
    """An order that owes nothing to the file's: some copies list the quickest instances first."""
    task = key = runs["task"].to_numpy().astype(np.int64)
    for name in "duration", "use":  # one packed key sorts several times faster than three
        key = key << 20 | np.nan_to_num(tables.numbers(runs, name)).clip(0, 2**20 - 1).astype(np.int64)
    order = np.argsort(key, kind="stable")
    # Surplus rows draw last, or one of them would change the order in every later task.
    random = np.random.default_rng(0).random
    draws = np.insert(random(used.sum()), np.repeat(used.cumsum(), surplus), random(surplus.sum()))
    return order[np.argsort(task[order] + draws / 2)]


def _finished_runs(path: Path, tasks: pd.DataFrame, left_out: Counter[str]) -> pa.Table:
    """The one successful attempt of each instance of these tasks."""
    jobs, names = pa.array(tasks.job_name, pa.string()), pa.array(tasks.task_name, pa.string())
    keys = pc.binary_join_element_wise(jobs, names, "\n")
    parts, retried = [_RUN.empty_table()], []
    wanted = pc.unique(jobs)
    for block in tables.for_lookup(timed_blocks(path, INSTANCES), len(keys)):
        rows = block.filter(pc.is_in(block["job_name"], wanted))
        left_out["their jobs are not replayed"] += len(block) - len(rows)
        if not len(rows):
            continue
        task = pc.index_in(pc.binary_join_element_wise(rows["job_name"], rows["task_name"], "\n"), keys)
        start, end = tables.numbers(rows, "start_time"), tables.numbers(rows, "end_time")
        kept = np.ones(len(rows), bool)
        for reason, sound in {
            "batch_task lacks their task": task.is_valid().to_numpy(),
            "the attempt did not end as Terminated": pc.equal(
                pc.ascii_lower(rows["status"]), "terminated"
            ).to_numpy(),
            "they have no start_time or no end_time": (start >= 0) & (end >= start),
        }.items():
            left_out[reason] += int((kept & ~sound).sum())
            kept &= sound
        runs = pa.table([task, end - start, rows["cpu_avg"]], schema=_RUN)
        # To save memory, only an instance that may have several attempts keeps its name.
        has_name = pc.not_equal(rows["instance_name"], "").fill_null(False).to_numpy()
        named = has_name & (tables.numbers(rows, "total_seq_no") != 1)
        parts.append(runs.filter(kept & ~named))
        runs = runs.append_column("name", rows["instance_name"]).append_column("attempt", rows["seq_no"])
        retried.append(runs.filter(kept & named))
    if retried:
        attempts = pa.concat_tables(retried).to_pandas().sort_values("attempt", kind="stable")
        last = attempts.drop_duplicates(["task", "name"], keep="last")
        left_out["a later attempt of the same instance is used"] += len(attempts) - len(last)
        parts.append(pa.Table.from_pandas(last.sort_index(), _RUN, preserve_index=False))
    return pa.concat_tables(parts)
