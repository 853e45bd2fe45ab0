"""The three ways in which a pod says that it is a member of a gang."""

from typing import NamedTuple

from scheduler.kube.records import Metadata
from scheduler.pods.annotations import gang_size
from scheduler.pods.fixed_load import KUEUE_GROUP
from scheduler.support import names

POD_GROUP = "scheduling.x-k8s.io/pod-group"
KUEUE_COUNT = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_FAST = "kueue.x-k8s.io/pod-group-fast-admission"


class Claim(NamedTuple):
    group: tuple[str, str, str] | None  # the label, namespace and name; without one, the gang is its job's
    size: int | None  # None: its PodGroup says


def claim_of(metadata: Metadata) -> Claim | None:
    """Our annotation's size comes before a group's."""
    labels, annotations = metadata.labels, metadata.annotations
    size = gang_size(annotations[names.MIN_PODS]) if names.MIN_PODS in annotations else None
    if name := labels.get(POD_GROUP):
        return Claim((POD_GROUP, metadata.namespace, name), size)
    if name := labels.get(KUEUE_GROUP) or annotations.get(KUEUE_GROUP):
        # With fast admission, as for a StatefulSet, later pods may not exist until the first runs.
        stated = (
            None if annotations.get(KUEUE_FAST) == "true" else gang_size(annotations.get(KUEUE_COUNT, ""))
        )
        return Claim((KUEUE_GROUP, metadata.namespace, name), size or stated or 1)
    return Claim(None, size) if size else None
