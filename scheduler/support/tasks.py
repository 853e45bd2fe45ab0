import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

RESTART_SECONDS = 5.0


async def race(*works: Coroutine[Any, Any, Any]) -> None:
    """Run all until one returns or fails, then cancel the rest. A failure is raised as it is."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def restarting(work: Callable[[], Coroutine[Any, Any, None]], on_failure: Callable[[], None]) -> None:
    """For a side task. Scheduling can do without it, and the next leader would meet the same bug."""
    while True:
        try:
            return await work()
        except Exception:
            log.exception("a side task failed, and starts again")
            on_failure()
        await asyncio.sleep(RESTART_SECONDS)


async def give_way() -> None:
    """Between two slices of long work: as many turns of the event loop as a request needs to be answered."""
    for _ in range(3):
        await asyncio.sleep(0)


class Pulse:
    """Wakes all who wait for the next time that something happens."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        await self._event.wait()


class Background:
    """Tasks that nobody awaits. A failure in one is a bug, and `run` raises it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def run(self) -> None:
        try:
            await self._failure
        finally:
            for task in self._tasks:
                task.cancel()

    def count(self) -> int:
        return len(self._tasks)

    async def drain(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def _finished(self, task: asyncio.Task) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)
