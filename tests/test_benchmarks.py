"""The benchmarks still run, at toy sizes. Nothing here judges a time."""

import pytest

from allocator.solvers.devices import has_gpu
from benchmarks import growth
from benchmarks.extender import arrival, crowds, largest, rate, scale, start
from benchmarks.harness import commands, traces
from benchmarks.solvers import devices, effort, grpc, solve_command
from benchmarks.solvers import speed as solver


def cells(lines):
    rows = (line for line in "\n".join(lines).splitlines() if line and "---" not in line)
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


@pytest.mark.slow
def test_every_peer_of_the_solver_finds_nearly_the_optimum_on_the_schedulers_nodes():
    gains = {peer: float(gain) for name, peer, *_, gain in cells(solver.batches(5)) if name == "cluster"}
    assert {"clstm", "price", "SLSQP", "clstm in eager PyTorch"} <= gains.keys()
    assert min(gains.values()) > 0.999


@pytest.mark.slow
def test_every_device_that_is_present_is_timed_beside_pytorch():
    rows = [row for row in cells(devices.run(5)) if row[0] == "cluster"]
    assert [row[1] for row in rows].count("clstm") == 1 + has_gpu()
    assert min(float(row[-1]) for row in rows) > 0.999


@pytest.mark.slow
def test_utility_is_drawn_against_time(tmp_path):
    assert len(cells(effort.run(tmp_path / "effort.png", 0, jobs_in_all=1000))) > 20
    assert (tmp_path / "effort.png").stat().st_size > 10_000


@pytest.mark.slow
def test_a_replays_batches_take_fewer_iterations_warm():
    iterations = {row[0]: row[-1] for row in cells(solver.replayed(None, 0.1))}
    assert float(iterations["clstm, warm"]) < float(iterations["clstm, cold"])


@pytest.mark.slow
def test_the_solve_command_is_timed_at_three_sizes():
    assert [row[0] for row in cells(solve_command.run(100, seed=0))][2:5] == ["1", "10", "100"]


@pytest.mark.slow
def test_serve_answers_on_the_real_api_server_that_was_filled():
    rows = {row[0]: row[1:] for row in cells(largest.run(nodes=20, seconds=1))}
    assert float(rows["From deleting the leader to the next binding"][0]) > 0
    pods, turned_away = rows["nothing changes"][:2]
    assert (int(pods) > 0, int(turned_away)) == (True, 0)


@pytest.mark.slow
def test_the_stand_in_carries_serve_through_a_relist_and_a_rebalance():
    rows = {row[0]: row[1:] for row in cells(scale.run(nodes=50, seconds=1))}
    pods, turned_away = rows["nothing changes"][:2]
    assert (int(pods) > 0, int(turned_away)) == (True, 0)
    assert int(rows["Resizes during the rebalance"][0].split()[0]) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "rows"),
    [
        (lambda: rate.run([5], pods=20, rounds=1), 5),
        (lambda: arrival.run(pods=5), 3),
        (arrival.writes, 3),
        (lambda: crowds.run(crowds.CROWDS, [200]), 7),
        (start.run, 2),
        (grpc.run, 10),
        (lambda: growth.run(0.05), 7),
        (lambda: traces.run(0.01), 28),
        (lambda: commands.run(0.02), 8),
    ],
    ids=["rate", "arrival", "writes", "crowds", "start", "grpc", "growth", "traces", "commands"],
)
def test_a_benchmark_fills_its_table(run, rows):
    header, *body = cells(run())
    assert [len(row) for row in body] == [len(header)] * rows
