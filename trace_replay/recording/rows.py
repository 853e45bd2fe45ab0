"""A pod as a row: what the live scheduler would make of it, were its namespace opted in."""

from dataclasses import dataclass
from datetime import UTC, datetime

from scheduler.cluster.namespaces import Namespaces
from scheduler.config import Config
from scheduler.gangs.membership import claim_of
from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Pod
from scheduler.pods import footprint, original
from scheduler.pods.fact import job_of
from scheduler.pods.opt_in import Membership, OptIn, may_be_taken, opt_in
from scheduler.pods.reading import read_pod
from scheduler.policy import Policy
from scheduler.policy.strategy import Strategy
from scheduler.support import names
from trace_replay.traces.readers.pod_rows import Kind

_ANY_RECORD = original.Seal(None)  # the key is in a Secret, which a reader need not see
START_UP_SECONDS = 1.0  # the most that the node model's own start-up stands for


@dataclass(slots=True)
class Life:
    """What became of a pod. Times are Unix seconds."""

    pod: Pod
    submitted: float
    started: float | None = None  # when its kubelet took it on, from which it holds its room
    finished: float | None = None
    used: float | None = None  # mean millicores
    owns_pods: bool = False
    running: float | None = None  # when its containers began

    @property
    def work_began(self) -> float | None:
        """A replay adds the usual start-up itself. What took longer, such as an image pull, is run time."""
        if self.started is None:
            return None
        start_up = min(max((self.running or 0) - self.started, 0), START_UP_SECONDS)
        return max(self.started + start_up, self.submitted)


class Rows:
    def __init__(self, config: Config) -> None:
        self._config, self._membership = config, Membership.of(config, scheduler=None, home="")
        self.namespaces = Namespaces(Policy(config.policy, Strategy()), config, self._membership)
        self.pod_groups: dict[tuple[str, str, str], int] = {}  # their sizes, by a claim's `group`

    def of(self, life: Life) -> dict[str, object]:
        pod, metadata, spec = life.pod, life.pod.metadata, life.pod.spec
        finding, space = original.find(pod, _ANY_RECORD), metadata.namespace
        is_ours = spec.scheduler_name == names.SCHEDULER or may_be_taken(self._membership, pod)
        reading = read_pod(
            pod,
            finding,
            self.namespaces.tenancy(space),
            self.namespaces.settings(space),
            opt_in(self._membership, pod) if is_ours else OptIn.OUT,
            "",
            life.owns_pods,
            self._config.pods,
        )
        request = footprint.cpu_demand(spec, original.requests_of(pod, finding.record)).total
        running = (*spec.containers, *filter(footprint.is_sidecar, spec.init_containers))
        limits = [footprint.cpu_of(container.resources.limits) for container in running]
        job, min_pods = job_of(pod, life.owns_pods, reading.producer), None
        if claim := claim_of(metadata):
            size = claim.size or (self.pod_groups.get(claim.group, 1) if claim.group else 1)
            if size > 1:
                job, min_pods = (names.JOB, claim.group[-1]) if claim.group else job, size
        return {
            "submitted": _time(life.submitted),
            "finished": _time(life.finished and max(life.finished, life.work_began or life.submitted)),
            "cpu_request": cpu_text(request),
            "started": _time(life.work_began),
            "pod": metadata.name,
            "job": _job_name(pod, job),
            "namespace": space,
            "memory_request": memory_text(footprint.memory(pod)),
            "cpu_used": "" if life.used is None else cpu_text(round(life.used)),
            # A Guaranteed pod's limit shrinks with its request.
            "cpu_limit": cpu_text(max(sum(limits), request)) if limits and all(limits) else "",
            "priority": spec.priority,
            "min_pods": min_pods or "",
            "fixed": "true" if reading.fixed_because or reading.sizing.floor >= request else "false",
            "kind": (kind_of(pod) if life.started else Kind.pending).name,
        }


def kind_of(pod: Pod) -> Kind:
    if (owner := pod.controller) and owner.kind in ("DaemonSet", "Node"):
        return Kind.daemon
    return Kind.service if pod.spec.restart_policy == "Always" else Kind.job


def memory_text(size: int) -> str:
    return str(size) if size % 2**20 else f"{size >> 20}Mi"


def _job_name(pod: Pod, key: tuple[str, ...]) -> str:
    metadata, owner = pod.metadata, pod.controller
    if (
        owner and owner.kind == "Node"
    ):  # static pods of one name are alike on every node, as a DaemonSet's are
        return metadata.name.removesuffix(f"-{owner.name}")
    if len(key) > 1:
        return "/".join(key).removeprefix(f"{names.JOB}/")
    name = owner.name if owner and owner.uid == key[0] else metadata.name
    return name if name == key[0] else f"{name}/{key[0][:8]}"  # a name may be used again


def _time(seconds: float | None) -> str:
    return (
        "" if seconds is None else datetime.fromtimestamp(round(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    )
