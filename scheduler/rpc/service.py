"""Solve: messages to the problems that `allocator.solve` takes, and its answers back."""

from collections.abc import Iterable, Iterator
from typing import Any

import grpc

from allocator.answering import Answerer
from allocator.records import MAX_JOBS
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc.client import SERVICE

JOBS_PER_STEP = 4096  # between two looks at whether the caller still waits
# Asking a field for its name makes a new string each time.
_NAMES = {field: field.name for kind in (messages.Problem, messages.Job) for field in kind.DESCRIPTOR.fields}


def handler(answerer: Answerer) -> grpc.GenericRpcHandler:
    def solve(request: messages.SolveRequest, context: grpc.ServicerContext) -> messages.SolveResponse:
        response = messages.SolveResponse()

        def refuse(fault: str, ahead: int = 0) -> None:
            joint = "." if fault.startswith("jobs[") else ": "
            where = f"problems[{len(response.solutions) + ahead}]"
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{where}{joint}{fault}"[:500])

        for index, problem in enumerate(request.problems):
            if len(problem.jobs) > MAX_JOBS:  # before they are unpacked, which takes memory
                refuse(f"jobs has {len(problem.jobs):,} entries, and the limit is {MAX_JOBS:,}", index)
        for step in _steps(request.problems):
            if not context.is_active():
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "the caller no longer waits")
            for answer in answerer.answer(step):
                if answer["status"] == "invalid":
                    refuse(answer["error"])
                response.solutions.add(**answer | {"status": answer["status"].upper()})
        return response

    method = grpc.unary_unary_rpc_method_handler(
        solve, messages.SolveRequest.FromString, messages.SolveResponse.SerializeToString
    )
    return grpc.method_handlers_generic_handler(SERVICE, {"Solve": method})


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
