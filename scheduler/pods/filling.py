"""Requests and limits that change nothing for a pod, where a rule newer than the pod demands some."""

from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from allocator.errors import UserError
from scheduler.kube.quantities import count, cpu_text, millicores
from scheduler.kube.records import Node, Pod, ResizeRule
from scheduler.pods.fixed_load import OS
from scheduler.pods.footprint import cpu_demand, cpu_of
from scheduler.pods.quota import LIMITS
from scheduler.pods.tenancy import Lack, Tenancy, highest_limit

Figures = dict[str, dict[str, dict[str, str]]]  # by container, then requests or limits, then resource


class Host(NamedTuple):
    """What a node means for resizing its pods."""

    os: str = ""
    cpu: str = "0"
    memory: str = "0"

    @classmethod
    def of(cls, node: Node) -> "Host":
        has = node.status.allocatable
        return cls(intern(node.metadata.labels.get(OS, "")), has.get("cpu", "0"), has.get("memory", "0"))


NO_HOST = Host()


def largest(hosts: Iterable[Host]) -> Host:
    """For a pod that may yet go to any of them."""
    sizes = {NO_HOST, *hosts}
    return Host(
        "", max((host.cpu for host in sizes), key=millicores), max((host.memory for host in sizes), key=count)
    )


def harmless_figures(
    pod: Pod, requests: dict[str, int], originals: dict[str, int], tenancy: Tenancy, host: Host
) -> Figures:
    """For a resize to `requests`. UserError if only a figure that could harm the pod would be accepted."""
    figures: Figures = {}
    for lack in tenancy.lacks(pod, originals):
        container, resource = lack.container, lack.resource
        sides = figures.setdefault(container.name, {"requests": {}, "limits": {}})
        if getattr(container.resources.requests, resource) is None:  # or it would be made equal to the limit
            least = (rule.min.memory for rule in tenancy.limits if rule.min.memory and resource == "memory")
            sides["requests"][resource] = max(least, key=count, default="0")
        if lack.side == "limits" and resource == "memory":
            sides["limits"]["memory"] = _memory_limit(lack, tenancy, host)
        elif lack.side == "limits":
            sides["limits"]["cpu"] = cpu_text(_cpu_limit(lack, pod, requests, originals, tenancy, host))
        changes = any(side.get(resource, "0") != "0" for side in sides.values())
        if changes and ResizeRule(resource, "RestartContainer") in container.resize_policy:
            raise UserError(
                f"the {resource} figure that {lack.wanted_by} wants would restart container {container.name}"
            )
    return figures


def _memory_limit(lack: Lack, tenancy: Tenancy, host: Host) -> str:
    """Any limit below the node's memory could get the pod killed."""
    below = [rule for rule in tenancy.limits if count(rule.max.memory or host.memory) < count(host.memory)]
    if below or not count(host.memory):
        raise UserError(f"{lack.wanted_by} would give container {lack.container.name} a memory limit")
    return host.memory


def _cpu_limit(
    lack: Lack, pod: Pod, requests: dict[str, int], originals: dict[str, int], tenancy: Tenancy, host: Host
) -> int:
    name, has = lack.container.name, lack.container.resources
    request = requests.get(name, cpu_of(has.requests))
    least, whole = max(originals.get(name, 0), request), cpu_demand(pod.spec, originals).total
    # A limit that a quota counts is kept small.
    counted = any(LIMITS in quota.hard for quota in tenancy.quotas.values())
    limit = cpu_of(has.limits) or max(least, whole if counted else millicores(host.cpu))
    # What the pod as a whole may have is shared out by request.
    pods_most = highest_limit(tenancy.limits, cpu_demand(pod.spec, requests).total, "Pod")
    limit = min(
        limit, highest_limit(tenancy.limits, request, "Container"), pods_most * max(least, 1) // whole
    )
    if limit < least:
        raise UserError(f"{lack.wanted_by} would limit container {name} to less than its request")
    return limit
