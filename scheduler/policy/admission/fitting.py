"""Which nodes can take a waiting pod, and which of them is best."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy import tuning
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.facts import NO_NODE
from scheduler.policy.records import Table
from scheduler.policy.state.rows import NodeRow, Tables

GOLDEN_RATIO = 0.6180339887  # its multiples are spread evenly between 0 and 1


@inner
def holds(node: NodeRow, share: int, memory: int) -> bool:
    """Whether the pod fits once the node's other pods are at their floors."""
    has_room = node.floors + share <= node.cpu and node.used_memory + memory <= node.memory
    return has_room and node.pods < node.slots and node.is_known


@inner
def _is_kept_for_small_jobs(node: NodeRow, it: Candidate) -> bool:
    if it.express_room == 0:
        return False
    most = 1 - it.express_room
    return (
        node.floors > most * node.cpu
        or node.used_memory > most * node.memory
        or node.pods > most * node.slots
    )


@inner
def _use_of_peers(node: NodeRow, it: Candidate) -> float:
    """The expected use of the jobs that are no larger than this one."""
    use = 0.0
    for smaller in range(it.size_class + 1):
        use += node.use_by_size_class[smaller]
    return use


@inner
def _is_saturated(node: NodeRow, it: Candidate) -> bool:
    """Pods of larger jobs give way by weight, so their use keeps no small job out.

    The pod's own use is left out. Else each sliver that comes free would go to a lighter pod behind it.
    """
    limit = it.saturation * node.cpu
    if node.expected_use <= limit or not it.is_small:
        return node.expected_use > limit
    return _use_of_peers(node, it) > tuning.NEARLY_SATURATED_PART * limit  # the others keep their floors


@inner
def pressure_on(
    node: NodeRow, i: int, it: Candidate, by_need: bool, use: float, memory: int, pods: int
) -> float:
    """The pod goes where this is least. The last three are added to the node's totals."""
    like = it.like
    if like.failed_placements:  # kube-scheduler knows of a constraint that we do not, so scatter the tries
        return (i + 1) * (like.failed_placements + like.job) * GOLDEN_RATIO % 1.0
    if like.is_replica:  # its own scheduler will take the first room that it sees
        return node.committed + node.promised - node.cpu
    cpu_need, memory_need = it.expected_use / max(node.cpu, 1), like.memory / max(node.memory, 1)
    cpu_fill = (node.expected_use + use) / max(node.cpu, 1) + cpu_need
    memory_fill = (node.used_memory + memory) / max(node.memory, 1) + memory_need
    if not by_need:  # kube-scheduler's own score weighs both alike
        return cpu_fill + memory_fill
    if it.is_small and node.expected_use > it.saturation * node.cpu:
        cpu_fill += tuning.PEER_COST * _use_of_peers(node, it) / max(node.cpu, 1)
    slot_need = 1 / max(node.slots, 1)
    return cpu_need * cpu_fill + memory_need * memory_fill + slot_need * (node.pods + pods + 1) * slot_need


@inner
def best_node(t: Tables, it: Candidate, advised: int) -> int:
    nodes, like, by_need = t.nodes, it.like, t.header[0].switches.places_by_need
    allowed, best, least = t.node_sets[like.node_set], NO_NODE, np.inf
    for i in range(len(nodes)):
        node = nodes[i]
        if node.is_draining or not allowed[i] or not holds(node, it.share, like.memory):
            continue
        if _is_kept_for_small_jobs(node, it):
            continue
        if node.wanted + like.request > node.cpu and _is_saturated(node, it):
            continue
        if node.is_foreign_waiting and node.committed + node.promised + it.share > node.cpu:
            continue
        if like.solitary and node.solitary:
            it.awaits_turn = True
            continue
        if i == advised or i == like.nominated:
            return i
        pressure = pressure_on(node, i, it, by_need, 0.0, 0, 0)
        if pressure < least:
            best, least = i, pressure
    return best


@inner
def has_no_more_choice(it: Candidate, than: Candidate) -> bool:
    """Whether, size apart, every node that is shut to `than` is shut to this one."""
    is_as_strict = it.is_small <= than.is_small and it.saturation <= than.saturation
    is_as_strict &= it.express_room >= than.express_room
    is_as_large = it.size_class >= than.size_class or than.is_overdue
    return it.like.node_set == than.like.node_set and not than.awaits_turn and is_as_strict and is_as_large


@kernel
def rule_out(t: Tables, candidates: Table[Candidate], like: int) -> None:
    """Of the candidates with no more choice than `like`, mark all that are too large for every node.

    With the nodes in order of free memory, that takes a binary search for each and not a scan.
    """
    nodes, than, count = t.nodes, candidates[like], 0
    free_memory, by_memory = np.empty((2, len(nodes)), np.int64)
    for i in range(len(nodes)):
        node = nodes[i]
        is_shut = node.is_draining or _is_kept_for_small_jobs(node, than)
        if t.node_sets[than.like.node_set, i] and not is_shut and holds(node, 0, 0):
            free_memory[count], by_memory[count], count = node.memory - node.used_memory, i, count + 1
    order = np.argsort(free_memory[:count])
    # From each node on: the most that an unsaturated one takes as a share, and a saturated one as a request.
    shares, requests = np.full((2, count + 1), -1)
    for at in range(count - 1, -1, -1):
        node = nodes[by_memory[order[at]]]
        shares[at], requests[at] = shares[at + 1], requests[at + 1]
        if _is_saturated(node, than):
            requests[at] = max(requests[at], node.cpu - node.wanted)
        else:
            taken = max(node.floors, node.committed + node.promised if node.is_foreign_waiting else 0)
            shares[at] = max(shares[at], node.cpu - taken)
    for it in candidates:
        if it.fits_nowhere or it.missing or not has_no_more_choice(it, than):
            continue
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if free_memory[order[middle]] < it.like.memory else (low, middle)
        it.fits_nowhere = it.share > shares[low] and it.like.request > requests[low]
