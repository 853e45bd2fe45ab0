"""What calling the allocator over gRPC costs, beside calling it in process."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import grpc
import numpy as np

import allocator
from allocator import curves
from allocator.generating import generate
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc.client import solver_on
from trace_replay.clusters.processes import Processes

JOBS = 32
CALLS = {1: 2000, 10: 500, 100: 100, 5000: 7}  # by the number of nodes in a call


def run() -> Iterator[str]:
    yield f"| Nodes of {JOBS} jobs | Calls | In process, ms: p50 | p99 | gRPC, ms: p50 | p99 | Added, p50 |"
    yield "| --- " * 7 + "|"
    with Processes() as processes:
        address = f"127.0.0.1:{processes.free_port()}"
        server = processes.start("grpc", [sys.executable, "-m", "cpushare", "grpc", "--address", address])
        server.wait_until(lambda: '"listening"' in server.last_lines())
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            for nodes, calls in CALLS.items():
                problems = _problems(nodes)
                local = partial(allocator.solve, problems)
                remote = partial(solver_on(channel), messages.SolveRequest(problems=problems))
                if not np.allclose(
                    [each["utility"] for each in local()], [each.utility for each in remote().solutions]
                ):
                    raise RuntimeError("the service and allocator.solve disagree")
                times = [(_milliseconds(local), _milliseconds(remote)) for _ in range(calls)]
                here, there = np.quantile(times, [0.5, 0.99], axis=0).T
                figures = " | ".join(f"{ms:,.2f}" for ms in (*here, *there, there[0] - here[0]))
                yield f"| {nodes:,} | {calls:,} | {figures} |"


def _milliseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1000


def _problems(nodes: int) -> list[dict[str, Any]]:
    made = generate("node-mixed", nodes, JOBS, 0)
    columns = made.request, made.floor / made.request, made.ceiling / made.request, made.weight, made.shape
    jobs = [
        dict(
            zip(("request", "alpha", "beta", "weight", "shape"), row, strict=True),
            utility=curves.NAMES[curve],
        )
        for row, curve in zip(np.transpose(columns).tolist(), made.curve, strict=True)
    ]
    return [
        {"capacity": capacity, "jobs": jobs[start : start + JOBS]}
        for capacity, start in zip(made.capacity.tolist(), made.offsets[:-1], strict=True)
    ]
