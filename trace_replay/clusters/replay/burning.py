"""Pods that really use CPU, and a scenario cut to the size of real nodes."""

import math
from dataclasses import replace

import numpy as np

from allocator.errors import UserError
from scheduler.kube import Client, list_all
from scheduler.kube.records import Node, Pod
from trace_replay.clusters.replay.entry import Entry
from trace_replay.clusters.virtual.accounting import MIB
from trace_replay.clusters.virtual.audit import Load, allocatable, load_of
from trace_replay.results.measure import measure
from trace_replay.simulator import simulate
from trace_replay.workload import Nodes, Scenario, Workload

IMAGE = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1"
BURNER_MEMORY = 16  # MiB
STEP = 20  # the kernel's ticks of 10 ms
# What a real pod costs beyond its process, on kubelet 1.34 with containerd. A trace's figures include both.
STOP_SECONDS = 1.3  # from the process's exit until the pod has Succeeded, and its request is free
RUNTIME_WORK = 400.0  # millicore-seconds that the kubelet and the runtime spend on it

# Each worker uses $2 ticks of CPU by the kernel's count, so a starved pod takes longer. Each step of its work
# lasts at least as long as its demand allows, so an idle node does not make it quicker.
_SCRIPT = f"""
used() {{ read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user kernel _ </proc/self/stat; used=$((user + kernel)); }}
now() {{ read -r up _ </proc/uptime; now=$((${{up%.*}} * 100 + 1${{up#*.}} - 100)); }}
work() {{
  used=0
  while [ $used -lt $2 ]; do
    now; began=$now; from=$used; until=$((used + ({STEP} * $3 + 999) / 1000))
    while [ $used -lt $until ] && [ $used -lt $2 ]; do used; done
    now; rest=$((began + (used - from) * 1000 / $3 - now))
    [ $rest -le 0 ] || sleep $((rest / 100)).$((rest / 10 % 10))$((rest % 10))
  done
}}
for _ in $(seq $1); do work "$@" & done
wait
"""


def burn_command(seconds: float, millicores: float) -> list[str]:
    """A shell command that lasts `seconds` when it gets `millicores`."""
    workers = math.ceil(millicores / 1000)
    rate = max(round(millicores / workers), 1)
    ticks = max(round(seconds * rate / 10), 1)
    # Kubernetes reads $$ as $, and $(NAME) as a variable.
    return ["sh", "-c", _SCRIPT.replace("$", "$$"), "burn", str(workers), str(ticks), str(rate)]


async def real_nodes(client: Client) -> dict[str, Load]:
    """The nodes that take any pod, and their allocatable resources."""
    nodes = await list_all(client, "/api/v1/nodes", Node)
    open_to_all = (node for node in nodes if not node.spec.unschedulable and not node.spec.taints)
    return {node.metadata.name: allocatable(node) for node in open_to_all}


async def free_room(client: Client) -> Nodes:
    free = {name: np.array(load) for name, load in (await real_nodes(client)).items()}
    for pod in await list_all(client, "/api/v1/pods", Pod):
        if pod.spec.node_name in free and not pod.ended:
            free[pod.spec.node_name] -= load_of(pod)
    rooms = (room // (1, MIB, 1) for room in free.values())
    usable = [room for room in rooms if (room >= (100, BURNER_MEMORY, 1)).all()]
    if not usable:
        raise UserError("--burn needs a real node that has no taint and at least 100m of CPU unrequested")
    return Nodes(*np.array(usable).T)


def fit(scenario: Scenario, room: Nodes) -> Scenario:
    """Pods are scaled to the size of the real nodes, and arrivals are spread or packed to keep the load."""
    workload = scenario.workload
    size = min(1.0, room.cpu.max() / scenario.nodes.cpu.max())
    requests = np.maximum(workload.task_request * size, 1).astype(np.int64)
    spread = size * scenario.nodes.cpu.sum() / room.cpu.sum()
    fitted = replace(
        workload,
        job_arrival=workload.job_arrival * spread,
        window=workload.window * spread,
        task_request=requests,
        task_memory=np.full_like(requests, BURNER_MEMORY),
        pod_demand=np.maximum(workload.pod_demand * size, 10.0),
    )
    load = fitted.offered_cpu() / room.cpu.sum()
    note = (
        f"Pods burn CPU on real nodes instead: {len(room.cpu)} with {room.cpu.sum() / 1000:g} free cores. "
        f"Requests and demands are multiplied by {size:.3g} and arrival times by {spread:.3g}, memory is not "
        f"replayed, and the load is {load:.2f}."
    )
    return Scenario(fitted.noting(note), room, load, scenario.seed)


def prediction(scenario: Scenario, entry: Entry) -> str:
    """What the simulator makes of a fitted scenario. Real delays count `speed` times over."""

    def mean(workload: Workload, more_delay: float) -> float:
        start, resize = entry.latencies.start + more_delay, entry.latencies.resize
        latencies = replace(entry.latencies, start=start * entry.speed, resize=resize * entry.speed)
        run = simulate(
            replace(scenario, workload=workload),
            entry.contender.strategy(),
            entry.settings,
            solver=entry.contender.solver,
            latencies=latencies,
            alpha=entry.alpha,
            beta=entry.beta,
        )
        return float(measure(scenario, run).completion.mean())

    bare = scenario.workload
    real = replace(bare, pod_demand=bare.pod_demand + RUNTIME_WORK * entry.speed / bare.pod_duration)
    return (
        f"On these nodes the simulator gives a mean completion time of {mean(real, STOP_SECONDS):.1f} s,"
        f" or {mean(bare, 0.0):.1f} s if containers cost no CPU and ended at once."
    )
