"""The order of admission and the rule for shares: all that differs between cpushare and a baseline."""

import importlib
import runpy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from allocator.errors import UserError
from scheduler.policy.settings import Settings
from scheduler.policy.tuning import FEW_PODS, SCOUTS, WORK_LEFT_POWER


class Waiting(NamedTuple):
    """The queue, as columns with one entry for each group of identical pods. CPU is in millicores."""

    pods: np.ndarray
    request: np.ndarray  # of each pod, as are the next two
    floor: np.ndarray
    memory: np.ndarray
    created: np.ndarray
    job_weight: np.ndarray
    job_running: np.ndarray  # the requests of the job's pods that have a node
    job_running_pods: np.ndarray
    job_waiting: np.ndarray  # the requests of its other pods
    job_attained: np.ndarray  # requested millicore-seconds so far, fading over half an hour
    job_use_ratio: np.ndarray  # measured use over request: the job's, else all pods', else 1
    job_waiting_memory: np.ndarray
    job_waiting_pods: np.ndarray
    job_run_time: np.ndarray  # seconds for one waiting pod, judged by its stage's pods so far
    job_work_left: np.ndarray  # the seconds for which its waiting pods would fill what is scarce
    stage_running_pods: np.ndarray  # the job's pods of this size that have a node
    cluster_cpu: int
    cluster_memory: int
    room_freed_at: float = 0.0  # when a pod last ended or was deleted, on the clock of `created`


class Order(NamedTuple):
    """The lowest key goes first, and of equal keys the oldest pod.

    Each admitted pod adds its `step` to all keys of its job. Either may be one number for all.
    """

    key: np.ndarray | float
    step: np.ndarray | float = 0.0


class Switches(NamedTuple):
    """The policy's ideas. A strategy turns one on or off with a class attribute of the same name."""

    resizes: bool  # else a pod keeps its entry share
    keeps_headroom: bool  # on a crowded node, so that a newcomer binds at once
    avoids_saturation: bool  # a node whose cores are busy takes no pod beyond its requests
    places_by_need: bool  # else on the least allocated node, as kube-scheduler does
    prices_newcomers: bool  # a pod's first share is what it would buy at the node's last price
    holds_back_shares: bool  # on a busy node, so that a small job's full share counts for more
    shrinks_idle_first: bool  # an idle pod on a crowded node goes to its floor
    orders_by_scarcity: bool  # else CPU, memory and pod slots count alike in a job's work left
    sends_scouts: bool  # a few pods of each stage go ahead of their job
    fair_to_namespaces: bool  # the namespace with the least part of the cluster over its weight goes first
    bounds_waiting: bool  # a job that was passed over for too long goes first, and gets a node drained


class Strategy:
    """cpushare's own strategy. Subclass it for another one."""

    elastic = True  # the setting of every switch that the class does not name
    orders_by_scarcity = True
    sends_scouts = True
    fair_to_namespaces = True
    bounds_waiting = True

    @cached_property
    def switches(self) -> Switches:
        return Switches(*(bool(getattr(self, name, self.elastic)) for name in Switches._fields))

    def order(self, waiting: Waiting) -> Order:
        """Fair shares of running CPU, weighted steeply towards the jobs that are nearest their end.

        Like jobs share alike; among unlike ones, this is close to shortest remaining work first.
        """
        cost = waiting.job_work_left**WORK_LEFT_POWER / waiting.job_weight
        key = cost * (waiting.job_running + waiting.request)
        if self.switches.sends_scouts:  # which rank as if they were all that the job had left
            part = np.minimum(1, SCOUTS / waiting.job_waiting_pods)
            np.multiply(key, part**WORK_LEFT_POWER, out=key, where=waiting.stage_running_pods < SCOUTS)
        return Order(key, cost * waiting.request)

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        """The least share with which a pod may start. Fixed load starts at its request regardless."""
        return waiting.floor

    def is_small(self, waiting: Waiting, settings: Settings) -> np.ndarray:
        """Which pods may use the express room, and go to a node that larger jobs saturate."""
        has_few_pods = waiting.job_running_pods + waiting.job_waiting_pods <= FEW_PODS
        return has_few_pods | (waiting.job_work_left <= settings.small_job_seconds)


def load_strategy(name: str) -> Strategy:
    """Make the strategy `file.py:Class` or `package.module:Class`."""
    source, _, class_name = name.rpartition(":")
    if not source:
        raise UserError(f"the policy {name!r} is neither file.py:Class nor package.module:Class")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (OSError, ImportError, SyntaxError) as error:
        raise UserError(f"cannot load the policy {name!r}: {error}") from error
    kind = names.get(class_name)
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise UserError(f"{source} has no subclass of scheduler.policy.Strategy named {class_name!r}")
    return kind()
