"""Which nodes a pod's selector, required node affinity, tolerations and devices allow."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable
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
from scheduler.pods.footprint import STORAGE, Devices, scarce

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Site(NamedTuple):
    """What a node set depends on in a node."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    scarce: dict[str, int]

    @classmethod
    def of(cls, node: Node) -> "Site":
        taints = tuple(taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        amounts = {
            name: count(text)
            for name, text in node.status.allocatable.items()
            if is_device(name) or name == STORAGE
        }
        return cls(
            node.metadata.name, node.metadata.labels, taints + (CORDON,) * node.spec.unschedulable, amounts
        )


class NodeSet(NamedTuple):
    selector: tuple[tuple[str, str], ...]
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]
    scarce: Devices
    only: frozenset[str] | None = None  # by a verdict of kube-scheduler's, as is the next
    never: frozenset[str] = frozenset()

    @classmethod
    def of(cls, spec: PodSpec) -> "NodeSet":
        affinity = spec.affinity.node_affinity.required
        return cls(tuple(spec.node_selector.items()), affinity, spec.tolerations, scarce(spec))

    @property
    def named_nodes(self) -> Collection[str] | None:
        """The only nodes that it can allow, for a pod such as a DaemonSet's, each of which names its own."""
        match self.affinity:
            case NodeSelector((NodeTerm(match_fields=(Requirement(operator="In", values=names),)),)):
                return names
        return self.only

    def allows(self, site: Site) -> bool:
        if site.name in self.never or (self.only is not None and site.name not in self.only):
            return False
        return self.selects(site) and self.tolerates(site)

    def tolerates(self, site: Site) -> bool:
        for taint in site.taints:
            if not any(_tolerates(toleration, taint) for toleration in self.tolerations):
                return False
        return True

    def selects(self, site: Site) -> bool:
        for key, value in self.selector:
            if site.labels.get(key) != value:
                return False
        return is_selected(site, self.affinity)


def is_selected(site: Site, selector: NodeSelector | None) -> bool:
    return not selector or any(_matches(term, site) for term in selector.node_selector_terms)


def selected_by_any(terms: Iterable[NodeTerm], sites: Collection[Site]) -> set[str]:
    """In linear time where each node has a term of its own. Here a term with no requirement selects all."""
    by_label: defaultdict[tuple[str, str] | None, list[NodeTerm]] = defaultdict(list)
    for term in set(terms):
        rule = next((rule for rule in term.match_expressions if rule.operator == "In"), None)
        for label in [(rule.key, value) for value in rule.values] if rule else [None]:
            by_label[label].append(term)
    keys = {label[0] for label in by_label if label}

    def is_chosen(site: Site) -> bool:
        labels = (None, *((key, site.labels.get(key, "")) for key in keys))
        candidates = (term for label in labels for term in by_label.get(label, ()))
        return any(term == NodeTerm() or _matches(term, site) for term in candidates)

    return {site.name for site in sites if is_chosen(site)}


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def _matches(term: NodeTerm, site: Site) -> bool:
    for requirement in term.match_fields:
        if not meets(site.name, requirement):
            return False
    for requirement in term.match_expressions:
        if not meets(site.labels.get(requirement.key), requirement):
            return False
    return bool(term.match_fields or term.match_expressions)


def meets(value: str | None, requirement: Requirement) -> bool:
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
