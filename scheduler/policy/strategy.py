"""The order of admission and the rule for shares: all that differs between cpushare and a baseline."""

import importlib
import runpy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from allocator.errors import UserError
from scheduler.policy.settings import Settings
from scheduler.policy.tuning import WORK_LEFT_POWER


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
    job_run_time: np.ndarray  # seconds for one pod, judged by the job's pods so far
    cluster_cpu: int
    cluster_memory: int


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
    keeps_express_room: bool  # for small jobs
    avoids_saturation: bool  # a node whose cores are busy takes no pod beyond its requests
    places_by_need: bool  # else on the least allocated node, as kube-scheduler does
    prices_newcomers: bool  # a pod's first share is what it would buy at the node's last price
    shrinks_idle_first: bool  # an idle pod on a crowded node goes to its floor
    fair_to_namespaces: bool  # the namespace with the least part of the cluster over its weight goes first
    bounds_waiting: bool  # a job that was passed over for too long goes first, and gets a node drained


class Strategy:
    """cpushare's own strategy. Subclass it for another one."""

    elastic = True  # the setting of every switch that the class does not name
    fair_to_namespaces = True
    bounds_waiting = True

    @cached_property
    def switches(self) -> Switches:
        return Switches(*(bool(getattr(self, name, self.elastic)) for name in Switches._fields))

    def order(self, waiting: Waiting) -> Order:
        """Fair shares of running CPU, weighted steeply towards the jobs that are nearest their end.

        Like jobs share alike; among unlike ones, this is close to shortest remaining work first.
        """
        cost = work_left(waiting) ** WORK_LEFT_POWER / waiting.job_weight
        return Order(cost * (waiting.job_running + waiting.request), cost * waiting.request)

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        """The least share with which a pod may start. Fixed load starts at its request regardless."""
        return waiting.floor

    def is_small(self, waiting: Waiting, settings: Settings) -> np.ndarray:
        """Which pods may use the express room."""
        return work_left(waiting) <= settings.small_job_seconds


def work_left(waiting: Waiting) -> np.ndarray:
    """An estimate of the seconds for which each job's waiting pods would fill the cluster's CPU or memory."""
    cpu = waiting.job_waiting * waiting.job_use_ratio / waiting.cluster_cpu
    return (cpu + waiting.job_waiting_memory / waiting.cluster_memory) * waiting.job_run_time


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
