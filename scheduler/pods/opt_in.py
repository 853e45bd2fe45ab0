"""Which pods are ours. The webhook's matchConditions only spare it the calls that would change nothing."""

from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from scheduler.kube.records import Metadata
from scheduler.support import names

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
