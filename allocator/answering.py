"""Answer problems as users write them, each by itself: a bad one does not stop the rest."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from allocator import records
from allocator.clstm import model as models
from allocator.errors import UserError
from allocator.problems import Problems, Statistics, Status, offsets_of
from allocator.records import ProblemSpec
from allocator.solvers import check_name, solve_batch

Answer = dict[str, Any]
_CHARACTERS_PER_BATCH = 2**22
_STATUS_NAMES = [status.name.lower() for status in Status]


class Answerer:
    """Answers batches with one solver, and keeps count."""

    def __init__(
        self, solver: str = "clstm", model: str | PathLike[str] | None = None, **options: Any
    ) -> None:
        check_name(solver)
        self._solver, self._options = solver, options
        self._model = models.load(Path(model)) if model else None
        self.statuses: Counter[str] = Counter()
        self.backstop_needed = self.backstop_won = 0

    def answer(self, sources: Sequence[Any]) -> list[Answer]:
        """Answer problems given as dicts, `ProblemSpec`s or JSON texts."""
        answers: list[Answer] = [{} for _ in sources]
        specs, their_answers = [], []
        for source, answer in zip(sources, answers, strict=True):
            try:
                spec = records.parse(source, ProblemSpec)
                if spec.id is not None:
                    answer["id"] = spec.id
                _check(spec)
                specs.append(spec)
                their_answers.append(answer)
            except UserError as error:
                answer.update(status="invalid", error=str(error))
        statistics = self._solve(specs, their_answers)
        self.statuses.update(answer["status"] for answer in answers)
        self.backstop_needed += statistics.backstop_needed
        self.backstop_won += statistics.backstop_won
        return answers

    def answer_lines(self, lines: Iterable[tuple[int, str]]) -> Iterator[bytes]:
        """Answer numbered lines with blocks of JSON Lines, holding one block in memory at a time."""
        encoder = msgspec.json.Encoder()
        for batch in _batches(lines):
            answers = self.answer([text for _, text in batch])
            for (number, _), answer in zip(batch, answers, strict=True):
                if "error" in answer:
                    answer["line"] = number
            yield encoder.encode_lines(answers)

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        if self._solver != "clstm":
            return counts
        return f"{counts}; the backstop was needed for {self.backstop_needed:,} and won {self.backstop_won:,}"

    def _solve(self, specs: list[ProblemSpec], answers: list[Answer]) -> Statistics:
        offsets = offsets_of([len(spec.jobs) for spec in specs])
        with records.job_columns(list(itertools.chain.from_iterable(spec.jobs for spec in specs))) as jobs:
            problems, start = (
                Problems(np.array([spec.capacity for spec in specs]), offsets, *jobs.columns),
                jobs.start,
            )
            if jobs.faults:
                owner = problems.owner
                for j, fault in sorted(jobs.faults.items(), reverse=True):
                    answers[owner[j]].update(
                        status="invalid", error=f"jobs[{j - offsets[owner[j]]}]: {fault}"
                    )
                sound = np.array(["error" not in answer for answer in answers])
                problems, start = problems.take(np.flatnonzero(sound)), start[sound[owner]]
                answers = list(itertools.compress(answers, sound))
            solutions = solve_batch(problems, self._solver, start, model=self._model, **self._options)
        shares, spans = solutions.shares.tolist(), itertools.pairwise(problems.offsets.tolist())
        columns = (solutions.status, solutions.utility, solutions.bound, solutions.price, problems.capacity)
        for answer, (first, end), status, utility, bound, price, capacity in zip(
            answers, spans, *(column.tolist() for column in columns), strict=True
        ):
            answer["status"] = _STATUS_NAMES[status]
            if status == Status.INFEASIBLE:
                answer["error"] = (
                    f"the floors sum to {sum(shares[first:end]):.12g}, above the capacity, {capacity:.12g}"
                )
            else:
                answer.update(shares=shares[first:end], utility=utility, bound=bound, price=price)
        return solutions.statistics


def _check(spec: ProblemSpec) -> None:
    records.check_capacity(spec.capacity)
    if not spec.jobs:
        raise UserError("the problem has no jobs")
    if len(spec.jobs) > records.MAX_JOBS:
        raise UserError(f"the problem has {len(spec.jobs):,} jobs, and the limit is {records.MAX_JOBS:,}")


def _batches(lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    batch, size = [], 0
    try:
        for line in lines:
            batch.append(line)
            size += len(line[1])
            if size >= _CHARACTERS_PER_BATCH:
                yield batch
                batch, size = [], 0
    except UserError:  # the lines before one that cannot be read are still answered
        yield batch
        raise
    yield batch
