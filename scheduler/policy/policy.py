"""The one object that the live scheduler and the simulator talk to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allocator.curves import value
from allocator.solvers import Solutions
from scheduler.policy import describing
from scheduler.policy.admission import handover
from scheduler.policy.admission.advice import PlacementProblem, placement_problem, replan
from scheduler.policy.admission.candidates import Admission
from scheduler.policy.admission.exposing import Exposer
from scheduler.policy.admission.neighbours import Neighbours
from scheduler.policy.admission.queue import Queue
from scheduler.policy.admission.round import Obstacle
from scheduler.policy.facts import NO_NODE, Outcome, Releases, Reservation, Resizes
from scheduler.policy.settings import Settings
from scheduler.policy.shares.batches import Batch, Division
from scheduler.policy.shares.resize import Resizer
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Stage
from scheduler.policy.state.use import note_use
from scheduler.policy.strategy import Strategy

PLANNED_SCORE, BEST_OTHER_SCORE = 10, 7


class Plan(NamedTuple):
    releases: Releases
    resizes: Resizes
    batch: Batch | None
    wake: float  # when to tick again even if nothing happens; `now` if there is more to do


class Policy:
    """Tell it facts and the outcomes of writes, then call `tick` and carry out the plan."""

    def __init__(self, settings: Settings, strategy: Strategy) -> None:
        self.settings, self.strategy = settings, strategy
        self._ledger, self._queue = Ledger(strategy.elastic, settings.headroom), Queue()
        self._admission = Admission(self._ledger, self._queue, settings, strategy)
        self._division = Division(self._ledger, settings)
        self._neighbours = Neighbours(self._ledger)
        self._exposer = Exposer(self._ledger, self._queue, settings)
        self._resizer = Resizer(settings)

    def observe_node(self, node: int, cpu: int, memory: int, pods: int, schedulable: bool = True) -> None:
        self._ledger.observe_node(node, cpu, memory, pods, schedulable, known=True)

    def forget_node(self, node: int) -> None:
        self._ledger.observe_node(node, 0, 0, 0, schedulable=False, known=False)

    def observe_placement(self, placement: int, nodes: np.ndarray) -> None:
        """Say which node ids a placement allows. Those past the end of `nodes` are not."""
        self._ledger.observe_placement(placement, nodes)

    def observe_namespace(self, namespace: int, weight: float = 1.0, quota: int | None = None) -> None:
        self._ledger.observe_namespace(namespace, weight, quota)

    def observe_pods(self, facts: np.ndarray, now: float) -> None:
        self._sync(self._ledger.observe_pods(facts, float(now)))

    def forget_pods(self, pods: ArrayLike, now: float) -> None:
        self._sync(self._ledger.forget_pods(np.asarray(pods).tolist(), float(now)))

    def observe_use(self, pods: ArrayLike, millicores: ArrayLike, now: float) -> None:
        """One whole round of measurements. An empty one says that there are none any more."""
        rows, known = self._ledger.find(pods)
        note_use(self._ledger.t, rows, np.asarray(millicores, np.float64)[known], float(now))

    def tick(self, now: float) -> Plan:
        now, t, settings = float(now), self._ledger.t, self.settings
        wakes = [self._neighbours.mark(now)]
        requeued, planned, ready, released, wake = handover.review(
            t, float(settings.acknowledge_seconds), now
        )
        self._sync(requeued)
        admitted, admit_at = self._admission.admit(now)
        if len(admitted):
            self._division.price_newcomers(admitted, now)
            planned = np.concatenate([planned, admitted])
        if len(planned):
            order = np.lexsort((t.pods["rank"][planned], -t.facts["priority"][planned]))
            planned = handover.release(t, planned[order], settings.max_released - released, now)
        releases = Releases(t.facts["id"][planned], t.pods["target"][planned], t.pods["node"][planned])
        exposed, expose_at = self._exposer.expose(now)
        if len(exposed):
            let_out = (t.facts["id"][exposed], t.facts["spec"][exposed], np.full(len(exposed), NO_NODE))
            releases = Releases(*map(np.concatenate, zip(releases, let_out, strict=True)))
        resizes, resize_at = self._resizer.send(t, ready, now)
        batch, solve_at = self._division.next_batch(now) if self.strategy.elastic else (None, np.inf)
        if len(planned) or len(resizes.pod):
            wakes.append(now + handover.UNSCHEDULABLE_SECONDS)  # their deadlines began after the review
        return Plan(releases, resizes, batch, min(*wakes, wake, admit_at, expose_at, resize_at, solve_at))

    def accept(self, batch: Batch, solutions: Solutions | None, now: float) -> None:
        """Hand back the solutions of the last batch, or None if there are none. Then tick."""
        self._division.accept(batch, solutions, float(now))

    def released(self, pods: ArrayLike, outcome: Outcome, now: float) -> None:
        if outcome != Outcome.DONE:
            rows, _ = self._ledger.find(pods)
            self._exposer.failed(rows, now)
            handover.note_release(self._ledger.t, rows, int(outcome), float(now))
            self._sync(rows)

    def resized(
        self, pods: ArrayLike, outcome: Outcome, versions: ArrayLike, now: float, retry_after: float = 0.0
    ) -> None:
        """`versions`: the first resourceVersion of each pod that shows what came of the write."""
        rows, known = self._ledger.find(pods)
        versions = np.asarray(versions, np.int64)[known]
        self._resizer.answered(self._ledger.t, rows, outcome, versions, float(now), retry_after)

    def bound(self, pods: ArrayLike, outcome: Outcome, now: float) -> None:
        """Report the binding of a pod, or of several, once for each reservation granted."""
        rows, _ = self._ledger.find(np.atleast_1d(pods))
        handover.note_binding(self._ledger.t, rows, int(outcome), float(now))

    def filter(self, pod: int, nodes: np.ndarray) -> np.ndarray:
        row = self._ledger.rows.get(pod)
        lane = None if row is None else self._queue.lane_of.get(row)
        waits_its_turn = lane is not None and self._queue.lanes[lane]["obstacle"] in (
            Obstacle.ROOM,
            Obstacle.QUOTA,
        )
        if row is None or waits_its_turn:
            return np.zeros(len(nodes), np.bool_)
        return handover.offer(self._ledger.t, row, np.asarray(nodes, np.int64))

    def score(self, pod: int, nodes: np.ndarray) -> np.ndarray:
        """The planned node scores highest; the others by the value that the pod adds at their prices."""
        t, row, nodes = self._ledger.t, self._ledger.rows.get(pod), np.asarray(nodes, np.int64)
        scores = np.zeros(len(nodes), np.int64)
        known = (nodes >= 0) & (nodes < len(t.nodes))
        if row is None or not known.any():
            return scores
        fact, prices = t.facts[row], t.nodes["price"][nodes[known]]
        worth = -t.nodes["load"][nodes[known]] / np.maximum(t.nodes["cpu"][nodes[known]], 1)
        if prices.min() < prices.max() and t.counted[row]["elastic"]:
            rows = np.full(len(prices), row)
            share = self._division.best_shares(rows, prices) - fact["rigid"]
            z = share / (fact["request"] - fact["rigid"])
            utility = value(t.facts["curve"][rows], t.facts["shape"][rows], z)
            worth = self._division.weights(rows[:1]) * utility - prices * share
        scores[known] = np.rint(BEST_OTHER_SCORE * (worth - worth.min()) / (np.ptp(worth) or 1))
        scores[known & (nodes == t.counted[row]["node"])] = PLANNED_SCORE
        return scores

    def reserve(self, pod: int, node: int, now: float) -> Reservation:
        return Reservation(self.reserve_all([pod], [node], now)[0])

    def reserve_all(self, pods: ArrayLike, nodes: ArrayLike, now: float) -> np.ndarray:
        rows, known = self._ledger.find(pods)
        verdicts = np.full(len(known), Reservation.DENIED.value)
        self._neighbours.mark(float(now))
        verdicts[known] = handover.reserve(
            self._ledger.t, rows, np.asarray(nodes, np.int64)[known], float(now)
        )
        self._sync(rows)
        return verdicts

    def may_preempt(self, pod: int) -> bool:
        """Only a pod that shrinking cannot make room for. Tick first, so that admission has seen it."""
        row = self._ledger.rows.get(pod)
        if row is None:
            return False
        if (lane := self._queue.lane_of.get(row)) is not None:
            return self._queue.lanes[lane]["obstacle"] in (Obstacle.ROOM, Obstacle.BACKOFF)
        # It has had room before and was still not placed, so what is in its way is not CPU.
        state = self._ledger.t.pods[row]
        return bool(state["stage"] == Stage.RELEASED and state["bounces"])

    def placement_problem(self, limit: int) -> PlacementProblem | None:
        """The next pods to be placed, if there are several, for a planner to place together."""
        return placement_problem(self._ledger, self._queue, self._admission, self._division, limit)

    def advise(self, pods: ArrayLike, nodes: ArrayLike, now: float) -> None:
        """Take a planner's nodes wherever they still fit. NO_NODE leaves a pod to the usual choice."""
        rows, known = self._ledger.find(pods)
        nodes = np.asarray(nodes, np.int64)[known]
        rows, nodes = rows[nodes != NO_NODE], nodes[nodes != NO_NODE]
        self._admission.advice = dict(zip(rows.tolist(), nodes.tolist(), strict=True))
        replan(self._ledger.t, rows, nodes, self._ledger.allowed, float(now))

    def describe_pod(self, pod: int) -> describing.PodView | None:
        row = self._ledger.rows.get(pod)
        if row is None:
            return None
        weight = float(self._division.weights(np.array([row]))[0])
        return describing.describe_pod(self._ledger.t, self._queue, row, weight)

    def describe_nodes(self) -> describing.NodesView:
        return describing.describe_nodes(self._ledger.t)

    def describe_namespaces(self) -> describing.NamespacesView:
        return describing.describe_namespaces(self._ledger.t)

    def _sync(self, rows: np.ndarray) -> None:
        if len(rows):
            self._queue.sync(self._ledger.t, rows)
            self._neighbours.sync(rows)
            self._exposer.sync(rows)
