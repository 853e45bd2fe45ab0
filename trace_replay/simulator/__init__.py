"""Replay a scenario through the scheduler's own policy, on modelled nodes.

The simulator stands in for the API server and kube-scheduler. Pods start and end at exact times; the policy
is told what happened once a step, and steps in which nothing happens are skipped.
"""

import math
import time
from collections import Counter
from collections.abc import Callable

import msgspec
import numpy as np

from allocator.compiled import kernel
from allocator.curves.jobs import utility
from allocator.problems import DEFAULT_ALPHA, Problems, Solutions
from allocator.solvers import solve_batch
from scheduler.policy import Policy, Settings
from scheduler.policy.facts import NO_NODE, Kubelet, Outcome, Releases, Reservation, Resizes
from scheduler.policy.strategy import Strategy
from trace_replay.run import Run, Shares
from trace_replay.simulator import pod_store
from trace_replay.simulator.capacity_audit import CapacityAudit
from trace_replay.simulator.node_model import MEASURE_EVERY, Admission, Latencies, NodeModel, Reports
from trace_replay.simulator.progress import Progress
from trace_replay.workload import Floats, Ints, Scenario, Workload

ALPHA, BETA = DEFAULT_ALPHA, 1.0  # the defaults of a pod that only names the scheduler
# A step pools the room that comes free in it, which the live scheduler does not. That flatters cpushare,
# most of all on a few small nodes, where fine steps also cost little.
STEP, FINE_STEP, FEW_PODS = 0.1, 0.05, 10_000
# Days of long jobs take longer steps, which are no coarser beside a job than STEP is on Alibaba's trace.
MANY_PODS, ENOUGH_STEPS, STEPS_A_JOB = 100_000, 30_000, 200
MOST_TICKS = 1000  # in one step
STEADY_SECONDS = 3 * MEASURE_EVERY  # without a change on a node; further measurements would repeat the last
TIMER_SLACK = 0.5  # of the time without a change, so that pods that run for months cost few steps
PATIENCE = 3600.0  # seconds for which a policy may leave every node empty while pods wait
_GRANTED, _ADMITTED = Reservation.GRANTED.value, Admission.Admitted.value


def simulate(
    scenario: Scenario,
    strategy: Strategy | None = None,
    settings: Settings | None = None,
    *,
    solver: str = "clstm",
    latencies: Latencies | None = None,
    alpha: float = ALPHA,
    beta: float = BETA,
    step: float | None = None,
    on_progress: Callable[[int], None] = lambda pods_ended: None,
    is_hopeless: Callable[[Run, float], bool] = lambda so_far, now: False,
) -> Run:
    """Run until every job has ended, nothing more can happen, or the record so far `is_hopeless`.

    The same arguments give the same record.
    """
    latencies = latencies or Latencies()
    # Binding takes no time here, so no pod stays in kube-scheduler's queue to hold back the next.
    settings = msgspec.structs.replace(settings or Settings(), max_released=2**31)
    policy = Policy(settings, strategy or Strategy())
    chosen = step or usual_step(scenario.workload)
    run = _Simulation(scenario, policy, solver, latencies, alpha, beta, chosen).run(on_progress, is_hopeless)
    if not step and chosen > STEP:
        run.notes.append(f"The trace is long, so the policy had a turn every {chosen:g} s; --step sets that.")
    return run


def usual_step(workload: Workload) -> float:
    if len(workload.pod_duration) <= MANY_PODS:
        return FINE_STEP if len(workload.pod_duration) <= FEW_PODS else STEP
    median_job = float(np.median(workload.job_length[workload.job_timed]))
    return max(STEP, round(min(workload.window / ENOUGH_STEPS, median_job / STEPS_A_JOB), 1))


class _Simulation:
    def __init__(
        self,
        scenario: Scenario,
        policy: Policy,
        solver: str,
        latencies: Latencies,
        alpha: float,
        beta: float,
        step: float,
    ) -> None:
        self.workload, self.policy, self.solver, self.step = scenario.workload, policy, solver, step
        self.progress = Progress(self.workload)
        self.model = NodeModel(scenario.nodes, latencies)
        self.audit = CapacityAudit(scenario)
        self.store = pod_store.PodStore(
            self.workload, self.progress.pod_task, self.progress.created, alpha, beta
        )
        self.pods = self.store.pods
        self.now = self.next_measurement = self.changed_at = self.nodes_changed_at = 0.0
        self.reserving = np.zeros((2, 0), np.int64)  # pods and the nodes where room is being made for them
        self.has_gangs, self.succeeded = self.workload.task_min_pods.max(initial=1) > 1, Counter[int]()
        self.share_log = [Shares(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
        self.gaps = [np.empty(0)]
        never = np.full(len(self.pods), np.nan)
        self.record = Run(self.progress.created, never, never.copy(), self.progress.ended, self.share_log[0])
        nodes = scenario.nodes
        for node, (cpu, memory, pods) in enumerate(zip(nodes.cpu, nodes.memory, nodes.pods, strict=True)):
            policy.observe_node(node, int(cpu), int(memory), int(pods))
        for namespace in range(len(self.workload.namespaces) or 1):
            policy.observe_namespace(namespace, 1.0, None)

    def run(self, on_progress: Callable[[int], None], is_hopeless: Callable[[Run, float], bool]) -> Run:
        began, steps, upcoming = time.perf_counter(), -1, self.progress.next_arrival()
        while self.progress.pods_left and upcoming < math.inf and not is_hopeless(self.record, self.now):
            steps = max(steps + 1, math.ceil(upcoming / self.step))
            if self.is_steady():
                self.skip_measurements(upcoming)
            self.now = steps * self.step
            self.observe()
            wake = self.decide()
            upcoming = self.next_event(wake)
            on_progress(len(self.pods) - self.progress.pods_left)

        record = self.record
        if waiting := int((np.isfinite(record.created) & np.isnan(record.bound)).sum()):
            record.notes.append(f"The policy never placed {waiting:,} pods, with no end to wait for.")
        record.shares = Shares(*(np.concatenate(column) for column in zip(*self.share_log, strict=True)))
        record.solve_gaps = np.concatenate(self.gaps)
        record.capacity_violations = self.audit.violations
        record.wall_seconds = time.perf_counter() - began
        return record

    def next_event(self, wake: float) -> float:
        upcoming = min(self.model.next_event(), self.progress.next_arrival())
        if upcoming == math.inf:
            return wake if wake < self.changed_at + PATIENCE else math.inf
        measurement = self.next_measurement if self.audit.pods and not self.is_steady() else math.inf
        if self.now - self.changed_at >= STEADY_SECONDS:
            wake = max(wake, self.now + TIMER_SLACK * (self.now - self.changed_at))
        return min(upcoming, measurement, wake)

    def is_steady(self) -> bool:
        return self.now - self.nodes_changed_at >= STEADY_SECONDS

    def skip_measurements(self, until: float) -> None:
        """The policy knows what they would say. The last is still taken, as the next one starts from it."""
        last = until // MEASURE_EVERY * MEASURE_EVERY
        if self.audit.pods and last >= self.next_measurement:
            self.model.measure(last)
            self.next_measurement = last + MEASURE_EVERY

    def observe(self) -> None:
        reports = self.model.advance(self.now)
        self.record.used.append((self.now, self.model.used(self.now)))
        if len(reports.pod):
            self.changed_at = self.nodes_changed_at = self.now
            self.take_reports(reports)
        if len(new := self.progress.due(self.now)):
            self.publish(new)
            self.count_members(new, have_ended=False)
        if self.now >= self.next_measurement:
            self.next_measurement = (self.now // MEASURE_EVERY + 1) * MEASURE_EVERY
            pods, use = self.model.measure(self.now)
            if len(pods):
                self.policy.observe_use(pods, use, self.now)

    def take_reports(self, reports: Reports) -> None:
        pod = reports.pod
        held, resized = np.empty_like(pod), np.empty_like(reports.ended)
        if pod_store.note_reports(self.pods, self.record.started, reports, held, resized):
            self.share_log.append(Shares(pod[resized], reports.time[resized], reports.actual[resized]))
        self.audit.hold(pod, held)
        if len(ended := pod[reports.ended]):
            self.audit.remove(ended)
            self.progress.finish(ended, reports.time[reports.ended])
            self.policy.forget_pods(ended, self.now)
            self.count_members(ended, have_ended=True)
        if len(changed := pod_store.still_running(pod, self.progress.ended)):
            self.publish(changed)

    def count_members(self, pods: Ints, have_ended: bool) -> None:
        """Tell the policy how many members of these pods' gangs have succeeded."""
        if self.has_gangs:
            task = self.progress.pod_task[pods]
            jobs = self.workload.task_job[task[self.workload.task_min_pods[task] > 1]].tolist()
            self.succeeded.update(jobs if have_ended else ())
            for job in set(jobs):
                self.policy.observe_gang(job, self.succeeded[job])

    def decide(self) -> float:
        """Carry out the policy's plans until it has no more for now. Return when to wake it."""
        if self.policy.settings.planner != "none" and self.policy.strategy.elastic:
            self.advise()
        for _ in range(MOST_TICKS):
            plan = self.policy.tick(self.now)
            if len(plan.resizes.pod):
                self.resize(plan.resizes)
            if len(plan.releases.pod):
                self.release(plan.releases)
            if self.reserving.size:
                self.reserve()
            if plan.batch is not None:
                solutions = solve_batch(plan.batch.problems, self.solver, plan.batch.start, plan.batch.price)
                self.gaps.append(solve_gaps(plan.batch.problems, solutions))
                self.policy.accept(plan.batch, solutions, self.now)
            elif plan.wake > self.now:
                return plan.wake
        return self.now

    def advise(self) -> None:
        from scheduler.control import planning  # loads SurCo

        if (problem := self.policy.placement_problem(planning.MAX_PODS)) is not None:
            self.policy.advise(*planning.plan(problem, self.policy.settings.planner, timed=False), self.now)

    def resize(self, resizes: Resizes) -> None:
        facts, pod, share = self.pods, resizes.pod, resizes.share
        facts["spec"][pod], facts["kubelet"][pod] = share, Kubelet.WORKING
        facts["held"][pod] = held = np.maximum(facts["held"][pod], share)
        self.audit.hold(pod, held, check=True)
        self.model.resize(pod, facts["node"][pod], self.now, share=share)
        self.nodes_changed_at = self.now
        self.record.resizes += len(pod)
        self.record.running_resizes += len(pod)
        self.policy.resized(pod, Outcome.DONE, np.full(len(pod), self.store.version + 1), self.now)
        self.publish(pod)

    def release(self, releases: Releases) -> None:
        pod, share, node = releases
        self.record.resizes += pod_store.release(self.pods, pod, share, node)
        self.policy.released(pod, Outcome.DONE, self.now)
        self.publish(pod)
        placed = np.array((pod, node)).compress(node != NO_NODE, axis=1)
        if self.reserving.size:
            earlier = self.reserving.compress(~np.isin(self.reserving[0], placed[0]), axis=1)
            placed = np.hstack([earlier, placed])
        self.reserving = placed

    def reserve(self) -> None:
        pod, node = self.reserving[0], self.reserving[1]
        answers = self.policy.reserve_all(pod, node, self.now)
        if not np.count_nonzero(answers != _GRANTED):
            self.reserving = self.reserving[:, :0]
            return self.bind(pod, node)
        self.reserving = self.reserving.compress(answers == Reservation.WAIT.value, axis=1)
        if (granted := answers == _GRANTED).any():
            self.bind(pod[granted], node[granted])
        if len(denied := pod[answers == Reservation.DENIED.value]):
            self.pods["unschedulable"][denied] = True
            self.publish(denied)

    def bind(self, pod: Ints, node: Ints) -> None:
        share, memory = pod_store.bind(self.pods, self.store.tasks, pod, node)
        # A scheduler without steps would have bound a new pod on its creation, and one that waited when
        # the room came free: half a step ago, on average.
        age = self.now - self.progress.created[pod]
        head_start = np.where(age < self.step, age, self.step / 2)
        self.record.bound[pod] = bound = self.now - head_start
        self.share_log.append(Shares(pod, bound, share))
        self.audit.add(pod, node, share, memory)
        self.nodes_changed_at = self.now
        admissions = self.model.bind(
            pod,
            node,
            self.now,
            share=share,
            memory=memory,
            duration=self.workload.pod_duration[pod],
            demand=self.workload.pod_demand[pod],
            head_start=head_start,
        )
        self.policy.bound(pod, Outcome.DONE, self.now)
        self.publish(pod)
        if len(failed := pod[admissions != _ADMITTED]):
            self.record.pods_failed += len(failed)
            self.audit.remove(failed)
            self.policy.forget_pods(failed, self.now)

    def publish(self, pods: Ints) -> None:
        """Show the policy these pods as they now are, as a watch would."""
        self.changed_at = self.now
        self.policy.observe_pods(self.store.facts(pods), self.now)


def solve_gaps(problems: Problems, solutions: Solutions) -> Floats:
    """For each contended problem, the part of the possible gain over the floors that the answer may miss."""
    figures = np.array((solutions.price, solutions.bound, solutions.utility))
    return _gaps(problems.jobs(), problems.offsets, problems.table.rows, figures)


@kernel
def _gaps(jobs: np.ndarray, offsets: Ints, table: np.ndarray, figures: Floats) -> Floats:
    gaps, count = np.empty(figures.shape[1]), 0
    for node in range(len(gaps)):
        price, bound, gap = figures[0, node], figures[1, node], figures[1, node] - figures[2, node]
        if price > 0 and np.isfinite(bound):
            if gap > 1e-12 * abs(bound):
                at_floors = 0.0
                for job in jobs[offsets[node] : offsets[node + 1]]:
                    at_floors += utility(job, job.floor, table)
                gap /= max(bound - at_floors, gap)
            gaps[count], count = max(gap, 0), count + 1
    return gaps[:count]
