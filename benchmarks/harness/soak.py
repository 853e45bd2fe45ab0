"""A long replay on the local cluster with two replicas, while they and the API server are killed.

Faults come during the first part of the run. The rest is calm, so that one process lives long enough to show
whether its memory grows. A few pods live through it all, and must end at the requests they began with.
"""

import asyncio
import itertools
import json
import math
import random
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import psutil
import uvloop

from allocator.errors import UserError
from scheduler.kube import Client, Watch
from scheduler.kube.quantities import cpu_text, millicores
from scheduler.kube.records import Pod
from scheduler.support import names
from scheduler.support.tasks import race
from trace_replay import scenario as scenarios
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.replicas import Replica, grant_access, install_webhook
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.replay.driver import Driver
from trace_replay.clusters.replay.pods import REPLAY, PodMaker, pod_id
from trace_replay.clusters.virtual import accounting
from trace_replay.clusters.virtual.audit import Auditor
from trace_replay.clusters.virtual.kubelet import VirtualKubelet, Work
from trace_replay.clusters.virtual.metrics_api import serve_metrics
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator import ALPHA
from trace_replay.simulator.node_model import Latencies
from trace_replay.workload import Scenario

FORMAT_VERSION = 1
NAMESPACE, WITNESSES = "soak", "witnesses"
KILL, FAILOVER, API_RESTART = "kill -9 of cpushare", "failover", "API server restart"
LOAD = 1.4
FAULTY_PART = 0.5  # of the pods end before the last fault
RESUME_SECONDS = 20.0
GROWTH_MIB = 10.0
CALM_PODS = 1000  # fewer could not show a leak
GIVE_UP_SECONDS = 120.0


class Recovery(NamedTuple):
    fault: str
    pods_ended: int
    seconds: float  # from the fault until a pod created after it was bound; infinite if it never was


@dataclass
class Findings:
    pods: int
    seed: int
    speed: float
    version: int = FORMAT_VERSION
    seconds: float = 0.0
    resizes: int = 0
    pods_stuck: int = 0
    pods_failed: int = 0
    capacity_violations: list[str] = field(default_factory=list)
    lost_requests: dict[str, str] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    recoveries: list[Recovery] = field(default_factory=list)
    calm_memory: list[tuple[int, float]] = field(default_factory=list)  # pods ended, and the leader's MiB
    notes: list[str] = field(default_factory=list)

    def checks(self) -> list[tuple[bool | None, str]]:
        """Each finding, and whether it passes; None if the run was too short to tell."""

        def none_of(what: str, found: list[str]) -> tuple[bool, str]:
            return not found, "; ".join([f"{what}: {len(found)}", *found[:3]])

        slowest = max(recovery.seconds for recovery in self.recoveries)
        return [
            none_of("capacity violations", self.capacity_violations),
            none_of("lost original requests", [f"{pod} {why}" for pod, why in self.lost_requests.items()]),
            none_of("crashes of cpushare", self.crashes),
            (not self.pods_stuck, f"pods that never finished: {self.pods_stuck}"),
            (not self.pods_failed, f"pods that failed: {self.pods_failed}"),
            (slowest <= RESUME_SECONDS, f"slowest resumption: {slowest:.1f} s (at most {RESUME_SECONDS:g})"),
            self._memory_check(),
        ]

    def _memory_check(self) -> tuple[bool | None, str]:
        """The first quarter of the calm is the new leader's warm-up; the second is compared with the last."""
        if len(self.calm_memory) < 4 or self.calm_memory[-1][0] - self.calm_memory[0][0] < CALM_PODS:
            return None, f"memory: fewer than {CALM_PODS:,} pods ended after the last fault"
        _, early, _, late = (
            np.median(part, axis=0) for part in np.array_split(np.array(self.calm_memory), 4)
        )
        pods, growth = late - early
        text = (
            f"memory: {early[1]:.0f} MiB, then {growth:+.1f} over {pods:,.0f} pods (at most {GROWTH_MIB:g})"
        )
        return bool(growth <= GROWTH_MIB), text


def soak(pods: int, kills: int, seed: int, rate: float, say: Callable[[str], None]) -> Findings:
    """Time is compressed so that pods arrive at `rate` a second."""
    scenario = scenarios.build(None, seed=seed, load=LOAD, max_pods=pods)
    pods = len(scenario.workload.pod_duration)
    speed = rate * scenario.workload.window / pods
    findings = Findings(pods, seed, speed)
    say(f"{findings.pods:,} synthetic pods on {len(scenario.nodes.cpu)} nodes at load {scenario.load:.2f}")
    with ControlPlane() as plane:
        access, flags = grant_access(plane), [f"--time-scale={speed}"]
        replicas = [Replica(plane.processes, access, flags=flags, hostname=host) for host in ("a", "b")]
        for replica in replicas:
            replica.wait_until_ready()
        install_webhook(plane, *replicas)
        for namespace in (NAMESPACE, WITNESSES):
            plane.create_namespace(namespace)
        uvloop.run(_Soak(plane, replicas, scenario, findings, say).run(kills))
    return findings


class _Soak:
    def __init__(
        self,
        plane: ControlPlane,
        replicas: list[Replica],
        scenario: Scenario,
        findings: Findings,
        say: Callable[[str], None],
    ):
        self.plane, self.replicas, self.findings, self.say = plane, replicas, findings, say
        self.nodes = VirtualNodes(scenario.nodes, labels={REPLAY: NAMESPACE})
        self.maker = PodMaker(
            scenario.workload,
            NAMESPACE,
            names.SCHEDULER,
            scenario.workload.task_request,
            speed=findings.speed,
        )
        self.auditor = Auditor(self.nodes.allocatable)
        self.random = random.Random(findings.seed)
        self.ids = itertools.count(findings.pods)
        self.ended = 0
        self.down: Replica | None = None  # kept so on purpose
        self.witnesses: dict[str, int] = {}  # our own pods, and their requests
        self.seen: dict[str, Pod] = {}

    async def run(self, kills: int) -> None:
        async with Client(self.plane.kubeconfig, agent="soak") as self.client:
            self.writer = Writer(self.client)
            kubelet = VirtualKubelet(
                Writer(self.client), self.nodes, Latencies(), speed=self.findings.speed, work=self.work
            )
            await self.nodes.register(self.writer)
            async with serve_metrics(self.plane, kubelet, self.writer):
                await race(self.play(kills), self.watch(), self.restart_what_ends(), kubelet.run())
        self.findings.capacity_violations = self.auditor.violations

    def work(self, pod: Pod) -> Work:
        if pod.metadata.namespace == NAMESPACE:
            return self.maker.work(pod)
        return Work(next(self.ids), 1.0 if pod.metadata.name.startswith("probe") else math.inf)

    async def play(self, kills: int) -> None:
        residents = {
            await self.witness("resident", load.cpu // 8) for load in self.nodes.allocatable.values()
        }
        await self.until(lambda: all(map(self.is_bound, residents)))
        driver = Driver(Writer(self.client), self.maker, Auditor({}))
        faults = asyncio.create_task(self.cause_faults(kills))
        run = await driver.run(
            lambda ended: setattr(self, "ended", ended), self.plane.etcd.check, self.sample_memory(faults)
        )
        self.ended = self.findings.pods  # whatever is stuck, the remaining faults are due
        await faults
        findings = self.findings
        findings.seconds, findings.resizes, findings.notes = run.wall_seconds, run.resizes, run.notes
        findings.pods_failed = run.pods_failed
        findings.pods_stuck = int((np.isfinite(run.created) & np.isnan(run.ended)).sum()) - run.pods_failed

        def short() -> list[str]:
            shown = {name: accounting.cpu_shown(self.seen[name]) for name in residents}
            return [name for name in residents if shown[name] != self.witnesses[name]]

        await self.until(lambda: not short())
        findings.lost_requests |= dict.fromkeys(short(), "did not get its request back on an empty cluster")

    async def cause_faults(self, kills: int) -> None:
        faults = [KILL] * kills + [API_RESTART, FAILOVER]
        self.random.shuffle(faults)
        moments = sorted(self.random.uniform(0.02, FAULTY_PART) * self.findings.pods for _ in faults)
        for fault, moment in zip(faults, moments, strict=True):
            while self.ended < moment:
                await asyncio.sleep(0.1)
            await asyncio.sleep(self.random.uniform(0, 2))  # also when it was already due
            leader, ended = await self.leader(), self.ended
            began = time.monotonic()
            if fault == API_RESTART:
                await asyncio.to_thread(self.plane.restart_api_server)
            elif fault == FAILOVER:
                self.down = leader
                leader.stop()
            else:
                leader.serve.stop()
                leader.serve.start()
            probe = await self.witness("probe", 100)
            resumed = await self.until(lambda probe=probe: self.is_bound(probe))  # type: ignore[misc]
            recovery = Recovery(fault, ended, time.monotonic() - began if resumed else math.inf)
            self.findings.recoveries.append(recovery)
            self.say(f"{ended:>7,} pods ended: {fault}; scheduling resumed after {recovery.seconds:.1f} s")
            if self.down:
                self.down.start()
                await asyncio.to_thread(self.down.wait_until_ready)
                self.down = None

    async def sample_memory(self, faults: asyncio.Task[None]) -> None:
        await asyncio.shield(faults)
        leader = await self.leader()
        while True:
            if leader.serve.running:
                resident = psutil.Process(leader.serve.pid).memory_info().rss / 2**20
                self.findings.calm_memory.append((self.ended, round(resident, 1)))
            await asyncio.sleep(1)

    async def restart_what_ends(self) -> None:
        """As a kubelet would. kube-scheduler ends when it loses its Lease; cpushare never should."""
        while True:
            await asyncio.sleep(0.5)
            for replica in self.replicas:
                if replica is not self.down and not replica.serve.running:
                    self.findings.crashes.append(replica.serve.last_lines(5))
                    replica.serve.start()
                if replica is not self.down and not replica.scheduler.running:
                    replica.scheduler.start()

    async def watch(self) -> None:
        no_placeholders = {"labelSelector": f"!{names.PLACEHOLDER}"}
        async for changes in Watch(self.client, "/api/v1/pods", Pod, no_placeholders):
            self.auditor.observe(changes)
            for pod in changes.updated:
                name = pod.metadata.name
                if pod.metadata.namespace == WITNESSES:
                    self.seen[name] = pod
                request = self.witnesses.get(name) or self.maker.request(pod_id(pod))
                if loss := lost_request(pod, request):
                    self.findings.lost_requests.setdefault(name, loss)

    async def witness(self, role: str, request: int) -> str:
        name = f"{role}-{secrets.token_hex(4)}"
        self.witnesses[name] = request
        container = {
            "name": "main",
            "image": "virtual",
            "resources": {"requests": {"cpu": cpu_text(request)}},
        }
        spec: dict[str, Any] = {
            "schedulerName": names.SCHEDULER,
            "restartPolicy": "Never",
            "containers": [container],
        }
        await self.writer.create(
            f"/api/v1/namespaces/{WITNESSES}/pods", {"metadata": {"name": name}, "spec": spec}
        )
        return name

    def is_bound(self, name: str) -> bool:
        return name in self.seen and bool(self.seen[name].spec.node_name)

    async def leader(self) -> Replica:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            for replica in self.replicas:
                if await asyncio.to_thread(getattr, replica, "leading"):
                    return replica
            await asyncio.sleep(0.1)
        logs = "\n".join(replica.serve.last_lines(10) for replica in self.replicas)
        raise UserError(f"no replica has led for {GIVE_UP_SECONDS:g} s:\n{logs}")

    @staticmethod
    async def until(holds: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while not holds() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return holds()


def lost_request(pod: Pod, request: int) -> str | None:
    """Why the pod, created with `request`, could not be given it back or is outside its bounds."""
    share = accounting.cpu_requested(pod)
    record = json.loads(pod.metadata.annotations.get(names.ORIGINAL, "{}")).get("containers", {}).get("main")
    remembered = millicores(record["request"]) if record else share
    if remembered != request:
        return f"asked for {request}m, but {remembered}m is on record"
    if not ALPHA * request <= share <= request:
        return f"asked for {request}m and has {share}m"
    return None
