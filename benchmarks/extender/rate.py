"""Pods a second through a real kube-scheduler, from a backlog, on a cluster with room for all."""

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.extender import do_nothing
from benchmarks.extender.measuring import PODS, Bindings, a_pod, cpu_seconds, serve_alone, writing
from benchmarks.markdown import header, row
from scheduler import manifests
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access
from trace_replay.clusters.control_plane.schedulers import stock_configuration
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.nodes import VirtualNodes

PEER, KEEPING_ONE, GATED = "do-nothing extender", "the same, keeping one node", "cpushare, with its queue"
Contender = Callable[[], AbstractContextManager[None]]


class Drain(NamedTuple):
    rate: float
    extender: float  # CPU seconds a pod, as is the next
    control_plane: float


def run(node_counts: list[int], pods: int, rounds: int) -> Iterator[str]:
    yield header(
        "Nodes | Scheduler | Pods a second: median | Range | Of do-nothing | Of keeping one"
        " | CPU a pod, ms: extender | control plane"
    )
    for nodes in node_counts:
        with ControlPlane(controller_manager=False, default_scheduler=False) as plane:
            asyncio.run(_register(plane, nodes))
            contenders = _contenders(plane)
            drains: dict[str, list[Drain]] = {name: [] for name in contenders}
            for _ in range(rounds):  # in turn, so that a noisy minute hits all alike
                for name, contender in contenders.items():
                    drains[name].append(asyncio.run(_drain(plane, contender, pods, gated=name == GATED)))
        medians = {name: Drain(*np.median(found, axis=0)) for name, found in drains.items()}
        for name, (rate, *cpu) in medians.items():
            spread = f"{min(drains[name]).rate:.0f}-{max(drains[name]).rate:.0f}"
            shares = (f"{rate / medians[peer].rate:.0%}" for peer in (PEER, KEEPING_ONE))
            yield row(f"{nodes:,}", name, f"{rate:.0f}", spread, *shares, *(f"{1e3 * it:.1f}" for it in cpu))


def _contenders(plane: ControlPlane) -> dict[str, Contender]:
    replica = Replica(plane.processes, grant_access(plane))
    replica.stop(signal.SIGTERM)
    url = do_nothing.start(plane)
    peer, keeping_one = (
        manifests.scheduler_config(url + prefix, str(plane.kubeconfig), elect=False)
        for prefix in ("", do_nothing.KEEPING_ONE)
    )

    @contextmanager
    def kube_scheduler(configuration: dict[str, Any]) -> Iterator[None]:
        scheduler = plane.start_scheduler("peer", configuration)
        yield
        scheduler.stop()

    @contextmanager
    def cpushare(gated: bool) -> Iterator[None]:
        """Whichever process lets the backlog go starts last."""
        if gated:
            replica.start()
        else:
            serve_alone(replica)
            replica.scheduler.start()
        yield
        replica.stop(signal.SIGTERM)

    return {
        "stock": partial(kube_scheduler, stock_configuration(names.SCHEDULER)),
        PEER: partial(kube_scheduler, peer),
        KEEPING_ONE: partial(kube_scheduler, keeping_one),
        "cpushare, pods not gated": partial(cpushare, gated=False),
        GATED: partial(cpushare, gated=True),
    }


async def _register(plane: ControlPlane, nodes: int) -> None:
    async with writing(plane) as writer:
        await VirtualNodes(equal_nodes(nodes, 96_000, 500_000, 110)).register(writer)


async def _drain(plane: ControlPlane, contender: Contender, count: int, gated: bool) -> Drain:
    gates = [{"name": names.GATE}] * gated
    pods = [
        a_pod(
            f"pod-{n}",
            names.SCHEDULER,
            f"{250 * (1 + n % 4)}m",
            {names.JOB: f"job-{n // 20}"},
            schedulingGates=gates,
        )
        for n in range(count)
    ]
    async with writing(plane) as writer, Bindings(writer.client) as bindings:
        await asyncio.gather(*(writer.create(PODS, pod) for pod in pods))
        running = contender()
        starting = asyncio.create_task(asyncio.to_thread(running.__enter__))  # binding begins before it ends
        await bindings.reach(1)
        before = _cpu_seconds(plane)
        await bindings.reach(count)
        cpu, times = (_cpu_seconds(plane) - before) / count, list(bindings.at.values())
        await starting
        running.__exit__(None, None, None)
        at_once = {"gracePeriodSeconds": 0}
        await asyncio.gather(*(writer.write("DELETE", f"{PODS}/pod-{n}", at_once) for n in range(count)))
    return Drain((count - 1) / (max(times) - min(times)), *cpu)


def _cpu_seconds(plane: ControlPlane) -> np.ndarray:
    """Of the extenders, which are all that runs on Python, and of the rest."""
    seconds = np.zeros(2)
    for process in plane.processes.started:
        if process.running:
            seconds[int(process.command[0] != sys.executable)] += cpu_seconds(process)
    return seconds
