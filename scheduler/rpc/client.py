"""Calling the service from Python. Other languages generate their own stubs from allocator.proto."""

import grpc

from scheduler.rpc import allocator_pb2 as messages

SERVICE = messages.DESCRIPTOR.services_by_name["Allocator"].full_name


def column_solver_on(channel: grpc.Channel) -> grpc.UnaryUnaryMultiCallable:
    return channel.unary_unary(
        f"/{SERVICE}/SolveColumns",
        messages.ProblemColumns.SerializeToString,
        messages.SolutionColumns.FromString,
    )


def solver_on(channel: grpc.Channel) -> grpc.UnaryUnaryMultiCallable:
    return channel.unary_unary(
        f"/{SERVICE}/Solve", messages.SolveRequest.SerializeToString, messages.SolveResponse.FromString
    )
