"""A proxy on loopback between cpushare and the real API server, which injects faults and keeps a log."""

import asyncio
import re
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import yaml
from aiohttp import web

POD_WATCH, POD_LIST = r"^WATCH /api/v1/pods$", r"^GET /api/v1/pods$"


@dataclass
class Fault:
    """For requests whose "METHOD /path" matches. A watch's method is WATCH."""

    pattern: str
    times: float = float("inf")
    status: int = 0  # answer this instead
    retry_after: int = 0
    body: dict | None = None  # with status 200
    applied: bool = False  # forward the request all the same
    delay: float = 0.0
    held: bool = False  # until `lift`
    hits: int = 0
    lifted: threading.Event = field(default_factory=threading.Event)

    def lift(self):
        self.lifted.set()


@dataclass
class Call:
    line: str
    time: float
    authorization: str
    query: dict
    status: int = 0


class Proxy:
    def __init__(self, plane):
        self._plane = plane
        self.faults, self.calls = [], []
        self.watch_delay = 0.0  # of pod events
        self._watches = set()
        self._muted = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig(self, original):
        """The same credentials, through the proxy."""
        config = yaml.safe_load(original.read_text())
        config["clusters"][0]["cluster"] = {"server": self.url}
        path = original.with_suffix(f".{self.url.rpartition(':')[2]}")
        path.write_text(yaml.safe_dump(config))
        return path

    def inject(self, pattern, **options):
        self.faults.append(Fault(pattern, **options))
        return self.faults[-1]

    def seen(self, pattern):
        return [call for call in list(self.calls) if re.search(pattern, call.line)]

    def mute_pod_watches(self):
        """Those that are open now stay open, and never say another word."""
        self._muted |= self._watches

    def cut_pod_watches(self):
        for task in list(self._watches):
            self._loop.call_soon_threadsafe(task.cancel)

    def reset(self):
        for fault in self.faults:
            fault.lift()
        self.faults, self.calls, self.watch_delay = [], [], 0.0
        if self._muted & self._watches:
            self.cut_pod_watches()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        tls = ssl.create_default_context(cafile=self._plane.tls.certificate)
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        self._session = aiohttp.ClientSession(
            self._plane.url, connector=connector, timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        line = f"{'WATCH' if 'watch' in request.query else request.method} {request.path}"
        call = Call(line, time.monotonic(), request.headers.get("Authorization", ""), dict(request.query))
        self.calls.append(call)
        body = await request.read()
        live = (found for found in self.faults if found.hits < found.times and not found.lifted.is_set())
        fault = next((found for found in live if re.search(found.pattern, line)), Fault(""))
        fault.hits += 1
        await asyncio.sleep(fault.delay)
        while fault.held and not fault.lifted.is_set():
            await asyncio.sleep(0.01)
        if not fault.status or fault.applied:
            headers = {
                key: request.headers[key]
                for key in ("Authorization", "Content-Type")
                if key in request.headers
            }
            async with self._session.request(
                request.method, request.rel_url, data=body, headers=headers
            ) as reply:
                call.status = reply.status
                if "watch" in request.query and reply.ok:
                    return await self._stream(request, reply, bool(re.search(POD_WATCH, line)))
                if not fault.status:
                    return web.Response(body=await reply.read(), status=reply.status)
        call.status = fault.status
        wait = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
        return web.json_response(fault.body or {"message": "injected"}, status=fault.status, headers=wait)

    async def _stream(self, request, reply, of_pods):
        response, task, queue = web.StreamResponse(), asyncio.current_task(), asyncio.Queue()

        async def pump():
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    queue.put_nowait((time.monotonic() + self.watch_delay * of_pods, chunk))
            queue.put_nowait((0, b""))

        await response.prepare(request)
        pumping = asyncio.create_task(pump())
        if of_pods:
            self._watches.add(task)
        try:
            while True:
                due, chunk = await queue.get()
                await asyncio.sleep(due - time.monotonic())
                if task in self._muted:
                    await asyncio.Future()
                if not chunk:
                    return response
                await response.write(chunk)
        finally:
            pumping.cancel()
            self._watches.discard(task)
            self._muted.discard(task)
