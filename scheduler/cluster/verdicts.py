"""Turns kube-scheduler's word on a waiting pod into the nodes where room may be made for it."""

from collections import Counter, defaultdict
from typing import Any

from scheduler.cluster.nodes import Nodes
from scheduler.kube.records import Pod, PodTerm
from scheduler.kube.store import Store
from scheduler.placement import constraints
from scheduler.placement.constraints import Neighbours
from scheduler.placement.devices import Devices
from scheduler.placement.verdict import (
    OUR_REASON,
    Verdict,
    some_node_fails_a_constraint,
    some_node_lacks_only_room,
)
from scheduler.placement.volumes import Volumes


class Verdicts:
    def __init__(self, nodes: Nodes, neighbours: Neighbours, can_ask: bool) -> None:
        """Without `can_ask`, as in a dry run, the messages are another scheduler's."""
        self._nodes, self._neighbours, self._can_ask = nodes, neighbours, can_ask
        self.volumes, self._devices = Volumes(), Devices()
        self.stores: tuple[Store[Any], ...] = (*self.volumes.stores, *self._devices.stores)
        # By UID, the pods whose nodes we told apart ourselves. Those can change under one message.
        self.worked_out: set[str] = set()
        self._exclusive: dict[str, Pod] = {}  # bound, by UID
        # An index of their anti-affinity, by the namespace that it is about; "" for all.
        self._repelling: defaultdict[str, Counter[PodTerm]] = defaultdict(Counter)

    def count(self, pod: Pod, sign: int) -> None:
        """A pod has come to its node (1) or left it (-1)."""
        self.volumes.count(pod, sign)
        if not constraints.is_exclusive(pod.spec):
            return
        if sign > 0:
            self._exclusive[pod.metadata.uid] = pod
        else:
            del self._exclusive[pod.metadata.uid]
        for term in pod.spec.affinity.pod_anti_affinity.required:
            namespaces = constraints.namespaces_of(term, pod.metadata.namespace)
            for namespace in ("",) if namespaces is None else namespaces:
                terms = self._repelling[namespace]
                terms[term] += sign
                if not terms[term]:
                    del terms[term]
                if not terms:
                    del self._repelling[namespace]

    def needs_one(self, pod: Pod) -> bool:
        terms = (term for about in ("", pod.metadata.namespace) for term in self._repelling.get(about, ()))
        is_repelled = any(constraints.selects(term.label_selector, pod.metadata.labels) for term in terms)
        return self._can_ask and (is_repelled or constraints.has_constraints(pod.spec))

    def read(self, pod: Pod, last: Verdict | None) -> Verdict | None:
        """The verdict, brought up to date with the pod's PodScheduled condition."""
        condition = pod.condition("PodScheduled")
        if (
            not condition
            or condition.reason != "Unschedulable"
            or (last and last.message == condition.message)
        ):
            return last
        message = condition.message
        self.worked_out.discard(pod.metadata.uid)
        if not some_node_fails_a_constraint(message):
            return Verdict(message, ruled_out=frozenset() if self._can_ask else self.ruled_out(pod))
        if not some_node_lacks_only_room(message):
            return Verdict(message)
        offered, ruled_out = (
            last.offered if last and OUR_REASON in message else frozenset(),
            self.ruled_out(pod),
        )
        if self._can_ask and (offered or OUR_REASON not in message):
            ruled_out |= self._nodes.with_room_for(pod)  # unless offered, these have failed a constraint
        self.worked_out.add(pod.metadata.uid)
        return Verdict(message, offered, ruled_out)

    def ruled_out(self, pod: Pod) -> frozenset[str]:
        sites = {site.name: site for site in self._nodes.sites.values()}
        found = constraints.ruled_out(pod, sites, self._neighbours, self._exclusive.values())
        return frozenset(found | self.volumes.ruled_out(pod, sites) | self._devices.ruled_out(pod, sites))
