"""A raw asynchronous client: paths and JSON in, bytes out."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from allocator.errors import UserError
from scheduler.kube.credentials import Login

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

T = TypeVar("T")
Query = Mapping[str, str | int]
Write = Callable[[float], Coroutine[None, None, bytes]]  # takes the seconds that the server may spend on it


class ApiError(Exception):
    """A request that failed. Status 0 means that no answer came, so a write may still be applied."""

    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(f"{status} {message}" if status else message)
        self.status = status
        self.message = message
        self.retry_after = retry_after


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Client:
    """Use as `async with Client(kubeconfig) as client`."""

    def __init__(
        self, kubeconfig: Path | str | None = None, context: str | None = None, *, agent: str = "cpushare"
    ) -> None:
        self._login = Login(kubeconfig, context)
        self._agent = agent
        self._send_write: Callable[[Write], Awaitable[bytes]] | None = None

    async def __aenter__(self) -> Self:
        await self._login.current()
        self._session = aiohttp.ClientSession(
            # Callers bound their own concurrency: a shared limit would let hung writes starve the Lease.
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": self._agent, "Accept": "application/json", "Accept-Encoding": "identity"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._login.close()
        await self._session.close()

    @property
    def namespace(self) -> str | None:
        """The one that the kubeconfig's context names."""
        return self._login.context.namespace if self._login.context else None

    def writing_through(self, send: Callable[[Write], Awaitable[bytes]]) -> Self:
        """The same connections, for a client that leaves it to `send` whether a write goes out."""
        twin = copy.copy(self)
        twin._send_write = send
        return twin

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 30,
    ) -> bytes:
        """Send `body` as JSON and return the reply's bytes, or raise ApiError.

        A request that is throttled has done nothing, so it is sent again for as long as `timeout` allows.
        The leader's writes are not: by then the policy may want something else.
        """

        async def once(query: Query | None, seconds: float) -> bytes:
            async with self.open(method, path, body, query, headers, aiohttp.ClientTimeout(seconds)) as reply:
                return await reply.read()

        if self._send_write and method != "GET":
            return await self._send_write(
                lambda seconds: once({**(query or {}), "timeout": f"{seconds:.3f}s"}, timeout)
            )
        deadline = time.monotonic() + timeout
        while True:
            try:
                return await once(query, timeout)
            except ApiError as error:
                pause = error.retry_after or 1.0
                timeout = deadline - time.monotonic() - pause
                if error.status != 429 or timeout <= 0:
                    raise
            await asyncio.sleep(pause)

    async def get(self, path: str, kind: type[T], **options: Any) -> T:
        """Read one object as a record, or as a `dict`."""
        return msgspec.json.decode(await self.request("GET", path, **options), type=kind)

    async def post(self, path: str, body: Any, **options: Any) -> bytes:
        return await self.request("POST", path, body, **options)

    async def patch(self, path: str, body: Any, style: str = STRATEGIC_PATCH, **options: Any) -> bytes:
        return await self.request("PATCH", path, body, headers={"Content-Type": style}, **options)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: Any,
        query: Query | None,
        headers: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply whose body is still to be read."""
        try:
            async with asyncio.timeout(timeout.total):
                access = await self._login.current()
        except (UserError, TimeoutError) as error:
            raise ApiError(401, str(error) or "the kubeconfig's exec plugin is still running") from error
        try:
            async with self._session.request(
                method,
                access.server + path,
                data=None if body is None else msgspec.json.encode(body),
                params=query,
                headers=[*access.headers, *{"Content-Type": "application/json", **(headers or {})}.items()],
                timeout=timeout,
                ssl=access.tls,
                server_hostname=access.server_name,
                proxy=access.proxy,
                allow_redirects=False,
            ) as reply:
                if reply.status == 401:
                    self._login.refused(access)
                if reply.status >= 300:
                    raise await _refusal(reply)
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"no answer from {access.server}: {str(error) or 'timed out'}") from error


async def _refusal(reply: aiohttp.ClientResponse) -> ApiError:
    body = await reply.read()
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:  # from a proxy on the way, or from the server's own throttle
        message = body[:200].decode(errors="replace").strip()
    wait = reply.headers.get("Retry-After", "")
    return ApiError(reply.status, message or reply.reason or "", float(wait) if wait.isdecimal() else 0.0)
