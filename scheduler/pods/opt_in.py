"""Which pods are ours, and what such a pod is given."""

from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from scheduler.config import NodePool
from scheduler.kube.records import Metadata, PodSpec, Toleration
from scheduler.support import names

Patch = list[dict[str, Any]]  # a JSON patch
_REPLICA = {"app.kubernetes.io/name": "cpushare", "app.kubernetes.io/component": "scheduler"}


class OptIn(Enum):
    OUT = "another scheduler's"
    QUEUED = "queued and bound by us, but not resized: the operator does not allow its namespace"
    IN = "queued, bound and resized by us"


class Membership(NamedTuple):
    """The operator's part in opting in."""

    scheduler: str | None = names.SCHEDULER  # with None every pod is ours, as in a dry run
    namespaces: tuple[str, ...] = ("*",)  # patterns
    home: str = ""  # the namespace of our own replicas


def is_replica(membership: Membership, metadata: Metadata) -> bool:
    return metadata.namespace == membership.home and metadata.labels.items() >= _REPLICA.items()


@lru_cache(maxsize=4096)
def opt_in(membership: Membership, scheduler_name: str, namespace: str) -> OptIn:
    if membership.scheduler not in (None, scheduler_name):
        return OptIn.OUT
    allowed = any(fnmatchcase(namespace, pattern) for pattern in membership.namespaces)
    return OptIn.IN if allowed else OptIn.QUEUED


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
