"""Which opted-in pods are fixed load, and why. Each function gives its reason, or an empty string."""

from scheduler.config import PodRules
from scheduler.kube.records import Container, Owner, Pod
from scheduler.pods.footprint import cpu_of, has_pod_level_resources
from scheduler.pods.opt_in import DEFAULT_SCHEDULER, AtLimit
from scheduler.pods.sizing import is_guaranteed, movable
from scheduler.pods.tenancy import Tenancy
from scheduler.producers import UNKNOWN, Producer, producer_of
from scheduler.support import names

SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
OS = "kubernetes.io/os"
KUEUE_MANAGED, KUEUE_GROUP = "kueue.x-k8s.io/managed", "kueue.x-k8s.io/pod-group-name"
_OVERRIDE = f"set {names.ALPHA} or {names.BETA} to have it resized"


def cannot_be_resized(pod: Pod, node_os: str) -> str:
    """Not even back to its original request."""
    spec = pod.spec
    if pod.status.qos_class == "BestEffort":
        return "it requests nothing (BestEffort)"
    if has_pod_level_resources(spec):
        return "it has pod-level resources, which cpushare does not resize"
    if (owner := pod.controller) and owner.kind == "Node":
        return "it is a static pod"
    if (spec.os.name or node_os or spec.node_selector.get(OS, "linux")) != "linux":
        return "Kubernetes resizes only pods on Linux, not on Windows"
    for container in spec.containers + spec.init_containers:
        if container.resources.claims:
            return f"container {container.name} has a resource claim, so the API server refuses any resize"
    for container in spec.containers:
        for rule in container.resize_policy:
            if rule.resource_name == "cpu" and rule.restart_policy == "RestartContainer":
                return f"the resizePolicy of container {container.name} would restart it"
    return ""


def kueue_would_delete(pod: Pod) -> str:
    labels = pod.metadata.labels
    alone = labels.get(KUEUE_MANAGED) == "true" and KUEUE_GROUP not in labels | pod.metadata.annotations
    return "Kueue manages it as a plain pod, and deletes one whose requests change" if alone else ""


def must_keep_request(pod: Pod, originals: dict[str, int], tenancy: Tenancy, rules: PodRules) -> str:
    """Whatever its annotations say. One that was resized earlier still gets its original back."""
    if reason := kueue_would_delete(pod):
        return reason
    if tenancy.autoscales(pod.controller):
        return "a pod autoscaler reads its CPU request"
    if name := tenancy.evaded_quota(pod):
        return f"shrinking it would get round ResourceQuota {name}"
    if tenancy.overdrawn:
        return "its namespace asks for more CPU than its ResourceQuota has, so a shrink could not be undone"
    for lack in tenancy.lacks(pod, originals):
        figure = f"{lack.side}.{lack.resource}"
        return f"container {lack.container.name} has no {figure} that {lack.wanted_by} accepts at a resize"
    if read := _read_downwards(pod):
        for container in movable(pod, originals, rules):
            if container.name in read:
                return f"the downward API shows it the CPU request of container {container.name}"
    return ""


def has_no_request(pod: Pod, originals: dict[str, int], producer: Producer) -> str:
    spec = pod.spec
    if (
        originals
        or has_pod_level_resources(spec)
        or any(cpu_of(app.resources.requests) for app in spec.containers)
    ):
        return ""
    return (
        f"it requests no CPU{' (BestEffort)' if pod.status.qos_class == 'BestEffort' else ''}, so there is"
        f" none to share, and busy neighbours go first. For new pods, set"
        f" {producer.request_setting or 'resources.requests.cpu'}, or give the namespace a LimitRange with a"
        " defaultRequest for cpu"
    )


def must_start_in_full(pod: Pod) -> str:
    """The static CPU manager goes by the request at the pod's start, and refuses to change it later."""
    if is_guaranteed(pod) and not pod.spec.node_name:
        return "it is Guaranteed and not yet bound, and its node may fix its CPU for life when it starts"
    return ""


def better_left_alone(
    pod: Pod, originals: dict[str, int], leads: bool, at_limit: AtLimit, rules: PodRules
) -> str:
    """Unless the pod sets alpha or beta itself."""
    owner, spec = pod.controller, pod.spec
    if owner and (owner.kind in SERVICES or _is_an_operators_service(pod, owner, rules)):
        return f"it is a service (a pod of a {owner.kind}); {_OVERRIDE}"
    if leads:
        return f"other pods depend on it; {_OVERRIDE}"
    for container in spec.containers + spec.init_containers:
        for device, amount in container.resources.devices:
            if amount != "0":
                return f"it holds {device}, which would idle without its CPU; {_OVERRIDE}"
    apps = movable(pod, originals, rules)
    if not (apps and (is_guaranteed(pod) or all(_is_at_limit(pod, app, originals) for app in apps))):
        return ""
    needed = AtLimit.SHARE_WHOLE_CORES if has_whole_cores(pod) else AtLimit.SHARE
    if at_limit not in (needed, AtLimit.SHARE_WHOLE_CORES):
        return (
            f"its CPU limit equals its request; {_OVERRIDE}, or annotate its namespace with"
            f" {names.LIMIT_EQUALS_REQUEST}={needed}"
        )
    if is_guaranteed(pod):
        return "it is Guaranteed, so its limit would shrink too; only a new pod can be made Burstable"
    return ""


def has_whole_cores(pod: Pod) -> bool:
    """The static CPU manager gives such a container of a Guaranteed pod cores of its own."""
    spec = pod.spec
    return any(
        (limit := cpu_of(container.resources.limits)) and not limit % 1000
        for container in spec.containers + (spec.init_containers if is_guaranteed(pod) else ())
    )


def _is_an_operators_service(pod: Pod, owner: Owner, rules: PodRules) -> bool:
    """Such as a database or a broker, which a namespace's label takes without anyone having chosen it."""
    return (
        pod.spec.restart_policy == "Always"
        and owner.kind not in ("Job", "Pod")
        and (names.TAKEN in pod.metadata.annotations or pod.spec.scheduler_name == DEFAULT_SCHEDULER)
        and producer_of(pod.metadata.labels, rules.producers) is UNKNOWN
    )


def _is_at_limit(pod: Pod, app: Container, originals: dict[str, int]) -> bool:
    lowered = pod.metadata.annotations.get(names.LOWERED) == app.name
    return cpu_of(app.resources.limits) == originals.get(app.name, cpu_of(app.resources.requests)) + lowered


def _read_downwards(pod: Pod) -> set[str]:
    """The containers whose CPU request shows in a variable or a file."""
    spec = pod.spec
    fields = [(field, "") for volume in spec.volumes for field in volume.resource_fields]
    for container in spec.containers + spec.init_containers:
        if container.env:
            fields += [(field, container.name) for field in container.resource_fields]
    if not fields:
        return set()
    # A Guaranteed pod's limit moves with its request.
    moving = ("requests.cpu", "limits.cpu") if is_guaranteed(pod) else ("requests.cpu",)
    return {field.container_name or own for field, own in fields if field.resource in moving}
