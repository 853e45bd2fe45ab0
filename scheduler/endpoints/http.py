"""Listening: addresses, TLS, and JSON in and out with a quick refusal of what is malformed or too large."""

import asyncio
import ipaddress
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from allocator.errors import UserError
from scheduler.metrics import Metrics

log = logging.getLogger(__name__)

LARGEST_BODY = 16 << 20  # the API server stops at 3 MiB an object, but an offer may hold whole nodes
BODY_SECONDS = 10

Verb = tuple[type[Any], Callable[[Any], Awaitable[Any]]]  # a request's type, and what answers it


class Address(NamedTuple):
    host: str  # empty for every address, of IPv4 and IPv6 alike
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and 0 < int(port) < 65536):
            raise UserError(f"{flag} must be HOST:PORT, such as 127.0.0.1:8888, not {text!r}")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def server_tls(certificate: Path, key: Path, client_authority: Path | None = None) -> ssl.SSLContext:
    """A context that takes up a renewed certificate at the next handshake."""

    def stamps() -> list[int]:
        return [path.stat().st_mtime_ns for path in (certificate, key)]

    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key, password="")
        if client_authority:
            context.load_verify_locations(client_authority)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    try:
        loaded, latest = stamps(), load()
    except OSError as error:
        files = ", ".join(str(path) for path in (certificate, key, client_authority) if path)
        raise UserError(f"cannot set up TLS from {files}: {error}") from None

    def choose(connection: Any, *_: object) -> None:
        nonlocal latest, loaded
        try:
            if (found := stamps()) != loaded:
                loaded, latest = found, load()
        except OSError as error:  # as when only one of the pair has been replaced yet
            log.warning("kept the last certificate", extra={"file": str(certificate), "error": str(error)})
        connection.context = latest

    latest.sni_callback = choose
    return latest


def json_app(verbs: dict[str, Verb], metrics: Metrics) -> web.Application:
    app = web.Application(client_max_size=LARGEST_BODY)
    for path, verb in verbs.items():
        app.router.add_post(f"/{path}", _handler(path.partition("/")[0], verb, metrics))
    return app


def _handler(name: str, verb: Verb, metrics: Metrics) -> Callable[[web.Request], Awaitable[web.Response]]:
    kind, answer = verb
    decode = msgspec.json.Decoder(kind).decode
    timer, errors = metrics.request_time.labels(name), metrics.request_errors.labels(name)

    async def handle(request: web.Request) -> web.Response:
        began, failed = time.perf_counter(), True
        try:
            if (request.content_length or 0) > LARGEST_BODY:
                raise web.HTTPRequestEntityTooLarge(LARGEST_BODY, request.content_length or 0)
            reply = await answer(decode(await _read(request)))
            failed = isinstance(reply, dict) and bool(reply.get("Error"))
            return web.Response(body=msgspec.json.encode(reply), content_type="application/json")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not a {name} request: {error}") from None
        finally:
            timer.observe(time.perf_counter() - began)
            if failed:
                errors.inc()

    return handle


async def _read(request: web.Request) -> bytes:
    if request.content.is_eof():
        return await request.read()
    try:
        return await asyncio.wait_for(request.read(), BODY_SECONDS)
    except TimeoutError:
        raise web.HTTPRequestTimeout from None


@asynccontextmanager
async def listening(
    what: str, app: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2, auto_decompress=False)
    await runner.setup()
    try:
        try:
            await web.TCPSite(
                runner, address.host or None, address.port, ssl_context=tls, backlog=1024
            ).start()
        except OSError as error:
            raise UserError(f"the {what} cannot listen on {address}: {error.strerror}") from None
        log.info("listening", extra={"server": what, "address": str(address)})
        yield
    finally:
        await runner.cleanup()
