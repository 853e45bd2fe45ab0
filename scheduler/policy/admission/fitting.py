"""Which nodes can take a waiting pod, and which of them is best."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.facts import NO_NODE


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
def best_node(
    nodes: np.ndarray, allowed: np.ndarray, lane: np.record, term: np.record, advised: int, by_need: bool
) -> int:
    best, least = NO_NODE, np.inf
    for i in range(len(nodes)):
        node = nodes[i]
        if node.draining or not allowed[i] or not holds(node, term.share, lane.memory, term.spare):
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
def node_to_drain(nodes: np.ndarray, allowed: np.ndarray, lane: np.record, term: np.record) -> int:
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


@inner
def has_no_more_choice(lane: np.record, term: np.record, than: np.record, its: np.record) -> bool:
    """Whether, size apart, every node that is shut to the lane `than` is shut to this one."""
    return (
        lane.placement == than.placement
        and term.spare >= its.spare
        and term.saturation <= its.saturation
        and (term.tier >= its.tier or its.overdue)
    )


@kernel
def rule_out(nodes: np.ndarray, allowed: np.ndarray, lanes: np.ndarray, terms: np.ndarray, like: int) -> None:
    """Of the lanes with no more choice than `like`, mark all that are too large for every node.

    With the nodes in order of free memory, that takes a binary search a lane and not a scan.
    """
    its, than = terms[like], lanes[terms[like].lane]
    free_memory, by_memory = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    count = 0
    for i in range(len(nodes)):
        node = nodes[i]
        if allowed[i] and not node.draining and holds(node, 0, 0, its.spare):
            free_memory[count], by_memory[count], count = node.memory - node.used_memory, i, count + 1
    order = np.argsort(free_memory[:count])
    # From each node on: the most that an unsaturated one takes as a share, and a saturated one as a request.
    shares, requests = np.full(count + 1, -1), np.full(count + 1, -1)
    for at in range(count - 1, -1, -1):
        node = nodes[by_memory[order[at]]]
        shares[at], requests[at] = shares[at + 1], requests[at + 1]
        if _is_saturated(node, its):
            requests[at] = max(requests[at], node.cpu - node.wanted)
        else:
            taken = max(node.floors, node.committed + node.promised if node.coveted else 0)
            shares[at] = max(shares[at], node.cpu - taken)
    for term in terms:
        lane = lanes[term.lane]
        if term.fits_nowhere or not has_no_more_choice(lane, term, than, its):
            continue
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if free_memory[order[middle]] < lane.memory else (low, middle)
        term.fits_nowhere = term.share > shares[low] and lane.request > requests[low]
