"""Of the pods without a gate, kube-scheduler takes the oldest first, whatever order we let them out in.

So a new pod would wait for as long as we let out older ones. Those wait for it instead.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from scheduler.cluster.pods import Entry

OVERTAKEN_SECONDS = 0.1  # then no more pods go past. With less, kube-scheduler would often run out of work
LONGEST_SECONDS = 3.0  # after which something else must be keeping the pod
LOOK_SECONDS = 0.01
CONCURRENT_GATES = 12  # of one namespace. More would only queue in the API server, ahead of others' writes


class Overtaking:
    def __init__(self) -> None:
        self._out: dict[Entry, float] = {}  # that kube-scheduler has yet to look at, and since when
        self._turns: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()  # by namespace

    @asynccontextmanager
    async def turn(self, entry: Entry, is_one_write: bool) -> AsyncIterator[None]:
        """In which to lift its gate. A pod that is resized first may take long, so it keeps nobody out."""
        turn = self._turns.setdefault(entry.fact.namespace, asyncio.Semaphore(CONCURRENT_GATES))
        async with turn if is_one_write else nullcontext():
            await self.wait_for_newer(entry)
            yield

    async def wait_for_newer(self, entry: Entry) -> None:
        """Ids rise in the order in which pods came."""
        now, fact = time.monotonic(), entry.fact
        self._out = {other: since for other, since in self._out.items() if _is_unseen(other, since, now)}
        ahead = [
            (other, since)
            for other, since in self._out.items()
            if since < now - OVERTAKEN_SECONDS
            and other.fact.id > fact.id
            and other.fact.priority == fact.priority
        ]
        for other, since in ahead:
            while other in self._out and _is_unseen(other, since, time.monotonic()):
                await asyncio.sleep(LOOK_SECONDS)
        self._out[entry] = time.monotonic()

    def forget(self, entry: Entry) -> None:
        """kube-scheduler has asked about it, or its gate has stayed."""
        self._out.pop(entry, None)


def _is_unseen(entry: Entry, since: float, now: float) -> bool:
    return now < since + LONGEST_SECONDS and not (entry.fact.unschedulable or entry.pod.spec.node_name)
