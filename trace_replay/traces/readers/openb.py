"""The openb lists of cluster-trace-gpu-v2023: a real Kubernetes cluster's pods and unequal nodes."""

from pathlib import Path

import numpy as np

from allocator.errors import UserError
from trace_replay.traces import tables
from trace_replay.traces.readers import Reader
from trace_replay.traces.readers.alibaba.formats import TYPICAL_USE
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables import files
from trace_replay.traces.tables.layout import Format, plain
from trace_replay.workload import Ints, Trace, Workload

PODS = Format(
    "an openb pod list",
    "name cpu_milli memory_mib creation_time deletion_time scheduled_time",
    texts=("name",),
    wholes=("cpu_milli", "memory_mib", "creation_time", "deletion_time", "scheduled_time"),
)
NODES = Format(
    "an openb node list", "sn cpu_milli memory_mib", texts=("sn",), wholes=("cpu_milli", "memory_mib")
)


def _is_pod_list(path: Path) -> bool:
    return "pod_list" in files.stem(path) or any(
        "cpumilli" in plain(line) for line in tables.first_lines(path)
    )


def read(path: Path, selection: Selection) -> Trace:
    """Each pod is a job of its own."""
    pods = tables.read(path, PODS).to_pandas().sort_values(["creation_time", "name"])
    total = len(pods)
    notes: list[str] = []
    cpu, memory = _nodes(path.parent, notes)
    for reason, sound in {
        "a spreadsheet's row of totals is no pod": pods.name.str.lower() != "total",
        "they have no creation_time": pods.creation_time >= 0,
        "they were never scheduled, so their run time is unknown": pods.scheduled_time >= 0,
        "they have no deletion_time, or one before their start": pods.deletion_time >= pods.scheduled_time,
        "they request no CPU": pods.cpu_milli > 0,
        "they are larger than any node": (pods.cpu_milli <= cpu.max()) & ~(pods.memory_mib > memory.max()),
        "they repeat another row": ~pods.duplicated(),
    }.items():
        if faulty := (~sound[pods.index]).sum():
            notes.append(f"Left out {faulty:,} pods: {reason}.")
        pods = pods[sound[pods.index]]
    if pods.empty:
        raise UserError(f"{path}: no pod can be replayed. {' '.join(notes)}")
    if count := pods.name.duplicated().sum():
        notes.append(f"{count:,} pods have the name of an earlier one, and are jobs of their own.")
    if count := (~(pods.memory_mib >= 0)).sum():
        notes.append(f"{count:,} pods have no memory_mib, and request no memory.")
    start, end = selection.window(pods.creation_time.min(), pods.creation_time.max())
    inside = pods.creation_time.between(start, end, inclusive="left")
    if not inside.any():
        raise UserError(f"{path}: no pod arrives between seconds {start:.0f} and {end:.0f}")
    if not inside.all():
        notes.append(f"Left out {(~inside).sum():,} pods: they arrive outside the window.")
    pods = pods[inside]

    request = pods.cpu_milli.to_numpy(np.int64)
    workload = Workload(
        job_name=pods.name.tolist(),
        job_arrival=pods.creation_time.to_numpy() - start,
        task_job=np.arange(len(pods)),
        task_request=request,
        task_memory=pods.memory_mib.fillna(0).clip(lower=0).to_numpy(np.int64),
        task_pods=np.arange(len(pods) + 1),
        edge_parent=np.empty(0, np.int64),
        edge_child=np.empty(0, np.int64),
        pod_duration=np.maximum((pods.deletion_time - pods.scheduled_time).to_numpy(), 1),
        pod_demand=request * TYPICAL_USE,
        window=float(end - start),
        notes=[
            f"Alibaba openb, {path.name}: {total:,} pods; arrivals in seconds {start:.0f}-{end:.0f}.",
            *notes,
            "Each pod is a job that runs from its scheduling to its deletion, and for at least 1 s. "
            "GPUs and QoS classes are ignored.",
            f"The list has no measured use, so pods are assumed to use {TYPICAL_USE:.0%} of their request.",
        ],
    )
    return Trace(selection.take_sample(workload), cpu, memory)


def _nodes(folder: Path, notes: list[str]) -> tuple[Ints, Ints]:
    path = files.find(folder, "openb_node_list_all_node", "node_list")
    if path is None:
        raise UserError(f"{folder}: an openb pod list needs openb_node_list_all_node.csv beside it")
    nodes = tables.read(path, NODES).to_pandas().sort_values("sn")
    if (totals := nodes.sn.str.lower() == "total").any():
        notes.append(f"Left out the row of totals in {path.name}.")
    nodes = nodes[~totals]
    if len(repeated := nodes.sn[nodes.sn.duplicated()]):
        raise UserError(f"{path}: node {repeated.iloc[0]} is listed twice")
    faulty = nodes.sn[~((nodes.cpu_milli > 0) & (nodes.memory_mib > 0))]
    if nodes.empty or len(faulty):
        cause = (
            f"node {faulty.iloc[0]} has no cpu_milli or no memory_mib" if len(faulty) else "it has no rows"
        )
        raise UserError(f"{path}: {cause}")
    return nodes.cpu_milli.to_numpy(np.int64), nodes.memory_mib.to_numpy(np.int64)


READER = Reader(
    PODS.name, lambda folder: files.find(folder, "openb_pod_list_default", "pod_list"), _is_pod_list, read
)
