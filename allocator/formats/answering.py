"""Answer problems as users write them, each by itself: a bad one does not stop the rest."""

import itertools
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from allocator import solvers
from allocator.clstm import model as models
from allocator.errors import UserError
from allocator.formats import records
from allocator.formats.records import ProblemSpec
from allocator.problems import Statistics, Status, offsets_of

Answer = dict[str, Any]
_STATUS_NAMES = [status.name.lower() for status in Status]


class Answerer:
    """One solver with its model and options. Threads may share it."""

    def __init__(
        self, solver: str = "clstm", model: str | PathLike[str] | None = None, **options: Any
    ) -> None:
        self.name = solver
        self.solver = solvers.kept(solver, models.load(Path(model)) if model else None, **options)

    def answer(self, sources: Sequence[Any]) -> tuple[list[Answer], Statistics]:
        """Answer problems given as dicts, `ProblemSpec`s or JSON texts."""
        answers: list[Answer] = []
        specs, their_answers = [], []
        for source in sources:
            answer: Answer = {}
            answers.append(answer)
            try:
                spec = records.parse(source, ProblemSpec)
                if spec.id is not None:
                    answer["id"] = spec.id
                records.check_problem(spec.capacity, len(spec.jobs))
                specs.append(spec)
                their_answers.append(answer)
            except UserError as error:
                answer.update(status="invalid", error=str(error))
        return answers, self._fill(specs, their_answers)

    def _fill(self, specs: list[ProblemSpec], answers: list[Answer]) -> Statistics:
        offsets = offsets_of([len(spec.jobs) for spec in specs])
        jobs = records.job_columns(list(itertools.chain.from_iterable(spec.jobs for spec in specs)))
        problems, start = jobs.problems(np.array([spec.capacity for spec in specs]), offsets), jobs.start
        if jobs.faults:
            owner = problems.owner
            for j, fault in sorted(jobs.faults.items(), reverse=True):
                answers[owner[j]].update(status="invalid", error=f"jobs[{j - offsets[owner[j]]}]: {fault}")
            sound = np.array(["error" not in answer for answer in answers])
            problems, start = problems.take(np.flatnonzero(sound)), start[sound[owner]]
            answers = list(itertools.compress(answers, sound))
        solutions = self.solver.solve(problems, start)
        shares, spans = solutions.shares.tolist(), itertools.pairwise(problems.offsets.tolist())
        columns = (solutions.status, solutions.utility, solutions.bound, solutions.price, problems.capacity)
        for answer, (first, end), status, utility, bound, price, capacity in zip(
            answers, spans, *(column.tolist() for column in columns), strict=True
        ):
            answer["status"] = name = _STATUS_NAMES[status]
            if name == "infeasible":
                answer["error"] = (
                    f"the floors sum to {sum(shares[first:end]):.12g}, above the capacity, {capacity:.12g}"
                )
            else:
                answer["shares"], answer["utility"] = shares[first:end], utility
                answer["bound"], answer["price"] = bound, price
        return solutions.statistics
