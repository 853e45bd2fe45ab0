"""What is known of the cluster. It takes facts in any order, and any number of times."""

import numpy as np
from numpy.typing import ArrayLike

from allocator.compiled import inner, kernel
from scheduler.policy.facts import ANYWHERE, NO_NODE, Pod
from scheduler.policy.records import NO_ROW, Table, blank, grown
from scheduler.policy.state import index, lifecycle
from scheduler.policy.state.index import Entry, Index
from scheduler.policy.state.resize import note_status, yield_to_owner
from scheduler.policy.state.rows import NO_QUOTA, Header, JobRow, NamespaceRow, NodeRow, PodRow, Stage, Tables
from scheduler.policy.state.totals import mark_due, residents
from scheduler.policy.strategy import Switches
from scheduler.policy.tuning import LINGER_SECONDS

_NO_PRIORITY = 2**62
_NEW_POD, _NEW_JOB = blank(PodRow), blank(JobRow)


class Ledger:
    def __init__(self, switches: Switches, headroom: float) -> None:
        self._headroom = headroom if switches.keeps_headroom else 0.0
        self.t = Tables(
            pods=blank(PodRow)[:0].copy(),
            nodes=blank(NodeRow)[:0].copy(),
            jobs=blank(JobRow)[:0].copy(),
            namespaces=blank(NamespaceRow)[:0].copy(),
            header=blank(Header).copy(),
            watched=np.zeros(0, np.int64),
            node_sets=np.ones((1, 0), np.bool_),
        )
        self.header = self.t.header[0]
        self.header.switches = switches
        self.room_freed_at = 0.0
        self.rows, self._job_rows = Index(), Index()
        self.has_seen_foreign = self.has_seen_gangs = False
        self.allowances: dict[int, np.ndarray] = {}
        self._lowest_seen = _NO_PRIORITY
        self._lowest_bound, self._lowest_at = (_NO_PRIORITY, _NO_PRIORITY), -np.inf
        self.ask_lowest_again_at = np.inf  # if the last answer was an old one
        self._ended = Index(), Index()  # pods, since the last sweep and before it
        self._swept_at = -np.inf

    def observe_node(self, node: int, cpu: int, memory: int, pods: int, known: bool) -> None:
        self._note_news(node=node)
        row = self.t.nodes[node]
        if row.cpu != cpu:
            row.due = -np.inf
        row.cpu, row.memory, row.slots, row.headroom = cpu, memory, pods, int(self._headroom * cpu)
        row.has_foreign &= known  # its id may go to another node
        row.is_known = known

    def observe_node_set(self, node_set: int, nodes: np.ndarray) -> None:
        self._note_news(node=len(nodes) - 1, node_set=node_set)
        self.t.node_sets[node_set] = False
        self.t.node_sets[node_set, : len(nodes)] = nodes

    def observe_namespace(self, namespace: int, weight: float, quota: int | None, patience: float) -> None:
        self._note_news(namespace=namespace)
        row, quota = self.t.namespaces[namespace], NO_QUOTA if quota is None else quota
        self.header.changes += (weight, quota) != (row.weight, row.quota)
        row.weight, row.quota, row.patience = weight, quota, patience

    def observe_allowance(self, allowance: int, pods: np.ndarray) -> None:
        self._make_room(node=pods.shape[1] - 1)
        self.allowances[allowance] = pods

    def observe_gang(self, job: int, elsewhere: int) -> None:
        row = _take(self._job_rows.reserve(1), job)
        self._make_room()
        self.t.jobs[row].gang.elsewhere = elsewhere

    def observe_pods(self, facts: np.ndarray, now: float) -> np.ndarray:
        """Returns the rows of the facts that were news."""
        count, (recent, older) = len(facts), self._ended
        rows = np.empty((2, count), np.int64)
        node, namespace, node_set, priority, has_foreign, has_gangs = _locate(
            facts,
            self.rows.reserve(count),
            self._job_rows.reserve(count),
            recent.entries,
            older.entries,
            rows,
        )
        self.has_seen_gangs |= has_gangs
        self.has_seen_foreign |= has_foreign
        self._make_room(node, namespace, node_set)
        self._lowest_seen = min(self._lowest_seen, priority)
        return rows[0, : _absorb(self.t, facts, rows, now)]

    def forget_pods(self, ids: ArrayLike, now: float) -> np.ndarray:
        rows = np.array(ids, np.int64)
        rows = rows[: _free(self.rows.entries, self._ended[0].reserve(len(rows)), rows)]
        lifecycle.end(self.t, rows, now)
        self.room_freed_at = now
        if now - self._swept_at > LINGER_SECONDS:
            self._swept_at, self._ended = now, (Index(), self._ended[0])
            _free_idle(self.t.jobs, self._job_rows.entries, now)
        return rows

    def find(self, ids: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The rows of those pods that are still known, and which they are."""
        rows = np.array(ids, np.int64, ndmin=1)
        known = np.empty(len(rows), np.bool_)
        return rows[: _find(self.rows.entries, rows, known)], known

    def lowest_priorities(self, highest: int, now: float) -> tuple[int, int]:
        """The lowest priority of all bound pods, and of ours, to compare with priorities up to `highest`."""
        self.ask_lowest_again_at = np.inf
        if highest <= self._lowest_seen:  # as on most clusters, so they are spared the scan
            return highest, highest
        if now < self._lowest_at + 1:
            self.ask_lowest_again_at = self._lowest_at + 1
        else:
            before, (placed, _) = self._lowest_bound, residents(self.t, np.arange(len(self.t.nodes)))
            self._lowest_bound, self._lowest_at = _lowest_bound(self.t.pods, placed), now
            self.header.news += before != self._lowest_bound
        return self._lowest_bound

    def _note_news(self, **largest_ids: int) -> None:
        self.header.news += 1
        self._make_room(**largest_ids)

    def _make_room(self, node: int = NO_NODE, namespace: int = -1, node_set: int = ANYWHERE) -> None:
        t, sets = self.t, len(self.t.node_sets)
        has_rows = self.rows.size <= len(t.pods) and self._job_rows.size <= len(t.jobs)
        if has_rows and node < len(t.nodes) and namespace < len(t.namespaces) and node_set < sets:
            return
        pods, nodes = grown(t.pods, self.rows.size, PodRow), grown(t.nodes, node + 1, NodeRow)
        more = (
            (0, max(node_set + 1 - sets, sets) if node_set >= sets else 0),
            (0, len(nodes) - len(t.nodes)),
        )
        self.t = t._replace(
            pods=pods,
            nodes=nodes,
            jobs=grown(t.jobs, self._job_rows.size, JobRow),
            namespaces=grown(t.namespaces, namespace + 1, NamespaceRow),
            watched=t.watched if pods is t.pods else np.resize(t.watched, len(pods)),
            node_sets=np.pad(t.node_sets, more) if np.any(more) else t.node_sets,
        )
        self.t.node_sets[ANYWHERE] = True


_take = kernel(index.take)


@kernel
def _locate(
    facts: Table[Pod],
    pods: Table[Entry],
    jobs: Table[Entry],
    ended: Table[Entry],
    ended_before: Table[Entry],
    rows: np.ndarray,
) -> tuple[int, int, int, int, bool, bool]:
    """Write the row of each fact's pod, and below it of its job. Returns the facts' extremes."""
    node, namespace, node_set, priority = NO_NODE, 0, 0, _NO_PRIORITY
    has_foreign = has_gangs = False
    for i, fact in enumerate(facts):
        rows[0, i] = index.find(pods, fact.id)
        if rows[0, i] == NO_ROW:
            if index.find(ended, fact.id) != NO_ROW or index.find(ended_before, fact.id) != NO_ROW:
                continue
            rows[0, i] = index.take(pods, fact.id)
        rows[1, i] = index.take(jobs, fact.job)
        node, namespace = max(node, fact.node), max(namespace, fact.namespace)
        node_set, priority = max(node_set, fact.node_set), min(priority, fact.priority)
        has_foreign |= not fact.managed
        has_gangs |= fact.min_pods > 1
    return node, namespace, node_set, priority, has_foreign, has_gangs


@kernel
def _find(pods: Table[Entry], ids: np.ndarray, known: np.ndarray) -> int:
    """Overwrite `ids` with the rows of the known ones. Returns how many those are, as does `_free`."""
    count = 0
    for i in range(len(ids)):
        ids[count] = index.find(pods, ids[i])
        known[i] = ids[count] != NO_ROW
        count += known[i]
    return count


@kernel
def _free(pods: Table[Entry], ended: Table[Entry], ids: np.ndarray) -> int:
    count = 0
    for id in ids:
        index.take(ended, id)
        row = index.find(pods, id)
        if row != NO_ROW:
            index.free(pods, row)
            ids[count], count = row, count + 1
    return count


@kernel
def _free_idle(jobs: Table[JobRow], entries: Table[Entry], now: float) -> None:
    for row in range(entries[0].id):
        if entries[row + 1].is_used and jobs[row].pods == 0 and now - jobs[row].faded_at > LINGER_SECONDS:
            index.free(entries, row)
            jobs[row] = _NEW_JOB[0]


@kernel
def _lowest_bound(pods: Table[PodRow], rows: np.ndarray) -> tuple[int, int]:
    of_all = of_ours = _NO_PRIORITY
    for row in rows:
        pod = pods[row]
        if pod.lifecycle.stage == Stage.BOUND:
            of_all = min(of_all, pod.fact.priority)
            of_ours = min(of_ours, pod.fact.priority) if pod.fact.managed else of_ours
    return of_all, of_ours


@kernel
def _absorb(t: Tables, facts: Table[Pod], located: np.ndarray, now: float) -> int:
    """Moves the rows of the facts that were news to the front. Returns how many they are."""
    pods, rows, jobs, count = t.pods, located[0], located[1], 0
    for i in range(len(rows)):
        if rows[i] == NO_ROW:
            continue
        row, fact, job = rows[i], facts[i], t.jobs[jobs[i]]
        pod = pods[row]
        if pod.lifecycle.stage == Stage.GONE:
            is_watched, pods[row] = pod.is_watched, _NEW_POD[0]
            pod.is_watched = is_watched
        elif fact.version < pod.fact.version:
            continue
        if not job.is_used:
            job.is_used, job.faded_at = True, now
        if job.waiting == 0:
            job.served_at, job.gang.passed_at = now, np.inf
        job.namespace = fact.namespace
        was_bound = pod.lifecycle.stage == Stage.BOUND
        if was_bound and _problem_of(pod.fact) != _problem_of(fact):
            mark_due(t.nodes[pod.lifecycle.node], now)
        has_moved_on = not was_bound or pod.fact.kubelet != fact.kubelet
        has_other_nodes = (pod.fact.node_set, pod.fact.unvetted) != (fact.node_set, fact.unvetted)
        if was_bound and pod.fact.request != fact.request:
            yield_to_owner(pod)
        pod.fact, pod.job = fact, jobs[i]
        if fact.node != NO_NODE:
            note_status(pod, has_moved_on, now)
        lifecycle.follow_fact(t, row, has_other_nodes, now)
        rows[count], count = row, count + 1
    return count


@inner
def _problem_of(fact: Pod) -> tuple:
    """What a node's solve depends on, beside the totals."""
    return fact.spec, fact.ceiling, fact.curve, fact.shape
