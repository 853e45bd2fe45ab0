"""Which nodes a pod's selector, required node affinity, tolerations and devices allow.

kube-scheduler has the last word. This only keeps the queue from making room where a pod cannot go.
"""

import operator
from typing import NamedTuple

from scheduler.kube.quantities import count
from scheduler.kube.records import (
    Node,
    NodeSelector,
    NodeTerm,
    PodSpec,
    Requirement,
    Taint,
    Toleration,
    is_device,
)
from scheduler.pods.footprint import Devices, devices


class Site(NamedTuple):
    """What placement depends on in a node."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    devices: dict[str, int]

    @classmethod
    def of(cls, node: Node) -> "Site":
        taints = tuple(taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        devices = {name: count(text) for name, text in node.status.allocatable.items() if is_device(name)}
        return cls(node.metadata.name, node.metadata.labels, taints, devices)


class Placement(NamedTuple):
    selector: tuple[tuple[str, str], ...]
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]
    devices: Devices

    @classmethod
    def of(cls, spec: PodSpec) -> "Placement":
        affinity = spec.affinity.node_affinity.required
        return cls(tuple(spec.node_selector.items()), affinity, spec.tolerations, devices(spec))

    @property
    def named_nodes(self) -> tuple[str, ...] | None:
        """The only nodes that it can allow, for a pod such as a DaemonSet's, each of which names its own."""
        match self.affinity:
            case NodeSelector((NodeTerm(match_fields=(Requirement(operator="In", values=names),)),)):
                return names
        return None

    def allows(self, site: Site) -> bool:
        for key, value in self.selector:
            if site.labels.get(key) != value:
                return False
        for taint in site.taints:
            if not any(_tolerates(toleration, taint) for toleration in self.tolerations):
                return False
        return not self.affinity or any(_matches(term, site) for term in self.affinity.node_selector_terms)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def _matches(term: NodeTerm, site: Site) -> bool:
    for requirement in term.match_fields:
        if not _meets(site.name, requirement):
            return False
    for requirement in term.match_expressions:
        if not _meets(site.labels.get(requirement.key), requirement):
            return False
    return bool(term.match_fields or term.match_expressions)


def _meets(value: str | None, requirement: Requirement) -> bool:
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    compare = operator.gt if requirement.operator == "Gt" else operator.lt
    try:
        return compare(int(value or ""), int(requirement.values[0]))
    except (ValueError, IndexError):
        return False
