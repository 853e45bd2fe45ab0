import numpy as np
import pytest

from allocator.curves import CurveTable
from allocator.surco.placement.placing import METHODS
from scheduler.control import planning
from scheduler.policy import Settings
from scheduler.policy.admission.advice import PlacementProblem, Pods
from scheduler.policy.facts import NO_NODE
from trace_replay import scenario
from trace_replay.simulator import simulate


def some_pods(requests, alpha=0.25, weights=1.0):
    request, ones = np.array(requests, np.int64), np.ones(len(requests))
    floor, memory = (alpha * request).astype(np.int64), np.full(len(request), 100)
    ids = 100 + np.arange(len(request))
    return Pods(ids, request, floor, request, ones * weights, np.zeros_like(ids), 0.05 * ones, memory)


def a_problem(waiting, cpu, residents=None, on=(), slots=110):
    return PlacementProblem(
        waiting,
        np.ones((len(waiting.id), len(cpu)), bool),
        7 + np.arange(len(cpu)),
        np.array(cpu),
        np.full(len(cpu), 10_000),
        np.full(len(cpu), slots),
        residents or some_pods([]),
        np.array(on, np.int64),
        CurveTable(),
    )


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_plan_finds_the_packing_in_which_every_pod_has_its_request(method):
    advice = planning.plan(a_problem(some_pods([2000, 2000, 3000]), [3000, 4000]), method, timed=False)
    assert dict(zip(advice.pods, advice.nodes, strict=True)) == {100: 8, 101: 8, 102: 7}


@pytest.mark.parametrize("method", METHODS)
def test_no_pod_is_advised_to_a_node_that_fixed_load_overfills(method):
    problem = a_problem(some_pods([1000, 1000]), [4000, 1000], some_pods([5000], alpha=1, weights=0), on=[0])
    assert planning.plan(problem, method).nodes.tolist() == [8, 8]


def test_a_heavier_pod_further_down_the_queue_does_not_take_the_room():
    problem = a_problem(some_pods([1000] * 3, weights=np.array([1, 1, 100])), [4000, 4000], slots=1)
    assert sorted(planning.plan(problem, "hybrid").nodes[:2]) == [7, 8]
    assert planning.plan(problem, "hybrid").nodes[2] == NO_NODE


def test_a_planner_steers_a_replay_repeatably_and_every_pod_still_runs():
    small = scenario.build(max_pods=200, load=1.4)
    plain, planned, again = (
        simulate(small, settings=Settings(planner=name)) for name in ("none", "zero", "zero")
    )
    assert np.isfinite(planned.ended).all()
    assert planned.capacity_violations == planned.pods_failed == 0
    assert np.array_equal(planned.ended, again.ended)
    assert not np.array_equal(planned.ended, plain.ended)
