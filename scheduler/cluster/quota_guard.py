"""Keeps the quota that a shrink has freed from being taken, so that the shrunken pod can grow back.

Every replica serves the webhook, and only the leader has a copy of the cluster. So the guard has watches of
its own: on quotas, and on the pods of each namespace that has a CPU quota and has lately asked for more.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from scheduler.cluster.watches import NOT_ENDED
from scheduler.kube import Client, Watch
from scheduler.kube.quantities import millicores
from scheduler.kube.records import Pod
from scheduler.kube.rules import ResourceQuota
from scheduler.pods import original
from scheduler.pods.opt_in import Membership, OptIn, opt_in
from scheduler.pods.quota import LIMITS, REQUESTS, PodKind, Quota, charges, counted_until
from scheduler.support import names
from scheduler.support.tasks import Background, race

PATIENCE_SECONDS = 2.0  # within the webhook's time-out; after it the pod is let in
UNSEEN_SECONDS = 0.5  # from a pod's admission until the watch shows it
IDLE_SECONDS = 600.0  # after which a namespace's watch ends
# Any pod can ask the webhook about any namespace, so this has no name or figure. Producers match its start.
REFUSAL = (
    "exceeded quota: the namespace's CPU quota has no room for this."
    " Pods that cpushare has shrunk count at their original requests"
)


class _Charge(NamedTuple):
    kind: PodKind
    amounts: dict[str, tuple[int, int]]  # see `charges`


class _Account:
    """What a namespace's pods take of its quotas, at their original requests."""

    def __init__(self) -> None:
        self.listed = asyncio.Event()
        self.asked_at = time.monotonic()
        self.admitted: deque[tuple[float, _Charge]] = deque()  # lately, and so perhaps not seen yet
        self._charges: dict[str, _Charge] = {}  # by UID
        self._leaving: dict[str, datetime] = {}
        self._used: Counter[tuple[PodKind, str]] = Counter()
        self._lent: Counter[tuple[PodKind, str]] = Counter()

    def book(self, uid: str, charge: _Charge | None, until: datetime | None = None) -> None:
        self._leaving.pop(uid, None)
        for sign, found in ((-1, self._charges.pop(uid, None)), (1, charge)):
            for key, (used, lent) in found.amounts.items() if found else ():
                assert found
                self._used[found.kind, key] += sign * used
                self._lent[found.kind, key] += sign * lent
        if charge:
            self._charges[uid] = charge
        if until:
            self._leaving[uid] = until

    def expire(self) -> None:
        now = datetime.now(UTC)
        for uid in [uid for uid, until in self._leaving.items() if until < now]:
            self.book(uid, None)
        while self.admitted and self.admitted[0][0] < time.monotonic() - UNSEEN_SECONDS:
            self.admitted.popleft()

    def totals(self, quota: Quota, key: str) -> tuple[int, int, int]:
        """Used, lent, and lately admitted."""
        covered = [found for found in self._used if found[1] == key and quota.covers(found[0])]
        admitted = sum(charge.amounts[key][0] for _, charge in self.admitted if quota.covers(charge.kind))
        return (
            sum(self._used[found] for found in covered),
            sum(self._lent[found] for found in covered),
            admitted,
        )


class QuotaGuard:
    def __init__(self, client: Client, seal: original.Seal, scheduler: str = names.SCHEDULER) -> None:
        self._client, self._seal, self._membership = client, seal, Membership(scheduler)
        self._quotas: defaultdict[str, dict[str, Quota]] = defaultdict(dict)  # namespace, UID
        self._homes: dict[str, str] = {}  # each quota's namespace, by UID
        self._accounts: dict[str, _Account] = {}
        self._watches = Background()

    async def run(self) -> None:
        await race(self._follow_quotas(), self._watches.run())

    async def objection(
        self, namespace: str, pod: Pod, originals: Mapping[str, int], before: Pod | None, dry_run: bool
    ) -> str:
        """Why a quota would refuse this pod, or this resize of `before`, had we shrunk none."""
        if namespace not in self._quotas:
            return ""
        amounts = charges(pod, originals)
        for key, (used, _) in self._charge(before).amounts.items() if before else ():
            amounts[key] = (max(0, amounts[key][0] - used), 0)
        asked = _Charge(PodKind.of(pod), amounts)
        if namespace not in self._accounts:
            self._accounts[namespace] = _Account()
            self._watches.start(self._keep_account(namespace))
        account = self._accounts[namespace]
        account.asked_at = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await account.listed.wait()
                while (objection := self._judge(namespace, account, asked)) is None:
                    await asyncio.sleep(UNSEEN_SECONDS / 10)
        except TimeoutError:
            objection = ""
        if not (objection or dry_run):
            account.admitted.append((time.monotonic(), asked))
        return objection

    def _judge(self, namespace: str, account: _Account, asked: _Charge) -> str | None:
        """None while the answer depends on pods that may or may not have been counted yet.

        Those may never be created, so they can delay a pod but not have it refused.
        """
        account.expire()
        verdict: str | None = ""
        for quota in self._quotas.get(namespace, {}).values():
            for key in quota.hard.keys() & asked.amounts.keys() if quota.covers(asked.kind) else ():
                (wanted, owed), hard = asked.amounts[key], millicores(quota.hard[key])
                used, lent, admitted = account.totals(quota, key)
                if not wanted or lent + owed <= 0:  # then the API server's own count is right
                    continue
                if used + wanted > hard:
                    return REFUSAL
                if used + admitted + wanted > hard:
                    verdict = None
        return verdict

    def originals(self, pod: Pod) -> dict[str, int]:
        """Another scheduler's pod may carry a copied record, but nobody will grow it."""
        if opt_in(self._membership, pod) is OptIn.OUT:
            return {}
        return original.requests_of(pod, original.find(pod, self._seal).record)

    def _charge(self, pod: Pod) -> _Charge:
        originals = self.originals(pod)
        least = 1 if originals else 0  # the record comes first, and the shrink may have landed unseen
        amounts = {key: (used, max(lent, least)) for key, (used, lent) in charges(pod, originals).items()}
        return _Charge(PodKind.of(pod), amounts)

    async def _follow_quotas(self) -> None:
        async for changes in Watch(self._client, "/api/v1/resourcequotas", ResourceQuota, patience=120):
            for uid in changes.deleted + [found.metadata.uid for found in changes.updated]:
                if namespace := self._homes.pop(uid, None):
                    del self._quotas[namespace][uid]
                    if not self._quotas[namespace]:
                        del self._quotas[namespace]
            for found in changes.updated:
                quota, metadata = Quota.of(found), found.metadata
                if quota.hard.keys() & {REQUESTS, LIMITS} and quota.scopes_are_known:
                    self._homes[metadata.uid] = metadata.namespace
                    self._quotas[metadata.namespace][metadata.uid] = quota

    async def _keep_account(self, namespace: str) -> None:
        account = self._accounts[namespace]

        async def follow() -> None:
            async for changes in Watch(
                self._client, f"/api/v1/namespaces/{namespace}/pods", Pod, NOT_ENDED, patience=120
            ):
                for uid in changes.deleted:
                    account.book(uid, None)
                for pod in changes.updated:
                    account.book(pod.metadata.uid, self._charge(pod), counted_until(pod))
                if changes.listed:
                    account.listed.set()

        async def until_idle() -> None:
            while (left := account.asked_at + IDLE_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)

        await race(follow(), until_idle())
        del self._accounts[namespace]
