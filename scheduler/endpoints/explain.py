"""The leader's side of `cpushare explain`."""

import math
from collections.abc import Mapping

import numpy as np

from allocator import curves
from allocator.errors import UserError
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.control.waiting import waits_because
from scheduler.endpoints.answers import ADDRESS, POD, NodeAnswer, PodAnswer, containers_of, scheduler_says
from scheduler.endpoints.http import Address
from scheduler.pods.footprint import standing
from scheduler.pods.original import requests_of


def contact(address: Address, pod: str | None) -> dict[str, str]:
    """The annotations by which the leader's Lease says where to ask."""
    reachable = address._replace(host="127.0.0.1") if address.host in ("", "0.0.0.0", "::") else address
    return {ADDRESS: str(reachable)} | ({POD: f"{pod}:{address.port}"} if pod else {})


def answer(cluster: Cluster, query: Mapping[str, str]) -> PodAnswer | NodeAnswer:
    name = query.get("name", "")
    if query.get("kind") == "node":
        if not (node := _node(cluster, name)):
            raise UserError(f"there is no node {name}")
        here = cluster.nodes.present[name]
        entries = [entry for entry in cluster.pods.by_id.values() if entry.fact.node == here]
        node.pods = sorted((_pod(cluster, entry) for entry in entries), key=lambda pod: pod.pod)
        for pod in node.pods:
            pod.price = node.price
        return node
    entry = _find(cluster, name, query.get("namespace"), query.get("usual", ""))
    pod = _pod(cluster, entry)
    pod.place = None if pod.node else cluster.policy.line().place(entry.fact.id)
    node = _node(cluster, pod.node or "")
    pod.price = node.price if node else None
    return pod


def _find(cluster: Cluster, name: str, namespace: str | None, usual: str) -> Entry:
    """Among several pods of that name, the one in the caller's `usual` namespace."""
    found = {
        at: pods[name]
        for at, pods in cluster.pods.by_name.items()
        if name in pods and namespace in (None, at)
    }
    if not found:
        raise UserError(
            f"there is no waiting or running pod {name}" + (f" in {namespace}" if namespace else "")
        )
    if len(found) > 1 and usual not in found:
        raise UserError(f"choose with --namespace: {', '.join(f'{at}/{name}' for at in list(found)[:20])}")
    return found.get(usual) or next(iter(found.values()))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _node(cluster: Cluster, name: str) -> NodeAnswer | None:
    view = cluster.policy.describe_nodes()
    rows = np.flatnonzero(view.node == cluster.nodes.present.get(name, -1))
    if not len(rows):
        return None
    return NodeAnswer(
        node=name,
        allocatable=int(view.allocatable[rows[0]]),
        requested=int(view.requested[rows[0]]),
        floors=int(view.floors[rows[0]]),
        allocated=int(view.committed[rows[0]]),
        price=_finite(view.price[rows[0]] * 1000),
        utility=_finite(view.utility[rows[0]]),
        pods=[],
    )


def _pod(cluster: Cluster, entry: Entry) -> PodAnswer:
    fact, reading, view = entry.fact, entry.reading, cluster.policy.describe_pod(entry.fact.id)
    assert view
    fixed_because = reading.fixed_because if reading else f"it belongs to {entry.pod.spec.scheduler_name}"
    if not (fixed_because or view.elastic):
        fixed_because = (
            "its floor equals its ceiling"
            if fact.floor == fact.ceiling
            else "it is ending, or a resize of it was refused"
        )
    originals = requests_of(entry.pod, reading.original if reading else None)
    now = standing(entry.pod)  # the policy counts a pod that waits for its quota at its request
    return PodAnswer(
        pod=entry.name,
        stage=view.stage,
        node=cluster.nodes.ids.keys.get(view.node),
        request=fact.request,
        floor=fact.floor,
        ceiling=fact.ceiling,
        share=now.spec,
        in_force=now.actual,
        target=view.target,
        resize=view.resize,
        use=view.use,
        curve=curves.NAMES[fact.curve],
        shape=None if fact.curve == curves.MEASURED else fact.shape,
        weight=_finite(view.weight),
        fixed_because=fixed_because or None,
        capped=(reading and reading.annotations.capped) or None,
        waits_because=waits_because(cluster, entry),
        scheduler_says=scheduler_says(entry.pod),
        containers=containers_of(entry.pod, originals),
    )
