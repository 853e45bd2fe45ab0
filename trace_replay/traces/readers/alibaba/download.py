"""A download that reads like a file, resumes when the connection breaks, and checks what came."""

import hashlib
import http.client
import io
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import rich.console
import rich.progress

from allocator.errors import UserError

PAUSES = (0.0, 1.0, 3.0, 10.0)  # seconds before each further try; any progress starts the count again
TIMEOUT = 30.0

Progress = Callable[[str, int, int | None], None]  # address, bytes so far, bytes in all


@contextmanager
def progress_bars() -> Iterator[Progress]:
    columns = *rich.progress.Progress.get_default_columns(), rich.progress.DownloadColumn()
    with rich.progress.Progress(*columns, console=rich.console.Console(stderr=True)) as bars:
        bar = cache(lambda url: bars.add_task(url.rpartition("/")[2]))
        yield lambda url, received, size: bars.update(bar(url), completed=received, total=size)


class Download(io.RawIOBase):
    """Reading the last byte raises UserError unless the SHA-256 is right."""

    def __init__(self, url: str, sha256: str, progress: Progress) -> None:
        self.url, self._sha256, self._progress = url, sha256, progress
        self._digest = hashlib.sha256()
        self._response: http.client.HTTPResponse | None = None
        self._received = 0
        self._size: int | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read_with_retries(len(buffer))
        buffer[: len(data)] = data
        self._digest.update(data)
        self._received += len(data)
        self._progress(self.url, self._received, self._size)
        if not data and self._digest.hexdigest() != self._sha256:
            raise UserError(
                f"{self.url} has the SHA-256 {self._digest.hexdigest()} and should have {self._sha256}; "
                "nothing of it was kept"
            )
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read_with_retries(self, size: int) -> bytes:
        pauses = iter(PAUSES)
        while True:
            try:
                self._response = self._response or self._connect()
                data = self._response.read(size)
                if not data and self._received < (self._size or 0):
                    raise ConnectionError("the connection was closed early")
                return data
            except (OSError, http.client.HTTPException) as error:
                self._disconnect()
                refused = isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code != 429
                if refused or (pause := next(pauses, None)) is None:
                    raise UserError(f"cannot download {self.url}: {error}") from None
                time.sleep(pause)

    def _connect(self) -> http.client.HTTPResponse:
        headers = {"Range": f"bytes={self._received}-"} if self._received else {}
        request = urllib.request.Request(self.url, headers=headers)
        response: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT)
        if response.status != http.client.PARTIAL_CONTENT:
            self._size, surplus = response.length, self._received
            while surplus and (data := response.read(min(surplus, 1 << 20))):  # the server ignores ranges
                surplus -= len(data)
        return response

    def _disconnect(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
