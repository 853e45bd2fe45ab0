"""Keeps the demand in our own namespace, as pods that we mark Unschedulable ourselves.

They name a scheduler that does not exist, so they never bind or preempt, even while cpushare is down, and
kube-scheduler spends no time on them. A name says a pod's shape, so any leader can take them over.
"""

import asyncio
import hashlib
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from scheduler.autoscalers.demand import Demand, Shape
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.kube import ApiError, Client
from scheduler.kube.quantities import count as count_of
from scheduler.kube.records import Pod
from scheduler.metrics import Metrics
from scheduler.support import names

log = logging.getLogger(__name__)

IDLE_SECONDS = 1.0
ALERT_SECONDS = 0.1  # between looks while there are any, since pods then wait for a look
MOST_DELAY_SECONDS = 3.0  # of such a pod
REST = 20  # times as long as a look took
STEADY_SECONDS = 2.0  # for which one must be wanted, since what looks free comes and goes
CREATES_A_LOOK, MOST_LOOKS = 32, 10
CONCURRENT_WRITES = 8
RETRY_SECONDS = 30.0
TIMEOUT = 10
_SIZES = {"requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}  # in a quota, as are the next
_COUNTS = {"pods", "count/pods"}
_NO_NODE = "no-node.cpushare.io"
_AT_ONCE = {"gracePeriodSeconds": 0}


def _path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


async def remove_all(client: Client, namespace: str) -> None:
    await client.request("DELETE", _path(namespace), query={"labelSelector": names.PLACEHOLDER})


class Placeholders:
    def __init__(
        self, client: Client, cluster: Cluster, most_pods: int, hostname: str, metrics: Metrics
    ) -> None:
        self._client, self._cluster, self._hostname, self._metrics = client, cluster, hostname, metrics
        self._demand, self._home = Demand(cluster, most_pods), cluster.home
        self._after = cluster.policy.settings.expose_after_seconds
        self._wanted_since: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}  # by the part of a name that says the shape
        self._writing = asyncio.Lock()
        self._next_look = asyncio.Event()  # set when that has removed all that it should
        self._has_warned = False

    async def run(self, is_working: Callable[[], bool]) -> None:
        try:
            while True:
                rest = 0.0
                async with self._writing:
                    if is_working():
                        began = time.thread_time()
                        wanted = self.wanted()
                        rest = REST * (time.thread_time() - began)
                        await self._bring_about(wanted)
                is_alert = self._cluster.placeholders or self._wanted_since
                await asyncio.sleep(max(rest, ALERT_SECONDS if is_alert else IDLE_SECONDS))
        finally:
            self._metrics.placeholders.set(0)

    async def make_way(self, entry: Entry) -> None:
        """Before a pod is bound or let out: beside its placeholder, it would count twice."""
        cluster = self._cluster
        if cluster.placeholders and cluster.clock.now() - entry.fact.created >= self._after:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_look.wait(), MOST_DELAY_SECONDS)

    async def withdraw(self) -> None:
        """When cpushare stops. Those that our own pod owns go with it."""
        async with self._writing:
            if any(not pod.metadata.owner_references for pod in self._cluster.placeholders.values()):
                with suppress(ApiError):
                    await remove_all(self._client, self._home)

    async def end_one(self) -> bool:
        """kube-scheduler retries the pods that lack room when a bound pod ends, and at no write to them."""
        name, path = f"{names.PLACEHOLDER_SCHEDULER}-retry", _path(self._home)
        pod = _manifest(name, {"cpu": "1m", "memory": "1Mi"}, self._owners(), nodeName=_NO_NODE)
        for request in ("POST", path, pod), ("DELETE", f"{path}/{name}", _AT_ONCE):
            try:
                await self._client.request(*request, timeout=TIMEOUT)
            except ApiError as error:
                if error.status not in (404, 409):  # else an earlier try was cut short
                    self._failed(error)
                    await asyncio.sleep(_pause_after(error))
                    return False
        return True

    def wanted(self) -> dict[str, Shape]:
        """By name."""
        counts, most = self._demand.placeholders(), self._most_in_quota()
        if counts.total() > most:
            if not self._has_warned:
                log.warning("placeholders are left out: they could fill a quota that our own replicas need")
            self._has_warned = True
            self._metrics.autoscaler_errors.inc()
        # In turns, so that a large demand does not keep a small one waiting.
        order = sorted((index, _prefix(shape)) for shape, count in counts.items() for index in range(count))
        shapes = {_prefix(shape): shape for shape in counts}
        return {f"{prefix}-{index}": shapes[prefix] for index, prefix in order[:most]}

    def _most_in_quota(self) -> int:
        """Half of the pods that our namespace may still have, and none if their sizes count."""
        quotas = self._cluster.namespaces.tenancy(self._home).quotas.values()
        limits = [limit for quota in quotas if not quota.scopes for limit in quota.hard.items()]
        if any(key in _SIZES for key, _ in limits):
            return 0
        pods = min((count_of(hard) for key, hard in limits if key in _COUNTS), default=sys.maxsize)
        return max(0, pods - len(self._cluster.pods.by_name.get(self._home, ()))) // 2

    async def _bring_about(self, wanted: dict[str, Shape]) -> None:
        now, present = time.monotonic(), {it.metadata.name: it for it in self._cluster.placeholders.values()}
        self._wanted_since = {name: self._wanted_since.get(name, now) for name in wanted}
        self._retry_at = {prefix: at for prefix, at in self._retry_at.items() if at > now}
        self._metrics.placeholders.set(len(present))
        look, self._next_look = self._next_look, asyncio.Event()
        await _in_batches(self._delete(pod) for name, pod in present.items() if name not in wanted)
        look.set()
        due = (
            name
            for name, since in self._wanted_since.items()
            if now >= since + STEADY_SECONDS
            and not (name in present and present[name].condition("PodScheduled"))
            and name.rpartition("-")[0] not in self._retry_at
        )
        most = max(CREATES_A_LOOK, len(wanted) // MOST_LOOKS)  # the rest after a look grows with them too
        await _in_batches(self._show(name, wanted[name], name in present) for name in islice(due, most))

    async def _delete(self, pod: Pod) -> None:
        try:
            await self._client.request("DELETE", f"{_path(self._home)}/{pod.metadata.name}", timeout=TIMEOUT)
        except ApiError as error:
            if error.status != 404:
                self._failed(error)
                return await asyncio.sleep(max(error.retry_after, IDLE_SECONDS))
        self._cluster.placeholders.pop(pod.metadata.uid, None)

    async def _show(self, name: str, shape: Shape, exists: bool) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": "It stands for pods that wait in cpushare's queue, so that an autoscaler adds nodes",
            "lastTransitionTime": datetime.now(UTC),
        }
        path = _path(self._home)
        try:
            if not exists:
                await self._client.post(path, _placeholder(name, shape, self._owners()), timeout=TIMEOUT)
            status = {"status": {"conditions": [condition]}}
            reply = await self._client.patch(f"{path}/{name}/status", status, timeout=TIMEOUT)
            pod = msgspec.json.decode(reply, type=Pod)
            self._cluster.placeholders[pod.metadata.uid] = pod  # the next look may come before the watch
        except ApiError as error:
            if error.status not in (404, 409):  # else our watch is behind
                self._failed(error)
                self._retry_at[name.rpartition("-")[0]] = time.monotonic() + _pause_after(error)

    def _owners(self) -> list[dict[str, Any]]:
        """Our own pod, if we run in one. Then they go with an uninstall, or a change to a dry run."""
        own = self._cluster.pods.by_name.get(self._home, {}).get(self._hostname)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": self._hostname, "controller": True}
        return [owner | {"uid": own.pod.metadata.uid}] if own else []

    def _failed(self, error: ApiError) -> None:
        self._metrics.autoscaler_errors.inc()
        log.warning("placeholder failed", extra={"error": str(error)})


def _pause_after(error: ApiError) -> float:
    return RETRY_SECONDS if error.status in (403, 422) else max(error.retry_after, IDLE_SECONDS)


async def _in_batches(writes: Iterable[Coroutine[None, None, None]]) -> None:
    remaining = iter(writes)
    while batch := list(islice(remaining, CONCURRENT_WRITES)):
        await asyncio.gather(*batch)


@lru_cache(maxsize=4096)
def _prefix(shape: Shape) -> str:
    return f"{names.PLACEHOLDER_SCHEDULER}-{hashlib.sha256(msgspec.json.encode(shape)).hexdigest()[:10]}"


def _placeholder(name: str, shape: Shape, owners: list[dict[str, Any]]) -> dict[str, Any]:
    nodes = shape.nodes
    return _manifest(
        name,
        {"cpu": f"{shape.cpu}m", "memory": shape.memory, **dict(nodes.scarce)},
        owners,
        priorityClassName=shape.priority_class,
        nodeSelector=dict(nodes.selector),
        affinity=nodes.affinity
        and {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes.affinity}},
        tolerations=nodes.tolerations,
    )


def _manifest(
    name: str, amounts: dict[str, Any], owners: list[dict[str, Any]], **spec: Any
) -> dict[str, Any]:
    """It passes the `restricted` level of Pod Security. With limits, a LimitRange adds none too low."""
    container = {
        "name": "placeholder",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {
            "name": name,
            "labels": {names.PLACEHOLDER: "true", "sidecar.istio.io/inject": "false"},
            # Cluster Autoscaler pictures it on a node, and would keep that node for a pod that must not move.
            "annotations": {names.SAFE_TO_EVICT: "true"},
            "ownerReferences": owners,
        },
        "spec": {
            "schedulerName": names.PLACEHOLDER_SCHEDULER,
            **spec,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    }
