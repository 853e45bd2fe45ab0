"""A raw asynchronous client: paths and JSON in, bytes out. It never retries a write."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from allocator.errors import UserError
from scheduler.kube import credentials

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
RELOAD_SECONDS = 60  # tokens and client certificates rotate

T = TypeVar("T")
Query = Mapping[str, str | int]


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
        self._source = (kubeconfig, context)
        self._agent = agent
        self._reloading = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._credentials = await credentials.load(*self._source, None)
        self._reload_at = time.monotonic() + RELOAD_SECONDS
        self._session = aiohttp.ClientSession(
            # Callers bound their own concurrency: a shared limit would let hung writes starve the Lease.
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": self._agent, "Accept": "application/json", "Accept-Encoding": "identity"},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def server(self) -> str:
        return self._credentials.server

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
        """Send `body` as JSON and return the reply's bytes, or raise ApiError."""
        async with self.open(method, path, body, query, headers, aiohttp.ClientTimeout(timeout)) as reply:
            return await reply.read()

    async def get(self, path: str, kind: type[T], **options: Any) -> T:
        """Read one object as a record, or as a `dict`."""
        return msgspec.json.decode(await self.request("GET", path, **options), type=kind)

    async def post(self, path: str, body: Any, **options: Any) -> bytes:
        return await self.request("POST", path, body, **options)

    async def put(self, path: str, body: Any, **options: Any) -> bytes:
        return await self.request("PUT", path, body, **options)

    async def patch(self, path: str, body: Any, style: str = STRATEGIC_PATCH, **options: Any) -> bytes:
        return await self.request("PATCH", path, body, headers={"Content-Type": style}, **options)

    async def delete(self, path: str, body: Any = None, **options: Any) -> bytes:
        return await self.request("DELETE", path, body, **options)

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
        if time.monotonic() >= self._reload_at:
            await self._reload()
        access = self._credentials
        try:
            async with self._session.request(
                method,
                access.server + path,
                data=None if body is None else msgspec.json.encode(body),
                params=query,
                headers={"Content-Type": "application/json", **access.headers, **(headers or {})},
                timeout=timeout,
                ssl=access.tls,
                server_hostname=access.server_name,
                proxy=access.proxy,
                allow_redirects=False,
            ) as reply:
                if reply.status == 401:
                    self._reload_at = 0.0
                if reply.status >= 300:
                    raise await _refusal(reply)
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"no answer from {access.server}: {str(error) or 'timed out'}") from error

    async def _reload(self) -> None:
        async with self._reloading:
            if time.monotonic() >= self._reload_at:
                try:
                    self._credentials = await credentials.load(*self._source, self._credentials)
                except UserError as error:
                    raise ApiError(401, str(error)) from error
                self._reload_at = time.monotonic() + RELOAD_SECONDS


async def _refusal(reply: aiohttp.ClientResponse) -> ApiError:
    body = await reply.read()
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:  # from a proxy on the way, or from the server's own throttle
        message = body[:200].decode(errors="replace").strip()
    wait = reply.headers.get("Retry-After", "")
    return ApiError(reply.status, message or reply.reason or "", float(wait) if wait.isdecimal() else 0.0)
