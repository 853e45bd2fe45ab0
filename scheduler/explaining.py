"""`cpushare explain`: the leader's answer about a pod or a node, and how the command finds the leader."""

from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import numpy as np

from allocator import curves
from allocator.errors import UserError
from scheduler import installation, names
from scheduler.http import Address
from scheduler.kube import ApiError
from scheduler.kube.quantities import cpu_text
from scheduler.leadership import read_lease
from scheduler.mirror import Entry, Mirror
from scheduler.pods.footprint import cpu_of
from scheduler.pods.original import Seal
from scheduler.tables import aligned

TOKEN_HEADER = "X-Cpushare-Token"
_ADDRESS, _POD = "cpushare.io/address", "cpushare.io/pod"
_KINDS = {"pod": "pod", "pods": "pod", "po": "pod", "node": "node", "nodes": "node", "no": "node"}

Answer = dict[str, Any]


def token(seal: Seal) -> str:
    return seal.sign(b"explain")


def contact(address: Address, pod: str | None) -> dict[str, str]:
    """The annotations by which the leader's Lease says where to ask."""
    reachable = address._replace(host="127.0.0.1") if address.host in ("0.0.0.0", "::") else address
    return {_ADDRESS: str(reachable)} | ({_POD: f"{pod}:{address.port}"} if pod else {})


async def ask(
    subject: str,
    namespace: str | None,
    installed_in: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> Answer:
    kind, _, name = subject.partition("/")
    if kind.lower() not in _KINDS or not name:
        raise UserError(f"give pod/NAME or node/NAME, not {subject!r}")
    query = {"kind": _KINDS[kind.lower()], "name": name} | ({"namespace": namespace} if namespace else {})
    async with installation.connect(kubeconfig, context) as client:
        home = await installation.find_namespace(client, installed_in)
        lease = await read_lease(client, home, names.WRITER_LEASE)
        if not (lease and lease.spec.holder_identity and _ADDRESS in lease.metadata.annotations):
            raise UserError(f"no cpushare is leading in the namespace {home}; --installed-in names another")
        headers = {TOKEN_HEADER: token(Seal(await installation.read_key(client, home)))}
        where = lease.metadata.annotations
        try:
            if _POD in where:
                path = f"/api/v1/namespaces/{home}/pods/{where[_POD]}/proxy/explain"
                return await client.get(path, dict, query=query, headers=headers)
            return await _ask_directly(where[_ADDRESS], query, headers)
        except ApiError as error:
            leader = lease.spec.holder_identity
            raise UserError(
                error.message if error.status == 404 else f"cannot ask the leader, {leader}: {error}"
            ) from None


async def _ask_directly(address: str, query: dict[str, str], headers: dict[str, str]) -> Answer:
    url, timeout = f"http://{address}/explain", aiohttp.ClientTimeout(30)
    try:
        async with aiohttp.request("GET", url, params=query, headers=headers, timeout=timeout) as reply:
            if reply.status != 200:
                raise ApiError(reply.status, await reply.text())
            return msgspec.json.decode(await reply.read())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ApiError(0, str(error) or "timed out") from error


def answer(mirror: Mirror, kind: str, name: str, namespace: str | None) -> Answer:
    """CPU is in millicores, and the price in utility per core."""
    mirror.flush()
    if kind == "node":
        if name not in mirror.nodes.present:
            raise UserError(f"there is no node {name}")
        node = mirror.nodes.present[name]
        pods = [_pod(mirror, entry) for entry in mirror.by_id.values() if entry.fact.node == node]
        return _node(mirror, node) | {"pods": sorted(pods, key=lambda pod: pod["pod"])}
    found = [pods[name] for at, pods in mirror.by_name.items() if name in pods and namespace in (None, at)]
    if not found:
        raise UserError(
            f"there is no waiting or running pod {name}" + (f" in {namespace}" if namespace else "")
        )
    if len(found) > 1:
        raise UserError(f"choose with --namespace: {', '.join(entry.name for entry in found[:20])}")
    pod = _pod(mirror, found[0])
    on_node = pod["node"] in mirror.nodes.present
    return pod | {"price": _node(mirror, mirror.nodes.present[pod["node"]])["price"] if on_node else None}


def _node(mirror: Mirror, node: int) -> Answer:
    view = mirror.policy.describe_nodes()
    row = np.flatnonzero(view.node == node)[0]
    return {
        "node": mirror.nodes.ids.keys[node],
        "allocatable": int(view.allocatable[row]),
        "requested": int(view.requested[row]),
        "floors": int(view.floors[row]),
        "allocated": int(view.committed[row]),
        "price": float(view.price[row]) * 1000,
        "utility": float(view.utility[row]),
    }


def _pod(mirror: Mirror, entry: Entry) -> Answer:
    fact, reading, view = entry.fact, entry.reading, mirror.policy.describe_pod(entry.fact.id)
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
        "node": mirror.nodes.ids.keys.get(view.node),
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


def as_text(answer: Answer) -> str:
    return _node_text(answer) if "pods" in answer else _pod_text(answer)


def _cpu(millicores: float | None) -> str:
    return "-" if millicores is None else cpu_text(round(millicores))


def _price(price: float) -> str:
    return f"{price:.3g} (utility per core)" if price else "0 (no pod would gain from more CPU)"


def _pod_text(pod: Answer) -> str:
    bound, elastic = pod["stage"] == "bound", not pod["fixedBecause"]
    containers = (
        f"{found['name']} {_cpu(found['share'])} of {_cpu(found['request'])}" for found in pod["containers"]
    )
    shape = "" if pod["shape"] is None else f", shape {pod['shape']:g}"
    lines = {
        "Pod": pod["pod"],
        "Stage": pod["stage"],
        "Node": pod["node"],
        "Waits because": pod["waitsBecause"],
        "kube-scheduler": pod["schedulerSays"],
        "Request": _cpu(pod["request"]),
        "Floor": _cpu(pod["floor"]),
        "Ceiling": _cpu(pod["ceiling"]),
        "Share": _cpu(pod["share"])
        + (f" ({_cpu(pod['inForce'])} in force)" if pod["inForce"] != pod["share"] else ""),
        "Next share": pod["target"] and _cpu(pod["target"]),
        "Resize": bound and elastic and pod["resize"],
        "Containers": len(pod["containers"]) > 1 and ", ".join(containers),
        "Measured use": pod["use"] is not None and _cpu(pod["use"]),
        "Fixed load": pod["fixedBecause"],
        "Capped": pod["capped"],
        "Curve": elastic and pod["curve"] + shape,
        "Weight": elastic and f"{pod['weight']:.3g}",
        "Node's price": pod["price"] is not None and _price(pod["price"]),
    }
    return aligned([(f"{label}:", value) for label, value in lines.items() if value])


def _node_text(node: Answer) -> str:
    figures = [
        (f"{key.title()}:", _cpu(node[key])) for key in ("allocatable", "requested", "floors", "allocated")
    ]
    head = [
        ("Node:", node["node"]),
        *figures,
        ("Price:", _price(node["price"])),
        ("Utility:", f"{node['utility']:.4g}"),
    ]
    rows = [
        (
            pod["pod"],
            *(_cpu(pod[key]) for key in ("request", "floor", "ceiling", "share", "use")),
            *(("-", "-") if pod["fixedBecause"] else (f"{pod['weight']:.3g}", pod["curve"])),
            f"fixed: {pod['fixedBecause'].partition(';')[0]}" if pod["fixedBecause"] else pod["resize"],
        )
        for pod in node["pods"]
    ]
    header = ("POD", "REQUEST", "FLOOR", "CEILING", "SHARE", "USE", "WEIGHT", "CURVE", "STATE")
    return aligned(head) + (f"\n\n{aligned([header, *rows])}" if rows else "")
