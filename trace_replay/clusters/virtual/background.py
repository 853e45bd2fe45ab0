"""Virtual nodes for synchronous callers: their kubelet runs in a thread."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Self

from scheduler.kube import Client
from trace_replay.clusters.control_plane.local import ControlPlane
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.virtual.kubelet import VirtualKubelet
from trace_replay.clusters.virtual.metrics_api import serve_metrics
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.simulator.node_model import Latencies


class BackgroundKubelet:
    """The nodes are Ready on entering. With `measured`, their pods' use is served as metrics.k8s.io."""

    def __init__(
        self,
        plane: ControlPlane,
        nodes: VirtualNodes,
        latencies: Latencies,
        *,
        speed: float = 1.0,
        measured: bool = False,
        kind: type[VirtualKubelet] = VirtualKubelet,
    ):
        self._plane, self._nodes, self._latencies = plane, nodes, latencies
        self._speed, self._measured, self._kind = speed, measured, kind
        self._ready: Future[None] = Future()
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        self.loop = asyncio.new_event_loop()
        self._task = self.loop.create_task(self._run())
        self._thread = threading.Thread(target=self._work, name="virtual-kubelet", daemon=True)
        self._thread.start()
        self._ready.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self.loop.close()
        self.check()

    def check(self) -> None:
        """Raise what ended the kubelet, if anything has."""
        if self._failure:
            raise self._failure

    def _work(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                self.loop.run_until_complete(self._task)
        except Exception as error:
            self._failure = error
            if not self._ready.done():
                self._ready.set_exception(self._failure)
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())

    async def _run(self) -> None:
        async with AsyncExitStack() as stack:
            writer = Writer(await stack.enter_async_context(Client(self._plane.kubeconfig, agent="kubelet")))
            self.kubelet = self._kind(writer, self._nodes, self._latencies, speed=self._speed)
            await self._nodes.register(writer)
            if self._measured:
                await stack.enter_async_context(serve_metrics(self._plane, self.kubelet, writer))
            self._ready.set_result(None)
            await self.kubelet.run()
