"""What a namespace holds that bears on its pods: LimitRanges, ResourceQuotas and pod autoscalers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from scheduler.kube.quantities import LARGEST, millicores, parse
from scheduler.kube.records import Container, Owner, Pod
from scheduler.kube.rules import Autoscaler, AutoscalerSpec, Limit, LimitRange, ResourceQuota
from scheduler.pods.footprint import cpu_of
from scheduler.pods.quota import LIMITS, REQUESTS, PodKind, Quota, tightest
from scheduler.pods.sizing import is_guaranteed

_FIGURES = (("requests", "cpu"), ("requests", "memory"), ("limits", "cpu"), ("limits", "memory"))
_WORKLOADS = (
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
)
_PARENTS = {"ReplicaSet": "Deployment", "Job": "CronJob"}

Rule = LimitRange | ResourceQuota | Autoscaler


class Lack(NamedTuple):
    """A request or limit that a rule wants at each resize, and that an older pod lacks or exceeds."""

    container: Container
    side: str  # requests or limits
    resource: str
    wanted_by: str


@dataclass(frozen=True)
class Tenancy:
    """The dictionaries are keyed by the object's name."""

    limit_ranges: dict[str, tuple[Limit, ...]] = field(default_factory=dict)
    quotas: dict[str, Quota] = field(default_factory=dict)
    autoscaled: frozenset[tuple[str, str]] = frozenset()  # kind and name of those scaled by CPU request
    overdrawn: bool = False  # its pods' original requests exceed its quota

    @classmethod
    def of(cls, rules: list[Rule], overdrawn: bool = False) -> "Tenancy":
        scalers = (rule.spec for rule in rules if isinstance(rule, Autoscaler))
        return cls(
            {rule.metadata.name: rule.spec.limits or () for rule in rules if isinstance(rule, LimitRange)},
            {rule.metadata.name: Quota.of(rule) for rule in rules if isinstance(rule, ResourceQuota)},
            frozenset(_target(spec) for spec in scalers if _reads_cpu_request(spec)),
            overdrawn,
        )

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        return sum(self.limit_ranges.values(), ())

    @cached_property
    def quota(self) -> Quota | None:
        return tightest(self.quotas.values())

    @cached_property
    def most_cpu(self) -> int | None:
        """The millicores that all its pods together may request."""
        return millicores(self.quota.hard[REQUESTS]) if self.quota else None

    def reads_otherwise(self, other: "Tenancy", pod: Pod) -> bool:
        """Whether the pod must be read again when `other` gives way to this."""
        owner = pod.controller
        return (
            (self.limit_ranges, self.overdrawn) != (other.limit_ranges, other.overdrawn)
            or self.autoscales(owner) != other.autoscales(owner)
            or (
                self.quotas != other.quotas
                and (
                    not pod.spec.node_name
                    or (self.evaded_quota(pod), self.lacks(pod, {}))
                    != (other.evaded_quota(pod), other.lacks(pod, {}))
                )
            )
        )

    def autoscales(self, owner: Owner | None) -> bool:
        if owner is None or not self.autoscaled:
            return False
        # A Deployment's ReplicaSets and a CronJob's Jobs are named after it, with one suffix.
        parent = owner.name.rpartition("-")[0] if owner.kind in _PARENTS else owner.name
        # A custom resource with a scale, such as a Rollout, gives its name to the workload that it makes.
        family = (
            (owner.kind, owner.name),
            (_PARENTS.get(owner.kind), parent),
            ("", owner.name),
            ("", parent),
        )
        return not self.autoscaled.isdisjoint(family)

    def evaded_quota(self, pod: Pod) -> str:
        """The policy counts one total of requests for a namespace, so it cannot stand in for other quotas."""
        for name, quota in self.quotas.items():
            counts = (quota.scopes and REQUESTS in quota.hard) or (
                LIMITS in quota.hard and is_guaranteed(pod)
            )
            if counts and quota.covers(PodKind.of(pod)):
                return name
        return ""

    def lacks(self, pod: Pod, originals: Mapping[str, int]) -> list[Lack]:
        if not (self.limit_ranges or self.quotas):
            return []
        wanted = dict(self._wanted_by_limit_ranges["Container"])
        for name, quota in self.quotas.items():
            if quota.covers(PodKind.of(pod)):
                wanted |= {key: f"ResourceQuota {name}" for key in _FIGURES if ".".join(key) in quota.hard}
        everything = pod.spec.containers + pod.spec.init_containers
        missing = [
            Lack(container, side, resource, rule)
            for (side, resource), rule in wanted.items()
            for container in everything
            if getattr(getattr(container.resources, side), resource) is None
        ]
        # A rule for the whole pod is content with one container's figure.
        first = next((found for found in everything if found.name in originals), everything[0])
        missing += [
            Lack(first, side, resource, rule)
            for (side, resource), rule in self._wanted_by_limit_ranges["Pod"].items()
            if not any(getattr(getattr(found.resources, side), resource) for found in everything)
        ]
        return missing + [
            Lack(container, "limits", "cpu", f"LimitRange {name}")
            for name, limits in self.limit_ranges.items()
            for container in (() if is_guaranteed(pod) else pod.spec.containers)
            if cpu_of(container.resources.limits)
            > highest_limit(
                limits, originals.get(container.name, cpu_of(container.resources.requests)), "Container"
            )
        ]

    @cached_property
    def _wanted_by_limit_ranges(self) -> dict[str, dict[tuple[str, str], str]]:
        """By the rule's type, then side and resource."""
        wanted: dict[str, dict[tuple[str, str], str]] = {"Container": {}, "Pod": {}}
        for name, limits in self.limit_ranges.items():
            for limit in (found for found in limits if found.type in wanted):
                sides = {
                    "requests": (limit.default_request, limit.min),
                    "limits": (limit.default, limit.max, limit.max_limit_request_ratio),
                }
                for side, resource in _FIGURES:
                    if any(getattr(amounts, resource) for amounts in sides[side]):
                        wanted[limit.type][side, resource] = f"LimitRange {name}"
        return wanted


def highest_limit(limits: Iterable[Limit], request: int, kind: str) -> int:
    """The CPU limit that LimitRanges accept beside a request."""
    highest = LARGEST
    for rule in (found for found in limits if found.type == kind):
        highest = min(highest, cpu_of(rule.max) or LARGEST)
        if ratio := rule.max_limit_request_ratio.cpu:
            highest = min(highest, math.floor(request * parse(ratio)))
    return highest


def _target(spec: AutoscalerSpec) -> tuple[str, str]:
    target = spec.scale_target_ref or spec.target_ref or Owner()
    return target.kind if target.kind in _WORKLOADS else "", target.name


def _reads_cpu_request(spec: AutoscalerSpec) -> bool:
    if spec.scale_target_ref:
        sources = (metric.resource or metric.container_resource for metric in spec.metrics or ())
        # An HPA without metrics scales on CPU utilisation.
        return not spec.metrics or any(
            source and source.name == "cpu" and source.target.average_utilization is not None
            for source in sources
        )
    if spec.update_policy.update_mode in ("Off", "Initial"):
        return False
    policies = spec.resource_policy.container_policies
    return not any(policy.container_name == "*" for policy in policies) or any(
        policy.mode != "Off" and (policy.controlled_resources is None or "cpu" in policy.controlled_resources)
        for policy in policies
    )
