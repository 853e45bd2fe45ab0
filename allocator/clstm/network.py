"""The tuned CLSTM: one LSTM moves each node's price, and another moves each job's share.

In an iteration the price LSTM reads how demand missed the capacity, and steps ln(price). Each job's LSTM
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
from allocator.clstm.layout import HIDDEN, MARGIN, OUTPUT_GAIN, OUTPUT_LIMIT, PRICE_STEP_LIMIT, TINY
from allocator.clstm.tensors import Batch

Memory = tuple[Tensor, Tensor] | None


class Market(NamedTuple):
    """What the jobs would buy at a price."""

    log_price: Tensor
    price: Tensor  # for each job, as are the next four
    target: Tensor  # the knee, up to MARGIN outside the range
    knee: Tensor
    give: Tensor
    surplus: Tensor  # gain less cost, at the knee
    excess: Tensor  # demand less supply
    elasticity: Tensor
    bound: Tensor


class Iterate(NamedTuple):
    extra: Tensor
    gains: Tensor
    marginal: Tensor
    gain: Tensor  # for each node; the one field with a gradient


class State(NamedTuple):
    iteration: int
    market: Market
    now: Iterate
    best_extra: Tensor
    best_gain: Tensor
    bound: Tensor  # the least so far
    low: Tensor  # the last ln(price) found too low
    high: Tensor
    step: Tensor  # the last change in ln(price)
    overshoot: Tensor  # of the last mixes, before they were fitted
    probes: Tensor  # how often each job has been probed
    settling: Tensor  # whether the last iteration was a probe that paid
    job_memory: Memory = None
    price_memory: Memory = None


class Survey(NamedTuple):
    """What does not change between iterations."""

    centre: Tensor  # the mean of ln(gain per extra) over the jobs
    facts: list[Tensor]


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.price_cell = nn.LSTMCell(layout.PRICE_INPUTS, HIDDEN)
        self.price_head = nn.Linear(HIDDEN, layout.PRICE_OUTPUTS)
        self.job_cell = nn.LSTMCell(layout.JOB_INPUTS, HIDDEN)
        self.job_head = nn.Linear(HIDDEN, layout.JOB_OUTPUTS)
        with torch.no_grad():  # training starts from damped Newton steps, and jobs that lean to their knees
            self.price_head.weight *= 0.1
            self.price_head.bias.copy_(torch.tensor([0.6, 0, 0.2, 0, 0, 0]))
            self.job_head.weight *= 0.3
            self.job_head.bias.copy_(torch.tensor([0, -0.3, 0.5, -1, 0, 0, -1]))

    def iterates(self, batch: Batch, count: int) -> Iterator[State]:
        """The starting state, and then that after each of `count` iterations."""
        survey, state = _begin(batch)
        yield state
        for _ in range(count):
            state = self(batch, survey, state)
            yield state

    def forward(self, batch: Batch, survey: Survey, state: State) -> State:
        """One iteration."""
        inputs, moves, low, high = _price_inputs(survey, state)
        price_memory = self.price_cell(_squash(inputs, layout.PRICE_SCALES), state.price_memory)
        outputs = self.price_head(price_memory[0]).double()
        step = (outputs[:, :-1] * moves).sum(1).clamp(-PRICE_STEP_LIMIT, PRICE_STEP_LIMIT)
        market = _market(batch, state.market.log_price.detach() + step)
        bound = state.bound.fmin(market.bound.detach())

        turn, running = _probe(batch, state, market, bound)
        inputs, gradient = _job_inputs(batch, state, market, bound, turn, running)
        message = batch.each(outputs[:, -1])
        job_memory = self.job_cell(_squash([*inputs, message], layout.JOB_SCALES), state.job_memory)
        logs = (OUTPUT_GAIN * self.job_head(job_memory[0])).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)
        to_step, to_floor, to_knee, to_ceiling, pace, yielding, looseness = logs.exp().double().unbind(1)

        width = batch.width
        stepped = state.now.extra.detach() + pace / (1 + pace) * gradient * width
        ends = (to_ceiling * (1 + MARGIN) - to_floor * MARGIN) * width
        weights = to_step + to_floor + to_knee + to_ceiling
        wish = (to_step * stepped + to_knee * market.target + ends) / weights
        flexibility = yielding * market.give * (to_step + to_knee) / weights + looseness * width
        least, most = layout.PROBE_HOLD * market.knee * (turn > 0), width * (turn >= 0)
        extra, overshoot = _spread(batch, wish, flexibility, least, most)

        now = _iterate(batch, extra)
        improved = now.gain > state.best_gain
        return State(
            iteration=state.iteration + 1,
            market=market,
            now=now,
            best_extra=extra.detach().where(batch.each(improved), state.best_extra),
            best_gain=now.gain.detach().where(improved, state.best_gain),
            bound=bound,
            low=low,
            high=high,
            step=step.detach(),
            overshoot=overshoot,
            probes=state.probes + turn.abs(),
            settling=improved & (batch.total(turn) != 0),
            job_memory=job_memory,
            price_memory=price_memory,
        )


def certified(batch: Batch, state: State) -> Tensor:
    """Which nodes' latest iterates are good enough to stop at."""
    gain, market = state.now.gain, state.market
    scale = (gain + batch.total(batch.at_floor)).abs().clamp(0.02 * gain, gain)
    astray = batch.concave & ((state.now.extra - market.knee).abs() > layout.SHARE_TOLERANCE * batch.width)
    room = market.knee.where(batch.each(market.excess > 0), batch.width - market.knee)
    near = room.minimum(layout.PRICE_TOLERANCE * market.give)
    strays, bent, absorbed = batch.total(torch.stack([astray, ~batch.concave, near]))
    clears = (bent > 0) | (market.excess.abs() <= absorbed + 1e-9)
    return (state.bound - gain <= layout.TOLERANCE * scale) & (strays == 0) & clears


def newton_step(market: Market) -> Tensor:
    """The step in ln(price) towards no excess, damped to at most 2."""
    return market.excess / (market.elasticity + 0.5 * market.excess.abs() + TINY)


def _squash(ratios: list[Tensor], scales: tuple[float, ...]) -> Tensor:
    scaled = [(scale * ratio).float() for scale, ratio in zip(scales, ratios, strict=True)]
    return softsign(torch.stack(scaled, 1).clamp(-1e9, 1e9))


@torch.no_grad()
def _begin(batch: Batch) -> tuple[Survey, State]:
    width, gains = batch.width, batch.gain(batch.width).clamp(min=0)
    room, most, bent = batch.total(torch.stack([width, gains, width * ~batch.concave])) + TINY
    mean = most / room
    least_slope = 1e-9 * batch.each(mean)
    logs = (gains / (width + TINY) + least_slope).log()
    centre = batch.total(width * logs) / room
    deviation = (batch.total(width * (logs - batch.each(centre)) ** 2) / room).sqrt()

    extra, log_price, warm = width / batch.each(room.clamp(min=1)), mean.log(), torch.zeros_like(mean)
    if batch.start is not None:  # the jobs between their bounds remember the last price
        extra = extra.where(batch.start.isnan(), batch.start.clamp(min=0).minimum(width))
        votes = width * ((batch.start > 0.01 * width) & (batch.start < 0.99 * width))
        logs = batch.marginal(extra).maximum(least_slope).log()
        turnout, tally = batch.total(torch.stack([votes, votes * logs]))
        warm, log_price = turnout > 0, (tally / turnout).where(turnout > 0, log_price)

    if batch.last_price is not None:
        priced = batch.last_price > 0
        warm, log_price = warm.logical_or(priced), batch.last_price.log().where(priced, log_price)

    market, zero, nothing = _market(batch, log_price), torch.zeros_like(mean), torch.zeros_like(width)
    if (
        batch.last_price is not None
    ):  # concave jobs start from what they would buy, each giving way by its give
        part = batch.each((market.excess / (market.elasticity + TINY)).clamp(-1, 1))
        resumed = (market.knee - part * market.give).clamp(min=0).minimum(width)
        extra = resumed.where(batch.each(priced) & batch.concave, extra)
    now = _iterate(batch, _fit(batch, extra, nothing, width))
    low, high = centre - 2 * deviation - 2, most.log()
    state = State(
        0, market, now, now.extra, now.gain, market.bound, low, high, zero, zero, nothing, zero.bool()
    )
    return Survey(centre, [deviation, room.log(), room - 1, bent / room, 1 / batch.count, warm]), state


def _market(batch: Batch, log_price: Tensor) -> Market:
    width, node_price = batch.width, log_price.exp()
    with torch.no_grad():
        price = batch.each(node_price)
        free, give = batch.knee(price)
        knee, target = free.clamp(min=0).minimum(width), free.clamp(-MARGIN * width, (1 + MARGIN) * width)
        give = give.minimum(1e3 * width) * ((free > 0) & (free < width))
        surplus = batch.gain(knee) - price * knee
        buying = (surplus >= 0) | batch.concave
        demand, elasticity, profit = batch.total(torch.stack([knee, give, surplus]) * buying)
    # The last term is zero. It has the gradient of `profit`, at less cost than differentiating the curves.
    bound = profit + node_price - demand * (node_price - node_price.detach())
    return Market(log_price, price, target, knee, give, surplus, demand - 1, elasticity, bound)


def _iterate(batch: Batch, extra: Tensor) -> Iterate:
    gains, marginal = batch.gain(extra.detach()), batch.marginal(extra.detach())
    linked = gains + marginal * (extra - extra.detach()) if extra.requires_grad else gains
    return Iterate(extra, gains, marginal, batch.total(linked))


def _gap(state: State, bound: Tensor, market: Market) -> Tensor:
    """What may still be gained, as the scale for smaller sums."""
    return (bound - state.best_gain).clamp(min=0) + 1e-4 * market.log_price.exp() + TINY


@torch.no_grad()
def _price_inputs(survey: Survey, state: State) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
    """The price LSTM's inputs, the moves that it combines, and the new low and high."""
    market, log_price, excess = state.market, state.market.log_price, state.market.excess
    cheap = excess > 0
    low = log_price.where(cheap, state.low.where(state.low < log_price, log_price - 2))
    high = state.high.where(state.high > log_price, log_price + 2).where(cheap, log_price)
    newton, halfway, to_centre = (
        newton_step(market),
        0.5 * (low + high) - log_price,
        survey.centre - log_price,
    )
    gap = _gap(state, state.bound, market)
    unrest = 10 * gap / log_price.exp()
    inputs = [
        excess,
        newton,
        newton,
        halfway,
        to_centre,
        market.elasticity,
        state.step,
        state.overshoot,
        unrest,
        (state.best_gain - state.now.gain) / gap,
        *survey.facts,
    ]
    # Each move vanishes with the Newton step, so that a price that clears stays put.
    leaps = torch.stack([softsign(unrest), halfway, to_centre, state.step], 1) * 0.5 * newton.abs()[:, None]
    return inputs, torch.cat([newton[:, None], leaps], 1), low, high


@torch.no_grad()
def _probe(batch: Batch, state: State, market: Market, bound: Tensor) -> tuple[Tensor, Tensor]:
    """Turn one job of each node the other way round from the best iterate.

    Left alone, the network settles on one set of running jobs and never looks at another. The job is the
    least probed and least decided of those whose choice the bound leaves open. Returns each job's turn (1
    to run, -1 to sit at its floor, else 0) and whether it runs once that turn is made.
    """
    chosen = torch.zeros_like(batch.concave)
    if state.iteration >= layout.FIRST_PROBE:
        doubt = market.surplus.abs() / batch.each(_gap(state, bound, market))
        undecided = ~batch.concave & (doubt < 1) & (market.knee > 0) & ~batch.each(state.settling)
        chosen = batch.least((doubt + state.probes).where(undecided, torch.inf))
    running = (batch.concave | (state.best_extra > 0.5 * market.knee)) ^ chosen
    return chosen * (2 * running.double() - 1), running


@torch.no_grad()
def _job_inputs(
    batch: Batch, state: State, market: Market, bound: Tensor, turn: Tensor, running: Tensor
) -> tuple[list[Tensor], Tensor]:
    """The job LSTM's inputs but for the price LSTM's message, and each job's gradient term."""
    now, price, knee, surplus = state.now, market.price, market.knee, market.surplus
    per_width, per_knee = 1 / (batch.width + TINY), 1 / (knee + 0.05 * batch.width + TINY)
    per_gap, excess = batch.each(1 / _gap(state, bound, market)), batch.each(market.excess)
    gradient = (now.marginal - price) / (now.marginal.abs() + price)
    inputs = [
        gradient,
        now.extra * per_knee,
        state.best_extra * per_knee,
        (now.extra - knee) * per_knee,
        market.target * per_width,
        market.give * per_width,
        knee,
        surplus * per_knee / price,
        surplus * per_gap,
        (surplus.clamp(min=0) - now.gains + price * now.extra) * per_gap,
        excess * per_knee,
        batch.each(state.overshoot) * per_knee,
        batch.each(batch.total(knee * running) - 1) * per_knee,
        batch.each(batch.total(knee * turn)) * per_knee,
        turn,
        excess,
        batch.each(state.best_gain - now.gain) * per_gap,
        ~batch.concave,
    ]
    return inputs, gradient


def _spread(
    batch: Batch, wish: Tensor, flexibility: Tensor, least: Tensor, most: Tensor
) -> tuple[Tensor, Tensor]:
    """Move the wishes by flexibility towards a sum of 1; return the feasible extras and the first excess."""
    excesses = []
    for _ in range(layout.SPREAD_ROUNDS):
        excess = batch.total(wish.clamp(least, most)) - 1
        able = flexibility * torch.where(batch.each(excess > 0), wish > least, wish < most)
        wish = wish - able * batch.each(excess / (batch.total(able) + 1e-30))
        excesses.append(excess.detach())
    return _fit(batch, wish.clamp(least, most), least, most), excesses[0]


def _fit(batch: Batch, extra: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """Close what is left of the excess, each job in proportion to its room."""
    excess = batch.total(extra) - 1
    room = torch.where(batch.each(excess > 0), extra - least, most - extra)
    return extra - room * batch.each(excess / (batch.total(room).maximum(excess.abs()) + 1e-30))
