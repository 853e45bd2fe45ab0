"""A pod's way from its planned node, through kube-scheduler, to a binding."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.admission.fitting import holds
from scheduler.policy.facts import NO_NODE, Outcome, Reservation
from scheduler.policy.shares.resize import advance, backoff, is_ready
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import needs_watching, restate, restate_one, room_of

UNSCHEDULABLE_SECONDS = 3.0  # kube-scheduler's cache may lag ours; it tries again after a second
RELEASE_SECONDS = 30.0
BINDING_SECONDS = 90.0  # the API server gives a request up after 60


@inner
def _requeue(t: Tables, row: int, now: float) -> None:
    pod = t.pods[row]
    pod.stage, pod.node, pod.target, pod.binds, pod.retry_at = Stage.QUEUED, NO_NODE, 0, 0, 0
    restate_one(t, row, now)


@inner
def _bounce(t: Tables, row: int, now: float) -> None:
    """The pod had room and was not placed."""
    _requeue(t, row, now)
    pod = t.pods[row]
    pod.bounces += 1
    pod.retry_at = now + backoff(pod.bounces)
    # Its siblings are likely to fare no better, and would hold room meanwhile.
    t.jobs[pod.job].window = 1


@inner
def _has_lost_its_place(t: Tables, row: int) -> bool:
    fact, pod = t.facts[row], t.pods[row]
    node, job = t.nodes[pod.node], t.jobs[pod.job]
    if pod.stage == Stage.BINDING:
        return False
    if fact.held_back or not node.schedulable:
        return True
    return pod.stage == Stage.PLANNED and (
        node.floors > node.cpu
        or node.used_memory > node.memory
        or node.pods > node.slots
        or (node.coveted and node.committed + t.counted[row].floor > node.cpu)
        or 0 < job.window < job.pending
    )


@inner
def _review_unbound(t: Tables, row: int, now: float) -> float:
    """Send the pod back to the queue if it is late or has lost its place. Returns its next deadline."""
    fact, pod = t.facts[row], t.pods[row]
    if pod.stage == Stage.PLANNED:
        deadline = pod.retry_at if now < pod.retry_at else np.inf
    elif pod.stage == Stage.RELEASED:
        deadline = pod.since + (UNSCHEDULABLE_SECONDS if fact.unschedulable else RELEASE_SECONDS)
    else:
        deadline = pod.since + BINDING_SECONDS
    if now >= deadline:
        _bounce(t, row, now)
    elif _has_lost_its_place(t, row):
        _requeue(t, row, now)
    return np.inf if pod.stage == Stage.QUEUED else deadline


@kernel
def review(t: Tables, patience: float, now: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, float]:
    """Look at every pod that is under way.

    Returns the rows that went back to the queue, those planned, those ready for a resize, how many pods
    kube-scheduler is working on, and the next deadline.
    """
    facts, pods, watched, header = t.facts, t.pods, t.watched, t.header[0]
    total = header.watched
    requeued, planned, ready = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64)
    kept = requeues = plans = readies = released = 0
    wake = np.inf
    for at in range(total):
        row = watched[at]
        fact, pod = facts[row], pods[row]
        if pod.stage == Stage.BOUND:
            stalled = pod.stalled
            wake = min(wake, advance(fact, pod, patience, now))
            if stalled != pod.stalled:
                restate_one(t, row, now)
            if is_ready(fact, pod, now):
                ready[readies], readies = row, readies + 1
        elif pod.stage > Stage.QUEUED:
            wake = min(wake, _review_unbound(t, row, now))
            if pod.stage == Stage.QUEUED:
                requeued[requeues], requeues = row, requeues + 1
            elif pod.stage != Stage.PLANNED:
                released += not fact.unschedulable
            elif now >= pod.retry_at:
                planned[plans], plans = row, plans + 1
        pod.watched = needs_watching(fact, pod)
        if pod.watched:
            watched[kept], kept = row, kept + 1
    header.watched, header.backlog = kept, readies
    return requeued[:requeues], planned[:plans], ready[:readies], released, wake


@kernel
def release(t: Tables, rows: np.ndarray, limit: int, now: float) -> np.ndarray:
    """Release the planned pods that have room now, and ask for a solve where they have not."""
    released = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        fact, pod = t.facts[row], t.pods[row]
        node = t.nodes[pod.node]
        free = room_of(node)
        least = min(pod.target, fact.spec)
        if t.counted[row].elastic and node.wanted > node.cpu:
            least = min(fact.floor, fact.spec) if node.priced else node.cpu + 1
        elif t.counted[row].elastic:
            least = pod.target = fact.spec
        if free < least:
            if node.solved_at <= pod.since:
                node.solved_at = -np.inf
        elif count < limit:
            pod.stage, pod.since = Stage.RELEASED, now
            pod.target = min(max(pod.target, least), free, fact.spec)
            released[count] = row
            restate_one(t, row, now)
            count += 1
    return released[:count]


@kernel
def note_release(t: Tables, rows: np.ndarray, outcome: int, now: float) -> None:
    for at in range(len(rows)):
        pod = t.pods[rows[at]]
        if pod.stage != Stage.RELEASED:
            continue
        if outcome == Outcome.REFUSED:
            pod.pinned = True
            _bounce(t, rows[at], now)
        else:
            pod.stage, pod.retry_at = Stage.PLANNED, now + backoff(pod.failures) / 5
            pod.failures += 1
    restate(t, rows, now)


@inner
def takes(t: Tables, row: int, place: int) -> bool:
    """Whether the node keeps room for the pod, or has it free."""
    fact, pod = t.facts[row], t.pods[row]
    if not 0 <= place < len(t.nodes):
        return False
    if pod.stage >= Stage.BINDING or (pod.stage > Stage.QUEUED and place == pod.node):
        return place == pod.node
    node = t.nodes[place]
    return holds(node, fact.spec, fact.memory, 0.0) and node.promised + fact.spec <= room_of(node)


@kernel
def offer(t: Tables, row: int, places: np.ndarray) -> np.ndarray:
    taken = np.empty(len(places), np.bool_)
    for i in range(len(places)):
        taken[i] = takes(t, row, places[i])
    return taken


@kernel
def reserve(t: Tables, rows: np.ndarray, places: np.ndarray, now: float) -> np.ndarray:
    verdicts = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        row, place = rows[at], places[at]
        fact, pod, counted = t.facts[row], t.pods[row], t.counted[row]
        namespace = t.namespaces[fact.namespace]
        over_quota = pod.stage == Stage.QUEUED and namespace.running + fact.request > namespace.quota
        verdicts[at] = Reservation.GRANTED
        if over_quota or not takes(t, row, place):
            verdicts[at] = Reservation.DENIED
        elif pod.stage == Stage.BINDING:
            pod.binds, pod.since = pod.binds + 1, max(pod.since, now)
        elif pod.stage != Stage.BOUND:
            node = t.nodes[place]
            kept = counted.committed if counted.node == place else 0
            if fact.spec - kept > room_of(node):
                verdicts[at] = Reservation.WAIT
            else:
                pod.stage, pod.node, pod.since, pod.binds = Stage.BINDING, place, now, 1
                restate_one(t, rows[at], now)
    return verdicts


@kernel
def note_binding(t: Tables, rows: np.ndarray, outcome: int, now: float) -> None:
    for row in rows:
        pod = t.pods[row]
        if pod.stage != Stage.BINDING:
            continue
        if outcome == Outcome.DONE:
            pod.since = np.inf  # the room is kept until a fact shows the pod there, or gone
        elif outcome == Outcome.REFUSED or outcome == Outcome.THROTTLED:
            # A conflict may mean that an earlier binding went through, so it leaves the room kept.
            pod.binds -= 1
            if pod.binds == 0:
                pod.stage, pod.target, pod.since = Stage.RELEASED, t.facts[row].spec, now
    restate(t, rows, now)
