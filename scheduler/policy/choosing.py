"""The compiled loop of admission: which waiting pod goes next, and on which node."""

import math
from enum import IntEnum

import numpy as np

from allocator.compiling import inner, kernel
from scheduler.policy.accounting import tier
from scheduler.policy.facts import NO_NODE
from scheduler.policy.tables import Tables


class Obstacle(IntEnum):
    """Why a lane's pods still wait."""

    NONE = 0
    ROOM = 1
    QUOTA = 2
    BACKOFF = 3


# A lane's terms for one tick. spare: the part of a node that it must leave free.
TERMS = np.dtype(
    [
        ("lane", np.int64),
        ("share", np.int64),
        ("tier", np.int64),
        ("advised", np.int64),
        ("advice_end", np.int64),
    ]
    + [(name, np.float64) for name in ("key", "step", "load", "spare", "saturation")]
)


@inner
def holds(node: np.record, share: int, memory: int, spare: float) -> bool:
    """Whether the pod fits once the node's other pods are at their floors."""
    return (
        node.schedulable
        and node.floors + share <= node.cpu
        and node.used_memory + memory <= node.memory
        and node.pods < node.slots
        and (
            node.pods == node.lasting_pods
            or (
                node.floors <= (1 - spare) * node.cpu
                and node.used_memory <= (1 - spare) * node.memory
                and node.pods <= (1 - spare) * node.slots
            )
        )
    )


@inner
def _is_saturated(node: np.record, term: np.record) -> bool:
    """Pods of larger jobs give way by weight, so up to a point their use keeps no smaller job out.

    The pod's own use is left out. Else each sliver that comes free would go to a lighter pod behind it.
    """
    limit = term.saturation * node.cpu
    if node.load <= limit:
        return False
    of_peers = 0.0
    for smaller in range(term.tier + 1):
        of_peers += node.tier_load[smaller]
    return of_peers > limit or node.load > limit + node.cpu


@inner
def _best_node(
    nodes: np.ndarray,
    allowed: np.ndarray,
    closed: np.ndarray,
    lane: np.record,
    term: np.record,
    advised: int,
    by_need: bool,
) -> int:
    best, least = NO_NODE, np.inf
    for i in range(len(nodes)):
        node = nodes[i]
        if closed[i] or not allowed[i] or not holds(node, term.share, lane.memory, term.spare):
            continue
        if node.wanted + lane.request > node.cpu and _is_saturated(node, term):
            continue
        if node.coveted and node.committed + node.promised + term.share > node.cpu:
            continue
        if i == advised:
            return i
        cpu, memory = term.load / max(node.cpu, 1), lane.memory / max(node.memory, 1)
        cpu_fill, memory_fill = (
            node.load / max(node.cpu, 1) + cpu,
            node.used_memory / max(node.memory, 1) + memory,
        )
        # kube-scheduler's own score weighs both alike; ours by what the pod needs of each.
        pressure = cpu * cpu_fill + memory * memory_fill if by_need else cpu_fill + memory_fill
        if by_need and pressure == 0:
            pressure = node.pods / node.slots
        if lane.bounces:
            # kube-scheduler knows of a constraint that we do not, so try the nodes in a scattered order.
            pressure = (i + 1) * (lane.bounces + lane.job) * 0.6180339887 % 1.0
        if pressure < least:
            best, least = i, pressure
    return best


@inner
def _node_to_drain(nodes: np.ndarray, allowed: np.ndarray, lane: np.record, term: np.record) -> int:
    """The node that is nearest to holding the pod, of those that will once their batch pods end."""
    best, least = NO_NODE, np.inf
    for i in range(len(nodes)):
        node = nodes[i]
        if (
            allowed[i]
            and node.schedulable
            and node.lasting_cpu + term.share <= node.cpu
            and node.lasting_memory + lane.memory <= node.memory
            and node.lasting_pods < node.slots
        ):
            fill = max(
                (node.floors + term.share) / max(node.cpu, 1),
                (node.used_memory + lane.memory) / max(node.memory, 1),
            )
            if fill < least:
                best, least = i, fill
    return best


@kernel
def choose(
    t: Tables,
    lanes: np.ndarray,
    terms: np.ndarray,
    allowed: np.ndarray,
    advice: np.ndarray,
    fair_to_namespaces: bool,
    max_passed_over: float,
    limit: int,
    now: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Admit pods one by one, on scratch totals. Returns for each its index in `terms`, node and key."""
    nodes, namespaces, jobs = t.nodes.copy(), t.namespaces.copy(), t.jobs
    chosen, places, ranks = np.empty(limit, np.int64), np.empty(limit, np.int64), np.empty(limit)
    closed = np.zeros(len(nodes), np.bool_)
    stuck_at = np.full(len(terms), limit, np.int64)  # how many had been admitted when it found no room
    pending = np.empty(len(terms), np.int64)
    schedulable, cpu, memory, slots = 0, 1, 1, 1
    for node in nodes:
        schedulable += node.schedulable
        cpu, memory, slots = cpu + node.cpu, memory + node.memory, slots + node.slots
    count, drains, wake = 0, max(1, schedulable // 10), np.inf
    drain_tries = drains + 16  # each costs a scan of all lanes
    for i in range(len(terms)):
        lane = lanes[terms[i].lane]
        lane.obstacle, pending[i] = Obstacle.NONE, jobs[lane.job].pending
        terms[i].tier = tier(jobs[lane.job])
        if now < lane.not_before:
            lane.obstacle, wake = Obstacle.BACKOFF, min(wake, lane.not_before)

    while count < limit:
        first, best = -1, (0, 0.0, 0.0, 0, 0.0, 0.0)
        for i in range(len(terms)):
            lane = lanes[terms[i].lane]
            if lane.obstacle != Obstacle.NONE or lane.pods == 0:
                continue
            job, namespace = jobs[lane.job], namespaces[lane.namespace]
            if namespace.running + lane.request > namespace.quota:
                lane.obstacle = Obstacle.QUOTA
            elif 0 < job.window <= pending[i]:
                lane.obstacle = Obstacle.BACKOFF
            else:
                since = min(job.served_at, lane.passed_at)
                dominant = max(
                    namespace.running / cpu, namespace.running_memory / memory, namespace.running_pods / slots
                )
                order = (
                    -lane.priority,
                    dominant / namespace.weight if fair_to_namespaces else 0.0,
                    since if now - since >= max_passed_over else np.inf,
                    lane.bounces,
                    terms[i].key,
                    lane.created,
                )
                if first < 0 or order < best:
                    first, best = i, order
        if first < 0:
            break
        term = terms[first]
        lane = lanes[term.lane]
        waited = (now - lane.passed_at) / max_passed_over if lane.passed_at < now else 0.0
        if waited >= 1:
            term.spare, term.saturation = 0.0, np.inf
        advised = advice[term.advised] if term.advised < term.advice_end else NO_NODE
        place = _best_node(nodes, allowed[lane.placement], closed, lane, term, advised, t.header[0].elastic)
        if place == NO_NODE:
            # Drains double in length, with pauses between, as the pods in the way may run for days.
            drain_tries -= waited >= 1
            if drains and waited >= 1 and int(math.log2(waited)) % 2 == 0:
                drained = _node_to_drain(nodes, allowed[lane.placement], lane, term)
                if drained != NO_NODE and not closed[drained]:
                    closed[drained], drains = True, drains - 1
            for i in range(len(terms)):
                other, its = lanes[terms[i].lane], terms[i]
                if i == first or (
                    other.obstacle == Obstacle.NONE
                    and other.placement == lane.placement
                    and other.memory >= lane.memory
                    and other.request >= lane.request
                    and its.share >= term.share
                    and (its.tier >= term.tier or waited >= 1)
                    and its.spare >= term.spare
                    and its.saturation <= term.saturation
                    and (now - other.passed_at < max_passed_over or (waited >= 1 and drain_tries <= 0))
                ):
                    other.obstacle = Obstacle.ROOM
            stuck_at[first] = count
            continue
        node = nodes[place]
        node.floors += term.share
        node.promised += term.share
        node.wanted += lane.request if t.header[0].elastic else term.share
        node.used_memory += lane.memory
        node.load += term.load
        node.tier_load[term.tier] += term.load
        node.pods += 1
        namespace = namespaces[lane.namespace]
        namespace.running += lane.request
        namespace.running_memory += lane.memory
        namespace.running_pods += 1
        chosen[count], places[count], ranks[count] = first, place, term.key
        count += 1
        lane.pods, lane.passed_at, jobs[lane.job].served_at = lane.pods - 1, np.inf, now
        term.advised += 1
        for i in range(len(terms)):
            sibling = lanes[terms[i].lane]
            if sibling.job == lane.job:
                if (
                    sibling.pods
                    and sibling.created < lane.created
                    and (terms[i].share > term.share or sibling.memory > lane.memory)
                ):
                    sibling.passed_at = min(sibling.passed_at, now)
                terms[i].key += term.step
                pending[i] += 1

    for i in range(len(terms)):
        lane = lanes[terms[i].lane]
        if stuck_at[i] < count:
            lane.passed_at = min(lane.passed_at, now)
        if lane.pods and lane.passed_at < np.inf:
            wake = min(wake, now + max_passed_over / 4)
    return chosen[:count], places[:count], ranks[:count], wake
