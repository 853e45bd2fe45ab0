"""Which replica writes.

kube-scheduler elects its leader on one Lease. The cpushare in that leader's pod, and no other, takes a
second Lease, which keeps it from overlapping with the last writer: each write expires on the server
before the Lease does, and the Lease is given up only when no write can land any more.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from scheduler.kube import ApiError, Client
from scheduler.kube.client import Write
from scheduler.kube.records import Lease
from scheduler.support import names

log = logging.getLogger(__name__)

DURATION = 13  # others wait this long after the last renewal that they saw
MARGIN = 5  # and our writes expire this much sooner, which allows for their time on the way
PERIOD = 1.0
HASTE = 5  # times as many looks while a failover is under way


def lease_path(namespace: str, name: str = "") -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}".rstrip("/")


async def read_lease(client: Client, namespace: str, name: str) -> Lease | None:
    try:
        return await client.get(lease_path(namespace, name), Lease, timeout=MARGIN)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def is_live(lease: Lease | None) -> bool:
    """By the holder's clock, so only for a holder on this machine or for advice to a person."""
    if not (lease and lease.spec.holder_identity and lease.spec.renew_time):
        return False
    return (datetime.now(UTC) - lease.spec.renew_time).total_seconds() < lease.spec.lease_duration_seconds


class Election:
    def __init__(
        self,
        client: Client,
        namespace: str,
        hostname: str,
        port: int,
        standalone: bool,
        contact: dict[str, str],
    ) -> None:
        """Only we can listen on `port`, so a holder of the same name was us before a crash."""
        self._client, self.namespace, self._hostname = client, namespace, hostname
        self._identity = f"{hostname}_{port}"
        self._standalone, self._contact = standalone, contact
        self.client = client.writing_through(self._send)  # whose writes go out only while we lead
        # Whether to go on leading while no kube-scheduler does.
        self.stays: Callable[[], bool] = lambda: False
        self._valid_until = 0.0
        self._taken = False  # the Lease may be in our name, by this process's doing
        self._seen_version = ""
        self._free_at = 0.0  # when the last holder's writes have all expired
        self._led_at = -math.inf  # when any replica was last seen to hold the Lease
        self._read_at = -math.inf
        self._under_way: set[asyncio.Task[bytes]] = set()
        self._settled_at = 0.0  # when ours that got no answer have

    @property
    def leads(self) -> bool:
        return time.monotonic() < self._valid_until

    def guard(self) -> None:
        """Raise unless we may write. The process may have been paused since the last renewal."""
        if not self.leads:
            raise ApiError(409, "this replica is no longer the leader")

    def someone_leads(self) -> bool:
        """Or did so lately that this may be a failover."""
        return time.monotonic() < self._led_at + 2 * DURATION

    async def win(self, on_waiting: Callable[[], None]) -> None:
        while not await self.try_to_win():
            on_waiting()
            is_failover = self.someone_leads() and self._free_at < time.monotonic() < self._read_at + PERIOD
            await asyncio.sleep(PERIOD / HASTE if is_failover else PERIOD)

    async def get_in_touch(self) -> None:
        """Try to win, until the Lease can at least be read."""
        since = time.monotonic()
        while not await self.try_to_win() and self._read_at < since:
            await asyncio.sleep(PERIOD)

    async def lose_touch(self) -> None:
        """Beside `win`: return when the API server has been away for as long as would end a leader's term."""
        since = time.monotonic()
        while (left := max(since, self._read_at) + DURATION - MARGIN - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def seize(self) -> None:
        """Take the Lease from its holder, and keep it until no write of that holder's can land."""
        free_at = time.monotonic()
        while True:
            began, lease = time.monotonic(), await self._read()
            try:
                await self._write(lease, self._identity)
            except ApiError as error:
                if error.status != 409:
                    raise
                continue
            if lease and lease.spec.holder_identity not in (None, "", self._identity):
                free_at = time.monotonic() + lease.spec.lease_duration_seconds
            if time.monotonic() >= free_at:
                self._valid_until = began + DURATION - MARGIN
                return
            await asyncio.sleep(PERIOD)

    async def keep(self) -> None:
        """Renew the Lease, and return when we may no longer write."""
        try:
            while (left := self._valid_until - time.monotonic()) > 0:
                async with asyncio.timeout(left):
                    await asyncio.sleep(PERIOD)
                    await self.try_to_win()
        except TimeoutError:
            self._valid_until = 0.0

    async def resign(self) -> None:
        """Send no more writes, keep the Lease while any can still land, then let the next leader start."""
        self._valid_until = 0.0
        while self._under_way or time.monotonic() < self._settled_at:
            await self._pass_to(self._identity)
            await asyncio.sleep(PERIOD / 2)
        if self._taken:
            await self._pass_to(None)

    async def _pass_to(self, holder: str | None) -> None:
        """If the Lease is still ours. A renewal that we stopped waiting for can cause one conflict."""
        for _ in range(2):
            try:
                if (lease := await self._read()) and lease.spec.holder_identity == self._identity:
                    await self._write(lease, holder)
                return
            except ApiError as error:
                if error.status != 409:
                    log.warning("could not reach the lease", extra={"error": str(error)})
                    return

    async def _send(self, write: Write) -> bytes:
        """The write outlives its caller, since only its answer tells how soon the Lease can go."""
        self.guard()
        seconds = max(0.001, self._valid_until - time.monotonic())  # 0 would mean the server's default

        def ended(task: asyncio.Task[bytes]) -> None:
            self._under_way.discard(task)
            error = None if task.cancelled() else task.exception()
            # Without the API server's own answer, it may have arrived there only just now.
            if task.cancelled() or (isinstance(error, ApiError) and (not error.status or error.status > 500)):
                self._settled_at = max(self._settled_at, time.monotonic() + seconds)

        task = asyncio.create_task(write(seconds))
        self._under_way.add(task)
        task.add_done_callback(ended)
        return await asyncio.shield(task)

    async def try_to_win(self) -> bool:
        began = time.monotonic()
        try:
            # Read even while we may not lead, so that the last writer's time runs out meanwhile.
            lease = await self._read()
            free, self._read_at = self._is_free(lease), time.monotonic()
            if not (free & await self._scheduler_leads()):
                if free and not self._valid_until and lease and lease.spec.holder_identity == self._identity:
                    # Our last term ended out of the API server's reach. Spare the next leader the wait.
                    await self._write(lease, None)
                self._valid_until = 0.0
                return False
            await self._write(lease, self._identity)
        except ApiError as error:
            if error.status != 409:
                log.warning("could not reach the lease", extra={"error": str(error)})
            return False
        self._valid_until, self._led_at = began + DURATION - MARGIN, began
        return True

    def _is_free(self, lease: Lease | None) -> bool:
        holder = lease.spec.holder_identity if lease else None
        if holder == self._identity:
            return self._taken or not is_live(lease)
        if lease and lease.metadata.resource_version != self._seen_version:
            if holder and (self._seen_version or is_live(lease)):
                self._led_at = time.monotonic()
            # A Lease that is deleted, unlike one that is given up, says nothing of its holder's writes.
            self._seen_version = lease.metadata.resource_version
            self._free_at = time.monotonic() + lease.spec.lease_duration_seconds if holder else 0.0
        # If ours was deleted or taken, another replica may have led in between.
        return not self._valid_until and time.monotonic() > self._free_at

    async def _read(self) -> Lease | None:
        return await read_lease(self._client, self.namespace, names.WRITER_LEASE)

    async def _scheduler_leads(self) -> bool:
        if self._standalone:
            return True
        lease = await read_lease(self._client, self.namespace, names.SCHEDULER_LEASE)
        holder = (lease and lease.spec.holder_identity) or ""  # HOSTNAME_uuid
        return holder.rpartition("_")[0] == self._hostname if is_live(lease) else self.stays()

    async def _write(self, last: Lease | None, holder: str | None) -> None:
        metadata: dict = {"name": names.WRITER_LEASE, "annotations": self._contact}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION, "renewTime": now}
        if last:
            metadata["resourceVersion"] = last.metadata.resource_version
        method, name = ("PUT", names.WRITER_LEASE) if last else ("POST", "")
        body = {"metadata": metadata, "spec": spec}
        self._taken = True
        await self._client.request(method, lease_path(self.namespace, name), body, timeout=MARGIN)
