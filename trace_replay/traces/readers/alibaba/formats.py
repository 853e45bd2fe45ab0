"""The tables of cluster-trace-v2018, and their units."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from trace_replay.traces import tables
from trace_replay.traces.tables.layout import Format

MACHINE_CPU = 96_000
MACHINE_MEMORY = 500_000  # MiB. The trace gives only percentages, and this makes each 0.01% a whole 50 MiB
MILLICORES_PER_UNIT = 10  # 100 is one core
TYPICAL_USE = 0.59  # instances use this much of the core-seconds that they request
LEAST_DEMAND = 10.0  # millicores: the smallest use that the trace can record
FIRST_HOURS = 6 * 3600
JOB_NAME = r"j_\w+"

STATUSES = {"terminated", "running", "failed", "waiting", "ready", "cancelled", "interrupted"}


def _is_name(cell: str) -> bool:
    return any(character.isalpha() for character in cell)


TASKS = Format(
    "batch_task",
    "task_name instance_num job_name task_type status start_time end_time plan_cpu plan_mem",
    texts=("job_name", "task_name", "status"),
    wholes=("instance_num", "start_time", "end_time"),
    decimals=("plan_cpu", "plan_mem"),
    is_row=lambda cells: cells[4].lower() in STATUSES and _is_name(cells[0]) and not _is_name(cells[1]),
    usual_key=JOB_NAME,
)

INSTANCES = Format(
    "batch_instance",
    "instance_name task_name job_name task_type status start_time end_time machine_id "
    "seq_no total_seq_no cpu_avg cpu_max mem_avg mem_max",
    texts=("job_name", "task_name", "status", "instance_name"),
    wholes=("start_time", "end_time", "seq_no", "total_seq_no"),
    decimals=("cpu_avg",),
    optional=("instance_name", "seq_no", "total_seq_no", "cpu_avg"),
    is_row=lambda cells: cells[4].lower() in STATUSES and _is_name(cells[1]),
    usual_key=JOB_NAME,
)

MACHINES = Format(
    "machine_meta",
    "machine_id time_stamp failure_domain_1 failure_domain_2 cpu_num mem_size status",
    texts=("machine_id",),
    wholes=("time_stamp", "cpu_num"),
    decimals=("mem_size",),
    optional=("time_stamp",),
    is_row=lambda cells: _is_name(cells[0]) and cells[1][:1].isdigit() and cells[4][:1].isdigit(),
)


def timed_blocks(path: Path, table: Format) -> Iterator[pa.Table]:
    """Blocks in which an unknown start_time is NaN.

    The trace writes 0 for that. But in a row that ends early, 0 is a time: someone has shifted the clock.
    """
    for rows in tables.blocks(path, table):
        start, end = tables.numbers(rows, "start_time"), tables.numbers(rows, "end_time")
        known = (start > 0) | ((start == 0) & (end > 0) & (end <= FIRST_HOURS))
        column = rows.column_names.index("start_time")
        yield rows.set_column(column, "start_time", pa.array(np.where(known, start, np.nan)))
