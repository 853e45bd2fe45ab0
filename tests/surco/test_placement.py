import itertools
import math

import numpy as np
import pytest

from allocator.generating import generate
from allocator.surco.methods import Descent, Instance, zero
from allocator.surco.placement import network, placing, reference, training
from allocator.surco.placement.generating import SETTINGS, draw_problem, synthetic_sizes
from allocator.surco.placement.problem import UNPLACED
from allocator.surco.placement.searching import Limit, descend, greedy
from allocator.surco.placement.surrogate import Surrogate


def a_problem(seed, pods, nodes, curves="node-mixed", limited=True):
    random = np.random.default_rng(seed)
    problem = draw_problem(SETTINGS[seed % 3], pods, nodes, synthetic_sizes(random), random, curves)
    if limited:
        problem.allowed = random.random((pods, nodes)) < 0.8
        problem.free_slots = random.integers(0, 6, nodes)
    return problem


def keeps_limits(problem, chosen):
    held = chosen[:, None] == np.arange(len(problem.nodes))
    return bool(
        (problem.pods["floor"] @ held <= problem.free_cpu * (1 + 1e-12)).all()
        and (problem.pod_memory @ held <= problem.free_memory * (1 + 1e-12)).all()
        and (held.sum(axis=0) <= problem.free_slots).all()
        and problem.allowed[held].all()
    )


def value(problem, chosen):
    return problem.divide(chosen)[0] if keeps_limits(problem, chosen) else -math.inf


@pytest.mark.parametrize("method", placing.METHODS)
def test_every_limit_is_kept_for_any_number_of_pods_and_nodes(method):
    for seed, (pods, nodes) in enumerate(itertools.product([1, 2, 9, 60], [1, 2, 15])):
        problem = a_problem(seed, pods, nodes)
        assert keeps_limits(problem, placing.place(problem, method, work=2e5))


@pytest.mark.parametrize("method", placing.METHODS)
@pytest.mark.filterwarnings("error")
def test_hostile_sizes_weights_and_shapes_give_feasible_finite_answers(method):
    for seed in range(15):
        problem = a_problem(seed, 12, 3)
        problem.pods = generate("wild", 1, 12, seed).jobs()
        assert math.isfinite(value(problem, placing.place(problem, method, work=1e5)))


def test_enumeration_agrees_with_trying_every_placement():
    for seed in range(3):
        problem = a_problem(seed, 4, 2)
        every = itertools.product([UNPLACED, 0, 1], repeat=4)
        best = max(value(problem, np.array(chosen)) for chosen in every)
        assert reference.optimum(problem) == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("method", placing.METHODS[1:])
def test_small_placements_come_close_to_the_optimum(method):
    problems = [a_problem(seed, 7, 3) for seed in range(12)]
    ratios = [value(one, placing.place(one, method)) / reference.optimum(one) for one in problems]
    assert np.mean(ratios) > 0.995
    assert max(ratios) < 1 + 1e-5


def test_pruning_misses_no_move_and_no_swap():
    for seed in range(3):
        problem = a_problem(seed, 12, 4, "node-concave")
        board = greedy(problem)
        descend(board, Limit(math.inf))
        chosen = board.chosen
        neighbours = [
            np.where(np.arange(12) == pod, node, chosen) for pod in range(12) for node in range(-1, 4)
        ]
        for pair in map(list, itertools.combinations(range(12), 2)):
            neighbours.append(chosen.copy())
            neighbours[-1][pair] = chosen[pair[::-1]]
        assert max(value(problem, other) for other in neighbours) == pytest.approx(value(problem, chosen))


@pytest.mark.parametrize("method", ["zero", "prior", "hybrid"])
def test_surco_beats_greedy_even_without_search(method):
    problems = [a_problem(seed, 100, 25, limited=False) for seed in range(6)]
    ours = sum(value(one, placing.place(one, method, polish=False)) for one in problems)
    assert ours > sum(value(one, placing.place(one, "greedy")) for one in problems)


def test_counted_work_gives_the_same_answer_every_time():
    problem = a_problem(2, 40, 10)
    assert (placing.place(problem, "hybrid") == placing.place(problem, "hybrid")).all()


def test_no_time_at_all_still_gives_a_placement():
    problem = a_problem(0, 20, 5, limited=False)
    for method in placing.METHODS:
        assert (placing.place(problem, method, seconds=0) != UNPLACED).any()


def test_the_fast_linear_solver_comes_close_to_highs_and_never_beats_it():
    ratios = []
    for seed in range(6):
        surrogate = Surrogate(a_problem(seed, 8, 3))
        costs = surrogate.first_costs()
        costs += np.random.default_rng(seed).normal(0, 0.2, costs.shape)
        exact, fast = reference.solve_with_highs(surrogate, costs), surrogate.solve(costs)
        assert keeps_limits(surrogate.problem, surrogate.chosen(exact))
        ratios.append(np.vdot(costs, fast) / np.vdot(costs, exact))
    assert max(ratios) < 1 + 1e-5
    assert np.mean(ratios) > 0.95


def test_zero_also_runs_over_highs():
    problem = a_problem(2, 6, 2, limited=False)
    surrogate = Surrogate(problem)
    instance = Instance(lambda costs: reference.solve_with_highs(surrogate, costs), surrogate.objective)
    result = zero(instance, surrogate.first_costs(), Descent(placing.DERIVATIVE, rate=0.05, steps=2))
    assert value(problem, surrogate.chosen(result.solution)) > 0.95 * reference.optimum(problem)


def test_a_newly_trained_prior_loads_and_places(tmp_path):
    training.train(tmp_path / "prior.safetensors", steps=3, seed=0)
    trained = network.load(tmp_path / "prior.safetensors")
    assert trained.weights["row.1.matrix"].any()  # it starts at zero
    problem = a_problem(0, 10, 3)
    assert keeps_limits(problem, placing.place(problem, "prior", trained=trained))
