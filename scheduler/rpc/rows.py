"""Solve: a message for each job, turned into the problems that `allocator.solve` takes."""

from collections.abc import Iterable, Iterator
from typing import Any

from allocator.errors import UserError
from allocator.formats.answering import Answerer
from allocator.formats.records import MAX_JOBS
from scheduler.rpc import allocator_pb2 as messages

JOBS_PER_STEP = 4096
# Asking a field for its name makes a new string each time.
_NAMES = {field: field.name for kind in (messages.Problem, messages.Job) for field in kind.DESCRIPTOR.fields}


def answer(
    answerer: Answerer, request: messages.SolveRequest, response: messages.SolveResponse
) -> Iterator[None]:
    """Fill `response`, yielding before each step."""
    for index, problem in enumerate(request.problems):
        if len(problem.jobs) > MAX_JOBS:  # before they are unpacked, which takes memory
            raise refusal(index, f"jobs has {len(problem.jobs):,} entries, and the limit is {MAX_JOBS:,}")
    for step in _steps(request.problems):
        yield
        answers, _ = answerer.answer(step)
        for found in answers:
            if found["status"] == "invalid":
                raise refusal(len(response.solutions), found["error"])
            response.solutions.add(**found | {"status": found["status"].upper()})


def refusal(problem: int, fault: str) -> UserError:
    return UserError(f"problems[{problem}]{'.' if fault.startswith('jobs[') else ': '}{fault}")


def _steps(problems: Iterable[messages.Problem]) -> Iterator[list[dict[str, Any]]]:
    step, jobs = [], 0
    for problem in problems:
        step.append(_present(problem) | {"jobs": list(map(_job, problem.jobs))})
        jobs += 1 + len(problem.jobs)
        if jobs >= JOBS_PER_STEP:
            yield step
            step, jobs = [], 0
    if step:
        yield step


def _job(job: messages.Job) -> dict[str, Any]:
    fields = _present(job)
    if "points" in fields:
        fields["points"] = [(point.share, point.throughput) for point in job.points]
    return fields


def _present(message: messages.Problem | messages.Job) -> dict[str, Any]:
    """Absent fields stay absent, so that the defaults and the checks are the allocator's own."""
    return {_NAMES[field]: value for field, value in message.ListFields()}
