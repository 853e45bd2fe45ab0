"""Checks, from the API server's own watch events, that no node is given more than it has."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from scheduler.kube import Changes
from scheduler.kube.quantities import memory_bytes, millicores
from scheduler.kube.records import Node, Pod
from trace_replay.clusters.virtual import accounting


class Load(NamedTuple):
    cpu: int
    memory: int
    pods: int


NOTHING = Load(0, 0, 0)


def allocatable(node: Node) -> Load:
    figures = node.status.allocatable
    return Load(millicores(figures["cpu"]), memory_bytes(figures["memory"]), int(figures["pods"]))


def load_of(pod: Pod) -> Load:
    return Load(accounting.cpu_committed(pod), accounting.memory_requested(pod), 1)


class Auditor:
    """Give it every batch of a pod watch. A violation is a change that takes a node over, or further over.

    While a LIST is being read, old and new figures mix, so the nodes are judged when it is complete.
    """

    def __init__(self, nodes: Mapping[str, Load]):
        self.nodes = dict(nodes)
        self.violations: list[str] = []
        self.refused: dict[str, str] = {}  # pods that a kubelet failed for lack of room, and its reason
        self._pods: dict[str, tuple[str, Load]] = {}
        self._totals: defaultdict[str, Load] = defaultdict(lambda: NOTHING)
        self._judged: defaultdict[str, Load] = defaultdict(lambda: NOTHING)

    def observe(self, changes: Changes[Pod]) -> None:
        for uid in changes.deleted:
            self._set(uid, "", NOTHING)
        for pod in changes.updated:
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            if pod.status.reason.startswith("OutOf"):
                self.refused[name] = pod.status.reason
            node = "" if pod.ended else pod.spec.node_name
            self._set(pod.metadata.uid, node, load_of(pod) if node else NOTHING)
            if not changes.listing:
                self._judge(node, f"{name} at resourceVersion {pod.metadata.resource_version}")
        if changes.listed:
            for node in self.nodes:
                self._judge(node, "a fresh list")

    def _set(self, uid: str, node: str, load: Load) -> None:
        old_node, old = self._pods.pop(uid, ("", NOTHING))
        self._totals[old_node] = Load(*map(int.__sub__, self._totals[old_node], old))
        if node:
            self._pods[uid] = node, load
            self._totals[node] = Load(*map(int.__add__, self._totals[node], load))
        self._judged[old_node] = Load(*map(min, self._judged[old_node], self._totals[old_node]))

    def _judge(self, node: str, cause: str) -> None:
        if node not in self.nodes:
            return
        total = self._totals[node]
        for what, now, before, most in zip(
            Load._fields, total, self._judged[node], self.nodes[node], strict=True
        ):
            if now > max(most, before):
                self.violations.append(f"{node} holds {what} {now} of {most} after {cause}")
        self._judged[node] = total
