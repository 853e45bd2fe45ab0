"""Applies a strategy to the queue. Each class of waiting pods becomes a candidate for one round."""

from operator import itemgetter

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission.queue import Likeness, Obstacle, PodClass, Queue
from scheduler.policy.admission.twins import Link
from scheduler.policy.facts import NO_NODE
from scheduler.policy.records import Table, dtype_of
from scheduler.policy.settings import Settings
from scheduler.policy.state.gangs import missing
from scheduler.policy.state.ledger import Ledger
from scheduler.policy.state.rows import Tables
from scheduler.policy.state.stages import run_time, size_class, stage_of
from scheduler.policy.state.totals import use_ratio
from scheduler.policy.strategy import Strategy, Waiting

NEVER_STUCK = 2**62
NO_ALLOWANCE = -1


class Candidate:
    pod_class: int
    like: Likeness  # the class's, as are the next three
    pods: int
    obstacle: int
    passed_at: float
    key: float  # the strategy's answers
    step: float
    share: int
    is_small: bool
    expected_use: float
    size_class: int
    saturation: float
    express_room: float  # the part of a node that it must leave to small jobs
    patience: float  # the seconds for which it may be passed over
    in_flight: int  # its job's pods between the queue and a node
    missing: int  # the members that its gang must have admitted together; 0 for a pod that may go alone
    needs: int  # of its quota: its request, or that of those members
    first_member: int  # of its gang, in a `Packing`, as are the next two
    end_member: int
    allowance: int
    advised: int  # its next entry in a planner's advice
    advice_end: int
    leaf: int  # in the ranking
    stuck_at: int  # how many pods had been admitted when it found no room
    starved_since: float  # if it or its job has been passed over for too long; else inf
    is_urgent: bool  # it has preempted, or the rest of its gang has room already
    preempts: bool  # it may, and some pod has a lower priority
    is_overdue: bool  # it has, itself
    hides_twin: bool  # the next in its line is no candidate
    is_settled: bool  # its gang has had its turn
    has_room_alone: bool  # the members of its shape would fit now, but for the rest of their gang
    fits_nowhere: bool
    blocks_overdue: bool
    awaits_turn: bool  # a node holds it, once another solitary pod is bound there


class Described:
    """One entry of `Waiting`'s columns."""

    pods: int
    request: int
    floor: int
    memory: int
    created: float
    job_weight: float
    job_running: int
    job_running_pods: int
    job_waiting: int
    job_attained: float
    job_use_ratio: float
    job_waiting_memory: int
    job_waiting_pods: int
    job_run_time: float
    job_work_left: float
    stage_running_pods: int


_CANDIDATE, _DESCRIBED, _COLUMNS = dtype_of(Candidate), dtype_of(Described), itemgetter(*Waiting._fields[:-3])


def candidates_of(
    ledger: Ledger, queue: Queue, depth: int, settings: Settings, strategy: Strategy, now: float
) -> Table[Candidate]:
    """`depth`: how many of each line of twins."""
    t, switches, (active, is_cut) = (
        ledger.t,
        strategy.switches,
        queue.twins.fronts(queue.twins.leaders(), depth),
    )
    described, candidates = np.empty(len(active), _DESCRIBED), np.zeros(len(active), _CANDIDATE)
    cpu, memory, highest = _describe(t, queue.classes, active, described, now)
    waiting = Waiting._make((*_COLUMNS(described), cpu, memory, ledger.room_freed_at))
    candidates["key"], candidates["step"] = strategy.order(waiting)
    candidates["share"], candidates["hides_twin"] = strategy.entry_share(waiting), is_cut
    is_avoiding = switches.avoids_saturation and ledger.header.is_measured
    saturation = float(settings.saturation) if is_avoiding else np.inf
    express_room = float(settings.express_room) if strategy.elastic else 0.0
    if is_avoiding or express_room:
        candidates["is_small"] = strategy.is_small(waiting, settings)
    lowest = ledger.lowest_priorities(highest, now)
    patience = float(settings.max_passed_over_seconds)
    _complete(t, candidates, queue.classes, active, *lowest, saturation, express_room, patience, now)
    return candidates


def line_up_twins(t: Tables, queue: Queue, candidates: Table[Candidate], created_by: float) -> None:
    """After a round. Only jobs that have yet to start are alike in all that a strategy is told of them."""
    if len(found := _new_twins(t, candidates, queue.twins.links, created_by)):
        for it in sorted((candidates[i] for i in found), key=lambda it: it.like.created):
            queue.line_up(int(it.pod_class), t.jobs[it.like.job].weight)


@kernel
def _new_twins(t: Tables, candidates: Table[Candidate], links: Table[Link], created_by: float) -> np.ndarray:
    found, count = np.empty(len(candidates), np.int64), 0
    for i, it in enumerate(candidates):
        like, link = it.like, links[it.pod_class]
        if it.pods and it.starved_since < np.inf and like.created <= created_by and not link.is_judged:
            job, link.is_judged = t.jobs[like.job], True
            is_untouched = job.pods == it.pods and job.attained == 0 and it.passed_at == np.inf
            found[count], count = i, count + (is_untouched and not (like.is_member or like.is_replica))
    return found[:count]


@kernel
def _describe(
    t: Tables, classes: Table[PodClass], active: np.ndarray, described: Table[Described], now: float
) -> tuple[int, int, int]:
    """Returns the cluster's CPU and memory, and the highest priority."""
    highest, (cpu, memory, per_cpu, per_memory, per_pod) = classes[active[0]].like.priority, _scarcity(t)
    for i, it in enumerate(described):
        like, it.pods = classes[active[i]].like, classes[active[i]].pods
        job, highest = t.jobs[like.job], max(highest, like.priority)
        it.request, it.floor, it.memory, it.created = like.request, like.floor, like.memory, like.created
        it.job_weight, it.job_attained, it.job_use_ratio = job.weight, job.attained, use_ratio(t, job)
        it.job_running, it.job_running_pods = job.running, job.running_pods
        it.job_waiting, it.job_waiting_memory = job.waiting, job.waiting_memory
        it.job_waiting_pods, it.job_run_time = job.pods - job.running_pods, run_time(job, False, now)
        it.stage_running_pods = int(job.stages.running[stage_of(like.request, like.memory)])
        need = per_cpu * job.waiting * it.job_use_ratio + per_memory * job.waiting_memory
        it.job_work_left = (need + per_pod * it.job_waiting_pods) * it.job_run_time
    return cpu, memory, highest


@inner
def _scarcity(t: Tables) -> tuple[int, int, float, float, float]:
    """The cluster's CPU and memory, and what a unit of each and a pod slot count for in a job's work."""
    cpu = memory = slots = 0
    used_cpu = used_memory = pods = 0.0
    for node in t.nodes:
        cpu, memory, slots = cpu + node.cpu, memory + node.memory, slots + node.slots
        used_cpu += min(node.cpu, max(node.expected_use, node.floors))
        used_memory, pods = used_memory + node.used_memory, pods + node.pods
    cpu, memory, slots = max(1, cpu), max(1, memory), max(1, slots)
    fills = used_cpu / cpu, used_memory / memory, pods / slots
    if max(fills) == 0 or not t.header[0].switches.orders_by_scarcity:
        fills = 1.0, 1.0, 1.0
    most, power = max(fills), tuning.SCARCITY_POWER
    per_cpu, per_memory = (fills[0] / most) ** power / cpu, (fills[1] / most) ** power / memory
    return cpu, memory, per_cpu, per_memory, (fills[2] / most) ** power / slots


@kernel
def _complete(
    t: Tables,
    candidates: Table[Candidate],
    classes: Table[PodClass],
    active: np.ndarray,
    lowest_priority: int,
    our_lowest_priority: int,
    saturation: float,
    express_room: float,
    patience: float,
    now: float,
) -> None:
    """Add to the strategy's answers all that is not its to choose."""
    for i in range(len(candidates)):
        it, pod_class = candidates[i], classes[active[i]]
        like, job = pod_class.like, t.jobs[pod_class.like.job]
        it.pod_class, it.like, it.pods, it.passed_at = active[i], like, pod_class.pods, pod_class.passed_at
        it.obstacle = Obstacle.BACKOFF if now < like.not_before else Obstacle.NONE
        it.share = min(max(it.share, 1), like.spec) if like.floor < like.request else like.spec
        it.expected_use = use_ratio(t, job) * like.request if t.header[0].switches.resizes else it.share
        it.size_class, it.in_flight, it.stuck_at = size_class(job, now), job.in_flight, NEVER_STUCK
        is_raised = like.priority > max(0, our_lowest_priority) or like.outranks
        it.saturation = np.inf if is_raised else saturation
        it.missing, it.needs = missing(job.gang) if like.is_member else 0, like.request
        is_half_started = it.missing > 0 and job.gang.placed > 0 and (like.is_let_out or job.in_flight > 0)
        it.is_urgent = is_half_started or like.nominated != NO_NODE
        it.preempts = like.priority > lowest_priority and not like.never_preempts
        is_bounded = t.header[0].switches.bounds_waiting
        it.patience = min(patience, t.namespaces[like.namespace].patience) if is_bounded else np.inf
        if it.missing and it.patience > tuning.GANG_PATIENCE_SECONDS:
            it.patience = max(tuning.GANG_PATIENCE_SECONDS, tuning.GANG_PATIENCE_PART * it.patience)
        is_starved = now - min(job.served_at, it.passed_at) >= it.patience
        it.express_room = 0.0 if it.is_small or is_raised or is_starved or like.is_member else express_room
