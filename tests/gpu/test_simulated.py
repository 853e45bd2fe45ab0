"""The GPU's kernel on the CUDA simulator, where a job's iteration takes milliseconds: so few nodes."""

from dataclasses import replace

import numpy as np
import pytest

from allocator.clstm import model
from allocator.generating import generate
from allocator.problems import Problems, Status
from allocator.solvers import solve_batch
from tests.support import parity
from tests.support.problems import with_measured_curves

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def nodes(name, *sizes):
    return generate(name, len(sizes), np.array(sizes), 3)


def test_nodes_around_a_warps_size_and_far_above_it(simulator):
    problems = Problems.join([nodes("node-mixed", 1, 32, 33), nodes("cluster", 500)])
    parity.assert_same_steps(simulator, problems, "cold", 1)


@pytest.mark.parametrize("start", parity.STARTS)
def test_every_curve_in_a_ragged_batch_smaller_than_the_buffers(simulator, start):
    problems = Problems.join([nodes("node-mixed", 7), nodes("cluster", 14), with_measured_curves(1, 5, 3)])
    assert set(problems.curve) == set(range(5))
    parity.assert_same_steps(simulator, problems, start, 2)


def test_probes_turn_the_same_jobs(simulator):
    drawn = nodes("node-sigmoid", *[35] * 20)
    alone = (drawn.span(b, b + 1) for b in range(20))
    problems = next(node for node in alone if solve_batch(node, "clstm-raw").statistics.iterations == 16)
    parity.assert_same_steps(simulator, problems, "cold", 5)


def test_no_hostile_node_loses_utility(simulator):
    parity.assert_no_node_loses(simulator, nodes("wild", 1, 2, 3, 4, 5, 6), "cold", backstop=True, most=1e-3)


def test_nodes_that_leave_no_choice(simulator):
    each = np.ones(7)
    problems = Problems([0.1, 5, 0.3, 2], [0, 2, 2, 5, 7], each, 0.1 * each, each, each, each, 0 * each)
    found, expected = simulator(model.default()).solve(problems), solve_batch(problems, device="cpu")
    assert found.status.tolist() == [Status.INFEASIBLE, *[Status.OK] * 3]
    for name in ("shares", "utility", "bound", "price"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name))


def test_a_bound_holds_in_whatever_order_the_utilities_are_summed(simulator):
    drawn = nodes("node-mixed", *[20] * 8)
    problems = replace(drawn, capacity=drawn.total(drawn.ceiling) + 1)
    assert (simulator(model.default()).solve(problems).bound >= solve_batch(problems, "exact").utility).all()
