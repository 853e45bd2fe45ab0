"""The state machine of a running pod's resize. Nothing else writes a pod's `resizing`.

    ACKNOWLEDGED -> WANTED -> SENT -> ACKNOWLEDGED
                                   -> DEFERRED    taken back after a while, tried again later
                                   -> INFEASIBLE  taken back; the pod is fixed load for a while
                                   -> FAILED      refused or never acknowledged; tried again after a backoff

A grow counts from the moment that it is sent. A shrink counts only once it is fully acknowledged.
"""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.facts import Cause, Kubelet, Outcome, Pod
from scheduler.policy.state.rows import PodRow, Resize, Resizing, Stage, Tables
from scheduler.policy.state.totals import update_totals


@inner
def backoff(failures: int) -> float:
    return min(tuning.FIRST_BACKOFF_SECONDS * 2.0 ** min(failures, 20), tuning.LONGEST_BACKOFF_SECONDS)


@inner
def _fail(resizing: Resizing, now: float) -> None:
    resizing.failures += 1
    resizing.retry_at = now + backoff(resizing.failures)


@inner
def refuse(pod: PodRow, until: float) -> None:
    pod.resizing.is_refused, pod.resizing.refused_until = True, until


@inner
def forgive(t: Tables, row: int, now: float) -> float:
    """End a refusal that has run out. Returns when it will have."""
    pod = t.pods[row]
    if now < pod.resizing.refused_until:
        return pod.resizing.refused_until
    if not _is_infeasible(pod.fact):
        pod.resizing.is_refused = False
        update_totals(t, row, now)
    return np.inf


@inner
def _is_infeasible(fact: Pod) -> bool:
    return fact.kubelet == Kubelet.INFEASIBLE and fact.spec != fact.actual


@inner
def note_status(pod: PodRow, has_moved_on: bool, now: float) -> None:
    """Take in what the kubelet holds. Its figures fall before the CPU is safe to give away."""
    fact, resizing = pod.fact, pod.resizing
    if has_moved_on:
        resizing.since = now
    if fact.managed and _is_infeasible(fact):
        is_owed = fact.actual < fact.request
        refuse(pod, now + (backoff(resizing.failures + 1) if is_owed else tuning.REFUSED_SECONDS))
    if not resizing.is_writing and fact.version >= resizing.confirming_version:
        resizing.held, resizing.largest_sent = max(resizing.held, resizing.largest_sent), 0
    is_final = fact.kubelet == Kubelet.ACKNOWLEDGED or fact.kubelet == Kubelet.INFEASIBLE
    resizing.held = fact.held if is_final else max(resizing.held, fact.held)


@inner
def want(t: Tables, row: int, share: int, cause: Cause, now: float) -> None:
    resizing = t.pods[row].resizing
    if resizing.target == 0 or resizing.cause != Cause.REVERT:
        resizing.target, resizing.cause = share, cause
        update_totals(t, row, now)


@inner
def cancel(pod: PodRow) -> None:
    pod.resizing.target = 0


@inner
def yield_to_owner(pod: PodRow) -> None:
    """Its owner's resize has replaced the one that we meant to take back."""
    if pod.resizing.cause == Cause.REVERT:
        cancel(pod)


@inner
def is_ready(pod: PodRow, now: float) -> bool:
    """One resize at a time: a second one hides when the first has taken effect."""
    resizing = pod.resizing
    is_free = not resizing.is_writing and resizing.state != Resize.SENT and now >= resizing.retry_at
    return resizing.target > 0 and is_free and (pod.fact.kubelet != Kubelet.WORKING or resizing.is_stalled)


@inner
def send(t: Tables, row: int, share: int, grow_at: float, now: float) -> None:
    resizing = t.pods[row].resizing
    resizing.state, resizing.is_writing, resizing.since = Resize.SENT, True, now
    resizing.target = resizing.sent = share
    resizing.largest_sent, resizing.grow_at = (
        max(resizing.largest_sent, share),
        max(resizing.grow_at, grow_at),
    )
    if resizing.cause == Cause.REVERT:
        _fail(resizing, now)
    update_totals(t, row, now)


@kernel
def note_answers(t: Tables, rows: np.ndarray, outcome: int, versions: np.ndarray, now: float) -> None:
    for i in range(len(rows)):
        pod = t.pods[rows[i]]
        resizing = pod.resizing
        if pod.lifecycle.stage != Stage.BOUND or not resizing.is_writing:
            continue
        resizing.is_writing = False
        if outcome == Outcome.DONE or outcome == Outcome.UNKNOWN:
            resizing.confirming_version = max(resizing.confirming_version, versions[i])
        if outcome != Outcome.DONE:
            resizing.state = Resize.FAILED
            if outcome != Outcome.THROTTLED:
                _fail(resizing, now)
            if outcome == Outcome.CONFLICT and resizing.failures == 1:
                resizing.retry_at = now + tuning.CONFLICT_RETRY_SECONDS
        elif resizing.target == resizing.sent:
            resizing.target = 0
        note_status(pod, False, now)
        update_totals(t, rows[i], now)


@inner
def advance(t: Tables, row: int, patience: float, now: float) -> float:
    """Move a bound pod to its next state. Returns when its state may next change by itself."""
    resizing = t.pods[row].resizing
    was_stalled, wake = resizing.is_stalled, _advance(t.pods[row], resizing.since + patience, now)
    if was_stalled != resizing.is_stalled:
        update_totals(t, row, now)
    return wake


@inner
def _advance(pod: PodRow, deadline: float, now: float) -> float:
    fact, resizing, late = pod.fact, pod.resizing, now >= deadline
    was_sent = resizing.state == Resize.SENT
    unanswered = resizing.is_writing or (was_sent and fact.version < resizing.confirming_version)
    busy = unanswered or fact.kubelet == Kubelet.WORKING
    if busy and not late:
        if not was_sent and resizing.target == 0:
            resizing.state = Resize.ACKNOWLEDGED
        return deadline
    if resizing.is_writing:
        resizing.is_stalled = True
        return np.inf
    if resizing.target == fact.spec and resizing.largest_sent == 0:
        resizing.target = 0
    if busy:
        if was_sent:
            _fail(resizing, now)
        resizing.state = Resize.FAILED
    elif fact.kubelet == Kubelet.ACKNOWLEDGED:
        if was_sent and resizing.cause != Cause.REVERT:
            resizing.failures = 0
        resizing.state = Resize.FAILED if now < resizing.retry_at else Resize.ACKNOWLEDGED
    else:
        infeasible = fact.kubelet == Kubelet.INFEASIBLE
        resizing.state = Resize.INFEASIBLE if infeasible else Resize.DEFERRED
        ours = fact.spec == resizing.sent or fact.spec != fact.request  # another's resize is the new request
        if ours and fact.spec != fact.actual and (infeasible or (late and resizing.target == 0)):
            resizing.target, resizing.cause = fact.actual, Cause.REVERT
        if not late:
            return deadline
    resizing.is_stalled = busy or (resizing.failures >= 2 and now < resizing.retry_at)
    if now < resizing.retry_at:
        return resizing.retry_at
    if resizing.target > 0 and resizing.state == Resize.ACKNOWLEDGED:
        resizing.state = Resize.WANTED
    return np.inf
