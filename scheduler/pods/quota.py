"""How a ResourceQuota counts a pod's CPU."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from scheduler.kube.quantities import millicores
from scheduler.kube.records import Pod
from scheduler.kube.rules import QuotaSpec, ResourceQuota, Scope
from scheduler.pods.footprint import cpu_demand, cpu_of, spec_cpu
from scheduler.pods.sizing import is_guaranteed

REQUESTS, LIMITS = "requests.cpu", "limits.cpu"
_KNOWN_SCOPES = ("Terminating", "NotTerminating", "PriorityClass", "BestEffort")


class PodKind(NamedTuple):
    """What a quota's scopes ask about a pod."""

    has_deadline: bool
    priority_class: str

    @classmethod
    def of(cls, pod: Pod) -> "PodKind":
        return cls(pod.spec.active_deadline_seconds is not None, pod.spec.priority_class_name)


class Quota(NamedTuple):
    hard: dict[str, str]  # with `cpu` and `memory` spelt as `requests.cpu` and `requests.memory`
    scopes: tuple[Scope, ...]  # those that narrow it
    since: datetime | None  # when its spec was last edited

    @classmethod
    def of(cls, quota: ResourceQuota) -> "Quota":
        edits = [
            entry.time
            for entry in quota.metadata.managed_fields
            if entry.time and entry.fields_v1.spec is not None
        ]
        hard = dict(quota.spec.hard)
        if cpu := [hard.pop(key) for key in ("cpu", REQUESTS) if key in hard]:
            hard[REQUESTS] = min(cpu, key=millicores)
        if "memory" in hard:
            hard["requests.memory"] = hard.pop("memory")
        return cls(hard, _scopes_of(quota.spec), max(edits, default=quota.metadata.creation_timestamp))

    @property
    def scopes_are_known(self) -> bool:
        """Of any other scope we take it that it covers every pod."""
        return all(scope.scope_name in _KNOWN_SCOPES for scope in self.scopes)

    def covers(self, kind: PodKind) -> bool:
        return all(_in_scope(kind, scope) for scope in self.scopes)

    def came_before(self, pod: Pod) -> bool:
        """Times are in whole seconds, and in doubt the pod was first."""
        created = pod.metadata.creation_timestamp
        return not (self.since and created and created <= self.since)


def tightest(quotas: Iterable[Quota]) -> Quota | None:
    """Of those that limit the CPU requests of all the namespace's pods."""
    whole = [quota for quota in quotas if REQUESTS in quota.hard and not quota.scopes]
    return min(whole, key=lambda quota: millicores(quota.hard[REQUESTS]), default=None)


def counted_until(pod: Pod) -> datetime | None:
    """Kubernetes stops counting a pod that outstays its deletion, as on a lost node."""
    deleted, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    return deleted + timedelta(seconds=min(grace, 10**9)) if deleted and grace is not None else None


def charges(pod: Pod, originals: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """For each key of a quota: the pod's millicores at its original requests, and how many it has lent."""
    spec = pod.spec
    request = cpu_demand(spec, originals).total
    lent = request - spec_cpu(pod)
    if is_guaranteed(pod):
        return {REQUESTS: (request, lent), LIMITS: (request, lent)}
    limits = {found.name: cpu_of(found.resources.limits) for found in spec.containers + spec.init_containers}
    return {REQUESTS: (request, lent), LIMITS: (cpu_demand(spec, limits).total, 0)}


def _scopes_of(quota: QuotaSpec) -> tuple[Scope, ...]:
    """Every pod with a CPU request is NotBestEffort."""
    scopes = (*map(Scope, quota.scopes), *quota.scope_selector.match_expressions)
    return tuple(scope for scope in scopes if scope.scope_name != "NotBestEffort")


def _in_scope(kind: PodKind, scope: Scope) -> bool:
    if scope.scope_name in ("Terminating", "NotTerminating"):
        return kind.has_deadline == (scope.scope_name == "Terminating")
    if scope.scope_name == "PriorityClass":
        name = kind.priority_class
        matches = name in scope.values if scope.operator in ("In", "NotIn") else bool(name)
        return matches == (scope.operator in ("In", "Exists"))
    return scope.scope_name != "BestEffort"
