"""Keeps autoscalers from removing a node that only looks spare, because pods are shrunken.

Both leave alone a node with a pod that asks them to, so one of our pods on each such node does. Unlike a
mark on the node, that needs no right to change nodes, and ends with the pod.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.kube import ApiError, Client
from scheduler.kube.records import Pod
from scheduler.metrics import Metrics
from scheduler.placement.node_set import CORDON
from scheduler.support import names
from scheduler.support.tasks import give_way

log = logging.getLogger(__name__)

LOOK_SECONDS = 3.0  # a node is held at the second look; Karpenter thinks a removal over for 15 s
WRITES_PER_SECOND = 100
RETRY_SECONDS = 60.0
_ASKS = {names.DO_NOT_DISRUPT: "true", names.SAFE_TO_EVICT: "false"}
_LEAVING = {CORDON.key, "karpenter.sh/disrupted"}  # taints; a drain must not wait for our mark


def unmarked(pod: Pod) -> dict[str, None]:
    """The annotations to remove. The mark lists those that we added; one changed since is the owner's."""
    annotations = pod.metadata.annotations
    if (mark := annotations.get(names.HOLDS_NODE)) is None:
        return {}
    ours = (key for key, value in _ASKS.items() if key in mark.split(",") and annotations.get(key) == value)
    return dict.fromkeys([names.HOLDS_NODE, *ours])


class NodeHolder:
    def __init__(self, client: Client, cluster: Cluster, is_on: bool, metrics: Metrics) -> None:
        """Unless `is_on`, it only removes the marks that it finds."""
        self._client, self._cluster, self._is_on, self._metrics = client, cluster, is_on, metrics
        self._marked: set[str] = set()  # UIDs
        self._needed: set[int] = set()  # nodes, at the last look
        self._held_until: dict[int, float] = {}
        # A policy may forbid these annotations in a whole namespace. A refused removal holds up no other.
        self._retry_at: dict[str, float] = {}  # by namespace to add them, and by UID to remove them

    def observed(self, entry: Entry) -> None:
        if names.HOLDS_NODE in entry.pod.metadata.annotations:
            self._marked.add(entry.pod.metadata.uid)

    async def run(self, is_working: Callable[[], bool]) -> None:
        try:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                if is_working():
                    await self.look()
        finally:
            self._metrics.held_nodes.set(0)

    async def look(self) -> None:
        cluster, now = self._cluster, self._cluster.clock.now()
        needed = set(cluster.policy.shortage().needed_nodes() if self._is_on else ())
        found = (cluster.pods.by_uid.get(uid) for uid in self._marked)
        marked = [it for it in found if it and names.HOLDS_NODE in it.pod.metadata.annotations]
        self._marked = {entry.pod.metadata.uid for entry in marked}
        self._retry_at = {name: at for name, at in self._retry_at.items() if at > time.monotonic()}
        # It lingers, so that a cluster on the edge of being short costs few writes.
        until = now + cluster.policy.settings.expose_after_seconds
        steady = needed & (self._needed | {entry.fact.node for entry in marked})
        held = self._held_until | dict.fromkeys(steady, until)
        self._held_until = {node: at for node, at in held.items() if at >= now and self._stays(node)}
        self._needed = needed
        self._metrics.held_nodes.set(len(self._held_until))
        bare = set(self._held_until)
        for entry in marked:
            if entry.fact.node not in bare:
                await self._annotate(entry, unmarked(entry.pod), entry.pod.metadata.uid)
            elif not entry.fact.deleting:
                bare.remove(entry.fact.node)
        for node, pods in cluster.policy.shortage().our_pods_on(list(bare & needed)).items():
            if self._stays(node) and (holder := self._holder_among(pods)):
                asks = {key: _ASKS[key] for key in _lacks(holder)}
                asks[names.HOLDS_NODE] = ",".join(asks)
                await self._annotate(holder, asks, holder.pod.metadata.namespace)
            await give_way()

    def _stays(self, node: int) -> bool:
        site = self._cluster.nodes.sites.get(node)
        return site is not None and _LEAVING.isdisjoint(taint.key for taint in site.taints)

    def _holder_among(self, pods: list[int]) -> Entry | None:
        """A shrunken pod if there is one, and the youngest, which is likely to run longest."""
        return max(
            (
                it
                for it in map(self._cluster.pods.by_id.get, pods)
                if it and it.pod.spec.node_name and not it.fact.deleting
                if _lacks(it) and it.pod.metadata.namespace not in self._retry_at
            ),
            key=lambda it: (len(_lacks(it)), it.fact.spec < it.fact.request, it.created),
            default=None,
        )

    async def _annotate(self, entry: Entry, annotations: Mapping[str, str | None], retry_key: str) -> None:
        """Only on the pod as we know it, as its owner may just have set one of these."""
        metadata, pause = entry.pod.metadata, 1 / WRITES_PER_SECOND
        if retry_key in self._retry_at:
            return
        patch = {
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "annotations": annotations,
        }
        try:
            path = f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}"
            await self._client.patch(path, {"metadata": patch}, timeout=10)
        except ApiError as error:
            pause = max(pause, error.retry_after)
            if error.status not in (404, 409):
                self._metrics.autoscaler_errors.inc()
                log.warning("holding a node failed", extra={"pod": entry.name, "error": str(error)})
            if error.status in (400, 403, 422):
                self._retry_at[retry_key] = time.monotonic() + RETRY_SECONDS
        await asyncio.sleep(pause)


def _lacks(entry: Entry) -> list[str]:
    return [key for key in _ASKS if key not in entry.pod.metadata.annotations]
