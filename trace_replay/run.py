"""The record of one workload under one policy, on any kind of cluster. Every metric derives from it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trace_replay.workload import Floats, Ints


class Shares(NamedTuple):
    """From `time` on, `pod` held `share`: a row for each binding and each resize that a status showed."""

    pod: Ints
    time: Floats
    share: Ints


@dataclass
class Run:
    """Arrays have an entry for each pod of the workload. Times are trace seconds, NaN for what never came."""

    created: Floats
    bound: Floats
    started: Floats
    ended: Floats  # NaN also for a pod that failed, or that never ends
    shares: Shares
    resizes: int = 0  # every call of pods/resize, also those that set a share before binding
    running_resizes: int = 0  # those on a pod that was already bound
    capacity_violations: int = 0  # writes that took a node over its CPU, memory or pod limit
    pods_failed: int = 0  # refused by a kubelet
    solve_gaps: Floats = field(default_factory=lambda: np.empty(0))  # each solve's, from 0 (optimal) to 1
    used: list[tuple[float, float]] = field(default_factory=list)  # times and NodeModel.used, if known
    wall_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)  # anything that a reader of the results must know
