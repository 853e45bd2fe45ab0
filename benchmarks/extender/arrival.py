"""From creating a pod to seeing it bound on crowded nodes: how long it takes, and how many writes."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.extender.measuring import PATIENCE, PODS, Bindings, a_pod, writing
from benchmarks.markdown import header, row
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import wait_for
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


def writes() -> Iterator[str]:
    """By the API server's audit log. A pod comes to a node that another fills, so that one shrinks too."""
    rule = {"level": "Metadata", "verbs": ["create", "update", "patch", "delete"], "namespaces": ["default"]}
    rule["userGroups"] = ["system:serviceaccounts"]  # cpushare, and its kube-scheduler
    with tempfile.TemporaryDirectory(prefix="cpushare-bench-") as scratch:
        policy, log = Path(scratch, "policy.json"), Path(scratch, "audit.log")
        kind = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"]}
        policy.write_text(json.dumps(kind | {"rules": [rule]}))
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
        with (
            ControlPlane(controller_manager=False, default_scheduler=False, api_server_flags=flags) as plane,
            BackgroundKubelet(plane, VirtualNodes(equal_nodes(1, 4000, 4096, 110)), Latencies()),
        ):
            # Holding a node is one write for the node, whatever its pods do.
            replica = Replica(
                plane.processes, grant_access(plane), config={"autoscalers": {"holdNodes": False}}
            )
            replica.wait_until_leading()
            install_webhook(plane, replica)
            for name, cpu in ("resident", "4"), ("newcomer", "2"):
                before = log.stat().st_size
                plane.request("POST", PODS, a_pod(name, names.SCHEDULER, cpu, {}))
                wait_for(partial(_is_running, plane, name), f"{name} to run")
                time.sleep(SETTLE_SECONDS)
        calls = [json.loads(line) for line in log.read_text().splitlines()]
        first = log.read_bytes()[:before].count(b"\n")
    yield header("For | Writes | Which")
    for what, name, some in (
        ("A pod that starts in full", "resident", calls[:first]),
        ("A pod that starts shrunken", "newcomer", calls[first:]),
        ("A resize of a running pod", "resident", calls[first:]),
    ):
        made = Counter(_kind_of(call) for call in some if call["objectRef"]["name"].startswith(name))
        yield row(what, made.total(), ", ".join(made.elements()))


def _is_running(plane: ControlPlane, pod: str) -> bool:
    return bool(plane.request("GET", f"{PODS}/{pod}")["status"]["phase"] == "Running")


def _kind_of(call: dict) -> str:
    target, whose = call["objectRef"], "" if call["userAgent"] == "cpushare" else " (kube-scheduler's)"
    return f"{call['verb']} {target.get('subresource', target['resource'])}{whose}"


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
