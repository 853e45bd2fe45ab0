"""Keeps the totals of nodes, jobs and namespaces in step with their pods.

Whoever changes a pod's row calls `restate`. Totals depend on the rows alone, so repeated facts are harmless.
"""

import math

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.facts import NO_NODE, Kubelet
from scheduler.policy.state.rows import NO_ROW, TIERS, Resize, Stage, Tables

SERVICE_MEMORY_SECONDS = 1800.0  # how fast a job's attained service fades
RUN_TIME_MEMORY_SECONDS = 300.0  # and its pods' run times, which differ from stage to stage
PRIOR_RUN_SECONDS, LONGEST_RUN_SECONDS = 30.0, 1000.0
ABREAST = 16  # lists of pods that `residents` walks at once
FEW_PODS = 16  # jobs up to this size all count as equally small


@inner
def is_elastic(fact: np.record, pod: np.record) -> bool:
    return (
        fact.managed
        and not (pod.pinned or fact.held_back)
        and (fact.floor < fact.ceiling or fact.spec != fact.request)
    )


@kernel
def restate(t: Tables, rows: np.ndarray, now: float) -> None:
    for row in rows:
        restate_one(t, row, now)


@inner
def restate_one(t: Tables, row: int, now: float) -> None:
    facts, pods, counts, watched, nodes, jobs, namespaces, headers = t
    header = headers[0]
    fact, pod, counted = facts[row], pods[row], counts[row]
    old_node, old_committed = counted.node, counted.committed
    old = (counted.committed, counted.floor, counted.wanted, counted.elastic, counted.pending, counted.job)
    for sign in (-1, 1):
        if sign > 0:
            if pod.use < 0:
                pod.load = expected_use(fact, jobs[pod.job], header)
            _recount(fact, pod, counted, header.elastic)
            counted.tier = tier(jobs[pod.job])
        if counted.job != NO_ROW:
            _add_to_job(counted, jobs[counted.job], namespaces[counted.namespace], sign, now)
            if counted.node != NO_NODE:
                _add_to_node(counted, nodes[counted.node], sign)
    if counted.node != old_node:
        if old_node != NO_NODE:
            jobs[pod.job].ended += pod.stage == Stage.GONE
            if pod.before == NO_ROW:
                nodes[old_node].first = pod.after
            else:
                pods[pod.before].after = pod.after
            if pod.after != NO_ROW:
                pods[pod.after].before = pod.before
        if counted.node != NO_NODE:
            pod.before, pod.after = NO_ROW, nodes[counted.node].first
            if pod.after != NO_ROW:
                pods[pod.after].before = row
            nodes[counted.node].first = row
    new = (counted.committed, counted.floor, counted.wanted, counted.elastic, counted.pending, counted.job)
    if new != old or counted.node != old_node:
        header.changes += 1
        for node in (old_node, counted.node):
            if node != NO_NODE:
                nodes[node].due = min(nodes[node].due, now)
        if old_node != NO_NODE and (counted.node != old_node or counted.committed < old_committed):
            nodes[old_node].freed_at = now
    if not pod.watched and needs_watching(fact, pod):
        pod.watched = True
        watched[header.watched] = row
        header.watched += 1


@inner
def needs_watching(fact: np.record, pod: np.record) -> bool:
    if pod.stage != Stage.BOUND:
        return pod.stage > Stage.QUEUED
    return fact.managed and (
        pod.target > 0
        or pod.stalled
        or pod.state != Resize.ACKNOWLEDGED
        or fact.kubelet != Kubelet.ACKNOWLEDGED
    )


@inner
def _recount(fact: np.record, pod: np.record, counted: np.record, may_resize: bool) -> None:
    counted.job = NO_ROW if pod.stage == Stage.GONE else pod.job
    counted.node = pod.node if pod.stage > Stage.QUEUED else NO_NODE
    counted.namespace, counted.request, counted.memory = fact.namespace, fact.request, fact.memory
    counted.promised = pod.target if pod.stage == Stage.PLANNED else 0
    counted.committed = 0
    if pod.stage == Stage.RELEASED:
        counted.committed = pod.target
    elif pod.stage == Stage.BINDING:
        counted.committed = fact.spec
    elif pod.stage == Stage.BOUND:
        counted.committed = max(pod.held, pod.claim)
    counted.elastic = may_resize and is_elastic(fact, pod)
    share = counted.committed + counted.promised
    counted.floor = fact.floor if counted.elastic and not pod.stalled else share
    counted.wanted = max(fact.request, counted.floor) if counted.elastic else share
    counted.load = pod.load if may_resize else share
    counted.lasting = fact.lasting or not fact.managed
    counted.fed = counted.committed if pod.fed else 0
    counted.pending = Stage.QUEUED < pod.stage < Stage.BOUND


@inner
def _add_to_job(counted: np.record, job: np.record, namespace: np.record, sign: int, now: float) -> None:
    if now > job.stamp:
        kept = math.exp((job.stamp - now) / SERVICE_MEMORY_SECONDS)
        job.attained = job.attained * kept + job.running * SERVICE_MEMORY_SECONDS * (1 - kept)
        kept = math.exp((job.stamp - now) / RUN_TIME_MEMORY_SECONDS)
        job.pod_seconds = job.pod_seconds * kept + job.running_pods * RUN_TIME_MEMORY_SECONDS * (1 - kept)
        job.ended *= kept
        job.stamp = now
    job.pods += sign
    job.elastic_pods += sign * counted.elastic
    job.pending += sign * counted.pending
    if counted.node == NO_NODE:
        job.waiting += sign * counted.request
        job.waiting_memory += sign * counted.memory
    else:
        job.running_pods += sign
        job.running += sign * counted.request
        namespace.running += sign * counted.request
        namespace.running_memory += sign * counted.memory
        namespace.running_pods += sign
        namespace.lasting += sign * counted.request * counted.lasting


@inner
def _add_to_node(counted: np.record, node: np.record, sign: int) -> None:
    node.committed += sign * counted.committed
    node.bound += 0 if counted.pending else sign * counted.committed
    node.promised += sign * counted.promised
    node.floors += sign * counted.floor
    node.wanted += sign * counted.wanted
    node.requested += sign * counted.request
    node.used_memory += sign * counted.memory
    node.load += sign * counted.load
    node.tier_load[counted.tier] += sign * counted.load
    node.pods += sign
    node.fed += sign * counted.fed
    if counted.lasting:
        node.lasting_cpu += sign * counted.floor
        node.lasting_memory += sign * counted.memory
        node.lasting_pods += sign


@inner
def headroom_of(node: np.record) -> int:
    """What another scheduler's pods took of it is not made up, or they would take that too."""
    least = node.floors if node.wanted > node.cpu else node.wanted
    return max(0, min(node.headroom - node.fed, node.cpu - least))


@inner
def room_of(node: np.record) -> int:
    """The CPU that we may hand out now.

    Another scheduler may be binding a pod that we have not seen yet. So where one has been at work, half of
    a crowded node's headroom stays free for that pod.
    """
    margin = headroom_of(node) // 2 if node.shared and node.wanted > node.cpu and not node.coveted else 0
    return node.cpu - node.committed - max(node.contested, margin)


@inner
def run_time(job: np.record, now: float) -> float:
    """Seconds run over pods ended, from a prior of one ordinary pod. A running pod counts as partly ended."""
    seconds = job.pod_seconds + job.running_pods * max(now - job.stamp, 0.0)
    return min((seconds + PRIOR_RUN_SECONDS) / (job.ended + 1 + 0.3 * job.running_pods), LONGEST_RUN_SECONDS)


@inner
def tier(job: np.record) -> int:
    """The job's size, in doublings of an ordinary pod's work."""
    if job.pods <= FEW_PODS:
        return 0
    size = (job.running + job.waiting) / 1000 * (run_time(job, job.stamp) / PRIOR_RUN_SECONDS)
    return min(TIERS - 1, int(math.log2(max(size, 1.0))))


@inner
def expected_use(fact: np.record, job: np.record, header: np.record) -> float:
    """For a pod that has not been measured: like its siblings, else like all pods, else its request."""
    return fact.request * (job.use_ratio if job.use_ratio >= 0 else header.use_ratio)


@kernel
def residents(t: Tables, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the nodes' planned and bound pods, and where each node's begin."""
    pods = t.pods
    offsets = np.zeros(len(nodes) + 1, np.int64)
    for i in range(len(nodes)):
        offsets[i + 1] = offsets[i] + t.nodes[nodes[i]].pods
    rows = np.empty(offsets[-1], np.int64)
    # Several lists are walked abreast, so that the waits for memory overlap.
    for first in range(0, len(nodes), ABREAST):
        depth, going = 0, True
        while going:
            going = False
            for i in range(first, min(first + ABREAST, len(nodes))):
                at = offsets[i] + depth
                if at < offsets[i + 1]:
                    rows[at], going = pods[rows[at - 1]].after if depth else t.nodes[nodes[i]].first, True
            depth += 1
    return rows, offsets
