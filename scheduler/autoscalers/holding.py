"""Keeps autoscalers from removing a node that only looks spare, because pods are shrunken.

Both leave alone a node with a pod that asks them to, so one of our pods on each such node does. Unlike a
mark on the node, that needs no right to change nodes, and ends with the pod.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.kube import ApiError, Client
from scheduler.kube.records import Pod
from scheduler.metrics import Metrics
from scheduler.placement.node_set import CORDON
from scheduler.support import names

log = logging.getLogger(__name__)

LOOK_SECONDS = 3.0  # a node is held at the second look; Karpenter thinks a removal over for 15 s
WRITES_PER_SECOND = 100
RETRY_SECONDS = 60.0
_ASKS = {names.DO_NOT_DISRUPT: "true", names.SAFE_TO_EVICT: "false"}
_LEAVING = {CORDON.key, "karpenter.sh/disrupted"}  # taints; a drain must not wait for our mark


def unmarked(pod: Pod) -> dict[str, None]:
    """The annotations to remove. The mark lists those that we added; the rest are the owner's."""
    if (mark := pod.metadata.annotations.get(names.HOLDS_NODE)) is None:
        return {}
    return dict.fromkeys([names.HOLDS_NODE, *_ASKS.keys() & mark.split(",")])


class Holder:
    def __init__(self, client: Client, cluster: Cluster, is_on: bool, metrics: Metrics) -> None:
        """Unless `is_on`, it only removes the marks that it finds."""
        self._client, self._cluster, self._is_on, self._metrics = client, cluster, is_on, metrics
        self._marked: set[str] = set()  # UIDs
        self._needed: set[int] = set()  # nodes, at the last look
        self._held_until: dict[int, float] = {}
        self._retry_at: dict[str, float] = {}  # by namespace, where a policy may forbid these annotations

    def observed(self, entry: Entry) -> None:
        if names.HOLDS_NODE in entry.pod.metadata.annotations:
            self._marked.add(entry.pod.metadata.uid)

    async def run(self, is_working: Callable[[], bool]) -> None:
        try:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                if is_working():
                    await self._look()
        finally:
            self._metrics.held_nodes.set(0)

    async def _look(self) -> None:
        cluster, now = self._cluster, self._cluster.clock.now()
        needed = set(cluster.policy.shortage().needed_nodes() if self._is_on else ())
        found = (cluster.pods.by_uid.get(uid) for uid in self._marked)
        marked = [it for it in found if it and names.HOLDS_NODE in it.pod.metadata.annotations]
        self._marked = {entry.pod.metadata.uid for entry in marked}
        self._retry_at = {name: at for name, at in self._retry_at.items() if at > time.monotonic()}
        # It lingers, so that a cluster on the edge of being short costs few writes.
        until = now + cluster.policy.settings.expose_after_seconds
        steady = needed & (self._needed | {entry.fact.node for entry in marked})
        self._needed, self._held_until = (
            needed,
            {
                node: at
                for node, at in (self._held_until | dict.fromkeys(steady, until)).items()
                if at >= now
                and node in cluster.nodes.sites
                and _LEAVING.isdisjoint(taint.key for taint in cluster.nodes.sites[node].taints)
            },
        )
        self._metrics.held_nodes.set(len(self._held_until))
        bare = set(self._held_until)
        for entry in marked:
            if entry.fact.node not in bare:
                await self._annotate(entry, dict(unmarked(entry.pod)))
            elif not entry.fact.deleting:
                bare.remove(entry.fact.node)
        for node in bare & needed:
            if node in cluster.nodes.sites and (holder := self._holder_for(node)):
                asks = {key: _ASKS[key] for key in _lacks(holder)}
                await self._annotate(holder, {**asks, names.HOLDS_NODE: ",".join(asks)})

    def _holder_for(self, node: int) -> Entry | None:
        """A shrunken pod if there is one, and the youngest, which is likely to run longest."""
        entries = map(self._cluster.pods.by_id.__getitem__, self._cluster.policy.shortage().pods_on(node))
        return max(
            (
                it
                for it in entries
                if it.fact.managed and it.fact.node == node and not it.fact.deleting
                if _lacks(it) and it.pod.metadata.namespace not in self._retry_at
            ),
            key=lambda it: (len(_lacks(it)), it.fact.spec < it.fact.request, it.created),
            default=None,
        )

    async def _annotate(self, entry: Entry, annotations: dict[str, str | None]) -> None:
        metadata, pause = entry.pod.metadata, 1 / WRITES_PER_SECOND
        if metadata.namespace in self._retry_at:
            return
        try:
            await self._client.patch(
                f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}",
                {"metadata": {"uid": metadata.uid, "annotations": annotations}},
                timeout=10,
            )
        except ApiError as error:
            pause = max(pause, error.retry_after)
            if error.status not in (404, 409):
                self._metrics.autoscaler_errors.inc()
                log.warning("holding a node failed", extra={"pod": entry.name, "error": str(error)})
            if error.status in (400, 403, 422):
                self._retry_at[metadata.namespace] = time.monotonic() + RETRY_SECONDS
        await asyncio.sleep(pause)


def _lacks(entry: Entry) -> list[str]:
    return [key for key in _ASKS if key not in entry.pod.metadata.annotations]
