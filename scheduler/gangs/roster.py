"""Our copy of the gangs: their sizes, and the members that count though the policy does not hold them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from msgspec import field

from scheduler.config import PodRules
from scheduler.gangs.membership import POD_GROUP, Claim, claim_of
from scheduler.kube import Changes
from scheduler.kube.records import Object, Pod, PodTerm, Record
from scheduler.placement.constraints import names
from scheduler.pods.fact import job_of
from scheduler.policy import Policy
from scheduler.policy.facts import UNKNOWN_SIZE
from scheduler.producers import producer_of

_BARE = ""  # the owner of a pod that has none
MOST_TERMS = 62  # of one gang, a bit each. kube-scheduler alone sees to any further ones


class _PodGroupSpec(Record, frozen=True):
    min_member: int = 0


class PodGroup(Object, frozen=True):
    spec: _PodGroupSpec = field(default_factory=_PodGroupSpec)


class Member(NamedTuple):
    job: int
    size: int
    owner: str
    waits: bool = False  # for the others, in our queue
    runs_elsewhere: bool = False  # it does not, and has a node
    has_pod_group: bool = False  # which says its size
    unbound: Pod | None = None


class Ties(NamedTuple):
    """See the facts of the same names."""

    leads: int
    joins: int
    topology_key: str
    to_reread: list[str]  # members that a term is news to


class _Gang:
    def __init__(self) -> None:
        self.live: dict[str, Member] = {}  # by UID
        self.owners: Counter[str] = Counter()  # of those, as are the next three
        self.bound = self.running_elsewhere = 0
        self.seen_twice: set[str] = set()  # they have succeeded, which only one watch has shown yet
        self.succeeded: Counter[str] = Counter()  # by owner
        self.deleted: Counter[str] = Counter()  # of those; they count for as long as any member lives
        self.awaited: dict[PodTerm, bool] = {}  # whether a term names an unbound member; a cache
        self.bits: dict[PodTerm, int] = {}  # of its members' affinity terms
        self.met_by: dict[PodTerm, str] = {}  # the UID of a bound pod, while which the term ties nobody

    def count(self, member: Member, sign: int) -> None:
        self.owners[member.owner] += sign
        self.running_elsewhere += sign * member.runs_elsewhere
        self.bound += sign * (member.unbound is None)
        if pod := member.unbound:
            for term in [term for term in self.awaited if names(term, pod.metadata.namespace, pod)]:
                del self.awaited[term]
        if not self.owners[member.owner]:
            del self.owners[member.owner]

    def tied_by(self, term: PodTerm, own: str) -> Iterator[str]:
        for uid, member in self.live.items():
            pod = member.unbound
            if pod and (names(term, own, pod) or term in pod.spec.affinity.pod_affinity.required):
                yield uid

    def elsewhere(self) -> int:
        """Other owners' pods may be an earlier run under the same name, such as a CronJob's.

        They are taken to be, if they make a whole gang or if the present owners have started nothing.
        """
        size = next(reversed(self.live.values())).size if self.live else 0
        past = sum(count for owner, count in self.succeeded.items() if owner not in self.owners)
        has_started = self.bound > 0 or past < self.succeeded.total()
        is_earlier_run = (past >= size or not has_started) and _BARE not in self.owners
        return self.running_elsewhere + self.succeeded.total() - len(self.seen_twice) - past * is_earlier_run


class Roster:
    def __init__(self, rules: PodRules) -> None:
        self._rules = rules
        self._gangs: defaultdict[int, _Gang] = defaultdict(_Gang)  # by job
        self._live: dict[str, Member] = {}  # by UID, as is the next
        self._succeeded: dict[str, Member] = {}
        self._untold: set[int] = set()
        self._pod_groups: dict[int, tuple[str, int]] = {}  # UID and size, by job
        self._pod_group_jobs: dict[str, int] = {}  # by UID
        self._unserved: set[str] = set()  # pods that named a PodGroup in a cluster without that kind
        self.has_members, self.lacks_pod_group = asyncio.Event(), asyncio.Event()

    def read(self, pod: Pod, owns_pods: bool, is_ours: bool) -> Member | None:
        """The pod as a member, if it is to wait for its gang."""
        metadata, claim = pod.metadata, claim_of(pod.metadata)
        if claim is None and metadata.uid not in self._live:
            return None
        member = None
        if claim:
            job, size = self._job_of(pod, claim, owns_pods), claim.size
            if size is None and job in self._pod_groups:
                size = self._pod_groups[job][1]
            elif size is None and is_ours and metadata.uid not in self._unserved:
                size = UNKNOWN_SIZE
                self.lacks_pod_group.set()
            # A Spark driver has yet to create the executors.
            waits = is_ours and (size or 1) > 1 and metadata.labels.get("spark-role") != "driver"
            runs = bool(pod.spec.node_name) and metadata.deletion_timestamp is None
            member = Member(job, size or 1, _owner_of(pod), waits, runs and not waits, claim.size is None)
            member = member if pod.spec.node_name else member._replace(unbound=pod)
            if waits:
                self.has_members.set()
        self._replace(metadata.uid, member)
        return member if member and member.waits else None

    def forget(self, uid: str) -> None:
        if uid in self._live:
            self._gangs[self._live[uid].job].seen_twice.discard(uid)
            self._replace(uid, None)
            self._unserved.discard(uid)

    def awaits_a_sibling(self, pod: Pod, member: Member) -> bool:
        """Whether its required affinity is to a member that has no node yet, and not to its own like."""
        gang, own = self._gangs[member.job], pod.metadata.namespace
        terms = [term for term in pod.spec.affinity.pod_affinity.required if not names(term, own, pod)]
        for term in set(terms) - gang.awaited.keys():
            others = (other.unbound for other in gang.live.values())
            gang.awaited[term] = any(other and names(term, own, other) for other in others)
        return any(gang.awaited[term] for term in terms)

    def ties_of(
        self, pod: Pod, member: Member, meets: Callable[[PodTerm], str], pods: Container[str]
    ) -> Ties:
        """Which members must share a domain, because only a member can meet their required affinity.

        `meets` gives the UID of a bound pod that a term is about, if any, and `pods` has the UIDs of all.
        """
        gang, own = self._gangs[member.job], pod.metadata.namespace
        terms = pod.spec.affinity.pod_affinity.required
        to_reread: dict[str, None] = {}  # an ordered set
        for term in terms:
            is_new = term not in gang.bits and len(gang.bits) < MOST_TERMS
            if is_new or (term in gang.met_by and gang.met_by[term] not in pods):
                gang.bits.setdefault(term, 1 << len(gang.bits))
                gang.met_by[term] = meets(term)
                if not gang.met_by[term]:
                    del gang.met_by[term]
                    to_reread |= dict.fromkeys(gang.tied_by(term, own))
        to_reread.pop(pod.metadata.uid, None)
        unmet = {term: bit for term, bit in gang.bits.items() if term not in gang.met_by}
        led = [term for term in unmet if names(term, own, pod)]
        joined = [term for term in terms if term in unmet][:1]
        # A leader's node must be in some domain too.
        key = next((term.topology_key for term in joined + led), "")
        return Ties(sum(map(unmet.__getitem__, led)), sum(map(unmet.__getitem__, joined)), key, [*to_reread])

    def apply_succeeded(self, changes: Changes[Pod]) -> bool:
        for uid in self._succeeded.keys() & changes.deleted:
            member = self._succeeded.pop(uid)
            self._gangs[member.job].deleted[member.owner] += 1
            self._tidy(member.job)
        for pod in changes.updated:
            if pod.metadata.uid not in self._succeeded and (claim := claim_of(pod.metadata)):
                member = Member(self._job_of(pod, claim, False), 0, _owner_of(pod))
                self._succeeded[pod.metadata.uid] = member
                gang = self._gangs[member.job]
                gang.succeeded[member.owner] += 1
                gang.seen_twice |= gang.live.keys() & {pod.metadata.uid}
                self._untold.add(member.job)
        return bool(self._untold)

    def apply_pod_groups(self, changes: Changes[PodGroup]) -> Iterator[str]:
        """Yields the pods that must be read again."""
        changed = set()
        for uid in self._pod_group_jobs.keys() & changes.deleted:
            job = self._pod_group_jobs.pop(uid)
            if self._pod_groups.get(job, ("", 0))[0] == uid:  # else a LIST has already shown its successor
                del self._pod_groups[job]
                changed.add(job)
        for group in changes.updated:
            metadata, known = group.metadata, (group.metadata.uid, group.spec.min_member)
            job = self._pod_group_jobs[metadata.uid] = hash((POD_GROUP, metadata.namespace, metadata.name))
            if self._pod_groups.get(job) != known:
                self._pod_groups[job] = known
                changed.add(job)
        return (uid for job in changed & self._gangs.keys() for uid in self._gangs[job].live)

    def naming_pod_groups(self) -> set[str]:
        return {uid for uid, member in self._live.items() if member.has_pod_group} - self._unserved

    def note_unserved(self, uids: set[str]) -> None:
        """The cluster had no such kind as PodGroup after these pods came. So their label means nothing."""
        self._unserved |= uids & self._live.keys()

    def flush(self, policy: Policy) -> None:
        """Call it after the policy has heard of the pods."""
        while self._untold:
            if (job := self._untold.pop()) in self._gangs and self._gangs[job].live:
                policy.observe_gang(job, self._gangs[job].elsewhere())

    def retell(self, policy: Policy) -> None:
        for job, gang in self._gangs.items():
            policy.observe_gang(job, gang.elsewhere())

    def _job_of(self, pod: Pod, claim: Claim, owns_pods: bool) -> int:
        if claim.group:
            return hash(claim.group)
        producer = producer_of(pod.metadata.labels, self._rules.producers)
        return hash((pod.metadata.namespace, *job_of(pod, owns_pods, producer)))

    def _replace(self, uid: str, member: Member | None) -> None:
        if last := self._live.pop(uid, None):
            self._gangs[last.job].count(self._gangs[last.job].live.pop(uid), -1)
        if member:
            self._live[uid] = self._gangs[member.job].live[uid] = member
            self._gangs[member.job].count(member, 1)
            self._untold.add(member.job)
        if last:
            self._tidy(last.job)

    def _tidy(self, job: int) -> None:
        gang = self._gangs[job]
        self._untold.add(job)
        if not gang.live:
            gang.succeeded, gang.deleted = gang.succeeded - gang.deleted, Counter()
            if not gang.succeeded:
                del self._gangs[job]


def _owner_of(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else _BARE
