"""What is known of the cluster. It takes facts in any order, and any number of times."""

from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import kernel
from scheduler.policy.facts import NO_NODE, POD, Kubelet
from scheduler.policy.shares.resize import note_status
from scheduler.policy.state.rows import (
    COUNTED,
    HEADER,
    JOB,
    NAMESPACE,
    NO_QUOTA,
    NO_ROW,
    NODE,
    STATE,
    Rows,
    Stage,
    Tables,
    blank,
    grown,
)
from scheduler.policy.state.totals import restate

_NO_PRIORITY = 2**62
# How long an ended pod's late facts are recognised, and an empty job keeps its history between stages.
LINGER_SECONDS = 120.0

_NEW_NODE = blank(NODE, first=NO_ROW, due=np.inf, solved_at=-np.inf, freed_at=-np.inf)
_NEW_COUNTED = blank(COUNTED, node=NO_NODE, job=NO_ROW)
_NEW_NAMESPACE = blank(NAMESPACE, weight=1, quota=NO_QUOTA)
_NEW_STATE = blank(STATE, node=NO_NODE, use=-1)


class Ledger:
    def __init__(self, elastic: bool, headroom: float) -> None:
        self._headroom = headroom if elastic else 0.0
        self.t = Tables(
            facts=np.zeros(0, POD),
            pods=np.zeros(0, STATE),
            counted=np.zeros(0, COUNTED),
            watched=np.zeros(0, np.int64),
            nodes=np.zeros(0, NODE),
            jobs=np.zeros(0, JOB),
            namespaces=np.zeros(0, NAMESPACE),
            header=blank(HEADER, elastic=elastic, use_ratio=1),
        )
        self.rows = Rows()
        self.job_rows = Rows()
        self.allowed = np.ones((1, 0), np.bool_)  # placement x node
        self._lowest_seen = _NO_PRIORITY
        self._lowest_bound, self._lowest_at = (_NO_PRIORITY, _NO_PRIORITY), -np.inf
        self._ended: tuple[set[int], set[int]] = (set(), set())
        self._swept_at = -np.inf

    def observe_node(
        self, node: int, cpu: int, memory: int, pods: int, schedulable: bool, known: bool
    ) -> None:
        self._make_room(node=node)
        record = self.t.nodes[node]
        if record["cpu"] != cpu:
            record["due"] = -np.inf
        record["cpu"], record["memory"], record["slots"] = cpu, memory, pods
        record["shared"] &= known  # its id may go to another node
        record["headroom"] = int(self._headroom * cpu)
        record["schedulable"], record["known"] = schedulable, known

    def observe_placement(self, placement: int, nodes: np.ndarray) -> None:
        self._make_room(node=len(nodes) - 1, placement=placement)
        self.allowed[placement] = False
        self.allowed[placement, : len(nodes)] = nodes

    def observe_namespace(self, namespace: int, weight: float, quota: int | None) -> None:
        self._make_room(namespace=namespace)
        record = self.t.namespaces[namespace]
        terms = (weight, NO_QUOTA if quota is None else quota)
        if terms != (record["weight"], record["quota"]):
            record["weight"], record["quota"] = terms
            self.t.header["changes"] += 1

    def observe_pods(self, facts: np.ndarray, now: float) -> np.ndarray:
        """Returns the rows of the facts that were news."""
        ids = facts["id"].tolist()
        recent, older = self._ended
        if not (recent.isdisjoint(ids) and older.isdisjoint(ids)):
            facts = facts[[pod not in recent and pod not in older for pod in ids]]
            ids = facts["id"].tolist()
        if not ids:
            return np.zeros(0, np.int64)
        rows, jobs = self.rows.take(ids), self.job_rows.take(facts["job"].tolist())
        node, namespace, placement, priority = _extremes(facts)
        self._make_room(node, namespace, placement)
        self._lowest_seen = min(self._lowest_seen, priority)
        return _absorb(self.t, facts, rows, jobs, _NEW_STATE, now)

    def forget_pods(self, ids: list[int], now: float) -> np.ndarray:
        self._ended[0].update(ids)
        known = [pod for pod in dict.fromkeys(ids) if pod in self.rows]
        rows = self.rows.take(known)
        self.rows.free(known)
        self.t.pods["stage"][rows] = Stage.GONE
        restate(self.t, rows, now)
        if now - self._swept_at > LINGER_SECONDS:
            self._sweep(now)
        return rows

    def find(self, ids: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The rows of those pods that are still known, and which they are."""
        rows = self.rows.find(np.asarray(ids).tolist())
        known = rows != NO_ROW
        return rows[known], known

    def lowest_priorities(self, highest: int, now: float) -> tuple[int, int]:
        """The lowest priority of all bound pods, and of ours, to compare with priorities up to `highest`."""
        if highest <= self._lowest_seen:  # as on most clusters, so they are spared the scan
            return highest, highest
        if now >= self._lowest_at + 1:
            self._lowest_bound, self._lowest_at = _lowest_bound(self.t), now
        return self._lowest_bound

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        self._ended = (set(), self._ended[0])
        jobs = self.t.jobs
        idle = (jobs["pods"] == 0) & (now - jobs["stamp"] > LINGER_SECONDS)
        rows = np.fromiter(self.job_rows.values(), np.int64, len(self.job_rows))
        self.job_rows.free(list(compress(self.job_rows, idle[rows].tolist())))
        jobs["weight"][idle] = 0

    def _make_room(self, node: int = NO_NODE, namespace: int = -1, placement: int = 0) -> None:
        t, pods = self.t, self.rows.size
        if (
            pods <= len(t.pods)
            and self.job_rows.size <= len(t.jobs)
            and node < len(t.nodes)
            and namespace < len(t.namespaces)
            and placement < len(self.allowed)
        ):
            return
        self.t = Tables(
            grown(t.facts, pods),
            grown(t.pods, pods),
            grown(t.counted, pods, _NEW_COUNTED),
            grown(t.watched, pods),
            grown(t.nodes, node + 1, _NEW_NODE),
            grown(t.jobs, self.job_rows.size),
            grown(t.namespaces, namespace + 1, _NEW_NAMESPACE),
            t.header,
        )
        placements, nodes = self.allowed.shape
        if placement >= placements or len(self.t.nodes) > nodes:
            more = max(placement + 1, 2 * placements) - placements if placement >= placements else 0
            self.allowed = np.pad(self.allowed, ((0, more), (0, len(self.t.nodes) - nodes)))
            self.allowed[0] = True


@kernel
def _extremes(facts: np.ndarray) -> tuple[int, int, int, int]:
    node, namespace, placement, priority = NO_NODE, 0, 0, facts[0].priority
    for fact in facts:
        node, namespace = max(node, fact.node), max(namespace, fact.namespace)
        placement, priority = max(placement, fact.placement), min(priority, fact.priority)
    return node, namespace, placement, priority


@kernel
def _lowest_bound(t: Tables) -> tuple[int, int]:
    facts, pods = t.facts, t.pods
    of_all = of_ours = _NO_PRIORITY
    for row in range(len(pods)):
        if pods[row].stage == Stage.BOUND:
            of_all = min(of_all, facts[row].priority)
            if facts[row].managed:
                of_ours = min(of_ours, facts[row].priority)
    return of_all, of_ours


@kernel
def _absorb(
    t: Tables, news: np.ndarray, rows: np.ndarray, jobs: np.ndarray, new_state: np.ndarray, now: float
) -> np.ndarray:
    facts, pods = t.facts, t.pods
    fresh = np.empty(len(rows), np.int64)
    count = 0
    for i in range(len(rows)):
        row, fact, job = rows[i], news[i], t.jobs[jobs[i]]
        pod = pods[row]
        first = pod.stage == Stage.GONE
        if not first and fact.version < facts[row].version:
            continue
        if job.weight == 0:
            job.attained = job.pod_seconds = job.ended = 0
            job.stamp, job.use_ratio, job.window = now, -1, 0
        if job.waiting == 0:
            job.served_at = now
        job.weight, job.namespace = fact.job_weight, fact.namespace
        if first:
            watched = pod.watched
            pods[row] = new_state[0]
            pod.watched, pod.stage, pod.since = watched, Stage.QUEUED, now
        elif pod.stage == Stage.BOUND:
            old = facts[row]
            if old.kubelet != fact.kubelet:
                pod.since = now
            if (old.ceiling, old.curve, old.shape, old.job_weight) != (
                fact.ceiling,
                fact.curve,
                fact.shape,
                fact.job_weight,
            ) or old.spec != fact.spec:
                t.nodes[pod.node].due = min(t.nodes[pod.node].due, now)
        facts[row], pod.job = fact, jobs[i]
        if fact.node != NO_NODE:
            if pod.stage != Stage.BOUND:
                node = t.nodes[fact.node]
                node.shared |= not (first or fact.managed)
                pod.fed = not (first or fact.managed) and node.wanted + fact.request > node.cpu
                pod.stage, pod.node, pod.since, pod.target = Stage.BOUND, fact.node, now, 0
                pod.retry_at, pod.failures, pod.writing = 0, 0, False
                job.window = min(2 * job.window, 1 << 40)
            if fact.kubelet == Kubelet.INFEASIBLE and fact.spec != fact.actual:
                pod.pinned = True
            note_status(fact, pod)
        fresh[count] = row
        count += 1
    restate(t, fresh[:count], now)
    return fresh[:count]
