"""Writes that outlast an API server's restart."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

from allocator.errors import UserError
from scheduler.kube import STRATEGIC_PATCH, ApiError, Client

PATIENCE_SECONDS = 300.0
CONCURRENT_WRITES = 16


class Writer:
    """Repeats a write until the API server answers it, so each must be safe to repeat."""

    def __init__(self, client: Client):
        self.client = client
        self._turns = asyncio.Semaphore(CONCURRENT_WRITES)

    async def create(self, path: str, body: Any) -> None:
        await self.write("POST", path, body, fine=[409])

    async def write(self, method: str, path: str, body: Any = None, *, fine: Collection[int] = ()) -> bytes:
        """A refusal whose status is not `fine` is a UserError."""
        headers = {"Content-Type": STRATEGIC_PATCH} if method == "PATCH" else None
        async with self._turns:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while True:
                try:
                    return await self.client.request(method, path, body, headers=headers)
                except ApiError as error:
                    if error.status in fine:
                        return b""
                    starting = error.status == 403 and "not yet ready" in error.message
                    passing = starting or error.status in (0, 429) or error.status >= 500
                    if not passing or time.monotonic() > deadline:
                        raise UserError(f"{method} {path} failed: {error}") from error
                    await asyncio.sleep(max(0.25, error.retry_after))
