"""Starting on the largest cluster that Kubernetes supports, held by a real API server."""

import asyncio
import json
import signal
import time
from collections.abc import Iterator

from benchmarks.extender import stand_in
from benchmarks.extender.asking import HEADER, after, latency_row, offers
from benchmarks.extender.measuring import PODS, Start, a_pod, cold_start, serve_alone, writing
from benchmarks.markdown import header
from scheduler.cluster.watches import NOT_ENDED
from scheduler.kube.watching import pages
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access
from trace_replay.clusters.control_plane.schedulers import stock_configuration
from trace_replay.clusters.control_plane.writing import CONCURRENT_WRITES
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.nodes import VirtualNodes


def run(nodes: int, seconds: float) -> Iterator[str]:
    with ControlPlane(controller_manager=False, default_scheduler=False) as plane:
        replica = Replica(plane.processes, grant_access(plane))
        replica.wait_until_leading()  # its kernels are now cached, as they are in the image
        replica.stop(signal.SIGTERM)  # so that the Lease is free
        candidates = asyncio.run(_fill(plane, nodes))
        pods = nodes * stand_in.PODS_PER_NODE
        yield header(f"On {nodes:,} nodes with {pods:,} pods | Ready, s | MB | CPU at rest")
        yield _row("`serve`", cold_start(lambda: serve_alone(replica), seconds))
        latency = latency_row(
            "nothing changes", replica.extender_url, offers(candidates, nodes), after(seconds)
        )
        replica.stop()
        stock = cold_start(lambda: plane.start_scheduler("stock", stock_configuration()), seconds)
        yield _row("(kube-scheduler)", stock)
        began = time.perf_counter()
        size, taken = asyncio.run(_list_pods(plane)), time.perf_counter() - began
        yield f"| (Only fetching the pods: {size / 1e6:,.0f} MB of JSON) | {taken:.1f} | | |"
        yield from ("", HEADER, latency)


async def _list_pods(plane: ControlPlane) -> int:
    async with writing(plane) as writer:
        listing = pages(writer.client, "/api/v1/pods", NOT_ENDED)
        return sum([sum(map(len, page.items or ())) async for page in listing])


def _row(name: str, start: Start) -> str:
    return f"| {name} | {start.seconds:.1f} | {start.memory / 1e6:,.0f} | {start.idle:.1f}% of a core |"


async def _fill(plane: ControlPlane, nodes: int) -> list[str]:
    """Create the stand-in's nodes and pods, and return those that wait."""
    await asyncio.to_thread(stand_in.run_model_pods, plane)
    status = json.dumps({"status": plane.request("GET", f"{PODS}/{stand_in.MODEL_POD}")["status"]})
    for team in range(stand_in.NAMESPACES):
        plane.create_namespace(f"team-{team}")
    pods = stand_in.population(nodes)
    waiting: list[str] = []

    async def create_some() -> None:
        for pod in pods:
            path = f"/api/v1/namespaces/{pod['namespace']}/pods"
            made = a_pod(
                pod["name"], names.SCHEDULER, pod["cpu"], {names.JOB: pod["job"]}, nodeName=pod["node"]
            )
            stored = await writer.write("POST", path, made)
            if pod["node"]:
                running = json.loads(status.replace(stand_in.MODEL_CPU, pod["cpu"]))
                await writer.write("PATCH", f"{path}/{pod['name']}/status", running)
            else:
                waiting.append(stored.decode())

    async with writing(plane) as writer:
        await VirtualNodes(equal_nodes(nodes, stand_in.NODE_CORES * 1000, 500_000, 110)).register(writer)
        await asyncio.gather(*(create_some() for _ in range(CONCURRENT_WRITES)))
    return waiting
