"""Hands planned pods to kube-scheduler, answers its calls, and takes back those that are late."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission.fitting import holds
from scheduler.policy.admission.round import Admitted
from scheduler.policy.facts import NO_NODE, Reservation
from scheduler.policy.records import Table
from scheduler.policy.state import gangs, lifecycle, resize
from scheduler.policy.state.rows import PodRow, Stage, Tables
from scheduler.policy.state.totals import is_crowded, mark_due, needs_watching, room_of


@kernel
def plan(t: Tables, rows: np.ndarray, admitted: Table[Admitted], now: float) -> bool:
    """Returns whether any pod is to be vetted first, which leaves its room to the next."""
    vetting = t.header[0].vetting
    for i in range(len(rows)):
        fact = t.pods[rows[i]].fact
        if fact.unvetted:
            lifecycle.vet(t, rows[i], now)
        else:
            share = fact.spec if t.header[0].switches.resizes else admitted[i].share
            lifecycle.plan(t, rows[i], admitted[i].node, share, admitted[i].rank, now)
    return t.header[0].vetting > vetting


@kernel
def review(t: Tables, patience: float, now: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, float]:
    """Look at every pod that is under way.

    Returns the rows whose place in the queue has changed, those planned, those ready for a resize,
    how many lone pods kube-scheduler is working on, and the next deadline.
    """
    header, wake = t.header[0], np.inf
    requeued, planned, ready = np.empty((3, header.watched), np.int64)
    kept = requeues = plans = readies = released = members = 0
    for row in t.watched[: header.watched]:
        pod = t.pods[row]
        life = pod.lifecycle
        if pod.resizing.is_refused and life.stage != Stage.GONE:
            wake = min(wake, resize.forgive(t, row, now))
            if life.stage == Stage.QUEUED and not pod.resizing.is_refused:
                requeued[requeues], requeues = row, requeues + 1
        if life.stage == Stage.BOUND:
            wake = min(wake, resize.advance(t, row, patience, now))
            if resize.is_ready(pod, now):
                ready[readies], readies = row, readies + 1
        elif life.stage > Stage.QUEUED:
            deadline = _deadline(pod, now)
            if now >= deadline:
                lifecycle.time_out(t, row, now)
            elif _has_lost_its_place(t, pod):
                lifecycle.requeue(t, row, False, now)
            if life.stage == Stage.QUEUED:
                requeued[requeues], requeues, deadline = row, requeues + 1, np.inf
            elif life.stage > Stage.PLANNED and pod.counted.min_pods:
                until = life.since + tuning.RETRY_SECONDS if pod.fact.unschedulable else np.inf
                if now < until and not (life.has_passed_filter or life.accepted_for > 0):
                    members, deadline = members + 1, min(deadline, until)
            elif life.stage > Stage.PLANNED:
                released += not (pod.fact.unschedulable or life.has_passed_filter)
            elif life.stage == Stage.PLANNED and now >= life.retry_at:
                planned[plans], plans = row, plans + 1
            wake = min(wake, deadline)
        pod.is_watched = needs_watching(pod)
        if pod.is_watched:
            t.watched[kept], kept = row, kept + 1
    header.watched, header.backlog = kept, readies
    header.members_let_out *= members > 0
    return requeued[:requeues], planned[:plans], ready[:readies], released, wake


@inner
def _deadline(pod: PodRow, now: float) -> float:
    life = pod.lifecycle
    if life.stage == Stage.PLANNED:
        return life.retry_at if now < life.retry_at else np.inf
    if life.stage == Stage.BINDING:
        return np.inf if life.is_binding_done else life.since + tuning.BINDING_SECONDS
    if life.has_passed_filter:
        return life.since + tuning.PREBIND_SECONDS
    is_brief = life.stage == Stage.VETTING or (pod.fact.unschedulable and not pod.fact.replica)
    return life.since + (tuning.UNSCHEDULABLE_SECONDS if is_brief else tuning.RELEASE_SECONDS)


@inner
def _has_lost_its_place(t: Tables, pod: PodRow) -> bool:
    fact, stage, job = pod.fact, pod.lifecycle.stage, t.jobs[pod.job]
    if stage == Stage.VETTING or stage == Stage.BINDING:
        return False
    node = t.nodes[pod.lifecycle.node]
    is_allowed = node.is_known and t.node_sets[fact.node_set, pod.lifecycle.node]
    if not (is_allowed and (fact.managed or fact.replica)):
        return True
    is_overfull = node.floors > node.cpu or node.used_memory > node.memory or node.pods > node.slots
    if pod.lifecycle.accepted_for:  # long after kube-scheduler's check, another may have taken the room
        return is_overfull or node.committed > node.cpu
    would_feed_foreign = node.is_foreign_waiting and node.committed + pod.counted.floor > node.cpu
    is_one_too_many = 0 < job.most_in_flight < job.in_flight and not pod.counted.min_pods
    return stage == Stage.PLANNED and (is_overfull or would_feed_foreign or is_one_too_many)


@kernel
def give_back(t: Tables, now: float) -> np.ndarray:
    """Requeue the members of each gang that admission has not made whole again. Returns their rows."""
    rows, count = np.empty(t.header[0].watched, np.int64), 0
    for row in t.watched[: t.header[0].watched]:
        pod = t.pods[row]
        gang, stage = t.jobs[pod.job].gang, pod.lifecycle.stage
        is_unbound = pod.counted.min_pods > 0 and Stage.PLANNED <= stage <= Stage.RELEASED
        if is_unbound and not (gangs.may_keep_room(gang, now) or gangs.is_cleared(t, pod)):
            gangs.note_failure(gang, now)
            lifecycle.requeue(t, row, False, now)
            rows[count], count = row, count + 1
    return rows[:count]


def in_order(t: Tables, rows: np.ndarray) -> np.ndarray:
    pods = t.pods.view()
    return rows[np.lexsort((pods["lifecycle"]["rank"][rows], -pods["fact"]["priority"][rows]))]


@kernel
def release(
    t: Tables, rows: np.ndarray, most: int, released: int, now: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Release the planned pods that have room now, and ask for a solve where they have not.

    kube-scheduler gets `most` lone pods at a time, and as many members of gangs. It takes the oldest first,
    so members go in batches, and newer pods get their turn in between.
    """
    header, lone = t.header[0], most - released
    ids, shares, nodes = np.empty((3, len(rows)), np.int64)
    count = 0
    for row in rows:
        pod = t.pods[row]
        fact, life = pod.fact, pod.lifecycle
        if life.stage == Stage.VETTING:
            ids[count], shares[count], nodes[count], count = fact.id, fact.spec, NO_NODE, count + 1
        if life.stage != Stage.PLANNED or (fact.follows and gangs.awaits_acceptance(t.jobs[pod.job].gang)):
            continue
        node = t.nodes[life.node]
        free, least = room_of(node), fact.spec if t.header[0].switches.resizes else min(life.share, fact.spec)
        if pod.counted.is_elastic and is_crowded(node):
            least = min(fact.floor, fact.spec) if node.is_priced else node.cpu + 1
        elif life.share != least:
            lifecycle.replan(t, row, life.node, least, now)
        if free < least:
            mark_due(node, now + tuning.REFRESH_SECONDS)  # it has no deadline, so no solve may be the last
            if node.solved_at <= life.since:
                node.solved_at = -np.inf
        elif (most - header.members_let_out if pod.counted.min_pods else lone) > 0:
            if pod.counted.min_pods:  # the floors of the members after it must still fit
                free = min(free, max(least, node.cpu - node.floors + pod.counted.floor))
            lifecycle.release(t, row, min(max(life.share, least), free, fact.spec), now)
            ids[count], shares[count], nodes[count] = fact.id, life.share, life.node
            count += fact.managed  # a replica's room is only kept
            header.members_let_out += pod.counted.min_pods > 0
            lone -= fact.managed and not pod.counted.min_pods
    return ids[:count], shares[:count], nodes[:count]


@inner
def _takes(t: Tables, pod: PodRow, number: int) -> bool:
    """Whether the node keeps room for the pod, or has it free."""
    if not 0 <= number < len(t.nodes):
        return False
    if pod.lifecycle.stage >= Stage.BINDING or number == pod.lifecycle.node:
        return number == pod.lifecycle.node
    if pod.counted.min_pods and pod.lifecycle.stage < Stage.PLANNED and gangs.missing(t.jobs[pod.job].gang):
        return False
    fact, node = pod.fact, t.nodes[number]
    is_free = not node.is_draining and node.promised + fact.spec <= room_of(node)
    return is_free and holds(node, fact.spec, fact.memory)


@kernel
def offer(t: Tables, row: int, nodes: np.ndarray) -> np.ndarray:
    taken = np.empty(len(nodes), np.bool_)
    for i in range(len(nodes)):
        taken[i] = _takes(t, t.pods[row], nodes[i])
        if taken[i] and nodes[i] == t.pods[row].lifecycle.node:
            lifecycle.pass_filter(t.pods[row])
    return taken


@kernel
def reserve(t: Tables, rows: np.ndarray, nodes: np.ndarray, binds: bool, now: float) -> np.ndarray:
    """Without `binds`, members of gangs are accepted, and no binding is begun."""
    verdicts = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        pod, node = t.pods[rows[at]], nodes[at]
        verdicts[at] = verdict = _verdict(t, pod, node)
        if verdict == Reservation.GRANTED and pod.lifecycle.stage < Stage.BINDING and pod.counted.min_pods:
            lifecycle.accept(t, rows[at], node, now)
        elif verdict == Reservation.GRANTED and pod.lifecycle.stage != Stage.BOUND and binds:
            lifecycle.begin_binding(t, rows[at], node, now)
    for at in range(len(rows)):  # now that all of them are accepted
        pod = t.pods[rows[at]]
        if verdicts[at] == Reservation.GRANTED.value and pod.lifecycle.stage == Stage.RELEASED:
            gangs.clear_if_whole(t.jobs[pod.job].gang)
            if pod.counted.min_pods and not gangs.is_cleared(t, pod):
                verdicts[at] = Reservation.WAIT
            elif binds:
                lifecycle.begin_binding(t, rows[at], nodes[at], now)
    return verdicts


@inner
def _verdict(t: Tables, pod: PodRow, node: int) -> Reservation:
    fact, life, namespace = pod.fact, pod.lifecycle, t.namespaces[pod.fact.namespace]
    kept = pod.counted.committed if pod.counted.node == node else 0
    is_over_quota = fact.waits_for_quota and namespace.in_quota + fact.request > namespace.quota
    if not _takes(t, pod, node) or (life.stage < Stage.PLANNED and is_over_quota):
        return Reservation.DENIED
    if life.stage >= Stage.BINDING:
        return Reservation.GRANTED
    if life.accepted_for and fact.spec <= kept:  # no margin for other schedulers may split a gang
        return Reservation.WAIT if _has_lost_its_place(t, pod) else Reservation.GRANTED
    room = room_of(t.nodes[node]) + kept
    if pod.counted.min_pods and pod.counted.node == node:  # it may have asked before its share was set
        room = min(room, t.nodes[node].cpu - t.nodes[node].floors + pod.counted.floor)
    return Reservation.WAIT if fact.spec > room else Reservation.GRANTED
