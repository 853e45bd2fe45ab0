"""`record`, the CSV reader and `size` as users call them, on a usual input and on one ten times as large."""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from allocator.errors import UserError
from benchmarks import markdown
from benchmarks.extender.filling import fill
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import Processes, answers
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.progress import pod_tasks
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.traces import synthetic

TIMES = 1, 10
ROWS, SIZED_PODS, NODES, PAST_PODS = 100_000, 10_000, 100, 2000
PAST_MINUTES, POD_MINUTES = 6 * 60, 5
SIZE = "size", "--policy", "stock", "--policy", "cpushare"


def run(scale: float = 1.0, trace: Path | None = None) -> Iterator[str]:
    """The lines of a Markdown table. With a trace, only `size` runs, on a tenth of it and on all."""
    yield markdown.header("Command | Pods | Seconds | CPU, s | Peak MB")
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        folder = Path(scratch)
        _timed(*SIZE, "--max-pods", 100, "--out", folder)  # compiling is not what is timed
        if trace:
            for times in TIMES:
                sample = scale * times / TIMES[-1]
                figures = _timed(*SIZE, "--trace", trace, "--sample", sample, "--out", folder)
                pods = json.loads((folder / "size.json").read_text())["unlimited"]["pods"]
                yield markdown.row(f"`size --sample {sample:g}`", f"{pods:,}", *figures)
            return
        for name, size, measure in (
            ("`trace describe`", ROWS, _describe),
            ("`size`", SIZED_PODS, _size),
            ("`record --duration 1`", NODES, _watch),
            ("`record --prometheus`", PAST_PODS, _read_prometheus),
        )[: None if shutil.which("promtool") else -1]:
            for times in TIMES:
                path = folder / f"{measure.__name__}-{times}.csv"
                figures = measure(path, times * max(round(scale * size), 1))
                yield markdown.row(name, f"{len(path.read_bytes().splitlines()) - 1:,}", *figures)


def _timed(*arguments: object) -> tuple[str, str, str]:
    """Seconds, CPU seconds, and the most memory that the command and its workers held together."""
    before, began, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        line = [sys.executable, "-m", "cpushare", *map(str, arguments)]
        command = psutil.Popen(line, stdout=output, stderr=output)
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = command, *command.children(recursive=True)
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.05)
        if command.returncode:
            output.seek(0)
            raise UserError(f"cpushare {arguments[0]} failed:\n{output.read()}")
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{seconds:.1f}", f"{cpu:.1f}", f"{peak / 1e6:,.0f}"


def _describe(path: Path, pods: int) -> tuple[str, str, str]:
    return _timed("trace", "describe", _write_pods(path, pods))


def _size(path: Path, pods: int) -> tuple[str, str, str]:
    return _timed(*SIZE, "--trace", _write_pods(path, pods), "--out", path.parent)


def _write_pods(path: Path, pods: int) -> Path:
    """A synthetic workload, as `record` would have written it on a cluster with room to spare."""
    workload = synthetic.generate(1, pods).workload
    record, task = run_unlimited(workload, Latencies()), pod_tasks(workload)
    times = {"submitted": record.created, "started": record.started, "finished": record.ended}
    job, now = workload.task_job[task], np.datetime64("2025-03-14T00:00:00")
    columns = {
        **{name: np.char.add((now + at.astype(int)).astype(str), "Z") for name, at in times.items()},
        "cpu_request": workload.task_request[task] / 1000,
        "cpu_used": (workload.pod_demand / 1000).round(3),
        "memory_request": workload.task_memory[task] << 20,
        "pod": np.char.add("pod-", np.arange(len(task)).astype(str)),
        "job": np.char.add("job-", job.astype(str)),
        "namespace": np.char.add("team-", (job % 10).astype(str)),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def _watch(path: Path, nodes: int) -> tuple[str, str, str]:
    """Every pod of a real API server is listed, and written a second later."""
    with ControlPlane(controller_manager=False, default_scheduler=False) as plane:
        fill(plane, nodes)
        return _timed("record", "--out", path, "--duration", 1, "--kubeconfig", plane.kubeconfig)


def _read_prometheus(path: Path, pods: int) -> tuple[str, str, str]:
    with Processes() as processes:
        samples, series, config = (processes.directory / name for name in ("samples", "series", "config"))
        samples.write_text("".join(_samples(pods, int(time.time()) - 60 * PAST_MINUTES)) + "# EOF\n")
        config.touch()
        backfill = "promtool", "tsdb", "create-blocks-from", "openmetrics", samples, series
        subprocess.run(backfill, check=True, capture_output=True)
        address = f"127.0.0.1:{processes.free_port()}"
        flags = f"--config.file={config}", f"--storage.tsdb.path={series}", f"--web.listen-address={address}"
        server = processes.start("prometheus", ["prometheus", *flags])
        server.wait_until(lambda: answers(f"http://{address}/-/ready"))
        return _timed("record", "--out", path, "--prometheus", address, "--since", f"{PAST_MINUTES + 10}m")


def _samples(pods: int, start: int) -> Iterator[str]:
    """What kube-state-metrics and cAdvisor say of short pods, once a minute."""
    for pod in range(pods):
        created = start + 60 * (PAST_MINUTES - POD_MINUTES - 1) * pod // pods
        own = f'namespace="team-{pod % 10}",pod="pod-{pod}"'
        of_pod = f'{own},uid="{pod}"'
        for age in range(0, 60 * POD_MINUTES + 1, 60):
            lines = [
                f"kube_pod_created{{{of_pod}}} {created}",
                f"kube_pod_start_time{{{of_pod}}} {created}",
                f'kube_pod_info{{{of_pod},node="node-{pod % NODES}"}} 1',
                f'kube_pod_owner{{{of_pod},owner_kind="Job",owner_name="job-{pod // 50}"}} 1',
                f'kube_pod_container_resource_requests{{{of_pod},container="main",resource="cpu"}} 1',
                f'container_cpu_usage_seconds_total{{{own},container="main",id="/{pod}"}} {age / 2}',
            ]
            lines += [f"kube_pod_completion_time{{{of_pod}}} {created + age}"] * (age == 60 * POD_MINUTES)
            yield from (f"{line} {created + age}\n" for line in lines)
