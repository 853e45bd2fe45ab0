"""What limits the members of a gang that a node takes, beside CPU, memory and pod slots."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from scheduler.kube.records import Pod, PodTerm
from scheduler.placement import constraints
from scheduler.placement.node_set import NodeSet, Site
from scheduler.policy.facts import MOST_RESOURCES, WHOLE, Allowed

ANY_NUMBER = 2**30


class Allowance(NamedTuple):
    node_set: NodeSet
    most: int  # on one node
    ports: tuple[Hashable, ...]
    topology_key: str  # if it must be in one domain with other members
    apart_by: str  # the label of domains that take only so many
    spread: tuple[int, int] | None  # how many members, with what skew; None for one in each
    repels: frozenset[PodTerm]  # members with other terms, such as another role's, are counted by themselves

    @classmethod
    def of(cls, pod: Pod, node_set: NodeSet, topology_key: str, spread_among: int) -> "Allowance | None":
        """`spread_among`: the gang's size, if the pods that run leave it every domain; else 0."""
        most = 1 if constraints.shuts_out_its_like(pod) else ANY_NUMBER
        apart_by, spread = constraints.apart_by(pod), None
        if spread_among and not apart_by and (found := constraints.spread_of_its_like(pod)):
            # The pods that run may be skewed the other way, by one less than is allowed.
            apart_by, spread = found.topology_key, (spread_among, 2 * found.max_skew - 1)
        if most == ANY_NUMBER and not (node_set.scarce or topology_key or apart_by):
            return None
        ports = tuple(constraints.host_ports(pod.spec))
        repels = frozenset(pod.spec.affinity.pod_anti_affinity.required if most == 1 else ())
        return cls(node_set, most, ports, topology_key, apart_by, spread, repels)

    @property
    def resources(self) -> list[Hashable]:
        """Those that it shares with members of other kinds."""
        return [*(name for name, _ in self.node_set.scarce), *self.ports]

    def blank(self, numbers: Mapping[Hashable, int], nodes: int) -> np.ndarray:
        """`numbers` has one for each of its resources, as in `fill`."""
        resources = max((1 + numbers[name] for name in self.resources), default=0)
        return np.zeros((Allowed.PARTS + 2 * min(resources, MOST_RESOURCES), nodes), np.int32)

    def fill(
        self, column: np.ndarray, site: Site, free: Mapping[str, int], numbers: Mapping[Hashable, int]
    ) -> None:
        """Fill in a node's column, but for its domains. A resource that `free` lacks is no limit."""
        is_allowed = self.node_set.allows(site) and self.topology_key in ("", *site.labels)
        now = when_empty = self.most * is_allowed
        parts: dict[Hashable, tuple[int, ...]] = dict.fromkeys(self.ports, (WHOLE, WHOLE))
        for name, amount in self.node_set.scarce:
            if amount and name in free:
                has = max(0, free[name]), site.scarce.get(name, 0)
                now, when_empty = min(now, has[0] // amount), min(when_empty, has[1] // amount)
                parts[name] = tuple(WHOLE * amount // max(units, amount) for units in has)
        column[:2] = now, when_empty
        for resource, part in parts.items():
            if (row := Allowed.PARTS + 2 * numbers[resource]) < len(column):
                column[row : row + 2] = part

    def draw_domains(self, rows: np.ndarray, sites: Mapping[int, Site]) -> None:
        """Call it after `fill`."""
        for node, first in _firsts(sites, self.topology_key):
            rows[Allowed.DOMAIN, node] = first
        rows[Allowed.APART] = 0
        for node, first in _firsts(sites, self.apart_by):
            rows[Allowed.APART, node] = 1 + first
        rows[Allowed.IN_EACH] = 1
        if self.spread:
            usable = rows[Allowed.APART][rows[Allowed.WHEN_EMPTY] > 0]
            (members, skew), domains = self.spread, max(1, len({*usable.tolist()} - {0}))
            rows[Allowed.IN_EACH] = min(members, (members + (domains - 1) * skew) // domains)


def _firsts(sites: Mapping[int, Site], label: str) -> Iterable[tuple[int, int]]:
    """Each node that has the label, and the first with the same value."""
    firsts: dict[str, int] = {}
    for node, site in sites.items() if label else ():
        if label in site.labels:
            yield node, firsts.setdefault(site.labels[label], node)
