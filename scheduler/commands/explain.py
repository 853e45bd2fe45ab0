"""`cpushare explain`: ask the leader about a pod or a node, if the user may, and print the answer."""

from pathlib import Path

import aiohttp
import msgspec

from allocator.errors import UserError
from scheduler.commands import own_pod
from scheduler.endpoints.answers import ADDRESS, POD, TOKEN_HEADER, NodeAnswer, PodAnswer, token
from scheduler.kube import ApiError, Client, installation
from scheduler.kube.leadership import read_lease
from scheduler.kube.quantities import cpu_text
from scheduler.support import names
from scheduler.support.text_table import aligned

_KINDS = {"pod": "pod", "pods": "pod", "po": "pod", "node": "node", "nodes": "node", "no": "node"}


async def ask(
    subject: str,
    namespace: str | None,
    installed_in: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> PodAnswer | NodeAnswer:
    kind, _, name = subject.partition("/")
    if kind.lower() not in _KINDS or not name:
        raise UserError(f"give pod/NAME or node/NAME, not {subject!r}")
    query = {"kind": _KINDS[kind.lower()], "name": name} | ({"namespace": namespace} if namespace else {})
    async with installation.connect(kubeconfig, context) as client:
        try:
            return await _ask_leader(client, installed_in, query | {"usual": client.namespace or ""})
        except ApiError as error:
            if error.status != 403:
                raise
            if query["kind"] == "node":
                raise UserError(f"a node is explained only to cpushare's operators: {error}") from None
        return await own_pod.explain(client, namespace or client.namespace or "default", name)


async def _ask_leader(
    client: Client, installed_in: str | None, query: dict[str, str]
) -> PodAnswer | NodeAnswer:
    """A user who is no operator gets a 403 from the API server, before anything is sent to cpushare."""
    home = await installation.find_namespace(client, installed_in)
    key = await installation.read_key(client, home)
    lease = await read_lease(client, home, names.WRITER_LEASE)
    if not (lease and lease.spec.holder_identity and ADDRESS in lease.metadata.annotations):
        raise UserError(f"no cpushare is leading in the namespace {home}; --installed-in names another")
    headers, where = {TOKEN_HEADER: token(key)}, lease.metadata.annotations
    try:
        if POD in where:
            path = f"/api/v1/namespaces/{home}/pods/{where[POD]}/proxy/explain"
            reply = await client.request("GET", path, query=query, headers=headers)
        else:
            reply = await _ask_directly(where[ADDRESS], query, headers)
    except ApiError as error:
        leader = lease.spec.holder_identity
        raise UserError(
            error.message if error.status == 404 else f"cannot ask the leader, {leader}: {error}"
        ) from None
    try:
        if query["kind"] == "node":
            return msgspec.json.decode(reply, type=NodeAnswer)
        return msgspec.json.decode(reply, type=PodAnswer)
    except msgspec.DecodeError as error:
        raise UserError(f"cannot read the leader's answer; use its version of cpushare: {error}") from None


async def _ask_directly(address: str, query: dict[str, str], headers: dict[str, str]) -> bytes:
    url, timeout = f"http://{address}/explain", aiohttp.ClientTimeout(30)
    try:
        async with aiohttp.request("GET", url, params=query, headers=headers, timeout=timeout) as reply:
            if reply.status != 200:
                raise ApiError(reply.status, await reply.text())
            return await reply.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ApiError(0, str(error) or "timed out") from error


def as_json(answer: PodAnswer | NodeAnswer) -> str:
    return msgspec.json.format(msgspec.json.encode(answer)).decode()


def as_text(answer: PodAnswer | NodeAnswer) -> str:
    return _node_text(answer) if isinstance(answer, NodeAnswer) else _pod_text(answer)


def _cpu(millicores: float | None) -> str:
    return "-" if millicores is None else cpu_text(round(millicores))


def _number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _price(price: float | None) -> str:
    return "0 (no pod would gain from more CPU)" if price == 0 else f"{_number(price)} (utility per core)"


def _pod_text(pod: PodAnswer) -> str:
    bound, elastic = pod.stage == "bound", not pod.fixed_because
    containers = (f"{found.name} {_cpu(found.share)} of {_cpu(found.request)}" for found in pod.containers)
    shape = "" if pod.shape is None else f", shape {pod.shape:g}"
    lines = {
        "Pod": pod.pod,
        "Stage": pod.stage,
        "Node": pod.node,
        "Waits because": pod.waits_because,
        "Place": pod.place and f"about number {pod.place} in its namespace's queue",
        "kube-scheduler": pod.scheduler_says,
        "Request": _cpu(pod.request),
        "Floor": _cpu(pod.floor),
        "Ceiling": _cpu(pod.ceiling),
        "Share": _cpu(pod.share) + (f" ({_cpu(pod.in_force)} in force)" if pod.in_force != pod.share else ""),
        "Next share": pod.target and _cpu(pod.target),
        "Resize": bound and elastic and pod.resize,
        "Containers": len(pod.containers) > 1 and ", ".join(containers),
        "Measured use": pod.use is not None and _cpu(pod.use),
        "Fixed load": pod.fixed_because,
        "Capped": pod.capped,
        "Curve": elastic and pod.curve and pod.curve + shape,
        "Weight": elastic and pod.weight is not None and _number(pod.weight),
        "Node's price": pod.price is not None and _price(pod.price),
    }
    return aligned([(f"{label}:", value) for label, value in lines.items() if value])


def _node_text(node: NodeAnswer) -> str:
    head = [
        ("Node:", node.node),
        ("Allocatable:", _cpu(node.allocatable)),
        ("Requested:", _cpu(node.requested)),
        ("Floors:", _cpu(node.floors)),
        ("Allocated:", _cpu(node.allocated)),
        ("Price:", _price(node.price)),
        ("Utility:", _number(node.utility, 4)),
    ]
    rows = [
        (
            pod.pod,
            *map(_cpu, (pod.request, pod.floor, pod.ceiling, pod.share, pod.use)),
            *(("-", "-") if pod.fixed_because else (_number(pod.weight), pod.curve)),
            f"fixed: {pod.fixed_because.partition(';')[0]}" if pod.fixed_because else pod.resize,
        )
        for pod in node.pods
    ]
    header = ("POD", "REQUEST", "FLOOR", "CEILING", "SHARE", "USE", "WEIGHT", "CURVE", "STATE")
    return aligned(head) + (f"\n\n{aligned([header, *rows])}" if rows else "")
