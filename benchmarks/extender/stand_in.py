"""An API server with the largest cluster that Kubernetes supports, at next to no cost in CPU.

It stamps nodes and pods out from one of each in a real API server, so they have the real size and fields.
It answers their lists, watches and patches itself, as if kubelets acknowledged at once, and hands every
other request to the real one.
"""

import asyncio
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import uvloop
from aiohttp import web

from benchmarks.extender.measuring import PODS, a_pod
from scheduler.kube import ApiError, Client
from scheduler.support import names
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import wait_for
from trace_replay.clusters.sandbox import equal_nodes
from trace_replay.clusters.virtual.background import BackgroundKubelet
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies

PODS_PER_NODE, PODS_PER_JOB, NAMESPACES = 30, 50, 40
NODE_CORES = 40  # requests average one core, so nearly every node has room at first
CANDIDATES = 200  # pods that wait, for filter and prioritize to be asked about
MODEL_POD, WAITING_POD, MODEL_NODE = "model-running", "model-waiting", "node-0"
MODEL_CPU, MODEL_CORES = "777m", "77"  # found again in the models' text, and replaced


def run_model_pods(plane: ControlPlane) -> None:
    model = VirtualNodes(equal_nodes(1, int(MODEL_CORES) * 1000, 500_000, 110))
    with BackgroundKubelet(plane, model, Latencies()):
        for name, node in (MODEL_POD, MODEL_NODE), (WAITING_POD, ""):
            plane.request("POST", PODS, a_pod(name, names.SCHEDULER, MODEL_CPU, {}, nodeName=node))
        pod = f"{PODS}/{MODEL_POD}"
        wait_for(lambda: plane.request("GET", pod)["status"]["phase"] == "Running", "the model pod to run")


def population(nodes: int) -> Iterator[dict[str, str]]:
    """Each running pod's name, namespace, job, CPU and node; and last the candidates, whose node is empty."""
    rng, bound = np.random.default_rng(0), nodes * PODS_PER_NODE
    requests = rng.choice([250, 500, 750, 1000, 1500, 2000], bound // PODS_PER_JOB + CANDIDATES)
    places = [f"node-{place % nodes}" for place in rng.permutation(bound).tolist()]
    for n, node in enumerate(places + [""] * CANDIDATES):
        job = n // PODS_PER_JOB
        yield {
            "name": f"pod-{n}",
            "namespace": f"team-{job % NAMESPACES}",
            "job": f"job-{job}",
            "cpu": f"{requests[job]}m",
            "node": node,
        }


def template(model: dict[str, Any], **fields: str) -> str:
    """The object's JSON, with a %(field)s for each of these values, and for its identity and version."""
    model["metadata"] |= {name: f"@{name}@" for name in ("uid", "resourceVersion")}
    text = json.dumps(model, separators=(",", ":")).replace("%", "%%")
    for field, value in fields.items():
        text = text.replace(f'"{value}"', f'"@{field}@"')
    text = re.sub(r'"(generation|observedGeneration)":\d+', r'"\1":%(generation)d', text)
    return re.sub(r"@(\w+)@", r"%(\1)s", text.replace('"@annotations@"', "%(annotations)s"))


class Kind:
    """A collection. Each object is the fields that fill its `template`."""

    def __init__(self, objects: list[dict[str, Any]]) -> None:
        self.objects = objects
        self._events: list[bytes] = []  # the one at index i has the version i + 2
        self._changed = asyncio.Event()
        self._oldest = 1
        self.lists = 0

    def change(self, found: dict[str, Any], **fields: Any) -> str:
        found |= fields | {"resourceVersion": len(self._events) + 2}
        self._events.append(f'{{"type":"MODIFIED","object":{found["template"] % found}}}\n'.encode())
        self._changed.set()
        return found["template"] % found

    def expire(self) -> None:
        """Make every watcher list again."""
        self._oldest = len(self._events) + 2
        self.change(self.objects[0])

    async def get(self, request: web.Request) -> web.StreamResponse:
        if "watch" in request.query:
            return await self._watch(request)
        start, version = map(int, (request.query.get("continue") or f"0-{len(self._events) + 1}").split("-"))
        end = start + int(request.query["limit"])
        more = end < len(self.objects)
        self.lists += not more
        metadata = json.dumps({"resourceVersion": str(version), "continue": f"{end}-{version}" * more})
        items = ",".join(found["template"] % found for found in self.objects[start:end])
        return web.json_response(text=f'{{"metadata":{metadata},"items":[{items}]}}')

    async def _watch(self, request: web.Request) -> web.StreamResponse:
        reply, version = web.StreamResponse(), int(request.query["resourceVersion"])
        await reply.prepare(request)
        try:
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while version >= self._oldest:
                    self._changed.clear()
                    events, version = self._events[version - 1 :], len(self._events) + 1
                    await reply.write(b"".join(events))
                    await self._changed.wait()
            await reply.write(b'{"type":"ERROR","object":{"code":410,"message":"too old"}}\n')
        except TimeoutError:
            pass
        return reply


class StandIn:
    def __init__(self, client: Client, node: dict, running: dict, waiting: dict, count: int) -> None:
        self._client = client
        self._counts: Counter[str] = Counter()
        serial, shape = itertools.count(), template(node, name=MODEL_NODE, cores=MODEL_CORES)

        def stamp(shape: str, name: str, **fields: Any) -> dict[str, Any]:
            uid = f"00000000-0000-4000-8000-{next(serial):012}"
            return {
                "template": shape,
                "name": name,
                "uid": uid,
                "resourceVersion": 1,
                "generation": 1,
            } | fields

        self._nodes = Kind([stamp(shape, f"node-{n}", cores=NODE_CORES) for n in range(count)])
        for pod in running, waiting:
            pod["metadata"] |= {"name": "@name@", "namespace": "@namespace@", "annotations": "@annotations@"}
        shapes = [template(pod, cpu=MODEL_CPU, node=MODEL_NODE) for pod in (running, waiting)]
        shapes = [shape.replace('"conditions":[', '"conditions":[%(conditions)s', 1) for shape in shapes]
        self._pods = Kind(
            [
                stamp(
                    shapes[not pod["node"]],
                    annotations=json.dumps({names.JOB: pod["job"]}),
                    conditions="",
                    **pod,
                )
                for pod in population(count)
            ]
        )

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/nodes", self._nodes.get),
            web.get("/api/v1/pods", self._pods.get),
            web.route(
                "*",
                r"/api/v1/namespaces/{namespace}/pods/pod-{number:\d+}{part:(/resize|/status)?}",
                self._pod,
            ),
            web.post("/api/v1/namespaces/{namespace}/events", self._event),
            web.route("*", "/bench/{action}", self._control),
            web.route("*", "/{path:.*}", self._forward),
        ]

    async def _pod(self, request: web.Request) -> web.Response:
        pod = self._pods.objects[int(request.match_info["number"])]
        if request.method == "GET":
            return web.json_response(text=pod["template"] % pod)
        patch = await request.json()
        if patch["metadata"].get("resourceVersion") not in (None, str(pod["resourceVersion"])):
            return web.json_response({"code": 409, "message": "the object has been modified"}, status=409)
        if request.match_info["part"] == "/resize":
            self._counts["resizes"] += 1
            cpu = patch["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            return web.json_response(text=self._pods.change(pod, cpu=cpu, generation=pod["generation"] + 1))
        merged = json.loads(pod["annotations"]) | patch["metadata"].get("annotations", {})
        annotations = json.dumps({key: value for key, value in merged.items() if value is not None})
        written = patch.get("status", {}).get("conditions", ())
        ours = "".join(json.dumps(condition) + "," for condition in written) or pod["conditions"]
        return web.json_response(text=self._pods.change(pod, annotations=annotations, conditions=ours))

    async def _event(self, _: web.Request) -> web.Response:
        return web.json_response({}, status=201)

    async def _control(self, request: web.Request) -> web.Response:
        match request.match_info["action"]:
            case "relist":
                self._pods.expire()
            case "crowd":
                for node in self._nodes.objects:
                    self._nodes.change(node, cores=PODS_PER_NODE * 4 // 5)
            case "candidates":
                return web.json_response([pod["template"] % pod for pod in self._pods.objects[-CANDIDATES:]])
        return web.json_response({"resizes": self._counts["resizes"], "lists": self._pods.lists})

    async def _forward(self, request: web.Request) -> web.Response:
        body = await request.json() if request.can_read_body else None
        headers = {"Content-Type": request.content_type} if body else None
        try:
            reply = await self._client.request(
                request.method, request.raw_path, body, headers=headers, timeout=600
            )
        except ApiError as error:
            return web.json_response(
                {"code": error.status, "message": error.message}, status=error.status or 502
            )
        return web.json_response(body=reply)


async def application(kubeconfig: str, nodes: int) -> web.Application:
    client = await Client(kubeconfig).__aenter__()  # lasts as long as the process
    paths = f"/api/v1/nodes/{MODEL_NODE}", f"{PODS}/{MODEL_POD}", f"{PODS}/{WAITING_POD}"
    node, running, waiting = [await client.get(path, dict) for path in paths]
    app = web.Application()
    app.add_routes(StandIn(client, node, running, waiting, nodes).routes())
    return app


if __name__ == "__main__":
    port, kubeconfig, nodes = sys.argv[1:]
    loop = uvloop.new_event_loop()
    web.run_app(
        application(kubeconfig, int(nodes)), host="127.0.0.1", port=int(port), access_log=None, loop=loop
    )
