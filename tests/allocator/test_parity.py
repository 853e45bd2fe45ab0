import numpy as np
import pytest

from allocator.clstm import model
from allocator.solvers.network import OnCpu
from tests.support import parity
from tests.support.problems import every_kind


@pytest.mark.parametrize("start", parity.STARTS)
@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_the_cpu_takes_the_steps_of_the_definition(iterations, start):
    parity.assert_same_steps(OnCpu, every_kind(15), start, iterations)


@pytest.mark.parametrize("start", parity.STARTS)
@pytest.mark.parametrize(("backstop", "most"), [(False, 0.01), (True, 1e-3)])
def test_no_node_loses_utility_on_the_cpu(backstop, most, start):
    parity.assert_no_node_loses(OnCpu, every_kind(15), start, backstop, most)


def test_the_comparison_notices_one_weight_that_is_a_little_out():
    def altered(shipped, *options):
        bias = shipped.tensors["job_head.bias"] + np.float32(0.02) * (np.arange(7) == 2)
        return OnCpu(model.Model(shipped.tensors | {"job_head.bias": bias}), *options)

    with pytest.raises(AssertionError):
        parity.assert_same_steps(altered, every_kind(15), "cold", 1)
