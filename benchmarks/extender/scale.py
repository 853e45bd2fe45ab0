"""`serve` on a very large cluster: start-up, memory, idleness, and the latency of filter and prioritize."""

import http.client
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import urllib3
import yaml

from allocator.errors import UserError
from benchmarks.extender import do_nothing, stand_in
from benchmarks.extender.measuring import PATIENCE, PODS, a_pod
from benchmarks.memory import peak_bytes
from scheduler import names
from trace_replay.clusters.background import BackgroundKubelet
from trace_replay.clusters.local import ControlPlane
from trace_replay.clusters.processes import answers, wait_for
from trace_replay.clusters.replicas import Replica, grant_access
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual_nodes import VirtualNodes
from trace_replay.node_model import Latencies

OFFERED = 500  # nodes in each call, which is what kube-scheduler offers of 5,000
PAUSE = 0.004  # between pods: kube-scheduler asks about one at a time, and at most about 200 a second
VERBS = "filter", "prioritize"


def run(nodes: int, seconds: float) -> Iterator[str]:
    with ControlPlane(controller_manager=False, default_scheduler=False) as plane:
        url, kubeconfig = _start_stand_in(plane, nodes)
        replica = Replica(plane.processes, grant_access(plane), flags=[f"--kubeconfig={kubeconfig}"])
        replica.stop()
        began = time.perf_counter()
        replica.serve.start()
        replica.wait_until_leading()
        ready = time.perf_counter() - began
        serve = psutil.Process(replica.serve.pid)
        time.sleep(seconds / 2)
        idle, resident = serve.cpu_percent(seconds), serve.memory_info().rss

        def control(action: str) -> dict[str, int]:
            return urllib3.request("GET", f"{url}/bench/{action}").json()

        def for_a_while() -> Callable[[], bool]:
            end = time.monotonic() + seconds
            return lambda: time.monotonic() > end

        bodies = _bodies(urllib3.request("GET", f"{url}/bench/candidates").json(), nodes)
        yield "| While | Pods | Turned away | filter, ms: p50 | p99 | worst | prioritize: p50 | p99 | worst |"
        yield "| --- " * 9 + "|"
        yield _latency("(a do-nothing extender)", do_nothing.start(plane), bodies, for_a_while())
        yield _latency("nothing changes", replica.extender_url, bodies, for_a_while())
        with ThreadPoolExecutor(1) as thread:
            scrapes = thread.submit(_scrape, replica.metrics_url, for_a_while())
            yield _latency("/metrics is scraped each second", replica.extender_url, bodies, scrapes.done)
            lists = control("relist")["lists"]
            relisted = thread.submit(_until, lambda: control("counts")["lists"] > lists and replica.leading)
            yield _latency("all pods are listed again", replica.extender_url, bodies, relisted.done)
        resizes = control("crowd")["resizes"]
        yield _latency("all nodes shrink, and are rebalanced", replica.extender_url, bodies, for_a_while())
        resizes = control("counts")["resizes"] - resizes
        if not resizes:
            raise UserError(f"serve resized no pod on the crowded nodes:\n{replica.serve.last_lines()}")

        yield ""
        yield f"| `serve` with {nodes:,} nodes and {nodes * stand_in.PODS_PER_NODE:,} pods | |"
        yield "| --- | --- |"
        yield f"| From starting the process to scheduling | {ready:.1f} s |"
        yield f"| Memory then | {resident / 1e6:,.0f} MB |"
        yield f"| Peak memory over all of the above | {peak_bytes(serve.pid) / 1e6:,.0f} MB |"
        yield f"| (Memory of a process that only imports PyTorch) | {_torch_bytes() / 1e6:,.0f} MB |"
        yield f"| CPU when nothing changes | {idle:.1f}% of a core |"
        yield f"| One scrape, median | {scrapes.result()[0]:.2f} s for {scrapes.result()[1] / 1e6:.1f} MB |"
        yield f"| Listing all pods again | {relisted.result():.1f} s |"
        yield f"| Resizes during the rebalance | {resizes / seconds:.0f} a second |"


def _start_stand_in(plane: ControlPlane, nodes: int) -> tuple[str, Path]:
    """Its address, and a kubeconfig for it."""
    model = VirtualNodes(equal_nodes(1, int(stand_in.MODEL_CORES) * 1000, 500_000, 110))
    with BackgroundKubelet(plane, model, Latencies()):
        for name, node in (stand_in.MODEL_POD, stand_in.MODEL_NODE), (stand_in.WAITING_POD, ""):
            plane.request("POST", PODS, a_pod(name, names.SCHEDULER, stand_in.MODEL_CPU, {}, nodeName=node))
        pod = f"{PODS}/{stand_in.MODEL_POD}"
        wait_for(lambda: plane.request("GET", pod)["status"]["phase"] == "Running", "the model pod to run")
    port = plane.processes.free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", stand_in.__name__, str(port), str(plane.kubeconfig), str(nodes)]
    plane.processes.start("stand-in", command).wait_until(lambda: answers(f"{url}/bench/counts"))
    config, path = yaml.safe_load(plane.kubeconfig.read_text()), plane.directory / "stand-in.kubeconfig"
    config["clusters"][0]["cluster"] = {"server": url}
    path.write_text(yaml.safe_dump(config))
    return url, path


def _bodies(pods: list[str], nodes: int) -> list[bytes]:
    rng = np.random.default_rng(0)
    offers = ([f"node-{n}" for n in rng.permutation(nodes)[:OFFERED]] for _ in pods)
    return [
        json.dumps({"Pod": json.loads(pod), "Nodes": None, "NodeNames": offer}).encode()
        for pod, offer in zip(pods, offers, strict=True)
    ]


def _latency(name: str, url: str, bodies: list[bytes], done: Callable[[], bool]) -> str:
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
    times, turned_away = [], 0
    for body in itertools.takewhile(lambda _: not done(), itertools.cycle(bodies)):
        for verb in VERBS:
            began = time.perf_counter()
            connection.request("POST", f"/{verb}", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
            times.append(time.perf_counter() - began)
            turned_away += verb == "filter" and not json.loads(text).get("NodeNames")
            if reply.status != 200:
                raise UserError(f"{verb} failed while {name}: {text[:300].decode()}")
        time.sleep(PAUSE)
    connection.close()
    figures = np.quantile(np.reshape(times, (-1, len(VERBS))) * 1000, [0.5, 0.99, 1], axis=0).T
    return (
        f"| {name} | {len(times) // len(VERBS):,} | {turned_away:,} | "
        + " | ".join(f"{ms:.2f}" for ms in figures.flat)
        + " |"
    )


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
