"""One pod, read in the light of its namespace's rules."""

from collections.abc import Callable
from functools import lru_cache
from sys import intern
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec
from msgspec.structs import replace

from scheduler.config import PodRules
from scheduler.kube.records import Condition, Edit, EditedMetadata, Pod, PodSpec, PodStatus, Volume
from scheduler.pods import fixed_load, original
from scheduler.pods.annotations import Annotations, read_annotations
from scheduler.pods.footprint import spec_cpu
from scheduler.pods.namespace import NamespaceSettings
from scheduler.pods.opt_in import OptIn
from scheduler.pods.original import Finding, Original
from scheduler.pods.sizing import Sizing, changes, fixed, lowest, size
from scheduler.pods.tenancy import Tenancy
from scheduler.producers import UNKNOWN, Producer, producer_of
from scheduler.support import names

T = TypeVar("T")
P = ParamSpec("P")
_encode = msgspec.msgpack.Encoder().encode
_CONDITIONS = ("PodResizePending", "PodResizeInProgress", names.ORIGINAL)
_ANNOTATIONS = (names.PREFIX, names.DO_NOT_DISRUPT, names.SAFE_TO_EVICT, "kueue.x-k8s.io/pod-group-")
_NO_LABELS: dict[str, str] = {}


class Reading(NamedTuple):
    sizing: Sizing
    annotations: Annotations = Annotations()
    original: Original | None = None
    record_is_stale: bool = False  # a copy on the pod no longer says what `original` does
    fixed_because: str = ""
    parked: bool = False  # it waits with next to no request, so that its quota can hold the running pods
    producer: Producer = UNKNOWN
    in_full: Sizing | None = None  # of a pod that has left cpushare, and is still below its request


def _once_for_like_pods(
    read: Callable[Concatenate[Pod, P], Reading],
) -> Callable[Concatenate[Pod, P], Reading]:
    """`read` is shown neither which pod it is nor on which node, so a job's pods can share its answer."""
    known: dict[tuple[Any, ...], tuple[Reading, object]] = {}

    def read_once(pod: Pod, /, *context: P.args, **named: P.kwargs) -> Reading:
        if names.ORIGINAL in pod.metadata.annotations:  # no other pod has this record
            return read(pod, *context, **named)
        rules = next(found for found in reversed(context) if isinstance(found, PodRules))
        labels = _labels_that_matter(pod.metadata.labels, rules)
        metadata = replace(
            pod.metadata, name="", uid="", resource_version="0", creation_timestamp=None, labels=labels
        )
        nameless = Pod(metadata, replace(pod.spec, node_name=pod.spec.node_name and "a node"), pod.status)
        key = (_encode(nameless), *map(id, context), *named.values())
        if key not in known:
            if len(known) > 512:
                known.clear()
            known[key] = (read(nameless, *context, **named), context)  # kept, so that no id is used again
        return known[key][0]

    return read_once


def _labels_that_matter(labels: dict[str, str], rules: PodRules) -> dict[str, str]:
    """Others may name the pod itself, as those of Spark and of an indexed Job do."""
    producer = producer_of(labels, rules.producers)
    keys = (
        fixed_load.KUEUE_MANAGED,
        fixed_load.KUEUE_GROUP,
        *(pair.split("=")[0] for pair in producer.leaders),
    )
    return {producer.label: ""} | {key: labels[key] for key in keys if key in labels}


@_once_for_like_pods
def read_pod(
    pod: Pod,
    finding: Finding,
    tenancy: Tenancy,
    settings: NamespaceSettings,
    opted: OptIn,
    node_os: str,
    owns_pods: bool,
    rules: PodRules,
    error: str = "",
) -> Reading:
    """Read an opted-in pod. `error` is a fault that the caller has found in its annotations."""
    (record, stale, doubt), spec = finding, spec_cpu(pod)
    asked = read_annotations(pod.metadata.annotations, rules, settings.defaults)
    if doubt or error:
        asked = Annotations(weight=asked.weight, error=doubt or error)
    originals, labels = original.requests_of(pod, record), pod.metadata.labels
    producer = producer_of(labels, rules.producers)
    if (
        reason := doubt
        or fixed_load.has_no_request(pod, originals, producer)
        or fixed_load.cannot_be_resized(pod, node_os)
    ):
        return Reading(fixed(spec), asked, record, stale, reason, producer=producer)

    if opted is not OptIn.IN:
        reason = opted.value
    elif settings.unusable:
        reason = f"on its namespace, {settings.unusable}"
    reason = reason or asked.error or fixed_load.must_keep_request(pod, originals, tenancy, rules)
    if not reason and asked.explicit:
        reason = fixed_load.must_start_in_full(pod)
    elif not reason:
        leads = owns_pods or producer.leads(labels)
        reason = fixed_load.better_left_alone(pod, originals, leads, settings.at_limit, rules)
    alpha, beta = (1.0, 1.0) if reason else (asked.alpha, asked.beta)
    sizing, parked = size(pod, originals, alpha, beta, tenancy.limits, rules), False
    in_full = None
    if not sizing.parts:
        sizing = fixed(spec)
        reason = reason or f"it has no app container that requests {rules.tiny_millicores}m or more"
    elif spec < sizing.floor and pod.spec.node_name:
        if opted.has_left and not fixed_load.must_keep_request(pod, originals, tenancy, rules):
            in_full = sizing
        sizing = sizing.down_to(pod, spec)
    elif spec < sizing.floor:
        parked = spec - sizing.unresizable <= len(sizing.parts) or not changes(
            pod, lowest(pod, originals, tenancy.limits, rules)
        )
    if not reason and alpha < 1 and sizing.floor == sizing.ceiling:
        reason = "an init container or a LimitRange needs all of it"
    return Reading(sizing, asked, record, stale, reason, parked, producer, in_full)


def slim(pod: Pod) -> Pod:
    """The pod less all that is never read again, sharing what it has in common with others."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    annotations = {key: text for key, text in metadata.annotations.items() if key.startswith(_ANNOTATIONS)}
    bound = bool(spec.node_name)
    conditions = tuple(found for found in status.conditions if _matters(found))
    for condition in conditions:
        if condition.message == annotations.get(condition.type):
            annotations[condition.type] = condition.message  # the record's two copies
    return Pod(
        EditedMetadata(
            metadata.name,
            intern(metadata.namespace),
            metadata.uid,
            metadata.resource_version,
            metadata.generation,
            metadata.creation_timestamp,
            metadata.deletion_timestamp,
            metadata.deletion_grace_period_seconds,
            _shared_labels(tuple(metadata.labels.items())),
            annotations,
            _shared(metadata.owner_references),
            _edits(pod) if metadata.managed_fields else (),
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
            _NOWHERE.affinity
            if bound and not spec.affinity.pod_anti_affinity.required
            else _shared(spec.affinity),
            () if bound else _shared(spec.tolerations),
            spec.os,
            intern(spec.restart_policy),
            _that_matter(spec.volumes),
            () if bound else spec.topology_spread_constraints,
            spec.resource_claims,
            intern(spec.preemption_policy),
        ),
        PodStatus(
            intern(status.phase),
            status.reason,
            intern(status.qos_class),
            status.observed_generation,
            conditions,
            _shared(status.container_statuses),
            _shared(status.init_container_statuses),
            status.nominated_node_name,
            () if bound else status.resource_claim_statuses,
        ),
    )


_NOWHERE = PodSpec()


def _matters(condition: Condition) -> bool:
    return condition.type in _CONDITIONS or (condition.type == "PodScheduled" and condition.status != "True")


@lru_cache(maxsize=512)
def _that_matter(volumes: tuple[Volume, ...]) -> tuple[Volume, ...]:
    return tuple(volume for volume in volumes if volume.resource_fields or volume.claim or volume.ephemeral)


@lru_cache(maxsize=512)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {intern(key): intern(value) for key, value in items}


def _edits(pod: Pod) -> tuple[Edit, ...]:
    timeless = [replace(edit, time=None) for edit in original.our_resizes(pod)]
    return _shared_edits(msgspec.json.encode(timeless)) if timeless else ()


@lru_cache(maxsize=512)
def _shared_edits(text: bytes) -> tuple[Edit, ...]:
    return msgspec.json.decode(text, type=tuple[Edit, ...])


@lru_cache(maxsize=512)
def _shared(value: T) -> T:
    return value
