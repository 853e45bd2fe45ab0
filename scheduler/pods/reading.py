"""One pod, read in the light of its namespace's rules."""

from dataclasses import dataclass, field
from functools import lru_cache
from sys import intern
from typing import NamedTuple, TypeVar

from allocator.errors import UserError
from scheduler.config import PodRules
from scheduler.kube.quantities import millicores
from scheduler.kube.records import Condition, Limit, Metadata, Owner, Pod, PodSpec, PodStatus, QuotaSpec
from scheduler.pods import fixed_load, original
from scheduler.pods.annotations import Terms, read_terms
from scheduler.pods.opt_in import OptIn
from scheduler.pods.original import Original, Seal
from scheduler.pods.sizing import Sizing, fixed, size
from scheduler.support import names

T = TypeVar("T")
_CONDITIONS = ("PodResizePending", "PodResizeInProgress")
_NO_LABELS: dict[str, str] = {}


@dataclass
class Tenancy:
    """What a namespace holds that bears on its pods. The dictionaries are keyed by the object's name."""

    limit_ranges: dict[str, tuple[Limit, ...]] = field(default_factory=dict)
    quotas: dict[str, QuotaSpec] = field(default_factory=dict)
    autoscaled: dict[str, tuple[str, str]] = field(default_factory=dict)  # the target's kind and name

    @property
    def limits(self) -> tuple[Limit, ...]:
        return sum(self.limit_ranges.values(), ())

    @property
    def quota(self) -> int | None:
        """The millicores that all its pods together may request."""
        whole = [quota for quota in self.quotas.values() if not fixed_load.scopes_of(quota)]
        return min((millicores(cpu) for quota in whole for cpu in fixed_load.cpu_quota(quota)), default=None)

    def bears_on(self, pod: Pod) -> bool:
        """Whether the pod might be read otherwise without these rules."""
        return bool(
            self.limit_ranges
            or self.autoscales(fixed_load.controller_of(pod))
            or fixed_load.would_evade_quota(pod, self.quotas)
        )

    def autoscales(self, owner: Owner | None) -> bool:
        if owner is None or not self.autoscaled:
            return False
        # A Deployment's ReplicaSets and a CronJob's Jobs are named after it, with one suffix.
        parent = (
            {"ReplicaSet": "Deployment", "Job": "CronJob"}.get(owner.kind),
            owner.name.rpartition("-")[0],
        )
        targets = self.autoscaled.values()
        return (owner.kind, owner.name) in targets or parent in targets


class Reading(NamedTuple):
    sizing: Sizing
    terms: Terms = Terms()
    original: Original | None = None
    record_is_stale: bool = False  # the annotation no longer says what `original` does
    fixed_because: str = ""


def read_pod(
    pod: Pod,
    spec: int,
    tenancy: Tenancy,
    opted: OptIn,
    owns_pods: bool,
    known: Original | None,
    seal: Seal,
    rules: PodRules,
    error: str = "",
) -> Reading:
    """Read an opted-in pod.

    `known` is the last record of its original requests that we could trust, and `error` a fault that the
    caller has found in its annotations.
    """
    try:
        written = seal.read(pod)
    except UserError as unknown:
        if known is None:
            return Reading(fixed(spec), Terms(error=str(unknown)), fixed_because=str(unknown))
        written = None
    record = written or known
    if record:
        record = original.current(pod, record)
    originals = record.requests if record else {}
    terms = Terms(error=error) if error else read_terms(pod.metadata.annotations, rules)
    if reason := fixed_load.cannot_be_resized(pod) or fixed_load.would_gain_defaults(
        pod, tenancy.limit_ranges
    ):
        return Reading(fixed(spec), terms, record, record is not written, reason)

    reason = terms.error or fixed_load.would_evade_quota(pod, tenancy.quotas)
    if opted is OptIn.QUEUED:
        reason = "its namespace is not in the operator's namespaces.allow"
    if not reason and not terms.explicit:
        autoscaled = tenancy.autoscales(fixed_load.controller_of(pod))
        reason = fixed_load.better_left_alone(pod, originals, owns_pods, autoscaled, rules)
    alpha, beta = (1.0, 1.0) if reason else (terms.alpha, terms.beta)
    sizing = size(pod, originals, alpha, beta, tenancy.limits, rules)
    if not sizing.parts:
        sizing = fixed(spec)
        reason = reason or f"it has no app container that requests {rules.tiny_millicores}m or more"
    elif pod.spec.node_name and spec < sizing.floor:
        sizing = sizing.down_to(pod, spec)
    return Reading(sizing, terms, record, record is not written, reason)


def slim(pod: Pod) -> Pod:
    """The pod less all that is never read again, sharing what it has in common with others."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    role = metadata.labels.get(fixed_load.SPARK_ROLE)
    bound = bool(spec.node_name)
    conditions = tuple(found for found in status.conditions if _matters(found))
    return Pod(
        Metadata(
            metadata.name,
            intern(metadata.namespace),
            metadata.uid,
            metadata.resource_version,
            metadata.generation,
            metadata.creation_timestamp,
            metadata.deletion_timestamp,
            {fixed_load.SPARK_ROLE: role} if role else _NO_LABELS,
            {key: text for key, text in metadata.annotations.items() if key.startswith(names.PREFIX)},
            _shared(metadata.owner_references),
        ),
        PodSpec(
            _shared(spec.containers),
            _shared(spec.init_containers),
            spec.overhead,
            spec.resources,
            intern(spec.node_name),
            intern(spec.scheduler_name),
            spec.scheduling_gates,
            spec.priority,
            spec.priority_class_name,
            spec.active_deadline_seconds,
            _NO_LABELS if bound else spec.node_selector,
            _NOWHERE.affinity if bound else _shared(spec.affinity),
            () if bound else _shared(spec.tolerations),
            spec.os,
            intern(spec.restart_policy),
        ),
        PodStatus(
            intern(status.phase),
            status.reason,
            intern(status.qos_class),
            status.observed_generation,
            conditions,
            _shared(status.container_statuses),
            _shared(status.init_container_statuses),
        ),
    )


_NOWHERE = PodSpec()


def _matters(condition: Condition) -> bool:
    return condition.type in _CONDITIONS or (condition.type == "PodScheduled" and condition.status != "True")


@lru_cache(maxsize=512)
def _shared(value: T) -> T:
    return value
