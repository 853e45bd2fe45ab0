from dataclasses import replace

import numpy as np
import pytest

from allocator import curves, scoring
from allocator.generating import generate
from allocator.paper import solvers
from allocator.problems import Problems
from allocator.solvers import solve_batch

each_solver = pytest.mark.parametrize("solve", [solvers.clstm_paper, solvers.gd, solvers.gdm])


def gain(problems, shares):
    best = solve_batch(problems, "exact").utility
    return scoring.gain(problems, scoring.utility_at(problems, shares), best)


@each_solver
def test_a_ragged_batch_of_any_curves_comes_near_the_optimum(solve):
    jobs = np.array([1, 3, 10, 30])
    concave, mixed = (generate(name, 4, jobs, seed=5) for name in ("node-concave", "node-mixed"))
    problems = Problems.join([concave, mixed])
    gains = gain(problems, solve(problems))
    assert gains[:4].min() > 0.995
    assert gains[4:].mean() > 0.97


@pytest.mark.parametrize("name", ["paper-sigmoid", "node-sigmoid"])
def test_the_network_keeps_nearly_all_the_gain_of_100_sigmoids(name):
    problems = generate(name, 4, 100, seed=6)
    assert gain(problems, solvers.clstm_paper(problems)).mean() > 0.98


@each_solver
def test_hostile_problems_get_feasible_shares(solve):
    problems = generate("wild", 24, np.arange(24) % 8, seed=1)
    shares = solve(problems)
    assert (shares >= problems.floor).all() and (shares <= problems.ceiling * (1 + 1e-12)).all()
    assert (problems.total(shares) <= problems.capacity * (1 + 1e-6)).all()


def test_the_units_of_cpu_and_of_weight_do_not_matter():
    problems = generate("node-mixed", 4, 8, seed=2)
    columns = {name: getattr(problems, name) * 1000 for name in ("capacity", "request", "floor", "ceiling")}
    in_millicores = replace(problems, weight=problems.weight * 1e-7, **columns)
    assert solvers.clstm_paper(in_millicores) / 1000 == pytest.approx(solvers.clstm_paper(problems), rel=1e-6)


def test_a_batch_solved_in_parts_keeps_its_order(monkeypatch):
    problems = generate("node-concave", 3, np.array([5, 12, 3]), seed=3)
    whole = solvers.clstm_paper(problems)
    monkeypatch.setattr(solvers, "NETWORK_JOBS", 16)
    assert solvers.clstm_paper(problems) == pytest.approx(whole, rel=0.02)


def test_a_measured_curve_is_solved_too():
    table = curves.CurveTable()
    curve, shape = table.add([(0.5, 80), (1, 100), (2, 110)], 1.0)
    problems = Problems(
        [2.0], [0, 2], [1, 1], [0.25, 0.25], [2, 2], [1, 1], [shape, 0.05], [curve, curves.LOG], table=table
    )
    assert gain(problems, solve_batch(problems, "clstm-paper").shares) > 0.98
