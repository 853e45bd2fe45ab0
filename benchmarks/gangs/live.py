"""Gangs on the local cluster: many of them through a failover, and a huge one beside another tenant."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

import numpy as np
import uvloop

from benchmarks.extender import crowds
from scheduler.kube import Client, Watch
from scheduler.kube.records import Pod
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.replay.driver import Driver
from trace_replay.clusters.replay.pods import REPLAY, PodMaker, pod_id
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.audit import Auditor
from trace_replay.clusters.virtual.kubelet import VirtualKubelet, Work
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies
from trace_replay.workload import Nodes, Workload, offsets

NAMESPACE = "gangs"
GANGS_A_SECOND, LONE_PODS_A_GANG = 2, 3
WIDE = 192  # the pods of the gang during whose binding the leader is killed
Check = tuple[bool, str]


def _workload(
    arrival: np.ndarray, width: np.ndarray, request: np.ndarray, memory: np.ndarray, seconds: np.ndarray
) -> Workload:
    """Each job is one gang, or one pod. Pods use half of their request."""
    no_edges = np.zeros(0, np.int64)
    return Workload(
        job_name=[f"job-{job}" for job in range(len(width))],
        job_arrival=arrival,
        task_job=np.arange(len(width)),
        task_request=request,
        task_memory=memory,
        task_pods=offsets(width),
        edge_parent=no_edges,
        edge_child=no_edges,
        pod_duration=np.repeat(seconds, width),
        pod_demand=np.repeat(request / 2, width),
        window=float(arrival[-1]) + 1,
        task_min_pods=width,
    )


def _mixed(gangs: int, seed: int) -> Workload:
    random = np.random.default_rng(seed)
    width = np.ones(gangs * (1 + LONE_PODS_A_GANG), np.int64)
    width[:gangs] = 2 ** random.uniform(1, 5, gangs)
    random.shuffle(width)
    request, memory = (random.choice(sizes, len(width)) for sizes in ([500, 1000, 2000], [512, 1024, 2048]))
    seconds, wide = random.uniform(2, 8, len(width)), np.flatnonzero(width > 1)[gangs // 3]
    width[wide], request[wide], memory[wide], seconds[wide] = WIDE, 50, 32, 30
    return _workload(
        np.sort(random.uniform(0, gangs / GANGS_A_SECOND, len(width))), width, request, memory, seconds
    )


class _Site:
    def __init__(
        self, plane: ControlPlane, hosts: list[str | None], nodes: Nodes, workload: Workload
    ) -> None:
        access = grant_access(plane)
        self.plane, self.replicas = plane, [Replica(plane.processes, access, hostname=host) for host in hosts]
        for replica in self.replicas:
            replica.wait_until_ready()
        install_webhook(plane, *self.replicas)
        plane.create_namespace(NAMESPACE)
        self.nodes = VirtualNodes(nodes, labels={REPLAY: NAMESPACE})
        self.maker = PodMaker(workload, NAMESPACE, names.SCHEDULER, workload.task_request)

    @asynccontextmanager
    async def running(self, work: Callable[[Pod], Work]) -> AsyncIterator[tuple[Client, VirtualKubelet]]:
        async with Client(self.plane.kubeconfig, agent="gangs") as client:
            await self.nodes.register(Writer(client))
            yield client, VirtualKubelet(Writer(client), self.nodes, Latencies(), work=work)


def failover(gangs: int, seed: int) -> Iterator[Check]:
    with ControlPlane() as plane:
        site = _Site(plane, ["a", "b"], equal_nodes(8, 12_000, 16_384, 110), _mixed(gangs, seed))
        yield from uvloop.run(_fail_over(site))


async def _fail_over(site: _Site) -> list[Check]:
    workload, killed = site.maker.workload, []
    first, is_gang = workload.task_pods[:-1], workload.task_width > 1
    wide = int(workload.task_width.argmax())

    async def kill_the_leader(client: Client) -> None:
        leaders: list[Replica] = []
        async for changes in Watch(client, site.maker.path, Pod):
            members = [pod for pod in changes.updated if first[wide] <= pod_id(pod) < first[wide] + WIDE]
            if members and not leaders:
                leaders = [replica for replica in site.replicas if replica.leading]
            if leaders and any(pod.spec.node_name for pod in members):
                leaders[0].stop()
                killed.append(leaders[0])
                break
        await asyncio.Future()

    async with site.running(site.maker.work) as (client, kubelet):
        driver = Driver(Writer(client), site.maker, Auditor(site.nodes.allocatable))
        run = await driver.run(lambda _: None, site.plane.etcd.check, kubelet.run(), kill_the_leader(client))
    began, whole = (which.reduceat(run.bound, first) for which in (np.fmin, np.maximum))
    spread, late = whole - began, ~(whole <= np.fmin.reduceat(run.ended, first))
    late &= is_gang
    others = spread[is_gang & (np.arange(len(first)) != wide)]
    left = int((run.bound[first[wide] : first[wide] + WIDE] > began[wide] + 5).sum())
    waits = np.maximum.reduceat(run.bound - run.created, first)[is_gang]
    usual, longest, unfinished = np.median(others), others.max(), np.isnan(run.ended).sum()
    return [
        (True, f"{is_gang.sum()} gangs and {(~is_gang).sum()} lone pods: {len(run.bound):,} pods"),
        (True, f"{run.resizes:,} resizes in {run.wall_seconds:.0f} s"),
        (True, f"gangs waited {waits.mean():.1f} s on average, and {waits.max():.1f} s at most"),
        (bool(killed), f"kill -9 left {left} of a gang's {WIDE} pods unbound, for {spread[wide]:.1f} s"),
        (True, f"others, from first to last binding: {usual:.2f} s at the median, {longest:.2f} s at most"),
        (not late.any(), f"gangs that were not whole before a member ended: {late.sum()}"),
        (not unfinished, f"pods that failed or never finished: {unfinished}"),
        (not run.capacity_violations, f"capacity violations: {run.capacity_violations}"),
    ]


def huge(pods: int) -> Iterator[Check]:
    timed, *_, waits = crowds.measure("gang", pods)
    for what, seconds in timed.items():
        yield True, f"a gang of {pods:,}: {what}: {seconds:.1f} s"
    usual, longest = np.median(waits), max(waits)
    yield longest < 1, f"another tenant waits {usual:.2f} s at the median, {longest:.2f} s at most"
