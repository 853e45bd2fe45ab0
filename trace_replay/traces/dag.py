"""Dependencies between tasks, which the trace writes into their names: `M5_3_4` waits for 3 and 4."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from trace_replay.workload import Ints, Mask

NAME_LIMIT = 50
_NUMBERED = re.compile(r"[A-Za-z]([0-9]{1,9})((?:_[0-9]{1,9})*)(_.*)?")


@dataclass(frozen=True)
class Edges:
    parent: Ints
    child: Ints
    orphaned: Mask  # tasks that name a parent which their job lacks
    cut_short: Mask  # tasks whose names may have lost parents


def parse(name: str) -> tuple[int | None, list[int]]:
    """A task's number and its parents' numbers. `task_...` and `MergeTask` have neither."""
    found = _NUMBERED.fullmatch(name)
    if not found:
        return None, []
    parents = [int(number) for number in found[2].split("_")[1:]]
    if len(name) == NAME_LIMIT and not found[3] and len(parents) > 1 and parents[-1] < parents[-2]:
        parents.pop()  # parents ascend, so this is the stump of a longer number
    return int(found[1]), sorted(set(parents))


def edges(task_job: Ints, names: list[str]) -> Edges:
    jobs = task_job.tolist()
    parsed = list(map(cache(parse), names))
    task_of = {(job, number): task for task, (job, (number, _)) in enumerate(zip(jobs, parsed, strict=True))}
    pairs = [
        (task_of.get((job, parent), -1), task)
        for task, (job, (_, parents)) in enumerate(zip(jobs, parsed, strict=True))
        for parent in parents
    ]
    parent, child = np.array(pairs, np.int64).reshape(-1, 2).T
    known = parent >= 0
    orphaned = np.bincount(child[~known], minlength=len(names)) > 0
    cut_short = [
        len(name) == NAME_LIMIT and bool(parents) for name, (_, parents) in zip(names, parsed, strict=True)
    ]
    return Edges(parent[known], child[known], orphaned, np.array(cut_short, bool))
