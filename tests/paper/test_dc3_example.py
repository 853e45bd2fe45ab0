import numpy as np
import pytest

from allocator.paper.iteration import after
from examples import dc3

both_objectives = pytest.mark.parametrize("convex", [True, False])


def test_the_problems_are_those_of_dc3():
    assert (dc3.q[0], dc3.h[0], len(dc3.TEST)) == pytest.approx((0.2946650027, 5.7494520286, 833))


def test_any_point_meets_the_equalities_and_is_feasible_once_repaired():
    batch, z = dc3.Batch(dc3.TEST[:50], convex=True), np.random.default_rng(0).normal(size=(50, 50))
    assert batch.measure(z)[1].min() > 1
    assert batch.measure(batch.repair(z, batch.slack))[1].max() < 1e-10


@both_objectives
def test_the_reference_solver_finds_the_known_optima(test_data, convex):
    known = np.load(test_data / "reference/dc3_test_optima.npz")[
        f"{'qp' if convex else 'nonconvex'}_eq50_ineq50"
    ]
    batch = dc3.Batch(dc3.TEST[:2], convex)
    assert batch.measure(batch.slsqp())[0] == pytest.approx(known[:2], abs=1e-4)


@pytest.mark.slow
@both_objectives
def test_the_trained_network_comes_within_three_thousandths_of_the_optimum(convex):
    batch = dc3.Batch(dc3.TEST[:50], convex)
    z = after(dc3.trained_network(convex).iterate(batch.program()), 1000).x.numpy()
    objective, violation = batch.measure(batch.repair(z, batch.slack))
    assert objective.mean() == pytest.approx(batch.measure(batch.slsqp())[0].mean(), rel=0.003)
    assert violation.max() < 1e-4
