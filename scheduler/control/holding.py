"""Holds kube-scheduler's calls to bind the members of a gang until it has asked for enough of them.

kube-scheduler counts a pod on its node meanwhile, so it checks each member against the others.
"""

import asyncio
import time
from typing import NamedTuple

from scheduler.cluster.pods import Entry
from scheduler.control.controller import Controller
from scheduler.policy.facts import NO_NODE, Reservation

HOLD_SECONDS = 240  # within kube-scheduler's httpTimeout; it then asks again
LOOK_SECONDS, LOOK_SECONDS_A_POD = 0.02, 2e-5


class _Call(NamedTuple):
    entry: Entry
    node: str
    until: float
    answer: asyncio.Future[Reservation]


class Holder:
    """The policy is asked about all calls at once, so a gang's are answered in one turn, and cheaply."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._calls: list[_Call] = []

    async def hold(self, entry: Entry, node: str) -> Reservation:
        """WAIT if the time runs out."""
        call = _Call(entry, node, time.monotonic() + HOLD_SECONDS, asyncio.get_running_loop().create_future())
        if not self._calls:
            self._controller.background.start(self._keep_looking())
        self._calls.append(call)
        return await call.answer

    async def _keep_looking(self) -> None:
        while self._calls:
            await asyncio.sleep(LOOK_SECONDS + LOOK_SECONDS_A_POD * len(self._calls))
            self._look()

    def _look(self) -> None:
        controller, cluster, now = self._controller, self._controller.cluster, time.monotonic()
        controller.catch_up()  # a gang that has lost a member's place must not start
        calls, policy, present = self._calls, cluster.policy, cluster.nodes.present
        # A write that is under way may yet change the pod's request.
        asked = [call for call in calls if not call.entry.writing and controller.answering]
        pods, nodes = (
            [call.entry.fact.id for call in asked],
            [present.get(call.node, NO_NODE) for call in asked],
        )
        acceptances = policy.acceptances
        verdicts = policy.reserve_all(pods, nodes, cluster.clock.now(), binds=False).tolist()
        for call, verdict in zip(asked, verdicts, strict=True):
            if verdict != Reservation.WAIT and not call.answer.done():
                call.answer.set_result(Reservation(verdict))
        for call in calls:
            if (now >= call.until or not controller.answering) and not call.answer.done():
                policy.stop_holding(call.entry.fact.id, cluster.clock.now())
                call.answer.set_result(Reservation.WAIT)
        self._calls = [call for call in calls if not call.answer.done()]
        if policy.acceptances > acceptances or len(self._calls) < len(calls):
            controller.wake()
