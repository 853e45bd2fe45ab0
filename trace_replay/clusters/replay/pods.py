"""A workload's pods as Kubernetes objects."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Pod
from scheduler.support import names
from trace_replay.clusters.replay.burning import burn_command
from trace_replay.clusters.virtual.kubelet import Work
from trace_replay.simulator.progress import pod_tasks
from trace_replay.workload import Ints, Workload

REPLAY = "cpushare.io/replay"  # the label and taint of a replay's nodes; the value is its namespace
_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod_id(pod: Pod) -> int:
    return int(pod.metadata.name.removeprefix("pod-"))


@dataclass
class PodMaker:
    """With an `image`, pods burn CPU on real nodes. Without, they fit only the replay's virtual nodes."""

    workload: Workload
    namespace: str
    scheduler: str
    requests: Ints = field(repr=False)  # each task's
    gated: bool = False  # at creation, where no webhook does it
    image: str | None = None
    speed: float = 1.0

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods"

    def path_of(self, pod: int) -> str:
        return f"{self.path}/pod-{pod}"

    def request(self, pod: int) -> int:
        return int(self.requests[self._tasks[pod]])

    def work(self, pod: Pod) -> Work:
        """For the virtual kubelet alone: the API server never holds a run time or a demand."""
        index = pod_id(pod)
        return Work(index, float(self.workload.pod_duration[index]), float(self.workload.pod_demand[index]))

    def manifest(self, pod: int) -> dict[str, Any]:
        workload, task = self.workload, self._tasks[pod]
        requests = {"cpu": cpu_text(self.request(pod)), "memory": f"{workload.task_memory[task]}Mi"}
        container = {"name": "main", "image": self.image or "virtual", "resources": {"requests": requests}}
        spec: dict[str, Any] = {
            "schedulerName": self.scheduler,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
        }
        container["securityContext"] = _RESTRICTED
        if self.image:
            container["command"] = burn_command(
                workload.pod_duration[pod] / self.speed, workload.pod_demand[pod]
            )
        else:
            spec["nodeSelector"] = {REPLAY: self.namespace}
            spec["tolerations"] = [{"key": REPLAY, "value": self.namespace}]
        if self.gated:
            spec["schedulingGates"] = [{"name": names.GATE}]
        annotations = {names.JOB: f"job-{workload.task_job[task]}"}
        if workload.task_min_pods[task] > 1:
            annotations[names.MIN_PODS] = str(workload.task_min_pods[task])
        return {"metadata": {"name": f"pod-{pod}", "annotations": annotations}, "spec": spec}

    @cached_property
    def _tasks(self) -> Ints:
        return pod_tasks(self.workload)
