"""`serve` on a very large cluster: start-up, memory, idleness, and the latency of filter and prioritize."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import urllib3
import yaml

from allocator.errors import UserError
from benchmarks.extender import do_nothing, stand_in
from benchmarks.extender.asking import HEADER, after, latency_row, offers
from benchmarks.extender.measuring import PATIENCE, cold_start, serve_alone
from benchmarks.markdown import header
from benchmarks.memory import peak_bytes
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import answers, wait_for
from trace_replay.clusters.control_plane.replicas import Replica, grant_access


def run(nodes: int, seconds: float, offered: int | None = None) -> Iterator[str]:
    with ControlPlane(controller_manager=False, default_scheduler=False) as plane:
        url, kubeconfig = _start_stand_in(plane, nodes)
        replica = Replica(plane.processes, grant_access(plane), flags=[f"--kubeconfig={kubeconfig}"])
        replica.stop(signal.SIGTERM)  # so that the Lease is free
        start = cold_start(lambda: serve_alone(replica), seconds)

        def control(action: str) -> dict[str, int]:
            return urllib3.request("GET", f"{url}/bench/{action}").json()

        bodies = offers(urllib3.request("GET", f"{url}/bench/candidates").json(), nodes, offered)
        yield HEADER
        yield latency_row("(a do-nothing extender)", do_nothing.start(plane), bodies, after(seconds))
        yield latency_row("nothing changes", replica.extender_url, bodies, after(seconds))
        with ThreadPoolExecutor(1) as thread:
            scrapes = thread.submit(_scrape, replica.metrics_url, after(seconds))
            yield latency_row("/metrics is scraped each second", replica.extender_url, bodies, scrapes.done)
            lists = control("relist")["lists"]
            relisted = thread.submit(_until, lambda: control("counts")["lists"] > lists and replica.leading)
            yield latency_row("all pods are listed again", replica.extender_url, bodies, relisted.done)
        resizes = control("crowd")["resizes"]
        yield latency_row(
            "all nodes shrink, and are rebalanced", replica.extender_url, bodies, after(seconds)
        )
        resizes = control("counts")["resizes"] - resizes
        if not resizes:
            raise UserError(f"serve resized no pod on the crowded nodes:\n{replica.serve.last_lines()}")

        yield ""
        yield header(f"`serve` with {nodes:,} nodes and {nodes * stand_in.PODS_PER_NODE:,} pods | ")
        yield f"| From starting the process to scheduling | {start.seconds:.1f} s |"
        yield f"| Memory then | {start.memory / 1e6:,.0f} MB |"
        yield f"| Peak memory over all of the above | {peak_bytes(replica.serve.pid) / 1e6:,.0f} MB |"
        yield f"| (Memory of a process that only imports PyTorch) | {_torch_bytes() / 1e6:,.0f} MB |"
        yield f"| CPU when nothing changes | {start.idle:.1f}% of a core |"
        yield f"| One scrape, median | {scrapes.result()[0]:.2f} s for {scrapes.result()[1] / 1e6:.1f} MB |"
        yield f"| Listing all pods again | {relisted.result():.1f} s |"
        yield f"| Resizes during the rebalance | {resizes / seconds:.0f} a second |"


def _start_stand_in(plane: ControlPlane, nodes: int) -> tuple[str, Path]:
    """Its address, and a kubeconfig for it."""
    stand_in.run_model_pods(plane)
    port = plane.processes.free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", stand_in.__name__, str(port), str(plane.kubeconfig), str(nodes)]
    plane.processes.start("stand-in", command).wait_until(lambda: answers(f"{url}/bench/counts"))
    config, path = yaml.safe_load(plane.kubeconfig.read_text()), plane.directory / "stand-in.kubeconfig"
    config["clusters"][0]["cluster"] = {"server": url}
    path.write_text(yaml.safe_dump(config))
    return url, path


def _scrape(url: str, done: Callable[[], bool]) -> tuple[float, int]:
    times, size = [], 0
    while not done():
        began = time.perf_counter()
        size = len(urllib3.request("GET", f"{url}/metrics", timeout=PATIENCE).data)
        times.append(time.perf_counter() - began)
        time.sleep(max(1 - times[-1], 0))
    return float(np.median(times)), size


def _until(ready: Callable[[], bool]) -> float:
    began = time.perf_counter()
    wait_for(ready, "serve to list the pods again")
    return time.perf_counter() - began


def _torch_bytes() -> int:
    script = "import psutil, torch; print(psutil.Process().memory_info().rss)"
    return int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
