"""The bound on waiting: a pod that is passed over for too long goes first, and then has room drained."""

import math

import numpy as np

from allocator.compiled import inner
from scheduler.policy import tuning
from scheduler.policy.admission.candidates import NEVER_STUCK, Candidate
from scheduler.policy.admission.queue import Obstacle
from scheduler.policy.facts import NO_NODE
from scheduler.policy.state.rows import Tables


class Drains:
    """What one round has kept for overdue pods."""

    now: float
    nodes_left: int
    tries_left: int
    repeats: int  # further tries that chose a node already draining
    has_begun: bool


class QuotaLine:
    """The pods that wait for one namespace's quota, in one round."""

    first: int  # 1 + the candidate that is first in line, or 0
    kept: int  # for an overdue pod


@inner
def note_waiting(drains: Drains, it: Candidate, since: float) -> None:
    it.starved_since = since if drains.now - since >= it.patience else np.inf


@inner
def drain_node(t: Tables, drains: Drains, line: QuotaLine, it: Candidate) -> bool:
    """An overdue pod at the front has found no room. Returns whether one more node is kept for it."""
    drains.tries_left -= 1
    it.blocks_overdue = drains.tries_left <= 0
    may_drain = drains.nodes_left > 0 and drains.repeats <= tuning.MOST_BLOCKER_CLASSES
    node = _nearest_to_holding(t, it) if may_drain and is_time_to_drain(drains, it) else NO_NODE
    if node == NO_NODE:
        return False
    line.kept = max(line.kept, it.needs)
    if t.nodes[node].is_draining:
        drains.repeats += it.blocks_overdue
        return False
    t.nodes[node].is_draining = drains.has_begun = True
    drains.nodes_left -= 1
    return True


@inner
def wait_for_quota(t: Tables, drains: Drains, line: QuotaLine, it: Candidate, index: int) -> None:
    """The first in line that the quota can ever hold may be passed over, and then have the quota drained."""
    namespace = t.namespaces[it.like.namespace]
    if it.obstacle != Obstacle.QUOTA or line.first or namespace.long_running + it.needs > namespace.quota:
        return
    line.first = index + 1
    may_run = it.is_overdue and not it.like.unvetted and _nearest_to_holding(t, it) != NO_NODE
    if may_run and is_time_to_drain(drains, it):
        line.kept, drains.has_begun = max(line.kept, it.needs), True


@inner
def next_change(drains: Drains, it: Candidate, is_first_for_quota: bool) -> float:
    """Time alone makes room only for a pod that becomes overdue, or where a drain ends or moves."""
    periods = 1.0
    if it.is_overdue:
        waits_for_drain = drains.has_begun and (it.stuck_at != NEVER_STUCK or is_first_for_quota)
        periods = 2.0 ** (_doublings(drains, it) + 1) if waits_for_drain else np.inf
    return it.passed_at + it.patience * periods + tuning.WAKE_SLACK_SECONDS


@inner
def is_time_to_drain(drains: Drains, it: Candidate) -> bool:
    """Drains grow in length, with pauses between, as the pods in the way may run for days."""
    return _doublings(drains, it) % 2 == 0


@inner
def last_drain_began(drains: Drains, it: Candidate) -> float:
    doublings = _doublings(drains, it)
    return it.passed_at + it.patience * 2.0 ** (doublings - 2) if doublings >= 2 else -np.inf


@inner
def _doublings(drains: Drains, it: Candidate) -> int:
    """How often the wait has doubled since the pod became overdue."""
    return int(math.log2((drains.now - it.passed_at) / it.patience))


@inner
def _nearest_to_holding(t: Tables, it: Candidate) -> int:
    """Of the nodes that will hold the pod once their batch pods end."""
    best, least, memory = NO_NODE, np.inf, it.like.memory
    for i in range(len(t.nodes)):
        node = t.nodes[i]
        if (
            t.node_sets[it.like.node_set, i]
            and node.is_known
            and node.long_running_cpu + it.share <= node.cpu
            and node.long_running_memory + memory <= node.memory
            and node.long_running_pods < node.slots
        ):
            fill = max(
                (node.floors + it.share) / max(node.cpu, 1), (node.used_memory + memory) / max(node.memory, 1)
            )
            if fill < least:
                best, least = i, fill
    return best
