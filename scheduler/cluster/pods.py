"""Our copy of the pods that have not ended, each with the fact that the policy knows it by."""

import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import partial

import msgspec

from allocator.curves import CurveTable
from allocator.errors import UserError
from scheduler.cluster.namespaces import Namespaces
from scheduler.cluster.nodes import Nodes
from scheduler.cluster.replicas import Replicas, asking_for_room
from scheduler.cluster.returning import Returning
from scheduler.cluster.verdicts import Verdicts
from scheduler.config import PodRules
from scheduler.gangs.roster import Roster
from scheduler.kube.records import Pod, PodTerm
from scheduler.placement import constraints
from scheduler.placement.verdict import Verdict
from scheduler.pods import footprint
from scheduler.pods.fact import NO_CURVE, Numbers, fact_of
from scheduler.pods.filling import NO_HOST, Host
from scheduler.pods.opt_in import Membership, OptIn, is_replica, opt_in
from scheduler.pods.original import Seal, find
from scheduler.pods.quota import counted_until
from scheduler.pods.reading import Reading, read_pod, slim
from scheduler.pods.sizing import fixed
from scheduler.pods.tenancy import Tenancy
from scheduler.policy import facts
from scheduler.support import names
from scheduler.support.clock import Clock

log = logging.getLogger(__name__)

RECENT = 4096


class Entry(msgspec.Struct, gc=False, eq=False):
    """A pod that has not ended."""

    pod: Pod
    fact: facts.Pod
    created: float
    reading: Reading | None = None  # of an opted-in pod
    owns_pods: bool = False
    verdict: Verdict | None = None  # while it waits
    victims: dict[str, list[str]] | None = None  # the UIDs that it was last allowed to preempt, by node
    writing: int = 0  # how many writes to it are under way
    released: bool = False  # the policy has chosen its node
    turned_away: bool = False  # by our filter, so kube-scheduler may have shelved it
    resize_sent: tuple[str, float, int] | None = None  # its direction, time and share

    @property
    def name(self) -> str:
        return f"{self.pod.metadata.namespace}/{self.pod.metadata.name}"


class Pods:
    def __init__(
        self,
        nodes: Nodes,
        namespaces: Namespaces,
        membership: Membership,
        curves: CurveTable,
        rules: PodRules,
        seal: Seal,
        clock: Clock,
    ) -> None:
        self._nodes, self._namespaces, self._curves, self._clock = nodes, namespaces, curves, clock
        self._membership, self._rules, self._seal = membership, rules, seal
        self.by_uid: dict[str, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self.by_name: dict[str, dict[str, Entry]] = {}  # by namespace first
        self.managed: Counter[int] = Counter()  # opted-in pods, by namespace id
        # Called with an opted-in pod as it is now, and with its last fact and reading.
        self.on_change: Callable[[Entry, facts.Pod | None, Reading | None], None] = lambda *_: None
        self.verdicts = Verdicts(nodes, self._bound_in, can_ask=membership.scheduler is not None)
        self.replicas, self.returning = Replicas(), Returning()
        self.gangs = Roster(rules)
        self.hosts: dict[str, Host] = {}  # by the node's name
        self.changed_namespaces: set[str] = set()  # since their quotas were last looked at
        # What the policy has not heard yet.
        self.untold: dict[int, facts.Pod] = {}
        self.gone: list[int] = []
        self._ids = itertools.count()
        self._children: Counter[str] = Counter()  # by the UID of the pod that owns them
        self._leaving: dict[str, datetime] = {}  # by UID: when a deleted pod stops counting in its quota
        self._ended: deque[str] = deque(maxlen=RECENT)

    def observe(self, pod: Pod) -> None:
        entry = self.by_uid.get(pod.metadata.uid)
        if pod.ended:
            self.forget(pod.metadata.uid)
        elif entry is None or int(pod.metadata.resource_version) > entry.fact.version:
            self._read(slim(pod), entry)

    def refresh(self, pod: Pod) -> None:
        """Take in a reply. Only the watch adds pods, or a deleted one could return."""
        if pod.metadata.uid in self.by_uid:
            self.observe(pod)

    def reread(self, namespace: str, concerned: Callable[[Pod], bool]) -> None:
        """After a change in the namespace's rules."""
        self.changed_namespaces.add(namespace)
        for entry in self.by_name.get(namespace, {}).values():
            if entry.reading and concerned(entry.pod):
                self._read(entry.pod, entry)

    def read_again(self, entry: Entry) -> None:
        """Unless it has ended meanwhile."""
        if entry.reading and entry.pod.metadata.uid in self.by_uid:
            self._read(entry.pod, entry)

    def stop_counting_the_overdue(self) -> bool:
        """Whether any deleted pod has outstayed its grace period since the last call."""
        now = datetime.now(UTC)
        overdue = [self.by_uid[uid] for uid, until in self._leaving.items() if until < now]
        for entry in overdue:
            self._read(entry.pod, entry)
        return bool(overdue)

    def forget(self, uid: str) -> None:
        entry = self.by_uid.pop(uid, None)
        if entry is None:
            return
        fact, metadata = entry.fact, entry.pod.metadata
        del self.by_id[fact.id]
        neighbours = self.by_name.get(metadata.namespace, {})
        if neighbours.get(metadata.name) is entry:
            del neighbours[metadata.name]
            if not neighbours:
                del self.by_name[metadata.namespace]
        self.changed_namespaces.add(metadata.namespace)
        self._leaving.pop(uid, None)
        self.gangs.forget(uid)
        self.untold.pop(fact.id, None)
        self.gone.append(fact.id)
        self.managed[fact.namespace] -= fact.managed
        if fact.node == facts.NO_NODE:
            self._ended.append(uid)
        else:
            self._count_on_node(fact.node, entry.pod, -1)
            self.returning.forget(uid, fact.node)
        if self.replicas.pop(uid, None):
            self._reread_waiting_replicas()
        self._drop_places(fact)
        self._namespaces.ids.drop(fact.namespace)
        self._count_children(metadata.owner_references, -1, metadata.namespace)
        self._curves.release(fact.id)

    def note_offer(self, entry: Entry, nodes: list[str]) -> bool:
        """Take in the nodes that passed kube-scheduler's filters. Returns whether that may be news."""
        verdict = entry.verdict or (Verdict() if entry.fact.unvetted else None)
        if verdict is None or verdict.ruled_out == frozenset() or verdict.offered.issuperset(nodes):
            return False
        entry.verdict = verdict._replace(offered=verdict.offered.union(nodes))
        self._read(entry.pod, entry)
        return True

    def note_preemption(self, entry: Entry) -> None:
        """kube-scheduler has found victims, so its last word on the pod, if any, may be out of date.

        Its next comes only after our answer, and it may not ask again for minutes.
        """
        if entry.fact.unvetted or (entry.verdict and entry.verdict.ruled_out != frozenset()):
            verdict = entry.verdict or Verdict()
            entry.verdict = verdict._replace(ruled_out=self.verdicts.ruled_out(entry.pod))
            self._read(entry.pod, entry)

    def has_ended(self, uid: str) -> bool:
        """Whether the pod was lately deleted while it waited."""
        return uid in self._ended

    def _read(self, pod: Pod, entry: Entry | None) -> None:
        metadata, spec, nodes = pod.metadata, pod.spec, self._nodes
        last, before = (entry.fact, entry.reading) if entry else (None, None)
        tenancy = self._namespaces.tenancy(metadata.namespace)
        self.changed_namespaces.add(metadata.namespace)
        opted = opt_in(self._membership, pod, self._namespaces.settings(metadata.namespace).enabled)
        managed = opted is not OptIn.OUT
        waits = managed and not spec.node_name
        verdict = self.verdicts.read(pod, entry.verdict if entry else None) if waits else None
        owns_pods = (entry is not None and entry.owns_pods) or metadata.uid in self._children
        member = self.gangs.read(pod, owns_pods, managed and not opted.has_left)
        follows = waits and last is not None and last.follows
        if member and verdict and verdict.ruled_out is None and self.gangs.awaits_a_sibling(pod, member):
            verdict, follows = verdict._replace(ruled_out=self.verdicts.ruled_out(pod)), True
        is_ours, predecessor = not managed and is_replica(self._membership, metadata), None
        if is_ours:
            self.replicas[metadata.uid] = pod
            if predecessor := self._predecessor_of(pod):
                verdict = Verdict(offered=frozenset([predecessor.pod.spec.node_name]))
            elif not spec.node_name:
                verdict = Verdict(ruled_out=self.verdicts.ruled_out(pod))
        ids = Numbers(
            last.id if last else next(self._ids),
            nodes.ids.hold(spec.node_name) if spec.node_name else facts.NO_NODE,
            last.namespace if last else self._namespaces.hold(metadata.namespace),
            facts.ANYWHERE if spec.node_name else nodes.hold_node_set(spec, managed, verdict),
            nodes.present.get(pod.status.nominated_node_name, facts.NO_NODE),
        )
        created = entry.created if entry else self._clock.creation(metadata.creation_timestamp)
        standing = footprint.standing(pod)
        reading, curve = None, NO_CURVE
        if managed:
            reading, curve = self._read_managed(pod, ids.pod, tenancy, opted, owns_pods, before)
            reading = self.returning.note(metadata.uid, ids.node, reading)
        fact = fact_of(
            pod,
            standing,
            reading,
            ids=ids,
            curve=curve,
            created=created,
            owns_pods=owns_pods,
            quota=tenancy.quota,
            counts_in_quota=metadata.deletion_timestamp is None or self._still_counts(pod),
            unvetted=waits and verdict is None and self.verdicts.needs_one(pod),
            solitary=constraints.is_solitary(spec),
        )
        if member:
            fact = fact._replace(job=member.job, min_pods=member.size, follows=follows)
        to_reread = []
        if member and waits:
            ties = self.gangs.ties_of(pod, member, partial(self._meeting, metadata.namespace), self.by_uid)
            is_free_to_spread = verdict is not None and verdict.ruled_out == frozenset()
            allowance = nodes.hold_allowance(pod, ties.topology_key, member.size * is_free_to_spread)
            fact = fact._replace(allowance=allowance, leads=ties.leads, joins=ties.joins)
            to_reread = ties.to_reread
        fact = self.untold[ids.pod] = (
            asking_for_room(fact, predecessor.fact if predecessor else None) if is_ours else fact
        )
        if spec.node_name and (last is None or last.node == facts.NO_NODE):
            self._count_on_node(fact.node, pod, 1)
        owners = entry.pod.metadata.owner_references if entry else ()
        if entry:
            self._drop_places(entry.fact)
            entry.pod, entry.fact, entry.reading, entry.owns_pods = pod, fact, reading, owns_pods
        else:
            entry = self.by_uid[metadata.uid] = self.by_id[fact.id] = Entry(
                pod, fact, created, reading, owns_pods
            )
            self.by_name.setdefault(metadata.namespace, {})[metadata.name] = entry
            self.managed[fact.namespace] += managed
        entry.verdict = verdict
        if is_ours and spec.node_name:
            self._reread_waiting_replicas()
        if owners != metadata.owner_references:
            self._count_children(owners, -1, metadata.namespace)
            self._count_children(metadata.owner_references, 1, metadata.namespace)
        if managed:
            self.on_change(entry, last, before)
        for uid in to_reread:
            self.read_again(self.by_uid[uid])

    def _read_managed(
        self,
        pod: Pod,
        number: int,
        tenancy: Tenancy,
        opted: OptIn,
        owns_pods: bool,
        before: Reading | None,
    ) -> tuple[Reading, tuple[int, float]]:
        known = before.original if before else None
        node_os = self.hosts.get(pod.spec.node_name, NO_HOST).os
        try:
            finding = find(pod, self._seal, known, first_sight=before is None)
            settings = self._namespaces.settings(pod.metadata.namespace)
            context = (finding, tenancy, settings, opted, node_os, owns_pods, self._rules)
            reading = read_pod(pod, *context)
        except Exception as error:  # our bug; but one pod must not end scheduling for all, at every restart
            log.exception(
                "could not read a pod", extra={"pod": f"{pod.metadata.namespace}/{pod.metadata.name}"}
            )
            sizing = fixed(footprint.spec_cpu(pod))
            reading = Reading(sizing, original=known, fixed_because=f"cpushare failed on it: {error!r}")
        asked, sizing = reading.annotations, reading.sizing
        if asked.points and sizing.parts:
            try:
                return reading, self._curves.add(asked.points, sizing.request - sizing.unresizable, number)
            except UserError as error:
                reading = read_pod(pod, *context, error=f"{names.POINTS} cannot be used: {error}")
        self._curves.release(number)
        return reading, NO_CURVE if asked.points else (asked.curve, asked.shape)

    def _predecessor_of(self, pod: Pod) -> Entry | None:
        uid = self.replicas.predecessor(pod.metadata.uid, partial(self._nodes.allows, pod.spec))
        return self.by_uid[uid] if uid else None

    def _reread_waiting_replicas(self) -> None:
        for uid in self.replicas.waiting():
            self._read(self.by_uid[uid].pod, self.by_uid[uid])

    def _count_on_node(self, node: int, pod: Pod, sign: int) -> None:
        self._nodes.count_scarce(node, pod.spec, sign)
        self.verdicts.count(pod, sign)

    def _bound_in(self, namespaces: Collection[str] | None) -> Iterator[Pod]:
        for namespace in self.by_name if namespaces is None else namespaces:
            yield from (
                entry.pod for entry in self.by_name.get(namespace, {}).values() if entry.pod.spec.node_name
            )

    def _meeting(self, namespace: str, term: PodTerm) -> str:
        others = self._bound_in(constraints.namespaces_of(term, namespace))
        return next((other.metadata.uid for other in others if constraints.names(term, namespace, other)), "")

    def _still_counts(self, pod: Pod) -> bool:
        until = counted_until(pod)
        self._leaving.pop(pod.metadata.uid, None)
        if until and until >= datetime.now(UTC):
            self._leaving[pod.metadata.uid] = until
        return until is None or pod.metadata.uid in self._leaving

    def _drop_places(self, fact: facts.Pod) -> None:
        self._nodes.ids.drop(fact.node)
        self._nodes.node_sets.drop(fact.node_set)
        self._nodes.allowances.drop(fact.allowance)

    def _count_children(self, owners: tuple, step: int, namespace: str) -> None:
        for owner in owners:
            if owner.kind == "Pod":
                self._children[owner.uid] += step
                if not self._children[owner.uid]:
                    del self._children[owner.uid]
                parent = self.by_uid.get(owner.uid)
                if (
                    step > 0
                    and parent
                    and not parent.owns_pods
                    and parent.pod.metadata.namespace == namespace
                ):
                    parent.owns_pods = True
                    self._read(parent.pod, parent)
