import itertools

import numpy as np
import pytest

from allocator import curves, scoring
from allocator.generating import generate
from allocator.problems import Problems, Status
from allocator.solvers import solve_batch
from benchmarks.solvers.peers import slsqp
from tests.support.problems import with_measured_curves


def enumerate_three(problem):
    """The best of a grid over two jobs, the third taking the best grid point that fits, in every order."""
    best = -np.inf
    for a, b, c in itertools.permutations(range(3)):

        def utility(j, share):
            return problem.weight[j] * curves.value(
                problem.curve[j], problem.shape[j], share / problem.request[j], problem.table
            )

        x, y, z = (
            np.linspace(problem.floor[j], problem.ceiling[j], n) for j, n in ((a, 150), (b, 150), (c, 4000))
        )
        fits = np.searchsorted(z, problem.capacity[0] - x[:, None] - y, "right") - 1
        total = utility(a, x)[:, None] + utility(b, y) + np.maximum.accumulate(utility(c, z))[fits]
        best = max(best, total[fits >= 0].max())
    return best


@pytest.mark.parametrize("name", ["node-sigmoid", "node-mixed", "paper-sigmoid", "measured"])
def test_exact_agrees_with_enumeration(name):
    problems = with_measured_curves(25, 3, 1) if name == "measured" else generate(name, 25, 3, 1)
    found = solve_batch(problems, "exact")
    enumerated = np.array([enumerate_three(problems.take(np.array([b]))) for b in range(len(problems))])
    assert (found.status == Status.OK).all()
    assert (found.bound >= enumerated).all()
    assert (found.utility >= enumerated - 1e-5).all()
    assert found.utility == pytest.approx(enumerated, abs=0.02)


def test_exact_agrees_with_scipy_where_curves_are_concave():
    problems = generate("node-concave", 30, 12, 2)
    theirs = scoring.utility_at(problems, slsqp(problems))
    assert solve_batch(problems, "exact").utility == pytest.approx(theirs, abs=1e-3)


def like_sigmoids(count, capacity, weight):
    each = np.ones(count)
    return Problems(
        [capacity], [0, count], each, 0 * each, 2 * each, weight * each, 10 * each, curves.SIGMOID * each
    )


def test_hundreds_of_like_sigmoid_jobs_are_proven_without_trying_every_subset():
    running = np.arange(1, 401)
    best = (running * curves.value(curves.SIGMOID, 10, 123.4 / running)) + (400 - running) * curves.value(
        curves.SIGMOID, 10, 0
    )
    found = solve_batch(like_sigmoids(400, 123.4, 1), "exact")
    assert found.status == Status.OK
    assert found.utility == pytest.approx(best.max(), rel=1e-6)


def test_exact_says_so_when_it_runs_out_of_branches(monkeypatch):
    problems = generate("node-sigmoid", 50, 10, 3)
    optimum = solve_batch(problems, "exact").utility
    monkeypatch.setattr("allocator.solvers.rivals.Exact.branches", 1)
    hurried = solve_batch(problems, "exact")
    assert (hurried.bound >= optimum).all()
    short = hurried.utility < optimum - 1e-3
    assert short.any()
    assert (hurried.status[short] == Status.UNPROVEN).all()
