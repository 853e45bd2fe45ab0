"""The state machine of a pod's way to a node. Nothing else writes a pod's `lifecycle`.

    HELD <-> QUEUED -> PLANNED -> RELEASED -> BINDING -> BOUND -> GONE
             QUEUED <-> VETTING

A member of a gang stays RELEASED, though accepted, until the others are too.
A pod goes back to the queue if it loses its place, and is BOUND as soon as a fact says so.
"""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.facts import NO_NODE, Outcome
from scheduler.policy.state.resize import backoff, refuse
from scheduler.policy.state.rows import PodRow, Stage, Tables
from scheduler.policy.state.totals import update_totals


@inner
def _enter(t: Tables, row: int, stage: Stage, now: float) -> None:
    life = t.pods[row].lifecycle
    life.stage, life.since, life.has_passed_filter = stage, now, False
    if stage < Stage.RELEASED:
        life.accepted_for = 0
    if stage < Stage.PLANNED:
        life.node, life.share = NO_NODE, 0
    update_totals(t, row, now)


@inner
def follow_fact(t: Tables, row: int, has_other_nodes: bool, now: float) -> None:
    pod = t.pods[row]
    fact, life, job = pod.fact, pod.lifecycle, t.jobs[pod.job]
    life.is_replica |= fact.replica  # the room that it takes was made for it, if only by another leader
    if fact.node != NO_NODE and life.stage != Stage.BOUND:
        if Stage.GONE < life.stage < Stage.PLANNED and not (fact.managed or life.is_replica):
            node = t.nodes[fact.node]
            node.has_foreign, life.took_our_room = True, node.wanted + fact.request > node.cpu
        if life.stage != Stage.GONE and pod.resizing.is_refused:
            refuse(pod, now)  # what refused it while it waited may let it grow back
        life.node, job.most_in_flight = fact.node, min(2 * job.most_in_flight, 1 << 40)
        _enter(t, row, Stage.BOUND, now)
    elif life.stage < Stage.BINDING and (fact.gated_elsewhere or fact.deleting):
        _enter(t, row, Stage.HELD, now)
    elif life.stage < Stage.QUEUED or (life.stage == Stage.VETTING and not fact.unvetted):
        if life.stage == Stage.HELD:
            life.eligible_at = np.floor(now)  # so that a job's pods of one second stay alike
        _enter(t, row, Stage.QUEUED, now)
    else:
        if life.stage == Stage.QUEUED and has_other_nodes:
            life.retry_at = 0
        update_totals(t, row, now)


@inner
def vet(t: Tables, row: int, now: float) -> None:
    t.pods[row].lifecycle.retry_at = 0
    _enter(t, row, Stage.VETTING, now)


@inner
def pass_filter(pod: PodRow) -> None:
    pod.lifecycle.has_passed_filter = True


@inner
def outrank(pod: PodRow) -> None:
    pod.lifecycle.outranks = True


@inner
def plan(t: Tables, row: int, node: int, share: int, rank: float, now: float) -> None:
    life = t.pods[row].lifecycle
    life.node, life.share, life.rank, life.retry_at = node, share, rank, 0
    _enter(t, row, Stage.PLANNED, now)


@inner
def replan(t: Tables, row: int, node: int, share: int, now: float) -> None:
    life = t.pods[row].lifecycle
    life.node, life.share = node, min(share, t.pods[row].fact.spec)
    update_totals(t, row, now)


@inner
def release(t: Tables, row: int, share: int, now: float) -> None:
    t.pods[row].lifecycle.share = share
    _enter(t, row, Stage.RELEASED, now)


@inner
def accept(t: Tables, row: int, node: int, now: float) -> None:
    """kube-scheduler has asked to bind a member of a gang. The room is kept while it waits for the others."""
    pod = t.pods[row]
    life, gang = pod.lifecycle, t.jobs[pod.job].gang
    if not life.accepted_for:
        life.accepted_for, gang.progressed_at = gang.starts + 1, now
        t.header[0].acceptances += 1
    if (life.stage, life.node, life.share) != (Stage.RELEASED.value, node, pod.fact.spec):
        life.node = node
        release(t, row, pod.fact.spec, now)
    elif not pod.counted.is_ready:
        update_totals(t, row, now)
    life.since, life.has_passed_filter = now, True


@inner
def stop_holding(pod: PodRow, now: float) -> None:
    """It stays accepted for as long as kube-scheduler may take to ask again."""
    if pod.lifecycle.stage == Stage.RELEASED:
        pod.lifecycle.since, pod.lifecycle.has_passed_filter = now, False


@inner
def requeue(t: Tables, row: int, has_failed: bool, now: float) -> None:
    """`has_failed`: so it is tried again only after a backoff."""
    pod = t.pods[row]
    life = pod.lifecycle
    life.failed_placements += has_failed
    life.retry_at = now + backoff(life.failed_placements) if has_failed else 0
    if has_failed:  # its siblings are likely to fare no better, and would hold room meanwhile
        t.jobs[pod.job].most_in_flight = 1
    _enter(t, row, Stage.QUEUED, now)


@inner
def time_out(t: Tables, row: int, now: float) -> None:
    pod = t.pods[row]
    life = pod.lifecycle
    is_refused = life.stage == Stage.RELEASED and pod.fact.unschedulable
    if is_refused and pod.counted.min_pods and t.jobs[pod.job].gang.progressed_at > life.since:
        # It may have been tried before a member that it needs. kube-scheduler would not try again by itself.
        _enter(t, row, Stage.PLANNED, now)
    else:
        life.refusals += is_refused
        requeue(t, row, True, now)


@kernel
def note_failed_releases(t: Tables, rows: np.ndarray, outcome: int, now: float) -> None:
    for row in rows:
        pod, life = t.pods[row], t.pods[row].lifecycle
        if life.stage == Stage.VETTING or (life.stage == Stage.RELEASED and outcome == Outcome.REFUSED):
            if life.stage == Stage.RELEASED and life.share != pod.fact.spec:  # so try it as it is
                refuse(pod, now + tuning.LONGEST_BACKOFF_SECONDS)
            requeue(t, row, True, now)
        elif life.stage == Stage.RELEASED:
            life.retry_at = now + tuning.RELEASE_BACKOFF_PART * backoff(life.failed_releases)
            life.failed_releases += 1
            _enter(t, row, Stage.PLANNED, now)


@inner
def begin_binding(t: Tables, row: int, node: int, now: float) -> None:
    life = t.pods[row].lifecycle
    life.node, life.open_bindings = node, life.open_bindings + 1 if life.stage == Stage.BINDING else 1
    _enter(t, row, Stage.BINDING, now)


@kernel
def note_bindings(t: Tables, rows: np.ndarray, outcome: int, now: float) -> None:
    """The room is kept until a fact shows the pod there, or gone, unless every binding surely failed."""
    for row in rows:
        life = t.pods[row].lifecycle
        if life.stage != Stage.BINDING:
            continue
        life.is_binding_done |= outcome == Outcome.DONE
        # A conflict may mean that an earlier binding went through.
        life.open_bindings -= outcome == Outcome.REFUSED or outcome == Outcome.THROTTLED
        if life.open_bindings == 0:
            release(t, row, t.pods[row].fact.spec, now)
        else:
            update_totals(t, row, now)


@kernel
def end(t: Tables, rows: np.ndarray, now: float) -> None:
    for row in rows:
        _enter(t, row, Stage.GONE, now)
