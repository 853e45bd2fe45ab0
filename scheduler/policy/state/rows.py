"""The layout of the ledger: NumPy record arrays, which Python and the compiled loops both read."""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np

NO_ROW = -1
NO_QUOTA = 2**62
TIERS = 16  # of job size, each twice the last


class Stage(IntEnum):
    GONE = 0
    QUEUED = 1
    PLANNED = 2  # it has a node, where room is being made
    RELEASED = 3  # room is kept while kube-scheduler looks at it
    BINDING = 4
    BOUND = 5


class Resize(IntEnum):
    ACKNOWLEDGED = 0
    WANTED = 1
    SENT = 2
    DEFERRED = 3
    INFEASIBLE = 4
    FAILED = 5


def record(ints: str, floats: str = "", flags: str = "", by_tier: str = "") -> np.dtype:
    kinds = ((ints, "i8"), (floats, "f8"), (by_tier, f"({TIERS},)f8"), (flags, "?"))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


STATE = record(
    # node: where it is planned or bound. job: its job's row. before, after: its node's list of pods.
    # target: the share that it should get, or 0. held: the most that the kubelet may count for it.
    # state: a Resize. claim: the largest share sent, until a fact of version `proof` shows what came of it.
    # binds: bindings that may yet succeed. bounces: times that kube-scheduler could not place it.
    "stage node job before after target cause state held sent claim proof failures binds bounces",
    # since: when its stage or its resize began. rank: its place in the order of release.
    # offered: seconds for which another scheduler's pod has had room, as of `offered_at`.
    # use: measured millicores, or -1. load: the millicores that it is expected to use.
    "since retry_at grow_at rank use load offered offered_at",
    # pinned: a resize of it was refused for good. stalled: its resizes do not go through for now.
    # fed: it is another scheduler's, and took room that we made. watched: it is in `Tables.watched`.
    "writing pinned stalled fed watched",
)

# What a pod now adds to the totals, so that it can be taken out again.
COUNTED = record(
    "node job namespace request committed promised floor wanted memory tier fed",
    "load",
    "lasting elastic pending",
)

NODE = record(
    # committed: all that its pods may hold, with the room kept for released ones. bound: the part that
    # other schedulers see. promised: the shares of planned pods. floors: the least that all its pods
    # can hold. wanted: what they hold when none is below its request.
    # contested: room that another scheduler's waiting pods are about to take. fed: what its pods took of
    # the room that we made.
    "cpu memory slots first committed bound promised floors wanted requested used_memory pods "
    "lasting_cpu lasting_memory lasting_pods headroom fed contested",
    "load price utility solved_at due freed_at",
    # priced: `price` is from a solve while crowded. reclaim: no share above a request, for now.
    # shared: another scheduler has put a pod here while we watched.
    # coveted: whatever we free, another scheduler's pod would take.
    # draining: it is kept for an overdue pod. Set only on admission's scratch copy.
    "known schedulable priced reclaim coveted shared draining",
    "tier_load",
)

# attained: requested millicore-seconds so far. pod_seconds, ended: how long its pods ran, and how many
# ended. All three fade, and are as of `stamp`. use_ratio: use over request, or -1.
# window: while above 0, the most pods that may be between the queue and a node; `pending` counts them.
JOB = record(
    "namespace running waiting waiting_memory pods running_pods elastic_pods pending window",
    "weight attained pod_seconds ended stamp served_at use_ratio",
)
# lasting: the requests of its running pods that never end. Set only on admission's scratch copy:
# waiter: 1 + the lane that is first in line for its quota, or 0. kept: the quota kept for an overdue pod.
NAMESPACE = record("running running_memory running_pods lasting quota waiter kept", "weight")
HEADER = record("watched backlog changes", "use_ratio", "elastic measured")


class Tables(NamedTuple):
    """`facts`, `pods` and `counted` share their rows."""

    facts: np.ndarray
    pods: np.ndarray
    counted: np.ndarray
    watched: np.ndarray  # the rows that a tick must look at
    nodes: np.ndarray
    jobs: np.ndarray
    namespaces: np.ndarray
    header: np.ndarray  # one record


def blank(dtype: np.dtype, **values: float) -> np.ndarray:
    row = np.zeros(1, dtype)
    for name, value in values.items():
        row[name] = value
    return row


def grown(table: np.ndarray, size: int, filler: np.ndarray | None = None) -> np.ndarray:
    """The table with at least `size` rows. It grows by a factor, so that copying stays linear."""
    if size <= len(table):
        return table
    larger = np.zeros(max(size, len(table) * 3 // 2), table.dtype)
    larger[: len(table)] = table
    if filler is not None:
        larger[len(table) :] = filler
    return larger


class Rows(dict[Hashable, int]):
    """Gives each id a row of a table, and uses freed rows again."""

    def __init__(self) -> None:
        self.size = 0
        self._free: list[int] = []

    def __missing__(self, key: Hashable) -> int:
        if self._free:
            row = self._free.pop()
        else:
            row, self.size = self.size, self.size + 1
        self[key] = row
        return row

    def take(self, keys: Sequence[Hashable]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), np.int64, len(keys))

    def find(self, keys: Sequence[Hashable]) -> np.ndarray:
        return np.fromiter(map(self.get, keys, repeat(NO_ROW)), np.int64, len(keys))

    def free(self, keys: Sequence[Hashable]) -> None:
        self._free.extend(map(self.pop, keys))
