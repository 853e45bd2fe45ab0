"""Time and memory of the trace readers and the report, each on an input and on one ten times as large."""

import multiprocessing
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks import markdown
from benchmarks.harness import report
from benchmarks.memory import peak_bytes
from trace_replay import scenario, traces
from trace_replay.results.measure import measure
from trace_replay.traces import Selection, synthetic
from trace_replay.traces.readers import alibaba
from trace_replay.traces.readers.alibaba.formats import (
    INSTANCES,
    MACHINE_MEMORY,
    MACHINES,
    MILLICORES_PER_UNIT,
    TASKS,
)
from trace_replay.workload import Workload

# The official tables' rows.
TASK_ROWS, MACHINE_ROWS, OPENB_PODS, OPENB_NODES = 14_295_731, 17_592, 8152, 1523
PERIOD = 1800  # the tables repeat one half hour, under new job names
PODS_PER_PERIOD = 1_400_000
WINDOW = Selection(start=2 * PERIOD, duration=PERIOD)
TIMES = 1, 10


class Row(NamedTuple):
    what: str
    size: str
    work: Callable[..., Any]
    peer: Callable[[], Any] | None = None
    prepare: Callable[[], Any] | None = None  # not timed; `work` is given what it returns


def run(scale: float = 1.0) -> Iterator[str]:
    """The lines of a Markdown table. Each figure is measured in a process of its own."""
    yield markdown.header("What | Size | Seconds | Peak MB | pandas, s | pandas, MB")
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        for row in _rows(Path(scratch), scale):
            peer = _in_new_process(row.peer, None) if row.peer else ("", "")
            yield markdown.row(row.what, row.size, *_in_new_process(row.work, row.prepare), *peer)


def _in_new_process(work: Callable[..., Any], prepare: Callable[[], Any] | None) -> tuple[str, str]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "trace_replay.results.plots"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_measure, work, prepare).result()


def _measure(work: Callable[..., Any], prepare: Callable[[], Any] | None) -> tuple[str, str]:
    given = prepare() if prepare else ()
    given = given if isinstance(given, tuple) else (given,)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is held now
    began = time.perf_counter()
    work(*given)
    return f"{time.perf_counter() - began:.2f}", f"{peak_bytes(os.getpid()) / 1e6:,.0f}"


def _rows(folder: Path, scale: float) -> Iterator[Row]:
    """A row's files last until the next row is asked for."""
    pods = round(scale * PODS_PER_PERIOD)
    yield from _alibaba_rows(folder, pods)
    for times in TIMES:
        path = _write_machines(folder / "machine_meta.csv", rows := times * round(scale * MACHINE_ROWS))
        read = partial(alibaba.machines, path, [])
        yield Row(path.name, f"{rows:,} rows", read, partial(_load, path, MACHINES.columns))
    for times in TIMES:
        path = _write_openb(folder, rows := times * round(scale * OPENB_PODS))
        yield Row("openb", f"{rows:,} pods", partial(traces.read, path), partial(_load, path))
    for times in TIMES:
        generate = partial(synthetic.generate, 0, times * pods)
        yield Row("Building the scenario", f"{times * pods:,} pods", scenario.build, prepare=generate)
    for times in TIMES:
        a_run = partial(report.a_run, times * pods // 10)
        yield Row("Measuring a run", f"{times * pods // 10:,} pods", measure, prepare=a_run)
    for what in report.PARTS:
        for times in TIMES:
            prepare = partial(report.results, jobs := times * round(scale * report.JOBS), report.SEEDS)
            yield Row(what, f"{jobs:,} jobs a run", partial(report.write, [what]), prepare=prepare)
    for times in TIMES:
        prepare = partial(report.results, round(scale * report.JOBS), seeds := times * report.SEEDS)
        yield Row("All four", f"{seeds} seeds", partial(report.write, list(report.PARTS)), prepare=prepare)


def _alibaba_rows(folder: Path, pods: int) -> Iterator[Row]:
    tasks, instances = _one_period(synthetic.generate(pods=pods).workload)
    tenth = round(TASK_ROWS * pods / PODS_PER_PERIOD / len(tasks) / 10)
    plain = {times: folder / str(times) / "batch_task.csv" for times in TIMES}
    for times, table in plain.items():
        table.parent.mkdir()
        yield _window_row(table, _write(table, tasks, times * tenth))
    for times, table in plain.items():
        with tarfile.open(archive := table.with_suffix(".tar.gz"), "w:gz", compresslevel=1) as tar:
            tar.add(table, table.name)
        yield _window_row(archive, times * tenth * len(tasks))
    for times, table in plain.items():
        size, peer = f"{_write(table, tasks, times):,} rows", partial(_load, table, TASKS.columns)
        yield Row(f"{table.name}, all", size, partial(traces.read, table), peer)
    for times, table in plain.items():
        runs = table.with_stem("batch_instance")
        size, peer = f"{_write(runs, instances, times):,} rows", partial(_load, runs, INSTANCES.columns)
        yield Row(f"{runs.name}, all", size, partial(traces.read, table), peer)
    for times, table in plain.items():
        read = partial(traces.read, table, Selection(PERIOD, PERIOD))
        yield Row("batch_instance.csv, half an hour", f"{times * len(instances):,} rows", read)


def _window_row(path: Path, rows: int) -> Row:
    read, peer = partial(traces.read, path, WINDOW), partial(_select_with_pandas, path)
    return Row(f"{path.name}, half an hour", f"{rows:,} rows", read, peer)


def _load(path: Path, names: list[str] | None = None) -> pd.DataFrame:
    """What a notebook would do, with pandas' quickest engine."""
    return pd.read_csv(path, names=names, engine="pyarrow", dtype_backend="pyarrow")


def _select_with_pandas(path: Path) -> pd.DataFrame:
    tasks = _load(path, TASKS.columns)
    arrival = tasks.groupby("job_name", sort=False).start_time.transform("min")
    return tasks[arrival.between(2 * PERIOD, 3 * PERIOD, inclusive="left")]


def _write_machines(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    events = zip(rng.integers(rows // 4, size=rows), rng.integers(700_000, size=rows), strict=True)
    path.write_text("".join(f"m_{machine},{second},1,1,96,100,USING\n" for machine, second in events))
    return path


def _write_openb(folder: Path, pods: int) -> Path:
    rng, path = np.random.default_rng(0), folder / "openb_pod_list_default.csv"

    def sized(key: str, count: int, cores: list[int]) -> pd.DataFrame:
        cpu = 1000 * rng.choice(cores, count)
        return pd.DataFrame(
            {key: [f"openb-{n}" for n in range(count)], "cpu_milli": cpu, "memory_mib": 4 * cpu}
        )

    nodes = sized("sn", pods * OPENB_NODES // OPENB_PODS, [32, 64, 96])
    nodes.to_csv(folder / "openb_node_list_all_node.csv", index=False)
    created = rng.integers(10**7, size=pods)
    deleted = created + rng.integers(10**4, size=pods)
    listed = sized("name", pods, [1, 4, 12]).assign(creation_time=created, scheduled_time=created)
    listed.assign(deletion_time=deleted).to_csv(path, index=False)
    return path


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
