"""One round of admission: take the group at the front, try it on scratch totals, and commit or undo.

A group is the pods that a job needs in order to start; a lone pod is a group of one.
Room only shrinks within a round, so a candidate that has found none is not looked at again.
"""

from typing import NamedTuple

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission import ranking as ranks
from scheduler.policy.admission import starvation
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.admission.fitting import best_node, has_no_more_choice, rule_out
from scheduler.policy.admission.queue import Obstacle, PodClass
from scheduler.policy.admission.ranking import NOBODY, Ranking
from scheduler.policy.admission.starvation import Drains, QuotaLine
from scheduler.policy.facts import NO_NODE
from scheduler.policy.records import Table, dtype_of
from scheduler.policy.state.rows import NamespaceRow, NodeRow, Tables


class Admitted:
    candidate: int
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
    drains: Drains


class Round(NamedTuple):
    t: Tables  # with scratch copies of the nodes and namespaces
    candidates: Table[Candidate]
    advice: np.ndarray
    admitted: Table[Admitted]
    lines: Table[QuotaLine]  # by namespace
    progress: Table[Progress]  # one row


ADMITTED, _LINE, _PROGRESS = dtype_of(Admitted), dtype_of(QuotaLine), dtype_of(Progress)


@kernel
def choose(
    t: Tables,
    classes: Table[PodClass],
    candidates: Table[Candidate],
    advice: np.ndarray,
    admitted: Table[Admitted],
    limit: int,
    most_vetting: int,
    now: float,
) -> tuple[int, float]:
    """Admit groups until `limit` pods are in `admitted`. Returns how many are, and when to look again."""
    scratch = Tables(t.pods, t.nodes.copy(), t.jobs, t.namespaces.copy(), t.header, t.watched, t.node_sets)
    r = Round(
        scratch, candidates, advice, admitted, np.zeros(len(t.namespaces), _LINE), np.zeros(1, _PROGRESS)
    )
    progress, blockers = r.progress[0], np.empty(tuning.MOST_BLOCKER_CLASSES, np.int64)
    progress.vetting = most_vetting - t.header[0].vetting
    _begin(r, now)
    if not _any_fits(r):
        return 0, _end(r, classes, t.nodes)
    parts = np.empty(len(t.namespaces))
    for i in range(len(parts)):
        parts[i] = _part_of_cluster(r, t.namespaces[i])
    ranking = ranks.rank(candidates, parts, len(t.jobs))
    while progress.admitted < limit and ranks.front(ranking) != NOBODY:
        first = ranks.front(ranking)
        it, line = candidates[first], r.lines[candidates[first].like.namespace]
        if _is_held_up(r, it):
            starvation.wait_for_quota(scratch, progress.drains, line, it, first)
        elif not _is_behind_blocker(candidates, blockers[: progress.blockers], it):
            node = _find_node(r, first)
            if node != NO_NODE and _admit_group(r, ranking, first, node):
                continue
            it.obstacle, it.stuck_at = Obstacle.TURN if it.awaits_turn else Obstacle.ROOM, progress.admitted
            if it.is_overdue:
                progress.room_shrank |= starvation.drain_node(scratch, progress.drains, line, it)
            if node == NO_NODE and progress.blockers < len(blockers):
                blockers[progress.blockers], progress.blockers = first, progress.blockers + 1
            if progress.room_shrank and not _any_fits(r):
                break
        if it.like.nominated != NO_NODE:  # its victims' room is for no pod behind it
            scratch.nodes[it.like.nominated].is_draining = progress.room_shrank = True
        ranks.drop(ranking, it)
    return progress.admitted, _end(r, classes, t.nodes)


@inner
def _begin(r: Round, now: float) -> None:
    progress, known = r.progress[0], 0
    progress.cpu = progress.memory = progress.slots = 1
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
            it.is_overdue, it.spare, it.saturation = True, 0.0, np.inf
        _is_held_up(r, it)


@inner
def _admit_group(r: Round, ranking: Ranking, first: int, node: int) -> bool:
    """Try the front pod on that node, with as many others of its job as it needs."""
    it, start = r.candidates[first], r.progress[0].admitted
    job, (first_leaf, end_leaf) = r.t.jobs[it.like.job], ranks.leaves_of_job(ranking, it)
    end, enough = start + 1, start + it.like.min_pods - (job.running_pods + it.in_flight - job.in_flight)
    _try(r, start, first, node)
    for leaf in range(first_leaf, end_leaf if end < enough else first_leaf):
        member = r.candidates[ranking.entrants[leaf]]
        while end < enough and member.pods and member.obstacle == Obstacle.NONE and _is_in_quota(r, member):
            node = best_node(r.t, member, NO_NODE)
            if node == NO_NODE:
                break
            _try(r, end, ranking.entrants[leaf], node)
            end += 1
    for at in range(start, end):
        if end < enough:
            _count(r, r.admitted[at], -1)
        else:
            _commit(r, ranking, r.admitted[at], first_leaf, end_leaf)
    return end >= enough


@inner
def _try(r: Round, at: int, index: int, node: int) -> None:
    pod, it = r.admitted[at], r.candidates[index]
    pod.candidate, pod.pod_class, pod.node, pod.share, pod.rank = index, it.pod_class, node, it.share, it.key
    _count(r, pod, 1)


@inner
def _count(r: Round, pod: Admitted, sign: int) -> None:
    it = r.candidates[pod.candidate]
    like, node, namespace = it.like, r.t.nodes[pod.node], r.t.namespaces[it.like.namespace]
    node.floors += sign * it.share
    node.promised += sign * it.share
    node.wanted += sign * (like.request if r.t.header[0].switches.resizes else it.share)
    node.used_memory += sign * like.memory
    node.expected_use += sign * it.expected_use
    node.use_by_size_class[it.size_class] += sign * it.expected_use
    node.pods += sign
    node.solitary += sign * (like.solitary and not like.unvetted)
    namespace.running += sign * like.request
    namespace.running_memory += sign * like.memory
    namespace.running_pods += sign
    namespace.in_quota += sign * like.request
    r.progress[0].vetting -= sign * like.unvetted
    it.pods -= sign


@inner
def _commit(r: Round, ranking: Ranking, pod: Admitted, first_leaf: int, end_leaf: int) -> None:
    """Note whom the pod went past. Its job and its namespace give way."""
    progress, it = r.progress[0], r.candidates[pod.candidate]
    like, now = it.like, progress.drains.now
    it.passed_at, it.is_overdue, it.advised, r.t.jobs[like.job].served_at = np.inf, False, it.advised + 1, now
    progress.admitted, progress.room_shrank = progress.admitted + 1, True
    first = r.lines[like.namespace].first
    if first:
        r.candidates[first - 1].passed_at = min(r.candidates[first - 1].passed_at, now)
    for leaf in range(first_leaf, end_leaf):
        sibling = r.candidates[ranking.entrants[leaf]]
        is_larger = sibling.share > it.share or sibling.like.memory > like.memory
        if sibling.pods and sibling.like.created < like.created and is_larger:
            sibling.passed_at = min(sibling.passed_at, now)
        starvation.note_waiting(progress.drains, sibling, sibling.passed_at)
        sibling.key += it.step
        sibling.in_flight += 1
    if it.pods == 0:
        ranks.drop(ranking, it)
    ranks.move_namespace(ranking, like.namespace, _part_of_cluster(r, r.t.namespaces[like.namespace]))
    ranks.replay(ranking, first_leaf, end_leaf)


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
    return taken + it.like.request <= namespace.quota or not it.like.waits_for_quota


@inner
def _is_held_up(r: Round, it: Candidate) -> bool:
    """Whether something else than room is in the way. If so, that becomes the obstacle."""
    if it.obstacle == Obstacle.NONE:
        if not _is_in_quota(r, it):
            it.obstacle = Obstacle.QUOTA
        elif 0 < r.t.jobs[it.like.job].most_in_flight <= it.in_flight:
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
        waits = it.pods > 0 and it.obstacle == Obstacle.NONE and not it.fits_nowhere
        if waits and _find_node(r, progress.hopeful) != NO_NODE:
            return True
        progress.hopeful += 1
    return False


@inner
def _end(r: Round, classes: Table[PodClass], nodes: Table[NodeRow]) -> float:
    """Note why each class still waits, which were passed over, and the drains. Returns when to look again."""
    for i in range(len(nodes)):
        nodes[i].is_draining = r.t.nodes[i].is_draining
    progress, wake, now = r.progress[0], np.inf, r.progress[0].drains.now
    for index, it in enumerate(r.candidates):
        if it.pods:
            if not _is_held_up(r, it) and it.fits_nowhere:
                it.obstacle = Obstacle.TURN if it.awaits_turn else Obstacle.ROOM
            if it.stuck_at < progress.admitted:
                it.passed_at = min(it.passed_at, now)
            is_first_for_quota = r.lines[it.like.namespace].first == index + 1
            wake = min(wake, starvation.next_change(progress.drains, it, is_first_for_quota))
            wake = min(wake, it.like.not_before) if now < it.like.not_before else wake
        classes[it.pod_class].obstacle, classes[it.pod_class].passed_at = it.obstacle, it.passed_at
    return wake
