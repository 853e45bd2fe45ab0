"""Which opted-in pods are fixed load, because a resize could hurt them or get round a quota."""

from scheduler.config import PodRules
from scheduler.kube.records import Amounts, Limit, Owner, Pod, QuotaSpec, Scope
from scheduler.pods.footprint import cpu_of, has_pod_level_resources
from scheduler.pods.sizing import is_guaranteed, movable
from scheduler.support import names

SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
# A Spark driver is known by this label before it has executors, and so before it could be shrunk.
SPARK_ROLE = "spark-role"
_OVERRIDE = f"set {names.ALPHA} or {names.BETA} to have it resized"


def controller_of(pod: Pod) -> Owner | None:
    for owner in pod.metadata.owner_references:
        if owner.controller:
            return owner
    return None


def cannot_be_resized(pod: Pod) -> str:
    """The reason, if any, that no annotation can override."""
    spec = pod.spec
    if pod.status.qos_class == "BestEffort":
        return "it requests nothing (BestEffort)"
    if has_pod_level_resources(spec):
        return "it has pod-level resources, which Kubernetes does not resize"
    if (owner := controller_of(pod)) and owner.kind == "Node":
        return "it is a static pod"
    if spec.os.name == "windows":
        return "Kubernetes does not resize Windows pods"
    for container in spec.containers:
        for rule in container.resize_policy:
            if rule.resource_name == "cpu" and rule.restart_policy == "RestartContainer":
                return f"the resizePolicy of container {container.name} would restart it"
    return ""


def would_gain_defaults(pod: Pod, limit_ranges: dict[str, tuple[Limit, ...]]) -> str:
    """The API server fills in a LimitRange's defaults at every resize, also for a pod older than they are."""
    for name, limits in limit_ranges.items():
        for limit in (found for found in limits if found.type == "Container"):
            for container in pod.spec.containers + pod.spec.init_containers:
                has = container.resources
                if _lacks(has.limits, limit.default) or _lacks(has.requests, limit.default_request):
                    return f"a resize would give container {container.name} the defaults of LimitRange {name}"
    return ""


def _lacks(amounts: Amounts, defaults: Amounts) -> bool:
    return bool((defaults.cpu and not amounts.cpu) or (defaults.memory and not amounts.memory))


def better_left_alone(
    pod: Pod, originals: dict[str, int], owns_pods: bool, autoscaled: bool, rules: PodRules
) -> str:
    """The reason, if any, that holds unless the pod sets alpha or beta itself."""
    owner = controller_of(pod)
    if autoscaled:
        return f"a pod autoscaler reads its request; {_OVERRIDE}"
    if owner and owner.kind in SERVICES:
        return f"it is a service (a pod of a {owner.kind}); {_OVERRIDE}"
    if owns_pods or pod.metadata.labels.get(SPARK_ROLE) == "driver":
        return f"other pods depend on it; {_OVERRIDE}"
    apps = movable(pod, originals, rules)
    if apps and (
        is_guaranteed(pod)
        or all(
            cpu_of(app.resources.limits) == originals.get(app.name, cpu_of(app.resources.requests))
            for app in apps
        )
    ):
        return f"its CPU limit equals its request; {_OVERRIDE}"
    return ""


def cpu_quota(quota: QuotaSpec) -> list[str]:
    return [quota.hard[key] for key in ("cpu", "requests.cpu") if key in quota.hard]


def scopes_of(quota: QuotaSpec) -> list[Scope]:
    """The scopes that narrow a quota. Every pod with a CPU request is NotBestEffort."""
    scopes = (*map(Scope, quota.scopes), *quota.scope_selector.match_expressions)
    return [scope for scope in scopes if scope.scope_name != "NotBestEffort"]


def would_evade_quota(pod: Pod, quotas: dict[str, QuotaSpec]) -> str:
    """The policy counts one total of requests for a namespace, so it cannot stand in for other quotas."""
    for name, quota in quotas.items():
        scopes = scopes_of(quota)
        counted = (scopes and cpu_quota(quota)) or ("limits.cpu" in quota.hard and is_guaranteed(pod))
        if counted and all(_in_scope(pod, scope) for scope in scopes):
            return f"shrinking it would get round ResourceQuota {name}"
    return ""


def _in_scope(pod: Pod, scope: Scope) -> bool:
    if scope.scope_name in ("Terminating", "NotTerminating"):
        return (pod.spec.active_deadline_seconds is None) == (scope.scope_name == "NotTerminating")
    if scope.scope_name == "PriorityClass":
        name = pod.spec.priority_class_name
        matches = name in scope.values if scope.operator in ("In", "NotIn") else bool(name)
        return matches == (scope.operator in ("In", "Exists"))
    return scope.scope_name != "BestEffort"
