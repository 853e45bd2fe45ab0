"""The leader's side of `cpushare explain`. CPU is in millicores, and a price in utility per core."""

import numpy as np

from allocator import curves
from allocator.errors import UserError
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.commands.explain import ADDRESS, POD, Answer
from scheduler.endpoints.http import Address
from scheduler.pods.footprint import cpu_of


def contact(address: Address, pod: str | None) -> dict[str, str]:
    """The annotations by which the leader's Lease says where to ask."""
    reachable = address._replace(host="127.0.0.1") if address.host in ("", "0.0.0.0", "::") else address
    return {ADDRESS: str(reachable)} | ({POD: f"{pod}:{address.port}"} if pod else {})


def answer(cluster: Cluster, kind: str, name: str, namespace: str | None) -> Answer:
    if kind == "node":
        if name not in cluster.nodes.present:
            raise UserError(f"there is no node {name}")
        node = cluster.nodes.present[name]
        pods = [_pod(cluster, entry) for entry in cluster.pods.by_id.values() if entry.fact.node == node]
        return _node(cluster, node) | {"pods": sorted(pods, key=lambda pod: pod["pod"])}
    found = [
        pods[name] for at, pods in cluster.pods.by_name.items() if name in pods and namespace in (None, at)
    ]
    if not found:
        raise UserError(
            f"there is no waiting or running pod {name}" + (f" in {namespace}" if namespace else "")
        )
    if len(found) > 1:
        raise UserError(f"choose with --namespace: {', '.join(entry.name for entry in found[:20])}")
    pod = _pod(cluster, found[0])
    on_node = pod["node"] in cluster.nodes.present
    return pod | {"price": _node(cluster, cluster.nodes.present[pod["node"]])["price"] if on_node else None}


def _node(cluster: Cluster, node: int) -> Answer:
    view = cluster.policy.describe_nodes()
    row = np.flatnonzero(view.node == node)[0]
    return {
        "node": cluster.nodes.ids.keys[node],
        "allocatable": int(view.allocatable[row]),
        "requested": int(view.requested[row]),
        "floors": int(view.floors[row]),
        "allocated": int(view.committed[row]),
        "price": float(view.price[row]) * 1000,
        "utility": float(view.utility[row]),
    }


def _pod(cluster: Cluster, entry: Entry) -> Answer:
    fact, reading, view = entry.fact, entry.reading, cluster.policy.describe_pod(entry.fact.id)
    assert view
    fixed_because = reading.fixed_because if reading else f"it belongs to {entry.pod.spec.scheduler_name}"
    if not (fixed_because or view.elastic):
        fixed_because = (
            "its floor equals its ceiling"
            if fact.floor == fact.ceiling
            else "it is ending, or a resize of it was refused"
        )
    originals = reading.original.requests if reading and reading.original else {}
    shares = {found.name: cpu_of(found.resources.requests) for found in entry.pod.spec.containers}
    verdict = entry.pod.condition("PodScheduled")
    return {
        "pod": entry.name,
        "stage": view.stage,
        "node": cluster.nodes.ids.keys.get(view.node),
        "request": fact.request,
        "floor": fact.floor,
        "ceiling": fact.ceiling,
        "share": fact.spec,
        "inForce": fact.actual,
        "target": view.target,
        "resize": view.resize,
        "use": view.use,
        "curve": curves.NAMES[fact.curve],
        "shape": None if fact.curve == curves.MEASURED else fact.shape,
        "weight": view.weight,
        "fixedBecause": fixed_because or None,
        "capped": (reading and reading.terms.capped) or None,
        "waitsBecause": view.waits_because,
        "schedulerSays": verdict.message if verdict and verdict.reason != "SchedulingGated" else None,
        "containers": [
            {"name": name, "request": originals.get(name, share), "share": share}
            for name, share in shares.items()
        ],
    }
