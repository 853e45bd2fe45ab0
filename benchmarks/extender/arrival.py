"""From creating a pod to seeing it bound, on a real control plane whose nodes are crowded."""

import asyncio
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.extender.measuring import PATIENCE, PODS, Bindings, a_pod, writing
from benchmarks.markdown import header
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.control_plane.schedulers import DEFAULT_SCHEDULER
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.background import BackgroundKubelet
from trace_replay.clusters.virtual.kubelet import DEMAND, DURATION
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies

NODES, NODE_CORES = 10, 32
RESIDENTS_PER_NODE, RESIDENT_CORES = 10, 4  # so requests are 125% of every node
SETTLE_SECONDS = 5
Row = tuple[str, list[float]]


def run(pods: int) -> Iterator[str]:
    yield header("Newcomer | Pods | ms: p50 | p99 | worst")
    nodes = VirtualNodes(equal_nodes(NODES, NODE_CORES * 1000, 500_000, 110))
    with (
        ControlPlane(controller_manager=False) as plane,
        BackgroundKubelet(plane, nodes, Latencies(), measured=True),
    ):
        replica = Replica(plane.processes, grant_access(plane))
        replica.wait_until_leading()
        install_webhook(plane, replica)
        for name, times in asyncio.run(_measure(plane, pods)):
            figures = " | ".join(f"{ms:,.0f}" for ms in np.quantile(times, [0.5, 0.99, 1]) * 1000)
            yield f"| {name} | {len(times)} | {figures} |"


async def _measure(plane: ControlPlane, count: int) -> list[Row]:
    async with writing(plane) as writer, Bindings(writer.client) as bindings:

        async def arrive(
            name: str, scheduler: str, cpu: str, annotations: dict[str, str], delay: float = 0
        ) -> float:
            await asyncio.sleep(delay)
            began = time.perf_counter()
            await writer.create(PODS, a_pod(name, scheduler, cpu, annotations))
            return await bindings.of(name) - began

        async def stream(prefix: str, scheduler: str) -> list[float]:
            delays = np.cumsum(np.random.default_rng(0).exponential(0.1, count))
            brief = {DURATION: "0.5", DEMAND: "300m"}
            return await asyncio.gather(
                *(arrive(f"{prefix}-{n}", scheduler, "500m", brief, delay) for n, delay in enumerate(delays))
            )

        rows = [("(stock, before the cluster is filled)", await stream("stock", DEFAULT_SCHEDULER))]
        async with asyncio.timeout(PATIENCE):
            for n in range(NODES * RESIDENTS_PER_NODE):
                await arrive(f"resident-{n}", names.SCHEDULER, str(RESIDENT_CORES), {DEMAND: "1"})
        await asyncio.sleep(SETTLE_SECONDS)
        rows.append(("500m, within the headroom", await stream("small", names.SCHEDULER)))

        # These stay, so that none finds room which the one before it left.
        rigid = {names.ALPHA: "1", DEMAND: "1"}
        large = [await arrive(f"large-{n}", names.SCHEDULER, "4", rigid, delay=0.5) for n in range(2 * NODES)]
        return [*rows, ("4 cores with α = 1: neighbours must shrink", large)]
