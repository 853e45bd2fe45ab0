"""The generic methods, on a problem that has nothing to do with pods: choose 3 of 12 items."""

import itertools

import numpy as np
import pytest

from allocator.surco.derivatives import Blackbox, Smoothed, pass_through
from allocator.surco.layers import new_perceptron, perceptron
from allocator.surco.methods import Descent, Instance, Prior, hybrid, prior, zero
from allocator.surco.training import mean_loss, train_prior


def three_cheapest(costs):
    return (np.argsort(np.argsort(costs)) < 3).astype(float)


def an_instance(random):
    worth = random.uniform(0.1, 1, 12)

    def objective(chosen):
        return -np.log(worth @ chosen), -worth / (worth @ chosen)

    return Instance(three_cheapest, objective, worth[:, None].astype(np.float32))


def least_loss(instance):
    choices = (np.isin(np.arange(12), three) for three in itertools.combinations(range(12), 3))
    return min(instance.objective(choice)[0] for choice in choices)


@pytest.mark.parametrize("derivative", [Blackbox(3.0), Blackbox(3.0, central=True)])
def test_zero_descends_from_the_worst_choice_to_the_optimum(derivative):
    instance = an_instance(np.random.default_rng(0))
    result = zero(instance, instance.features[:, 0].astype(float), Descent(derivative, rate=0.1, steps=60))
    assert result.losses[0] > result.loss == pytest.approx(least_loss(instance))
    assert instance.objective(result.solution)[0] == min(result.losses)


@pytest.mark.parametrize("stop", [{"enough": 10.0}, {"deadline": 0.0}])
def test_a_descent_that_must_stop_at_once_still_gives_a_solution(stop):
    result = zero(
        an_instance(np.random.default_rng(0)), np.arange(12.0), Descent(pass_through, 0.1, 50, **stop)
    )
    assert len(result.losses) == 1
    assert result.solution.tolist() == [1] * 3 + [0] * 9


def test_the_smoothed_derivative_is_that_of_a_softmax():
    costs, gradient, direction = np.random.default_rng(0).normal(size=(3, 5, 4))

    def smooth_loss(costs):
        odds = np.exp(-costs / 0.7)
        return (gradient * odds / odds.sum(axis=1, keepdims=True)).sum()

    expected = (smooth_loss(costs + 1e-6 * direction) - smooth_loss(costs - 1e-6 * direction)) / 2e-6
    assert np.vdot(Smoothed(0.7)(None, costs, None, gradient), direction) == pytest.approx(expected)


def test_a_prior_learns_without_labels_and_hybrid_starts_from_it():
    random = np.random.default_rng(0)
    weights = new_perceptron("item", [1, 8, 1], random)
    weights["item.1.matrix"] = abs(weights["item.1.matrix"])  # prefers the worst items
    untrained = Prior(lambda weights, features: perceptron(weights, "item", features)[:, 0], weights)
    unseen = [an_instance(random) for _ in range(20)]
    best = np.mean([least_loss(instance) for instance in unseen])
    descent = Descent(Blackbox(3.0), rate=0.1, steps=5)
    trained = train_prior(
        untrained,
        lambda: [an_instance(random)],
        descent.derivative,
        steps=60,
        rate=0.05,
        held_out=lambda: [an_instance(np.random.default_rng(1))],
    )
    assert mean_loss(untrained, unseen) > best + 0.5
    assert mean_loss(trained, unseen) == pytest.approx(best, abs=0.01)
    one_pass = prior(unseen[0], trained, descent)
    assert one_pass.losses == hybrid(unseen[0], trained, descent).losses[:1]
