"""The state of a gang: those pods of a job that state `min_pods`.

    waiting -> admitted whole -> accepted by kube-scheduler, member by member -> cleared to bind, all at once

Until it is cleared, a gang that lacks a place for any member goes back to the queue whole.
"""

import numpy as np

from allocator.compiled import inner
from scheduler.policy import tuning
from scheduler.policy.state.resize import backoff
from scheduler.policy.state.rows import Gang, PodRow, Tables


@inner
def size_of(gang: Gang) -> int:
    """Where its members disagree, the mean."""
    return -(-gang.stated // gang.members) if gang.members else 0


@inner
def missing(gang: Gang) -> int:
    """How many more members need a node before any may start."""
    return max(0, size_of(gang) - gang.elsewhere - gang.placed)


@inner
def is_short(gang: Gang) -> bool:
    return gang.members + gang.elsewhere < size_of(gang)


@inner
def awaits_acceptance(gang: Gang) -> bool:
    """Whether kube-scheduler has yet to see the room of some member as taken."""
    return gang.ready < gang.placed


@inner
def may_keep_room(gang: Gang, now: float) -> bool:
    return not missing(gang) or (now < gang.preempts_until and not is_short(gang))


@inner
def is_cleared(t: Tables, pod: PodRow) -> bool:
    return 0 < pod.lifecycle.accepted_for <= t.jobs[pod.job].gang.starts


@inner
def clear_if_whole(gang: Gang) -> None:
    """From here on its accepted members bind, whatever becomes of the others."""
    if gang.ready + gang.elsewhere >= size_of(gang):
        gang.starts, gang.failures = gang.starts + 1, 0


@inner
def note_admission(gang: Gang, now: float) -> None:
    gang.passed_at, gang.progressed_at, gang.preempts_until = np.inf, now, 0.0


@inner
def note_preemption(gang: Gang, has_gained: bool, now: float) -> None:
    if has_gained or not gang.preempts_until:
        gang.preempts_until = now + tuning.GANG_PREEMPTION_SECONDS


@inner
def note_failure(gang: Gang, now: float) -> None:
    """Its members come back one by one, and count as one failure."""
    if now >= gang.retry_at:
        gang.failures += 1
        gang.retry_at, gang.preempts_until = now + backoff(gang.failures), 0.0
