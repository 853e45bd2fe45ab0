"""Each of these skips without a GPU."""

import numpy as np
import pytest

from allocator import scoring, solvers
from allocator.clstm import model
from allocator.generating import generate
from allocator.problems import Problems, Status
from tests.support import parity
from tests.support.problems import every_kind

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("start", parity.STARTS)
@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_the_card_takes_the_steps_of_the_definition(card, iterations, start):
    large = generate("node-mixed", 4, np.array([1, 32, 33, 500]), 3)
    parity.assert_same_steps(card, Problems.join([every_kind(15), large]), start, iterations)


@pytest.mark.parametrize("start", parity.STARTS)
@pytest.mark.parametrize(("backstop", "most"), [(False, 0.01), (True, 1e-3)])
def test_no_node_loses_utility_on_the_card(card, backstop, most, start):
    parity.assert_no_node_loses(card, every_kind(15), start, backstop, most)


def test_no_answer_to_a_hostile_problem_is_infeasible_or_differs_between_runs(card):
    sizes = np.minimum(1 + 3 * np.random.default_rng(0).pareto(1.3, 100_000), 512).astype(int)
    problems, solver = generate("wild", len(sizes), sizes, 5), card(model.default())
    found = solver.solve(problems)
    assert (found.status == Status.OK).all()
    assert not scoring.infeasible(problems, found.shares).any()
    assert np.array_equal(solver.solve(problems).shares, found.shares)  # a race would show here


def test_the_card_passes_the_check_at_start_and_is_used(card):
    solver = solvers.build(device="cuda")
    found = solver.solve(generate("cluster", 5000, 32, 0))
    assert (solver.gpu_fault, found.statistics.device) == (None, "cuda")
