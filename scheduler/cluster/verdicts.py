"""Turns kube-scheduler's word on a waiting pod into the nodes where room may be made for it."""

from collections import Counter, defaultdict
from typing import Any

from scheduler.cluster.nodes import Nodes
from scheduler.kube import Changes
from scheduler.kube.records import NodeSelector, Object, Pod, PodTerm, Record
from scheduler.placement import constraints
from scheduler.placement.constraints import Neighbours
from scheduler.placement.node_set import is_selected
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
    access_modes: tuple[str, ...] = ()
    claim_ref: _Claimant = _Claimant()
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class _VolumeStatus(Record, frozen=True):
    phase: str = ""


class PersistentVolume(Object, frozen=True):
    status: _VolumeStatus = _VolumeStatus()
    spec: _VolumeSpec = _VolumeSpec()


class Verdicts:
    def __init__(self, nodes: Nodes, neighbours: Neighbours, can_ask: bool) -> None:
        """Without `can_ask`, as in a dry run, the messages are another scheduler's."""
        self._nodes, self._neighbours, self._can_ask = nodes, neighbours, can_ask
        self._claimants: dict[str, _Claimant] = {}  # by the volume's UID
        self._volumes: dict[_Claimant, _VolumeSpec] = {}
        self._exclusive: dict[str, Pod] = {}  # bound, by UID
        # An index of their anti-affinity, by the namespace that it is about; "" for all.
        self._repelling: defaultdict[str, Counter[PodTerm]] = defaultdict(Counter)

    def apply_volumes(self, changes: Changes[Any]) -> bool:
        for uid in (*changes.deleted, *(volume.metadata.uid for volume in changes.updated)):
            self._volumes.pop(self._claimants.pop(uid, _Claimant()), None)
        for volume in changes.updated:
            if volume.status.phase == "Bound":
                self._claimants[volume.metadata.uid] = claimant = volume.spec.claim_ref
                self._volumes[claimant] = volume.spec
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
        return Verdict(message, offered, ruled_out)

    def ruled_out(self, pod: Pod) -> frozenset[str]:
        sites = {site.name: site for site in self._nodes.sites.values()}
        if self.holders_of_its_volumes(pod):
            return frozenset(sites)
        found = constraints.ruled_out(pod, sites, self._neighbours, self._exclusive.values())
        for volume in self.volumes_of(pod):
            required = volume.node_affinity.required
            found.update(name for name, site in sites.items() if not is_selected(site, required))
        return frozenset(found)

    def holders_of_its_volumes(self, pod: Pod) -> set[str]:
        """The UIDs of the bound pods that use one of its volumes that only one pod may use."""
        sole = {
            found.claim_ref.name for found in self.volumes_of(pod) if "ReadWriteOncePod" in found.access_modes
        }
        others = self._neighbours((pod.metadata.namespace,)) if sole else ()
        return {other.metadata.uid for other in others if not sole.isdisjoint(constraints.claims(other))}

    def volumes_of(self, pod: Pod) -> list[_VolumeSpec]:
        claimants = (_Claimant(pod.metadata.namespace, name) for name in constraints.claims(pod))
        return [self._volumes[claimant] for claimant in claimants if claimant in self._volumes]
