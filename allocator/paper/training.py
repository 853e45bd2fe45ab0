"""Algorithm 1: train the coupled LSTMs on a family of problems, without labels."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from allocator.errors import UserError
from allocator.paper.gpu import Replay
from allocator.paper.iteration import Lagrangian, Program, alternate
from allocator.paper.network import CoordinateLSTM, CoupledLSTM, Design, Stepper
from allocator.paper.threads import threads_for

SCORINGS = 20


@dataclass(frozen=True)
class Schedule:
    """The defaults are the paper's."""

    epochs: int = 50
    epoch_iterations: int = 2000
    frame_iterations: int = 20  # K
    learning_rate: float = 0.01
    decay_frames: float = 100  # the learning rate falls by 5% in this many frames
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.epochs >= 1 and 1 <= self.frame_iterations <= self.epoch_iterations):
            raise UserError("a schedule needs at least one epoch, of at least one whole frame")

    @property
    def frames(self) -> int:
        """In one epoch."""
        return self.epoch_iterations // self.frame_iterations

    def shortened(self, epochs: int, epoch_iterations: int) -> "Schedule":
        """A schedule of another length, whose learning rate falls as far by its end."""
        ratio = epochs * epoch_iterations / (self.epochs * self.epoch_iterations)
        return replace(
            self, epochs=epochs, epoch_iterations=epoch_iterations, decay_frames=self.decay_frames * ratio
        )


class Position(NamedTuple):
    """Where a run stands between two frames."""

    x: Tensor
    dual: Tensor
    primal_state: Tensor  # hidden, then cell
    dual_state: Tensor


class Learner(Stepper):
    """One frame of a run, which keeps the graph of its steps."""

    def __init__(self, lstm: CoordinateLSTM, state: Tensor) -> None:
        super().__init__(lstm, (state[0], state[1]))
        self.steps: list[Tensor] = []

    def step(self, gradient: Tensor) -> Tensor:
        with torch.enable_grad():
            self.steps.append(super().step(gradient))
        return self.steps[-1]

    def loss(self, gradients: list[Tensor]) -> Tensor:
        """A stand-in for the sum of J over the frame, with the same gradient in the LSTM's weights.

        `gradients` are those of J at the points that the steps led to. A step moves its own point and
        all later ones, and the paper treats an LSTM's inputs as constants, so the chain rule ends here.
        """
        return (torch.stack(self.steps).cumsum(0) * torch.stack(gradients)).sum()


def frame_loss(
    network: CoupledLSTM, program: Program, start: Position, iterations: int
) -> tuple[Tensor, Position]:
    """A loss whose gradients are those of equations 8 and 9 with w = 1, and where the frame ends."""
    primal, dual = Learner(network.primal, start.primal_state), Learner(network.dual, start.dual_state)
    program, penalty = replace(program, start=start.x), network.design.penalty
    frame = list(
        islice(alternate(program, start.dual, network.projection, primal, dual, penalty), iterations)
    )
    closing = Lagrangian(program, frame[-1].x, penalty)  # both losses end with J(x[iK], ψ(λ[iK]))
    multiplier, slope = network.projection(frame[-1].dual)
    in_x = [*(later.primal_gradient for later in frame[1:]), closing.in_x(multiplier)]
    in_dual = [*(later.dual_gradient for later in frame[1:]), slope * closing.in_multiplier(multiplier)]
    states = (torch.stack(run.state).detach() for run in (primal, dual))
    loss = (primal.loss(in_x) - dual.loss(in_dual)) / len(start.x)
    return loss, Position(frame[-1].x, frame[-1].dual, *states)


class Training:
    """A network that learns, a frame at a time, from programs on its own device.

    With `replay`, on a GPU, all epochs must pass one program, whose tensors are refilled between them.
    """

    def __init__(
        self,
        network: CoupledLSTM,
        schedule: Schedule,
        generator: torch.Generator | None = None,
        replay: bool = False,
    ) -> None:
        self.network, self.schedule, self.generator, self.replay = network, schedule, generator, replay
        self.rate = network.primal.head.new_tensor(schedule.learning_rate)
        self.optimiser = torch.optim.Adam(network.parameters(), self.rate, fused=True, capturable=replay)
        self._frame: Callable[[], None] | None = None

    def epoch(self, program: Program) -> Iterator[None]:
        """Starts from a random λ and random states, and yields after each frame."""
        dual = program.first_dual().uniform_(generator=self.generator)
        states = (
            point.new_empty(2, self.network.design.units, point.numel()).normal_(generator=self.generator)
            for point in (program.start, dual)
        )
        start = Position(program.start.detach().clone(), dual, *(0.01 * state for state in states))
        if self._frame and self.replay:
            self._move(start)
        else:
            self._position, learn = start, partial(self._learn, program)
            self._frame = Replay(learn) if self.replay else learn
        for _ in range(self.schedule.frames):
            self._frame()
            yield

    def _learn(self, program: Program) -> None:
        with threads_for(program.start.numel()):
            loss, end = frame_loss(self.network, program, self._position, self.schedule.frame_iterations)
            self.optimiser.zero_grad()
            loss.backward()
            for lstm in self.network.children():
                torch.nn.utils.clip_grad_norm_(lstm.parameters(), 1.0)
            # If x left the functions' domain, nothing is learnt until the next epoch starts afresh.
            for weights in self.network.parameters():
                assert weights.grad is not None
                weights.grad.nan_to_num_(0, 0, 0)
            self.optimiser.step()
            self.rate *= 0.95 ** (1 / self.schedule.decay_frames)
            self._move(end)

    def _move(self, position: Position) -> None:
        for kept, new in zip(self._position, position, strict=True):
            kept.copy_(new)


def train(
    draw: Callable[[], Program],
    design: Design,
    schedule: Schedule,
    score: Callable[[CoupledLSTM], float] | None = None,
    keep_last: bool = False,
) -> CoupledLSTM:
    """Train on the batch of problems that `draw` gives for each epoch.

    The two losses pull against each other, so a later network is often a worse one, whose iterates circle
    the answer. This returns the best of `SCORINGS` evenly spaced networks, by `score` or else by
    `settling` on one more batch. With `keep_last` it returns the last, as the paper does.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(schedule.seed)
        network = CoupledLSTM(design)
        if not keep_last and not score:
            score = partial(settling, program=draw(), iterations=min(schedule.epoch_iterations, 200))
        best, best_score, training = network, -math.inf, None
        for epoch in range(1, schedule.epochs + 1):
            program = draw()
            program.check()
            if not training:
                check_start(program)
                training = Training(network.to(program.start), schedule)
            for _ in training.epoch(program):
                pass
            due = (schedule.epochs - epoch) % math.ceil(schedule.epochs / SCORINGS) == 0
            if due and score and not keep_last:
                scored = score(network)
                if scored > best_score:
                    best, best_score = deepcopy(network), scored
    return best


def settling(network: CoupledLSTM, program: Program, iterations: int) -> float:
    """Minus the mean distance from the optimality conditions, over the second half of a run."""
    with torch.no_grad():
        return -fmean(
            float(late.primal_gradient.abs().mean() + late.dual_gradient.abs().mean())
            + float(program.violation(late.x).mean())
            for late in islice(network.iterate(program), iterations // 2, iterations)
        )


def check_start(program: Program) -> None:
    start = Lagrangian(program, program.start, penalty=0)
    if not (start.excess.isfinite().all() and start.in_x(program.first_dual()).isfinite().all()):
        raise UserError("the gradient of the objective or of a constraint is not finite at the start")
