"""Time and memory of the trace readers, on generated tables as large as the official ones."""

import multiprocessing
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.memory import peak_bytes
from trace_replay import traces
from trace_replay.traces import synthetic
from trace_replay.traces.formats import INSTANCES, MACHINE_MEMORY, MILLICORES_PER_UNIT, TASKS
from trace_replay.workload import Workload

PERIOD = 1800  # the tables repeat one half hour, under new job names
PODS_PER_PERIOD = 1_400_000
WINDOW = traces.Selection(start=2 * PERIOD, duration=PERIOD)


def run(task_rows: int) -> Iterator[str]:
    """The lines of a Markdown table. Each row is measured in a process of its own."""
    workload = synthetic.generate(pods=PODS_PER_PERIOD).workload
    tasks, instances = _one_period(workload)
    yield "| Reading half an hour from | Rows | MB | Reader | Seconds | Peak MB |"
    yield "| --- | --- | --- | --- | --- | --- |"
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        table, archive = Path(scratch, "batch_task.csv"), Path(scratch, "batch_task.tar.gz")
        for rows in task_rows // 10, task_rows:
            written = _write(table, tasks, max(round(rows / len(tasks)), 2))
            yield _row("cpushare", _read, table, table, written)
            yield _row("pandas, selecting only", _select_with_pandas, table, table, written)
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            tar.add(table, table.name)
        yield _row("cpushare", _read, archive, archive, written)

        _write(table, tasks, 20)
        for periods in 2, 20:
            runs = Path(scratch, "batch_instance.csv")
            yield _row("cpushare", _read, table, runs, _write(runs, instances, periods))


def _row(reader: str, read: Callable[[Path], int], path: Path, subject: Path, rows: int) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, peak = process.submit(_measure, read, path).result()
    size = subject.stat().st_size / 1e6
    return f"| {subject.name} | {rows:,} | {size:,.0f} | {reader} | {seconds:.1f} | {peak / 1e6:,.0f} |"


def _measure(read: Callable[[Path], int], path: Path) -> tuple[float, int]:
    began = time.perf_counter()
    if not read(path):
        raise RuntimeError(f"{read.__name__} found no task in {path}")
    return time.perf_counter() - began, peak_bytes(os.getpid())


def _read(path: Path) -> int:
    return len(traces.read(path, WINDOW).workload.task_job)


def _select_with_pandas(path: Path) -> int:
    """What a notebook would do, with pandas' quickest engine."""
    tasks = pd.read_csv(path, names=TASKS.columns, engine="pyarrow", dtype_backend="pyarrow")
    arrival = tasks.groupby("job_name", sort=False).start_time.transform("min")
    return len(tasks[arrival.between(2 * PERIOD, 3 * PERIOD, inclusive="left")])


def _one_period(workload: Workload) -> tuple[pa.Table, pa.Table]:
    number = np.arange(len(workload.task_job)) - np.searchsorted(workload.task_job, workload.task_job) + 1
    names = [f"M{each}" for each in number]
    for parent, child in zip(workload.edge_parent[::-1], workload.edge_child[::-1], strict=True):
        names[child] += f"_{number[parent]}"
    start = (workload.job_arrival * (PERIOD - 1) / workload.window).astype(np.int64)[workload.task_job]
    duration = workload.pod_duration.astype(np.int64)
    tasks = pd.DataFrame({"task_name": names, "job_name": workload.task_job, "start_time": start})
    tasks = tasks.assign(task_type=1, status="Terminated")
    runs = tasks.loc[tasks.index.repeat(workload.task_width)].reset_index(drop=True)
    tasks = tasks.assign(
        instance_num=workload.task_width,
        end_time=start + np.maximum.reduceat(duration, workload.task_pods[:-1]),
        plan_cpu=workload.task_request // MILLICORES_PER_UNIT,
        plan_mem=(workload.task_memory * 100 / MACHINE_MEMORY).round(2),
    )
    use = (workload.pod_demand // MILLICORES_PER_UNIT).astype(np.int64)
    runs = runs.assign(
        instance_name="ins_" + (runs.index + 10**8).astype(str), end_time=runs.start_time + duration
    )
    runs = runs.assign(machine_id="m_1234", seq_no=1, total_seq_no=1, cpu_avg=use, cpu_max=2 * use)
    runs = runs.assign(mem_avg="0.15", mem_max="0.21")
    return pa.table(tasks[TASKS.columns]), pa.table(runs[INSTANCES.columns])


def _write(path: Path, period: pa.Table, periods: int) -> int:
    """Periods go in shuffled, as the official rows are not in order of time either."""
    official = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for index in np.random.default_rng(0).permutation(periods) + 1:
            jobs = pc.add(period["job_name"], index * 10_000).cast(pa.string())
            changed = {"job_name": pc.binary_join_element_wise("j_", jobs, "")}
            changed |= {name: pc.add(period[name], index * PERIOD) for name in ("start_time", "end_time")}
            rows = pa.table({name: changed.get(name, period[name]) for name in period.column_names})
            pyarrow.csv.write_csv(rows, file, official)
    return periods * len(period)
