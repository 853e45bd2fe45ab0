"""A stand-in for Cluster Autoscaler and Karpenter, which knows only what they know."""

import msgspec

from scheduler.kube.quantities import memory_bytes, millicores
from scheduler.kube.records import Node, Pod
from scheduler.placement.node_set import NodeSet, Site
from scheduler.pods import footprint
from tests.support.cluster import virtual_nodes


class Autoscaler:
    """It adds nodes of one size, and removes those whose pods fit elsewhere."""

    def __init__(self, plane, stack, millicores=4000, memory=65536):
        self._plane, self._stack, self._size = plane, stack, (millicores, memory << 20)
        self._options = {"millicores": millicores, "memory": memory, "labels": {"added": "true"}}
        self.added = 0

    def nodes_wanted(self):
        free, _, unschedulable = self._survey()
        new = []
        for pod in _not_fitting(unschedulable, free):
            if _not_fitting([pod], new):
                site = Site("new", self._options["labels"], (), {})
                if not _not_fitting([pod], room := [[site, *self._size]]):
                    new += room
        return len(new)

    def scale_up(self):
        if count := self.nodes_wanted():
            nodes = virtual_nodes(self._plane, count, prefix=f"new{self.added}", **self._options)
            self._stack.enter_context(nodes)
            self.added += count

    def spare_nodes(self, heeding=True):
        """Each could go, as Karpenter sees it. `heeding`: unless one of its pods asks to stay."""
        free, bound, unschedulable = self._survey()
        waiting, spare = len(_not_fitting(unschedulable, [list(room) for room in free])), []
        for name, pods in bound.items():
            others = [list(room) for room in free if room[0].name != name]
            is_held = any(
                pod.metadata.annotations.get("karpenter.sh/do-not-disrupt") == "true" for pod in pods
            )
            if not (is_held and heeding) and len(_not_fitting(pods + unschedulable, others)) <= waiting:
                spare.append(name)
        return spare

    def _survey(self):
        nodes = msgspec.convert(self._plane.request("GET", "/api/v1/nodes")["items"], list[Node])
        pods = msgspec.convert(self._plane.request("GET", "/api/v1/pods")["items"], list[Pod])
        pods = [pod for pod in pods if not pod.ended]
        bound = {
            node.metadata.name: [pod for pod in pods if pod.spec.node_name == node.metadata.name]
            for node in nodes
        }
        free = [
            [
                Site.of(node),
                millicores(node.status.allocatable["cpu"]) - sum(map(footprint.spec_cpu, here)),
                memory_bytes(node.status.allocatable["memory"]) - sum(map(footprint.memory, here)),
            ]
            for node, here in zip(nodes, bound.values(), strict=True)
        ]
        return free, bound, [pod for pod in pods if is_unschedulable(pod)]


def is_unschedulable(pod):
    verdict = pod.condition("PodScheduled")
    is_free = not (pod.spec.node_name or pod.status.nominated_node_name) and pod.spec.priority >= -10
    return is_free and verdict is not None and verdict.reason == "Unschedulable"


def _not_fitting(pods, free):
    """Pack the largest first, each on the first node that holds it."""
    left = []
    for pod in sorted(pods, key=footprint.spec_cpu, reverse=True):
        cpu, memory, nodes = footprint.spec_cpu(pod), footprint.memory(pod), NodeSet.of(pod.spec)
        room = next((it for it in free if it[1] >= cpu and it[2] >= memory and nodes.allows(it[0])), None)
        if room:
            room[1:] = room[1] - cpu, room[2] - memory
        else:
            left.append(pod)
    return left
