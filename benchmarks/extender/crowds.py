"""Does one tenant's crowd hold up another tenant, and does it cost more than in proportion to its size?"""

import asyncio
import itertools
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import uvloop

from allocator.errors import UserError
from benchmarks.extender.measuring import PATIENCE, PODS, Bindings, a_pod, cpu_seconds, writing
from benchmarks.markdown import header, row
from scheduler.config import Config
from scheduler.kube import list_all
from scheduler.kube.records import Pod
from scheduler.support import names
from scheduler.support.tasks import race
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.control_plane.schedulers import DEFAULT_SCHEDULER
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.background import BackgroundKubelet
from trace_replay.clusters.virtual.kubelet import DURATION
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies

TEAM = "crowd"
TEAMS_PODS = f"/api/v1/namespaces/{TEAM}/pods"
CREATORS = 4
PROBE_SECONDS = 0.25
EXPOSE_SECONDS = 2  # in place of 30, which would be most of what is measured
HEADER = header(
    "Crowd | Size | Timed | Seconds | `serve`, CPU s | API writes"
    " | Another tenant's pod, s: median | worst | Pods timed"
)


class Result(NamedTuple):
    timed: dict[str, float]  # seconds, by what took them
    cpu: float
    writes: int  # by anyone
    waits: list[float]  # of the other tenant's pods


class Site(NamedTuple):
    plane: ControlPlane
    writer: Writer
    bindings: Bindings
    nodes: list[str]

    async def create(self, pods: Iterable[dict[str, Any]]) -> None:
        await _a_few_at_a_time(self.writer.create(TEAMS_PODS, pod) for pod in pods)

    async def until_bound(self, size: int) -> float:
        began = time.perf_counter()
        return max([await self.bindings.of(f"pod-{n}") for n in range(size)]) - began


async def _gang(site: Site, size: int) -> dict[str, float]:
    whole = {names.JOB: "gang", names.MIN_PODS: str(size)}
    await site.create(a_pod(f"pod-{n}", names.SCHEDULER, "500m", whole) for n in range(size))
    return {"its last pod is created, until all are bound": await site.until_bound(size)}


async def _job(site: Site, size: int) -> dict[str, float]:
    """It waits for nodes with a label, and then has room for all its pods at once."""
    job, chosen = {names.JOB: "job"}, {TEAM: "welcome"}
    await site.create(
        a_pod(f"pod-{n}", names.SCHEDULER, "500m", job, nodeSelector=chosen) for n in range(size)
    )
    patch = {"metadata": {"labels": chosen}}
    await asyncio.gather(*(site.writer.write("PATCH", f"/api/v1/nodes/{it}", patch) for it in site.nodes))
    return {"room comes, until all are bound": await site.until_bound(size)}


async def _namespaces(site: Site, size: int) -> dict[str, float]:
    """Each is labelled and has one pod, which names no scheduler of ours."""
    creations = []

    async def enrol(n: int) -> None:
        metadata, inside = (
            {"name": f"team-{n}", "labels": {names.ENABLED: "true"}},
            f"/api/v1/namespaces/team-{n}",
        )
        await site.writer.create("/api/v1/namespaces", {"metadata": metadata})
        await site.writer.create(f"{inside}/serviceaccounts", {"metadata": {"name": "default"}})
        began = time.perf_counter()
        await site.writer.create(f"{inside}/pods", a_pod(f"pod-{n}", DEFAULT_SCHEDULER, "500m", {}))
        creations.append(time.perf_counter() - began)

    began = time.perf_counter()
    await _a_few_at_a_time(map(enrol, range(size)))
    await site.until_bound(size)  # there is no default scheduler, so the webhook has taken each
    return {
        "all are created and bound": time.perf_counter() - began,
        "creating a pod, median": float(np.median(creations)),
    }


async def _queue(site: Site, size: int) -> dict[str, float]:
    """Jobs of ten pods, which wait for nodes that only an autoscaler could add."""
    began, shown = time.perf_counter(), int(0.9 * min(size, Config().autoscalers.max_pods))
    await site.create(
        a_pod(f"pod-{n}", names.SCHEDULER, "100", {names.JOB: f"job-{n // 10}"}) for n in range(size)
    )
    path, query = f"/api/v1/namespaces/{names.DEFAULT_NAMESPACE}/pods", {"labelSelector": names.PLACEHOLDER}
    async with asyncio.timeout(PATIENCE):
        while len(await list_all(site.writer.client, path, Pod, query)) < shown:
            await asyncio.sleep(0.5)
    timed = {f"all are created, and autoscalers see {shown} placeholders": time.perf_counter() - began}
    viewer = await asyncio.to_thread(_viewer, site.plane)
    command = [sys.executable, "-m", "cpushare", "explain", f"pod/pod-{size - 1}", f"--kubeconfig={viewer}"]
    for name in "a team's `explain`, which may wait for the Event", "the same again":
        began = time.perf_counter()
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        timed[name] = time.perf_counter() - began
    if "Place:" not in done.stdout:
        raise UserError(f"explain gave no place in the queue: {done.stdout}{done.stderr}")
    return timed


def _viewer(plane: ControlPlane) -> str:
    plane.kubectl("create", "role", "viewer", "-n", TEAM, "--verb=get", "--resource=pods,events")
    plane.kubectl(
        "create", "rolebinding", "viewer", "-n", TEAM, "--role=viewer", f"--serviceaccount={TEAM}:default"
    )
    return str(plane.service_account_kubeconfig(TEAM, "default"))


Crowd = Callable[[Site, int], Awaitable[dict[str, float]]]
CROWDS: dict[str, Crowd] = {"gang": _gang, "job": _job, "namespaces": _namespaces, "queue": _queue}


def run(crowds: Iterable[str], sizes: list[int]) -> Iterator[str]:
    yield HEADER
    for crowd, size in itertools.product(crowds, sizes):
        timed, cpu, writes, waits = measure(crowd, size)
        first = (f"{cpu:.1f}", f"{writes:,}", f"{np.median(waits):.2f}", f"{max(waits):.2f}", len(waits))
        for index, (what, seconds) in enumerate(timed.items()):
            label, rest = (("", ""), [""] * len(first)) if index else ((crowd, f"{size:,}"), first)
            yield row(*label, what, f"{seconds:.3g}", *rest)


def measure(crowd: str, size: int) -> Result:
    nodes = VirtualNodes(equal_nodes(size // 100 + 2, 64_000, 65_536, 110))
    config = {"policy": {"exposeAfterSeconds": EXPOSE_SECONDS}} if crowd == "queue" else {}
    with (
        ControlPlane(controller_manager=False, default_scheduler=False) as plane,
        BackgroundKubelet(plane, nodes, Latencies()),
    ):
        replica = Replica(plane.processes, grant_access(plane), config=config)
        replica.wait_until_leading()
        install_webhook(plane, replica)
        for namespace in TEAM, names.DEFAULT_NAMESPACE:
            plane.create_namespace(namespace)
        cpu, version = cpu_seconds(replica.serve), _version(plane)
        timed, waits = uvloop.run(_beside(plane, list(nodes.allocatable), CROWDS[crowd], size))
        return Result(timed, cpu_seconds(replica.serve) - cpu, _version(plane) - version, waits)


def _version(plane: ControlPlane) -> int:
    """etcd's revision, which each write raises by one."""
    return int(plane.request("GET", "/api/v1/namespaces?limit=1")["metadata"]["resourceVersion"])


async def _beside(
    plane: ControlPlane, nodes: list[str], crowd: Crowd, size: int
) -> tuple[dict[str, float], list[float]]:
    timed: dict[str, float] = {}
    probes: list[asyncio.Task[float]] = []

    async def probe(name: str) -> float:
        began = time.perf_counter()
        await other.create(PODS, a_pod(name, names.SCHEDULER, "500m", {DURATION: "0.1"}))
        return await bindings.of(name) - began

    async def keep_probing() -> None:
        for number in itertools.count():
            probes.append(asyncio.create_task(probe(f"probe-{number}")))
            await asyncio.sleep(PROBE_SECONDS)

    async def play() -> None:
        timed.update(await crowd(Site(plane, writer, bindings, nodes), size))

    async with (
        writing(plane) as writer,
        writing(plane) as other,
        Bindings(other.client, "/api/v1/pods") as bindings,
    ):
        await probe("first")
        await race(play(), keep_probing())
        return timed, await asyncio.gather(*probes)


async def _a_few_at_a_time(works: Iterable[Awaitable[None]]) -> None:
    async def work_through() -> None:
        for work in remaining:
            await work

    remaining = iter(works)
    await asyncio.gather(*(work_through() for _ in range(CREATORS)))
