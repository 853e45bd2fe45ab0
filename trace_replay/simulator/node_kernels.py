"""The compiled inner loops of the node model.

A node is a table with a row for each field and a column for each pod. A node is touched only when
something happens on it, and then moves from one event to the next, so no time is ever rounded.
"""

import numpy as np
from numba import njit

from scheduler.policy.facts import Kubelet
from trace_replay.workload import Floats, Ints

# Rows of a node's table.
ID = 0
SPEC = 1
ALLOCATED = 2
ACTUAL = 3  # the share that the status shows, which is the pod's weight on the cores
MEMORY = 4
DEMAND = 5
LIMIT = 6
WORK = 7  # millicore-seconds in all
USED = 8
MEASURED = 9  # USED at the last measurement
START = 10
CAP = 11  # the most that it can use now; 0 until it starts
RATE = 12
TO_START = 13  # START until it has started, then NEVER
TO_ANSWER = 14  # when the kubelet reports on a resize, or NEVER
READY = 15  # the soonest that it will report on another
VERDICT = 16  # a Kubelet
ROWS = 17

# Columns of the nodes' own figures.
CPU, RAM, SLOTS, CLOCK, NEXT, LEVEL, IN_USE, TOTAL_USED, DEFERRALS = range(9)

NEVER = 1e300  # finite, so that the loops can be vectorised
ENDLESS = 1e18  # seconds; stands for an infinite duration
MIN_WEIGHT = 2.0  # Linux's smallest cpu.shares, which a pod without a request gets
INSTANT = 1e-9  # seconds; events this close are one
REPORTS_PER_POD = 5  # in one advance: started, deferred, allocated, resized, ended
ADMITTED, OUT_OF_CPU, OUT_OF_MEMORY, OUT_OF_PODS = range(4)
ACKNOWLEDGED, WORKING, DEFERRED, INFEASIBLE = (int(state) for state in Kubelet)

kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
exact_kernel = njit(cache=True, nogil=True, error_model="numpy")  # which may meet an infinity


@kernel
def draw(pods: Ints, salt: int) -> Floats:
    """For each pod a number in [-1, 1) that depends on the id alone (SplitMix64)."""
    drawn = np.empty(len(pods))
    for i in range(len(pods)):
        bits = np.uint64(pods[i] * 4 + salt) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        drawn[i] = (bits >> np.uint64(11)) / 2.0**52 - 1
    return drawn


@kernel
def water_level(table: Floats, count: int, node: Floats) -> float:
    """The cores per unit of share at which the pods, each up to its cap, use the whole node.

    Use is concave and piecewise linear in the level, so Newton's method ends exactly, and from the
    last level it takes a step or two.
    """
    caps, shares, cpu, level = table[CAP], table[ACTUAL], node[CPU], node[LEVEL]
    wanted = 0.0
    for slot in range(count):
        wanted += caps[slot]
    node[IN_USE] = min(wanted, cpu)
    if wanted <= cpu:
        return np.float64(1e100)
    for _ in range(count + 3):
        capped = weight = 0.0
        for slot in range(count):
            share = max(shares[slot], MIN_WEIGHT)
            full = caps[slot] <= level * share
            capped += caps[slot] if full else 0.0
            weight += 0.0 if full else share
        better = max(cpu - capped, 0.0) / weight if weight > 0 else 0.0
        if weight > 0 and abs(better - level) <= 1e-12 * level:
            break
        level = better
    return level


@kernel
def divide(table: Floats, count: int, node: Floats) -> None:
    """Set each pod's rate, and the time of the node's next event."""
    level = water_level(table, count, node)
    clock, soonest = node[CLOCK], NEVER
    for slot in range(count):
        table[RATE, slot] = min(table[CAP, slot], level * max(table[ACTUAL, slot], MIN_WEIGHT))
    for slot in range(count):
        ends = clock + (table[WORK, slot] - table[USED, slot]) / max(table[RATE, slot], 1e-30)
        soonest = min(soonest, ends, table[TO_START, slot], table[TO_ANSWER, slot])
    node[LEVEL], node[NEXT] = level, max(soonest, clock)


@kernel
def held(table: Floats, count: int) -> float:
    """What the kubelet counts as taken: a shrink frees nothing until the status shows it."""
    total = 0.0
    for slot in range(count):
        total += max(table[ALLOCATED, slot], table[ACTUAL, slot])
    return total


@kernel
def judge(table: Floats, count: int, node: Floats, slot: int) -> int:
    """Allocate a pod's spec if it fits, and give the verdict."""
    spec, own = table[SPEC, slot], max(table[ALLOCATED, slot], table[ACTUAL, slot])
    if spec > node[CPU]:
        return INFEASIBLE
    if spec > own and held(table, count) - own + spec > node[CPU]:
        node[DEFERRALS] = 1
        return DEFERRED
    table[ALLOCATED, slot] = spec
    return WORKING


@exact_kernel
def prepare(pods: Floats, where: Ints, counts: Ints, now: float) -> int:
    """Complete new pods, whose WORK is still a duration and START a delay. Returns the most on any node."""
    more, most = counts.copy(), 0
    for pod in range(len(where)):
        pods[ALLOCATED, pod] = pods[ACTUAL, pod] = pods[SPEC, pod]
        pods[LIMIT, pod], pods[TO_ANSWER, pod] = min(pods[LIMIT, pod], NEVER), NEVER
        pods[WORK, pod] = min(max(pods[WORK, pod], 1e-6), ENDLESS) * pods[DEMAND, pod]
        pods[START, pod] = pods[TO_START, pod] = now + max(pods[START, pod], 0)
        more[where[pod]] += 1
        most = max(most, more[where[pod]])
    return most


@kernel
def admit(tables: Floats, counts: Ints, nodes: Floats, where: Ints, pods: Floats, refusals: Ints) -> None:
    """Add each column of `pods` to its node, unless it does not fit."""
    for pod in range(len(where)):
        table, count, node = tables[where[pod]], counts[where[pod]], nodes[where[pod]]
        memory = pods[MEMORY, pod]
        for slot in range(count):
            memory += table[MEMORY, slot]
        if count >= node[SLOTS]:
            refusals[pod] = OUT_OF_PODS
        elif held(table, count) + pods[SPEC, pod] > node[CPU]:
            refusals[pod] = OUT_OF_CPU
        elif memory > node[RAM]:
            refusals[pod] = OUT_OF_MEMORY
        else:
            for row in range(ROWS):
                table[row, count] = pods[row, pod]
            counts[where[pod]] += 1
            node[NEXT] = min(node[NEXT], pods[START, pod])


@kernel
def resize(tables: Floats, counts: Ints, nodes: Floats, where: Ints, orders: Floats, now: float) -> None:
    """`orders` has the rows pod, spec, limit, latency, and the pause before that pod's next answer."""
    for order in range(len(where)):
        table, count, node = tables[where[order]], counts[where[order]], nodes[where[order]]
        for slot in range(count):
            if table[ID, slot] == orders[0, order]:
                table[SPEC, slot], table[LIMIT, slot] = orders[1, order], orders[2, order]
                table[VERDICT, slot] = judge(table, count, node, slot)
                table[TO_ANSWER, slot] = max(now + orders[3, order], table[READY, slot])
                table[READY, slot] = table[TO_ANSWER, slot] + orders[4, order]
                node[NEXT] = min(node[NEXT], table[TO_ANSWER, slot])
                break


@kernel
def advance(
    tables: Floats, counts: Ints, nodes: Floats, now: float, resize_latency: float, reports: Floats
) -> int:
    """Play every event up to `now`, writing a row of `reports` for each; return how many."""
    written = 0
    for index in range(len(counts)):
        if nodes[index, NEXT] > now:
            continue
        table, node = tables[index], nodes[index]
        while node[NEXT] <= now:
            count, time = counts[index], node[NEXT]
            elapsed, node[CLOCK], soon = time - node[CLOCK], time, time + INSTANT * max(1.0, time * 1e-3)
            node[TOTAL_USED] += node[IN_USE] * elapsed
            for slot in range(count):
                table[USED, slot] += table[RATE, slot] * elapsed
            for slot in range(count - 1, -1, -1):
                ended = table[WORK, slot] - table[USED, slot] <= table[RATE, slot] * (soon - time)
                if not ended and min(table[TO_START, slot], table[TO_ANSWER, slot]) > soon:
                    continue
                if table[TO_START, slot] <= soon:
                    table[TO_START, slot] = NEVER
                    table[CAP, slot] = min(table[DEMAND, slot], table[LIMIT, slot])
                running = table[TO_START, slot] == NEVER
                if table[TO_ANSWER, slot] <= soon:
                    table[TO_ANSWER, slot], table[ACTUAL, slot] = NEVER, table[ALLOCATED, slot]
                    if table[VERDICT, slot] == WORKING:
                        table[VERDICT, slot] = ACKNOWLEDGED
                        table[CAP, slot] = min(table[DEMAND, slot], table[LIMIT, slot]) if running else 0.0
                if running or ended:
                    report = reports[written]
                    report[0], report[1], report[2], report[3] = table[ID, slot], index, time, ended
                    report[4] = table[VERDICT, slot] if table[TO_ANSWER, slot] == NEVER else WORKING
                    report[5], report[6] = table[ALLOCATED, slot], table[ACTUAL, slot]
                    written += 1
                if ended:
                    count -= 1
                    for row in range(ROWS):
                        table[row, slot] = table[row, count]
            counts[index] = count
            if node[DEFERRALS]:  # a deferred grow takes whatever room has come free
                node[DEFERRALS] = 0
                for slot in range(count):
                    if table[VERDICT, slot] == DEFERRED and judge(table, count, node, slot) == WORKING:
                        table[VERDICT, slot], table[TO_ANSWER, slot] = WORKING, time + resize_latency
            divide(table, count, node)
    return written


@kernel
def next_event(nodes: Floats) -> float:
    return nodes[:, NEXT].min()


@kernel
def total_used(nodes: Floats, now: float) -> float:
    total = 0.0
    for node in nodes:
        total += node[TOTAL_USED] + node[IN_USE] * (now - node[CLOCK])
    return total


@exact_kernel
def measure(
    tables: Floats, counts: Ints, nodes: Floats, since: float, shortest: float, now: float
) -> tuple[Ints, Floats]:
    pods, use, seen = np.empty(counts.sum(), np.int64), np.empty(counts.sum()), 0
    for index, table in enumerate(tables):
        for slot in range(counts[index]):
            used = table[USED, slot] + table[RATE, slot] * (now - nodes[index, CLOCK])
            window = now - max(table[START, slot], since)
            if window >= shortest:
                pods[seen], use[seen], seen = (
                    table[ID, slot],
                    (used - table[MEASURED, slot]) / window,
                    seen + 1,
                )
            table[MEASURED, slot] = used
    return pods[:seen], use[:seen]
