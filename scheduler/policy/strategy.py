"""The order of admission and the rule for shares: all that differs between cpushare and a baseline."""

import importlib
import runpy
from typing import NamedTuple

import numpy as np

from allocator.errors import UserError
from scheduler.policy.settings import Settings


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


class Strategy:
    """cpushare's own strategy. Subclass it for another one."""

    elastic = True  # else a pod keeps its entry share, and headroom and measured use play no part
    fair_to_namespaces = True  # the namespace with the least part of the cluster over its weight goes first
    bounds_waiting = True  # a job that was passed over for too long goes first, and gets a node drained

    def order(self, waiting: Waiting) -> Order:
        """Fair shares of running CPU, weighted steeply towards the jobs that are nearest their end.

        Like jobs share alike; among unlike ones, this is close to shortest remaining work first.
        """
        cost = work_left(waiting) ** 3 / waiting.job_weight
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
