"""Our copy of the cluster. It turns objects into facts and hands them to the policy in batches."""

import itertools
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from allocator.curves import measured
from allocator.errors import UserError
from scheduler.cluster.ids import Ids
from scheduler.cluster.nodes import NodeMirror
from scheduler.config import Config
from scheduler.kube import Changes
from scheduler.kube.records import Autoscaler, LimitRange, Object, Pod, ResourceQuota
from scheduler.pods import footprint
from scheduler.pods.fixed_load import SPARK_ROLE, controller_of
from scheduler.pods.original import Seal
from scheduler.pods.reading import Reading, Tenancy, read_pod, slim
from scheduler.pods.sizing import fixed
from scheduler.policy import Policy, facts
from scheduler.support import names
from scheduler.support.clock import Clock

log = logging.getLogger(__name__)

FLUSH_AT = 128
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


class Mirror:
    def __init__(
        self, policy: Policy, config: Config, seal: Seal, clock: Clock, scheduler: str | None
    ) -> None:
        """Pods opt in by naming `scheduler`. With None, all count as opted in."""
        self.policy, self.config, self.seal, self.clock = policy, config, seal, clock
        self._scheduler = scheduler
        self.nodes = NodeMirror(policy, config.node_pool.labels)
        self.namespaces: Ids[str] = Ids()
        self.by_uid: dict[str, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self.by_name: dict[str, dict[str, Entry]] = {}  # by namespace first
        self.managed: Counter[int] = Counter()  # opted-in pods, by namespace id
        # Called with an opted-in pod as it is now, and with its last fact and reading.
        self.on_change: Callable[[Entry, facts.Pod | None, Reading | None], None] = lambda *_: None
        self._pod_ids = itertools.count()
        self._tenancies: dict[str, Tenancy] = {}
        self._rules: dict[str, tuple[str, str, str]] = {}  # by UID: namespace, field of Tenancy, key
        self._children: Counter[str] = Counter()  # by the UID of the pod that owns them
        self._curves: dict[int, float] = {}  # the measured curves held, by pod id
        self._facts: dict[int, facts.Pod] = {}
        self._gone: list[int] = []
        self._ended: deque[str] = deque(maxlen=RECENT)

    def apply_pods(self, changes: Changes[Pod]) -> bool:
        for uid in changes.deleted:
            self._forget(uid)
        for pod in changes.updated:
            self.observe(pod)
        if len(self._facts) + len(self._gone) >= FLUSH_AT:
            self.flush()
        return bool(changes.deleted or changes.updated)

    def refresh(self, pod: Pod) -> None:
        """Take in a reply. Only the watch adds pods, or a deleted one could return."""
        if pod.metadata.uid in self.by_uid:
            self.observe(pod)

    def has_ended(self, uid: str) -> bool:
        """Whether the pod was lately deleted while it waited."""
        return uid in self._ended

    def observe(self, pod: Pod) -> None:
        entry = self.by_uid.get(pod.metadata.uid)
        if pod.ended:
            self._forget(pod.metadata.uid)
        elif entry is None or int(pod.metadata.resource_version) > entry.fact.version:
            self._read(slim(pod), entry)

    def apply_rules(self, changes: Changes[Any]) -> bool:
        """Take in LimitRanges, ResourceQuotas or pod autoscalers."""
        touched: defaultdict[str, Tenancy] = defaultdict(Tenancy)  # the rules that came or went

        def note(namespace: str, field: str, rule: object) -> None:
            if rule is not None:
                noted = getattr(touched[namespace], field)
                noted[str(len(noted))] = rule

        for uid in changes.deleted:
            if found := self._rules.pop(uid, None):
                namespace, field, key = found
                if found not in self._rules.values():  # else a new object has taken the name
                    note(namespace, field, getattr(self._tenancies[namespace], field).pop(key))
        for item in changes.updated:
            namespace = item.metadata.namespace
            field, key, rule = _rule_of(item)
            self._rules[item.metadata.uid] = (namespace, field, key)
            rules = getattr(self._tenancy(namespace), field)
            if rules.get(key) != rule:
                note(namespace, field, rules.get(key))
                note(namespace, field, rule)
                rules[key] = rule
        for namespace, changed in touched.items():
            self._tell_namespace(namespace, self.policy)
            for entry in self.by_name.get(namespace, {}).values():
                if entry.fact.managed and changed.bears_on(entry.pod):
                    self._read(entry.pod, entry)
            self._tidy(namespace)
        return bool(touched)

    def flush(self) -> None:
        """Tell the policy all that it has not heard. Call this before asking it anything."""
        self.nodes.flush()
        if self._facts:
            rows, self._facts = self._facts.values(), {}
            self.policy.observe_pods(facts.as_facts(rows), self.clock.now())
        if self._gone:
            gone, self._gone = self._gone, []
            self.policy.forget_pods(np.array(gone), self.clock.now())
        self.nodes.sweep()
        for namespace in self.namespaces.sweep():
            self.by_name.pop(namespace, None)
            self._tidy(namespace)

    def _read(self, pod: Pod, entry: Entry | None) -> None:
        metadata, spec = pod.metadata, pod.spec
        last = entry.fact if entry else None
        number = last.id if last else next(self._pod_ids)
        managed = self._scheduler in (None, spec.scheduler_name)
        namespace = last.namespace if last else self._hold_namespace(metadata.namespace)
        owns_pods = (entry is not None and entry.owns_pods) or metadata.uid in self._children
        standing = footprint.standing(pod)
        before = entry.reading if entry else None
        reading, sizing, job, weight, curve = None, fixed(standing.spec), 0, 1.0, (0, 0.05)
        if managed:
            reading, curve = self._read_managed(pod, number, standing.spec, owns_pods, before)
            sizing, job, weight = reading.sizing, _job_of(pod, owns_pods), reading.terms.weight
        created = entry.created if entry else self.clock.creation(metadata.creation_timestamp)
        gated = any(gate.name == names.GATE for gate in spec.scheduling_gates)
        verdict = pod.condition("PodScheduled")
        fact = facts.Pod(
            number,
            int(metadata.resource_version),
            sizing.request,
            sizing.floor,
            sizing.ceiling,
            standing.spec,
            standing.held,
            standing.actual,
            self.nodes.ids.hold(spec.node_name) if spec.node_name else facts.NO_NODE,
            managed,
            sizing.rigid,
            footprint.memory(pod),
            namespace,
            job,
            weight,
            *curve,
            spec.priority,
            facts.ANYWHERE if spec.node_name else self.nodes.hold_placement(spec, managed),
            float(math.floor(created)),  # so that the queue can treat a job's pods of one second as one
            gated,
            len(spec.scheduling_gates) > gated or metadata.deletion_timestamp is not None,
            not spec.node_name and verdict is not None and verdict.reason == "Unschedulable",
            standing.kubelet,
            spec.restart_policy == "Always",
        )
        self._facts[number] = fact
        if spec.node_name and (last is None or last.node == facts.NO_NODE):
            self.nodes.count_devices(fact.node, spec, 1)
        owners = entry.pod.metadata.owner_references if entry else ()
        if entry:
            self._drop_places(entry.fact)
            entry.pod, entry.fact, entry.reading, entry.owns_pods = pod, fact, reading, owns_pods
        else:
            entry = self.by_uid[metadata.uid] = self.by_id[number] = Entry(
                pod, fact, created, reading, owns_pods
            )
            self.by_name[metadata.namespace][metadata.name] = entry
            self.managed[namespace] += managed
        if owners != metadata.owner_references:
            self._count_children(owners, -1, metadata.namespace)
            self._count_children(metadata.owner_references, 1, metadata.namespace)
        if managed:
            self.on_change(entry, last, before)

    def _read_managed(
        self, pod: Pod, number: int, spec: int, owns_pods: bool, before: Reading | None
    ) -> tuple[Reading, tuple[int, float]]:
        known = before.original if before else None
        context = (spec, self._tenancy(pod.metadata.namespace), owns_pods, known, self.seal, self.config.pods)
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
            curve = (0, 0.05)
        if held is not None:
            measured.release(held)
        return reading, curve

    def _forget(self, uid: str) -> None:
        entry = self.by_uid.pop(uid, None)
        if entry is None:
            return
        fact, metadata = entry.fact, entry.pod.metadata
        del self.by_id[fact.id]
        if self.by_name[metadata.namespace].get(metadata.name) is entry:
            del self.by_name[metadata.namespace][metadata.name]
        self._facts.pop(fact.id, None)
        self._gone.append(fact.id)
        if fact.node == facts.NO_NODE:
            self._ended.append(uid)
        self.managed[fact.namespace] -= fact.managed
        if fact.node != facts.NO_NODE:
            self.nodes.count_devices(fact.node, entry.pod.spec, -1)
        self._drop_places(fact)
        self.namespaces.drop(fact.namespace)
        self._count_children(metadata.owner_references, -1, metadata.namespace)
        if fact.id in self._curves:
            measured.release(self._curves.pop(fact.id))

    def retell(self, policy: Policy) -> None:
        """Tell another policy of the nodes and namespaces."""
        self.nodes.retell(policy)
        for namespace in self.namespaces.of:
            self._tell_namespace(namespace, policy)

    def close(self) -> None:
        while self._curves:
            measured.release(self._curves.popitem()[1])

    def _drop_places(self, fact: facts.Pod) -> None:
        self.nodes.ids.drop(fact.node)
        self.nodes.placements.drop(fact.placement)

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

    def _hold_namespace(self, namespace: str) -> int:
        number = self.namespaces.hold(namespace)
        if namespace not in self.by_name:
            self.by_name[namespace] = {}
            self._tell_namespace(namespace, self.policy)
        return number

    def _tell_namespace(self, namespace: str, policy: Policy) -> None:
        if namespace in self.namespaces.of:
            weight = self.config.namespaces.weights.get(namespace, 1.0)
            policy.observe_namespace(self.namespaces.of[namespace], weight, self._tenancy(namespace).quota)

    def _tenancy(self, namespace: str) -> Tenancy:
        if namespace not in self._tenancies:
            self._tenancies[namespace] = Tenancy(self.config.namespaces.allows(namespace))
        return self._tenancies[namespace]

    def _tidy(self, namespace: str) -> None:
        tenancy = self._tenancies.get(namespace)
        if tenancy and namespace not in self.by_name and tenancy == Tenancy(tenancy.allowed):
            del self._tenancies[namespace]


def _rule_of(item: Object) -> tuple[str, str, object]:
    name = item.metadata.name
    if isinstance(item, LimitRange):
        return "limit_ranges", name, item.spec.limits or ()
    if isinstance(item, ResourceQuota):
        return "quotas", name, item.spec
    assert isinstance(item, Autoscaler)
    target = item.spec.scale_target_ref or item.spec.target_ref
    return "autoscaled", item.metadata.uid, (target.kind, target.name) if target else ("", "")


def _job_of(pod: Pod, owns_pods: bool) -> int:
    metadata, owner = pod.metadata, controller_of(pod)
    if name := metadata.annotations.get(names.JOB):
        return hash((metadata.namespace, names.JOB, name))
    leads = owns_pods or metadata.labels.get(SPARK_ROLE) == "driver"  # it joins the job of its own pods
    return hash((metadata.namespace, owner.uid if owner and not leads else metadata.uid))
