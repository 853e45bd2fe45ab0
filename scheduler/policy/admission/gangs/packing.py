"""Whether the missing members of a gang fit together, and where: now, or once other pods have gone.

Members are packed largest first, each class onto one node after another. So an answer takes about one look
at each node, however many the members. Only if that fails, and the room might yet do, are other packings
drawn at random. Saturation keeps no gang out.
"""

import numpy as np

from allocator.compiled import inner
from scheduler.policy import tuning
from scheduler.policy.admission.candidates import Candidate
from scheduler.policy.admission.fitting import GOLDEN_RATIO, pressure_on
from scheduler.policy.admission.gangs.rooms import DOMAIN, Attempt, Packing, View, holds, mark, take
from scheduler.policy.facts import NO_NODE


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
                held += holds(p, member, i)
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
        if member.like.nominated != NO_NODE and attempt.seen_as == View.NOW and not draw:
            cursor = member.like.nominated
        leads, attempt.steps = leads | member.like.leads, attempt.steps - 1
        while pods > 0 and visited < nodes and (attempt.steps > 0 or not draw):
            node = _best_node(p, member) if at_once else p.order[cursor]
            if node == NO_NODE:
                break
            count = min(holds(p, member, node), pods, dealt)
            if count > 0:
                take(p, p.members[at], node, count)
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
            mark(p, member, p.batches[at])
    attempt.is_tied |= joins & leads & ~member.like.leads != 0


@inner
def _roomiest(p: Packing, leader: Candidate, follower: Candidate, cursor: int) -> int:
    """Where in the order the leader has room, in the domain that holds most of those who join it."""
    if not leader.like.leads & follower.like.joins:
        return cursor
    domains, most = p.allowances[follower.allowance, DOMAIN], 0
    for room in p.rooms:
        room.in_domain = 0
    for i in range(len(domains)):
        p.rooms[domains[i]].in_domain += max(0, holds(p, follower, i))
    for at in range(len(p.order)):
        held = p.rooms[domains[p.order[at]]].in_domain
        if held > most and holds(p, leader, p.order[at]) > 0:
            cursor, most = at, held
    return cursor


@inner
def _best_node(p: Packing, member: Candidate) -> int:
    best, least, by_need = NO_NODE, np.inf, p.t.header[0].switches.places_by_need
    for i in range(len(p.order)):
        if holds(p, member, i) > 0:
            if i == member.like.nominated:
                return i
            room, node = p.rooms[i], p.t.nodes[i]
            pressure = pressure_on(
                node, i, member, by_need, room.added_use, room.added_memory, room.added_pods
            )
            if pressure < least:
                best, least = i, pressure
    return best
