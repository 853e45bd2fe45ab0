"""Requests and limits that change nothing for a pod, where a rule newer than the pod demands some."""

from collections.abc import Iterable
from typing import NamedTuple

from allocator.errors import UserError
from scheduler.kube.quantities import count, cpu_text, millicores
from scheduler.kube.records import Node, Pod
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
        return cls(node.metadata.labels.get(OS, ""), has.get("cpu", "0"), has.get("memory", "0"))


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
        if getattr(container.resources.requests, resource) is None:
            sides["requests"][resource] = "0"  # or it would be made equal to the limit
        if lack.side == "limits" and resource == "memory":
            sides["limits"]["memory"] = _memory_limit(lack, tenancy, host)
        elif lack.side == "limits":
            request = requests.get(container.name, cpu_of(container.resources.requests))
            least = max(originals.get(container.name, 0), request)
            # A limit that a quota counts is kept small.
            counted = any(LIMITS in quota.hard for quota in tenancy.quotas.values())
            roomy = cpu_demand(pod.spec, originals).total if counted else millicores(host.cpu)
            sides["limits"]["cpu"] = cpu_text(_cpu_limit(lack, tenancy, request, least, roomy))
    return figures


def _memory_limit(lack: Lack, tenancy: Tenancy, host: Host) -> str:
    """Any limit below the node's memory could get the pod killed."""
    below = [rule for rule in tenancy.limits if count(rule.max.memory or host.memory) < count(host.memory)]
    if below or not count(host.memory):
        raise UserError(f"{lack.wanted_by} would give container {lack.container.name} a memory limit")
    return host.memory


def _cpu_limit(lack: Lack, tenancy: Tenancy, request: int, least: int, roomy: int) -> int:
    roomy = cpu_of(lack.container.resources.limits) or max(least, roomy)
    limit = min(roomy, highest_limit(tenancy.limits, request, "Container", "Pod"))
    if limit < least:
        raise UserError(
            f"{lack.wanted_by} would limit container {lack.container.name} to less than its request"
        )
    return limit
