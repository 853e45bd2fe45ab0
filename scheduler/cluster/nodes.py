"""Tells the policy of nodes, and of the nodes that each kind of waiting pod may go to."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from scheduler.cluster.ids import Ids
from scheduler.gangs.allowances import Allowance
from scheduler.kube import Changes
from scheduler.kube.quantities import LARGEST, MOST_BYTES, count, memory_bytes, millicores
from scheduler.kube.records import Node, Pod, PodSpec
from scheduler.placement.node_set import NodeSet, Site
from scheduler.placement.verdict import Verdict
from scheduler.pods import footprint
from scheduler.policy import Policy
from scheduler.policy.facts import ANYWHERE


class Nodes:
    def __init__(self, policy: Policy, pool: dict[str, str]) -> None:
        self._policy = policy
        self._pool = tuple(pool.items())
        self.ids: Ids[str] = Ids()  # also of nodes that are gone but still have pods
        self.present: dict[str, int] = {}
        self.soft_tainted: set[int] = set()  # by a PreferNoSchedule taint
        self.node_sets: Ids[NodeSet] = Ids(first=ANYWHERE + 1)
        self.allowances: Ids[Allowance] = Ids(first=1)
        self._counts: dict[Allowance, np.ndarray] = {}
        self._shared: Ids[Hashable] = Ids()  # the resources of those
        self._names: dict[str, str] = {}  # by UID
        self._seen: dict[int, tuple[str, tuple[int, int, int]]] = {}  # UID and figures
        self.sites: dict[int, Site] = {}
        self._moved: set[int] = set()
        self._recounted: set[int] = set()  # whose scarce resources have been taken or freed
        self._masks: dict[NodeSet, np.ndarray] = {}
        self._new: set[NodeSet] = set()
        self._scarce_offered: set[str] = set()  # others may come from a driver that nodes do not list
        self._scarce_used: Counter[tuple[int, str]] = Counter()

    def apply(self, changes: Changes[Node]) -> bool:
        """Whether anything that matters changed; most updates of a node are heartbeats."""
        changed = [self._forget(uid) for uid in changes.deleted]
        return any(changed + [self._observe(node) for node in changes.updated])

    def hold_node_set(self, spec: PodSpec, managed: bool, verdict: Verdict | None) -> int:
        node_set = NodeSet.of(spec)
        if managed:
            node_set = node_set._replace(selector=node_set.selector + self._pool)
        if verdict and verdict.ruled_out is None:
            node_set = node_set._replace(only=verdict.offered)
        elif verdict and verdict.ruled_out:
            node_set = node_set._replace(never=verdict.ruled_out - verdict.offered)
        if node_set not in self._masks:
            self._new.add(node_set)
        return self.node_sets.hold(node_set)

    def hold_allowance(self, pod: Pod, topology_key: str, spread_among: int) -> int:
        node_set = NodeSet.of(pod.spec)
        node_set = node_set._replace(selector=node_set.selector + self._pool)
        if not (allowance := Allowance.of(pod, node_set, topology_key, spread_among)):
            return 0
        for resource in allowance.resources if allowance not in self.allowances.of else ():
            self._shared.hold(resource)
        return self.allowances.hold(allowance)

    def count_scarce(self, node: int, spec: PodSpec, sign: int) -> None:
        """A pod has come to the node (1) or left it (-1)."""
        for name, amount in footprint.scarce(spec):
            self._scarce_used[node, name] += sign * amount
            self._recounted.add(node)

    def allows(self, spec: PodSpec, name: str) -> bool:
        return name in self.present and NodeSet.of(spec).allows(self.sites[self.present[name]])

    def with_room_for(self, pod: Pod) -> frozenset[str]:
        nodes = self._policy.nodes_with_room(footprint.spec_cpu(pod), footprint.memory(pod))
        scarce = footprint.scarce(pod.spec)
        return frozenset(self.sites[node].name for node in nodes if self._has_free(node, scarce))

    def free_of_scarce(self, node: int) -> dict[str, int]:
        return {
            name: amount - self._scarce_used[node, name] for name, amount in self.sites[node].scarce.items()
        }

    def flush(self) -> None:
        """Bring the node sets up to date. Call it before the policy hears of pods that use them."""
        for allowance in self.allowances.of:
            if nodes := self._changed(allowance.node_set) if allowance in self._counts else set(self.sites):
                self._count(allowance, nodes)
        if self._moved or self._recounted:
            for node_set, mask in self._masks.items():
                if nodes := self._changed(node_set):
                    self._draw(node_set, mask, nodes)
            self._moved, self._recounted = set(), set()
        while self._new:
            node_set = self._new.pop()
            named = node_set.named_nodes
            nodes = (
                set(self.sites)
                if named is None
                else {self.present[name] for name in named if name in self.present}
            )
            self._draw(node_set, np.zeros(0, bool), nodes)

    def retell(self, policy: Policy) -> None:
        for number, (_, figures) in self._seen.items():
            policy.observe_node(number, *figures)
        for node_set, mask in self._masks.items():
            policy.observe_node_set(self.node_sets.of[node_set], mask)
        for allowance, counts in self._counts.items():
            policy.observe_allowance(self.allowances.of[allowance], counts.copy())

    def sweep(self) -> None:
        self.ids.sweep()
        for node_set in self.node_sets.sweep():
            self._masks.pop(node_set, None)
        for allowance in self.allowances.sweep():
            self._counts.pop(allowance, None)
            for resource in allowance.resources:
                self._shared.drop(self._shared.of[resource])
        self._shared.sweep()

    def _changed(self, node_set: NodeSet) -> set[int]:
        return self._moved | self._recounted if node_set.scarce else self._moved

    def _count(self, allowance: Allowance, nodes: set[int]) -> None:
        counts = allowance.blank(self._shared.of, self.ids.end)
        if (old := self._counts.get(allowance)) is not None:
            counts[:, : old.shape[1]] = old
        wanted = [name for name, _ in allowance.node_set.scarce if name in self._scarce_offered]
        for node in nodes:
            if site := self.sites.get(node):
                free = {name: site.scarce.get(name, 0) - self._scarce_used[node, name] for name in wanted}
                allowance.fill(counts[:, node], site, free, self._shared.of)
            else:
                counts[:, node] = 0
        if self._moved or old is None:
            allowance.draw_domains(counts, self.sites)
        self._counts[allowance] = counts
        self._policy.observe_allowance(self.allowances.of[allowance], counts)

    def _draw(self, node_set: NodeSet, old: np.ndarray, nodes: set[int]) -> None:
        mask = np.zeros(self.ids.end, bool)
        mask[: len(old)] = old
        sites = self.sites
        mask[list(nodes)] = [node in sites and node_set.allows(sites[node]) for node in nodes]
        for node in nodes & sites.keys() if node_set.scarce else ():
            mask[node] &= self._has_free(node, node_set.scarce)
        if node_set not in self._masks or not np.array_equal(mask, old):
            self._masks[node_set] = mask
            self._policy.observe_node_set(self.node_sets.of[node_set], mask)

    def _has_free(self, node: int, scarce: footprint.Devices) -> bool:
        wanted = ((name, amount) for name, amount in scarce if name in self._scarce_offered)
        return all(
            self._scarce_used[node, name] + amount <= self.sites[node].scarce.get(name, 0)
            for name, amount in wanted
        )

    def _observe(self, node: Node) -> bool:
        name, uid, allocatable = node.metadata.name, node.metadata.uid, node.status.allocatable
        if name not in self.present:
            self.present[name] = self.ids.hold(name)
        number = self.present[name]
        self._names[uid] = name
        figures = (
            millicores(allocatable.get("cpu", "0")),
            min(memory_bytes(allocatable.get("memory", "0")), MOST_BYTES - 1),
            min(count(allocatable.get("pods", "0")), LARGEST),
        )
        site = Site.of(node)
        is_soft_tainted = any(taint.effect == "PreferNoSchedule" for taint in node.spec.taints)
        (self.soft_tainted.add if is_soft_tainted else self.soft_tainted.discard)(number)
        resized, moved = self._seen.get(number) != (uid, figures), self.sites.get(number) != site
        if resized:
            self._seen[number] = (uid, figures)
            self._policy.observe_node(number, *figures)
        if not self._scarce_offered.issuperset(site.scarce):
            self._scarce_offered.update(site.scarce)
            self._moved.update(self.sites)
        if moved:
            self.sites[number] = site
            self._moved.add(number)
        return resized or moved

    def _forget(self, uid: str) -> bool:
        name = self._names.pop(uid, "")
        number = self.present.get(name)
        if number is None or self._seen[number][0] != uid:  # a new node has taken the name
            return False
        del self.present[name], self._seen[number], self.sites[number]
        self._moved.add(number)
        self.soft_tainted.discard(number)
        self._policy.forget_node(number)
        self.ids.drop(number)
        return True
