"""Of the pods without a gate, kube-scheduler takes the oldest first, whatever order we let them out in.

So a new pod would wait for as long as we let out older ones. Those wait for it instead.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from scheduler.cluster.pods import Entry
from scheduler.policy import facts

# After so long, no more pods go past it. Each such stop may leave kube-scheduler without work for a moment.
OVERTAKEN_SECONDS, BY_ITS_NAMESPACE_SECONDS = 0.1, 0.3
LONGEST_SECONDS = 3.0  # after which something else must be keeping the pod
LOOK_SECONDS = 0.01
CONCURRENT_GATES = 12  # of one namespace. More would only queue in the API server, ahead of others' writes


class Overtaking:
    def __init__(self, present: Container[int]) -> None:
        """`present`: the ids of the pods that have not ended. Ids rise in the order in which pods came."""
        self._present = present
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
        now = time.monotonic()
        self._out = out = {other: since for other, since in self._out.items() if self._is_unseen(other)}
        for other in [it for it, since in out.items() if _must_yield(entry.fact, it.fact, now - since)]:
            while self._is_unseen(other):
                await asyncio.sleep(LOOK_SECONDS)
        self._out[entry] = time.monotonic()

    def forget(self, entry: Entry) -> None:
        """kube-scheduler has asked about it, or its gate has stayed."""
        self._out.pop(entry, None)

    def _is_unseen(self, entry: Entry) -> bool:
        fact, since = entry.fact, self._out.get(entry)
        waits = fact.id in self._present and not (
            fact.unschedulable or fact.deleting or entry.pod.spec.node_name
        )
        return waits and since is not None and time.monotonic() < since + LONGEST_SECONDS


def _must_yield(pod: facts.Pod, other: facts.Pod, seconds_out: float) -> bool:
    patience = BY_ITS_NAMESPACE_SECONDS if other.namespace == pod.namespace else OVERTAKEN_SECONDS
    return seconds_out >= patience and other.id > pod.id and other.priority == pod.priority
