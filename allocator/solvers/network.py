"""The tuned CLSTM as a solver, on the CPU and on a GPU."""

from typing import TYPE_CHECKING

import numpy as np

from allocator.certificate import auditing, certifying
from allocator.certificate.certifying import Sheet
from allocator.clstm import fused, layout
from allocator.clstm.model import Model
from allocator.problems import Problems
from allocator.solvers.solver import Solver, in_parts

if TYPE_CHECKING:
    from allocator.clstm.cuda.launching import Launcher

_SOLVED_AGAIN = 16  # nodes in each part of a batch from a GPU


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
        def fill(part: Problems, jobs: slice, nodes: slice) -> None:
            part.jobs(pinned.jobs[jobs])
            pinned.start[jobs] = start[jobs]

        def finish(part: Problems, jobs: slice, nodes: slice) -> bool:
            shares[jobs] = pinned.shares[jobs]
            sheet = Sheet(
                pinned.jobs[jobs],
                part.offsets,
                part.capacity,
                pinned.table,
                start[jobs],
                shares[jobs],
                answers[nodes],
            )
            every = len(part) // _SOLVED_AGAIN + 1
            if not auditing.is_sound(sheet, every, self._batches % every, self.tolerance):
                return False
            certifying.certify(sheet, self.backstop, self.tolerance, self.branches)
            return True

        if not len(problems):
            return
        with self._launcher.blank_sheet(problems, warm=len(start) > 0) as pinned:
            self._batches += 1
            in_parts(fill, problems, each=1)
            pinned.offsets[:], pinned.capacity[:] = problems.offsets, problems.capacity
            pinned.table[:], pinned.answers[:] = problems.table.rows[: len(pinned.table)], answers
            self._launcher.launch(pinned, self.iterations)
            answers[:] = pinned.answers
            if not all(in_parts(finish, problems, each=1)):
                raise WrongAnswer("its answers are infeasible, or not as good as it claims")
