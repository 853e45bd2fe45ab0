"""Which replica writes.

kube-scheduler elects its leader on one Lease. The cpushare in that leader's pod, and no other, takes a
second Lease, which keeps it from overlapping with the last writer.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from scheduler.kube import ApiError, Client
from scheduler.kube.records import Lease
from scheduler.support import names

log = logging.getLogger(__name__)

DURATION = 10  # others wait this long after the last renewal that they saw
MARGIN = 2  # and we stop this much sooner
PERIOD = 1.0


def lease_path(namespace: str, name: str = "") -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}".rstrip("/")


async def read_lease(client: Client, namespace: str, name: str) -> Lease | None:
    try:
        return await client.get(lease_path(namespace, name), Lease, timeout=DURATION / 2)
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
        self._client, self._namespace, self._hostname = client, namespace, hostname
        self._identity = f"{hostname}_{port}"
        self._standalone, self._contact = standalone, contact
        self._valid_until = 0.0
        self._held: Lease | None = None
        self._seen = ("", 0.0)  # the version of someone else's Lease, and when we first saw it

    def guard(self) -> None:
        """Raise unless we may write. The process may have been paused since the last renewal."""
        if time.monotonic() >= self._valid_until:
            raise ApiError(409, "this replica is no longer the leader")

    async def win(self, on_waiting: Callable[[], None]) -> None:
        while not await self._round():
            on_waiting()
            await asyncio.sleep(PERIOD)

    async def seize(self) -> None:
        """Take the Lease from its holder, which may go on writing for another DURATION - MARGIN."""
        while not self._held:
            began, lease = (
                time.monotonic(),
                await read_lease(self._client, self._namespace, names.WRITER_LEASE),
            )
            try:
                self._held = await self._write(lease, self._identity)
            except ApiError as error:
                if error.status != 409:
                    raise
        self._valid_until = began + DURATION - MARGIN

    async def keep(self) -> None:
        """Renew the Lease, and return when it is lost."""
        try:
            while (left := self._valid_until - time.monotonic()) > 0:
                async with asyncio.timeout(left):
                    await asyncio.sleep(PERIOD)
                    await self._round()
        except TimeoutError:
            self._valid_until = 0.0

    async def resign(self) -> None:
        """Let the next leader start at once. Call it when no write of ours is under way."""
        held, self._held, self._valid_until = self._held, None, 0.0
        if held:
            try:
                latest = await read_lease(self._client, self._namespace, names.WRITER_LEASE)
                if latest and latest.spec.holder_identity == self._identity:
                    await self._write(latest, None)
            except ApiError as error:
                log.warning("could not give up the lease", extra={"error": str(error)})

    async def _round(self) -> bool:
        began = time.monotonic()
        try:
            # Read even while we may not lead, so that the last writer's time runs out meanwhile.
            lease = await read_lease(self._client, self._namespace, names.WRITER_LEASE)
            if not (self._is_free(lease) & await self._scheduler_leads()):
                self._valid_until = 0.0
                return False
            self._held = await self._write(lease, self._identity)
        except ApiError as error:
            if error.status != 409:
                log.warning("could not reach the lease", extra={"error": str(error)})
            return False
        self._valid_until = began + DURATION - MARGIN
        return True

    def _is_free(self, lease: Lease | None) -> bool:
        holder = lease.spec.holder_identity if lease else None
        if lease is None or holder in (None, "", self._identity):
            # If ours was deleted or given up, another replica may have led in between.
            return holder == self._identity or not self._valid_until
        if self._seen[0] != lease.metadata.resource_version:
            self._seen = (lease.metadata.resource_version, time.monotonic())
        return time.monotonic() - self._seen[1] > lease.spec.lease_duration_seconds

    async def _scheduler_leads(self) -> bool:
        if self._standalone:
            return True
        lease = await read_lease(self._client, self._namespace, names.SCHEDULER_LEASE)
        holder = (lease and lease.spec.holder_identity) or ""  # HOSTNAME_uuid
        return holder.rpartition("_")[0] == self._hostname and is_live(lease)

    async def _write(self, last: Lease | None, holder: str | None) -> Lease:
        metadata: dict = {"name": names.WRITER_LEASE, "annotations": self._contact}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION, "renewTime": now}
        if last:
            metadata["resourceVersion"] = last.metadata.resource_version
        method, name = ("PUT", names.WRITER_LEASE) if last else ("POST", "")
        body = {"metadata": metadata, "spec": spec}
        reply = await self._client.request(
            method, lease_path(self._namespace, name), body, timeout=DURATION / 2
        )
        return msgspec.json.decode(reply, type=Lease)
