"""Tells a pod's owner what we changed and why, within a budget so that Events never crowd out resizes."""

import asyncio
import logging
from collections import deque
from datetime import UTC, datetime
from time import monotonic, time_ns

from scheduler.cluster.pods import Entry
from scheduler.kube import ApiError, Client
from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Metadata
from scheduler.metrics import Metrics
from scheduler.pods.reading import Reading
from scheduler.policy import facts
from scheduler.policy.facts import Cause, Kubelet
from scheduler.support import names

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 60
_CAUSES = {
    None: "no node has room for its whole request",
    Cause.CONTENTION: "other pods on its node need the CPU more",
    Cause.ROOM: "its node has CPU to spare for it",
    Cause.EXCESS: "its node is over its allocatable CPU",
    Cause.RECLAIM: "a pod of another scheduler needs the CPU that it had borrowed",
    Cause.REVERT: "the kubelet did not apply the last resize",
}


def event_name(pod: Metadata, suffix: str = "") -> str:
    """Without a suffix, that of the Event which says why the pod waits."""
    return f"{pod.name[:200].rstrip('.-')}.{suffix or pod.uid}"


class Events:
    """Warnings go first. When more is waiting than a minute's budget, the oldest is dropped."""

    def __init__(self, client: Client, per_second: float, instance: str, metrics: Metrics) -> None:
        self._client, self._per_second, self._instance, self._metrics = client, per_second, instance, metrics
        backlog = max(1, int(per_second * BACKLOG_SECONDS))
        self._queues: dict[str, deque[tuple[Metadata, str, str, datetime]]] = {
            kind: deque(maxlen=backlog) for kind in ("Warning", "Normal")
        }
        self._waiting = asyncio.Event()

    def resized(self, entry: Entry, before: int, share: int, cause: Cause | None) -> None:
        fact = entry.fact
        message = (
            f"CPU request changed from {cpu_text(before)} to {cpu_text(share)}, because {_CAUSES[cause]}"
            f" (original {cpu_text(fact.request)}, floor {cpu_text(fact.floor)},"
            f" ceiling {cpu_text(fact.ceiling)})"
        )
        self._add("Normal", entry.pod.metadata, "Shrunk" if share < before else "Grown", message)

    def refused(self, entry: Entry, share: int, reason: str) -> None:
        message = f"A CPU request of {cpu_text(share)} was refused: {reason}"
        self._add("Warning", entry.pod.metadata, "ResizeRefused", message)

    def parked(self, entry: Entry) -> None:
        message = (
            "It fitted its ResourceQuota only because other pods are shrunken. Its CPU request is lowered"
            f" while it waits, and is {cpu_text(entry.fact.request)} again when the quota has room"
        )
        self._add("Warning", entry.pod.metadata, "OverQuota", message)

    def record_restored(self, entry: Entry) -> None:
        message = "cpushare.io/original-cpu was edited, and is put back: to change a request, resize the pod"
        self._add("Warning", entry.pod.metadata, "OriginalEdited", message)

    def about_namespace(self, namespace: Metadata, reason: str, message: str) -> None:
        self._add("Warning", namespace, reason, message)

    def observed(self, entry: Entry, last: facts.Pod | None, before: Reading | None) -> None:
        assert entry.reading
        reading, pod, fact = entry.reading, entry.pod.metadata, entry.fact
        asked = reading.annotations
        if asked.error and asked.error != (before and before.annotations.error):
            self._metrics.bad_annotations.inc()
            self._add("Warning", pod, "BadAnnotation", f"{asked.error}. Until then the pod is fixed load.")
        if asked.capped and asked.capped != (before and before.annotations.capped):
            self._add("Warning", pod, "Capped", f"{asked.capped}, so the nearest allowed value is used")
        # A running pod that we see for the first time was told by the last leader.
        news = reading.fixed_because != before.fixed_because if before else fact.node == facts.NO_NODE
        if news and reading.fixed_because and not asked.error:
            self._add("Normal", pod, "FixedLoad", f"It keeps its CPU request: {reading.fixed_because}")
        if last and last.kubelet != fact.kubelet and fact.kubelet in (Kubelet.DEFERRED, Kubelet.INFEASIBLE):
            self._metrics.stalled.labels(Kubelet(fact.kubelet).name.lower()).inc()
        if entry.resize_sent and fact.kubelet == Kubelet.ACKNOWLEDGED:
            direction, sent_at, spec = entry.resize_sent
            if fact.spec == spec:
                self._metrics.resize_time.labels(direction).observe(monotonic() - sent_at)
                entry.resize_sent = None

    def _add(self, kind: str, pod: Metadata, reason: str, message: str) -> None:
        if not self._per_second:
            return
        queue = self._queues[kind]
        if len(queue) == queue.maxlen:
            self._metrics.events.labels("dropped").inc()
        queue.append((pod, reason, message, datetime.now(UTC)))
        self._waiting.set()

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            kind = next((kind for kind, queue in self._queues.items() if queue), None)
            if kind is None:
                self._waiting.clear()
                continue
            await asyncio.gather(
                self._send(kind, *self._queues[kind].popleft()), asyncio.sleep(1 / self._per_second)
            )

    async def waiting(self, entry: Entry, warning: str | None, message: str, notes: dict[str, str]) -> bool:
        """Write the pod's one Event of this kind now. `notes` are for `cpushare explain`."""
        kind, pod = "Warning" if warning else "Normal", entry.pod.metadata
        return await self._send(kind, pod, warning or "Waiting", message, datetime.now(UTC), notes)

    async def _send(
        self,
        kind: str,
        pod: Metadata,
        reason: str,
        message: str,
        time: datetime,
        notes: dict[str, str] | None = None,
    ) -> bool:
        namespace = pod.namespace or pod.name  # an Event on a Namespace goes where its team can read it
        about = {
            "apiVersion": "v1",
            "kind": "Pod" if pod.namespace else "Namespace",
            "namespace": namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        path, name = f"/api/v1/namespaces/{namespace}/events", event_name(pod, f"{time_ns():x}")
        if notes:  # a PUT makes an Event or replaces it, so a new leader adds no second one
            path += "/" + (name := event_name(pod))
        event = {
            "metadata": {"name": name, "annotations": notes},
            "involvedObject": about,
            "type": kind,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": names.SCHEDULER},
            "reportingComponent": names.SCHEDULER,
            "reportingInstance": self._instance,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        try:
            await self._client.request("PUT" if notes else "POST", path, event, timeout=5)
        except ApiError as error:
            self._metrics.events.labels("failed").inc()
            log.debug("event failed", extra={"error": str(error)})
            await asyncio.sleep(error.retry_after)
            return False
        self._metrics.events.labels("sent").inc()
        return True
