"""Dependencies between tasks, which the trace writes into their names: `M5_3_4` waits for 3 and 4."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from trace_replay.workload import Ints, Mask, offsets, ranges

NAME_LIMIT = 50
_NUMBERED = re.compile(r"[A-Za-z]([0-9]{1,9})((?:_[0-9]{1,9})*)(_.*)?")
_NUMBER_BITS = 30  # enough for nine digits
_UNNUMBERED = 2**_NUMBER_BITS - 1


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


def edges(task_job: Ints, names: pd.Series) -> Edges:
    name_of, distinct = pd.factorize(names)  # jobs share most of their names, so each is parsed once
    numbers, parents = zip(*map(parse, distinct.tolist()), strict=True) if len(distinct) else ((), ())
    number = np.array([_UNNUMBERED if one is None else one for one in numbers], np.int64)
    count = np.array(list(map(len, parents)), np.int64)
    listed = np.fromiter(chain.from_iterable(parents), np.int64)

    child = np.repeat(np.arange(len(names)), count[name_of])
    wanted = task_job[child] << _NUMBER_BITS | listed[ranges(offsets(count)[name_of], count[name_of])]
    keys = task_job << _NUMBER_BITS | number[name_of]
    order = np.argsort(keys, kind="stable")
    parent = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    known = keys[parent] == wanted
    orphaned = np.bincount(child[~known], minlength=len(names)) > 0
    cut_short = (distinct.str.len() == NAME_LIMIT) & (count > 0)
    return Edges(parent[known], child[known], orphaned, cut_short[name_of])
