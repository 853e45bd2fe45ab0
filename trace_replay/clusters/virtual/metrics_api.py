"""Serves the virtual pods' use as metrics.k8s.io, through the API server, as metrics-server would."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from scheduler.kube import ApiError
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.writing import PATIENCE_SECONDS, Writer
from trace_replay.clusters.virtual import accounting
from trace_replay.clusters.virtual.kubelet import Measurement, Use, VirtualKubelet

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
ROOT = f"/apis/{GROUP}/{VERSION}"


@asynccontextmanager
async def serve_metrics(plane: ControlPlane, kubelet: VirtualKubelet, writer: Writer) -> AsyncIterator[None]:
    def reply(kind: str, **body: Any) -> web.Response:
        return web.json_response({"kind": kind, "apiVersion": f"{GROUP}/{VERSION}", **body})

    async def resources(_: web.Request) -> web.Response:
        pods = {
            "name": "pods",
            "singularName": "",
            "namespaced": True,
            "kind": "PodMetrics",
            "verbs": ["list"],
        }
        return reply("APIResourceList", apiVersion="v1", groupVersion=f"{GROUP}/{VERSION}", resources=[pods])

    async def pods(request: web.Request) -> web.Response:
        namespace = request.match_info.get("namespace")
        measurement = kubelet.measure()
        uses = (use for use in measurement.uses if namespace in (None, use.pod.metadata.namespace))
        return reply("PodMetricsList", metadata={}, items=[_pod_metrics(use, measurement) for use in uses])

    app = web.Application()
    app.router.add_get(ROOT, resources)
    app.router.add_get(f"{ROOT}/pods", pods)
    app.router.add_get(f"{ROOT}/namespaces/{{namespace}}/pods", pods)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.tls.certificate, plane.tls.key)
    port = plane.processes.free_port()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        await _register(writer, port)
        yield
    finally:
        await runner.cleanup()


async def _register(writer: Writer, port: int) -> None:
    # Endpoints may not be on loopback, but an ExternalName may.
    service = {
        "metadata": {"name": "virtual-metrics"},
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    }
    await writer.create("/api/v1/namespaces/kube-system/services", service)
    spec = {
        "group": GROUP,
        "version": VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": "kube-system", "name": "virtual-metrics", "port": port},
    }
    api_service = {"metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec}
    await writer.create("/apis/apiregistration.k8s.io/v1/apiservices", api_service)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            try:
                await writer.client.get(f"{ROOT}/pods", dict)
                return
            except ApiError:
                await asyncio.sleep(0.05)


def _pod_metrics(use: Use, measurement: Measurement) -> dict[str, Any]:
    """The model knows only the pod's total, which is shown as its first container's."""
    metadata = use.pod.metadata
    total = {"cpu": f"{round(use.millicores * 1e6)}n", "memory": str(accounting.memory_requested(use.pod))}
    return {
        "metadata": {"name": metadata.name, "namespace": metadata.namespace},
        "timestamp": measurement.timestamp,
        "window": f"{measurement.window:.3f}s",
        "containers": [
            {"name": container.name, "usage": {"cpu": "0", "memory": "0"} if index else total}
            for index, container in enumerate(use.pod.spec.containers)
        ],
    }
