"""Whether the missing members of a gang fit together, and where: now, or once other pods have gone.

Members are packed largest first, each class onto one node after another. So an answer takes about one look
at each node, however many the members. Only if that fails, and the room might yet do, are other packings
drawn at random. Saturation keeps no gang out.
"""

from enum import IntEnum
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from allocator.compiled import inner
from scheduler.policy import tuning
from scheduler.policy.admission.candidates import NO_ALLOWANCE, Candidate
from scheduler.policy.admission.fitting import GOLDEN_RATIO, pressure_on
from scheduler.policy.facts import MOST_RESOURCES, NO_NODE, WHOLE, Allowed
from scheduler.policy.records import NO_ROW, Table
from scheduler.policy.state.rows import PodRow, Tables

_inlined = partial(inner, inlined=True)  # a call would copy the whole Packing, for each node
_DOMAIN, _APART, _IN_EACH, _PARTS = map(int, (Allowed.DOMAIN, Allowed.APART, Allowed.IN_EACH, Allowed.PARTS))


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


@inner
def pack(p: Packing, it: Candidate, view: View, threshold: float) -> int:
    """Returns how many of the missing members of the candidate's gang have room."""
    attempt, spare = p.attempt[0], -it.missing
    attempt.seen_as, attempt.threshold, attempt.awaits_turn = view, threshold, False
    for at in range(it.first_member, it.end_member):
        spare += _available(attempt, p.candidates[p.members[at]])
    steps = tuning.PACKING_STEPS + tuning.PACKING_SCANS * (len(p.order) + it.missing)
    attempt.random, attempt.steps = 1, steps
    # One member's room on each of many nodes comes free far sooner than the whole of a few.
    placed = _place(p, it, 0, 0, int(view == View.DRAINED))
    may_draw = view == View.EMPTY or attempt.wasted < tuning.ADMISSION_STEPS
    if placed == it.missing or spare < 0 or not (_might_fit(p, it, spare) and may_draw):
        return placed
    attempt.steps, draw = steps, 0
    while attempt.steps > 0:
        # With members to spare, the smallest may fit where the largest do not.
        if _place(p, it, spare if draw % 3 < 2 else _random(attempt, spare + 1), 0, draw) == it.missing:
            return it.missing
        draw += 1
    attempt.wasted += steps * (view != View.EMPTY)
    return _place(p, it, 0, 0, 0)


@inner
def spread(p: Packing, it: Candidate) -> bool:
    """Give each member the node that a lone pod would get. In a huge gang several go there at once."""
    at_once = 1 + it.missing * len(p.order) // tuning.ADMISSION_STEPS
    return _place(p, it, 0, at_once, 0) == it.missing


@inner
def _available(attempt: Attempt, member: Candidate) -> int:
    return member.pods if attempt.now >= member.like.not_before or attempt.seen_as == View.EMPTY else 0


@inner
def _random(attempt: Attempt, below: int) -> int:
    """The same draws each time, so that an answer changes only with the room."""
    attempt.random = attempt.random * 48271 % 2147483647
    return attempt.random % below


@inner
def _is_alike(member: Candidate, other: Candidate) -> bool:
    is_as_large = member.share == other.share and member.like.memory == other.like.memory
    return is_as_large and member.like.node_set == other.like.node_set and member.allowance == other.allowance


@inner
def _might_fit(p: Packing, it: Candidate, spare: int) -> bool:
    """Whether the members of each shape fit by themselves, and all of them in the sum of the room."""
    attempt, end, alike, cpu, memory, most = p.attempt[0], it.end_member, 0, 0, 0, 0
    attempt.number, attempt.is_tied, shapes, first = attempt.number + 1, False, 0, it.first_member
    for at in range(it.first_member, end):
        member = p.candidates[p.members[at]]
        pods = _available(attempt, member)
        alike, cpu, memory = alike + pods, cpu + pods * member.share, memory + pods * member.like.memory
        if at + 1 == end or not _is_alike(member, p.candidates[p.members[at + 1]]):
            held, shapes = 0, shapes + 1
            for i in range(len(p.order) if shapes <= tuning.MOST_UNPLACED_CLASSES else 0):
                held += _holds(p, member, i)
            if attempt.seen_as == View.NOW:
                p.candidates[p.members[first]].has_room_alone = held >= alike
            most += min(held, alike) if shapes <= tuning.MOST_UNPLACED_CLASSES else alike
            alike, first = 0, at + 1
    slots = 0
    for room in p.rooms:
        if room.attempt == attempt.number and room.slots > 0:
            cpu, memory, slots = cpu - max(0, room.cpu), memory - max(0, room.memory), slots + room.slots
    return min(most, slots) >= it.missing and (spare > 0 or max(cpu, memory) <= 0)


@inner
def _place(p: Packing, it: Candidate, skipped: int, at_once: int, draw: int) -> int:
    """With `at_once` 0, nodes are filled one after another, unless `draw` is above 0.

    Then each shape is dealt out a few at a time: round the nodes in odd draws, and at random in even ones.
    The first draw deals one at a time, from the first node, but for a drain only the shapes that lack room.
    """
    attempt, nodes = p.attempt[0], len(p.order)
    attempt.number, attempt.batches, attempt.steps = attempt.number + 1, 0, attempt.steps - 1
    attempt.joins = 0
    left, quota, failures, leads = it.missing, attempt.quota, 0, 0
    cursor, dealt = int(max(0, draw - 1) * GOLDEN_RATIO % 1.0 * nodes), at_once or left
    for at in range(it.first_member, it.end_member):
        member = p.candidates[p.members[at]]
        pods, skipped = _available(attempt, member) - skipped, max(0, skipped - _available(attempt, member))
        charge = member.like.request * (member.like.waits_for_quota and attempt.seen_as == View.NOW)
        pods, visited = min(pods, left, quota // charge if charge else left), 0
        if draw and (at == it.first_member or not _is_alike(member, p.candidates[p.members[at - 1]])):
            dealt = 1 + _random(attempt, 1 << _random(attempt, 5)) * (draw > 1)
            if draw == 1 and member.has_room_alone and attempt.seen_as == View.DRAINED:
                dealt = left
        _tie(p, member, leads)
        if member.like.leads and pods > 0 and not (leads or at_once or draw > 1):
            cursor = _roomiest(p, member, p.candidates[p.members[it.end_member - 1]], cursor)
        leads, attempt.steps = leads | member.like.leads, attempt.steps - 1
        while pods > 0 and visited < nodes and (attempt.steps > 0 or not draw):
            node = _best_node(p, member) if at_once else p.order[cursor]
            if node == NO_NODE:
                break
            count = min(_holds(p, member, node), pods, dealt)
            if count > 0:
                _take(p, p.members[at], node, count)
                pods, left, quota = pods - count, left - count, quota - count * charge
            if draw and count > 0:
                cursor, visited = (cursor + 1) % nodes if draw % 2 else _random(attempt, nodes), 0
            elif pods > 0 and not at_once:
                cursor, visited = (cursor + 1) % nodes, visited + 1
            attempt.steps -= 1
        failures += pods > 0
        if left == 0 or failures > tuning.MOST_UNPLACED_CLASSES:
            break
    return it.missing - left


@inner
def _tie(p: Packing, member: Candidate, leads: int) -> None:
    """Keep the class to the domains of the members that it joins. As one of those, it may be the first."""
    attempt, joins = p.attempt[0], member.like.joins
    if not joins or joins != attempt.joins or member.allowance != attempt.allowance:
        attempt.joins, attempt.allowance = joins, member.allowance
        attempt.tie, attempt.is_tied = attempt.tie + 1, False
        for at in range(attempt.batches if joins else 0):
            _mark(p, member, p.batches[at])
    attempt.is_tied |= joins & leads & ~member.like.leads != 0


@inner
def _roomiest(p: Packing, leader: Candidate, follower: Candidate, cursor: int) -> int:
    """Where in the order the leader has room, in the domain that holds most of those who join it."""
    if not leader.like.leads & follower.like.joins:
        return cursor
    domains, most = p.allowances[follower.allowance, _DOMAIN], 0
    for room in p.rooms:
        room.in_domain = 0
    for i in range(len(domains)):
        p.rooms[domains[i]].in_domain += max(0, _holds(p, follower, i))
    for at in range(len(p.order)):
        held = p.rooms[domains[p.order[at]]].in_domain
        if held > most and _holds(p, leader, p.order[at]) > 0:
            cursor, most = at, held
    return cursor


@_inlined
def _mark(p: Packing, member: Candidate, batch: Batch) -> None:
    if p.candidates[batch.candidate].like.leads & member.like.joins:
        p.rooms[p.allowances[member.allowance, _DOMAIN, batch.node]].tie = p.attempt[0].tie
        p.attempt[0].is_tied = True


@inner
def _best_node(p: Packing, member: Candidate) -> int:
    best, least, by_need = NO_NODE, np.inf, p.t.header[0].switches.places_by_need
    for i in range(len(p.order)):
        if _holds(p, member, i) > 0:
            if i == member.like.nominated:
                return i
            room, node = p.rooms[i], p.t.nodes[i]
            pressure = pressure_on(
                node, i, member, by_need, room.added_use, room.added_memory, room.added_pods
            )
            if pressure < least:
                best, least = i, pressure
    return best


@_inlined
def _holds(p: Packing, member: Candidate, i: int) -> int:
    """How many more of the class the node holds."""
    attempt, node, room, like = p.attempt[0], p.t.nodes[i], p.rooms[i], member.like
    has_allowance, is_now = member.allowance != NO_ALLOWANCE, attempt.seen_as == View.NOW
    lacks_only_devices = has_allowance and not is_now and p.allowances[member.allowance, 0, i] == 0
    if not (node.is_known and (p.t.node_sets[like.node_set, i] or lacks_only_devices)):
        return 0
    if node.is_draining and attempt.seen_as != View.EMPTY:
        return 0
    if attempt.is_tied and p.rooms[p.allowances[member.allowance, _DOMAIN, i]].tie != attempt.tie:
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
def _take(p: Packing, index: int, node: int, count: int) -> None:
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
    _mark(p, member, batch)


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
