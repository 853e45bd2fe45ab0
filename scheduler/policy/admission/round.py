"""The compiled loop of admission: which waiting pod goes next, and on which node.

Room only shrinks within a tick, so a lane that has found none is not looked at again.
"""

import math
from enum import IntEnum

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.admission.fitting import best_node, has_no_more_choice, node_to_drain, rule_out
from scheduler.policy.admission.ranking import (
    NOBODY,
    Ranking,
    drop,
    front,
    leaves_of_job,
    move_namespace,
    rank,
    replay,
)
from scheduler.policy.facts import NO_NODE
from scheduler.policy.state.rows import Tables, record
from scheduler.policy.state.totals import tier

MOST_BLOCKERS = 64  # lanes without room that every lane behind them is compared with
NEVER_STUCK = 2**62
SORT_IN_SCANS = 16  # what it costs to sort the nodes, in scans of them
SLACK_SECONDS = 0.001  # so that rounding cannot make a wake-up too early


class Obstacle(IntEnum):
    """Why a lane's pods still wait."""

    NONE = 0
    ROOM = 1
    QUOTA = 2
    BACKOFF = 3


# A lane's terms for one tick. spare: the part of a node that it must leave free.
# The rest is `choose`'s own. stuck_at: how many had been admitted when it found no room.
# overdue: it has been passed over for too long. starved_since: since when, if it or its job has; else inf.
TERMS = record(
    "lane share advised advice_end tier pending leaf stuck_at",
    "key step load spare saturation starved_since",
    "small overdue fits_nowhere blocks_overdue",
)

# One tick's running totals. cpu, memory, slots: the cluster's. wasted: nodes scanned in vain.
# drains, drain_tries: how many are left. repeats: further tries that chose a node already draining.
# hopeful: the lanes before it cannot be admitted. room_shrank: since that was last brought up to date.
_TICK = record(
    "cpu memory slots admitted blockers wasted drains drain_tries repeats hopeful",
    "now max_passed_over",
    "elastic fair draining room_shrank",
)


@kernel
def choose(
    t: Tables,
    lanes: np.ndarray,
    terms: np.ndarray,
    allowed: np.ndarray,
    advice: np.ndarray,
    fair_to_namespaces: bool,
    max_passed_over: float,
    limit: int,
    now: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Admit pods one by one, on scratch totals. Returns for each its index in `terms`, node and key."""
    nodes, namespaces, ticks = t.nodes.copy(), t.namespaces.copy(), np.zeros(1, _TICK)
    chosen, places, ranks = np.empty(limit, np.int64), np.empty(limit, np.int64), np.empty(limit)
    tick, blockers = ticks[0], np.empty(MOST_BLOCKERS, np.int64)
    tick.now, tick.max_passed_over = now, max_passed_over
    tick.elastic, tick.fair = t.header[0].elastic, fair_to_namespaces
    _begin(tick, nodes, t.jobs, namespaces, lanes, terms)
    if not _any_fits(ticks, nodes, allowed, lanes, terms):
        return chosen[:0], places[:0], ranks[:0], _end(ticks, t.jobs, namespaces, lanes, terms)
    ranking = rank(lanes, terms, _parts(tick, namespaces), len(t.jobs))
    while tick.admitted < limit and front(ranking) != NOBODY:
        first = front(ranking)
        term, lane = terms[first], lanes[terms[first].lane]
        namespace = namespaces[lane.namespace]
        if _is_held_up(lane, term, t.jobs, namespaces):
            _wait_for_quota(tick, namespace, lane, term)
        elif not _is_behind_blocker(lanes, terms, blockers[: tick.blockers], first):
            advised = advice[term.advised] if term.advised < term.advice_end else NO_NODE
            place = _find_node(ticks, nodes, allowed, lanes, terms, first, advised)
            if place != NO_NODE:
                chosen[tick.admitted], places[tick.admitted], ranks[tick.admitted] = first, place, term.key
                _admit(tick, nodes[place], namespace, t.jobs[lane.job], lane, term)
                _move_back(tick, ranking, namespace, term)
                continue
            _block(tick, nodes, allowed[lane.placement], namespace, lane, term)
            if tick.blockers < MOST_BLOCKERS:
                blockers[tick.blockers], tick.blockers = first, tick.blockers + 1
            if tick.room_shrank and not _any_fits(ticks, nodes, allowed, lanes, terms):
                break
        drop(ranking, term)
    count = tick.admitted
    return chosen[:count], places[:count], ranks[:count], _end(ticks, t.jobs, namespaces, lanes, terms)


@inner
def _begin(
    tick: np.record,
    nodes: np.ndarray,
    jobs: np.ndarray,
    namespaces: np.ndarray,
    lanes: np.ndarray,
    terms: np.ndarray,
) -> None:
    schedulable = 0
    tick.cpu = tick.memory = tick.slots = 1
    for node in nodes:
        schedulable += node.schedulable
        tick.cpu += node.cpu
        tick.memory += node.memory
        tick.slots += node.slots
    tick.drains = max(1, schedulable // 10)
    tick.drain_tries = tick.drains + 16
    for term in terms:
        lane = lanes[term.lane]
        job = jobs[lane.job]
        lane.obstacle = Obstacle.BACKOFF if tick.now < lane.not_before else Obstacle.NONE
        term.tier, term.pending, term.stuck_at = tier(job), job.pending, NEVER_STUCK
        term.starved_since = _if_long_ago(tick, min(job.served_at, lane.passed_at))
        term.overdue = tick.now - lane.passed_at >= tick.max_passed_over
        if term.overdue:
            term.spare, term.saturation = 0.0, np.inf
        _is_held_up(lane, term, jobs, namespaces)


@inner
def _if_long_ago(tick: np.record, since: float) -> float:
    return since if tick.now - since >= tick.max_passed_over else np.inf


@kernel
def _parts(tick: np.record, namespaces: np.ndarray) -> np.ndarray:
    parts = np.empty(len(namespaces))
    for i in range(len(namespaces)):
        parts[i] = _part(tick, namespaces[i])
    return parts


@inner
def _part(tick: np.record, namespace: np.record) -> float:
    dominant = max(
        namespace.running / tick.cpu,
        namespace.running_memory / tick.memory,
        namespace.running_pods / tick.slots,
    )
    return dominant / namespace.weight if tick.fair else 0.0


@inner
def _is_held_up(lane: np.record, term: np.record, jobs: np.ndarray, namespaces: np.ndarray) -> bool:
    """Whether something else than room is in the lane's way. If so, that becomes its obstacle."""
    if lane.obstacle == Obstacle.NONE:
        namespace = namespaces[lane.namespace]
        if namespace.running + namespace.kept + lane.request > namespace.quota:
            lane.obstacle = Obstacle.QUOTA
        elif 0 < jobs[lane.job].window <= term.pending:
            lane.obstacle = Obstacle.BACKOFF
    return lane.obstacle != Obstacle.NONE


@inner
def _is_behind_blocker(lanes: np.ndarray, terms: np.ndarray, blockers: np.ndarray, index: int) -> bool:
    """Whether a lane ahead that needs no more has found no room. This one is then not being passed over."""
    term, lane = terms[index], lanes[terms[index].lane]
    for blocker in blockers:
        its, ahead = terms[blocker], lanes[terms[blocker].lane]
        if (
            lane.memory >= ahead.memory
            and lane.request >= ahead.request
            and term.share >= its.share
            and has_no_more_choice(lane, term, ahead, its)
            and (its.blocks_overdue or not term.overdue)
        ):
            lane.obstacle = Obstacle.ROOM
            return True
    return False


@kernel
def _find_node(
    ticks: np.ndarray,
    nodes: np.ndarray,
    allowed: np.ndarray,
    lanes: np.ndarray,
    terms: np.ndarray,
    index: int,
    advised: int,
) -> int:
    """Once scans in vain have cost as much as ruling lanes out in bulk does, that is done."""
    tick, term, lane = ticks[0], terms[index], lanes[terms[index].lane]
    if term.fits_nowhere:
        return NO_NODE
    place = best_node(nodes, allowed[lane.placement], lane, term, advised, tick.elastic)
    if place == NO_NODE:
        term.fits_nowhere, tick.wasted = True, tick.wasted + len(nodes) + SORT_IN_SCANS
        if tick.wasted > len(terms) + SORT_IN_SCANS * len(nodes):
            tick.wasted = 0
            rule_out(nodes, allowed[lane.placement], lanes, terms, index)
    return place


@kernel
def _any_fits(
    ticks: np.ndarray, nodes: np.ndarray, allowed: np.ndarray, lanes: np.ndarray, terms: np.ndarray
) -> bool:
    """If no lane does, their order no longer matters."""
    tick = ticks[0]
    tick.room_shrank = False
    while tick.hopeful < len(terms):
        term, lane = terms[tick.hopeful], lanes[terms[tick.hopeful].lane]
        waits = lane.pods > 0 and lane.obstacle == Obstacle.NONE and not term.fits_nowhere
        if waits and _find_node(ticks, nodes, allowed, lanes, terms, tick.hopeful, np.int64(NO_NODE)) >= 0:
            return True
        tick.hopeful += 1
    return False


@inner
def _block(
    tick: np.record,
    nodes: np.ndarray,
    allowed: np.ndarray,
    namespace: np.record,
    lane: np.record,
    term: np.record,
) -> None:
    """The lane at the front has found no room. If it is overdue, a node may be drained for it."""
    lane.obstacle, term.stuck_at = Obstacle.ROOM, tick.admitted
    if not term.overdue:
        return
    tick.drain_tries -= 1
    term.blocks_overdue = tick.drain_tries <= 0
    if not tick.drains or tick.repeats > MOST_BLOCKERS or not _is_time_to_drain(tick, lane):
        return
    drained = node_to_drain(nodes, allowed, lane, term)
    if drained == NO_NODE:
        return
    namespace.kept = max(namespace.kept, lane.request)
    if nodes[drained].draining:
        tick.repeats += term.blocks_overdue
    else:
        nodes[drained].draining = tick.draining = tick.room_shrank = True
        tick.drains -= 1


@inner
def _wait_for_quota(tick: np.record, namespace: np.record, lane: np.record, term: np.record) -> None:
    """The first in line that the quota can ever hold may be passed over, and then have the quota drained."""
    if lane.obstacle != Obstacle.QUOTA or namespace.waiter:
        return
    if namespace.lasting + lane.request > namespace.quota:
        return
    namespace.waiter = term.lane + 1
    if term.overdue and _is_time_to_drain(tick, lane):
        namespace.kept, tick.draining = max(namespace.kept, lane.request), True


@inner
def _is_time_to_drain(tick: np.record, lane: np.record) -> bool:
    """Drains grow in length, with pauses between, as the pods in the way may run for days."""
    return _doublings(tick, lane) % 2 == 0


@inner
def _doublings(tick: np.record, lane: np.record) -> int:
    """How often the wait has doubled since the lane became overdue."""
    return int(math.log2((tick.now - lane.passed_at) / tick.max_passed_over))


@inner
def _admit(
    tick: np.record, node: np.record, namespace: np.record, job: np.record, lane: np.record, term: np.record
) -> None:
    node.floors += term.share
    node.promised += term.share
    node.wanted += lane.request if tick.elastic else term.share
    node.used_memory += lane.memory
    node.load += term.load
    node.tier_load[term.tier] += term.load
    node.pods += 1
    namespace.running += lane.request
    namespace.running_memory += lane.memory
    namespace.running_pods += 1
    lane.pods, lane.passed_at, job.served_at = lane.pods - 1, np.inf, tick.now
    term.advised, term.overdue = term.advised + 1, False
    tick.admitted, tick.room_shrank = tick.admitted + 1, True


@inner
def _move_back(tick: np.record, ranking: Ranking, namespace: np.record, term: np.record) -> None:
    """After an admission from this lane, note whom it went past; its job and its namespace give way."""
    lane = ranking.lanes[term.lane]
    if namespace.waiter:
        passed = ranking.lanes[namespace.waiter - 1]
        passed.passed_at = min(passed.passed_at, tick.now)
    start, end = leaves_of_job(ranking, term)
    for leaf in range(start, end):
        its = ranking.terms[ranking.entrants[leaf]]
        sibling = ranking.lanes[its.lane]
        larger = its.share > term.share or sibling.memory > lane.memory
        if sibling.pods and sibling.created < lane.created and larger:
            sibling.passed_at = min(sibling.passed_at, tick.now)
        its.starved_since = _if_long_ago(tick, sibling.passed_at)
        its.key += term.step
        its.pending += 1
    if lane.pods == 0:
        drop(ranking, term)
    move_namespace(ranking, lane.namespace, _part(tick, namespace))
    replay(ranking, start, end)


@inner
def _end(
    ticks: np.ndarray, jobs: np.ndarray, namespaces: np.ndarray, lanes: np.ndarray, terms: np.ndarray
) -> float:
    """Note why each lane still waits, and which were passed over. Returns when to look again."""
    # It takes the array, which Numba would otherwise free while its record is still in use.
    tick, wake = ticks[0], np.inf
    for term in terms:
        lane = lanes[term.lane]
        if lane.pods == 0:
            continue
        if not _is_held_up(lane, term, jobs, namespaces) and term.fits_nowhere:
            lane.obstacle = Obstacle.ROOM
        if term.stuck_at < tick.admitted:
            lane.passed_at = min(lane.passed_at, tick.now)
        if tick.now < lane.not_before:
            wake = min(wake, lane.not_before)
        # Time alone makes room only for a lane that becomes overdue, or where a drain ends or moves.
        if not term.overdue:
            wake = min(wake, lane.passed_at + tick.max_passed_over + SLACK_SECONDS)
        elif tick.draining and (
            term.stuck_at != NEVER_STUCK or namespaces[lane.namespace].waiter == term.lane + 1
        ):
            periods = 2.0 ** (_doublings(tick, lane) + 1)
            wake = min(wake, lane.passed_at + tick.max_passed_over * periods + SLACK_SECONDS)
    return wake
