"""The counters and histograms of docs/monitoring.md. See endpoints/gauges.py for nodes and namespaces."""

import itertools
import time
from typing import TypeVar

import numpy as np
import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from allocator.problems import Problems, Solutions
from scheduler.policy.facts import Outcome

prometheus_client.disable_created_metrics()

M = TypeVar("M", Counter, Histogram)
VERBS = ("filter", "prioritize", "bind", "preempt", "gate")
DIRECTIONS = ("shrink", "grow")
OUTCOMES = tuple(outcome.name.lower() for outcome in Outcome)
_QUICK = (0.0001, 0.00025, 0.0005, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
_SLOW = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600)

FORGET_SECONDS = 3600  # after its last pod, a namespace's counters go


class Starts:
    """For each namespace: pods bound, the seconds that they waited, and how many started early."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, float, int]] = {}
        self._active_at: dict[str, float] = {}
        self._swept_at = time.monotonic()

    def count(self, namespace: str, waited: float, is_early: bool) -> None:
        pods, seconds, early = self._counts.get(namespace, (0, 0.0, 0))
        self._counts[namespace] = pods + 1, seconds + waited, early + is_early
        self._touch([namespace])

    def columns(self, active: list[str]) -> tuple[list[str], np.ndarray]:
        """The namespaces and their three counts. Those that are `active` show from zero."""
        self._touch(active)
        counts = [self._counts.get(name, (0, 0.0, 0)) for name in self._active_at]
        return list(self._active_at), np.array(counts).reshape(-1, 3).T

    def _touch(self, namespaces: list[str]) -> None:
        now = time.monotonic()
        self._active_at.update(dict.fromkeys(namespaces, now))
        if now > self._swept_at + FORGET_SECONDS / 10:
            self._active_at = {name: at for name, at in self._active_at.items() if now < at + FORGET_SECONDS}
            self._counts = {name: counts for name, counts in self._counts.items() if name in self._active_at}
            self._swept_at = now


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, histogram, gauge = self._counter, self._histogram, self._gauge
        self.bound = counter("pods_bound", "Pods bound.")
        self.wait = histogram("pod_wait_seconds", "From a pod's creation to its binding.", _SLOW)
        self.starts = Starts()
        self.placeholders = gauge("placeholder_pods", "Pods that show autoscalers the queue.")
        self.held_nodes = gauge("held_nodes", "Nodes that autoscalers are asked to keep.")
        self.autoscaler_errors = counter("autoscaler_errors", "Failed writes of placeholders and holds.")
        self.releases = counter("releases", "Waiting pods handed to kube-scheduler.", outcome=OUTCOMES)
        self.resizes = counter("resizes", "Resizes sent.", direction=DIRECTIONS, outcome=OUTCOMES)
        self.resize_time = histogram(
            "resize_duration_seconds", "From a resize to its acknowledgement.", _SLOW, direction=DIRECTIONS
        )
        self.stalled = counter(
            "resizes_stalled", "Resizes that the kubelet did not apply.", reason=("deferred", "infeasible")
        )
        self.request_time = histogram("request_duration_seconds", "Time to answer.", _QUICK, verb=VERBS)
        self.request_errors = counter("request_errors", "Requests answered with an error.", verb=VERBS)
        self.tick_time = histogram("tick_duration_seconds", "One pass of the policy.", _QUICK)
        self.bad_annotations = counter("bad_annotations", "Pods made fixed load by a bad annotation.")
        self.events = counter("events", "Kubernetes Events.", outcome=("sent", "failed", "dropped"))
        self.solves = counter("solves", "Batches solved.", device=("cpu", "cuda"))
        self.solve_time = histogram("solve_duration_seconds", "Time for one batch.", _QUICK)
        self.batch_nodes = histogram(
            "solve_batch_nodes", "Nodes in a batch.", (1, 4, 16, 64, 256, 1024, 4096)
        )
        self.gap = histogram(
            "solve_gap",
            "A batch's widest duality gap for each unit of weight.",
            (1e-5, 1e-4, 1e-3, 0.01, 0.1),
        )
        self.backstop = counter(
            "solver_backstop", "Nodes that went to the classical method.", result=("needed", "won")
        )
        self.solver_errors = counter("solver_errors", "Failures of the solver.", kind=("device", "solve"))
        self.gpu_failing = gauge("gpu_failing", "1 while a GPU that was asked for is out of use.")
        self.leader = gauge("leader", "1 on the replica that writes.")
        self.dry_run = gauge("dry_run", "1 when nothing is written.")
        self.cache_age = gauge("cache_age_seconds", "Time since a watch was known to be current.", "resource")
        self.measured_pods = gauge("measured_pods", "Pods in the last reading from metrics.k8s.io.")
        self.build = gauge("build_info", "What is running.", "version", "model", "solver")

    def solved(self, problems: Problems, solutions: Solutions, seconds: float) -> None:
        statistics = solutions.statistics
        self.solves.labels(statistics.device).inc()
        self.solve_time.observe(seconds)
        self.batch_nodes.observe(len(problems))
        gaps = (solutions.bound - solutions.utility) / np.maximum(problems.total(problems.weight), 1e-300)
        self.gap.observe(np.max(gaps, initial=0.0, where=np.isfinite(gaps)))
        self.backstop.labels("needed").inc(statistics.backstop_needed)
        self.backstop.labels("won").inc(statistics.backstop_won)
        self.solver_errors.labels("device").inc(statistics.device_errors)

    def _counter(self, name: str, text: str, **labels: tuple[str, ...]) -> Counter:
        return _at_zero(Counter(f"cpushare_{name}", text, list(labels), registry=self.registry), labels)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], **labels: tuple[str, ...]
    ) -> Histogram:
        metric = Histogram(f"cpushare_{name}", text, list(labels), registry=self.registry, buckets=buckets)
        return _at_zero(metric, labels)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"cpushare_{name}", text, labels, registry=self.registry)


def _at_zero(metric: M, labels: dict[str, tuple[str, ...]]) -> M:
    """A series that first appears at 1 shows no increase, and so fires no alert."""
    for values in itertools.product(*labels.values()) if labels else ():
        metric.labels(*values)
    return metric
