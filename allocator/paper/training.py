"""Algorithm 1: train the coupled LSTMs on a family of problems, without labels."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from allocator.errors import UserError
from allocator.paper.iteration import Iterate, Program, alternate, gradient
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


class Learner(Stepper):
    """A run that starts from a random state and keeps the graph of its steps until the frame ends."""

    def __init__(self, lstm: CoordinateLSTM, point: Tensor) -> None:
        hidden, cell = 0.01 * torch.randn(2, lstm.units, point.numel()).to(point)
        super().__init__(lstm, (hidden, cell))
        self.steps: list[Tensor] = []

    def step(self, gradient: Tensor) -> Tensor:
        with torch.enable_grad():
            self.steps.append(super().step(gradient))
        return self.steps[-1]

    def end_frame(self, gradients: list[Tensor]) -> Tensor:
        """A stand-in for the sum of J over the frame, with the same gradient in the LSTM's weights.

        `gradients` are those of J at the points that the steps led to. A step moves its own point and
        all later ones, and the paper treats an LSTM's inputs as constants, so the chain rule ends here.
        """
        total = (torch.stack(self.steps).cumsum(0) * torch.stack(gradients)).sum()
        self.steps, self.state = [], (self.state[0].detach(), self.state[1].detach())
        return total


def frame_losses(network: CoupledLSTM, program: Program, dual: Tensor, iterations: int) -> Iterator[Tensor]:
    """For each frame of an epoch, a loss whose gradients are those of equations 8 and 9 with w = 1."""
    primal_run, dual_run = Learner(network.primal, program.start), Learner(network.dual, dual)
    iterates = alternate(program, dual, network.projection, primal_run, dual_run)
    while True:
        frame = list(islice(iterates, iterations))
        last_primal, last_dual = closing_gradients(network, program, frame[-1])
        primal_loss = primal_run.end_frame([*(later.primal_gradient for later in frame[1:]), last_primal])
        dual_loss = -dual_run.end_frame([*(later.dual_gradient for later in frame[1:]), last_dual])
        yield (primal_loss + dual_loss) / len(program.start)


def closing_gradients(network: CoupledLSTM, program: Program, last: Iterate) -> tuple[Tensor, Tensor]:
    """Both losses end with J(x[iK], ψ(λ[iK]))."""
    x = last.x.detach().requires_grad_()
    multiplier, slope = network.projection(last.dual)
    constraints = program.constraints(x)
    return gradient(x, program.objective(x), constraints, multiplier), slope * constraints.detach()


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
        optimiser = torch.optim.Adam(network.parameters(), schedule.learning_rate)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.95 ** (1 / schedule.decay_frames))
        if not keep_last and not score:
            score = partial(settling, program=draw(), iterations=min(schedule.epoch_iterations, 200))
        best, best_score = network, -math.inf
        for epoch in range(1, schedule.epochs + 1):
            program = draw()
            with threads_for(program.start.numel()):
                train_epoch(network, program, schedule, decay)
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


def train_epoch(
    network: CoupledLSTM, program: Program, schedule: Schedule, decay: torch.optim.lr_scheduler.LRScheduler
) -> None:
    program.check()
    network.to(program.start)
    losses = frame_losses(network, program, torch.rand_like(program.first_dual()), schedule.frame_iterations)
    for frame, loss in enumerate(islice(losses, schedule.frames)):
        if not loss.isfinite():
            if frame == 0 and decay.last_epoch == 0:  # the untrained network has not moved x yet
                raise UserError("the gradient of the objective or of a constraint is not finite at the start")
            return  # x ran out of the functions' domain; the next epoch starts afresh
        decay.optimizer.zero_grad()
        loss.backward()
        for lstm in network.children():
            torch.nn.utils.clip_grad_norm_(lstm.parameters(), 1.0)
        decay.optimizer.step()
        decay.step()
