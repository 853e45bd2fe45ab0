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
    cluster_cpu: int


class Order(NamedTuple):
    """The lowest key goes first, and of equal keys the oldest pod.

    Each admitted pod adds its `step` to all keys of its job. Either may be one number for all.
    """

    key: np.ndarray | float
    step: np.ndarray | float = 0.0


class Strategy:
    """cpushare's own strategy. Subclass it for another one."""

    elastic = True  # else a pod keeps its entry share, and headroom and measured use play no part
    fair_to_namespaces = True  # the namespace with the least running CPU over weight goes first
    bounds_waiting = True  # a job that was passed over for too long goes first, and gets a node drained

    def order(self, waiting: Waiting) -> Order:
        return Order(waiting.job_running / waiting.job_weight, waiting.request / waiting.job_weight)

    def entry_share(self, waiting: Waiting) -> np.ndarray:
        """The least share with which a pod may start. Fixed load starts at its request regardless."""
        return waiting.floor

    def is_small(self, waiting: Waiting, settings: Settings) -> np.ndarray:
        """Which pods may use the express room."""
        return waiting.job_running + waiting.job_waiting <= settings.small_job * waiting.cluster_cpu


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
