"""How many Unschedulable pods, of which shapes, make an autoscaler add the nodes that the queue needs.

Cluster Autoscaler and Karpenter first pack such pods into what looks free, and add nodes only for the rest.
So the demand is the waiting pods, plus as many more as fit into what looks free on crowded nodes.
"""

from collections import Counter
from itertools import product
from typing import NamedTuple

import numpy as np

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.kube.records import NodeSelector, NodeTerm, is_device
from scheduler.placement.node_set import NodeSet
from scheduler.policy.shortage import Slack

FEW_FILLERS = 200  # beyond this many, one placeholder stands for several pods, and is too large to pack
MOST_TERMS = 256  # of a node affinity, which each volume's multiplies


class Shape(NamedTuple):
    """All that a placeholder takes from a pod. Nothing here names the pod, its job or its namespace."""

    cpu: int
    memory: int
    nodes: NodeSet
    priority_class: str  # only one below the usual, by which an autoscaler may ignore the pod


class Demand:
    def __init__(self, cluster: Cluster, most_pods: int) -> None:
        self._cluster, self._most_pods = cluster, most_pods
        self._shapes: dict[tuple[int, int], Shape | None] = {}  # by the pod's id and version
        self._bundles: dict[Shape, int] = {}  # they only grow, or all placeholders would be made anew

    def placeholders(self) -> Counter[Shape]:
        cluster, policy = self._cluster, self._cluster.policy
        shortage, known = policy.shortage(), self._shapes
        since = cluster.clock.now() - policy.settings.expose_after_seconds
        waiting: Counter[Shape] = Counter()
        seen: Counter[Shape] = Counter()  # pods that were let out, and stand for themselves
        node_sets, self._shapes = {}, {}
        for pod in shortage.pods(since, self._most_pods) if self._most_pods else ():
            entry = cluster.pods.by_id[pod]
            if cluster.pods.verdicts.volumes.lacks_a_claim(entry.pod):
                continue
            fact, key = entry.fact, (pod, entry.fact.version)
            shape = self._shapes[key] = known[key] if key in known else self._shape_of(entry)
            if shape:
                waiting[shape] += 1
                seen[shape] += not fact.gated or entry.writing > 0
                node_sets[shape] = fact.node_set
        bundles, self._bundles = self._bundles, {}
        wanted: Counter[Shape] = Counter()
        if not waiting:
            return wanted
        slack, fillers = shortage.slack(), 0
        for shape in sorted(waiting, key=lambda shape: (-shape.cpu, -shape.memory)):
            bundle, count = bundles.get(shape, 1), 0
            if slack.cpu.max(initial=0) >= shape.cpu > 0:
                allowed = shortage.allows(node_sets[shape])[slack.node]
                bundle, count = _fill(slack, allowed, shape, bundle, max(0, FEW_FILLERS - fillers))
            self._bundles[shape], fillers = bundle, fillers + count
            count += waiting[shape] - seen[shape] if bundle == 1 else -(-waiting[shape] // bundle)
            wanted[shape._replace(cpu=shape.cpu * bundle, memory=shape.memory * bundle)] += count
        return +wanted

    def _shape_of(self, entry: Entry) -> Shape | None:
        """None if a placeholder could bring a node that the pod cannot use."""
        fact, spec = entry.fact, entry.pod.spec
        nodes = self._cluster.nodes.node_sets.keys[fact.node_set]
        contradicts_pool = len(dict(nodes.selector)) < len(set(nodes.selector))
        spreads = any(it.when_unsatisfiable == "DoNotSchedule" for it in spec.topology_spread_constraints)
        # A gang is never let out to speak for itself, so for one a rough likeness must do.
        needs_others = fact.min_pods == 1 and (spreads or spec.affinity.pod_affinity.required)
        if contradicts_pool or (fact.gated and (needs_others or spec.resource_claims)):
            return None
        affinity = nodes.affinity
        for required in self._cluster.pods.verdicts.volumes.affinities(entry.pod):
            affinity = _both(affinity, required) if affinity else required
            if len(affinity.node_selector_terms) > MOST_TERMS:
                return None
        nodes = NodeSet(tuple(sorted(set(nodes.selector))), affinity, nodes.tolerations, nodes.scarce)
        return Shape(fact.request, fact.memory, nodes, spec.priority_class_name if spec.priority < 0 else "")


def _fill(slack: Slack, allowed: np.ndarray, shape: Shape, bundle: int, few: int) -> tuple[int, int]:
    """Pack the slack with placeholders. Returns how many pods each stands for, and how many it took."""
    has_devices = any(is_device(name) for name, _ in shape.nodes.scarce)
    slots = allowed * (slack.slots.clip(max=1) if has_devices else slack.slots)
    while True:
        cpu, memory = shape.cpu * bundle, max(1, shape.memory * bundle)
        fit = np.minimum(slots, np.minimum(slack.cpu // cpu, slack.memory // memory))
        # A new node must hold a bundle with ease, beside its DaemonSets' pods.
        may_double = ((4 * cpu <= slack.all_cpu) & (4 * memory <= slack.all_memory))[fit > 0].all()
        if fit.sum() <= few or has_devices or not may_double:
            break
        bundle *= 2
    slack.cpu[:] -= fit * cpu
    slack.memory[:] -= fit * memory
    slack.slots[:] -= fit
    return bundle, int(fit.sum())


def _both(one: NodeSelector, other: NodeSelector) -> NodeSelector:
    return NodeSelector(
        tuple(
            NodeTerm(a.match_expressions + b.match_expressions, a.match_fields + b.match_fields)
            for a, b in product(one.node_selector_terms, other.node_selector_terms)
        )
    )
