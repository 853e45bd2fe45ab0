"""The constraints that depend on other pods and on volumes.

kube-scheduler says whether they leave a pod any node, but not which, so this tells the nodes apart.
Where it cannot be sure it rules nothing out, and a node that kube-scheduler offers is taken regardless.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache

from scheduler.kube.records import Pod, PodSpec, PodTerm, Selector, Spread
from scheduler.placement.node_set import NodeSet, Site, meets
from scheduler.pods.footprint import Containers, devices

# The bound pods of these namespaces; of all, for None.
Neighbours = Callable[[Collection[str] | None], Iterable[Pod]]


def has_constraints(spec: PodSpec) -> bool:
    """Whether kube-scheduler may refuse a node for a reason that a node set does not hold."""
    holds_volume = any(volume.claim or volume.ephemeral for volume in spec.volumes)
    needs_others = spec.affinity.pod_affinity.required or spec.resource_claims or _hard_spreads(spec)
    return bool(holds_volume or needs_others or is_exclusive(spec))


def is_exclusive(spec: PodSpec) -> bool:
    """Whether it keeps other pods off its node."""
    return bool(spec.affinity.pod_anti_affinity.required or host_ports(spec))


def is_solitary(spec: PodSpec) -> bool:
    """Whether its binding can shut its node to a pod that is planned there too."""
    return bool(is_exclusive(spec) or devices(spec) or spec.resource_claims)


def shuts_out_its_like(pod: Pod) -> bool:
    """Whether a node takes only one pod like it."""
    return bool(host_ports(pod.spec) or [*_repelling(pod, pod)])


def apart_by(pod: Pod) -> str:
    """The label, if any, of domains wider than a node that take only one pod like it."""
    keys = (term.topology_key for term in _repelling(pod, pod))
    return next((key for key in keys if key != "kubernetes.io/hostname"), "")


def spread_of_its_like(pod: Pod) -> Spread | None:
    spreads = _hard_spreads(pod.spec)
    return next((found for found in spreads if selects(found.label_selector, pod.metadata.labels)), None)


def claims(pod: Pod) -> list[str]:
    volumes = (volume for volume in pod.spec.volumes if volume.claim or volume.ephemeral)
    return [
        found.claim.claim_name if found.claim else f"{pod.metadata.name}-{found.name}" for found in volumes
    ]


def selects(selector: Selector | None, labels: dict[str, str]) -> bool:
    return selector is not None and all(
        meets(labels.get(rule.key), rule) for rule in selector.match_expressions
    )


def namespaces_of(term: PodTerm, own: str) -> tuple[str, ...] | None:
    """None for all. We do not see namespaces' labels, so a selector of some adds none."""
    if term.namespace_selector is None:
        return term.namespaces or (own,)
    return term.namespaces if term.namespace_selector.match_expressions else None


def names(term: PodTerm, own: str, pod: Pod) -> bool:
    """Whether a term of a pod in the namespace `own` is about this pod."""
    namespaces = namespaces_of(term, own)
    is_there = namespaces is None or pod.metadata.namespace in namespaces
    return is_there and selects(term.label_selector, pod.metadata.labels)


def conflict(pod: Pod, other: Pod) -> bool:
    """Whether `other` may be what rules its node out for the pod."""
    spreads = (spread.label_selector for spread in _hard_spreads(pod.spec))
    is_counted = pod.metadata.namespace == other.metadata.namespace and any(
        selects(selector, other.metadata.labels) for selector in spreads
    )
    return bool(is_counted or _share_a_port(pod, other) or [*_repelling(pod, other), *_repelling(other, pod)])


def ruled_out(pod: Pod, sites: dict[str, Site], neighbours: Neighbours, exclusive: Iterable[Pod]) -> set[str]:
    """`exclusive` holds the bound pods that are."""
    spec, own, found = pod.spec, pod.metadata.namespace, set()

    def domain(other: Pod, key: str) -> tuple[str, str | None]:
        site = sites.get(other.spec.node_name)
        return key, site.labels.get(key) if site else None

    def named_by(term: PodTerm) -> set[tuple[str, str | None]]:
        others = neighbours(namespaces_of(term, own))
        return {domain(other, term.topology_key) for other in others if names(term, own, other)}

    shut = set().union(*map(named_by, spec.affinity.pod_anti_affinity.required))
    for other in exclusive:
        shut.update(domain(other, term.topology_key) for term in _repelling(other, pod))
        if _share_a_port(pod, other):
            found.add(other.spec.node_name)
    found.update(name for name, site in sites.items() if not shut.isdisjoint(site.labels.items()))
    for term in spec.affinity.pod_affinity.required:
        if term.namespace_selector in (None, Selector()) and (wanted := named_by(term)):
            found.update(name for name, site in sites.items() if wanted.isdisjoint(site.labels.items()))
    for spread in _hard_spreads(spec):
        found.update(_too_skewed(pod, spread, sites, neighbours((own,))))
    return found


def _hard_spreads(spec: PodSpec) -> list[Spread]:
    return [
        found for found in spec.topology_spread_constraints if found.when_unsatisfiable == "DoNotSchedule"
    ]


def _too_skewed(pod: Pod, spread: Spread, sites: dict[str, Site], others: Iterable[Pod]) -> Iterator[str]:
    node_set, labels = NodeSet.of(pod.spec), pod.metadata.labels
    domains = {
        name: site.labels.get(spread.topology_key)
        for name, site in sites.items()
        if (spread.node_affinity_policy == "Ignore" or node_set.selects(site))
        and (spread.node_taints_policy == "Ignore" or node_set.tolerates(site))
    }
    counts = Counter(
        domains.get(other.spec.node_name)
        for other in others
        if other.metadata.deletion_timestamp is None
        and selects(spread.label_selector, other.metadata.labels)
        and all(
            other.metadata.labels.get(key) == labels[key] for key in spread.match_label_keys if key in labels
        )
    )
    known = {*domains.values()} - {None}
    least = min(counts[domain] for domain in known) if len(known) >= spread.min_domains else 0
    most = least + spread.max_skew - selects(spread.label_selector, labels)
    return (name for name, domain in domains.items() if domain is None or counts[domain] > most)


def _repelling(pod: Pod, other: Pod) -> Iterator[PodTerm]:
    terms = pod.spec.affinity.pod_anti_affinity.required
    return (term for term in terms if names(term, pod.metadata.namespace, other))


def host_ports(spec: PodSpec) -> list[tuple[int, str, str]]:
    return _host_ports_of(spec.containers + spec.init_containers)


@lru_cache(maxsize=256)
def _host_ports_of(containers: Containers) -> list[tuple[int, str, str]]:
    ports = (port for container in containers for port in container.ports)
    return [(port.host_port, port.protocol, port.host_ip or "0.0.0.0") for port in ports if port.host_port]


def _share_a_port(pod: Pod, other: Pod) -> bool:
    pairs = ((mine, its) for mine in host_ports(pod.spec) for its in host_ports(other.spec))
    return any(mine == its or (mine[:2] == its[:2] and "0.0.0.0" in (mine[2], its[2])) for mine, its in pairs)
