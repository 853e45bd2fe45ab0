"""Which nodes a pod's selector, required node affinity and tolerations allow.

kube-scheduler has the last word. This only keeps the queue from making room where a pod cannot go.
"""

import operator
from typing import NamedTuple

from scheduler.kube.records import Node, NodeSelector, NodeTerm, PodSpec, Requirement, Taint, Toleration


class Site(NamedTuple):
    """What placement depends on in a node."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]

    @classmethod
    def of(cls, node: Node) -> "Site":
        taints = tuple(taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        return cls(node.metadata.name, node.metadata.labels, taints)


class Placement(NamedTuple):
    selector: tuple[tuple[str, str], ...]
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, spec: PodSpec) -> "Placement":
        return cls(tuple(spec.node_selector.items()), spec.affinity.node_affinity.required, spec.tolerations)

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
