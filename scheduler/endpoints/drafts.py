"""Edits to a pod that is being created, and the JSON patch that they add up to."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Container, Pod, PodStatus
from scheduler.pods.opt_in import Patch
from scheduler.pods.sizing import is_guaranteed, would_be_guaranteed


def classed(pod: Pod) -> Pod:
    """The API server sets the QoS class after admission, and a saved copy's may be out of date."""
    guaranteed = would_be_guaranteed(pod.spec.containers + pod.spec.init_containers, {})
    return replace(pod, status=PodStatus(qos_class="Guaranteed" if guaranteed else ""))


def with_scheduler(pod: Pod, name: str) -> Pod:
    return replace(pod, spec=replace(pod.spec, scheduler_name=name))


def with_annotation(pod: Pod, key: str, text: str | None) -> Pod:
    """None removes it."""
    others = {other: found for other, found in pod.metadata.annotations.items() if other != key}
    annotations = others if text is None else others | {key: text}
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))


def with_cpu(pod: Pod, requests: Mapping[str, int], limits: bool = True) -> Pod:
    """`limits`: whether a Guaranteed pod's move too, so that it keeps its class."""
    sides = ("requests", "limits") if limits and is_guaranteed(pod) else ("requests",)

    def resized(container: Container) -> Container:
        resources, cpu = container.resources, cpu_text(requests[container.name])
        amounts = {side: replace(getattr(resources, side), cpu=cpu) for side in sides}
        return replace(container, resources=replace(resources, **amounts))

    apps = tuple(resized(found) if found.name in requests else found for found in pod.spec.containers)
    return classed(replace(pod, spec=replace(pod.spec, containers=apps)))


def difference(before: Pod, after: Pod) -> Patch:
    """In all that the functions above can change."""
    old, new = before.metadata.annotations, after.metadata.annotations
    values: dict[str, Any] = {}
    if new and not old:
        values["/metadata/annotations"] = new
    elif new != old:
        changed = (key for key in old | new if old.get(key) != new.get(key))
        values |= {f"/metadata/annotations/{escaped(key)}": new.get(key) for key in changed}
    if after.spec.scheduler_name != before.spec.scheduler_name:
        values["/spec/schedulerName"] = after.spec.scheduler_name
    for index, (was, now) in enumerate(zip(before.spec.containers, after.spec.containers, strict=True)):
        for side in ("requests", "limits"):
            if (cpu := getattr(now.resources, side).cpu) != getattr(was.resources, side).cpu:
                values[f"/spec/containers/{index}/resources/{side}/cpu"] = cpu
    return [
        {"op": "remove", "path": path} if value is None else {"op": "add", "path": path, "value": value}
        for path, value in values.items()
    ]


def escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
