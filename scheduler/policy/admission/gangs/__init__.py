"""What a round of admission decides for a waiting gang, as one, before it counts any member in."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission import starvation
from scheduler.policy.admission.candidates import NO_ALLOWANCE, Candidate
from scheduler.policy.admission.fitting import holds
from scheduler.policy.admission.gangs.packing import pack, spread
from scheduler.policy.admission.gangs.rooms import Packing, View
from scheduler.policy.admission.queue import Obstacle
from scheduler.policy.admission.starvation import Drains, QuotaLine
from scheduler.policy.facts import NO_NODE, Allowed
from scheduler.policy.records import Table
from scheduler.policy.state import gangs
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Tables

_NO_GANGS = np.zeros(0, np.int64), np.zeros((0, 0, 0), np.int32)


def gather(ledger: Ledger, candidates: Table[Candidate]) -> tuple[np.ndarray, np.ndarray]:
    """The `members` and `allowances` of a `Packing`. Each member is told where its own are."""
    if not ledger.has_seen_gangs or not len(members := np.flatnonzero(candidates.view()["missing"])):
        return _NO_GANGS
    columns, nodes = candidates.view(), ledger.t.nodes.view()
    like = columns["like"][members]
    node_sets, node_set = np.unique(like["node_set"], return_inverse=True)
    choice = np.count_nonzero(ledger.t.node_sets[node_sets], axis=1)[node_set]
    cpu, memory = max(1, nodes["cpu"].sum()), max(1, nodes["memory"].sum())
    size = np.maximum(columns["share"][members] / cpu, like["memory"] / memory) / np.maximum(choice, 1)
    after_others = (like["joins"] > 0) * (2 - (like["leads"] > 0))
    claim = _claims(ledger.t, candidates, members)
    order = np.lexsort((like["created"], -size, -like["allowance"], -claim, after_others, like["job"]))
    members, job, wanted = members[order], like["job"][order], like["allowance"][order]
    columns["first_member"][members] = np.searchsorted(job, job)
    columns["end_member"][members] = np.searchsorted(job, job, side="right")
    used, row = np.unique(wanted, return_inverse=True)
    columns["allowance"][members] = np.where(wanted > 0, row, NO_ALLOWANCE)
    known = {at: ledger.allowances[one] for at, one in enumerate(used.tolist()) if one in ledger.allowances}
    allowances = np.zeros((len(used), max([Allowed.PARTS, *map(len, known.values())]), len(nodes)), np.int32)
    for at, rows in known.items():
        allowances[at, : len(rows), : rows.shape[1]] = rows
    return members, allowances


@kernel
def _claims(t: Tables, candidates: Table[Candidate], members: np.ndarray) -> np.ndarray:
    """1 for a member that has preempted, and 2 once its room is free, which no sibling could have."""
    claims = np.zeros(len(members), np.int64)
    for at in range(len(members)):
        it = candidates[members[at]]
        if it.like.nominated != NO_NODE:
            claims[at] = 1 + holds(t.nodes[it.like.nominated], it.share, it.like.memory)
    return claims


@inner
def survey(p: Packing, now: float) -> None:
    """Give all members of each gang one wait, one need of quota, and what holds it up whatever the room."""
    first, p.attempt[0].now = 0, now
    while first < len(p.members):
        it = p.candidates[p.members[first]]
        gang, obstacle, needs, left = p.t.jobs[it.like.job].gang, _obstacle(p, it, now), 0, it.missing
        for at in range(it.end_member - 1, first - 1, -1):
            member = p.candidates[p.members[at]]
            needs += min(left, member.pods) * member.like.request
            left = max(0, left - member.pods)
            gang.passed_at = min(gang.passed_at, member.passed_at)
            is_half_bound = member.is_urgent and gang.placed > 0 and not p.t.jobs[it.like.job].in_flight
            if is_half_bound and member.patience < np.inf:  # so that nodes are drained for it at once
                gang.passed_at = min(gang.passed_at, now - member.patience - tuning.WAKE_SLACK_SECONDS)
        if obstacle == Obstacle.SHORT or obstacle == Obstacle.TOO_LARGE:
            gang.passed_at, gang.preempts_until = np.inf, 0.0
        for at in range(first, it.end_member):
            member = p.candidates[p.members[at]]
            member.passed_at, member.needs = gang.passed_at, needs
            if obstacle != Obstacle.NONE:
                member.obstacle = obstacle
        first = it.end_member


@inner
def _obstacle(p: Packing, it: Candidate, now: float) -> Obstacle:
    job, available = p.t.jobs[it.like.job], 0
    gang = job.gang
    if gangs.is_short(gang):
        return Obstacle.SHORT
    if job.vetting > 0:
        return Obstacle.VETTING
    if pack(p, it, View.EMPTY, 0.0) < it.missing:
        return Obstacle.TOO_LARGE
    if 0 < gang.preempts_until <= now:
        gangs.note_failure(gang, now)
    for at in range(it.first_member, it.end_member):
        member = p.candidates[p.members[at]]
        available += member.pods * (now >= member.like.not_before)
    return Obstacle.BACKOFF if available < it.missing or now < gang.retry_at else Obstacle.NONE


@inner
def find_room(p: Packing, it: Candidate, quota: int) -> Obstacle:
    """What holds the gang up, if anything. With NONE it is placed whole, and with ROOM in part.

    ROOM is for a gang that preempts. kube-scheduler does that for one pod at a time, and only if it sees no
    room. So the members that fit take theirs, and wait unbound for the others.
    """
    p.attempt[0].quota = quota
    if pack(p, it, View.NOW, 0.0) == it.missing:
        if not spread(p, it):
            pack(p, it, View.NOW, 0.0)
        return Obstacle.NONE
    if p.attempt[0].awaits_turn:
        return Obstacle.TURN
    priority, preempts = it.like.priority, True
    for at in range(it.first_member, it.end_member):
        member = p.candidates[p.members[at]]
        priority, preempts = min(priority, member.like.priority), preempts and member.preempts
    if not preempts or pack(p, it, View.PREEMPTED, float(priority)) < it.missing:
        p.t.jobs[it.like.job].gang.preempts_until = 0.0
        return Obstacle.GANG_ROOM
    pack(p, it, View.NOW, 0.0)
    return Obstacle.ROOM


@kernel
def drain(p: Packing, drains: Drains, line: QuotaLine, it: Candidate) -> bool:
    """Keep the emptiest nodes that will hold an overdue gang. Returns whether any are kept.

    That may be most of the cluster. So a pod that has outlasted one drain is not waited for again.
    """
    if drains.nodes_left <= 0 or not starvation.is_time_to_drain(drains, it):
        return False
    fill, largest = np.empty(len(p.order)), p.candidates[p.members[it.first_member]]
    for i in range(len(fill)):
        node = p.t.nodes[i]
        fill[i] = max(node.floors / max(node.cpu, 1), node.used_memory / max(node.memory, 1))
        if largest.allowance != NO_ALLOWANCE:
            now, when_empty = p.allowances[largest.allowance, 0, i], p.allowances[largest.allowance, 1, i]
            fill[i] = max(fill[i], 1 - now / max(when_empty, 1))
    by_fill = np.argsort(fill)
    for i in range(len(fill)):
        p.order[i] = by_fill[i]
    placed = pack(p, it, View.DRAINED, starvation.last_drain_began(drains, it))
    for i in range(len(fill)):
        p.order[i] = i  # for the next gang
    if placed < it.missing:
        return False
    for at in range(p.attempt[0].batches):
        node = p.t.nodes[p.batches[at].node]
        drains.nodes_left -= not node.is_draining
        node.is_draining = True
    line.kept, drains.has_begun = max(line.kept, it.needs), True
    return True
