"""The totals of nodes, jobs and namespaces. They follow from the rows, so repeated facts are harmless."""

import math

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.facts import NO_NODE, Kubelet
from scheduler.policy.records import NO_ROW
from scheduler.policy.state import stages
from scheduler.policy.state.prefetching import prefetch
from scheduler.policy.state.rows import Counted, JobRow, NamespaceRow, NodeRow, PodRow, Resize, Stage, Tables


@inner
def update_totals(t: Tables, row: int, now: float) -> None:
    pod, header = t.pods[row], t.header[0]
    counted, job = pod.counted, t.jobs[pod.job]
    old_node, old_committed, old = counted.node, counted.committed, _what_shares_depend_on(counted)
    old_job, old_stage = counted.job, counted.job_stage
    old_use, old_room = counted.expected_use, _what_admission_depends_on(counted)
    for sign in (-1, 1):
        if sign > 0:
            if pod.measured_use < 0:
                pod.expected_use = pod.fact.request * use_ratio(t, job)
            _recount(pod, header.switches.resizes)
            counted.size_class = stages.size_class(job, now) if counted.node != NO_NODE else 0
        if counted.job != NO_ROW:
            header.vetting += sign * counted.is_vetting
            _add_to_job(counted, t.jobs[counted.job], t.namespaces[counted.namespace], sign, now)
            if counted.node != NO_NODE:
                _add_to_node(counted, t.nodes[counted.node], sign)
    if old_job != NO_ROW and (counted.job, counted.job_stage) != (old_job, old_stage):
        stages.note_leaving(t.jobs[old_job], old_stage, old_node != NO_NODE)
    if counted.node != old_node:
        _relink(t, row, old_node)
    header.news += _what_admission_depends_on(counted) != old_room or abs(counted.expected_use - old_use) >= 1
    if _what_shares_depend_on(counted) != old:
        header.changes += 1
        for node in (old_node, counted.node):
            if node != NO_NODE:
                mark_due(t.nodes[node], now)
        if old_node != NO_NODE and (counted.node != old_node or counted.committed < old_committed):
            t.nodes[old_node].freed_at = now
    if not pod.is_watched and needs_watching(pod):
        pod.is_watched, t.watched[header.watched] = True, row
        header.watched += 1


@inner
def _what_shares_depend_on(it: Counted) -> tuple:
    return it.node, it.committed, it.floor, it.wanted, it.is_elastic, it.is_in_flight, it.job, it.weight


@inner
def _what_admission_depends_on(it: Counted) -> tuple:
    sizes = it.node, it.job, it.floor, it.wanted, it.memory, it.in_quota, it.size_class, it.min_pods
    return sizes, (it.is_in_flight, it.is_vetting, it.is_solitary, it.is_long_running)


@inner
def _is_unsettled(pod: PodRow, wanted: int) -> bool:
    fact, resizing = pod.fact, pod.resizing
    is_moving = resizing.target > 0 or (resizing.state == Resize.SENT and resizing.sent != wanted)
    is_held_back = fact.kubelet == Kubelet.DEFERRED or fact.kubelet == Kubelet.INFEASIBLE
    return fact.ceiling > wanted or fact.spec != wanted or is_moving or is_held_back


@inner
def _recount(pod: PodRow, may_resize: bool) -> None:
    fact, life, counted = pod.fact, pod.lifecycle, pod.counted
    counted.job, counted.node = NO_ROW if life.stage < Stage.QUEUED else pod.job, life.node
    counted.namespace, counted.request, counted.memory = fact.namespace, fact.request, fact.memory
    counted.job_stage = stages.stage_of(fact.request, fact.memory)
    counted.in_quota, counted.weight = fact.request * fact.counts_in_quota, fact.job_weight
    counted.promised = life.share if life.stage == Stage.PLANNED else 0
    counted.committed = life.share if life.stage == Stage.RELEASED else 0
    if life.stage == Stage.BINDING:
        counted.committed = fact.spec
    elif life.stage == Stage.BOUND:
        counted.committed = max(pod.resizing.held, pod.resizing.largest_sent)
    counted.is_elastic = may_resize and is_elastic(pod)
    share = counted.committed + counted.promised
    counted.min_pods = fact.min_pods if fact.min_pods > 1 and not fact.deleting else 0
    # A member cannot shrink before it is bound, nor be bound before its gang has room.
    is_rigid = pod.resizing.is_stalled or (counted.min_pods > 0 and life.stage == Stage.RELEASED)
    counted.floor = fact.floor if counted.is_elastic and not is_rigid else share
    counted.wanted = max(fact.request, counted.floor) if counted.is_elastic else share
    counted.is_unsettled = counted.is_elastic and _is_unsettled(pod, counted.wanted)
    counted.expected_use = pod.expected_use if may_resize else share
    counted.is_long_running = fact.long_running or not fact.managed
    counted.foreign_taken = counted.committed if life.took_our_room else 0
    counted.is_vetting = life.stage == Stage.VETTING
    counted.is_in_flight = Stage.PLANNED <= life.stage < Stage.BOUND
    counted.is_solitary = counted.is_in_flight and fact.solitary
    counted.is_ready = (
        life.stage >= Stage.BINDING or life.accepted_for > 0 or (fact.follows and counted.is_in_flight)
    )


@inner
def _add_to_job(counted: Counted, job: JobRow, namespace: NamespaceRow, sign: int, now: float) -> None:
    if now > job.faded_at:
        kept = math.exp((job.faded_at - now) / tuning.SERVICE_MEMORY_SECONDS)
        job.attained = job.attained * kept + job.running * tuning.SERVICE_MEMORY_SECONDS * (1 - kept)
        job.faded_at = now
    stages.count(job, counted.job_stage, counted.node != NO_NODE, sign, now)
    job.pods += sign
    job.elastic_pods += sign * counted.is_elastic
    if counted.weight:
        job.weighted_pods += sign
        job.stated_weight = job.stated_weight + sign * counted.weight if job.weighted_pods else 0.0
        job.weight = job.stated_weight / job.weighted_pods if job.weighted_pods else 1.0
    job.vetting += sign * counted.is_vetting
    job.in_flight += sign * counted.is_in_flight
    if counted.min_pods:
        job.gang.members += sign
        job.gang.stated += sign * counted.min_pods
        job.gang.placed += sign * (counted.node != NO_NODE)
        job.gang.ready += sign * counted.is_ready
    if counted.node == NO_NODE:
        job.waiting += sign * counted.request
        job.waiting_memory += sign * counted.memory
    else:
        job.running_pods += sign
        job.running += sign * counted.request
        namespace.running += sign * counted.request
        namespace.running_memory += sign * counted.memory
        namespace.running_pods += sign
        namespace.in_quota += sign * counted.in_quota
        namespace.long_running += sign * counted.in_quota * counted.is_long_running


@inner
def _add_to_node(counted: Counted, node: NodeRow, sign: int) -> None:
    node.committed += sign * counted.committed
    node.bound += 0 if counted.is_in_flight else sign * counted.committed
    node.promised += sign * counted.promised
    node.floors += sign * counted.floor
    node.wanted += sign * counted.wanted
    node.requested += sign * counted.request
    node.used_memory += sign * counted.memory
    node.expected_use += sign * counted.expected_use
    node.use_by_size_class[counted.size_class] += sign * counted.expected_use
    node.pods += sign
    node.unsettled += sign * counted.is_unsettled
    node.solitary += sign * counted.is_solitary
    node.foreign_taken += sign * counted.foreign_taken
    if counted.is_long_running:
        node.long_running_cpu += sign * counted.floor
        node.long_running_memory += sign * counted.memory
        node.long_running_pods += sign


@inner
def _relink(t: Tables, row: int, old_node: int) -> None:
    """Move the pod from one node's list to the other's."""
    counted = t.pods[row].counted
    if old_node != NO_NODE:
        if counted.before == NO_ROW:
            t.nodes[old_node].first = counted.after
        else:
            t.pods[counted.before].counted.after = counted.after
        if counted.after != NO_ROW:
            t.pods[counted.after].counted.before = counted.before
    if counted.node != NO_NODE:
        counted.before, counted.after = NO_ROW, t.nodes[counted.node].first
        if counted.after != NO_ROW:
            t.pods[counted.after].counted.before = row
        t.nodes[counted.node].first = row


@kernel
def residents(t: Tables, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the nodes' planned and bound pods, and where each node's begin."""
    offsets = np.zeros(len(nodes) + 1, np.int64)
    for i in range(len(nodes)):
        offsets[i + 1] = offsets[i] + t.nodes[nodes[i]].pods
    pods, rows = t.pods, np.empty(offsets[-1], np.int64)
    for first in range(0, len(nodes), tuning.LISTS_ABREAST):
        depth, going = 0, True
        while going:
            going = False
            for i in range(first, min(first + tuning.LISTS_ABREAST, len(nodes))):
                at = offsets[i] + depth
                if at < offsets[i + 1]:
                    rows[at] = pods[rows[at - 1]].counted.after if depth else t.nodes[nodes[i]].first
                    prefetch(pods, rows[at])
                    going = True
            depth += 1
    return rows, offsets


@inner
def mark_due(node: NodeRow, at: float) -> None:
    """Have the node solved again, no later than that."""
    node.due = min(node.due, at)


@inner
def is_elastic(pod: PodRow) -> bool:
    fact = pod.fact
    may_move = fact.managed and not (pod.resizing.is_refused or fact.deleting)
    return may_move and (fact.floor < fact.ceiling or fact.spec != fact.request)


@inner
def needs_watching(pod: PodRow) -> bool:
    resizing = pod.resizing
    if resizing.is_refused and pod.lifecycle.stage != Stage.GONE:
        return True
    if pod.lifecycle.stage != Stage.BOUND:
        return pod.lifecycle.stage > Stage.QUEUED
    is_settled = resizing.state == Resize.ACKNOWLEDGED and pod.fact.kubelet == Kubelet.ACKNOWLEDGED
    return pod.fact.managed and (resizing.target > 0 or resizing.is_stalled or not is_settled)


@inner
def is_crowded(node: NodeRow) -> bool:
    return node.wanted > node.cpu


@inner
def headroom_of(node: NodeRow) -> int:
    """What another scheduler's pods took of it is not made up, or they would take that too."""
    least = node.floors if is_crowded(node) else node.wanted
    return max(0, min(node.headroom - node.foreign_taken, node.cpu - least))


@inner
def room_of(node: NodeRow) -> int:
    """The CPU that we may hand out now. Another scheduler may be binding a pod that we have not seen yet."""
    keeps_margin = node.has_foreign and is_crowded(node) and not node.is_foreign_waiting
    margin = int(tuning.FOREIGN_MARGIN_PART * headroom_of(node)) if keeps_margin else 0
    return node.cpu - node.committed - max(node.kept_for_foreign, margin)


@inner
def use_ratio(t: Tables, job: JobRow) -> float:
    """An unmeasured pod is expected to be like its siblings, else like all pods, else to use its request."""
    return job.use_ratio if job.use_ratio >= 0 else t.header[0].use_ratio
