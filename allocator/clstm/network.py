"""The tuned CLSTM: one LSTM moves each node's price, and another moves each job's share.

In an iteration the price LSTM reads how demand missed the capacity and steps ln(price). Each job's LSTM
then mixes four targets: a gradient step, its floor, its knee at the new price, and its ceiling. It also
says how readily the job gives way when the mixes are fitted to the capacity. Every iterate is feasible,
and every price gives a bound. Inputs are ratios, and carry no gradient. `tensors` explains the units.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softsign

from allocator.clstm import layout
from allocator.clstm.layout import MARGIN, TINY
from allocator.clstm.tensors import Batch

Memory = tuple[Tensor, Tensor] | None


class Market(NamedTuple):
    """What the jobs would buy at a price."""

    log_price: Tensor
    price: Tensor  # for each job, as are the next five
    target: Tensor  # the knee, up to MARGIN outside the range
    knee: Tensor
    give: Tensor
    knee_gain: Tensor
    surplus: Tensor
    excess: Tensor  # demand less supply
    elasticity: Tensor
    bound: Tensor


class Iterate(NamedTuple):
    extra: Tensor
    gains: Tensor
    marginal: Tensor
    gain: Tensor  # for each node; the one field with a gradient besides `extra`


class State(NamedTuple):
    market: Market
    now: Iterate
    best_extra: Tensor
    best_gain: Tensor
    bound: Tensor  # the least so far
    low: Tensor  # the last ln(price) found too low
    high: Tensor
    step: Tensor  # the last change in ln(price)
    overshoot: Tensor  # of the last mixes, before they were fitted
    job_memory: Memory
    price_memory: Memory


class Survey(NamedTuple):
    """What does not change between iterations."""

    centre: Tensor  # the mean and deviation of ln(gain per extra) over the jobs
    deviation: Tensor
    facts: list[Tensor]


class Network(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.price_cell = nn.LSTMCell(layout.PRICE_INPUTS, hidden)
        self.price_head = nn.Linear(hidden, layout.PRICE_OUTPUTS)
        self.job_cell = nn.LSTMCell(layout.JOB_INPUTS, hidden)
        self.job_head = nn.Linear(hidden, layout.JOB_OUTPUTS)
        with torch.no_grad():  # training starts from damped Newton steps, and jobs that lean to their knees
            self.price_head.weight *= 0.1
            self.price_head.bias.copy_(torch.tensor([0, 0.5, 0.1, 0, 0, 0]))
            self.job_head.weight *= 0.3
            self.job_head.bias.copy_(torch.tensor([0, -0.3, 0.5, -1, 0, 0, -1]))

    def iterates(self, batch: Batch, count: int) -> Iterator[State]:
        survey, state = begin(batch)
        for _ in range(count):
            state = self(batch, survey, state)
            yield state

    def forward(self, batch: Batch, survey: Survey, state: State) -> State:
        """One iteration."""
        inputs, moves, low, high = _price_inputs(survey, state)
        price_memory = self.price_cell(inputs, state.price_memory)
        outputs = self.price_head(price_memory[0]).double()
        step = (outputs[:, :-1] * moves).sum(1).clamp(-layout.PRICE_STEP_LIMIT, layout.PRICE_STEP_LIMIT)
        market = _market(batch, state.market.log_price + step)
        bound = state.bound.minimum(market.bound)

        inputs, gradient = _job_inputs(batch, state, market, bound.detach())
        message = batch.each(softsign(outputs[:, -1])).float()
        job_memory = self.job_cell(torch.cat([inputs, message[:, None]], 1), state.job_memory)
        logs = (layout.OUTPUT_GAIN * self.job_head(job_memory[0])).clamp(
            -layout.OUTPUT_LIMIT, layout.OUTPUT_LIMIT
        )
        to_step, to_floor, to_knee, to_ceiling, pace, yielding, looseness = logs.exp().double().unbind(1)

        width = batch.width
        stepped = state.now.extra + pace / (1 + pace) * gradient * width
        mixed = (
            to_step * stepped
            + to_knee * market.target
            + (to_ceiling * (1 + MARGIN) - to_floor * MARGIN) * width
        )
        weights = to_step + to_floor + to_knee + to_ceiling
        flexibility = yielding * market.give * (to_step + to_knee) / weights + looseness * width
        extra, overshoot = _spread(batch, mixed / weights, flexibility)

        now = _iterate(batch, extra)
        best_extra = now.extra.detach().where(batch.each(now.gain > state.best_gain), state.best_extra)
        best_gain = state.best_gain.maximum(now.gain.detach())
        return State(
            market, now, best_extra, best_gain, bound, low, high, step, overshoot, job_memory, price_memory
        )


def certified(batch: Batch, state: State) -> Tensor:
    """Which nodes' latest iterates are good enough to stop at."""
    gain = state.now.gain
    scale = (gain + batch.total(batch.at_floor)).abs().clamp(0.02 * gain, gain)
    astray = batch.concave & (
        (state.now.extra - state.market.knee).abs() > layout.SHARE_TOLERANCE * batch.width
    )
    return (state.bound - gain <= layout.TOLERANCE * scale) & (batch.total(astray.double()) == 0)


@torch.no_grad()
def begin(batch: Batch) -> tuple[Survey, State]:
    width, gains = batch.width, batch.gain(batch.width).clamp(min=0)
    room, most, bent = batch.total(torch.stack([width, gains, width * ~batch.concave])) + TINY
    mean = most / room
    logs = (gains / (width + TINY) + 1e-9 * batch.each(mean)).log()
    centre = batch.total(width * logs) / room
    deviation = (batch.total(width * (logs - batch.each(centre)) ** 2) / room).sqrt()

    extra = width / batch.each(room)
    if batch.start is not None:
        extra = extra.where(batch.start.isnan(), batch.start.clamp(min=0).minimum(width))
    now = _iterate(batch, _fit(batch, extra))
    log_price, warm = mean.log(), torch.zeros_like(mean)
    if batch.start is not None:  # the jobs between their bounds remember the last price
        inside = (batch.start > 0.01 * width) & (batch.start < 0.99 * width)
        votes = width * inside
        marginal = batch.marginal(extra).maximum(1e-9 * batch.each(mean))
        turnout, tally = batch.total(torch.stack([votes, votes * marginal.log()]))
        warm, log_price = (turnout > 0).double(), (tally / turnout).where(turnout > 0, log_price)

    market, zero = _market(batch, log_price), torch.zeros_like(mean)
    facts = [
        softsign(deviation),
        softsign(room.log()),
        softsign(room - 1),
        bent / room,
        batch.count.log() / 6,
        warm,
    ]
    low, high = centre - 2 * deviation - 2, most.log()
    state = State(market, now, now.extra, now.gain, market.bound, low, high, zero, zero, None, None)
    return Survey(centre, deviation, facts), state


def _market(batch: Batch, log_price: Tensor) -> Market:
    width, each_log_price = batch.width, batch.each(log_price)
    with torch.no_grad():
        price = each_log_price.exp()
        free, give = batch.knee(price)
        knee, target = free.clamp(min=0).minimum(width), free.clamp(-MARGIN * width, (1 + MARGIN) * width)
        give = give.minimum(1e3 * width) * (knee == free)
        knee_gain = batch.gain(knee)
        surplus = knee_gain - price * knee
        buying = (surplus >= 0) | batch.concave
        demand, elasticity, profit = batch.total(torch.stack([knee, give, surplus]) * buying)
    if log_price.requires_grad:  # zero, with the price's gradient: cheaper than differentiating the curves
        target = target - give * (each_log_price - each_log_price.detach())
    price_of_all = log_price.exp()
    bound = profit + price_of_all - demand * (price_of_all - price_of_all.detach())
    return Market(log_price, price, target, knee, give, knee_gain, surplus, demand - 1, elasticity, bound)


def _iterate(batch: Batch, extra: Tensor) -> Iterate:
    gains, marginal = batch.gain(extra.detach()), batch.marginal(extra.detach())
    linked = gains + marginal * (extra - extra.detach()) if extra.requires_grad else gains
    return Iterate(extra, gains, marginal, batch.total(linked))


def _gap(state: State, bound: Tensor, market: Market) -> Tensor:
    """What may still be gained, as the scale for smaller sums."""
    return (bound - state.best_gain).clamp(min=0) + 1e-4 * market.log_price.exp() + TINY


@torch.no_grad()
def _price_inputs(survey: Survey, state: State) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The price LSTM's inputs, the moves that it combines, and the new low and high."""
    market, log_price, excess = state.market, state.market.log_price, state.market.excess
    cheap = excess > 0
    low = log_price.where(cheap, state.low.where(state.low < log_price, log_price - 2))
    high = state.high.where(state.high > log_price, log_price + 2).where(cheap, log_price)
    newton = excess / (market.elasticity + 0.5 * excess.abs() + TINY)
    halfway, to_centre = 0.5 * (low + high) - log_price, survey.centre - log_price
    gap = _gap(state, state.bound, market)
    ratios = [
        3 * excess,
        2 * newton,
        20 * newton,
        halfway,
        to_centre,
        2 * market.elasticity,
        3 * state.step,
        5 * state.overshoot,
        30 * gap / log_price.exp(),
        (state.best_gain - state.now.gain) / gap,
    ]
    inputs = torch.cat([softsign(torch.stack(ratios, 1)), torch.stack(survey.facts, 1)], 1)
    moves = [
        softsign(10 * gap / log_price.exp()),
        newton,
        halfway,
        to_centre * softsign(excess.abs()),
        state.step,
    ]
    return inputs.float(), torch.stack(moves, 1), low, high


@torch.no_grad()
def _job_inputs(batch: Batch, state: State, market: Market, bound: Tensor) -> tuple[Tensor, Tensor]:
    """The job LSTM's inputs but for the price LSTM's message, and each job's gradient term."""
    now, price, knee, surplus = state.now, market.price, market.knee, market.surplus
    per_width, per_knee = 1 / (batch.width + TINY), 1 / (knee + 0.05 * batch.width + TINY)
    gap = _gap(state, bound, market)
    per_gap, excess, overshoot = map(batch.each, (1 / gap, market.excess, state.overshoot))
    gradient = (now.marginal - price) / (now.marginal.abs() + price)
    held = now.gains - price * now.extra
    ratios = [
        3 * gradient,
        now.extra * per_knee,
        state.best_extra * per_knee,
        2 * (now.extra - knee) * per_knee,
        2 * market.target * per_width,
        4 * market.give * per_width,
        4 * knee,
        5 * surplus * per_knee / price,
        2 * surplus * per_gap,
        4 * (surplus.clamp(min=0) - held) * per_gap,
        excess * per_knee,
        overshoot * per_knee,
        10 * excess,
        batch.each(state.best_gain - now.gain) * per_gap,
        4.0 * ~batch.concave,
    ]
    return softsign(torch.stack([ratio.float() for ratio in ratios], 1).clamp(-1e9, 1e9)), gradient


def _spread(batch: Batch, wish: Tensor, flexibility: Tensor) -> tuple[Tensor, Tensor]:
    """Move the wishes by flexibility towards a sum of 1; return the feasible extras and the first excess."""
    width, excesses = batch.width, []
    for _ in range(layout.SPREAD_ROUNDS):
        excess = batch.total(wish.clamp(min=0).minimum(width)) - 1
        able = flexibility * torch.where(batch.each(excess > 0), wish > 0, wish < width)
        wish = wish - able * batch.each(excess / (batch.total(able) + 1e-30))
        excesses.append(excess.detach())
    return _fit(batch, wish.clamp(min=0).minimum(width)), excesses[0]


def _fit(batch: Batch, extra: Tensor) -> Tensor:
    """Cut extras in proportion, or fill what room they have in proportion, to a sum of 1."""
    total, room = batch.total(torch.stack([extra, batch.width - extra]))
    unused = (1 - total).clamp(min=0)
    return extra / batch.each(total.clamp(min=1)) + (batch.width - extra) * batch.each(
        unused / (room.maximum(unused) + 1e-30)
    )
