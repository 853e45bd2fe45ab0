"""The tuned CLSTM as a solver, on the CPU and on a GPU."""

from typing import TYPE_CHECKING

import numpy as np

from allocator.certificate.certifying import Sheet
from allocator.clstm import fused, layout
from allocator.clstm.model import Model
from allocator.problems import Problems
from allocator.solvers import staging
from allocator.solvers.solver import Solver

if TYPE_CHECKING:
    from allocator.clstm.cuda.launching import Launcher


class WrongAnswer(Exception):
    """A GPU's answer failed the host's check."""


class OnCpu(Solver):
    def __init__(self, model: Model, iterations: int = layout.ITERATIONS, backstop: bool = True) -> None:
        self.model, self.model_id, self.iterations, self.backstop = model, model.id, iterations, backstop

    def propose(self, problems: Problems, sheet: Sheet) -> None:
        fused.run(sheet, self.iterations, self.model.packed)


class OnGpu(OnCpu):
    """The host checks what the card has approved, and finishes the rest."""

    device, batch_jobs = "cuda", 160_000

    def __init__(
        self, launcher: "Launcher", model: Model, iterations: int = layout.ITERATIONS, backstop: bool = True
    ) -> None:
        super().__init__(model, iterations, backstop)
        self._launcher, self._batches = launcher, 0

    def answer(self, problems: Problems, start: np.ndarray, shares: np.ndarray, answers: np.ndarray) -> None:
        if not len(problems):
            return
        with self._launcher.blank_sheet(problems, warm=len(start) > 0) as sheet:
            self._batches += 1
            staging.fill(sheet, problems, start, answers)
            self._launcher.launch(sheet, self.iterations)
            if not staging.finish(sheet, shares, answers, self, self._batches):
                raise WrongAnswer("its answers are infeasible, or not as good as it claims")
