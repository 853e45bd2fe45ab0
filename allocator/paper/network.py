"""The two coordinate-wise LSTMs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import count, repeat
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from allocator import model_files
from allocator.errors import UserError
from allocator.paper.iteration import Iterate, Program, alternate
from allocator.paper.projections import PROJECTIONS

KIND, FORMAT_VERSION = "clstm-paper", 2  # version 1 has no penalty, and no shrinking steps
State = tuple[Tensor, Tensor]  # hidden and cell, each [units, coordinates]: each gate is then contiguous


@dataclass(frozen=True)
class Design:
    """The paper fixes the units and the projection. It is silent on the scales."""

    units: int = 20
    projection: str = "power-2"
    gradient_scale: float = 1.0  # an LSTM reads asinh(gradient / gradient_scale)
    primal_scale: float = 0.1  # its output times this is the step of x
    dual_scale: float = 0.03  # and times this, the step of λ
    penalty: float = 0.0  # above 0, the Lagrangian is augmented, which the paper's is not
    full_steps: int = 0  # above 0, a run's steps shrink as 1 / k after so many iterations

    def __post_init__(self) -> None:
        if self.projection not in PROJECTIONS:
            raise UserError(f"unknown projection {self.projection!r}: choose from {', '.join(PROJECTIONS)}")
        if not 0 <= self.penalty < math.inf:
            raise UserError(f"the penalty must be finite and at least 0, not {self.penalty}")
        if self.full_steps < 0:
            raise UserError(f"full_steps must be at least 0, not {self.full_steps}")


class CoordinateLSTM(nn.Module):
    """Turns one coordinate's gradients into its steps. All coordinates share the weights.

    Only the gates have a bias, so at rest a zero gradient gives a zero step: a saddle point of J is a
    fixed point of the iteration, however well or badly the network is trained.
    """

    def __init__(self, units: int, gradient_scale: float, step_scale: float) -> None:
        super().__init__()
        self.units, self.gradient_scale, self.step_scale = units, gradient_scale, step_scale
        self.weight = nn.Parameter(torch.empty(4 * units, 1 + units).uniform_(-1, 1) * units**-0.5)
        self.gate_bias = nn.Parameter(torch.zeros(3 * units, 1))
        self.head = nn.Parameter(torch.zeros(units))

    def forward(self, gradient: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = state
        reading = torch.asinh(gradient.reshape(1, -1) / self.gradient_scale)
        gates, candidate = (self.weight @ torch.cat([reading, hidden])).split([3 * self.units, self.units])
        admit, keep, show = (gates + self.gate_bias).sigmoid_().chunk(3)
        cell = torch.addcmul(keep * cell, admit, candidate.tanh())
        hidden = show * cell.tanh()
        return (self.head @ hidden).view_as(gradient) * self.step_scale, (hidden, cell)

    def fused(self) -> Callable[[Tensor, State], tuple[Tensor, State]]:
        """`forward` at the present weights, through PyTorch's cell, which on a GPU has half the kernels."""
        admit, keep, show, candidate = nn.functional.pad(self.gate_bias, (0, 0, 0, self.units)).chunk(4)
        bias = torch.cat([admit, keep, candidate, show]).flatten()
        admit, keep, show, candidate = self.weight.chunk(4)
        on_reading, on_hidden = torch.cat([admit, keep, candidate, show]).split([1, self.units], 1)
        weights = on_reading.contiguous(), on_hidden.contiguous(), bias, torch.zeros_like(bias)
        head = self.head * self.step_scale

        def forward(gradient: Tensor, state: State) -> tuple[Tensor, State]:
            reading = torch.asinh(gradient.reshape(-1, 1) / self.gradient_scale)
            hidden, cell = torch.lstm_cell(reading, [part.T.contiguous() for part in state], *weights)
            return (hidden @ head).view_as(gradient), (hidden.T, cell.T)

        return forward


class Stepper:
    """One LSTM's run over one batch: a rule for `alternate` that remembers its state."""

    def __init__(self, lstm: CoordinateLSTM, state: State, full_steps: int = 0) -> None:
        self.lstm, self.state = lstm.fused() if lstm.head.is_cuda else lstm, state
        self.parts = (min(1, full_steps / k) for k in count(1)) if full_steps else repeat(1)

    def step(self, gradient: Tensor) -> Tensor:
        step, self.state = self.lstm(gradient, self.state)
        return step

    def __call__(self, point: Tensor, gradient: Tensor) -> Tensor:
        return point.add(self.step(gradient), alpha=next(self.parts))


class CoupledLSTM(nn.Module):
    """The paper's m, which steps x, and m̂, which steps λ."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.projection = PROJECTIONS[design.projection]
        self.primal = CoordinateLSTM(design.units, design.gradient_scale, design.primal_scale)
        self.dual = CoordinateLSTM(design.units, design.gradient_scale, design.dual_scale)

    def iterate(self, program: Program) -> Iterator[Iterate]:
        """The iterates from the program's start, without end. The same program gives the same iterates."""
        program.check()
        self.to(program.start)
        dual = program.first_dual()
        primal_rest = program.start.new_zeros(self.design.units, program.start.numel())
        dual_rest = dual.new_zeros(self.design.units, dual.numel())
        return alternate(
            program,
            dual,
            self.projection,
            Stepper(self.primal, (primal_rest, primal_rest), self.design.full_steps),
            Stepper(self.dual, (dual_rest, dual_rest), self.design.full_steps),
            self.design.penalty,
        )

    def save(self, path: Path, training: dict[str, Any], scores: dict[str, Any]) -> None:
        tensors = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        settings = {"design": asdict(self.design), "training": training}
        model_files.save(path, model_files.ModelFile(KIND, tensors, settings, scores, FORMAT_VERSION))

    @classmethod
    def load(cls, path: Path) -> Self:
        model = model_files.load(path, KIND, FORMAT_VERSION)
        try:
            with torch.device("meta"):  # settings that lie about the size cost no memory
                network = cls(Design(**model.settings["design"]))
            tensors = {name: torch.from_numpy(array) for name, array in model.tensors.items()}
            network.load_state_dict(tensors, assign=True)
        except (KeyError, TypeError, RuntimeError, ZeroDivisionError, UserError) as error:
            raise UserError(f"{path}: its weights do not match its settings: {error}") from None
        return network
