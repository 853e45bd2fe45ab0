"""The range within which a pod can be resized without harm or refusal, and a share's split."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from scheduler.config import PodRules
from scheduler.kube.quantities import LARGEST, cpu_text, parse
from scheduler.kube.records import Container, Pod
from scheduler.kube.rules import Limit
from scheduler.pods.footprint import Demand, cpu_demand, cpu_of, is_sidecar, memory_of
from scheduler.producers import UNKNOWN, producer_of, sidecars_among


class Part(NamedTuple):
    """A container whose request we may move."""

    name: str
    request: int
    floor: int
    ceiling: int


class Sizing(NamedTuple):
    """The whole pod's figures, in millicores."""

    request: int
    floor: int
    ceiling: int
    unresizable: int  # the part of each figure that no resize moves
    parts: tuple[Part, ...]

    def split(self, share: int) -> dict[str, int]:
        """Each container's request for a pod's share. All move by the same fraction of their range."""
        requests = {part.name: part.request for part in self.parts}
        if share == self.request:
            return requests
        change = share - self.unresizable - sum(requests.values())
        ranges = {p.name: p.ceiling - p.request if change > 0 else p.request - p.floor for p in self.parts}
        whole = sum(ranges.values())
        left = min(abs(change), whole)
        for name, extent in ranges.items():
            step = left * extent // whole if extent else 0
            requests[name] += step if change > 0 else -step
            left, whole = left - step, whole - extent
        return requests

    def down_to(self, pod: Pod, share: int) -> "Sizing":
        """For a running pod whose floor was raised above its share. Its node never promised that floor."""
        spec = _requests(pod)
        parts = tuple(part._replace(floor=min(part.floor, spec[part.name])) for part in self.parts)
        return self._replace(floor=share, parts=parts)


def fixed(cpu: int) -> Sizing:
    return Sizing(cpu, cpu, cpu, cpu, ())


def is_guaranteed(pod: Pod) -> bool:
    return pod.status.qos_class == "Guaranteed"


def would_be_guaranteed(containers: tuple[Container, ...], cpu: dict[str, int]) -> bool:
    """`cpu` stands in for the requests of the containers that it names."""
    for container in containers:
        requests, limits = container.resources.requests, container.resources.limits
        request = cpu.get(container.name, cpu_of(requests))
        if not (0 < request == cpu_of(limits) and 0 < memory_of(requests) == memory_of(limits)):
            return False
    return True


def movable(pod: Pod, originals: dict[str, int], rules: PodRules) -> list[Container]:
    """The app containers that are neither known sidecars nor tiny, and any that we have already resized."""
    apps, producer = pod.spec.containers, producer_of(pod.metadata.labels, rules.producers)
    kept = () if producer is UNKNOWN else sidecars_among(tuple([found.name for found in apps]), producer)
    return [
        container
        for container in apps
        if container.name in originals  # or a change of config would strand it at its share
        or (
            container.name not in rules.sidecars
            and container.name not in kept
            and cpu_of(container.resources.requests) >= rules.tiny_millicores
        )
    ]


def size(
    pod: Pod, originals: dict[str, int], alpha: float, beta: float, limits: tuple[Limit, ...], rules: PodRules
) -> Sizing:
    """`originals` are the requests of containers that we have resized; `limits` come from LimitRanges."""
    moving = tuple(movable(pod, originals, rules))
    requests = tuple(originals.get(found.name, cpu_of(found.resources.requests)) for found in moving)
    spec = pod.spec
    demand = cpu_demand(spec, originals)
    guaranteed = is_guaranteed(pod)
    return _size(
        moving, requests, spec.containers, spec.init_containers, demand, guaranteed, alpha, beta, limits
    )


@lru_cache(maxsize=256)
def _size(
    moving: tuple[Container, ...],
    requests: tuple[int, ...],
    apps: tuple[Container, ...],
    inits: tuple[Container, ...],
    demand: Demand,
    guaranteed: bool,
    alpha: float,
    beta: float,
    limits: tuple[Limit, ...],
) -> Sizing:
    parts = []
    for container, request in zip(moving, requests, strict=True):
        limit = 0 if guaranteed else cpu_of(container.resources.limits)
        least, most = _allowed(limits, "Container", limit)
        # Through the decimal text, as 0.07 * 100 is 7.000000000000001 in binary.
        floor = max(math.ceil(Fraction(str(alpha)) * request), least, 1)
        ceiling = min(math.floor(Fraction(str(beta)) * request), most, limit or LARGEST)
        parts.append(Part(container.name, request, min(floor, request), max(ceiling, request)))
    if not guaranteed:
        _stay_burstable(parts, apps + inits)
    limit_sum = sum(cpu_of(found.resources.limits) for found in (*apps, *filter(is_sidecar, inits)))
    limit_sum = max([limit_sum, *(cpu_of(found.resources.limits) for found in inits)])
    staying = demand.running - sum(requests)
    least, most = _allowed(limits, "Pod", 0 if guaranteed else limit_sum)
    request = max(demand.running, demand.starting)
    floor = min(max(staying + sum(part.floor for part in parts), demand.starting, least), request)
    ceiling = max(min(staying + sum(part.ceiling for part in parts), most), request)
    if not parts:
        return fixed(demand.total)
    extra = demand.overhead
    return Sizing(request + extra, floor + extra, ceiling + extra, staying + extra, tuple(parts))


def lowest(pod: Pod, originals: dict[str, int], limits: tuple[Limit, ...], rules: PodRules) -> dict[str, int]:
    """The least requests that the API server accepts, for a pod that is not going to run with them."""
    sizing = size(pod, originals, 0, 1, limits, rules)
    requests = sizing.split(sizing.floor)
    has_memory = any(memory_of(found.resources.requests) for found in pod.spec.containers)
    free = not any(rule.min.cpu or rule.max_limit_request_ratio.cpu for rule in limits)
    # Without any request it would be BestEffort, and no resize may change a QoS class.
    return dict.fromkeys(requests, 0) if has_memory and free and not is_guaranteed(pod) else requests


def _allowed(limits: tuple[Limit, ...], kind: str, limit: int) -> tuple[int, int]:
    """The least and the most request that the LimitRanges admit beside a limit that stays as it is."""
    least, most = 0, LARGEST
    for rule in limits:
        if rule.type == kind:
            least, most = max(least, cpu_of(rule.min)), min(most, cpu_of(rule.max) or LARGEST)
            ratio = parse(rule.max_limit_request_ratio.cpu or "0")
            if ratio > 0:
                least = max(least, math.ceil(limit / ratio))
    return least, most


def _stay_burstable(parts: list[Part], everything: tuple[Container, ...]) -> None:
    """Keep one container a millicore under its limit, if at their ceilings the pod would be Guaranteed."""
    if not would_be_guaranteed(everything, {part.name: part.ceiling for part in parts}):
        return
    for index, part in enumerate(parts):
        if part.ceiling > part.request:
            parts[index] = part._replace(ceiling=part.ceiling - 1)
            return


def _requests(pod: Pod) -> dict[str, int]:
    return {container.name: cpu_of(container.resources.requests) for container in pod.spec.containers}


def changes(pod: Pod, requests: dict[str, int]) -> dict[str, int]:
    """Those of `requests` that differ from the spec."""
    spec = _requests(pod)
    return {name: cpu for name, cpu in requests.items() if cpu != spec[name]}


def cpu_figures(pod: Pod, requests: dict[str, int]) -> dict[str, dict[str, dict[str, str]]]:
    """By container. A Guaranteed pod's limits move with its requests, as no resize may change a QoS class."""
    sides = ("requests", "limits") if is_guaranteed(pod) else ("requests",)
    return {name: {side: {"cpu": cpu_text(cpu)} for side in sides} for name, cpu in requests.items()}
