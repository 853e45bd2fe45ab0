"""One pod as Prometheus remembers it, and the pod that it must have been."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from scheduler.kube.records import Pod
from scheduler.pods.fixed_load import SERVICES
from scheduler.pods.original import Original
from scheduler.pods.sizing import would_be_guaranteed
from scheduler.support import names
from trace_replay.recording.prometheus import Labels
from trace_replay.recording.rows import Life, kind_of
from trace_replay.traces.readers.pod_rows import Kind


@dataclass(slots=True)
class Past:
    """All that the series have said of one pod."""

    namespace: str
    name: str
    uid: str
    times: dict[str, float] = field(default_factory=dict)
    facts: Labels = field(default_factory=dict)
    containers: dict[tuple[bool, str], dict[str, Any]] = field(
        default_factory=dict
    )  # by init or not, and name
    core_seconds: dict[str, float] = field(default_factory=dict)  # by container
    core_seconds_before: float = 0.0
    measured_until: float = 0.0
    seen_at: float = 0.0
    is_there: bool = False  # at the end of the last span, as is the next
    is_running: bool = False
    owns_pods: bool = False

    def container(self, labels: Labels, is_init: bool) -> dict[str, Any]:
        name = labels.get("exported_container") or labels.get("container", "")
        return self.containers.setdefault((is_init, name), {"name": name, "resources": {}})


def life_of(past: Past, labels: dict[str, str], annotations: dict[str, str]) -> Life:
    """`labels` and `annotations` give each one's key by the name that it has in a series."""
    pod = _pod(
        past,
        *(
            {known[key]: past.facts[key] for key in known.keys() & past.facts}
            for known in (labels, annotations)
        ),
    )
    created, started = past.times["created"], past.times.get("start_time")
    running = past.times.get("container_state_started")
    # A completion time appears as soon as one container has ended.
    finished = None if past.is_running or kind_of(pod) != Kind.job else past.times.get("completion_time")
    finished = finished or past.times.get("ended")
    if finished is None and not past.is_there:
        finished = max(past.seen_at, created)
    measured = min(past.measured_until, finished or math.inf) - past.times.get(
        "measured", started or math.inf
    )
    used = (
        1000 * (sum(past.core_seconds.values()) - past.core_seconds_before) / measured
        if measured >= 1
        else None
    )
    return Life(pod, created, started, finished, used, past.owns_pods, running)


def _pod(past: Past, labels: Labels, annotations: Labels) -> Pod:
    facts, owner = past.facts, past.facts.get("owner_name", "<none>")
    with suppress(msgspec.DecodeError):  # a request may have been lowered before the first scrape
        record = msgspec.json.decode(annotations.pop(names.ORIGINAL, ""), type=Original)
        for name, resized in record.containers.items():
            resources = past.container({"container": name}, is_init=False)["resources"]
            resources.setdefault("requests", {})["cpu"] = resized.request
    owners = [
        {
            "kind": facts.get("owner_kind", ""),
            "name": owner,
            "uid": facts.get("owner_uid", owner),
            "controller": facts.get("owner_is_controller") == "true",
        }
    ]
    manifest = {
        "metadata": {
            "name": past.name,
            "namespace": past.namespace,
            "uid": past.uid,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": owners if owner != "<none>" else [],
        },
        "spec": {
            "containers": [found for (is_init, _), found in past.containers.items() if not is_init],
            "initContainers": [found for (is_init, _), found in past.containers.items() if is_init],
            "nodeName": facts.get("node", ""),
            "schedulerName": facts.get("name", ""),
            "priorityClassName": facts.get("priority_class", ""),
            "restartPolicy": facts.get("type", "Always" if facts.get("owner_kind") in SERVICES else "Never"),
        },
    }
    spec = msgspec.convert(manifest, Pod).spec
    is_guaranteed = spec.containers and would_be_guaranteed(spec.containers + spec.init_containers, {})
    return msgspec.convert(
        manifest | {"status": {"qosClass": "Guaranteed" if is_guaranteed else "Burstable"}}, Pod
    )
