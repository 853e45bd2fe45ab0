import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from allocator import scoring
from allocator.clstm import model
from allocator.generating import SETS, generate
from allocator.solvers import solve_batch
from benchmarks.solvers import accuracy


@pytest.mark.parametrize("jobs", [10, 100, 500])
@pytest.mark.parametrize("name", SETS)
def test_the_shipped_network_is_near_the_optimum(name, jobs):
    problems = generate(name, max(3000 // jobs, 20), jobs, 11)
    best = solve_batch(problems, "exact").utility
    raw = scoring.accuracy(solve_batch(problems, "clstm-raw").utility, best)
    assert raw.mean() >= 0.995
    assert np.percentile(raw, 5) >= 0.98
    assert scoring.accuracy(solve_batch(problems).utility, best).mean() >= 0.999
    if name.startswith("paper"):
        assert scoring.accuracy(solve_batch(problems, "clstm-raw", iterations=2).utility, best).mean() >= 0.97


def test_it_is_near_independently_computed_optima(test_data):
    _, *rows = accuracy.on_files(test_data / "reference", model.default())
    assert len(rows) == 6
    for row in rows:
        _, _, _, _, raw, _, _, full, *_, faults = row.strip("| ").split(" | ")
        assert (float(raw) >= 0.995, float(full) >= 0.999, faults) == (True, True, "0"), row


@pytest.mark.parametrize("name", ["paper-quadratic", "raw-quadratic", "node-concave", "cluster"])
def test_on_concave_curves_answer_and_bound_always_meet(name):
    problems = generate(name, 1000, 20, 12)
    found = solve_batch(problems)
    assert scoring.gain(problems, found.utility, found.bound).min() >= 0.999


def test_the_lightest_pods_get_their_right_shares_too():
    problems = generate("cluster", 200, 100, 13)
    assert problems.weight.min() < 1e-7
    error = np.abs(solve_batch(problems).shares - solve_batch(problems, "exact").shares) / problems.request
    assert error.max() < 0.05


def test_the_network_sets_most_shares_and_the_backstop_covers_for_a_useless_one():
    problems = generate("cluster", 200, 50, 14)
    assert solve_batch(problems).statistics.backstop_needed < 20

    useless = model.Model({name: np.zeros(shape, np.float32) for name, shape in model.SHAPES.items()})
    best = solve_batch(problems, "exact").utility
    assert (
        scoring.gain(problems, solve_batch(problems, "clstm-raw", model=useless).utility, best).mean() < 0.99
    )
    covered = solve_batch(problems, model=useless)
    assert covered.statistics.backstop_needed >= covered.statistics.backstop_won > 180
    assert covered.utility == pytest.approx(best, rel=1e-3)


def test_a_warm_start_saves_iterations_and_is_never_made_worse():
    problems = generate("cluster", 200, 50, 15)
    cold = solve_batch(problems)
    assert solve_batch(problems, start=cold.shares).statistics.iterations < cold.statistics.iterations

    problems = generate("node-sigmoid", 200, 10, 15)
    exact = solve_batch(problems, "exact")
    kept = solve_batch(problems, "clstm-raw", exact.shares, iterations=1)
    assert scoring.gain(problems, kept.utility, exact.utility).min() >= 0.999


@pytest.mark.parametrize("name", ["cluster", "node-concave"])
def test_a_node_that_still_clears_at_its_last_price_needs_no_iteration(name):
    problems = generate(name, 200, 50, 15)
    last = solve_batch(problems, "exact")
    again = solve_batch(problems, start=last.shares, price=last.price)
    assert again.statistics.iterations == 0
    assert again.shares == pytest.approx(last.shares, rel=1e-6)

    tighter = replace(problems, capacity=np.maximum(0.9 * problems.capacity, problems.total(problems.floor)))
    moved = solve_batch(tighter, start=last.shares, price=last.price)
    assert 0 < moved.statistics.iterations < solve_batch(tighter).statistics.iterations
    assert scoring.gain(tighter, moved.utility, solve_batch(tighter, "exact").utility).min() >= 0.999


def test_a_senseless_start_does_no_harm():
    problems = generate("node-mixed", 100, 10, 16)
    start = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, -1, 0, 1e30], 1000)
    price = np.random.default_rng(0).choice([np.nan, np.inf, -1, 0, 1e-300, 1e-30, 1e30, 1e300], 100)
    found = solve_batch(problems, start=start, price=price)
    assert not scoring.infeasible(problems, found.shares).any()
    assert scoring.gain(problems, found.utility, solve_batch(problems, "exact").utility).min() >= 0.999


@pytest.mark.parametrize("count", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_no_answer_to_a_hostile_problem_is_infeasible(count):
    _, *rows = accuracy.feasibility(count, 17, model.default())
    assert [row.split()[-2] for row in rows] == ["0", "0", "0"]


def test_the_cpu_path_does_not_import_pytorch():
    program = (
        "import sys, allocator; answer = allocator.solve({'capacity': 1, 'jobs': [{'request': 2}]});"
        "print(answer['status'], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["ok", "False"]
