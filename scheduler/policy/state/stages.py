"""How long a job's pods run, learnt from those that have.

Pods of one stage run about equally long, and say little of the next. Kubernetes knows no stages, so a stage
is a job's pods of one size, for as long as there are any.
"""

import math

from allocator.compiled import inner
from scheduler.policy import tuning
from scheduler.policy.state.rows import JobRow

_PRIME = 65_521


@inner
def stage_of(request: int, memory: int) -> int:
    """Sizes are round numbers, so they are scrambled. Two that get the same stage share its mean."""
    mixed = (request % _PRIME * 31 + memory % _PRIME) * 40_503 % _PRIME
    return mixed * tuning.STAGES // _PRIME


@inner
def count(job: JobRow, stage: int, has_node: bool, sign: int, now: float) -> None:
    if has_node:
        job.stages.running[stage] += sign
        job.stages.ends_less_starts[stage] -= sign * now
    else:
        job.stages.waiting[stage] += sign


@inner
def note_leaving(job: JobRow, stage: int, has_run: bool) -> None:
    stages = job.stages
    stages.ended[stage] += has_run
    if stages.running[stage] + stages.waiting[stage] == 0:
        stages.ended[stage] = stages.ends_less_starts[stage] = 0


@inner
def run_time(job: JobRow, with_running: bool, now: float) -> float:
    """The mean of its waiting pods: seconds run over pods ended, plus a guess that fades as they end."""
    stages, total, pods = job.stages, 0.0, 0.0
    for stage in range(tuning.STAGES):
        running, ended = stages.running[stage], stages.ended[stage]
        counted = stages.waiting[stage] + with_running * running
        if counted:
            seconds = max(stages.ends_less_starts[stage] + running * now, 0.0)
            seen = seconds / (ended + max(tuning.PARTLY_ENDED_PODS * running, 1.0))
            total += counted * min(seen + tuning.PRIOR_RUN_SECONDS / (1 + ended), tuning.LONGEST_RUN_SECONDS)
            pods += counted
    return total / pods if pods else tuning.PRIOR_RUN_SECONDS


@inner
def size_class(job: JobRow, now: float) -> int:
    """The job's requested CPU times its run time, in doublings."""
    if job.pods <= tuning.FEW_PODS:
        return 0
    size = (job.running + job.waiting) * run_time(job, True, now) / tuning.SMALLEST_SIZE
    return min(tuning.SIZE_CLASSES - 1, int(math.log2(max(size, 1.0))))
