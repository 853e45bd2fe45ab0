"""Our copy of the pods that have not ended, each with the fact that the policy knows it by."""

import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable

import msgspec

from allocator.curves import measured
from allocator.errors import UserError
from scheduler.cluster.namespaces import Namespaces
from scheduler.cluster.nodes import Nodes
from scheduler.config import PodRules
from scheduler.kube.records import Pod
from scheduler.pods import footprint
from scheduler.pods.fact import NO_CURVE, Numbers, fact_of
from scheduler.pods.opt_in import Membership, OptIn, opt_in
from scheduler.pods.original import Seal
from scheduler.pods.reading import Reading, read_pod, slim
from scheduler.pods.sizing import fixed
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
        rules: PodRules,
        seal: Seal,
        clock: Clock,
    ) -> None:
        self._nodes, self._namespaces, self._clock = nodes, namespaces, clock
        self._membership, self._rules, self._seal = membership, rules, seal
        self.by_uid: dict[str, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self.by_name: dict[str, dict[str, Entry]] = {}  # by namespace first
        self.managed: Counter[int] = Counter()  # opted-in pods, by namespace id
        # Called with an opted-in pod as it is now, and with its last fact and reading.
        self.on_change: Callable[[Entry, facts.Pod | None, Reading | None], None] = lambda *_: None
        # What the policy has not heard yet.
        self.untold: dict[int, facts.Pod] = {}
        self.gone: list[int] = []
        self._ids = itertools.count()
        self._children: Counter[str] = Counter()  # by the UID of the pod that owns them
        self._curves: dict[int, float] = {}  # the measured curves held, by pod id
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
        for entry in self.by_name.get(namespace, {}).values():
            if entry.reading and concerned(entry.pod):
                self._read(entry.pod, entry)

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
        self.untold.pop(fact.id, None)
        self.gone.append(fact.id)
        self.managed[fact.namespace] -= fact.managed
        if fact.node == facts.NO_NODE:
            self._ended.append(uid)
        else:
            self._nodes.count_devices(fact.node, entry.pod.spec, -1)
        self._drop_places(fact)
        self._namespaces.ids.drop(fact.namespace)
        self._count_children(metadata.owner_references, -1, metadata.namespace)
        if fact.id in self._curves:
            measured.release(self._curves.pop(fact.id))

    def has_ended(self, uid: str) -> bool:
        """Whether the pod was lately deleted while it waited."""
        return uid in self._ended

    def close(self) -> None:
        while self._curves:
            measured.release(self._curves.popitem()[1])

    def _read(self, pod: Pod, entry: Entry | None) -> None:
        metadata, spec, nodes = pod.metadata, pod.spec, self._nodes
        last, before = (entry.fact, entry.reading) if entry else (None, None)
        opted = opt_in(self._membership, spec.scheduler_name, metadata.namespace)
        managed = opted is not OptIn.OUT
        ids = Numbers(
            last.id if last else next(self._ids),
            nodes.ids.hold(spec.node_name) if spec.node_name else facts.NO_NODE,
            last.namespace if last else self._namespaces.hold(metadata.namespace),
            facts.ANYWHERE if spec.node_name else nodes.hold_placement(spec, managed),
        )
        owns_pods = (entry is not None and entry.owns_pods) or metadata.uid in self._children
        created = entry.created if entry else self._clock.creation(metadata.creation_timestamp)
        standing = footprint.standing(pod)
        reading, curve = None, NO_CURVE
        if managed:
            reading, curve = self._read_managed(pod, ids.pod, standing.spec, opted, owns_pods, before)
        fact = self.untold[ids.pod] = fact_of(
            pod, standing, reading, ids=ids, curve=curve, created=created, owns_pods=owns_pods
        )
        if spec.node_name and (last is None or last.node == facts.NO_NODE):
            nodes.count_devices(fact.node, spec, 1)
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
        if owners != metadata.owner_references:
            self._count_children(owners, -1, metadata.namespace)
            self._count_children(metadata.owner_references, 1, metadata.namespace)
        if managed:
            self.on_change(entry, last, before)

    def _read_managed(
        self, pod: Pod, number: int, spec: int, opted: OptIn, owns_pods: bool, before: Reading | None
    ) -> tuple[Reading, tuple[int, float]]:
        known = before.original if before else None
        tenancy = self._namespaces.tenancy(pod.metadata.namespace)
        context = (spec, tenancy, opted, owns_pods, known, self._seal, self._rules)
        try:
            reading = read_pod(pod, *context)
        except Exception as error:  # our bug; but one pod must not end scheduling for all, at every restart
            log.exception(
                "could not read a pod", extra={"pod": f"{pod.metadata.namespace}/{pod.metadata.name}"}
            )
            reading = Reading(fixed(spec), original=known, fixed_because=f"cpushare failed on it: {error!r}")
        terms, sizing = reading.terms, reading.sizing
        curve, held = (terms.curve, terms.shape), self._curves.pop(number, None)
        if terms.points and sizing.parts:
            try:
                curve = measured.intern(terms.points, sizing.request - sizing.rigid)
                self._curves[number] = curve[1]
            except UserError as error:
                reading = read_pod(pod, *context, error=f"{names.POINTS} cannot be used: {error}")
        if terms.points and number not in self._curves:
            curve = NO_CURVE
        if held is not None:
            measured.release(held)
        return reading, curve

    def _drop_places(self, fact: facts.Pod) -> None:
        self._nodes.ids.drop(fact.node)
        self._nodes.placements.drop(fact.node_set)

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
