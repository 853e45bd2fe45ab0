"""Applies a strategy to the queue, and plans the chosen pods onto their nodes."""

import numpy as np

from allocator.compiling import kernel
from scheduler.policy.accounting import restate, run_time
from scheduler.policy.choosing import TERMS, choose
from scheduler.policy.ledger import Ledger
from scheduler.policy.queue import Queue
from scheduler.policy.settings import Settings
from scheduler.policy.strategy import Strategy, Waiting
from scheduler.policy.tables import Stage, Tables

WORK_PER_TICK = 1_000_000  # lanes and nodes looked at; filter calls wait while a tick runs
_OF_JOB = ("weight", "running", "running_pods", "waiting", "waiting_memory", "attained")


class Admission:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings, strategy: Strategy) -> None:
        self._ledger, self._queue, self._settings, self._strategy = ledger, queue, settings, strategy
        self.ticked_at = 0.0
        self.advice: dict[int, int] = {}  # a node for a row, until the next tick

    def terms(self, now: float) -> np.ndarray:
        t, settings, strategy = self._ledger.t, self._settings, self._strategy
        active = self._queue.active()
        lanes = self._queue.lanes[active]
        jobs = t.jobs[lanes["job"]]
        use_ratio = np.where(jobs["use_ratio"] < 0, t.header["use_ratio"], jobs["use_ratio"])
        waiting = Waiting(
            **{name: lanes[name] for name in ("pods", "request", "floor", "memory", "created")},
            **{f"job_{name}": jobs[name] for name in _OF_JOB},
            job_use_ratio=use_ratio,
            job_run_time=_run_times(jobs, now),
            cluster_cpu=max(1, int(t.nodes["cpu"].sum())),
            cluster_memory=max(1, int(t.nodes["memory"].sum())),
        )
        terms = np.zeros(len(lanes), TERMS)
        terms["lane"] = active
        terms["key"], terms["step"] = strategy.order(waiting)
        share = np.minimum(np.maximum(strategy.entry_share(waiting), 1), lanes["spec"])
        terms["share"] = np.where(lanes["floor"] < lanes["request"], share, lanes["spec"])
        terms["saturation"] = np.inf
        if strategy.elastic:
            terms["load"] = use_ratio * lanes["request"]
            # Only a raised priority gets past saturation and into the express room.
            _, lowest = self._ledger.lowest_priorities(int(lanes["priority"].max()), now)
            ordinary = lanes["priority"] <= max(0, lowest)
            terms["spare"] = settings.express_room * (ordinary & ~strategy.is_small(waiting, settings))
            if t.header["measured"][0]:
                terms["saturation"][ordinary] = settings.saturation
        else:
            terms["load"] = terms["share"]
        return terms

    def admit(self, now: float) -> tuple[np.ndarray, float]:
        """Plan pods onto nodes. Returns their rows, and when to look again."""
        queue, t, strategy = self._queue, self._ledger.t, self._strategy
        self.ticked_at = now
        if not queue.members:
            return np.zeros(0, np.int64), np.inf
        terms = self.terms(now)
        limit = min(len(queue.lane_of), max(64, WORK_PER_TICK // (len(terms) + len(t.nodes))))
        chosen, nodes, ranks, wake = choose(
            t,
            queue.lanes,
            terms,
            self._ledger.allowed,
            self._take_advice(terms),
            strategy.fair_to_namespaces,
            self._settings.max_passed_over_seconds if strategy.bounds_waiting else np.inf,
            limit,
            now,
        )
        rows = np.array([queue.take(lane) for lane in terms["lane"][chosen].tolist()], np.int64)
        if len(rows):
            plan(t, rows, nodes, terms["share"][chosen], ranks, now)
        return rows, now if len(rows) == limit and queue.members else wake

    def _take_advice(self, terms: np.ndarray) -> np.ndarray:
        """The advised nodes, lane after lane: the pods of a lane are interchangeable."""
        by_lane: dict[int, list[int]] = {}
        for row, node in self.advice.items():
            if row in self._queue.lane_of:
                by_lane.setdefault(self._queue.lane_of[row], []).append(node)
        self.advice = {}
        nodes: list[int] = []
        for i, lane in enumerate(terms["lane"].tolist() if by_lane else ()):
            terms[i]["advised"] = len(nodes)
            nodes += by_lane.get(lane, ())
            terms[i]["advice_end"] = len(nodes)
        return np.array(nodes, np.int64)


@kernel
def _run_times(jobs: np.ndarray, now: float) -> np.ndarray:
    seconds = np.empty(len(jobs))
    for i in range(len(jobs)):
        seconds[i] = run_time(jobs[i], now)
    return seconds


@kernel
def plan(
    t: Tables, rows: np.ndarray, nodes: np.ndarray, shares: np.ndarray, ranks: np.ndarray, now: float
) -> None:
    for i in range(len(rows)):
        fact, pod = t.facts[rows[i]], t.pods[rows[i]]
        pod.stage, pod.node, pod.since, pod.rank = Stage.PLANNED, nodes[i], now, ranks[i]
        pod.target, pod.retry_at = fact.spec if t.header[0].elastic else shares[i], 0
    restate(t, rows, now)
