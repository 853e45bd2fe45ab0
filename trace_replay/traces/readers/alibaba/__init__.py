"""Alibaba's cluster-trace-v2018 as a workload: a pod for each instance."""

from pathlib import Path

import numpy as np
import pandas as pd

from allocator.errors import UserError
from trace_replay import memory
from trace_replay.traces import tables
from trace_replay.traces.readers import Reader
from trace_replay.traces.readers.alibaba import dag, instances
from trace_replay.traces.readers.alibaba.formats import (
    MACHINE_CPU,
    MACHINE_MEMORY,
    MACHINES,
    MILLICORES_PER_UNIT,
)
from trace_replay.traces.readers.alibaba.tasks import TaskTable, job_numbers
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables import files
from trace_replay.workload import Ints, Trace, Workload, offsets

MOST_PODS = 50_000_000  # about 3 GB here, and 6 with batch_instance
BYTES_PER_POD = 40  # at the least, while they are made


def read(path: Path, selection: Selection) -> Trace:
    notes: list[str] = []
    machine_notes: list[str] = []
    machine_cpu, machine_memory = machines(_beside(path, "machine_meta"), machine_notes)
    table = TaskTable(
        path, machine_cpu.max() / MILLICORES_PER_UNIT, 100 * machine_memory.max() / MACHINE_MEMORY
    )
    tasks, _, start, end = table.select(selection, notes)
    if (pods := tasks.instance_num.sum()) > MOST_PODS:
        raise UserError(
            f"{path}: {pods:,.0f} pods are selected, and {MOST_PODS:,} is the most; {memory.ADVICE}"
        )
    memory.require(pods, BYTES_PER_POD)
    edges = _edges(tasks, notes)

    # A task is registered before it can run, so its own span includes the wait for its parents.
    began, ended = tasks.start_time.to_numpy(copy=True), tasks.end_time.to_numpy()
    np.maximum.at(began, edges.child, ended[edges.parent])
    request = np.maximum(np.rint(tasks.plan_cpu.to_numpy() * MILLICORES_PER_UNIT), 1).astype(np.int64)
    duration, demand = instances.pods(_beside(path, "batch_instance"), tasks, request, ended - began, notes)

    jobs = tasks.drop_duplicates("job_name")
    workload = Workload(
        job_name=jobs.job_name.tolist(),
        job_arrival=jobs.arrival.to_numpy() - start,
        task_job=job_numbers(tasks),
        task_request=request,
        task_memory=_mebibytes(tasks.plan_mem),
        task_pods=offsets(tasks.instance_num.to_numpy(np.int64)),
        edge_parent=edges.parent,
        edge_child=edges.child,
        pod_duration=duration,
        pod_demand=demand,
        window=float(end - start),
        notes=notes + machine_notes,
    )
    return Trace(workload, machine_cpu, machine_memory)


def _beside(main: Path, name: str) -> Path | None:
    """The table that goes with a batch_task: batch_task_day2 takes batch_instance_day2 if there is one."""
    own, found = files.stem(main), {files.stem(path) for path in main.parent.iterdir()}
    if (twin := own.replace("batch_task", name)) != own and twin in found:
        return files.find(main.parent, twin)
    return files.find(main.parent, name) if name in found or own == "batch_task" else None


def _mebibytes(percent: pd.Series) -> Ints:
    return np.rint(percent.to_numpy() * MACHINE_MEMORY / 100).astype(np.int64)


def _edges(tasks: pd.DataFrame, notes: list[str]) -> dag.Edges:
    edges = dag.edges(job_numbers(tasks), tasks.task_name)
    if count := edges.cut_short.sum():
        notes.append(
            f"{count:,} tasks have names cut at 50 characters, and wait only for the parents that remain."
        )
    if count := edges.orphaned.sum():
        notes.append(f"{count:,} tasks name a parent that the table lacks, and do not wait for it.")
    return edges


def machines(path: Path | None, notes: list[str]) -> tuple[Ints, Ints]:
    notes.append(f"The trace gives memory as a percentage; 100% is taken to be {MACHINE_MEMORY:,} MiB.")
    if path is None:
        notes.append(
            f"There is no machine_meta, so machines are assumed to have {MACHINE_CPU // 1000} cores."
        )
        return np.array([MACHINE_CPU]), np.array([MACHINE_MEMORY])
    events = tables.read(path, MACHINES).to_pandas()
    sound = events[(events.cpu_num > 0) & (events.mem_size > 0) & (events.mem_size <= 100)]
    if sound.empty:
        raise UserError(f"{path}: no machine has both a cpu_num and a mem_size from 1 to 100")
    if len(sound) < len(events):
        notes.append(f"Left out {len(events) - len(sound):,} machine rows: no valid cpu_num or mem_size.")
    latest = sound.sort_values(["machine_id", "time_stamp"]).drop_duplicates("machine_id", keep="last")
    return latest.cpu_num.to_numpy(np.int64) * 1000, _mebibytes(latest.mem_size)


READER = Reader(
    "batch_task",
    lambda folder: files.find(folder, "batch_task"),
    lambda path: "batch_task" in files.stem(path),
    read,
)
