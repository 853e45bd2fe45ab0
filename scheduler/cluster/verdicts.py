"""Turns kube-scheduler's word on a waiting pod into the nodes where room may be made for it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from scheduler.kube import Changes
from scheduler.kube.records import NodeSelector, Object, Pod, PodTerm, Record
from scheduler.placement import constraints
from scheduler.placement.constraints import Neighbours
from scheduler.placement.node_set import NodeSet, Site, is_selected
from scheduler.placement.verdict import (
    OUR_REASON,
    Verdict,
    some_node_fails_a_constraint,
    some_node_lacks_only_room,
)


class _VolumeAffinity(Record, frozen=True):
    required: NodeSelector | None = None


class _Claimant(Record, frozen=True):
    namespace: str = ""
    name: str = ""


class _VolumeSpec(Record, frozen=True):
    claim_ref: _Claimant = _Claimant()
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class Verdicts:
    def __init__(self, sites: Mapping[int, Site], neighbours: Neighbours) -> None:
        self._sites, self._neighbours = sites, neighbours
        self._volumes: dict[str, _VolumeSpec] = {}  # those that are tied to nodes, by UID
        self._exclusive: dict[str, Pod] = {}  # bound, by UID
        # Their anti-affinity, by the namespace that it is about; "" for all.
        self._repelling: defaultdict[str, Counter[PodTerm]] = defaultdict(Counter)

    def apply_volumes(self, changes: Changes[Any]) -> bool:
        for uid in changes.deleted:
            self._volumes.pop(uid, None)
        tied = (volume for volume in changes.updated if volume.spec.node_affinity.required)
        self._volumes.update((volume.metadata.uid, volume.spec) for volume in tied)
        return False

    def count(self, pod: Pod, sign: int) -> None:
        """A pod has come to its node (1) or left it (-1)."""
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
        return is_repelled or constraints.has_constraints(pod.spec)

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
        offered = last.offered if last and OUR_REASON in message else frozenset()
        if not some_node_lacks_only_room(message):
            return Verdict(message)
        return Verdict(
            message, offered, self.ruled_out(pod) if some_node_fails_a_constraint(message) else frozenset()
        )

    def ruled_out(self, pod: Pod) -> frozenset[str]:
        node_set, own, claims = NodeSet.of(pod.spec), pod.metadata.namespace, constraints.claims(pod)
        sites = {site.name: site for site in self._sites.values() if node_set.selects(site)}
        found = constraints.ruled_out(pod, sites, self._neighbours, self._exclusive.values())
        for volume in self._volumes.values() if claims else ():
            if volume.claim_ref.namespace == own and volume.claim_ref.name in claims:
                found.update(
                    name
                    for name, site in sites.items()
                    if not is_selected(site, volume.node_affinity.required)
                )
        return frozenset(found)
