from unittest.mock import MagicMock

import pytest

from allocator.solvers.network import OnCpu, OnGpu
from scheduler.control.controller import Controller
from scheduler.policy import Policy, Settings, Strategy
from scheduler.policy.facts import Pod, as_facts


@pytest.mark.parametrize(("solver", "least", "most"), [(OnCpu, 1, 8192 + 32), (OnGpu, 32_000, 32_000)])
def test_a_tick_gathers_as_large_a_batch_as_the_processor_likes(solver, least, most):
    policy = Policy(Settings(), Strategy())
    for node in range(1000):
        policy.observe_node(node, 20_000, 1000, 110)
    policy.observe_pods(
        as_facts(Pod(pod, 1, 1000, 250, 1000, 600, 600, 600, node=pod // 32) for pod in range(32_000)), 0
    )
    controller = MagicMock(**{"cluster.policy": policy, "cluster.clock.now.return_value": 1.0})
    controller._solving.solver = solver
    Controller._tick(controller)
    assert least <= len(controller._solve.call_args.args[0].problems.request) <= most
