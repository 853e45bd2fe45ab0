"""The least that an extender can do, on the libraries that cpushare uses: the peer in every row."""

import random
import sys

import msgspec
import uvloop
from aiohttp import web

from scheduler.kube import Client
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.processes import answers

KEEPING_ONE = "/one"  # under this path filter keeps one node, which spares kube-scheduler all scoring


class Arguments(msgspec.Struct):
    NodeNames: list[str]


def start(plane: ControlPlane) -> str:
    port = plane.processes.free_port()
    url = f"http://127.0.0.1:{port}"
    server = plane.processes.start(
        "do-nothing", [sys.executable, "-m", __name__, str(port), plane.kubeconfig]
    )
    server.wait_until(lambda: answers(url))
    return url


async def application(kubeconfig: str) -> web.Application:
    client = await Client(kubeconfig).__aenter__()  # lasts as long as the process
    decode = msgspec.json.Decoder(Arguments).decode

    def reply(body: object) -> web.Response:
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")

    async def ready(_: web.Request) -> web.Response:
        return reply({})

    async def keep_all(request: web.Request) -> web.Response:
        return reply(decode(await request.read()))

    async def keep_one(request: web.Request) -> web.Response:
        return reply(Arguments([random.choice(decode(await request.read()).NodeNames)]))

    async def prefer_none(request: web.Request) -> web.Response:
        decode(await request.read())
        return reply([])

    async def bind(request: web.Request) -> web.Response:
        asked = msgspec.json.decode(await request.read())
        binding = {
            "metadata": {"name": asked["PodName"], "uid": asked["PodUID"]},
            "target": {"kind": "Node", "name": asked["Node"]},
        }
        await client.post(
            f"/api/v1/namespaces/{asked['PodNamespace']}/pods/{asked['PodName']}/binding", binding
        )
        return reply({})

    app = web.Application()
    app.router.add_get("/", ready)
    for prefix, choose in ("", keep_all), (KEEPING_ONE, keep_one):
        verbs = {"filter": choose, "prioritize": prefer_none, "bind": bind}
        app.add_routes([web.post(f"{prefix}/{verb}", handler) for verb, handler in verbs.items()])
    return app


if __name__ == "__main__":
    loop = uvloop.new_event_loop()
    web.run_app(application(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=loop)
