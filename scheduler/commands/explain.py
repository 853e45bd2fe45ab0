"""`cpushare explain`: find the leader, ask it about a pod or a node, and print the answer."""

import hmac
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from allocator.errors import UserError
from scheduler.kube import ApiError, installation
from scheduler.kube.leadership import read_lease
from scheduler.kube.quantities import cpu_text
from scheduler.support import names
from scheduler.support.text_table import aligned

TOKEN_HEADER = "X-Cpushare-Token"
ADDRESS, POD = "cpushare.io/address", "cpushare.io/pod"
_KINDS = {"pod": "pod", "pods": "pod", "po": "pod", "node": "node", "nodes": "node", "no": "node"}

Answer = dict[str, Any]


def token(key: bytes | None) -> str:
    """Shows that the caller may read the seal's key."""
    return hmac.digest(key or b"", b"explain", "sha256").hex()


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
        if not (lease and lease.spec.holder_identity and ADDRESS in lease.metadata.annotations):
            raise UserError(f"no cpushare is leading in the namespace {home}; --installed-in names another")
        headers = {TOKEN_HEADER: token(await installation.read_key(client, home))}
        where = lease.metadata.annotations
        try:
            if POD in where:
                path = f"/api/v1/namespaces/{home}/pods/{where[POD]}/proxy/explain"
                return await client.get(path, dict, query=query, headers=headers)
            return await _ask_directly(where[ADDRESS], query, headers)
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
