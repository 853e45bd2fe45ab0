"""Tells a pod's owner, through Events, what we changed and why."""

import time

from scheduler.cluster.pods import Entry
from scheduler.control.events import Events
from scheduler.kube.quantities import cpu_text
from scheduler.metrics import Metrics
from scheduler.pods.reading import Reading
from scheduler.policy import facts
from scheduler.policy.facts import Cause, Kubelet

_CAUSES = {
    None: "no node has room for its whole request",
    Cause.CONTENTION: "other pods on its node need the CPU more",
    Cause.ROOM: "its node has CPU to spare for it",
    Cause.EXCESS: "its node is over its allocatable CPU",
    Cause.RECLAIM: "a pod of another scheduler needs the CPU that it had borrowed",
    Cause.REVERT: "the kubelet did not apply the last resize",
}


class Announcer:
    def __init__(self, events: Events, metrics: Metrics) -> None:
        self._events, self._metrics = events, metrics

    def resized(self, entry: Entry, before: int, share: int, cause: Cause | None) -> None:
        fact = entry.fact
        message = (
            f"CPU request changed from {cpu_text(before)} to {cpu_text(share)}, because {_CAUSES[cause]}"
            f" (original {cpu_text(fact.request)}, floor {cpu_text(fact.floor)},"
            f" ceiling {cpu_text(fact.ceiling)})"
        )
        self._events.add("Normal", entry.pod.metadata, "Shrunk" if share < before else "Grown", message)

    def refused(self, entry: Entry, share: int, reason: str) -> None:
        message = f"The API server refused a CPU request of {cpu_text(share)}: {reason}"
        self._events.add("Warning", entry.pod.metadata, "ResizeRefused", message)

    def record_restored(self, entry: Entry) -> None:
        message = "cpushare.io/original-cpu was edited, and is put back: to change a request, resize the pod"
        self._events.add("Warning", entry.pod.metadata, "OriginalEdited", message)

    def observed(self, entry: Entry, last: facts.Pod | None, before: Reading | None) -> None:
        assert entry.reading
        reading, pod, fact = entry.reading, entry.pod.metadata, entry.fact
        terms = reading.terms
        if terms.error and terms.error != (before and before.terms.error):
            self._metrics.bad_annotations.inc()
            self._events.add(
                "Warning", pod, "BadAnnotation", f"{terms.error}. Until then the pod is fixed load."
            )
        if terms.capped and terms.capped != (before and before.terms.capped):
            self._events.add(
                "Warning", pod, "Capped", f"{terms.capped}, so the nearest allowed value is used"
            )
        # A running pod that we see for the first time was told by the last leader.
        news = reading.fixed_because != before.fixed_because if before else fact.node == facts.NO_NODE
        if news and reading.fixed_because and not terms.error:
            self._events.add("Normal", pod, "FixedLoad", f"It keeps its CPU request: {reading.fixed_because}")
        if last and last.kubelet != fact.kubelet and fact.kubelet in (Kubelet.DEFERRED, Kubelet.INFEASIBLE):
            self._metrics.stalled.labels(Kubelet(fact.kubelet).name.lower()).inc()
        if entry.resize_sent and fact.kubelet == Kubelet.ACKNOWLEDGED:
            direction, sent_at, spec = entry.resize_sent
            if fact.spec == spec:
                self._metrics.resize_time.labels(direction).observe(time.monotonic() - sent_at)
                entry.resize_sent = None
