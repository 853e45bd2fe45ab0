"""Among the jobs of one namespace, the least work goes first. Run times are learnt, never told."""

import pytest

from scheduler.policy.strategy import Strategy
from tests.support.world import World


def without(switch):
    strategy = Strategy()
    setattr(strategy, switch, False)
    return strategy


def running(world, pods):
    return [pod for pod in pods if pod in world.pods and world.is_bound(pod)]


def make_room(world, pods):
    for pod in pods:
        world.end(pod)
    world.run(1)


@pytest.mark.parametrize(
    ("scarce", "first"), [({"slots": 40}, "few"), ({"memory": 4000, "slots": 1000}, "light")]
)
def test_the_job_that_needs_less_of_what_is_scarce_goes_first(scarce, first):
    world = World(nodes=(1_000_000,), **{"memory": 10_000} | scarce)
    residents = [world.create(node=0, memory=100) for _ in range(40)]
    jobs = {
        "few": [world.create(job=1, memory=200) for _ in range(60)],
        "light": [world.create(job=2, memory=40) for _ in range(120)],
    }
    make_room(world, residents[:20])
    held = {name: len(running(world, pods)) for name, pods in jobs.items()}
    assert held.pop(first) > 2 * sum(held.values())


@pytest.mark.parametrize(("strategy", "scouts"), [(Strategy(), 4), (without("sends_scouts"), 0)])
def test_a_few_pods_of_a_large_job_go_ahead_of_a_smaller_job_but_not_of_a_tiny_one(strategy, scouts):
    world = World(nodes=(1_000_000,), slots=20, strategy=strategy)
    residents = [world.create(node=0) for _ in range(20)]
    large = [world.create(job=1) for _ in range(500)]
    for _ in range(50):
        world.create(job=2)
    tiny = world.create()
    make_room(world, residents[:1])
    assert world.is_bound(tiny)
    for pod in residents[1:]:
        make_room(world, [pod])
    assert len(running(world, large)) == scouts


def test_a_large_job_whose_pods_prove_short_overtakes_a_smaller_one_until_its_next_stage():
    world = World(nodes=(1_000_000,), slots=40, max_passed_over_seconds=1000)
    residents = [world.create(node=0) for _ in range(40)]
    quick = [world.create(job=1) for _ in range(200)]
    slow = [world.create(job=2) for _ in range(100)]
    for pod in residents[:10]:
        make_room(world, [pod])
    for _ in range(10):
        make_room(world, running(world, quick))
    before = len(running(world, slow))
    make_room(world, residents[10:25])
    assert len(running(world, slow)) <= before + 1

    for pod in quick:
        if pod in world.pods:
            world.end(pod)
    later = [world.create(job=1) for _ in range(400)]
    make_room(world, residents[25:])
    assert len(running(world, later)) <= 4


@pytest.mark.parametrize(("pods", "starts"), [(20, True), (200, False)])
def test_only_a_small_job_joins_a_node_that_a_huge_one_saturates(pods, starts):
    world = World(nodes=(20_000,), slots=1000)
    residents = [world.create(node=0, job=1) for _ in range(20)]
    for _ in range(2000):
        world.create(job=1)
    world.deliver_all()
    world.policy.observe_use(residents, [1000] * 20, world.now)
    other = [world.create(job=2, request=100) for _ in range(pods)]
    world.run(3)
    assert bool(running(world, other)) == starts
