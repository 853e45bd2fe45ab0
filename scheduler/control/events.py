"""Kubernetes Events on pods, within a budget so that they never crowd out resizes."""

import asyncio
import logging
from collections import deque
from datetime import UTC, datetime
from time import time_ns

from scheduler.kube import ApiError, Client
from scheduler.kube.records import Metadata
from scheduler.metrics import Metrics
from scheduler.support import names

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 60


class Events:
    """Warnings go first. When more is waiting than a minute's budget, the oldest is dropped."""

    def __init__(self, client: Client, per_second: float, instance: str, metrics: Metrics) -> None:
        self._client, self._per_second, self._instance, self._metrics = client, per_second, instance, metrics
        backlog = max(1, int(per_second * BACKLOG_SECONDS))
        self._queues: dict[str, deque[tuple[Metadata, str, str, datetime]]] = {
            kind: deque(maxlen=backlog) for kind in ("Warning", "Normal")
        }
        self._waiting = asyncio.Event()

    def add(self, kind: str, pod: Metadata, reason: str, message: str) -> None:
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

    async def _send(self, kind: str, pod: Metadata, reason: str, message: str, time: datetime) -> None:
        about = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        event = {
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{time_ns():x}"},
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
            await self._client.post(f"/api/v1/namespaces/{pod.namespace}/events", event, timeout=5)
            self._metrics.events.labels("sent").inc()
        except ApiError as error:
            self._metrics.events.labels("failed").inc()
            log.debug("event failed", extra={"error": str(error)})
            await asyncio.sleep(error.retry_after)
