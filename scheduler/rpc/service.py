"""The service's methods. Each answers in steps, and stops when its caller no longer waits."""

from collections.abc import Callable, Iterator
from typing import Any

import grpc

from allocator.errors import UserError
from allocator.formats.answering import Answerer
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc import columns, rows
from scheduler.rpc.client import SERVICE


def handler(answerer: Answerer) -> grpc.GenericRpcHandler:
    def method(steps: Callable[..., Iterator[None]], takes: Any, gives: Any) -> grpc.RpcMethodHandler:
        def call(request: Any, context: grpc.ServicerContext) -> Any:
            response = gives()
            try:
                for _ in steps(answerer, request, response):
                    if not context.is_active():
                        context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "the caller no longer waits")
            except UserError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:500])
            return response

        return grpc.unary_unary_rpc_method_handler(call, takes.FromString, gives.SerializeToString)

    methods = {
        "Solve": method(rows.answer, messages.SolveRequest, messages.SolveResponse),
        "SolveColumns": method(columns.answer, messages.ProblemColumns, messages.SolutionColumns),
    }
    return grpc.method_handlers_generic_handler(SERVICE, methods)
