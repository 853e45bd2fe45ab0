import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_tools import protoc

import allocator
from allocator import curves
from allocator.errors import UserError
from allocator.formats.answering import Answerer
from allocator.formats.records import MAX_JOBS, JobSpec, ProblemSpec
from scheduler.endpoints.http import Address
from scheduler.rpc import allocator_pb2 as messages
from scheduler.rpc import columns, rows, server, service
from scheduler.rpc.client import SERVICE, column_solver_on, solver_on
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.certificates import loopback_key_pair
from trace_replay.clusters.control_plane.processes import Processes, wait_for

PROBLEM = {
    "id": "node-7",
    "capacity": 5,
    "jobs": [
        {"request": 2},
        {"request": 2, "alpha": 0, "beta": 2, "weight": 3, "utility": "sigmoid", "shape": 8},
        {"request": 4, "utility": "amdahl", "share": 1, "name": "etl"},
    ],
}
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def processes():
    with Processes() as processes:
        yield processes


@pytest.fixture
def address(processes):
    return Address("127.0.0.1", processes.free_port())


def listening(address, tls=None):
    return server.listening(address, tls, "clstm", None, 1 << 20)


@pytest.fixture
def solve(address):
    with listening(address), grpc.insecure_channel(str(address), DIRECT) as channel:
        yield lambda *problems, **options: solver_on(channel)(
            messages.SolveRequest(problems=problems), **options
        )


@pytest.fixture
def solve_columns(address):
    with listening(address), grpc.insecure_channel(str(address), DIRECT) as channel:
        yield lambda **fields: column_solver_on(channel)(messages.ProblemColumns(**fields))


def refusal(call, *problems, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*problems, **options)
    return caught.value.code(), caught.value.details()


def test_grpcurl_solves_through_reflection_and_the_command_stops_cleanly(processes, address):
    def grpcurl(*arguments, body=""):
        command = [program("grpcurl"), "-plaintext", "-d", body, str(address), *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    running = processes.start("grpc", [sys.executable, "-m", "cpushare", "grpc", "--address", str(address)])
    running.wait_until(lambda: '"listening"' in running.last_lines())
    assert SERVICE in grpcurl("list").stdout
    assert "SERVING" in grpcurl("grpc.health.v1.Health/Check", body=json.dumps({"service": SERVICE})).stdout
    (solution,) = json.loads(grpcurl(f"{SERVICE}/Solve", body=json.dumps({"problems": [PROBLEM]})).stdout)[
        "solutions"
    ]
    assert solution == allocator.solve(PROBLEM) | {"status": "OK"}
    refused = grpcurl(f"{SERVICE}/Solve", body='{"problems": [{"capacity": 1, "jobs": [{"request": -1}]}]}')
    assert "InvalidArgument" in refused.stderr
    assert running.stop(signal.SIGTERM) == 0


def test_a_batch_is_answered_in_order_across_steps_and_an_infeasible_problem_stops_nothing(solve):
    problems = [{"id": str(n), "capacity": n / 1000, "jobs": [{"request": 1}] * 4} for n in range(3000)]
    solutions = solve(*problems).solutions
    assert [each.id for each in solutions] == [each["id"] for each in problems]
    assert [each.status for each in solutions] == [messages.Solution.INFEASIBLE] * 1000 + [
        messages.Solution.OK
    ] * 2000
    assert "the floors sum to 1" in solutions[0].error
    assert sum(solutions[2500].shares) == pytest.approx(2.5)


def test_a_measured_curve_is_taken(solve):
    points = [(0.5, 10), (1, 30), (2, 35)]
    sent = [{"share": share, "throughput": throughput} for share, throughput in points]
    (solution,) = solve({"capacity": 2, "jobs": [{"request": 2, "points": sent}, {"request": 2}]}).solutions
    expected = allocator.solve({"capacity": 2, "jobs": [{"request": 2, "points": points}, {"request": 2}]})
    assert (list(solution.shares), solution.utility) == (expected["shares"], expected["utility"])


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        ({"jobs": [{"request": 1}]}, "`capacity`"),
        ({"capacity": float("inf"), "jobs": [{"request": 1}]}, ": capacity must be"),
        ({"capacity": 1}, "no jobs"),
        ({"capacity": 1, "jobs": [{"request": 1}, {}]}, "`request` - at `$.jobs[1]`"),
        ({"capacity": 1, "jobs": [{"request": 1}, {"request": float("nan")}]}, ".jobs[1]: request must be"),
        ({"capacity": 1, "jobs": [{"request": 1, "weight": 0}]}, ".jobs[0]: weight must be"),
        ({"capacity": 1, "jobs": [{"request": 1, "alpha": 2}]}, "alpha (2) is above beta (1)"),
        ({"capacity": 1, "jobs": [{"request": 1, "utility": "β" * 50_000}]}, ".jobs[0]: unknown curve"),
        ({"capacity": 1, "jobs": [{}] * (MAX_JOBS + 1)}, "the limit is 65,536"),
    ],
)
def test_a_faulty_field_is_named(solve, problem, words):
    code, details = refusal(solve, *[PROBLEM] * 1500, problem)
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert details.startswith("problems[1500]")
    assert words in details


def test_columns_get_the_answers_that_jobs_do_across_steps(solve_columns, monkeypatch):
    monkeypatch.setattr(columns, "JOBS_PER_STEP", 50)
    random = np.random.default_rng(0)
    counts = [*random.integers(1, 20, 30), 120, 3]
    job = {
        "request": random.uniform(1, 2, sum(counts)),
        "beta": random.uniform(1, 2, sum(counts)),
        "utility": random.choice(curves.NAMES[:4], sum(counts)),
        "share": random.choice([1, np.nan], sum(counts)),
    }
    capacities = random.uniform(0.2, 1.5, len(counts)) * counts
    jobs = (dict(zip(job, row, strict=True)) for row in zip(*job.values(), strict=True))
    expected = allocator.solve(
        {"capacity": capacity, "jobs": list(itertools.islice(jobs, count))}
        for capacity, count in zip(capacities, counts, strict=True)
    )
    job["utility"] = [name.upper() for name in job["utility"]]
    found = solve_columns(capacity=capacities, job_count=counts, **job)
    statuses = [messages.Solution.Status.Name(status).lower() for status in found.status]
    assert statuses == [answer["status"] for answer in expected]
    assert set(statuses) == {"ok", "infeasible"}
    for n, shares in enumerate(np.split(np.array(found.shares), np.cumsum(counts)[:-1])):
        if statuses[n] == "ok":
            figures = {name: getattr(found, name)[n] for name in ("utility", "bound", "price")}
            assert expected[n] == figures | {"status": "ok", "shares": shares.tolist()}
    assert solve_columns() == messages.SolutionColumns()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"job_count": [3]}, "job_count has 1 entries, and capacity 2"),
        ({"job_count": [3, 0]}, "problems[1]: the problem has no jobs"),
        ({"job_count": [1, 2**32 - 1]}, "the limit is 65,536"),
        ({"capacity": [1, float("nan")]}, "problems[1]: capacity must be"),
        ({"request": []}, "request has 0 entries, and job_count sums to 3"),
        ({"alpha": [0.5]}, "alpha has 1 entries"),
        ({"weight": [1, 1, 0]}, "problems[1].jobs[1]: weight must be"),
        ({"utility": [0, 4, 0]}, "problems[1].jobs[0]: utility 4 is not a Curve"),
        ({"utility": [-9, 0, 0]}, "problems[0].jobs[0]: utility -9"),
        ({"utility": ["AMDAHL"] * 3, "shape": [1, 1, 2]}, "problems[1].jobs[1]: the shape of amdahl"),
    ],
)
def test_a_faulty_column_is_named(solve_columns, fields, words):
    sound = {"capacity": [1, 1], "job_count": [1, 2], "request": [1, 1, 1]}
    code, details = refusal(solve_columns, **sound | fields)
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert words in details


def test_a_request_past_the_limit_is_refused(solve):
    assert refusal(solve, PROBLEM | {"id": "x" * 2**20})[0] == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert solve(PROBLEM).solutions[0].id == "node-7"


def test_a_reply_over_4_mib_needs_the_option_that_the_manual_names(address):
    request = messages.ProblemColumns(capacity=[1e6] * 10, job_count=[60_000] * 10, request=[1] * 600_000)
    roomy = [*DIRECT, ("grpc.max_receive_message_length", 1 << 26)]
    with server.listening(address, None, "price", None, 16 << 20):
        with grpc.insecure_channel(str(address), DIRECT) as channel:
            assert refusal(column_solver_on(channel), request)[0] == grpc.StatusCode.RESOURCE_EXHAUSTED
        with grpc.insecure_channel(str(address), roomy) as channel:
            assert len(column_solver_on(channel)(request).shares) == 600_000


def test_more_callers_than_threads_each_get_their_own_answer(solve):
    def total(capacity):
        return sum(solve(PROBLEM | {"capacity": capacity}).solutions[0].shares)

    capacities = [2 + n / 100 for n in range(200)]
    with ThreadPoolExecutor(2 * server.THREADS) as callers:
        assert list(callers.map(total, capacities)) == pytest.approx(capacities, rel=1e-3)


def test_work_ends_when_the_caller_gives_up(address, monkeypatch):
    steps, contexts, answer = [], [], Answerer.answer
    is_active = grpc._server._Context.is_active

    def stalled(self, problems):
        steps.append(problems)
        wait_for(lambda: not is_active(contexts[0]), "the call to be cancelled")
        return answer(self, problems)

    monkeypatch.setattr(
        grpc._server._Context, "is_active", lambda self: contexts.append(self) or is_active(self)
    )
    monkeypatch.setattr(Answerer, "answer", stalled)
    monkeypatch.setattr(rows, "JOBS_PER_STEP", 1)
    with listening(address), grpc.insecure_channel(str(address), DIRECT) as channel:
        call = solver_on(channel).future(messages.SolveRequest(problems=[PROBLEM] * 5))
        wait_for(lambda: bool(steps), "the first step")
        call.cancel()
        wait_for(lambda: len(contexts) > 1, "the next look at the caller")
    assert len(steps) == 1


def test_stopping_shows_in_health_and_lets_a_call_finish(address, monkeypatch):
    began, go_on, answer = threading.Event(), threading.Event(), Answerer.answer
    monkeypatch.setattr(
        Answerer, "answer", lambda *arguments: (began.set(), go_on.wait(), answer(*arguments))[2]
    )
    with grpc.insecure_channel(str(address), DIRECT) as channel, ThreadPoolExecutor(1) as watcher:
        with listening(address):
            states = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert next(states).status == health_pb2.HealthCheckResponse.SERVING
            call = solver_on(channel).future(messages.SolveRequest(problems=[PROBLEM]))
            began.wait()
            later = watcher.submit(next, states)
            later.add_done_callback(lambda _: (states.cancel(), go_on.set()))
        assert later.result().status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert call.result().solutions[0].status == messages.Solution.OK


def test_tls_checks_clients_and_takes_up_a_renewed_certificate(address, tmp_path):
    ours, renewed, client = (loopback_key_pair(tmp_path, name) for name in ("ours", "renewed", "client"))

    def call(trusted, *identity):
        credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in (trusted, *identity)))
        with grpc.secure_channel(str(address), credentials, DIRECT) as channel:
            return solver_on(channel)(messages.SolveRequest(problems=[PROBLEM])).solutions[0].id

    with listening(address, server.Tls(ours.certificate, ours.key, client.certificate)):
        assert call(ours.certificate, client.key, client.certificate) == "node-7"
        assert refusal(call, ours.certificate)[0] == grpc.StatusCode.UNAVAILABLE
        shutil.copy(renewed.certificate, ours.certificate)
        shutil.copy(renewed.key, ours.key)
        assert call(renewed.certificate, client.key, client.certificate) == "node-7"


def test_the_server_refuses_to_start_unsafely(address, tmp_path, monkeypatch):
    with listening(address), pytest.raises(UserError, match="it is in use"), listening(address):
        pass
    monkeypatch.delattr(grpc, "server")  # so that even a broken check would open no port
    with pytest.raises(UserError, match="needs --tls-cert"), listening(Address("0.0.0.0", address.port)):
        pass
    tls = server.Tls(tmp_path / "absent.crt", tmp_path / "absent.key")
    with pytest.raises(UserError, match=r"cannot set up TLS from .*absent\.crt"), listening(address, tls):
        pass


def test_the_generated_code_and_the_allocator_match_the_proto(tmp_path):
    root, compiled = Path(service.__file__).parents[2], tmp_path / "descriptors"
    assert protoc.main(["protoc", f"-I{root}", f"-o{compiled}", str(root / messages.DESCRIPTOR.name)]) == 0
    (fresh,) = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    for message in fresh.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert fresh == descriptor_pb2.FileDescriptorProto.FromString(messages.DESCRIPTOR.serialized_pb)
    assert set(messages.Job.DESCRIPTOR.fields_by_name) == set(JobSpec.__struct_fields__)
    assert set(messages.Problem.DESCRIPTOR.fields_by_name) == set(ProblemSpec.__struct_fields__)
    assert [name.lower() for name in messages.ProblemColumns.Curve.keys()] == list(curves.NAMES[:4])  # noqa: SIM118
