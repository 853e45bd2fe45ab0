"""List and watch one kind of object, in batches small enough not to hold up the event loop."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, suppress
from typing import Generic, NamedTuple, TypeVar

import aiohttp
import msgspec

from scheduler.kube.client import ApiError, Client, Query, Status
from scheduler.kube.records import Object, Page
from scheduler.support.tasks import give_way

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
PAGE = 500  # objects in the first
# For each page, the API server's cache goes through all objects that are still to come. So later ones grow.
GROWTH = 4
PAGE_BYTES = 16 << 20
RELIST_PAGE_BYTES = 3 << 20  # splitting a page cannot be interrupted, and by then filter is being asked
SLICE = 16  # objects decoded and handled between two turns of the event loop
LONGEST_BACKOFF = 2.0
ABSENT_RECHECK = 120.0
FIRST_PAGE_TRIES = 5
LATER_PAGE_TRIES = 200  # about the five minutes for which the server honours a continue token
LIST_TRIES = 3
BOOKMARK_PATIENCE = 3  # the server sends a bookmark about 2 s before a watch is to end
LISTED_MEANWHILE = 20_000  # objects


class Changes(NamedTuple, Generic[T]):
    """Apply `deleted` first: a name may have been used again."""

    updated: list[T]  # in order; an object may be there twice
    deleted: list[str]  # UIDs, also of objects that went while we were not watching
    listed: bool = False  # this batch completes a LIST
    listing: bool = False  # more of a LIST is to come, and its deletions come last
    last_states: tuple[T, ...] = ()  # of those seen to be deleted, if the watch `keeps_last_states`


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_any_object = msgspec.json.Decoder(Object)
_decode_page = msgspec.json.Decoder(Page[msgspec.Raw]).decode


class Watch(Generic[T]):
    """`async for changes in Watch(client, "/api/v1/pods", Pod)` goes on for ever, through any failure.

    `patience` is how many seconds a connection may last; one that is silent for longer is dropped.
    An `optional` kind counts as empty while the cluster lacks it or keeps it from us.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        query: Query | None = None,
        *,
        patience: int = 30,
        optional: bool = False,
        keeps_last_states: bool = False,
    ) -> None:
        self._client, self._path, self._query = client, path, dict(query or {})
        self._decoder = msgspec.json.Decoder(kind)
        self._patience, self._optional = patience, optional
        self._whole = ("ADDED", "MODIFIED", "DELETED") if keeps_last_states else ("ADDED", "MODIFIED")
        self._version = ""
        self._known: set[str] = set()
        self.heard = time.monotonic()  # when the API server last showed that we are up to date

    @property
    def behind(self) -> bool:
        """Whether events were missed, and no LIST has made up for them yet."""
        return not self._version

    async def catch_up(self) -> AsyncIterator[Changes[T]]:
        """In place of the loop, for a while. It ends once all that happened before it began was yielded.

        The proof is an event or a bookmark that is no older than a consistent read. Neither need come, so we
        wait for about as long as a LIST would take, which proves it too.
        """
        if len(self._known) > PAGE and not self.behind:
            with suppress(ApiError):
                page = await _page(self._client, self._path, {"limit": 1}, FIRST_PAGE_TRIES)
                goal = int(page.metadata.resource_version)
                for _ in range(1 + len(self._known) // LISTED_MEANWHILE):
                    async with aclosing(self._follow(BOOKMARK_PATIENCE, goal)) as batches:
                        async for changes in batches:
                            yield changes
                    if int(self._version) >= goal:
                        return
        self._version = ""
        async with aclosing(self.__aiter__()) as batches:
            async for changes in batches:
                yield changes
                if changes.listed:
                    return

    async def __aiter__(self) -> AsyncGenerator[Changes[T], None]:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                async with aclosing(self._list() if self.behind else self._follow(self._patience)) as batches:
                    async for changes in batches:
                        yield changes
                        await give_way()
                failures = 0
            except ApiError as error:
                if error.status in (403, 404) and self._optional:
                    gone, self._known, self._version = list(self._known), set(), ""
                    yield Changes([], gone, listed=True)
                    await asyncio.sleep(ABSENT_RECHECK)
                    continue
                # 410: our version is too old. 504: it is too new, as after etcd was restored.
                if error.status in (410, 504):
                    self._version = ""
                failures = 1 if self.heard > began else failures + 1
                level = logging.INFO if error.status == 410 else logging.WARNING
                log.log(level, "watch interrupted", extra={"path": self._path, "error": str(error)})
                await _back_off(failures, error)

    async def _list(self) -> AsyncGenerator[Changes[T], None]:
        seen: set[str] = set()
        version = ""
        size = RELIST_PAGE_BYTES if self._known else PAGE_BYTES
        step = SLICE // 2 if self._known else 4 * SLICE  # no filter waits on the first list
        async with aclosing(pages(self._client, self._path, self._query, size)) as listing:
            async for page in listing:
                version, items = page.metadata.resource_version, page.items or []
                for start in range(0, len(items), step):
                    objects = decode_each(self._decoder, items[start : start + step])
                    uids = [found.metadata.uid for found in objects]
                    seen.update(uids)
                    self._known.update(uids)
                    yield Changes(objects, [], listing=True)
        gone = list(self._known - seen)
        self._known, self._version, self.heard = seen, version, time.monotonic()
        yield Changes([], gone, listed=True)

    async def _follow(self, patience: int, goal: float = math.inf) -> AsyncGenerator[Changes[T], None]:
        """One connection, or less of it if the version `goal` comes."""
        if int(self._version) >= goal:
            return
        query: Query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": patience,
        }
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=patience * 1.2 + 1)
        began = time.monotonic()
        async with self._client.open("GET", self._path, None, query, None, timeout) as reply:
            rest = b""
            async for chunk in reply.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for start in range(0, len(lines), SLICE):
                    changes, error = self._read(lines[start : start + SLICE])
                    if changes.updated or changes.deleted:
                        yield changes
                    if error:
                        raise error
                    self.heard = time.monotonic()
                if int(self._version) >= goal:
                    return
        if time.monotonic() - began < 0.5:
            raise ApiError(0, "the watch was closed at once")
        self.heard = time.monotonic()

    def _read(self, lines: list[bytes]) -> tuple[Changes[T], ApiError | None]:
        updated: list[T] = []
        deleted: list[str] = []
        last: list[T] = []
        failure = None
        for line in lines:
            try:
                event = _decode_event(line)
            except msgspec.DecodeError as error:
                failure = ApiError(0, f"unreadable watch event: {error}")
                break
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                failure = ApiError(status.code, status.message)
                break
            # A bookmark is not a whole object, and of a deleted one the UID is usually enough.
            decoder = self._decoder if event.type in self._whole else _any_object
            for found in decode_each(decoder, [event.object]):
                uid, self._version = found.metadata.uid, found.metadata.resource_version
                if event.type == "DELETED":
                    self._known.discard(uid)
                    updated = [other for other in updated if other.metadata.uid != uid]
                    deleted.append(uid)
                    if decoder is self._decoder:
                        last.append(found)
                elif event.type != "BOOKMARK":
                    self._known.add(uid)
                    updated.append(found)
        return Changes(updated, deleted, last_states=tuple(last)), failure


def decode_each(decoder: msgspec.json.Decoder, items: Iterable[msgspec.Raw]) -> list:
    """One object that cannot be read costs only itself."""
    objects = []
    for item in items:
        try:
            objects.append(decoder.decode(item))
        except msgspec.ValidationError as error:
            log.warning("skipped an object", extra={"error": str(error), "start": str(bytes(item)[:200])})
    return objects


async def pages(
    client: Client, path: str, query: Query | None = None, size: int = PAGE_BYTES
) -> AsyncGenerator[Page[msgspec.Raw], None]:
    """A consistent LIST. The server prepares each page while the caller reads the one before."""

    def fetch(token: str, limit: int) -> asyncio.Task[Page[msgspec.Raw]]:
        paged = {"limit": limit, **(query or {}), "continue": token}
        return asyncio.create_task(
            _page(client, path, paged, LATER_PAGE_TRIES if token else FIRST_PAGE_TRIES)
        )

    limit = PAGE
    coming = fetch("", limit)
    try:
        while (page := await coming).metadata.next_page:
            if page.items:
                limit = max(1, min(GROWTH * limit, size * len(page.items) // sum(map(len, page.items))))
            coming = fetch(page.metadata.next_page, limit)
            yield page
        yield page
    finally:
        coming.cancel()


async def _page(client: Client, path: str, query: Query, tries: int) -> Page[msgspec.Raw]:
    """A page that fails is asked for again: under steady pressure, a list that starts again never ends."""
    failures = 0
    while True:
        try:
            return _decode_page(await client.request("GET", path, query=query, timeout=60))
        except (ApiError, msgspec.DecodeError) as cause:
            error = cause if isinstance(cause, ApiError) else ApiError(0, f"unreadable list {path}: {cause}")
        failures += 1
        # After a 401 the credentials are read again, which is worth one try.
        passing = error.status in (0, 408, 429) or error.status >= 500 or (error.status, failures) == (401, 1)
        if not passing or failures == tries:
            raise error
        if failures % FIRST_PAGE_TRIES == 0:
            log.warning("list held up", extra={"path": path, "error": str(error)})
        await _back_off(failures, error)


async def _back_off(failures: int, error: ApiError) -> None:
    backoff = min(LONGEST_BACKOFF, 0.1 * 2 ** min(failures, 10)) * random.uniform(0.5, 1)
    await asyncio.sleep(max(backoff, error.retry_after))


async def list_all(client: Client, path: str, kind: type[T], query: Query | None = None) -> list[T]:
    decoder, tries = msgspec.json.Decoder(kind), LIST_TRIES
    while True:
        try:
            listing = pages(client, path, query)
            return [found async for page in listing for found in decode_each(decoder, page.items or [])]
        except ApiError as error:
            tries -= 1
            if error.status != 410 or not tries:  # 410: the continue token has expired
                raise
