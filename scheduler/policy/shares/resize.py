"""The state machine of a running pod's resize.

    ACKNOWLEDGED -> WANTED -> SENT -> ACKNOWLEDGED
                                   -> DEFERRED    taken back after a while, tried again later
                                   -> INFEASIBLE  taken back; the pod is fixed load from then on
                                   -> FAILED      refused or never acknowledged; tried again after a backoff

A grow counts from the moment that it is sent. A shrink counts only once it is fully acknowledged.
"""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.facts import Cause, Kubelet, Outcome, Resizes
from scheduler.policy.settings import Settings
from scheduler.policy.shares.targets import ceiling_of
from scheduler.policy.state.rows import Resize, Stage, Tables
from scheduler.policy.state.totals import is_elastic, restate, restate_one, room_of

MAX_BACKOFF_SECONDS = 120.0
CONFLICT_RETRY_SECONDS = 0.05  # about how far the watch runs behind


@inner
def backoff(failures: int) -> float:
    return min(0.5 * 2.0 ** min(failures, 20), MAX_BACKOFF_SECONDS)


@inner
def note_status(fact: np.record, pod: np.record) -> None:
    """Take in what the kubelet holds. Its figures fall before the CPU is safe to give away."""
    if not pod.writing and fact.version >= pod.proof:
        pod.held, pod.claim = max(pod.held, pod.claim), 0
    if fact.kubelet == Kubelet.ACKNOWLEDGED or fact.kubelet == Kubelet.INFEASIBLE:
        pod.held = fact.held
    else:
        pod.held = max(pod.held, fact.held)


@inner
def advance(fact: np.record, pod: np.record, patience: float, now: float) -> float:
    """Move a bound pod to its next state. Returns when its state may next change by itself."""
    deadline = pod.since + patience
    late = now >= deadline
    unanswered = pod.writing or (pod.state == Resize.SENT and fact.version < pod.proof)
    busy = unanswered or fact.kubelet == Kubelet.WORKING
    if busy and not late:
        if pod.state != Resize.SENT and pod.target == 0:
            pod.state = Resize.ACKNOWLEDGED
        return deadline
    if pod.writing:
        pod.stalled = True
        return np.inf
    if pod.target == fact.spec and pod.claim == 0:
        pod.target = 0
    if busy:
        if pod.state == Resize.SENT:
            pod.failures += 1
            pod.retry_at = now + backoff(pod.failures)
        pod.state = Resize.FAILED
    elif fact.kubelet == Kubelet.ACKNOWLEDGED:
        if pod.state == Resize.SENT and pod.cause != Cause.REVERT:
            pod.failures = 0
        pod.state = Resize.FAILED if now < pod.retry_at else Resize.ACKNOWLEDGED
    else:
        infeasible = fact.kubelet == Kubelet.INFEASIBLE
        pod.state = Resize.INFEASIBLE if infeasible else Resize.DEFERRED
        ours = fact.spec == pod.sent or fact.spec != fact.request  # another's resize is the new request
        if ours and fact.spec != fact.actual and (infeasible or (late and pod.target == 0)):
            pod.target, pod.cause = fact.actual, Cause.REVERT
        if not late:
            return deadline
    pod.stalled = busy or (pod.failures >= 2 and now < pod.retry_at)
    if now < pod.retry_at:
        return pod.retry_at
    if pod.target > 0 and pod.state == Resize.ACKNOWLEDGED:
        pod.state = Resize.WANTED
    return np.inf


@inner
def is_ready(fact: np.record, pod: np.record, now: float) -> bool:
    """One resize at a time: a second one hides when the first has taken effect."""
    return (
        pod.target > 0
        and not pod.writing
        and now >= pod.retry_at
        and pod.state != Resize.SENT
        and (fact.kubelet != Kubelet.WORKING or pod.stalled)
    )


class Resizer:
    """Sends wanted resizes within the write budget, shrinks first."""

    def __init__(self, settings: Settings) -> None:
        self._rate, self._grow_after = settings.resizes_per_second, settings.grow_after_seconds
        self._burst = max(1.0, settings.resizes_per_second)
        self._tokens, self._filled_at = self._burst, -np.inf
        self._paused_until = -np.inf

    def send(self, t: Tables, rows: np.ndarray, now: float) -> tuple[Resizes, float]:
        wake = np.inf
        if len(rows) and now < self._paused_until:
            rows, wake = rows[:0], self._paused_until
        elif len(rows):
            self._tokens = min(self._burst, self._tokens + max(0.0, now - self._filled_at) * self._rate)
            self._filled_at = now
            rows = _send(t, rows, int(self._tokens), self._grow_after, now)
            self._tokens -= len(rows)
            if self._tokens < 1:
                wake = now + max(0.05, 1 / self._rate)
        return Resizes(t.facts["id"][rows], t.pods["sent"][rows], t.pods["cause"][rows]), wake

    def answered(
        self,
        t: Tables,
        rows: np.ndarray,
        outcome: Outcome,
        versions: np.ndarray,
        now: float,
        retry_after: float,
    ) -> None:
        if outcome == Outcome.THROTTLED:
            self._paused_until = max(self._paused_until, now + max(retry_after, 1.0))
        _answered(t, rows, int(outcome), versions, now)


@kernel
def _send(t: Tables, rows: np.ndarray, budget: int, grow_after: float, now: float) -> np.ndarray:
    sent = np.empty(min(len(rows), budget), np.int64)
    count = 0
    for turn in range(3):  # shrinks that a pod waits for, other shrinks, grows
        growing = turn == 2
        for row in rows:
            fact, pod = t.facts[row], t.pods[row]
            if count == budget or pod.writing or pod.target == 0:
                continue
            node, share = t.nodes[pod.node], pod.target
            if turn == 0 and node.promised == 0:
                continue
            if pod.cause != Cause.REVERT:
                # The ledger may have moved on since the solve.
                least = fact.request if node.wanted <= node.cpu else fact.floor
                share = min(max(share, least), ceiling_of(fact, node, t.namespaces))
                if not is_elastic(fact, pod) or (share == fact.spec and pod.claim == 0):
                    pod.target = 0
                    continue
            extra = share - t.counted[row].committed
            room = room_of(node) - node.promised
            if (extra > 0) != growing or (growing and extra > room):
                continue
            pod.state, pod.writing, pod.since = Resize.SENT, True, now
            pod.target, pod.sent, pod.claim = share, share, max(pod.claim, share)
            pod.grow_at = max(pod.grow_at, now + grow_after)
            if pod.cause == Cause.REVERT:
                pod.failures += 1
                pod.retry_at = now + backoff(pod.failures)
            sent[count] = row
            restate_one(t, row, now)
            count += 1
    return sent[:count]


@kernel
def _answered(t: Tables, rows: np.ndarray, outcome: int, versions: np.ndarray, now: float) -> None:
    for i in range(len(rows)):
        fact, pod = t.facts[rows[i]], t.pods[rows[i]]
        if pod.stage != Stage.BOUND or not pod.writing:
            continue
        pod.writing = False
        if outcome == Outcome.DONE or outcome == Outcome.UNKNOWN:
            pod.proof = max(pod.proof, versions[i])
        if outcome == Outcome.DONE:
            if pod.target == pod.sent:
                pod.target = 0
        else:
            pod.state = Resize.FAILED
            if outcome != Outcome.THROTTLED:
                pod.failures += 1
                first_conflict = outcome == Outcome.CONFLICT and pod.failures == 1
                pod.retry_at = now + (CONFLICT_RETRY_SECONDS if first_conflict else backoff(pod.failures))
        note_status(fact, pod)
    restate(t, rows, now)
