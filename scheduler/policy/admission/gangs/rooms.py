"""What each node has left for a gang during one attempt to place it, and the members that it has taken."""

from enum import IntEnum
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from allocator.compiled import inner
from scheduler.policy.admission.candidates import NO_ALLOWANCE, Candidate
from scheduler.policy.facts import MOST_RESOURCES, WHOLE, Allowed
from scheduler.policy.records import NO_ROW, Table
from scheduler.policy.state.rows import PodRow, Tables

_inlined = partial(inner, inlined=True)  # a call would copy the whole Packing, for each node
DOMAIN, _APART, _IN_EACH, _PARTS = map(int, (Allowed.DOMAIN, Allowed.APART, Allowed.IN_EACH, Allowed.PARTS))


class View(IntEnum):
    """Which pods are taken to be on the nodes."""

    NOW = 0
    EMPTY = 1
    DRAINED = 2  # those that never end, or were bound before the threshold
    PREEMPTED = 3  # those whose priority is the threshold or more


class Staying:
    """The pods that a view leaves on one node. The gangs of a round share it, lest each visit all pods."""

    seen_as: int  # the rest is stale unless this and the next are the attempt's
    threshold: float
    cpu: int
    memory: int
    pods: int
    any_solitary: bool


class Apart:
    """The members in a domain that takes only so many."""

    attempt: int  # the count is stale unless this is the present one
    allowance: int  # theirs
    pods: int


class Room:
    """What one node has left for the gang, with all its pods at their floors."""

    staying: Staying
    tie: int  # the last for which the domain that this node stands for held a leader
    in_domain: int  # how many members that domain holds, while `_roomiest` counts
    apart: Apart
    attempt: int  # the rest is stale unless this is the present one
    cpu: int
    memory: int
    slots: int
    added_use: float
    added_memory: int
    added_pods: int
    allowance: int  # of the class that came last
    taken: int  # of that allowance
    parts: Annotated[np.ndarray, MOST_RESOURCES]  # of each scarce resource, that members of all kinds take
    in_flight: int  # solitary members that are on their way there, and that no allowance counts yet
    has_devices_free: bool  # no solitary pod is taken to be there
    awaits_turn: bool  # another job's solitary pod is on its way there


class Batch:
    """Members of one class that go to one node."""

    candidate: int
    node: int
    pods: int


class Attempt:
    number: int
    seen_as: int  # a View
    threshold: float
    quota: int  # the requests that it may add
    now: float
    batches: int
    awaits_turn: bool
    tie: int  # changes whenever a class joins otherwise than the last
    joins: int  # the last class's, as is the next
    allowance: int
    is_tied: bool  # the present class may go only to the domains that are marked with that
    random: int
    steps: int  # nodes that it may still look at, while it draws packings
    wasted: int  # steps of all draws in vain for the gangs of this round, but on empty nodes


class Packing(NamedTuple):
    t: Tables
    candidates: Table[Candidate]
    members: np.ndarray  # candidates, gang after gang, and of each the largest first
    allowances: np.ndarray  # allowance x Allowed x node
    order: np.ndarray  # in which nodes are filled
    rooms: Table[Room]
    batches: Table[Batch]  # the answer
    attempt: Table[Attempt]  # one row


@_inlined
def holds(p: Packing, member: Candidate, i: int) -> int:
    """How many more of the class the node holds."""
    attempt, node, room, like = p.attempt[0], p.t.nodes[i], p.rooms[i], member.like
    has_allowance, is_now = member.allowance != NO_ALLOWANCE, attempt.seen_as == View.NOW
    lacks_only_devices = has_allowance and not is_now and p.allowances[member.allowance, 0, i] == 0
    if not (node.is_known and (p.t.node_sets[like.node_set, i] or lacks_only_devices)):
        return 0
    if node.is_draining and attempt.seen_as != View.EMPTY:
        return 0
    if attempt.is_tied and p.rooms[p.allowances[member.allowance, DOMAIN, i]].tie != attempt.tie:
        return 0
    if room.attempt != attempt.number:
        _measure(p, i, like.job)
    if room.slots <= 0 or room.cpu < member.share or room.memory < like.memory:
        return 0
    if like.solitary and room.awaits_turn:
        attempt.awaits_turn = True
        return 0
    count = min(room.slots, room.cpu // member.share if member.share else room.slots)
    count = min(count, room.memory // like.memory if like.memory else count)
    if has_allowance:
        taken = room.in_flight + room.taken * (room.allowance == member.allowance)
        count = min(count, p.allowances[member.allowance, int(room.has_devices_free), i] - taken)
        for resource in range((p.allowances.shape[1] - _PARTS) // 2):
            part = p.allowances[member.allowance, _PARTS + 2 * resource + int(room.has_devices_free), i]
            count = min(count, int((WHOLE - room.parts[resource]) // part)) if part else count
        domain = p.allowances[member.allowance, _APART, i]
        if domain:
            taken = _apart(p.rooms[domain - 1].apart, attempt, member).pods
            count = min(count, p.allowances[member.allowance, _IN_EACH, i] - taken)
    return count


@_inlined
def take(p: Packing, index: int, node: int, count: int) -> None:
    member, room, attempt = p.candidates[index], p.rooms[node], p.attempt[0]
    room.cpu -= count * member.share
    room.memory -= count * member.like.memory
    room.slots -= count
    room.added_use += count * member.expected_use
    room.added_memory += count * member.like.memory
    room.added_pods += count
    if member.allowance != NO_ALLOWANCE:
        room.taken = count + room.taken * (room.allowance == member.allowance)
        room.allowance = member.allowance
        for resource in range((p.allowances.shape[1] - _PARTS) // 2):
            row = _PARTS + 2 * resource + int(room.has_devices_free)
            room.parts[resource] += count * int(p.allowances[member.allowance, row, node])
        domain = p.allowances[member.allowance, _APART, node]
        if domain:
            _apart(p.rooms[domain - 1].apart, attempt, member).pods += count
    batch, attempt.batches = p.batches[attempt.batches], attempt.batches + 1
    batch.candidate, batch.node, batch.pods = index, node, count
    mark(p, member, batch)


@inner
def _apart(apart: Apart, attempt: Attempt, member: Candidate) -> Apart:
    if apart.attempt != attempt.number or apart.allowance != member.allowance:
        apart.attempt, apart.allowance, apart.pods = attempt.number, member.allowance, 0
    return apart


@_inlined
def _measure(p: Packing, i: int, job: int) -> None:
    attempt, node, room = p.attempt[0], p.t.nodes[i], p.rooms[i]
    is_now = attempt.seen_as == View.NOW
    room.attempt, room.cpu, room.memory, room.slots = attempt.number, node.cpu, node.memory, node.slots
    room.added_use, room.added_memory, room.added_pods, room.taken, room.in_flight = 0.0, 0, 0, 0, 0
    room.has_devices_free = not is_now
    for resource in range((p.allowances.shape[1] - _PARTS) // 2):
        room.parts[resource] = 0
    if is_now:
        room.cpu -= max(node.floors, node.committed + node.promised if node.is_foreign_waiting else 0)
        room.memory -= node.used_memory
        room.slots -= node.pods
    elif attempt.seen_as != View.EMPTY:
        staying = room.staying
        _count_staying(p.t, node.first, job, attempt, staying)
        room.cpu -= staying.cpu
        room.memory -= staying.memory
        room.slots -= staying.pods
        room.has_devices_free = not staying.any_solitary
    has_own = node.solitary > 0 and p.t.jobs[job].in_flight > 0 and attempt.seen_as != View.EMPTY
    row = node.first if has_own else NO_ROW
    while row != NO_ROW:
        room.in_flight += p.t.pods[row].counted.is_solitary and p.t.pods[row].job == job
        row = p.t.pods[row].counted.after
    room.awaits_turn = is_now and node.solitary > room.in_flight


@_inlined
def _count_staying(t: Tables, row: int, job: int, attempt: Attempt, staying: Staying) -> None:
    """The job's own pods always stay, so the count for a job that has some is not shared."""
    is_shared = t.jobs[job].running_pods == 0
    if is_shared and staying.seen_as == attempt.seen_as and staying.threshold == attempt.threshold:
        return
    staying.seen_as, staying.threshold = attempt.seen_as * is_shared, attempt.threshold
    staying.cpu, staying.memory, staying.pods, staying.any_solitary = 0, 0, 0, False
    while row != NO_ROW:
        pod = t.pods[row]
        if pod.job == job or _stays(attempt, pod):
            staying.cpu += pod.counted.floor
            staying.memory += pod.counted.memory
            staying.pods += 1
            staying.any_solitary |= pod.fact.solitary and not (pod.counted.is_solitary and pod.job == job)
        row = pod.counted.after


@inner
def _stays(attempt: Attempt, pod: PodRow) -> bool:
    if attempt.seen_as == View.PREEMPTED:
        return pod.fact.priority >= attempt.threshold
    return pod.counted.is_long_running or pod.lifecycle.since < attempt.threshold


@_inlined
def mark(p: Packing, member: Candidate, batch: Batch) -> None:
    if p.candidates[batch.candidate].like.leads & member.like.joins:
        p.rooms[p.allowances[member.allowance, DOMAIN, batch.node]].tie = p.attempt[0].tie
        p.attempt[0].is_tied = True
