"""What calling the allocator over gRPC costs, beside calling it in process."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc
import numpy as np

import allocator
from allocator.generating import generate
from allocator.problems import Problems
from allocator.solvers import solve_batch
from benchmarks import markdown
from benchmarks.inputs import as_dicts, job_numbers
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc.client import column_solver_on, solver_on
from trace_replay.clusters.control_plane.processes import Processes

JOBS = 32
CALLS = {1: 2000, 10: 1000, 100: 300, 1000: 50, 5000: 15}  # by the number of nodes in a call
Call = Callable[[], object]


def run() -> Iterator[str]:
    yield markdown.header(
        f"Method | Nodes of {JOBS} jobs | In process: p50 | p99 | gRPC: p50 | p99 | Added: p50"
    )
    with Processes() as processes:
        address = f"127.0.0.1:{processes.free_port()}"
        server = processes.start("grpc", [sys.executable, "-m", "cpushare", "grpc", "--address", address])
        server.wait_until(lambda: '"listening"' in server.last_lines())
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            for method, prepare in (("Solve", _rows), ("SolveColumns", _columns)):
                for nodes, calls in CALLS.items():
                    local, remote = prepare(channel, generate("node-mixed", nodes, JOBS, 0))
                    times = [(_milliseconds(local), _milliseconds(remote)) for _ in range(calls)]
                    here, there = np.quantile(times, [0.5, 0.99], axis=0).T
                    figures = (f"{ms:,.2f}" for ms in (*here, *there, there[0] - here[0]))
                    yield markdown.row(f"`{method}`", f"{nodes:,}", *figures)


def _rows(channel: grpc.Channel, problems: Problems) -> tuple[Call, Call]:
    written = as_dicts(problems)
    local = partial(allocator.solve, written)
    remote = partial(solver_on(channel), messages.SolveRequest(problems=written))
    _compare([each["utility"] for each in local()], [each.utility for each in remote().solutions])
    return local, remote


def _columns(channel: grpc.Channel, problems: Problems) -> tuple[Call, Call]:
    columns = job_numbers(problems) | {"capacity": problems.capacity, "job_count": problems.counts}
    request = messages.ProblemColumns(
        **{name: column.tolist() for name, column in (columns | {"utility": problems.curve}).items()}
    )
    local, remote = partial(solve_batch, problems), partial(column_solver_on(channel), request)
    _compare(local().utility.tolist(), list(remote().utility))
    return local, remote


def _compare(local: list[float], remote: list[float]) -> None:
    if not np.allclose(local, remote, rtol=1e-3):
        raise RuntimeError("the service and the call in process disagree")


def _milliseconds(call: Call) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1000
