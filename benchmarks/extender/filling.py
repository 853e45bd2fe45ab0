"""Puts the stand-in's nodes and pods into a real control plane.

Creating 150,000 running pods takes five minutes. So only the first of each kind is created, and the others
are copies of what the API server stored for it, written straight into the control plane's own etcd.
"""

import asyncio
import json
import uuid
from base64 import b64decode, b64encode
from itertools import islice
from typing import Any

import msgspec
import urllib3

from allocator.errors import UserError
from benchmarks.extender import stand_in
from benchmarks.extender.measuring import PODS, a_pod, writing
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.nodes import VirtualNodes

PUTS = 128  # the most that etcd takes at once
OWN = ("name", "namespace", "job", "node", "uid")  # a copy's differ from its model's, but are as long


def fill(plane: ControlPlane, nodes: int) -> list[str]:
    """Returns the pods that wait."""
    stand_in.run_model_pods(plane)
    status = json.dumps({"status": plane.request("GET", f"{PODS}/{stand_in.MODEL_POD}")["status"]})
    for team in range(stand_in.NAMESPACES):
        plane.create_namespace(f"team-{team}")
    asyncio.run(_register(plane, nodes))
    tls = plane.etcd_tls
    http = urllib3.PoolManager(ca_certs=str(tls.certificate), cert_file=tls.certificate, key_file=tls.key)

    def etcd(verb: str, body: object) -> Any:
        reply = http.request("POST", f"{plane.etcd_url}/v3/kv/{verb}", body=msgspec.json.encode(body))
        if reply.status != 200:
            raise UserError(f"etcd answered {reply.status}: {reply.data.decode()}")
        return reply.json()

    waiting, copies = [], []
    models: dict[tuple, tuple[dict[str, str], bytes]] = {}
    for pod in stand_in.population(nodes):
        pod["uid"] = str(uuid.uuid4())
        kind = (pod["cpu"], *(len(pod[field]) for field in OWN))
        if kind in models and pod["node"]:
            copies.append((pod, *models[kind]))
            continue
        path = f"/api/v1/namespaces/{pod['namespace']}/pods"
        made = a_pod(pod["name"], names.SCHEDULER, pod["cpu"], {names.JOB: pod["job"]}, nodeName=pod["node"])
        created = plane.request("POST", path, made)
        if not pod["node"]:
            waiting.append(json.dumps(created))
            continue
        running = json.loads(status.replace(stand_in.MODEL_CPU, pod["cpu"]))
        plane.request("PATCH", f"{path}/{pod['name']}/status", running)
        stored = b64decode(etcd("range", {"key": _key(pod)})["kvs"][0]["value"])
        models[kind] = pod | {"uid": created["metadata"]["uid"]}, stored
    plane.stop_api_server()
    puts = ({"request_put": {"key": _key(copy[0]), "value": _stamped(*copy)}} for copy in copies)
    while some := list(islice(puts, PUTS)):
        etcd("txn", {"success": some})
    plane.start_api_server()
    return waiting


def _key(pod: dict[str, str]) -> str:
    return b64encode(f"/registry/pods/{pod['namespace']}/{pod['name']}".encode()).decode()


def _stamped(pod: dict[str, str], model: dict[str, str], stored: bytes) -> bytes:
    for field in OWN:
        length = bytes([len(pod[field])])  # which protobuf puts before a string
        stored = stored.replace(length + model[field].encode(), length + pod[field].encode())
    return stored


async def _register(plane: ControlPlane, nodes: int) -> None:
    async with writing(plane) as writer:
        await VirtualNodes(equal_nodes(nodes, stand_in.NODE_CORES * 1000, 500_000, 110)).register(writer)
