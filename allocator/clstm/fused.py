"""The network of `network.py`, compiled: a node at a time, stopping once certified.

A CPU core or a GPU's warp runs this same source; `team` says how. Functions and fields here have the names
that they have in the definition, and parity tests hold the two together.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from allocator.certificate.certifying import CERTIFIED, OPEN, PROPOSED, Sheet, most_jobs
from allocator.certificate.price_search import spare_capacity
from allocator.clstm import layout
from allocator.clstm.cell import INPUTS, OUTPUTS, ROW, aligned, step
from allocator.clstm.layout import JOB_SCALES, MARGIN, PRICE_SCALES, PRICE_STEP_LIMIT, TINY
from allocator.compiled import inner, kernel, record
from allocator.compiled.team import least, meet, mine, rank, size, total, total_before
from allocator.curves.jobs import JOB, alike_but_for_weight, is_concave, knee, marginal, respond, utility

_PER_JOB = (
    "width concave at_floor full_gain target knee give surplus extra gain marginal best_extra probes"
    " gradient flexibility least most copies first"
)
_PER_NODE = (
    "at_floor centre deviation room bent warm log_price price excess elasticity gain best_gain bound"
    " bound_price low high step overshoot settling runs members spare"
)
WORK = record([(name, "f8") for name in _PER_JOB.split()])
NODE = record([(name, "f8") for name in _PER_NODE.split()])
Node = Any  # a record of NODE, of which each thread has its own


class Memory(NamedTuple):
    """What solving one node needs."""

    jobs: np.ndarray
    work: np.ndarray
    rows: np.ndarray  # one more than there are jobs
    price_rows: np.ndarray  # two
    node: np.ndarray  # its first is this thread's


def _scaler(scales: tuple[float, ...], first: int = 0) -> Callable[[np.ndarray, int, Any], None]:
    """A function that writes a tuple's numbers from `first` on, each times its scale.

    It is a chain of calls, as a loop over a tuple compiles to a maze of jumps on a GPU.
    """
    scale = scales[first]
    if first + 1 < len(scales):
        rest = _scaler(scales, first + 1)

        def write(rows: np.ndarray, at: int, numbers: Any) -> None:
            rows[np.uint64(at + first)] = scale * numbers[first]
            rest(rows, at, numbers)
    else:

        def write(rows: np.ndarray, at: int, numbers: Any) -> None:
            rows[np.uint64(at + first)] = scale * numbers[first]

    write.__qualname__ = f"write_{first}_of_{len(scales)}"  # cached kernels link by name
    return inner(write, inlined=True)


_scale_for_price, _scale_for_job = _scaler(PRICE_SCALES), _scaler(JOB_SCALES)


@inner
def _place(j: int) -> int:
    """Where the j-th of my jobs stands among the team's."""
    return rank() + size() * j


@inner
def _repeats(own: np.ndarray, start: np.ndarray, j: int, table: np.ndarray) -> bool:
    if j == 0 or own[j].weight != own[j - 1].weight or not alike_but_for_weight(own[j], own[j - 1]):
        return False
    if len(start) and start[j] != start[j - 1] and not (math.isnan(start[j]) and math.isnan(start[j - 1])):
        return False
    return is_concave(own[j], table)


@inner
def _gather(
    own: np.ndarray,
    start: np.ndarray,
    priced: bool,
    spare: float,
    table: np.ndarray,
    jobs: np.ndarray,
    work: np.ndarray,
) -> int:
    """Fill `jobs` with `own` in units of the spare capacity, and return how many they are.

    Like concave jobs with one start take the same steps, so a run of them is computed once, with `copies`.
    On a `priced` node they all start from that price.
    """
    count = 0
    for turn in range((len(own) + size() - 1) // size()):
        j = _place(turn)
        begins_run = (
            1.0 if j < len(own) and not _repeats(own, start[: 0 if priced else len(start)], j, table) else 0.0
        )
        at = count + int(total_before(begins_run))
        count += int(total(begins_run))
        if begins_run:
            given, job, w = own[j], jobs[at], work[at]
            w.first, w.extra = j, (start[j] - given.floor) / spare if len(start) else np.nan
            job.curve, job["shape"], job.weight = given.curve, given["shape"], given.weight
            job.request, job.floor, job.ceiling = (
                given.request / spare,
                given.floor / spare,
                given.ceiling / spare,
            )
    meet()
    for at in range(rank(), count, size()):
        work[at].copies = (work[at + 1].first if at + 1 < count else len(own)) - work[at].first
    return count


@inner
def _fit(work: np.ndarray) -> None:
    taken = below = above = 0.0
    for w in work:
        w.extra = min(max(w.extra, w.least), w.most)
        taken += w.copies * w.extra
        below += w.copies * (w.extra - w.least)
        above += w.copies * (w.most - w.extra)
    excess = total(taken) - 1.0
    part = excess / (max(total(below if excess > 0.0 else above), abs(excess)) + 1e-30)
    for w in work:
        w.extra -= part * (w.extra - w.least if excess > 0.0 else w.most - w.extra)


@inner
def _spread(work: np.ndarray, node: Node) -> None:
    for round_ in range(layout.SPREAD_ROUNDS):
        taken = can_fall = can_rise = 0.0
        for w in work:
            taken += w.copies * min(max(w.extra, w.least), w.most)
            can_fall += w.copies * w.flexibility * (w.extra > w.least)
            can_rise += w.copies * w.flexibility * (w.extra < w.most)
        excess = total(taken) - 1.0
        if round_ == 0:
            node.overshoot = excess
        if abs(excess) < 1e-13:
            break
        part = excess / (total(can_fall if excess > 0.0 else can_rise) + 1e-30)
        for w in work:
            w.extra -= part * w.flexibility * (w.extra > w.least if excess > 0.0 else w.extra < w.most)


@inner
def _gain(job: Any, w: Any, extra: float, table: np.ndarray) -> float:
    if extra == 0.0:
        return 0.0
    return w.full_gain if extra == w.width else utility(job, job.floor + extra, table) - w.at_floor


@inner
def _iterate(jobs: np.ndarray, work: np.ndarray, node: Node, table: np.ndarray) -> bool:
    """Score the extras, and return whether they are the best so far."""
    gain = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        w.gain, w.marginal = _gain(job, w, w.extra, table), marginal(job, job.floor + w.extra, table)
        gain += w.copies * w.gain
    node.gain = total(gain)
    if not node.gain > node.best_gain:
        return False
    node.best_gain = node.gain
    for w in work:
        w.best_extra = w.extra
    return True


@inner
def _market(jobs: np.ndarray, work: np.ndarray, node: Node, table: np.ndarray) -> None:
    price = math.exp(node.log_price)
    demand = elasticity = profit = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        free, give = knee(job, price, table)
        free -= job.floor
        w.knee = min(max(free, 0.0), w.width)
        w.target = min(max(free, -MARGIN * w.width), (1.0 + MARGIN) * w.width)
        w.give = min(give, 1e3 * w.width) if (free > 0.0) & (free < w.width) else 0.0
    # Three short loops stall less on mispredicted branches than one long one.
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        w.surplus = _gain(job, w, w.knee, table) - price * w.knee
    for w in work:
        buying = w.copies * ((w.concave != 0.0) | (w.surplus >= 0.0))
        demand += buying * w.knee
        elasticity += buying * w.give
        profit += buying * w.surplus
    node.price, node.excess, node.elasticity = price, total(demand) - 1.0, total(elasticity)
    bound = total(profit) + price
    if bound < node.bound:
        node.bound, node.bound_price = bound, price


@inner
def _begin(jobs: np.ndarray, work: np.ndarray, node: Node, last_price: float, table: np.ndarray) -> None:
    """On entry, each `extra` is the job's start, or NaN."""
    at_floor = room = most = bent = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        w.concave = is_concave(job, table)
        job.ceiling = min(job.ceiling, job.floor + 1.0 + w.concave)
        w.most = w.width = respond(job, 0.0, table)[0] - job.floor
        w.at_floor = utility(job, job.floor, table)
        w.full_gain = max(utility(job, job.floor + w.width, table) - w.at_floor, 0.0)
        w.least = w.probes = 0.0
        at_floor += w.copies * w.at_floor
        room += w.copies * w.width
        most += w.copies * w.full_gain
        bent += w.width * (1.0 - w.concave)
    node.at_floor = total(at_floor)
    room, most, bent = total(room) + TINY, total(most) + TINY, total(bent) + TINY
    least_slope = 1e-9 * most / room
    centre = square = turnout = tally = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        slope = math.log(w.full_gain / (w.width + TINY) + least_slope)
        votes = w.copies * w.width
        centre += votes * slope
        square += votes * slope * slope
        if 0.01 * w.width < w.extra < 0.99 * w.width:
            turnout += votes
            tally += votes * math.log(max(marginal(job, job.floor + w.extra, table), least_slope))
        elif math.isnan(w.extra):
            w.extra = w.width / room
        w.best_extra = 0.0
    centre, square, turnout, tally = total(centre), total(square), total(turnout), total(tally)
    node.centre, node.room, node.bent, node.warm = centre / room, room, bent, turnout > 0.0
    node.deviation = math.sqrt(max(square / room - node.centre * node.centre, 0.0))
    node.log_price = tally / turnout if turnout > 0.0 else math.log(most / room)
    if last_price > 0.0:
        node.warm, node.log_price = True, math.log(last_price)
    node.low, node.high = node.centre - 2.0 * node.deviation - 2.0, math.log(most)
    node.step = node.overshoot = node.settling = node.bound_price = 0.0
    node.best_gain, node.bound = -np.inf, np.inf


@inner
def _resume(work: np.ndarray, node: Node) -> None:
    """Concave jobs start from what they would buy at the last price, each giving way by its give."""
    part = min(max(node.excess / (node.elasticity + TINY), -1.0), 1.0)
    for w in work:
        if w.concave:
            w.extra = w.knee - part * w.give


@inner
def _gap(node: Node) -> float:
    return max(node.bound - node.best_gain, 0.0) + 1e-4 * node.price + TINY


@inner
def _move_price(node: Node, weights: np.ndarray, row: np.ndarray, first: bool) -> None:
    log_price, excess = node.log_price, node.excess
    if excess > 0.0:
        node.low, node.high = log_price, node.high if node.high > log_price else log_price + 2.0
    else:
        node.low, node.high = node.low if node.low < log_price else log_price - 2.0, log_price
    newton = excess / (node.elasticity + 0.5 * abs(excess) + TINY)
    halfway, to_centre = 0.5 * (node.low + node.high) - log_price, node.centre - log_price
    gap = _gap(node)
    unrest = 10.0 * gap / node.price
    inputs = (
        excess,
        newton,
        newton,
        halfway,
        to_centre,
        node.elasticity,
        node.step,
        node.overshoot,
        unrest,
        (node.best_gain - node.gain) / gap,
        node.deviation,
        math.log(node.room),
        node.room - 1.0,
        node.bent / node.room,
        1.0 / node.members,
        node.warm,
    )
    meet()  # others may still be reading the last outputs
    if rank() == 0:
        _scale_for_price(row, INPUTS, inputs)
    step(weights, row, 1, first, False)
    out = row[OUTPUTS:]
    leap = out[1] * (unrest / (1.0 + unrest)) + out[2] * halfway + out[3] * to_centre + out[4] * node.step
    move = out[0] * newton + leap * 0.5 * abs(newton)
    node.step = min(max(move, -PRICE_STEP_LIMIT), PRICE_STEP_LIMIT)
    node.log_price += node.step


@inner
def _probe(work: np.ndarray, node: Node) -> int:
    """The place of the job to turn round, or -1."""
    chosen, lowest, gap = -1, np.inf, _gap(node)
    for j in range(len(work)):
        w = work[j]
        if not w.concave and w.knee > 0.0:
            doubt = abs(w.surplus) / gap
            if doubt < 1.0 and doubt + w.probes < lowest:
                chosen, lowest = _place(j), doubt + w.probes
    of_all = least(lowest)
    return int(least(float(chosen) if lowest == of_all else np.inf))


@inner
def _write_job_inputs(work: np.ndarray, node: Node, probed: int, message: float, rows: np.ndarray) -> None:
    demand = swing = turn = 0.0
    for w in work:
        demand += w.copies * w.knee if w.concave or w.best_extra > 0.5 * w.knee else 0.0
        w.least, w.most = 0.0, w.width
    pressure = total(demand) - 1.0
    if probed >= 0:
        if probed % size() == rank():
            w = work[probed // size()]
            if w.best_extra > 0.5 * w.knee:
                turn, w.most = -1.0, 0.0
            else:
                turn, w.least = 1.0, layout.PROBE_HOLD * w.knee
            w.probes += 1.0
            swing = turn * w.knee
        swing = total(swing)
    price, per_price, per_gap = node.price, 1.0 / node.price, 1.0 / _gap(node)
    for j in range(len(work)):
        w, row = work[j], _place(j) * ROW
        per_width, per_knee = 1.0 / (w.width + TINY), 1.0 / (w.knee + 0.05 * w.width + TINY)
        w.gradient = (w.marginal - price) / (abs(w.marginal) + price)
        inputs = (
            w.gradient,
            w.extra * per_knee,
            w.best_extra * per_knee,
            (w.extra - w.knee) * per_knee,
            w.target * per_width,
            w.give * per_width,
            w.knee,
            w.surplus * per_knee * per_price,
            w.surplus * per_gap,
            (max(w.surplus, 0.0) - w.gain + price * w.extra) * per_gap,
            node.excess * per_knee,
            node.overshoot * per_knee,
            (pressure + swing) * per_knee,
            swing * per_knee,
            turn if _place(j) == probed else 0.0,
            node.excess,
            (node.best_gain - node.gain) * per_gap,
            1.0 - w.concave,
            message,
        )
        _scale_for_job(rows, row + INPUTS, inputs)


@inner
def _wish(work: np.ndarray, rows: np.ndarray) -> None:
    for j in range(len(work)):
        w, out = work[j], rows[_place(j) * ROW + OUTPUTS :]
        to_step, to_floor, to_knee = np.float64(out[0]), np.float64(out[1]), np.float64(out[2])
        to_ceiling, pace, yielding, looseness = out[3], out[4], out[5], out[6]
        stepped = w.extra + pace / (1.0 + pace) * w.gradient * w.width
        ends = (to_ceiling * (1.0 + MARGIN) - to_floor * MARGIN) * w.width
        per_weight = 1.0 / (to_step + to_floor + to_knee + to_ceiling)
        w.extra = (to_step * stepped + to_knee * w.target + ends) * per_weight
        w.flexibility = yielding * w.give * (to_step + to_knee) * per_weight + looseness * w.width


@inner
def _certified(work: np.ndarray, node: Node) -> bool:
    scale = min(max(abs(node.gain + node.at_floor), 0.02 * node.gain), node.gain)
    if not node.bound - node.gain <= layout.TOLERANCE * scale:
        return False
    absorbed = strays = 0.0
    for w in work:
        if not w.concave:
            absorbed = np.inf
        elif abs(w.extra - w.knee) > layout.SHARE_TOLERANCE * w.width:
            strays = 1.0
            break
        room = w.knee if node.excess > 0.0 else w.width - w.knee
        absorbed += w.copies * min(room, layout.PRICE_TOLERANCE * w.give)
    return total(strays) == 0.0 and abs(node.excess) <= total(absorbed) + 1e-9


@inner
def propose(
    own: np.ndarray,
    capacity: float,
    table: np.ndarray,
    shares: np.ndarray,
    answer: Any,
    start: np.ndarray,
    iterations: int,
    weights: tuple[np.ndarray, np.ndarray],
    memory: Memory,
) -> None:
    """Propose shares for one OPEN problem. `start` may be empty, and the answer's price 0."""
    price_weights, job_weights = weights
    spare, priced = spare_capacity(own, capacity), answer.price > 0.0
    count = _gather(own, start, priced, spare, table, memory.jobs, memory.work)
    jobs, work, node = mine(memory.jobs[:count]), mine(memory.work[:count]), memory.node[0]
    _begin(jobs, work, node, answer.price * spare, table)
    answer.state, node.runs, node.members, node.spare = PROPOSED, count, len(own), spare
    for done in range(iterations + 1):  # the first pass only scores the start
        # Read afresh: else a GPU's compiler keeps every loop's bounds in registers, and runs out of them.
        count = int(node.runs)
        jobs, work = mine(memory.jobs[:count]), mine(memory.work[:count])
        if done:
            _move_price(node, price_weights, memory.price_rows, done == 1)
        _market(jobs, work, node, table)
        probed = _probe(work, node) if done > layout.FIRST_PROBE and not node.settling else -1
        if done:
            message = np.float64(memory.price_rows[OUTPUTS + layout.PRICE_OUTPUTS - 1])
            _write_job_inputs(work, node, probed, message, memory.rows)
            step(job_weights, memory.rows, count, done == 1, True)
            _wish(work, memory.rows)
            _spread(work, node)
        elif priced:
            _resume(work, node)
        _fit(work)
        node.settling = _iterate(jobs, work, node, table) and probed >= 0
        answer.iterations = done
        if (done or priced) and _certified(work, node):
            answer.state = CERTIFIED
            break
    meet()
    for w in work:
        above_floor = (w.extra if answer.state == CERTIFIED else w.best_extra) * node.spare
        for j in range(int(w.first), int(w.first + w.copies)):
            shares[j] = own[j].floor + above_floor
    meet()
    answer.bound, answer.gain = node.at_floor + node.bound, node.gain
    answer.price = (node.price if answer.state == CERTIFIED else node.bound_price) / node.spare


@kernel
def run(sheet: Sheet, iterations: int, weights: tuple[np.ndarray, np.ndarray]) -> None:
    """Propose shares for each OPEN problem, on the CPU."""
    most = most_jobs(sheet)
    rows = aligned((most + 3) * ROW)
    memory = Memory(
        np.empty(most, JOB), np.empty(most, WORK), rows[2 * ROW :], rows[: 2 * ROW], np.empty(1, NODE)
    )
    for b in range(len(sheet.capacity)):
        answer, own = sheet.answers[b], slice(sheet.offsets[b], sheet.offsets[b + 1])
        if answer.state == OPEN:
            jobs, shares, start = sheet.jobs[own], sheet.shares[own], sheet.start[own]
            propose(jobs, sheet.capacity[b], sheet.table, shares, answer, start, iterations, weights, memory)
