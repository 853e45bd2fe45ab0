"""Starting and failing over on the largest cluster that Kubernetes supports, held by a real API server."""

import asyncio
import itertools
import signal
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.extender import stand_in
from benchmarks.extender.asking import HEADER, after, latency_row, offers
from benchmarks.extender.filling import fill
from benchmarks.extender.measuring import PODS, Bindings, Start, a_pod, cold_start, serve_alone, writing
from benchmarks.markdown import header
from scheduler.cluster.watches import NOT_ENDED
from scheduler.kube.watching import pages
from scheduler.support import names
from scheduler.support.tasks import race
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import wait_for
from trace_replay.clusters.control_plane.replicas import Replica, grant_access
from trace_replay.clusters.control_plane.schedulers import stock_configuration

SETTLE_SECONDS, ARRIVAL_SECONDS = 2, 0.5


def run(nodes: int, seconds: float, failovers: int = 1, etcd: Path | None = None) -> Iterator[str]:
    with ControlPlane(controller_manager=False, default_scheduler=False, etcd=etcd) as plane:
        replica = Replica(plane.processes, access := grant_access(plane))
        replica.wait_until_leading()  # its kernels are now cached, as they are in the image
        replica.stop(signal.SIGTERM)  # so that the Lease is free
        candidates = fill(plane, nodes)
        asyncio.run(_list_pods(plane))  # the first reader would pay for the growth of the API server's heap
        pods = nodes * stand_in.PODS_PER_NODE
        yield header(f"On {nodes:,} nodes with {pods:,} pods | Ready, s | MB | CPU at rest")
        yield _row("`serve`", cold_start(lambda: serve_alone(replica), seconds))
        latency = latency_row(
            "nothing changes", replica.extender_url, offers(candidates, nodes), after(seconds)
        )
        replica.stop(signal.SIGTERM)
        stock = cold_start(lambda: plane.start_scheduler("stock", stock_configuration()), seconds)
        yield _row("(kube-scheduler)", stock)
        plane.processes.started[-1].stop()
        began = time.perf_counter()
        size, taken = asyncio.run(_list_pods(plane)), time.perf_counter() - began
        yield f"| (Only fetching the pods: {size / 1e6:,.0f} MB of JSON) | {taken:.1f} | | |"
        gaps = ", ".join(f"{gap:.1f}" for gap in _fail_over(plane, access, failovers))
        yield f"| From deleting the leader to the next binding | {gaps} | | |"
        yield from ("", HEADER, latency)


async def _list_pods(plane: ControlPlane) -> int:
    async with writing(plane) as writer:
        listing = pages(writer.client, "/api/v1/pods", NOT_ENDED)
        return sum([sum(map(len, page.items or ())) async for page in listing])


def _row(name: str, start: Start) -> str:
    return f"| {name} | {start.seconds:.1f} | {start.memory / 1e6:,.0f} | {start.idle:.1f}% of a core |"


def _fail_over(plane: ControlPlane, access: Path, rounds: int) -> Iterator[float]:
    replicas = [Replica(plane.processes, access, hostname=name) for name in "ab"]
    for number in range(rounds):
        wait_for(lambda: any(replica.leading for replica in replicas), "a leader")
        standby, leader = sorted(replicas, key=lambda replica: replica.leading)
        standby.serve.wait_until(partial(_has_a_copy, standby))
        time.sleep(SETTLE_SECONDS)
        yield asyncio.run(_delete(plane, leader, f"failover-{number}"))
        if number + 1 < rounds:
            for process in leader.serve, leader.scheduler:
                process.log.write_text("")
            leader.start()


def _has_a_copy(replica: Replica) -> bool:
    return all(
        text in process.log.read_text()
        for process, text in ((replica.serve, "read the cluster"), (replica.scheduler, "leader lease"))
    )


async def _delete(plane: ControlPlane, leader: Replica, prefix: str) -> float:
    """From the first signal until a pod that came after it is bound. The kubelet ends a sidecar last."""

    async def keep_arriving() -> None:
        for n in itertools.count():
            pod = a_pod(f"{prefix}-{n}", names.SCHEDULER, "250m", {}, schedulingGates=[{"name": names.GATE}])
            await asyncio.gather(writer.create(PODS, pod), asyncio.sleep(ARRIVAL_SECONDS))

    async with writing(plane) as writer, Bindings(writer.client) as bindings:
        began = time.perf_counter()
        await asyncio.to_thread(leader.scheduler.stop, signal.SIGTERM)
        stopping = asyncio.create_task(asyncio.to_thread(leader.serve.stop, signal.SIGTERM))
        await race(keep_arriving(), bindings.of(f"{prefix}-0"))
        await stopping
    return bindings.at[f"{prefix}-0"] - began
