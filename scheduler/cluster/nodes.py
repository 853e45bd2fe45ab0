"""Tells the policy of nodes, and of the nodes that each kind of waiting pod may go to."""

from collections import Counter

import numpy as np

from scheduler.cluster.ids import Ids
from scheduler.kube import Changes
from scheduler.kube.quantities import LARGEST, count, millicores, parse
from scheduler.kube.records import Node, PodSpec
from scheduler.placement.node_set import Placement, Site
from scheduler.pods import footprint
from scheduler.policy import Policy
from scheduler.policy.facts import ANYWHERE


class Nodes:
    def __init__(self, policy: Policy, pool: dict[str, str]) -> None:
        self._policy = policy
        self._pool = tuple(pool.items())
        self.ids: Ids[str] = Ids()  # also of nodes that are gone but still have pods
        self.present: dict[str, int] = {}
        self.shunned: set[int] = set()  # by a PreferNoSchedule taint
        self.placements: Ids[Placement] = Ids(first=ANYWHERE + 1)
        self._names: dict[str, str] = {}  # by UID
        self._seen: dict[int, tuple[str, tuple[int, int, int, bool]]] = {}  # UID and figures
        self._sites: dict[int, Site] = {}
        self._moved: set[int] = set()
        self._masks: dict[Placement, np.ndarray] = {}
        self._new: set[Placement] = set()
        self._devices_offered: set[str] = set()  # others may come from a driver that nodes do not list
        self._devices_used: Counter[tuple[int, str]] = Counter()

    def apply(self, changes: Changes[Node]) -> bool:
        """Whether anything that matters changed; most updates of a node are heartbeats."""
        changed = [self._forget(uid) for uid in changes.deleted]
        return any(changed + [self._observe(node) for node in changes.updated])

    def hold_placement(self, spec: PodSpec, managed: bool) -> int:
        placement = Placement.of(spec)
        if managed:
            placement = placement._replace(selector=placement.selector + self._pool)
        if placement not in self._masks:
            self._new.add(placement)
        return self.placements.hold(placement)

    def count_devices(self, node: int, spec: PodSpec, sign: int) -> None:
        """A pod has come to the node (1) or left it (-1)."""
        for name, amount in footprint.devices(spec):
            self._devices_used[node, name] += sign * amount
            self._moved.add(node)

    def flush(self) -> None:
        """Bring the placements up to date. Call it before the policy hears of pods that use them."""
        if self._moved:
            for placement, mask in self._masks.items():
                self._draw(placement, mask, self._moved)
            self._moved = set()
        while self._new:
            placement = self._new.pop()
            named = placement.named_nodes
            nodes = (
                self._sites
                if named is None
                else (self.present[name] for name in named if name in self.present)
            )
            self._draw(placement, np.zeros(0, bool), set(nodes))

    def retell(self, policy: Policy) -> None:
        for number, (_, figures) in self._seen.items():
            policy.observe_node(number, *figures)
        for placement, mask in self._masks.items():
            policy.observe_node_set(self.placements.of[placement], mask)

    def sweep(self) -> None:
        self.ids.sweep()
        for placement in self.placements.sweep():
            self._masks.pop(placement, None)

    def _draw(self, placement: Placement, old: np.ndarray, nodes: set[int]) -> None:
        mask = np.zeros(self.ids.end, bool)
        mask[: len(old)] = old
        sites = self._sites
        mask[list(nodes)] = [node in sites and placement.allows(sites[node]) for node in nodes]
        for name, amount in placement.devices:
            for node in nodes & sites.keys() if name in self._devices_offered else ():
                mask[node] &= self._devices_used[node, name] + amount <= sites[node].devices.get(name, 0)
        if placement not in self._masks or not np.array_equal(mask, old):
            self._masks[placement] = mask
            self._policy.observe_node_set(self.placements.of[placement], mask)

    def _observe(self, node: Node) -> bool:
        name, uid, allocatable = node.metadata.name, node.metadata.uid, node.status.allocatable
        if name not in self.present:
            self.present[name] = self.ids.hold(name)
        number = self.present[name]
        self._names[uid] = name
        figures = (
            millicores(allocatable.get("cpu", "0")),
            min(int(parse(allocatable.get("memory", "0")) / 2**20), LARGEST),
            min(count(allocatable.get("pods", "0")), LARGEST),
            not node.spec.unschedulable,
        )
        site = Site.of(node)
        (self.shunned.add if site.taints != node.spec.taints else self.shunned.discard)(number)
        resized, moved = self._seen.get(number) != (uid, figures), self._sites.get(number) != site
        if resized:
            self._seen[number] = (uid, figures)
            self._policy.observe_node(number, *figures)
        if not self._devices_offered.issuperset(site.devices):
            self._devices_offered.update(site.devices)
            self._moved.update(self._sites)
        if moved:
            self._sites[number] = site
            self._moved.add(number)
        return resized or moved

    def _forget(self, uid: str) -> bool:
        name = self._names.pop(uid, "")
        number = self.present.get(name)
        if number is None or self._seen[number][0] != uid:  # a new node has taken the name
            return False
        del self.present[name], self._seen[number], self._sites[number]
        self._moved.add(number)
        self.shunned.discard(number)
        self._policy.forget_node(number)
        self.ids.drop(number)
        return True
