"""The network of `network.py`, compiled for the CPU: a node at a time, in cache, stopping once certified.

Functions and fields here have the names that they have there. A parity test holds the two together.
"""

import math
from typing import Any

import numpy as np

from allocator.certificate.certifying import CERTIFIED, OPEN, PROPOSED
from allocator.certificate.price_search import spare_capacity
from allocator.clstm import cell, layout
from allocator.clstm.cell import INPUTS, OUTPUTS, ROW
from allocator.clstm.layout import MARGIN, PRICE_STEP_LIMIT, TINY
from allocator.compiled import inner, kernel
from allocator.curves.jobs import JOB, alike_but_for_weight, is_concave, knee, marginal, respond, utility

_PER_JOB = (
    "width concave at_floor full_gain target knee give surplus extra gain marginal best_extra probes"
    " gradient flexibility least most copies"
)
_PER_NODE = (
    "at_floor centre deviation room bent warm log_price price excess elasticity gain best_gain bound"
    " bound_price low high step overshoot settling"
)
_WORK = np.dtype([(name, "f8") for name in _PER_JOB.split()])
_NODE = np.dtype([(name, "f8") for name in _PER_NODE.split()])
Node = Any  # a record of _NODE


def scratch(most_jobs: int) -> tuple[np.ndarray, ...]:
    """The working memory of one call of `run`."""
    rows = cell.aligned((most_jobs + 3) * ROW).reshape(-1, ROW)
    return (
        np.empty(most_jobs, JOB),
        np.empty(most_jobs, _WORK),
        np.empty(1, _NODE),
        rows[:2],
        rows[2:],
    )


@inner
def _gather(
    own: np.ndarray, start: np.ndarray, spare: float, table: np.ndarray, jobs: np.ndarray, work: np.ndarray
) -> int:
    """Fill `jobs` with `own` in units of the spare capacity, and return how many they are.

    Like concave jobs with one start take the same steps, so a run of them is computed once, with `copies`.
    """
    count = 0
    for j in range(len(own)):
        extra = (start[j] - own[j].floor) / spare if len(start) else np.nan
        repeats = j > 0 and own[j].weight == own[j - 1].weight and alike_but_for_weight(own[j], own[j - 1])
        if repeats and is_concave(own[j], table):
            last = work[count - 1]
            if extra == last.extra or (math.isnan(extra) and math.isnan(last.extra)):
                last.copies += 1.0
                continue
        jobs[count], work[count].copies, work[count].extra = own[j], 1.0, extra
        job, count = jobs[count], count + 1
        job.request, job.floor, job.ceiling = job.request / spare, job.floor / spare, job.ceiling / spare
    return count


@inner
def _fit(work: np.ndarray) -> None:
    excess, below, above = -1.0, 0.0, 0.0
    for w in work:
        w.extra = min(max(w.extra, w.least), w.most)
        excess += w.copies * w.extra
        below += w.copies * (w.extra - w.least)
        above += w.copies * (w.most - w.extra)
    part = excess / (max(below if excess > 0.0 else above, abs(excess)) + 1e-30)
    for w in work:
        w.extra -= part * (w.extra - w.least if excess > 0.0 else w.most - w.extra)


@inner
def _spread(work: np.ndarray, node: Node) -> None:
    for round_ in range(layout.SPREAD_ROUNDS):
        excess, can_fall, can_rise = -1.0, 0.0, 0.0
        for w in work:
            excess += w.copies * min(max(w.extra, w.least), w.most)
            can_fall += w.copies * w.flexibility * (w.extra > w.least)
            can_rise += w.copies * w.flexibility * (w.extra < w.most)
        if round_ == 0:
            node.overshoot = excess
        if abs(excess) < 1e-13:
            break
        part = excess / ((can_fall if excess > 0.0 else can_rise) + 1e-30)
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
    total = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        w.gain, w.marginal = _gain(job, w, w.extra, table), marginal(job, job.floor + w.extra, table)
        total += w.copies * w.gain
    node.gain = total
    if not total > node.best_gain:
        return False
    node.best_gain = total
    for w in work:
        w.best_extra = w.extra
    return True


@inner
def _market(jobs: np.ndarray, work: np.ndarray, node: Node, table: np.ndarray) -> None:
    price = math.exp(node.log_price)
    excess, elasticity, bound = -1.0, 0.0, price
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
        excess += buying * w.knee
        elasticity += buying * w.give
        bound += buying * w.surplus
    node.price, node.excess, node.elasticity = price, excess, elasticity
    if bound < node.bound:
        node.bound, node.bound_price = bound, price


@inner
def _begin(jobs: np.ndarray, work: np.ndarray, node: Node, table: np.ndarray) -> None:
    """On entry, each `extra` is the job's start, or NaN."""
    room = most = bent = TINY
    node.at_floor = 0.0
    for j in range(len(jobs)):
        job, w = jobs[j], work[j]
        w.concave = is_concave(job, table)
        job.ceiling = min(job.ceiling, job.floor + 1.0 + w.concave)
        w.most = w.width = respond(job, 0.0, table)[0] - job.floor
        w.at_floor = utility(job, job.floor, table)
        w.full_gain = max(utility(job, job.floor + w.width, table) - w.at_floor, 0.0)
        w.least = w.probes = 0.0
        node.at_floor += w.copies * w.at_floor
        room += w.copies * w.width
        most += w.copies * w.full_gain
        bent += w.width * (1.0 - w.concave)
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
    node.centre, node.room, node.bent, node.warm = centre / room, room, bent, turnout > 0.0
    node.deviation = math.sqrt(max(square / room - node.centre * node.centre, 0.0))
    node.log_price = tally / turnout if turnout > 0.0 else math.log(most / room)
    node.low, node.high = node.centre - 2.0 * node.deviation - 2.0, math.log(most)
    node.step = node.overshoot = node.settling = node.bound_price = 0.0
    node.best_gain, node.bound = -np.inf, np.inf


@inner
def _gap(node: Node) -> float:
    return max(node.bound - node.best_gain, 0.0) + 1e-4 * node.price + TINY


@inner
def _move_price(node: Node, count: int, weights: np.ndarray, row: np.ndarray, first: bool) -> None:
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
        3.0 * excess,
        2.0 * newton,
        20.0 * newton,
        halfway,
        to_centre,
        2.0 * node.elasticity,
        3.0 * node.step,
        5.0 * node.overshoot,
        3.0 * unrest,
        (node.best_gain - node.gain) / gap,
        node.deviation,
        math.log(node.room),
        node.room - 1.0,
        3.0 * node.bent / node.room,
        20.0 / count,
        4.0 * node.warm,
    )
    for k in range(layout.PRICE_INPUTS):
        row[0, INPUTS + k] = inputs[k]
    cell.step(weights, row, 1, first, False)
    leaps, leap = (unrest / (1.0 + unrest), halfway, to_centre, node.step), 0.0
    for k in range(len(leaps)):
        leap += row[0, OUTPUTS + 1 + k] * leaps[k]
    step = row[0, OUTPUTS] * newton + leap * 0.5 * abs(newton)
    node.step = min(max(step, -PRICE_STEP_LIMIT), PRICE_STEP_LIMIT)
    node.log_price += node.step


@inner
def _probe(work: np.ndarray, node: Node) -> int:
    chosen, least, gap = -1, np.inf, _gap(node)
    for j in range(len(work)):
        w = work[j]
        if not w.concave and w.knee > 0.0:
            doubt = abs(w.surplus) / gap
            if doubt < 1.0 and doubt + w.probes < least:
                chosen, least = j, doubt + w.probes
    return chosen


@inner
def _write_job_inputs(work: np.ndarray, node: Node, probed: int, message: float, rows: np.ndarray) -> None:
    pressure, swing, turn = -1.0, 0.0, 0.0
    for w in work:
        pressure += w.copies * w.knee if w.concave or w.best_extra > 0.5 * w.knee else 0.0
        w.least, w.most = 0.0, w.width
    if probed >= 0:
        w = work[probed]
        if w.best_extra > 0.5 * w.knee:
            turn, w.most = -1.0, 0.0
        else:
            turn, w.least = 1.0, layout.PROBE_HOLD * w.knee
        w.probes += 1.0
        swing = turn * w.knee
    price, per_price, per_gap = node.price, 1.0 / node.price, 1.0 / _gap(node)
    for j in range(len(work)):
        w, row = work[j], rows[j]
        per_width, per_knee = 1.0 / (w.width + TINY), 1.0 / (w.knee + 0.05 * w.width + TINY)
        w.gradient = (w.marginal - price) / (abs(w.marginal) + price)
        inputs = (
            3.0 * w.gradient,
            w.extra * per_knee,
            w.best_extra * per_knee,
            2.0 * (w.extra - w.knee) * per_knee,
            2.0 * w.target * per_width,
            4.0 * w.give * per_width,
            4.0 * w.knee,
            5.0 * w.surplus * per_knee * per_price,
            2.0 * w.surplus * per_gap,
            4.0 * (max(w.surplus, 0.0) - w.gain + price * w.extra) * per_gap,
            node.excess * per_knee,
            node.overshoot * per_knee,
            3.0 * (pressure + swing) * per_knee,
            swing * per_knee,
            4.0 * turn if j == probed else 0.0,
            10.0 * node.excess,
            (node.best_gain - node.gain) * per_gap,
            4.0 - 4.0 * w.concave,
            message,
        )
        for k in range(layout.JOB_INPUTS):
            row[INPUTS + k] = inputs[k]


@inner
def _wish(work: np.ndarray, rows: np.ndarray) -> None:
    for j in range(len(work)):
        w, out = work[j], rows[j, OUTPUTS:]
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
    absorbed = 1e-9
    for w in work:
        if not w.concave:
            absorbed = np.inf
        elif abs(w.extra - w.knee) > layout.SHARE_TOLERANCE * w.width:
            return False
        room = w.knee if node.excess > 0.0 else w.width - w.knee
        absorbed += w.copies * min(room, layout.PRICE_TOLERANCE * w.give)
    return abs(node.excess) <= absorbed


@kernel
def run(
    jobs: np.ndarray,
    offsets: np.ndarray,
    capacity: np.ndarray,
    table: np.ndarray,
    shares: np.ndarray,
    answers: np.ndarray,
    start: np.ndarray,
    iterations: int,
    weights: tuple[np.ndarray, np.ndarray],
    memory: tuple[np.ndarray, ...],
) -> None:
    """Propose shares for each OPEN problem. `start` is empty for a cold start; `memory` is from `scratch`."""
    price_weights, job_weights = weights
    node, price_row, rows = memory[2][0], memory[3], memory[4]
    for b in range(len(capacity)):
        answer, first, end = answers[b], offsets[b], offsets[b + 1]
        if answer.state != OPEN:
            continue
        spare = spare_capacity(jobs[first:end], capacity[b])
        count = _gather(jobs[first:end], start[first:end], spare, table, memory[0], memory[1])
        scaled, work = memory[0][:count], memory[1][:count]
        _begin(scaled, work, node, table)
        answer.state = PROPOSED
        for done in range(iterations + 1):  # the first pass only scores the start
            if done:
                _move_price(node, end - first, price_weights, price_row, done == 1)
            _market(scaled, work, node, table)
            probed = _probe(work, node) if done > layout.FIRST_PROBE and not node.settling else -1
            if done:
                message = np.float64(price_row[0, OUTPUTS + layout.PRICE_OUTPUTS - 1])
                _write_job_inputs(work, node, probed, message, rows)
                cell.step(job_weights, rows, count, done == 1, True)
                _wish(work, rows)
                _spread(work, node)
            _fit(work)
            node.settling = _iterate(scaled, work, node, table) and probed >= 0
            answer.iterations = done
            if done and _certified(work, node):
                answer.state = CERTIFIED
                break
        for w in work:
            above_floor = (w.extra if answer.state == CERTIFIED else w.best_extra) * spare
            for _ in range(int(w.copies)):
                shares[first] = jobs[first].floor + above_floor
                first += 1
        answer.bound = node.at_floor + node.bound
        answer.price = (node.price if answer.state == CERTIFIED else node.bound_price) / spare
