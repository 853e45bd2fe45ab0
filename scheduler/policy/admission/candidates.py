"""Applies a strategy to the queue, and plans the chosen pods onto their nodes."""

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Queue
from scheduler.policy.admission.round import TERMS, choose
from scheduler.policy.settings import Settings
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import restate, run_time
from scheduler.policy.strategy import Strategy, Waiting

WORK_PER_TICK = 1_000_000  # lanes and nodes looked at; filter calls wait while a tick runs


class Admission:
    def __init__(self, ledger: Ledger, queue: Queue, settings: Settings, strategy: Strategy) -> None:
        self._ledger, self._queue, self._settings, self._strategy = ledger, queue, settings, strategy
        self.ticked_at = 0.0
        self.advice: dict[int, int] = {}  # a node for a row, until the next tick

    def terms(self, now: float) -> np.ndarray:
        t, settings, strategy, lanes = self._ledger.t, self._settings, self._strategy, self._queue.lanes
        active = self._queue.active()
        fields, highest = _describe(lanes, active, t.jobs, t.nodes, t.header, now)
        waiting = Waiting(*fields)
        terms = np.zeros(len(active), TERMS)
        terms["key"], terms["step"] = strategy.order(waiting)
        terms["share"] = strategy.entry_share(waiting)
        ordinary = 0
        if strategy.elastic:
            terms["small"] = strategy.is_small(waiting, settings)
            ordinary = max(0, self._ledger.lowest_priorities(highest, now)[1])
        express_room, saturation = float(settings.express_room), float(settings.saturation)
        _complete(terms, lanes, active, waiting.job_use_ratio, t.header, ordinary, express_room, saturation)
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
        rows = queue.take(terms["lane"][chosen].tolist())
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
def _describe(
    lanes: np.ndarray, active: np.ndarray, jobs: np.ndarray, nodes: np.ndarray, header: np.ndarray, now: float
) -> tuple[tuple, int]:
    """The fields of `Waiting`, and the highest priority."""
    ints, floats = np.empty((8, len(active)), np.int64), np.empty((5, len(active)))
    pods, request, floor, memory, running, running_pods, waiting, waiting_memory = ints
    created, weight, attained, use_ratio, seconds = floats
    highest = lanes[active[0]].priority
    for i in range(len(active)):
        lane = lanes[active[i]]
        job, highest = jobs[lane.job], max(highest, lane.priority)
        pods[i], request[i], floor[i], memory[i] = lane.pods, lane.request, lane.floor, lane.memory
        created[i], weight[i], attained[i] = lane.created, job.weight, job.attained
        running[i], running_pods[i] = job.running, job.running_pods
        waiting[i], waiting_memory[i] = job.waiting, job.waiting_memory
        use_ratio[i] = header[0].use_ratio if job.use_ratio < 0 else job.use_ratio
        seconds[i] = run_time(job, now)
    cluster_cpu = cluster_memory = 0
    for node in nodes:
        cluster_cpu, cluster_memory = cluster_cpu + node.cpu, cluster_memory + node.memory
    of_job = (weight, running, running_pods, waiting, attained, use_ratio, waiting_memory, seconds)
    of_cluster = (max(1, cluster_cpu), max(1, cluster_memory))
    return (pods, request, floor, memory, created) + of_job + of_cluster, highest  # noqa: RUF005


@kernel
def _complete(
    terms: np.ndarray,
    lanes: np.ndarray,
    active: np.ndarray,
    use_ratio: np.ndarray,
    header: np.ndarray,
    ordinary_priority: int,
    express_room: float,
    saturation: float,
) -> None:
    """Add to the strategy's answers the terms that are not its to choose."""
    for i in range(len(terms)):
        term, lane = terms[i], lanes[active[i]]
        term.lane, term.saturation = active[i], np.inf
        term.share = min(max(term.share, 1), lane.spec) if lane.floor < lane.request else lane.spec
        term.load = use_ratio[i] * lane.request if header[0].elastic else term.share
        # Only a raised priority gets past saturation and into the express room.
        if header[0].elastic and lane.priority <= ordinary_priority:
            term.spare = 0.0 if term.small else express_room
            term.saturation = saturation if header[0].measured else np.inf


@kernel
def plan(
    t: Tables, rows: np.ndarray, nodes: np.ndarray, shares: np.ndarray, ranks: np.ndarray, now: float
) -> None:
    for i in range(len(rows)):
        fact, pod = t.facts[rows[i]], t.pods[rows[i]]
        pod.stage, pod.node, pod.since, pod.rank = Stage.PLANNED, nodes[i], now, ranks[i]
        pod.target, pod.retry_at = fact.spec if t.header[0].elastic else shares[i], 0
    restate(t, rows, now)
