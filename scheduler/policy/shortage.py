"""What the cluster lacks, as node autoscalers need to be told. CPU is in millicores."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.admission.queue import Obstacle, Queue
from scheduler.policy.describing import queued, running_sums, turns
from scheduler.policy.facts import NO_NODE
from scheduler.policy.records import NO_ROW
from scheduler.policy.state.gangs import missing
from scheduler.policy.state.rows import Stage, Tables
from scheduler.policy.state.totals import residents

NEEDS_NODES = (Obstacle.ROOM, Obstacle.GANG_ROOM, Obstacle.TOO_LARGE)
_NO_GANG = -1


class Slack(NamedTuple):
    """What looks free on the crowded nodes, only because their pods are shrunken. One entry a node."""

    node: np.ndarray
    cpu: np.ndarray
    memory: np.ndarray
    slots: np.ndarray
    all_cpu: np.ndarray
    all_memory: np.ndarray


class Shortage:
    """A view of the policy as it stands. Do not keep it."""

    def __init__(self, t: Tables, queue: Queue) -> None:
        self._t, self._queue, self._nodes = t, queue, t.nodes.view()
        self._is_crowded = self._nodes["is_known"] & (self._nodes["wanted"] > self._nodes["cpu"])

    def pods(self, since: float, most: int) -> list[int]:
        """The pods that have waited since then, and that a new node would start.

        Namespaces take turns at `most`, as do their kinds of pod: one kind may be too large for any node.
        """
        t, classes = self._t, self._queue.classes.view()
        like, obstacle = classes["like"], self._queue.obstacles()
        counts = np.isin(obstacle, NEEDS_NODES) & (like["created"] <= since)
        counts &= (like["nominated"] == NO_NODE) & ~like["is_replica"]
        active = self._queue.active()
        if not counts[active].any():
            return []
        # kube-scheduler may refuse a pod that it has not seen, say for a missing claim. A sibling tells.
        has_nodes = np.asarray(t.node_sets.any(axis=1))
        vetted = active[~like["unvetted"][active] & has_nodes[like["node_set"][active]]]
        is_gang = obstacle != Obstacle.ROOM  # which is not let out, so we could wait for ever
        counts &= ~like["unvetted"] | is_gang | np.isin(like["job"], like["job"][vetted])
        rows, of = queued(self._queue)
        rows, of = rows[counts[of]], of[counts[of]]
        order = np.lexsort((t.pods.view()["fact"]["gated"][rows], like["namespace"][of]))
        rows, of = rows[order], of[order]
        namespace, namespaces = like["namespace"][of], t.namespaces.view()
        request = like["request"][of] * like["waits_for_quota"][of]
        left = (namespaces["quota"] - namespaces["in_quota"])[namespace]
        in_quota = (running_sums(request, namespace) <= left) | (request == 0)
        rows, of, namespace = rows[in_quota], of[in_quota], namespace[in_quota]
        kind = like["node_set"][of] * 2**42 + like["request"][of] + like["memory"][of]
        turn = turns(namespace, turns(kind * len(namespaces) + namespace, np.arange(len(rows))))
        gang = np.where(like["is_member"], like["job"], _NO_GANG)[of]
        return t.pods.view()["fact"]["id"][rows[self._first(turn, gang, most)]].tolist()

    def _first(self, turn: np.ndarray, gang: np.ndarray, most: int) -> np.ndarray:
        """The indices of the first pods by turn. A gang comes whole or not at all: no part of one starts."""
        jobs, gang = np.unique(gang, return_inverse=True)
        needs = np.array([0 if job == _NO_GANG else missing(self._t.jobs[job].gang) for job in jobs], int)
        whole_at, completes = np.zeros(len(jobs), int), turns(gang, turn) + 1 == needs[gang]
        whole_at[gang[completes]] = turn[completes]
        order = np.lexsort((gang, np.maximum(turn, whole_at[gang])))
        chosen = order[(needs <= np.bincount(gang).clip(max=most))[gang[order]]][:most]
        return chosen[(needs <= np.bincount(gang[chosen], minlength=len(jobs)))[gang[chosen]]]

    def slack(self) -> Slack:
        numbers = np.flatnonzero(self._is_crowded)
        nodes = self._nodes[numbers]
        free = (
            (nodes[of] - nodes[used]).clip(0)
            for of, used in (("cpu", "bound"), ("memory", "used_memory"), ("slots", "pods"))
        )
        return Slack._make((numbers, *free, nodes["cpu"], nodes["memory"]))

    def allows(self, node_set: int) -> np.ndarray:
        return self._t.node_sets[node_set]

    def needed_nodes(self) -> list[int]:
        """Those that the cluster could not spare if all pods had their requests, while some have not."""
        nodes = self._nodes
        if not self._is_crowded.any():
            return []
        in_use = self._is_crowded | (nodes["is_known"] & (nodes["pods"] > nodes["long_running_pods"]))
        spare = (nodes["cpu"] - nodes["wanted"])[in_use].sum()
        return np.flatnonzero(self._is_crowded | (in_use & (nodes["cpu"] > spare))).tolist()

    def our_pods_on(self, nodes: list[int]) -> dict[int, list[int]]:
        """Without the nodes that have none."""
        rows, offsets = residents(self._t, np.array(nodes, np.int64))
        facts = self._t.pods.view()["fact"]
        is_ours = facts["managed"][rows]
        pods, ends = facts["id"][rows[is_ours]].tolist(), np.append(0, is_ours.cumsum())[offsets].tolist()
        return {node: pods[a:b] for node, (a, b) in zip(nodes, pairwise(ends), strict=True) if a < b}


@kernel
def starts_early(t: Tables, row: int) -> bool:
    """Whether a pod that is being bound would have found no node, had no pod been shrunk."""
    fact, here = t.pods[row].fact, t.pods[row].lifecycle.node
    node = t.nodes[here]
    if node.requested <= node.cpu:
        return False
    requested, other = 0, node.first
    while other != NO_ROW:
        requested += t.pods[other].fact.request * (t.pods[other].lifecycle.stage >= Stage.BINDING)
        other = t.pods[other].counted.after
    if requested <= node.cpu:
        return False
    for number, node in enumerate(t.nodes):
        has_room = node.requested + fact.request <= node.cpu and node.used_memory + fact.memory <= node.memory
        if has_room and node.pods < node.slots and t.node_sets[fact.node_set, number]:
            return False
    return True
