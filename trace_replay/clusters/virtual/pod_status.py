"""A pod as the virtual kubelet holds it, and the status that a real kubelet would write for it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from scheduler.kube.records import Amounts, Container, Pod, PodSpec
from scheduler.policy.facts import Kubelet
from trace_replay.clusters.virtual.accounting import cpu_requested
from trace_replay.clusters.virtual.nodes import timestamp

Status = dict[str, Any]

_READINESS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
_PENDING = {
    Kubelet.DEFERRED: ("Deferred", "Node didn't have enough resource: cpu"),
    Kubelet.INFEASIBLE: ("Infeasible", "Node didn't have enough capacity: cpu"),
}


class ImagedContainer(Container, frozen=True):
    image: str = ""


class RunnableSpec(PodSpec, frozen=True):
    containers: tuple[ImagedContainer, ...] = ()
    init_containers: tuple[ImagedContainer, ...] = ()
    restart_policy: str = "Always"


class RunnablePod(Pod, frozen=True):
    spec: RunnableSpec = msgspec.field(default_factory=RunnableSpec)


@dataclass
class Resident:
    id: int
    node: int
    pod: RunnablePod  # the last one that the node model was told of
    measured: bool  # whether its demand is known, so that there is a use to report
    ended: bool = False
    removing: bool = False
    unwritten: Status | None = None
    writing: bool = False
    _admitted_at: str = field(default_factory=timestamp)
    _started_at: str = ""
    _restarts: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._allocated = self.actual = self.pod.spec
        self._unanswered: dict[int, RunnableSpec] = {}  # by total, as the node model knows only totals

    def ask(self, pod: RunnablePod) -> None:
        self.pod = pod
        self._unanswered[cpu_requested(pod)] = pod.spec

    def running(self, verdict: Kubelet, allocated: int, actual: int) -> Status:
        before = self.actual
        if verdict == Kubelet.ACKNOWLEDGED:
            self._allocated = self.actual = self.pod.spec
            self._unanswered.clear()
        else:
            self._allocated = self._unanswered.get(allocated, self._allocated)
            self.actual = self._unanswered.get(actual, self.actual)
        self._count_restarts(before)
        self._started_at = self._started_at or timestamp()
        since = {"status": "True", "lastTransitionTime": self._started_at}
        conditions = [{"type": kind, **since} for kind in _READINESS] + self._resizing(verdict)
        return self._status("Running", {"running": {"startedAt": self._started_at}}, conditions)

    def finished(self) -> Status:
        """A pod that is deleted or evicted before its work is done dies of SIGTERM."""
        self._started_at = self._started_at or timestamp()
        phase, reason, code = (
            ("Failed", "PodFailed", 143) if self.removing else ("Succeeded", "PodCompleted", 0)
        )
        since = {"status": "False", "reason": reason, "lastTransitionTime": timestamp()}
        conditions = [{"type": kind, **since} for kind in ("ContainersReady", "Ready")]
        conditions += self._resizing(Kubelet.ACKNOWLEDGED)
        return self._status(phase, self._terminated(timestamp(), code), conditions)

    def refused(self, reason: str) -> Status:
        message = f"Pod was rejected: Node didn't have enough resource: {reason.removeprefix('OutOf')}"
        return {"phase": "Failed", "reason": reason, "message": message, "startTime": self._admitted_at}

    def _count_restarts(self, before: RunnableSpec) -> None:
        now = (*self.actual.containers, *self.actual.init_containers)
        for old, new in zip((*before.containers, *before.init_containers), now, strict=True):
            for rule in new.resize_policy:
                if rule.restart_policy == "RestartContainer" and any(
                    getattr(was, rule.resource_name) != getattr(given, rule.resource_name)
                    for was, given in (
                        (old.resources.requests, new.resources.requests),
                        (old.resources.limits, new.resources.limits),
                    )
                ):
                    self._restarts[new.name] = self._restarts.get(new.name, 0) + 1

    def _resizing(self, verdict: Kubelet) -> list[Status]:
        pending, in_progress = ({"type": kind} for kind in ("PodResizePending", "PodResizeInProgress"))
        absent: Status = {"$patch": "delete"}
        present: Status = {"status": "True", "observedGeneration": self.pod.metadata.generation}
        if verdict in _PENDING:
            reason, message = _PENDING[verdict]
            return [pending | present | {"reason": reason, "message": message}, in_progress | absent]
        return [pending | absent, in_progress | (present if verdict == Kubelet.WORKING else absent)]

    def _terminated(self, at: str, code: int = 0) -> Status:
        times = {"startedAt": self._started_at, "finishedAt": at}
        return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}

    def _status(self, phase: str, state: Status, conditions: list[Status]) -> Status:
        def container(allocated: ImagedContainer, actual: ImagedContainer, state: Status) -> Status:
            requests, limits = actual.resources.requests, actual.resources.limits
            return {
                "name": actual.name,
                "image": actual.image,
                "state": state,
                "ready": phase == "Running",
                "started": "running" in state,
                "restartCount": self._restarts.get(actual.name, 0),
                "allocatedResources": _amounts(allocated.resources.requests),
                "resources": {"requests": _amounts(requests), "limits": _amounts(limits)},
            }

        initialised = self._terminated(self._started_at)
        return {
            "phase": phase,
            "observedGeneration": self.pod.metadata.generation,
            "startTime": self._admitted_at,
            "conditions": conditions,
            "containerStatuses": [
                container(allocated, actual, state)
                for allocated, actual in zip(self._allocated.containers, self.actual.containers, strict=True)
            ],
            "initContainerStatuses": [
                container(allocated, actual, state if actual.restart_policy == "Always" else initialised)
                for allocated, actual in zip(
                    self._allocated.init_containers, self.actual.init_containers, strict=True
                )
            ],
        }


def _amounts(amounts: Amounts) -> dict[str, str]:
    return {name: text for name, text in (("cpu", amounts.cpu), ("memory", amounts.memory)) if text}
