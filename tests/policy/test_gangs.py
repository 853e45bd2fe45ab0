import itertools

import numpy as np
import pytest

from scheduler.policy.facts import NO_NODE
from tests.policy.test_nobody_is_starved import run_with_churn
from tests.support.world import World


def a_gang(world, pods, job=1, **fields):
    return [world.create(job=job, **{"min_pods": pods} | fields) for _ in range(pods)]


def bound(world, pods):
    return sum(map(world.is_bound, pods))


def reason(world, pod):
    return world.policy.describe_pod(pod).waits_because


def test_of_two_gangs_that_each_fit_half_one_starts_whole_when_the_other_half_comes_free():
    world = World(nodes=(4000, 4000), memory=2)
    blockers = [world.create(memory=1, node=node) for node in (0, 1)]
    pods = [world.create(job=job, min_pods=4, memory=1) for _ in range(4) for job in (1, 2)]
    world.run(5)
    assert all(world[pod].gated for pod in pods)
    for blocker in blockers:
        world.end(blocker)
    world.run(2)
    assert sorted([bound(world, pods[::2]), bound(world, pods[1::2])]) == [0, 4]


def test_a_gang_starts_at_its_floors_on_saturated_nodes_and_is_spread():
    world = World(nodes=(4000, 4000))
    residents = [world.create(request=4000, node=node) for node in (0, 1)]
    world.run(1)
    world.policy.observe_use(residents, [4000, 4000], world.now)
    gang = a_gang(world, 4, request=4000)
    world.run(4)
    assert sorted(world[pod].node for pod in gang) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("pods", "min_pods", "why"), [(2, 3, "short"), (5, 5, "too large"), (4, 4, "when there is room")]
)
def test_a_waiting_gang_binds_no_pod_shrinks_nobody_and_says_why(pods, min_pods, why):
    world = World(memory=4)
    world.create(request=4000, memory=1, node=0)
    gang = a_gang(world, pods, min_pods=min_pods, request=500, memory=1, gated=False)
    world.run(40, step=1)
    assert not world.history
    assert why in reason(world, gang[0])


@pytest.mark.parametrize(("pods", "min_pods"), [(4, 5), (5, 5)])
def test_a_gang_that_is_short_or_too_large_has_nothing_drained(pods, min_pods):
    world = World(memory=4, max_passed_over_seconds=2)
    world.create(memory=1, node=0)
    a_gang(world, pods, min_pods=min_pods, memory=1, job_weight=1e6)
    for _ in range(12):
        small = world.create(memory=1)
        world.run(1)
        assert world.is_bound(small)
        world.end(small)


@pytest.mark.parametrize("sizes", [(1, 1, 2, 2, 2), (3, 1, 2, 2), (4, 4, 1, 1, 1, 1, 1)])
def test_members_of_several_sizes_are_packed_tightly_where_spreading_them_fails(sizes):
    world = World(nodes=(4000, 4000), memory=4)
    size = min(len(sizes), 5)
    gang = [world.create(job=1, min_pods=size, memory=memory) for memory in sizes]
    world.run(3)
    assert bound(world, gang) == size


def a_gang_cut_from(rng, nodes):
    """Members that fill each node of 12 cores and 12 of memory exactly, in both."""
    for _ in range(nodes):
        pods = rng.integers(2, 4)
        cuts = ([0, *np.sort(rng.choice(np.arange(1, 12), pods - 1, replace=False)), 12] for _ in "cm")
        yield from zip(*(np.diff(cut).tolist() for cut in cuts), strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_gang_starts_that_fits_in_one_way_only(seed):
    world = World(nodes=(12000,) * 3, memory=12)
    sizes = list(a_gang_cut_from(np.random.default_rng(seed), 3))
    gang = [
        world.create(job=1, min_pods=len(sizes), request=1000 * cores, alpha=1, memory=memory)
        for cores, memory in sizes
    ]
    world.run(3)
    assert bound(world, gang) == len(gang)


@pytest.mark.parametrize(
    "on_each", [[(4, 1), (3, 1), (3, 1)], [(4, 1)] * 2 + [(1, 4)] * 2, [(3, 1)] * 2 + [(2, 1)] * 2]
)
def test_a_large_gang_starts_that_needs_a_mix_on_every_node(on_each):
    world = World(nodes=(10000,) * 30, memory=10)
    gang = [
        world.create(job=1, min_pods=30 * len(on_each), request=1000 * cores, alpha=1, memory=memory)
        for (cores, memory), _ in itertools.product(on_each, range(30))
    ]
    world.run(5)
    assert bound(world, gang) == len(gang)


@pytest.mark.parametrize(("workers", "nodes"), [(3, {2, 3}), (4, {NO_NODE})])
@pytest.mark.parametrize("head", [{"leads": 1}, {"leads": 1, "joins": 1, "allowance": 1}])
def test_members_that_must_share_a_zone_get_the_one_that_holds_them(head, workers, nodes):
    world = World(nodes=(4000,) * 4, memory=2)
    world.create(memory=1, node=0)
    world.policy.observe_allowance(1, np.array([[9] * 4, [9] * 4, [0, 0, 2, 2]]))
    member = {"job": 1, "min_pods": workers + 1, "memory": 1}
    gang = [world.create(**member, joins=1, allowance=1) for _ in range(workers)]
    gang.append(world.create(**member, **head))
    world.run(3)
    assert {world[pod].node for pod in gang} == nodes


@pytest.mark.parametrize("head", [{"leads": 1}, {"leads": 1, "joins": 1}])
def test_members_that_must_share_a_node_find_the_only_one_of_many_that_holds_them(head):
    world = World(nodes=(1000,) * 777 + (4000,) + (1000,) * 222)
    world.policy.observe_allowance(1, np.array([[9] * 1000, [9] * 1000, range(1000)]))
    member = {"job": 1, "min_pods": 4, "alpha": 1, "allowance": 1}
    gang = [world.create(**member, **head), *(world.create(**member, joins=1) for _ in range(3))]
    world.run(2)
    assert {world[pod].node for pod in gang} == {777}


def test_members_beyond_the_gang_s_size_start_as_room_allows():
    world = World(memory=5)
    gang = a_gang(world, 8, min_pods=3, memory=1)
    world.run(3)
    assert bound(world, gang) == 5


def test_a_pod_of_the_job_that_is_no_member_neither_waits_nor_counts():
    world = World()
    driver, gang = world.create(job=1), a_gang(world, 2, min_pods=3)
    world.run(3)
    assert (world.is_bound(driver), bound(world, gang)) == (True, 0)


@pytest.mark.parametrize("restarts", [False, True])
def test_running_and_succeeded_members_count_so_a_replacement_does_not_wait(restarts):
    world = World()
    gang = a_gang(world, 4)
    world.run(2)
    for pod in gang[:3]:
        world.end(pod, succeeds=pod != gang[0])
    if restarts:
        world.restart()
    replacement = world.create(job=1, min_pods=4)
    world.run(1)
    assert world.is_bound(replacement)


def test_members_that_are_being_deleted_do_not_count():
    world = World()
    a_gang(world, 2, node=0, deleting=True)
    first_of_the_next = world.create(job=1, min_pods=2)
    world.run(2)
    assert not world.is_bound(first_of_the_next)


def test_a_gang_with_a_refused_member_binds_none_and_gives_its_room_back_whole():
    world = World(memory=3)
    gang = a_gang(world, 3, memory=1)
    world.unplaceable.add(gang[1])
    world.run(1)
    other = world.create(memory=3)
    world.run(8)
    assert (bound(world, gang), world.is_bound(other)) == (0, True)
    world.unplaceable.clear()
    world.end(other)
    world.run(5)
    assert bound(world, gang) == 3


def test_the_share_of_a_held_member_leaves_the_floors_of_the_others():
    world = World(nodes=(2000,))
    world.create(request=800, alpha=0.5, node=0)
    gang = [world.create(job=1, min_pods=2, request=1200, alpha=alpha, gated=False) for alpha in (0.25, 1)]
    world.run(5)
    assert bound(world, gang) == 2


def test_a_spare_member_takes_the_place_of_a_refused_one():
    world = World(memory=3)
    gang = a_gang(world, 4, min_pods=3, memory=1)
    world.unplaceable.add(gang[0])
    world.run(8)
    assert bound(world, gang[1:]) == 3


def test_members_are_vetted_before_anyone_shrinks_and_one_that_can_run_nowhere_holds_all():
    world = World(max_released=4)
    world.create(request=4000, node=0)
    gang = a_gang(world, 6, unvetted=True)
    world.ruled_out.add(gang[-1])
    world.run(10)
    assert (bound(world, gang), world.resizes()) == (0, [])
    world.ruled_out.clear()
    world.run(5)
    assert bound(world, gang) == 6


def test_the_quota_must_hold_the_whole_gang_and_is_drained_for_it():
    world = World(nodes=(64_000,), max_passed_over_seconds=5)
    world.set_quota(0, 4000)
    world.create(node=0)
    gang = a_gang(world, 4)
    world.run(2)
    assert (bound(world, gang), "quota" in reason(world, gang[0])) == (0, True)
    ended = run_with_churn(world, 20, life=2, each_second=world.create)
    assert {fact.id for fact in ended} >= set(gang)


def test_small_pods_cannot_starve_a_gang_and_only_the_nodes_that_it_needs_are_drained():
    world = World(nodes=(4000,) * 4, memory=2, max_passed_over_seconds=5)
    for node in range(4):
        world.create(memory=1, node=node)
    gang, small = a_gang(world, 3, memory=2), []
    ended = run_with_churn(
        world, 20, life=2, each_second=lambda: small.extend(world.create(memory=1) for _ in range(3))
    )
    assert {fact.id for fact in ended} >= set(gang)
    binds = [write.pod for write in world.history if write.verb == "bind"]
    assert len(set(binds) & set(small)) > 30


def test_a_gang_gathers_its_room_on_many_nodes_and_sooner_than_a_lone_pod_would():
    world = World(nodes=(4000,) * 4, memory=4)
    for node, _ in itertools.product(range(4), range(3)):
        world.create(memory=1, node=node)  # so that no node ever empties
    small = [world.create(memory=1) for _ in range(4)]
    world.run(1)
    gang = a_gang(world, 4, memory=1)
    for _ in range(26):  # 10 s to reach the front, 10 of being passed over, and 4 to gather
        world.end(small.pop(0))
        small.append(world.create(memory=1))
        world.run(1)
        if bound(world, gang):
            break
    assert bound(world, gang) == 4


def test_members_that_have_room_get_no_drained_node_each():
    world = World(nodes=(4000,) * 6, memory=10, max_passed_over_seconds=4)
    for node in range(6):
        world.create(memory=3, node=node)
    gang = [world.create(job=1, min_pods=6, memory=memory) for memory in (8, 1, 1, 1, 1, 1)]
    for _ in range(10):
        small = world.create(request=100)
        world.run(1)
        assert world.is_bound(small)
    assert world.policy._ledger.t.nodes.view()["is_draining"].sum() == 2 and not bound(world, gang)


def test_a_drain_for_a_gang_ends_and_does_not_wait_twice_for_the_same_pod():
    world = World(nodes=(4000, 4000), memory=2, max_passed_over_seconds=4)
    world.create(memory=1, node=0)
    a_gang(world, 2, memory=2, job_weight=1e6)
    started = []
    for _ in range(40):
        small = world.create(memory=1)
        world.run(1, step=0.5)
        started.append(world.is_bound(small))
        world.end(small)
    assert 3 <= started.count(False) <= 5
    assert all(started[10:])


def test_a_gang_that_had_its_room_and_gave_it_back_waits_anew_for_a_drain():
    world = World(memory=2, max_passed_over_seconds=8)
    small = [world.create(memory=1) for _ in range(2)]
    world.run(1)
    world.unplaceable.update(a_gang(world, 3, min_pods=2, memory=1)[1:])
    is_held, running = [], []
    for _ in range(50):
        if world.is_bound(small[0]):
            world.end(small.pop(0))
            small.append(world.create(memory=1))
        world.run(1)
        is_held.append(bool(world.held))
        running.append(bound(world, small))
    gave_back = is_held.index(False, is_held.index(True))
    assert running[gave_back : gave_back + 8] == [2] * 8


def test_a_gang_that_a_leader_left_half_bound_goes_first():
    world = World(memory=4)
    a_gang(world, 2, min_pods=4, memory=1, node=0)
    others = [world.create(memory=1, namespace=1, job_weight=1e6) for _ in range(2)]
    rest = a_gang(world, 2, min_pods=4, memory=1, gated=False)
    world.restart()
    world.run(2)
    assert (bound(world, rest), bound(world, others)) == (2, 0)


@pytest.mark.parametrize(("free", "nodes"), [((2, 2), [0, 0, 1, 1]), ((4, 0), [0] * 4), ((2, 1), [-1] * 4)])
def test_members_with_devices_share_a_node_as_far_as_its_devices_go(free, nodes):
    world = World(nodes=(8000, 8000))
    world.policy.observe_allowance(1, np.array([free, (4, 4)]))
    gang = a_gang(world, 4, solitary=True, allowance=1)
    world.run(3)
    assert sorted(world[pod].node for pod in gang) == nodes


@pytest.mark.parametrize(
    ("priorities", "never", "preempts"),
    [((0, 0), False, True), ((0, 20), False, False), ((0, 0), True, False)],
)
def test_a_gang_preempts_only_if_all_of_it_then_fits(priorities, never, preempts):
    world = World(memory=3)
    victims = [world.create(memory=1, node=0, priority=priority) for priority in priorities]
    gang = a_gang(world, 3, memory=1, priority=10, never_preempts=never)
    world.run(2)
    assert any(map(world.policy.may_preempt, gang)) == preempts
    assert sum(not world[pod].gated for pod in gang) == 2 * preempts  # one has room, and one preempts
    if preempts:
        other = world.create(memory=1)
        for victim in victims:
            assert bound(world, gang) == 0
            world.end(victim)
            world.run(30, step=1)
        assert (bound(world, gang), world.is_bound(other)) == (3, False)


@pytest.mark.parametrize("nodes", [(1, 0), (0, 1)])
@pytest.mark.parametrize("members", [(0, 1), (2, 1), (1, 2)])
def test_the_room_that_a_member_has_preempted_for_goes_to_no_sibling(members, nodes):
    world = World(nodes=(4000, 4000), memory=2)
    victims = [[world.create(memory=1, node=node) for _ in range(2)] for node in (0, 1)]
    gang = a_gang(world, 3, memory=1, priority=10)
    world.run(1)
    nominated = {gang[member]: node for member, node in zip(members, nodes, strict=True)}
    for member, node in nominated.items():
        world.update(member, gated=False, nominated=node)
        world.end(victims[node][0])
    world.run(1)
    assert world.held == nominated


def test_a_gang_preempts_pods_that_were_bound_a_moment_before_it_came():
    world = World(memory=3, solve_interval_seconds=0)  # so that no other tick is due
    for priority in 0, 0, 20:
        world.create(memory=1, priority=priority)
    world.run(0.1, step=0.02)
    gang = a_gang(world, 2, memory=1, priority=10)
    world.run(1.2, step=0.02)
    assert any(map(world.policy.may_preempt, gang))


@pytest.mark.parametrize("first", [0, 1])
def test_a_member_whose_victim_is_slow_to_end_takes_no_siblings_room(first):
    world = World(nodes=(4000, 4000), memory=2)
    victims = [[world.create(memory=1, node=node) for _ in range(2)] for node in (0, 1)]
    gang = a_gang(world, 3, memory=1, priority=10)
    world.run(1)
    for node in 0, 1:
        world.update(gang[node], gated=False, nominated=node)
    world.end(victims[first][0])
    world.run(1)
    assert world.held == {gang[first]: first}


def test_each_gang_of_a_round_is_judged_by_the_pods_that_it_could_preempt_itself():
    world = World(memory=3)
    for priority in 0, 5, 5:
        world.create(memory=1, node=0, priority=priority)
    gangs = [
        a_gang(world, 2, job, memory=1, priority=priority, namespace=job)
        for job, priority in enumerate((3, 3, 10, 3), 1)
    ]
    world.run(2)
    assert [any(map(world.policy.may_preempt, gang)) for gang in gangs] == [False, False, True, False]


def test_a_gang_whose_preemption_comes_to_nothing_gives_its_room_back():
    world = World(memory=2)
    world.create(memory=1, node=0)
    gang = a_gang(world, 2, memory=1, priority=10)
    other = world.create(memory=1)
    world.run(130, step=0.5)
    assert (bound(world, gang), world.is_bound(other)) == (0, True)


def test_a_held_member_whose_room_another_scheduler_takes_does_not_bind_there():
    world = World(nodes=(4000, 4000), memory=1)
    gang = a_gang(world, 2, memory=1)
    world.unplaceable.add(gang[1])
    world.run(1)
    world.create(memory=1, managed=False, node=world.held[gang[0]])
    world.unplaceable.clear()
    world.run(5)
    assert bound(world, gang) == 0


def test_no_more_members_are_let_out_until_kube_scheduler_has_looked_at_the_last_batch():
    world = World(nodes=(64_000,), max_released=4)
    gang = a_gang(world, 10)
    for looked_at, let_out in ((0, 4), (3, 4), (4, 8)):
        for pod in gang[:looked_at]:
            world.run_scheduler(pod)
        world.deliver_all()
        world.tick()
        world.apply_all()
        assert sum(not world[pod].gated for pod in gang) == let_out


def test_a_huge_gang_is_let_out_in_turns_beside_another_tenant_s_pod_and_binds_as_one():
    world = World(nodes=(64_000,) * 4, max_released=8)
    gang = a_gang(world, 100, job_weight=1e9)
    world.run(0.5)
    other = world.create(namespace=1)
    world.step()
    assert (world.is_bound(other), bound(world, gang)) == (True, 0)
    assert sum(not world[pod].gated for pod in gang) <= 24
    world.run(4)
    assert NO_NODE not in {world[pod].node for pod in gang}
