"""The one object that the live scheduler and the simulator talk to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allocator.curves.measured import CurveTable
from allocator.problems import Solutions
from scheduler.policy import describing, tuning
from scheduler.policy.admission import advice, gangs, handover
from scheduler.policy.admission.candidates import Candidate, candidates_of, line_up_twins
from scheduler.policy.admission.exposing import Exposer
from scheduler.policy.admission.neighbours import Neighbours
from scheduler.policy.admission.queue import Obstacle, Queue
from scheduler.policy.admission.round import TOO_SHALLOW, Admitted, choose
from scheduler.policy.facts import NO_NODE, Outcome, Releases, Reservation, Resizes
from scheduler.policy.records import Table, blank, grown
from scheduler.policy.settings import Settings
from scheduler.policy.shares import prices
from scheduler.policy.shares.batches import Batch, Batcher
from scheduler.policy.shares.sending import Sender
from scheduler.policy.shortage import Shortage, starts_early
from scheduler.policy.state import lifecycle, resize
from scheduler.policy.state.gangs import missing
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.use import note_use
from scheduler.policy.strategy import Strategy

_NO_ROWS = np.zeros(0, np.int64)


class Plan(NamedTuple):
    releases: Releases
    resizes: Resizes
    batch: Batch | None
    wake: float  # when to tick again even if nothing happens; `now` if there is more to do


class Policy:
    """Tell it facts and the outcomes of writes, then call `tick` and carry out the plan."""

    def __init__(self, settings: Settings, strategy: Strategy, curves: CurveTable | None = None) -> None:
        """`curves` holds the measured curves that facts name."""
        self.settings, self.strategy, self.curves = settings, strategy, curves or CurveTable()
        self.batch_pods = tuning.BATCH_PODS  # the most in one batch
        self._ledger, self._queue = Ledger(strategy.switches, settings.headroom), Queue()
        self._batcher, self._sender = Batcher(self._ledger, settings, self.curves), Sender(settings)
        self._neighbours, self._exposer = Neighbours(), Exposer(self._ledger, self._queue, settings)
        self._advice: dict[int, int] = {}  # a planner's node for a row, until the next round
        self._admitted: Table[Admitted] = blank(Admitted).copy()  # by the last round
        self._standstill = (0, 0), -np.inf  # what the last round that admitted nobody saw, and its wake
        self._ticked_at = 0.0

    def observe_node(self, node: int, cpu: int, memory: int, pods: int) -> None:
        self._ledger.observe_node(node, cpu, memory, pods, known=True)

    def forget_node(self, node: int) -> None:
        self._ledger.observe_node(node, 0, 0, 0, known=False)

    def observe_node_set(self, node_set: int, nodes: np.ndarray) -> None:
        """Say which node ids are in a set. Those past the end of `nodes` are not."""
        self._ledger.observe_node_set(node_set, nodes)

    def observe_allowance(self, allowance: int, pods: np.ndarray) -> None:
        """Say how many like members each node's devices and ports take, in the rows of `facts.Allowed`."""
        self._ledger.observe_allowance(allowance, pods)

    def observe_gang(self, job: int, elsewhere: int) -> None:
        """Say how many members count beside those among the facts, such as the ones that have succeeded.

        It is forgotten with the job, so say it again after the facts of new members.
        """
        self._ledger.observe_gang(job, elsewhere)

    def observe_namespace(
        self,
        namespace: int,
        weight: float = 1.0,
        quota: int | None = None,
        max_passed_over_seconds: float | None = None,
    ) -> None:
        """Its own bound on being passed over counts where it is shorter than the operator's."""
        self._ledger.observe_namespace(namespace, weight, quota, max_passed_over_seconds or np.inf)

    def observe_pods(self, facts: np.ndarray, now: float) -> None:
        self._sync(self._ledger.observe_pods(facts, float(now)))

    def forget_pods(self, pods: ArrayLike, now: float) -> None:
        self._sync(self._ledger.forget_pods(pods, float(now)))

    def observe_use(self, pods: ArrayLike, millicores: ArrayLike, now: float) -> None:
        """One whole round of measurements. An empty one says that there are none any more."""
        rows, known = self._ledger.find(pods)
        note_use(self._ledger.t, rows, np.asarray(millicores, np.float64)[known], float(now))

    def tick(self, now: float) -> Plan:
        now = self._ticked_at = float(now)
        t, settings = self._ledger.t, self.settings
        yield_until = self._neighbours.mark(t, now)
        requeued, planned, ready, released, deadline = handover.review(
            t, float(settings.acknowledge_seconds), now
        )
        self._sync(requeued)
        admitted, admit_at = self._admit(now)
        if self._ledger.has_seen_gangs and len(requeued := handover.give_back(t, now)):
            self._sync(requeued)
            admit_at = now
        releases = Releases(_NO_ROWS, _NO_ROWS, _NO_ROWS)
        if len(planned) or len(admitted):
            planned = handover.in_order(t, np.concatenate([planned, admitted]))
            releases = Releases(*handover.release(t, planned, settings.max_released, released, now))
        resizes, resize_at = self._sender.send(t, ready, now)
        if len(releases.pod) or len(resizes.pod):  # their deadlines began after the review
            deadline = min(deadline, now + tuning.UNSCHEDULABLE_SECONDS)
        exposed, expose_at = self._exposer.expose(now)
        if exposed:
            facts = t.pods.view().take(exposed)["fact"]
            let_out = (facts["id"], facts["spec"], np.full(len(exposed), NO_NODE))
            releases = Releases(*map(np.concatenate, zip(releases, let_out, strict=True)))
        batch, solve_at = None, np.inf
        if self.strategy.switches.resizes:
            batch, solve_at = self._batcher.next_batch(self.batch_pods, now)
        return Plan(
            releases, resizes, batch, min(yield_until, deadline, admit_at, expose_at, resize_at, solve_at)
        )

    def _admit(self, now: float) -> tuple[np.ndarray, float]:
        """Plan pods onto nodes. Returns their rows, and when to look again."""
        queue, t, settings, switches = self._queue, self._ledger.t, self.settings, self.strategy.switches
        if not queue.pods:
            t.nodes.view()["is_draining"] = False
            return _NO_ROWS, np.inf
        seen, (seen_before, until) = (self._ledger.header.news, queue.changes), self._standstill
        if seen == seen_before and now < until:
            self._advice = {}
            return _NO_ROWS, until
        limit = max(tuning.LEAST_ADMITTED_PODS, tuning.ADMISSION_STEPS // (len(queue) + len(t.nodes)))
        admitted = self._admitted = grown(self._admitted, queue.pods, Admitted)
        count, depth = TOO_SHALLOW, tuning.TWINS_DEPTH
        while count == TOO_SHALLOW:
            candidates = candidates_of(self._ledger, queue, depth, settings, self.strategy, now)
            advised = advice.by_candidate(self._advice, queue, candidates)
            members, allowances = gangs.gather(self._ledger, candidates)
            given = (queue.classes, candidates, advised, members, allowances)
            count, wake = choose(t, *given, admitted, limit, settings.max_released, now)
            depth *= tuning.TWINS_DEEPENING
        queue.rounds, self._advice = queue.rounds + 1, {}
        wake = min(wake, self._ledger.ask_lowest_again_at)
        if len(queue) > tuning.SHORT_QUEUE:
            line_up_twins(t, queue, candidates, now - settings.expose_after_seconds)
        if not count:
            self._standstill = seen, -np.inf if len(members) else wake  # a round itself moves a gang on
            return _NO_ROWS, wake
        rows = queue.take(admitted.view()["pod_class"][:count])
        has_room_left = handover.plan(t, rows, admitted, now)
        if switches.prices_newcomers:
            prices.price_newcomers(t, self.curves, rows, now)
        return rows, now if (count >= limit or has_room_left) and queue.pods else wake

    def accept(self, batch: Batch, solutions: Solutions | None, now: float) -> None:
        """Hand back the solutions of the last batch, or None if there are none. Then tick."""
        self._batcher.accept(batch, solutions, float(now))

    def released(self, pods: ArrayLike, outcome: Outcome, now: float) -> None:
        if outcome != Outcome.DONE:
            rows, _ = self._ledger.find(pods)
            self._exposer.failed(rows, now)
            lifecycle.note_failed_releases(self._ledger.t, rows, int(outcome), float(now))
            self._sync(rows)

    def resized(
        self, pods: ArrayLike, outcome: Outcome, versions: ArrayLike, now: float, retry_after: float = 0.0
    ) -> None:
        """`versions`: the first resourceVersion of each pod that shows what came of the write."""
        rows, known = self._ledger.find(pods)
        if outcome == Outcome.THROTTLED:
            self._sender.pause(retry_after, now)
        resize.note_answers(
            self._ledger.t, rows, int(outcome), np.asarray(versions, np.int64)[known], float(now)
        )

    def bound(self, pods: ArrayLike, outcome: Outcome, now: float) -> None:
        """Report the binding of a pod, or of several, once for each reservation granted."""
        lifecycle.note_bindings(self._ledger.t, self._ledger.find(pods)[0], int(outcome), float(now))

    def filter(self, pod: int, nodes: np.ndarray) -> np.ndarray:
        row = self._ledger.rows.get(pod)
        if row is None or self._queue.obstacle_of(row) in (Obstacle.ROOM, Obstacle.QUOTA):
            return np.zeros(len(nodes), np.bool_)
        return handover.offer(self._ledger.t, row, np.asarray(nodes, np.int64))

    def score(self, pod: int, nodes: np.ndarray) -> np.ndarray:
        t, row, nodes = self._ledger.t, self._ledger.rows.get(pod), np.asarray(nodes, np.int64)
        scores, known = np.zeros(len(nodes), np.int64), (nodes >= 0) & (nodes < len(t.nodes))
        if row is not None and known.any():
            scores[known] = prices.scores(t, self.curves, row, nodes[known])
        return scores

    def reserve(self, pod: int, node: int, now: float) -> Reservation:
        return Reservation(self.reserve_all([pod], [node], now)[0])

    def reserve_all(self, pods: ArrayLike, nodes: ArrayLike, now: float, binds: bool = True) -> np.ndarray:
        """A member of a gang must WAIT until enough of them have asked. Without `binds` it only asks."""
        t, (rows, known) = self._ledger.t, self._ledger.find(pods)
        verdicts = np.full(len(known), Reservation.DENIED.value)
        self._neighbours.mark(t, float(now))
        verdicts[known] = handover.reserve(t, rows, np.asarray(nodes, np.int64)[known], binds, float(now))
        self._sync(rows)
        return verdicts

    @property
    def acceptances(self) -> int:
        """Tick when it has grown, though every answer was WAIT: the next member of a gang may be due."""
        return int(self._ledger.header.acceptances)

    def stop_holding(self, pod: int, now: float) -> None:
        """kube-scheduler's call to bind a member was answered before its gang was whole."""
        if (row := self._ledger.rows.get(pod)) is not None:
            lifecycle.stop_holding(self._ledger.t.pods[row], float(now))

    def may_preempt(self, pod: int) -> bool:
        """Only a pod that shrinking cannot make room for. Tick first, so that admission has seen it."""
        row = self._ledger.rows.get(pod)
        if row is None or (obstacle := self._queue.obstacle_of(row)) is None:
            return False
        it = self._ledger.t.pods[row]
        goes_alone = not (it.counted.min_pods and missing(self._ledger.t.jobs[it.job].gang))
        was_not_helped = goes_alone and it.lifecycle.refusals >= tuning.REFUSALS_TO_PREEMPT
        return obstacle == Obstacle.ROOM or bool(was_not_helped and obstacle == Obstacle.BACKOFF)

    def outrank(self, pod: int) -> None:
        """kube-scheduler would preempt for this pod, so saturation does not keep it out."""
        rows, _ = self._ledger.find([pod])
        for row in rows:
            lifecycle.outrank(self._ledger.t.pods[row])
        self._sync(rows)

    def placement_problem(self, limit: int) -> advice.PlacementProblem | None:
        """The next pods to be placed, if there are several, for a planner to place together."""
        candidates = self._candidates().view()
        return advice.placement_problem(self._ledger.t, self.curves, self._queue, candidates, limit)

    def _candidates(self) -> Table[Candidate]:
        if not (queue := self._queue).pods:
            return blank(Candidate)[:0]
        return candidates_of(self._ledger, queue, len(queue), self.settings, self.strategy, self._ticked_at)

    def advise(self, pods: ArrayLike, nodes: ArrayLike, now: float) -> None:
        """Take a planner's nodes wherever they still fit. NO_NODE leaves a pod to the usual choice."""
        rows, known = self._ledger.find(pods)
        nodes = np.asarray(nodes, np.int64)[known]
        rows, nodes = rows[nodes != NO_NODE], nodes[nodes != NO_NODE]
        self._advice = dict(zip(rows.tolist(), nodes.tolist(), strict=True))
        advice.replan(self._ledger.t, rows, nodes, float(now))

    def describe_pod(self, pod: int) -> describing.PodView | None:
        row = self._ledger.rows.get(pod)
        return None if row is None else describing.describe_pod(self._ledger.t, row, self.waits_because(pod))

    def waits_because(self, pod: int) -> str | None:
        row = self._ledger.rows[pod]
        return describing.waits_because(self._ledger.t, self._queue, row, self.settings.saturation)

    def obstacle_of(self, pod: int) -> Obstacle | None:
        return self._queue.obstacle_of(self._ledger.rows[pod])

    def line(self) -> describing.Line:
        return describing.Line(self._ledger.t, self._queue, self._candidates())

    def shortage(self) -> Shortage:
        return Shortage(self._ledger.t, self._queue)

    def starts_early(self, pod: int) -> bool:
        """Ask once its reservation is granted."""
        return starts_early(self._ledger.t, self._ledger.rows[pod])

    def least_cpu(self, pod: int) -> int:
        return describing.least_cpu(self._ledger.t.pods[self._ledger.rows[pod]])

    def nodes_with_room(self, cpu: int, memory: int) -> list[int]:
        return describing.nodes_with_room(self._ledger.t, cpu, memory)

    def describe_room(self, node: int) -> describing.Room:
        return describing.describe_room(self._ledger.t, node)

    def describe_nodes(self) -> describing.NodesView:
        return describing.describe_nodes(self._ledger.t)

    def describe_namespaces(self) -> describing.NamespacesView:
        return describing.describe_namespaces(self._ledger.t)

    def _sync(self, rows: np.ndarray) -> None:
        if len(rows):
            self._queue.sync(self._ledger.t, rows)
            if self._ledger.has_seen_foreign:
                self._neighbours.sync(self._ledger.t, rows)
