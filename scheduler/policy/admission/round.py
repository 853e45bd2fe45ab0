"""One round of admission: find room for the pod or the gang at the front, and count it in scratch totals.

Room only shrinks within a round, so a candidate that has found none is not looked at again.
"""

from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission import gangs, starvation
from scheduler.policy.admission import ranking as ranks
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.admission.fitting import best_node, has_no_more_choice, rule_out
from scheduler.policy.admission.gangs.rooms import Attempt, Batch, Packing, Room
from scheduler.policy.admission.queue import Obstacle, PodClass
from scheduler.policy.admission.ranking import NOBODY, Ranking
from scheduler.policy.admission.starvation import Drains, QuotaLine
from scheduler.policy.facts import NO_NODE
from scheduler.policy.records import Table, dtype_of
from scheduler.policy.state.gangs import awaits_acceptance, note_admission, note_preemption
from scheduler.policy.state.rows import NamespaceRow, NodeRow, Tables


class Admitted:
    pod_class: int
    node: int
    share: int
    rank: float


class Progress:
    cpu: int  # the cluster's, as are the next two
    memory: int
    slots: int
    admitted: int
    vetting: int  # how many more pods may be
    blockers: int
    wasted: int  # nodes scanned in vain
    hopeful: int  # the candidates before it cannot be admitted
    room_shrank: bool  # since that was last brought up to date
    wake: float
    drains: Drains


class Round(NamedTuple):
    t: Tables  # with scratch copies of the nodes and namespaces
    candidates: Table[Candidate]
    advice: np.ndarray
    admitted: Table[Admitted]
    lines: Table[QuotaLine]  # by namespace
    progress: Table[Progress]  # one row


TOO_SHALLOW = -1
_LINE, _PROGRESS = dtype_of(QuotaLine), dtype_of(Progress)
_ROOM, _BATCH, _ATTEMPT = dtype_of(Room), dtype_of(Batch), dtype_of(Attempt)


@kernel
def choose(
    t: Tables,
    classes: Table[PodClass],
    candidates: Table[Candidate],
    advice: np.ndarray,
    members: np.ndarray,
    allowances: np.ndarray,
    admitted: Table[Admitted],
    limit: int,
    most_vetting: int,
    now: float,
) -> tuple[int, float]:
    """Admit pods until `limit` are in `admitted`. Returns how many are, and when to look again.

    It gives up with TOO_SHALLOW once a twin that is no candidate might be next. No pod is then admitted.
    """
    scratch = Tables(t.pods, t.nodes.copy(), t.jobs, t.namespaces.copy(), t.header, t.watched, t.node_sets)
    r = Round(
        scratch, candidates, advice, admitted, np.zeros(len(t.namespaces), _LINE), np.zeros(1, _PROGRESS)
    )
    progress, blockers = r.progress[0], np.empty(tuning.MOST_BLOCKER_CLASSES, np.int64)
    progress.vetting = most_vetting - t.header[0].vetting
    nodes, pods = (len(t.nodes), len(admitted)) if len(members) else (0, 0)
    work = np.arange(nodes), np.zeros(nodes, _ROOM), np.empty(pods, _BATCH), np.zeros(1, _ATTEMPT)
    packing = Packing(scratch, candidates, members, allowances, *work)
    gangs.survey(packing, now)
    _begin(r, now)
    if not _any_fits(r):
        return 0, _end(r, classes, t.nodes)
    parts = np.empty(len(t.namespaces))
    for i in range(len(parts)):
        parts[i] = _part_of_cluster(r, t.namespaces[i])
    ranking = ranks.rank(candidates, parts, t.jobs)
    while progress.admitted < limit and ranks.front(ranking) != NOBODY:
        first = ranks.front(ranking)
        it, line = candidates[first], r.lines[candidates[first].like.namespace]
        if _is_held_up(r, it):
            starvation.wait_for_quota(scratch, progress.drains, line, it, first)
        elif it.missing:
            _admit_gang(r, ranking, packing, it)
        elif not _is_behind_blocker(candidates, blockers[: progress.blockers], it):
            node = _find_node(r, first)
            if node != NO_NODE:
                if it.hides_twin:
                    return TOO_SHALLOW, now
                _count_in(r, first, node)
                it.passed_at, it.is_overdue, it.advised = np.inf, False, it.advised + 1
                _give_way(r, ranking, it, 1)
                continue
            it.obstacle, it.stuck_at = Obstacle.TURN if it.awaits_turn else Obstacle.ROOM, progress.admitted
            if it.is_overdue:
                progress.room_shrank |= starvation.drain_node(scratch, progress.drains, line, it)
            if progress.blockers < len(blockers):
                blockers[progress.blockers], progress.blockers = first, progress.blockers + 1
            if progress.room_shrank and not _any_fits(r):
                break
        if not it.missing:
            _keep_nominated(r, it)
        ranks.drop(ranking, it)
    return progress.admitted, _end(r, classes, t.nodes)


@inner
def _begin(r: Round, now: float) -> None:
    progress, known = r.progress[0], 0
    progress.cpu = progress.memory = progress.slots = 1
    progress.wake = np.inf
    for node in r.t.nodes:
        known, node.is_draining = known + node.is_known, False
        progress.cpu += node.cpu
        progress.memory += node.memory
        progress.slots += node.slots
    drains = progress.drains
    drains.now, drains.nodes_left = now, max(1, int(tuning.DRAINING_PART * known))
    drains.tries_left = drains.nodes_left + tuning.SPARE_DRAIN_TRIES
    for it in r.candidates:
        if it.like.is_replica and it.patience < np.inf:  # so that a node is drained for it at once
            it.passed_at = min(it.passed_at, now - it.patience - tuning.WAKE_SLACK_SECONDS)
        starvation.note_waiting(drains, it, min(r.t.jobs[it.like.job].served_at, it.passed_at))
        if now - it.passed_at >= it.patience:
            it.is_overdue, it.saturation = True, np.inf
        _is_held_up(r, it)


@kernel
def _admit_gang(r: Round, ranking: Ranking, p: Packing, it: Candidate) -> None:
    """Settle all candidates of the gang for this round. Members beyond its size go alone in the next."""
    progress, gang, line = r.progress[0], r.t.jobs[it.like.job].gang, r.lines[it.like.namespace]
    namespace, start, now = r.t.namespaces[it.like.namespace], progress.admitted, progress.drains.now
    obstacle = gangs.find_room(p, it, namespace.quota - namespace.in_quota - line.kept)
    has_room = obstacle == Obstacle.NONE or obstacle == Obstacle.ROOM
    if (has_room or it.is_overdue) and _vet(r, p, it, obstacle == Obstacle.NONE):
        obstacle = Obstacle.VETTING
    elif has_room:
        for at in range(p.attempt[0].batches):
            for _ in range(p.batches[at].pods):
                _count_in(r, p.batches[at].candidate, p.batches[at].node)
        if obstacle == Obstacle.ROOM:
            note_preemption(gang, progress.admitted > start, now)
    elif it.is_overdue and obstacle == Obstacle.GANG_ROOM:
        progress.room_shrank |= gangs.drain(p, progress.drains, line, it)
    for at in range(it.first_member, it.end_member):
        member = r.candidates[p.members[at]]
        member.is_settled, member.obstacle = True, member.obstacle or obstacle.value
        if obstacle == Obstacle.NONE:
            member.passed_at, member.is_overdue, member.needs = np.inf, False, member.like.request
            progress.wake = now if member.pods else progress.wake
        elif obstacle == Obstacle.GANG_ROOM:
            member.stuck_at = progress.admitted
        elif obstacle == Obstacle.ROOM:
            _keep_nominated(r, member)
            if member.obstacle == Obstacle.ROOM and (progress.admitted > start or awaits_acceptance(gang)):
                member.obstacle = Obstacle.TURN  # it would not preempt, with its siblings' room in sight
        ranks.drop(ranking, member)
    if progress.admitted > start:
        _give_way(r, ranking, it, progress.admitted - start)


@inner
def _vet(r: Round, p: Packing, it: Candidate, is_placed: bool) -> bool:
    """Ask about the members that are placed, or else about all. Returns whether any are unvetted.

    Half of the turns at vetting are left to other jobs.
    """
    turns, any_unvetted = (r.progress[0].vetting + 1) // 2, False
    for at in range(p.attempt[0].batches if is_placed else it.end_member - it.first_member):
        index = p.batches[at].candidate if is_placed else p.members[it.first_member + at]
        member = r.candidates[index]
        if member.like.unvetted and member.obstacle != Obstacle.BACKOFF:
            any_unvetted = True
            for _ in range(min(turns, p.batches[at].pods if is_placed else member.pods)):
                turns -= 1
                _count_in(r, index, NO_NODE)
    return any_unvetted


@inner
def _count_in(r: Round, index: int, number: int) -> None:
    progress, it = r.progress[0], r.candidates[index]
    pod, like, namespace = r.admitted[progress.admitted], it.like, r.t.namespaces[it.like.namespace]
    pod.pod_class, pod.node, pod.share, pod.rank = it.pod_class, number, it.share, it.key
    progress.admitted, progress.vetting, it.pods = (
        progress.admitted + 1,
        progress.vetting - like.unvetted,
        it.pods - 1,
    )
    if number == NO_NODE:
        return
    node, progress.room_shrank = r.t.nodes[number], True
    node.floors += it.share
    node.promised += it.share
    node.wanted += like.request if r.t.header[0].switches.resizes else it.share
    node.used_memory += like.memory
    node.expected_use += it.expected_use
    node.use_by_size_class[it.size_class] += it.expected_use
    node.pods += 1
    node.solitary += like.solitary and not like.unvetted
    namespace.running += like.request
    namespace.running_memory += like.memory
    namespace.running_pods += 1
    namespace.in_quota += like.request


@inner
def _give_way(r: Round, ranking: Ranking, it: Candidate, pods: int) -> None:
    """Note whom so many pods went past. Their job and their namespace give way."""
    drains, like, (first_leaf, end_leaf) = r.progress[0].drains, it.like, ranks.leaves_of_job(ranking, it)
    now, first = drains.now, r.lines[like.namespace].first
    if first:
        r.candidates[first - 1].passed_at = min(r.candidates[first - 1].passed_at, now)
    for leaf in range(first_leaf, end_leaf):
        sibling = r.candidates[ranking.entrants[leaf]]
        is_larger = sibling.share > it.share or sibling.like.memory > like.memory
        if sibling.pods and sibling.like.created < like.created and is_larger:
            sibling.passed_at = min(sibling.passed_at, now)
        starvation.note_waiting(drains, sibling, sibling.passed_at)
        sibling.key += pods * it.step
        sibling.in_flight += pods
    if it.pods == 0:
        ranks.drop(ranking, it)
    ranks.move_namespace(ranking, like.namespace, _part_of_cluster(r, r.t.namespaces[like.namespace]))
    ranks.replay(ranking, first_leaf, end_leaf)


@inner
def _keep_nominated(r: Round, it: Candidate) -> None:
    """Its victims' room is for no pod behind it."""
    if it.like.nominated != NO_NODE:
        r.t.nodes[it.like.nominated].is_draining = r.progress[0].room_shrank = True


@inner
def _part_of_cluster(r: Round, namespace: NamespaceRow) -> float:
    of = r.progress[0]
    part = max(
        namespace.running / of.cpu, namespace.running_memory / of.memory, namespace.running_pods / of.slots
    )
    return part / namespace.weight if r.t.header[0].switches.fair_to_namespaces else 0.0


@inner
def _is_in_quota(r: Round, it: Candidate) -> bool:
    namespace = r.t.namespaces[it.like.namespace]
    taken = namespace.in_quota + r.lines[it.like.namespace].kept
    return taken + it.needs <= namespace.quota or not it.like.waits_for_quota


@inner
def _is_held_up(r: Round, it: Candidate) -> bool:
    """Whether something else than room is in the way. If so, that becomes the obstacle."""
    if it.obstacle == Obstacle.NONE and not it.is_settled:
        if not _is_in_quota(r, it):
            it.obstacle = Obstacle.QUOTA
        elif 0 < r.t.jobs[it.like.job].most_in_flight <= it.in_flight and not it.missing:
            it.obstacle = Obstacle.BACKOFF
        elif it.like.unvetted and (r.t.jobs[it.like.job].vetting > 0 or r.progress[0].vetting <= 0):
            it.obstacle = Obstacle.VETTING
    return it.obstacle != Obstacle.NONE


@inner
def _is_behind_blocker(candidates: Table[Candidate], blockers: np.ndarray, it: Candidate) -> bool:
    """Whether a pod ahead that needs no more has found no room. This one is then not being passed over."""
    for blocker in blockers:
        ahead = candidates[blocker]
        is_as_large = it.like.memory >= ahead.like.memory and it.like.request >= ahead.like.request
        may_block = it.share >= ahead.share and (ahead.blocks_overdue or not it.is_overdue)
        if is_as_large and may_block and has_no_more_choice(it, ahead):
            it.obstacle = Obstacle.ROOM
            return True
    return False


@kernel
def _find_node(r: Round, index: int) -> int:
    """Once scans in vain have cost as much as ruling candidates out in bulk does, that is done."""
    progress, it, nodes = r.progress[0], r.candidates[index], len(r.t.nodes)
    advised = r.advice[it.advised] if it.advised < it.advice_end else NO_NODE
    node = NO_NODE if it.fits_nowhere else best_node(r.t, it, advised)
    if node == NO_NODE and not it.fits_nowhere:
        it.fits_nowhere, progress.wasted = True, progress.wasted + nodes + tuning.SORT_SCANS
        if progress.wasted > len(r.candidates) + tuning.SORT_SCANS * nodes:
            progress.wasted = 0
            rule_out(r.t, r.candidates, index)
    return node


@kernel
def _any_fits(r: Round) -> bool:
    """If none does, their order no longer matters."""
    progress = r.progress[0]
    progress.room_shrank = False
    while progress.hopeful < len(r.candidates):
        it = r.candidates[progress.hopeful]
        waits = it.pods > 0 and it.obstacle == Obstacle.NONE and not (it.fits_nowhere or it.is_settled)
        if waits and (it.missing > 0 or _find_node(r, progress.hopeful) != NO_NODE):
            return True
        progress.hopeful += 1
    return False


@inner
def _end(r: Round, classes: Table[PodClass], nodes: Table[NodeRow]) -> float:
    """Note why each class still waits, which were passed over, and the drains. Returns when to look again."""
    for i in range(len(nodes)):
        nodes[i].is_draining = r.t.nodes[i].is_draining
    progress, wake, now = r.progress[0], r.progress[0].wake, r.progress[0].drains.now
    for turn in range(progress.admitted):  # not sooner, since a round that gives up is made again
        r.t.jobs[classes[r.admitted[turn].pod_class].like.job].served_at = now
    for index, it in enumerate(r.candidates):
        if it.is_settled and it.obstacle == Obstacle.NONE:
            note_admission(r.t.jobs[it.like.job].gang, now)
        if it.pods:
            if not _is_held_up(r, it) and it.fits_nowhere:
                it.obstacle = Obstacle.TURN if it.awaits_turn else Obstacle.ROOM
            if it.stuck_at < progress.admitted:
                it.passed_at = min(it.passed_at, now)
            is_first_for_quota = r.lines[it.like.namespace].first == index + 1
            wake = min(wake, starvation.next_change(progress.drains, it, is_first_for_quota))
            job = r.t.jobs[it.like.job]
            starves_at = job.served_at + it.patience + tuning.WAKE_SLACK_SECONDS if it.express_room else 0.0
            for at in (it.like.not_before, job.gang.retry_at, job.gang.preempts_until, starves_at):
                wake = min(wake, at) if now < at else wake
        classes[it.pod_class].obstacle, classes[it.pod_class].passed_at = it.obstacle, it.passed_at
    return wake
