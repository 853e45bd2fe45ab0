import numpy as np
import pytest

from allocator.errors import UserError
from scheduler.policy.facts import NO_NODE, Outcome, Reservation
from scheduler.policy.strategy import Strategy, load_strategy
from tests.support.world import World


def bound(world, pods):
    return [pod for pod in pods if pod in world.pods and world.is_bound(pod)]


def test_a_one_pod_job_goes_ahead_of_a_huge_one_and_no_room_idles():
    world = World(nodes=(4000, 4000))
    huge = [world.create(job=1) for _ in range(300)]
    world.run(3)
    assert len(bound(world, huge)) == 32
    small = world.create()
    world.end(bound(world, huge)[0])
    world.run(1)
    assert world.is_bound(small)


def test_like_jobs_share_the_room_by_weight():
    world = World(nodes=(100_000,), slots=20)
    jobs = [
        [world.create(job=job, job_weight=weight) for _ in range(50)] for job, weight in enumerate((1, 3))
    ]
    world.run(1)
    assert [len(bound(world, pods)) for pods in jobs] == [5, 15]


def test_priority_goes_before_fairness():
    world = World(slots=1)
    world.create()
    urgent = [world.create(job=1, priority=10) for _ in range(5)]
    world.run(1)
    assert len(bound(world, urgent)) == 1


def test_namespaces_share_by_weight_however_they_split_or_weigh_their_jobs():
    world = World(nodes=(100_000,), slots=20)
    world.policy.observe_namespace(1, 3.0)
    split = [world.create(namespace=0, job_weight=100.0) for _ in range(30)]
    whole = [world.create(namespace=1, job=1) for _ in range(30)]
    world.run(1)
    assert (len(bound(world, split)), len(bound(world, whole))) == (5, 15)


def test_a_large_pod_is_not_passed_over_for_ever_by_a_stream_of_small_ones():
    world = World(nodes=(4000,), memory=4, max_passed_over_seconds=10)
    stream = [world.create(memory=1) for _ in range(4)]
    world.run(1)
    large = world.create(memory=4)
    while not world.is_bound(large) and world.now < 100:
        stream.append(world.create(memory=1))
        world.end(bound(world, stream)[0])
        world.run(1)
    assert world.is_bound(large)
    assert 20 < world.now < 30  # one period to reach the front, one more there, then the drain


def test_a_large_job_is_not_passed_over_for_ever_by_smaller_jobs():
    world = World(slots=1, max_passed_over_seconds=10)
    large = [world.create(job=1) for _ in range(50)]
    while not bound(world, large) and world.now < 100:
        for pod in bound(world, list(world.pods)):
            world.end(pod)
        world.create(request=100)
        world.run(1)
    assert world.now <= 12


def test_the_pods_that_fit_are_found_among_hundreds_of_incomparable_shapes():
    world = World(nodes=(1000, 3000, 5000))
    for node, memory in enumerate((500, 700, 900)):
        world.create(request=0, memory=memory, node=node)
    free = (1000, 500), (3000, 300), (5000, 100)
    too_large = [world.create(request=3001 + n, alpha=1, memory=400 - n) for n in range(299)]
    exact = [world.create(request=cpu, alpha=1, memory=memory) for cpu, memory in free]
    too_large += [world.create(request=1001 + n, alpha=1, memory=600 - n) for n in range(299)]
    world.run(0.5)
    assert [world[pod].node for pod in exact] == [0, 1, 2]
    assert all(" is short: no node" in world.policy.describe_pod(pod).waits_because for pod in too_large)


def test_nothing_is_due_while_pods_wait_and_measurements_only_repeat():
    world = World(memory=5, max_passed_over_seconds=5)
    running = [world.create(memory=1, node=0) for _ in range(4)]
    world.create(memory=2, job_weight=1e6)
    running.append(world.create(memory=1))
    for _ in range(4):
        world.policy.observe_use(running, [500] * 5, world.now)
        world.run(15, step=1)
    world.policy.observe_use(running, [500] * 5, world.now)
    for plan in world.tick(), world.tick():
        assert (plan.batch, plan.wake) == (None, np.inf)


def test_no_node_is_drained_for_a_pod_that_services_keep_out():
    world = World(memory=4, max_passed_over_seconds=5)
    world.create(memory=2, long_running=True, node=0)
    world.create(memory=3)
    for _ in range(20):
        small = world.create(memory=1)
        world.run(1)
        assert world.is_bound(small)
        world.end(small)


def test_pods_that_kube_scheduler_cannot_place_block_nobody():
    world = World()
    world.unplaceable.update(world.create(job=1, request=200) for _ in range(200))
    world.run(5)
    others = [world.create(request=3000, alpha=1)]
    world.run(1)
    assert bound(world, others) == others


def test_a_pod_that_was_unplaceable_runs_once_it_can():
    world = World()
    world.unplaceable.add(pod := world.create())
    world.run(60)
    world.unplaceable.clear()
    world.run(1)
    assert world.is_bound(pod)


def test_room_is_made_on_the_node_that_the_placement_allows():
    world = World(nodes=(4000, 4000))
    world.policy.observe_node_set(1, np.array([False, True]))
    resident = world.create(request=4000, node=1)
    world.capacity[0] = 0  # so that kube-scheduler does not offer it either
    picky = world.create(node_set=1)
    world.run(3)
    assert world[picky].node == 1
    assert world[resident].actual < 4000


def test_two_pods_never_get_the_same_room_while_the_watch_is_late():
    world = World(nodes=(1000,))
    first, second = (world.create(request=600, alpha=1, gated=False) for _ in range(2))
    world.deliver_all()
    assert world.policy.reserve(first, 0, 0) == Reservation.GRANTED
    world.policy.bound(first, Outcome.DONE, 0)
    world.policy.tick(500)
    assert world.policy.reserve(second, 0, 500) == Reservation.DENIED


def test_the_same_bind_twice_is_counted_once():
    world = World()
    pod = world.create(gated=False)
    world.deliver_all()
    assert [world.policy.reserve(pod, 0, 0) for _ in range(2)] == [Reservation.GRANTED] * 2
    world.policy.bound(pod, Outcome.REFUSED, 0)
    assert world.policy.describe_pod(pod).stage == "binding"
    assert world.policy.describe_nodes().committed.tolist() == [1000]


def test_a_reservation_that_came_to_nothing_expires():
    world = World(nodes=(1000,))
    world.unplaceable.add(lost := world.create(alpha=1, gated=False))
    world.deliver_all()
    world.policy.reserve(lost, 0, 0)
    world.policy.bound(lost, Outcome.UNKNOWN, 0)
    other = world.create(alpha=1)
    world.run(60, step=1)
    assert not world.is_bound(other)
    world.run(40, step=1)
    assert world.is_bound(other)


def test_shrinking_does_not_get_round_a_quota():
    world = World()
    world.set_quota(0, 6000)
    pods = [world.create(beta=2) for _ in range(10)]
    world.run(3)
    assert len(bound(world, pods)) == 6
    assert "quota" in world.policy.describe_pod(pods[-1]).waits_because


def test_some_waiting_pods_are_shown_to_autoscalers_at_their_full_request_and_use_a_new_node():
    world = World(max_exposed=3, expose_after_seconds=10)
    pods = [world.create(job=1, alpha=0.5) for _ in range(16)]
    world.run(15)
    visible = [world[pod] for pod in pods if world[pod].unschedulable]
    assert [(fact.spec, fact.node) for fact in visible] == [(1000, NO_NODE)] * 3
    world.capacity.append(8000)
    world.policy.observe_node(1, 8000, 1000, 110)
    world.run(3)
    assert bound(world, pods) == pods


@pytest.mark.parametrize(("alpha", "preempts"), [(0.25, False), (1, True)])
def test_a_high_priority_pod_preempts_only_where_shrinking_cannot_help(alpha, preempts):
    world = World()
    world.create(request=4000, alpha=alpha, node=0)
    urgent = world.create(priority=10)
    world.step()
    assert world.policy.may_preempt(urgent) == preempts
    world.run(2)
    assert not world[urgent].gated
    assert world.is_bound(urgent) != preempts


def test_a_saturated_node_takes_no_more_pods_until_its_use_falls():
    world = World()
    residents = [world.create(node=0) for _ in range(4)]
    world.run(600, step=20)
    world.policy.observe_use(residents, [990] * 4, world.now)
    newcomer = world.create(request=200)
    world.run(5)
    assert not world.is_bound(newcomer)
    world.policy.observe_use(residents, [500] * 4, world.now)
    world.run(3)
    assert world.is_bound(newcomer)


def test_a_huge_job_cannot_keep_a_small_one_out_by_saturating_the_nodes():
    world = World()
    residents = [world.create(node=0, job=1) for _ in range(4)]
    rest = [world.create(job=1) for _ in range(200)]
    world.deliver_all()
    world.policy.observe_use(residents, [1000] * 4, world.now)
    small = world.create()
    world.run(2)
    assert bound(world, [*rest, small]) == [small]


def test_slivers_of_a_saturated_node_do_not_go_to_lighter_pods_that_are_behind():
    world = World()
    residents = [world.create(request=200, node=0, job=1) for _ in range(20)]
    for _ in range(10):
        world.create(request=200, job=1)
    world.deliver_all()
    world.policy.observe_use(residents, [200] * 20, world.now)
    ahead = [world.create(request=1000, job=2, job_weight=1e6) for _ in range(17)]
    for pod in residents[:2]:
        world.end(pod)
    world.run(3)
    assert bound(world, ahead)


def test_a_pod_planned_for_a_node_that_is_cordoned_goes_elsewhere():
    world = World(nodes=(4000, 4000))
    for node in (0, 1):
        world.create(request=4000, node=node)
    world.policy.observe_node_set(1, np.ones(2, bool))
    pod = world.create(node_set=1)
    world.step()
    first = world.policy.describe_pod(pod).node
    world.policy.observe_node_set(1, np.arange(2) != first)
    world.run(3)
    assert world[pod].node == 1 - first


def test_advice_is_taken_where_it_fits_and_ignored_where_it_does_not():
    world = World(nodes=(4000, 4000, 100))
    pods = [world.create() for _ in range(3)]
    world.deliver_all()
    assert world.policy.placement_problem(10).waiting.id.tolist() == pods
    world.policy.advise(pods, [1, 1, 2], 0)
    world.run(1)
    assert [world[pod].node for pod in pods] == [1, 1, 0]


def test_pods_that_can_run_nowhere_delay_nobody():
    world = World(memory=1)
    world.ruled_out.update(world.create(memory=1, unvetted=True) for _ in range(30))
    ordinary = world.create(memory=1)
    world.run(0.5)
    assert world.is_bound(ordinary)


def test_a_large_job_is_vetted_only_as_its_turn_comes():
    world = World(slots=4, max_exposed=0)
    pods = [world.create(job=1, unvetted=True) for _ in range(200)]
    world.run(5)
    assert len(bound(world, pods)) == 4
    assert sum(not world[pod].gated for pod in pods) <= 8


def test_the_wait_before_autoscalers_see_a_pod_counts_from_when_another_gate_lets_it_go():
    world = World(nodes=())
    pod = world.create(gated_elsewhere=True)
    world.run(100, step=5)
    world.update(pod, gated_elsewhere=False)
    world.run(25, step=1)
    assert world[pod].gated
    world.run(10, step=1)
    assert not world[pod].gated


def test_a_quota_holds_back_only_the_pods_that_wait_for_it_and_only_for_those_that_it_counts():
    world = World(nodes=(64_000,))
    world.set_quota(0, 2000)
    world.create(request=2000, node=0, counts_in_quota=False)
    within = world.create(request=2000)
    world.run(1)
    older, newer = world.create(waits_for_quota=False), world.create()
    world.run(1)
    assert bound(world, [within, older, newer]) == [within, older]


@pytest.mark.parametrize("foreign_pods", [0, 20])
def test_room_is_made_for_our_own_replica_ahead_of_the_queue(foreign_pods):
    world = World()
    for _ in range(8):
        world.create(node=0, request=500)
    world.create()
    world.run(5)
    world.unplaceable.update([world.create(request=100, managed=False) for _ in range(foreign_pods)][1:])
    world.run(5)
    for _ in range(50):
        world.create()
    replica = world.create(request=2000, managed=False, replica=True)
    world.run(3)
    assert world.is_bound(replica)
    assert replica not in [write.pod for write in world.history]


def test_a_node_is_drained_for_our_own_replica_at_once():
    world = World(memory=4)
    running = [world.create(node=0, memory=1) for _ in range(4)]
    replica = world.create(memory=2, managed=False, replica=True)
    others = [world.create(memory=1) for _ in range(4)]
    world.run(1)
    world.end(running[0])
    world.run(1)
    assert not bound(world, others)
    assert not world.policy.filter(others[0], np.array([0])).any()
    world.end(running[1])
    world.run(1)
    assert world.is_bound(replica)


def test_a_pod_that_kube_scheduler_would_preempt_for_is_not_kept_out_by_saturation():
    world = World()
    residents = [world.create(node=0, priority=-10) for _ in range(4)]
    world.run(1)
    world.policy.observe_use(residents, [1000] * 4, world.now)
    pod = world.create()
    world.run(2)
    assert not world.is_bound(pod)
    world.policy.outrank(pod)
    world.run(2)
    assert world.is_bound(pod)


@pytest.mark.parametrize("name", ["Mine", "missing.py:Mine", "json:JSONDecoder"])
def test_a_strategy_that_cannot_be_loaded_is_named(name):
    with pytest.raises(UserError, match=name.partition(":")[0]):
        load_strategy(name)


def test_a_queue_that_cannot_move_is_not_ranked_again_until_there_is_news():
    rounds = []

    class Counting(Strategy):
        def order(self, waiting):
            rounds.append(len(waiting.pods))
            return super().order(waiting)

    world = World(slots=1, strategy=Counting())
    first, second = world.create(), world.create()
    world.run(2)
    rounds.clear()
    for _ in range(5):
        world.now += 0.1
        world.tick()
    assert not rounds
    world.end(first)
    world.run(1)
    assert rounds and world.is_bound(second)
