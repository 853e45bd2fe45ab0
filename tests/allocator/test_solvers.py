from dataclasses import replace

import numpy as np
import pytest

from allocator import scoring
from allocator.generating import generate
from allocator.problems import Problems, Status
from allocator.rounding import whole_shares
from allocator.solvers import SOLVERS, solve_batch
from allocator.solvers.rivals import FromPaper
from tests.support.problems import every_kind, reordered

COMPILED = ["clstm", "clstm-raw", "exact", "price", "proportional"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_is_feasible_and_its_bound_holds(solver):
    problems = every_kind(60 if solver in COMPILED else 2)
    found = solve_batch(problems, solver)
    assert (found.status == Status.OK).all()
    assert not scoring.infeasible(problems, found.shares).any()
    assert found.utility == pytest.approx(scoring.utility_at(problems, found.shares))
    assert (found.bound >= solve_batch(problems, "exact").utility).all()


@pytest.mark.parametrize("solver", COMPILED)
def test_nodes_that_leave_no_choice_are_answered_beside_the_others(solver):
    each = np.ones(8)
    problems = Problems([0.1, 5, 0.3, 2, 1], [0, 2, 2, 5, 7, 8], each, 0.1 * each, each, each, each, 0 * each)
    problems.capacity[-1] = 0.5
    found = solve_batch(problems, solver)
    assert found.status.tolist() == [Status.INFEASIBLE, *[Status.OK] * 4]
    assert found.shares == pytest.approx([0.1] * 5 + [1, 1, 0.5])
    assert found.statistics.uncontended == 3
    assert found.price[3] == 0


@pytest.mark.parametrize("rubbish", [np.nan, np.inf, -1.0])
def test_a_solver_gone_wrong_still_gives_a_feasible_answer(monkeypatch, rubbish):
    monkeypatch.setattr(FromPaper, "shares", lambda solver, problems: np.full(len(problems.request), rubbish))
    problems = every_kind(5)
    assert not scoring.infeasible(problems, solve_batch(problems, "gd").shares).any()


def test_proportional_divides_by_request_within_bounds():
    request = np.array([1.0, 2, 4])
    problems = Problems([4], [0, 3], request, [1, 0, 0], request, [1, 50, 1], [1, 1, 1], [0, 2, 1])
    assert solve_batch(problems, "proportional").shares == pytest.approx([1, 1, 2])


@pytest.mark.parametrize("solver", ["clstm", "clstm-raw", "exact"])
class TestTheAnswerDoesNotDependOn:
    problems = Problems.join(
        [generate(name, 40, 12, 5) for name in ("node-mixed", "node-sigmoid", "cluster")]
    )

    def test_units(self, solver):
        names = ("capacity", "request", "floor", "ceiling")
        scaled = replace(self.problems, **{name: 1e3 * getattr(self.problems, name) for name in names})
        assert solve_batch(scaled, solver).shares / 1e3 == pytest.approx(
            solve_batch(self.problems, solver).shares, rel=1e-4
        )

    def test_job_order(self, solver):
        order = np.lexsort((np.random.default_rng(0).random(len(self.problems.request)), self.problems.owner))
        shuffled = solve_batch(reordered(self.problems, order), solver).shares
        assert shuffled == pytest.approx(solve_batch(self.problems, solver).shares[order], rel=1e-4)

    def test_batch_mates_or_threads(self, solver):
        alone = np.concatenate(
            [solve_batch(self.problems.take(np.array([b])), solver).shares for b in range(120)]
        )
        crowd = Problems.join([generate("cluster", 41, 511, 6), self.problems])
        assert np.array_equal(solve_batch(crowd, solver).shares[-len(alone) :], alone)


def test_rounding_keeps_bounds_and_capacity_and_wastes_nothing():
    problems = generate("cluster", 500, np.random.default_rng(0).integers(1, 200, 500), 7)
    shares = solve_batch(problems).shares
    whole = whole_shares(problems, shares)
    assert not scoring.infeasible(problems, whole).any()
    assert np.abs(whole - shares).max() < 1
    assert np.array_equal(problems.total(whole), problems.capacity)
