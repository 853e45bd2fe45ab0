"""Whether a pod preempts now, and which of kube-scheduler's victims need not go once others have shrunk."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import NamedTuple

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.pods import Entry
from scheduler.kube.rules import DisruptionBudget
from scheduler.placement.constraints import conflict, selects
from scheduler.pods import footprint

LOOK_SECONDS = 1.0
CHECKS_A_LOOK = 500


class Victims(NamedTuple):
    uids: list[str]  # the most important first
    violations: int  # of disruption budgets


class Postponed:
    """Pods that were told not to preempt. Once one may, kube-scheduler must be made to ask again."""

    def __init__(self, cluster: Cluster, have_retried: Callable[[], Awaitable[bool]]) -> None:
        self._cluster, self._have_retried = cluster, have_retried
        self._uids: dict[str, None] = {}  # which take turns

    def add(self, uid: str) -> None:
        self._uids[uid] = None

    def discard(self, uid: str) -> None:
        self._uids.pop(uid, None)

    async def run(self, is_working: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if is_working() and (taken := self._take_those_that_may()) and not await self._have_retried():
                self._uids |= dict.fromkeys(taken)

    def _take_those_that_may(self) -> list[str]:
        pods, policy, taken = self._cluster.pods, self._cluster.policy, []
        for uid in list(islice(self._uids, CHECKS_A_LOOK)):
            self.discard(uid)
            if (entry := pods.by_uid.get(uid)) and not entry.pod.spec.node_name:
                if policy.may_preempt(entry.fact.id):
                    taken.append(uid)
                else:
                    self.add(uid)
        return taken


def choose_victims(cluster: Cluster, entry: Entry, proposed: dict[str, Victims]) -> dict[str, Victims]:
    """By node; kube-scheduler then picks one. None at all if the pod is not to preempt just now."""
    if not cluster.policy.may_preempt(entry.fact.id):
        return {}
    # Heeded only once, since a pod can also drop off the list by being spared.
    last, entry.victims = entry.victims or {}, None
    if _has_evicted_unseen(cluster, last, proposed):
        return {}
    holders = cluster.pods.verdicts.volumes.holders(entry.pod)
    needed = {node: _needed(cluster, entry, node, its, holders) for node, its in proposed.items()}
    # Where shrinking should do and yet no node was planned, something else is in the pod's way.
    chosen = {node: victims if victims.uids else proposed[node] for node, victims in needed.items()}
    entry.victims = {node: victims.uids for node, victims in chosen.items()}
    return chosen


def _has_evicted_unseen(cluster: Cluster, last: dict[str, list[str]], proposed: dict[str, Victims]) -> bool:
    """Whether kube-scheduler no longer has one of the pod's last victims, and we still count it."""
    gone = (uid for node in last.keys() & proposed for uid in last[node] if uid not in proposed[node].uids)
    return any(uid in cluster.pods.by_uid for uid in gone)


def _needed(cluster: Cluster, entry: Entry, node: str, proposed: Victims, holders: set[str]) -> Victims:
    """As kube-scheduler does, it spares first the pods that a budget protects, then the higher priorities."""
    policy, number = cluster.policy, cluster.nodes.present.get(node)
    if number is None or (room := policy.describe_room(number)).cpu >= entry.fact.spec:
        return proposed  # none was chosen for its CPU

    def takes(pod: Entry) -> Counter[str]:
        cpu = policy.least_cpu(pod.fact.id)
        return Counter(dict(footprint.scarce(pod.pod.spec), cpu=cpu, memory=pod.fact.memory, pods=1))

    victims = [found for uid in proposed.uids if (found := cluster.pods.by_uid.get(uid))]
    wanted, free = takes(entry), Counter(cpu=room.cpu_at_floors, memory=room.memory, pods=room.slots)
    free.update(cluster.nodes.free_of_scarce(number))
    offered = set(free)
    for victim in victims:
        free.update(takes(victim))
    is_ruled_out = entry.verdict is not None and node in (entry.verdict.ruled_out or ())
    protected = _protected(victims, cluster.budgets.values())
    for victim in sorted(victims, key=lambda it: (it.fact.deleting, it not in protected, -it.fact.priority)):
        its = takes(victim)
        fits = all(
            free[name] - its[name] >= amount for name, amount in wanted.items() if amount and name in offered
        )
        if fits and not (
            is_ruled_out and (victim.pod.metadata.uid in holders or conflict(entry.pod, victim.pod))
        ):
            free.subtract(its)
            victims.remove(victim)
    uids = [victim.pod.metadata.uid for victim in victims]
    return Victims(uids, len(_protected(victims, cluster.budgets.values())))


def _protected(victims: list[Entry], budgets: Iterable[DisruptionBudget]) -> set[Entry]:
    """Those beyond what a budget allows."""
    protected = set()
    for budget in budgets:
        selector, status = budget.spec.selector, budget.status
        covered = [
            victim
            for victim in victims
            if victim.pod.metadata.namespace == budget.metadata.namespace
            and victim.pod.metadata.name not in status.disrupted_pods
            and selects(selector, victim.pod.metadata.labels)
        ]
        protected.update(covered[max(0, status.disruptions_allowed) :])
    return protected
