"""Which pods are ours, and what such a pod is given."""

from enum import Enum, StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from scheduler.config import Config, NodePool
from scheduler.kube.records import Metadata, Pod, PodSpec, Toleration
from scheduler.support import names

Patch = list[dict[str, Any]]  # a JSON patch
DEFAULT_SCHEDULER = PodSpec().scheduler_name
_CRITICAL = ("system-node-critical", "system-cluster-critical")
_REPLICA = {"app.kubernetes.io/name": "cpushare", "app.kubernetes.io/component": "scheduler"}


class OptIn(Enum):
    OUT = "another scheduler's"
    IN = "queued, bound and resized by us"
    # A pod's scheduler cannot be changed, so we still queue and bind these, at their whole requests.
    QUEUED = "its namespace is not in the operator's namespaces.allow"
    WITHDRAWN = f"its namespace no longer has the label {names.ENABLED}=true"
    REFUSED = f"its label {names.ENABLED} opts it out"

    @property
    def has_left(self) -> bool:
        """It should be treated as nearly as can be like a pod of the default scheduler."""
        return self in (OptIn.WITHDRAWN, OptIn.REFUSED)


class AtLimit(StrEnum):
    """What becomes of a pod whose CPU limit equals its request."""

    KEEP = "keep"
    SHARE = "share"  # unless it has whole cores
    SHARE_WHOLE_CORES = "share-whole-cores"


class Membership(NamedTuple):
    """The operator's part in opting in."""

    scheduler: str | None = names.SCHEDULER  # with None every pod is ours, as in a dry run
    namespaces: tuple[str, ...] = ("*",)  # patterns
    home: str = ""  # the namespace of our own replicas
    pretend: str = ""  # a namespace whose pods count as if its label had taken them, for a dry run
    pool: frozenset[tuple[str, str]] = frozenset()  # the labels of the only nodes that we use

    @classmethod
    def of(cls, config: Config, scheduler: str | None, home: str, pretend: str = "") -> "Membership":
        pool = frozenset(config.node_pool.labels.items())
        return cls(scheduler, config.namespaces.allow, home, pretend, pool)

    def allows(self, namespace: str) -> bool:
        return _matches(self.namespaces, namespace)


@lru_cache(maxsize=8192)
def _matches(patterns: tuple[str, ...], namespace: str) -> bool:
    return any(fnmatchcase(namespace, pattern) for pattern in patterns)


def is_replica(membership: Membership, metadata: Metadata) -> bool:
    return metadata.namespace == membership.home and metadata.labels.items() >= _REPLICA.items()


def opt_in(membership: Membership, pod: Pod, enabled: bool = True) -> OptIn:
    """`enabled`: whether its namespace has the label now."""
    metadata, scheduler = pod.metadata, pod.spec.scheduler_name
    pretended = metadata.namespace == membership.pretend
    if membership.scheduler not in (None, scheduler) and not (
        pretended and scheduler == DEFAULT_SCHEDULER and may_be_taken(membership, pod)
    ):
        return OptIn.OUT
    if _opts_out(metadata):
        return OptIn.REFUSED
    if names.TAKEN in metadata.annotations and not (enabled or pretended or membership.scheduler is None):
        return OptIn.WITHDRAWN
    return OptIn.IN if membership.allows(metadata.namespace) else OptIn.QUEUED


def never_taken(membership: Membership, namespace: str) -> str:
    """Why the label does nothing on this namespace, if so."""
    if namespace.startswith("kube-"):
        return "it is a system namespace"
    if namespace == membership.home:
        return "it is cpushare's own namespace"
    return "" if membership.allows(namespace) else "it is not in the operator's namespaces.allow"


def may_be_taken(membership: Membership, pod: Pod) -> bool:
    """Whether a label on its namespace would opt in this pod of the default scheduler."""
    owner = pod.controller
    return not (
        _opts_out(pod.metadata)
        or (owner and owner.kind in ("DaemonSet", "Node"))
        or pod.spec.priority_class_name in _CRITICAL
        or never_taken(membership, pod.metadata.namespace)
        or (membership.pool and _may_need_other_nodes(pod.spec, membership.pool))
    )


def _may_need_other_nodes(spec: PodSpec, pool: frozenset[tuple[str, str]]) -> bool:
    """Unless it asks for the pool itself. Kept to the pool, such a pod might never start."""
    selector = spec.node_selector.items()
    return not pool <= selector and bool(
        selector - pool - {("kubernetes.io/os", "linux")}
        or spec.affinity.node_affinity.required
        or spec.resource_claims
        or any(container.resources.devices for container in spec.containers + spec.init_containers)
    )


def _opts_out(metadata: Metadata) -> bool:
    return metadata.labels.get(names.ENABLED, "true").lower() != "true"


def tolerate(spec: PodSpec, pool: NodePool) -> Patch:
    """Add those of the pool's tolerations that a waiting pod lacks."""
    if spec.node_name or not pool.tolerations:
        return []
    return append(
        "tolerations", spec.tolerations, [Toleration(**asdict(found)) for found in pool.tolerations]
    )


def append(field: str, present: tuple, wanted: list) -> Patch:
    missing = [item for item in wanted if item not in present]
    if missing and not present:
        return [{"op": "add", "path": f"/spec/{field}", "value": missing}]
    return [{"op": "add", "path": f"/spec/{field}/-", "value": item} for item in missing]
