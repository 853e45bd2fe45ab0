from dataclasses import replace

import numpy as np
import pytest

from allocator.solvers import solve_batch
from scheduler.policy.facts import Kubelet, Outcome
from tests.support.world import World


def run_with_churn(world, seconds, life, each_second=lambda: None):
    """Our pods end `life` seconds after they are bound. Returns those that did."""
    started, ended = {}, []
    for _ in range(seconds):
        each_second()
        world.run(1, step=0.5)
        for pod in [pod for pod in world.pods if world.is_bound(pod) and world[pod].managed]:
            if world.now - started.setdefault(pod, world.now) >= life:
                ended.append(world[pod])
                world.end(pod)
    return ended


def test_a_low_priority_pod_does_not_switch_saturation_off_for_ordinary_ones():
    world = World()
    world.create(request=0, priority=-10, managed=False, node=0)
    residents = [world.create(node=0) for _ in range(4)]
    world.run(1)
    world.policy.observe_use(residents, [1000] * 4, world.now)
    ordinary, urgent = world.create(), world.create(priority=100)
    world.run(3)
    assert (world.is_bound(ordinary), world.is_bound(urgent)) == (False, True)


def test_unplaceable_pods_do_not_keep_their_siblings_waiting():
    world = World(nodes=(64_000,))
    world.unplaceable.update(world.create(job=1) for _ in range(45))
    world.run(20)
    sibling = world.create(job=1)
    world.run(10)
    assert world.is_bound(sibling)


def test_one_tenant_s_oversized_pods_do_not_hide_another_s_from_autoscalers():
    world = World(nodes=())
    for _ in range(20):
        world.create(request=10**6, namespace=1)
    world.run(1)
    ordinary = world.create()
    world.run(35, step=1)
    assert not world[ordinary].gated


def test_letting_a_preemptor_out_is_tried_again_after_a_failed_write():
    world = World()
    world.create(request=4000, alpha=1, node=0)
    urgent = world.create(priority=100)
    world.deliver_all()
    world.tick()
    world.reply(world.writes.pop(), Outcome.THROTTLED, 0)
    world.run(3)
    assert not world[urgent].gated


def test_the_most_urgent_pod_is_let_out_to_preempt_and_one_pod_of_a_job_at_a_time():
    world = World()
    world.create(request=4000, alpha=1, node=0, priority=-10)
    for _ in range(60):
        world.create()
    world.run(1)
    urgent = [world.create(job=1, priority=1000, created=world.now + n / 100) for n in range(5)]
    world.run(2)
    assert [world[pod].gated for pod in urgent] == [False, True, True, True, True]


def test_a_pod_that_room_did_not_help_may_preempt():
    world = World()
    world.unplaceable.add(pod := world.create(priority=10))
    for _ in range(10):
        world.run(1)
        assert not world.policy.may_preempt(pod)
    world.run(4)
    assert world.policy.may_preempt(pod)


def test_a_write_that_fails_earns_no_right_to_preempt():
    world = World()
    pod = world.create(priority=10, unvetted=True)
    for _ in range(5):
        world.now += 60
        world.deliver_all()
        world.tick()
        world.reply(world.writes.pop(), Outcome.THROTTLED, 0)
        world.tick()
        assert not world.policy.may_preempt(pod)


def test_the_room_of_a_preemptor_s_victims_goes_to_no_other_pod():
    world = World(memory=2)
    victims = [world.create(memory=1, node=0) for _ in range(2)]
    other, urgent = world.create(memory=1), world.create(memory=2, priority=10, nominated=0, gated=False)
    for victim in victims:
        world.end(victim)
        world.run(1)
    assert (world.is_bound(urgent), world.is_bound(other)) == (True, False)


def test_room_is_kept_while_kube_scheduler_provisions_a_volume():
    world = World()
    resident = world.create(request=4000, node=0)
    world.unplaceable.add(pod := world.create(gated=False))
    world.run(2)
    assert world.policy.filter(pod, np.array([0])).all()
    world.run(100, step=1)
    assert (world.policy.describe_pod(pod).stage, len(world.resizes(resident))) == ("released", 1)


def test_room_is_made_for_one_pod_at_a_time_where_a_device_may_be_the_last():
    world = World(nodes=(8000,))
    world.create(request=8000, node=0)
    pods = [world.create(request=2000, alpha=1, solitary=True, priority=10) for _ in range(3)]
    world.step()
    assert [world.policy.describe_pod(pod).node for pod in pods] == [0, -1, -1]
    assert not world.policy.may_preempt(pods[1])
    world.run(10)
    assert all(map(world.is_bound, pods))


def test_an_urgent_pod_is_let_out_though_its_sibling_and_older_pods_fit_nowhere():
    world = World(memory=1)
    world.create(memory=1, node=0)
    for _ in range(20):
        world.create(memory=1)
    world.create(job=1, priority=10, memory=5)
    world.run(40, step=1)
    urgent = world.create(job=1, priority=10, memory=1)
    world.run(35, step=1)
    assert not world[urgent].gated


def test_a_large_job_gets_the_last_of_a_node_s_room_at_once():
    world = World(memory=1000, small_job_seconds=0)
    world.create(memory=975, node=0)
    pods = [world.create(memory=10, job=1) for _ in range(20)]
    world.run(1)
    assert sum(map(world.is_bound, pods)) == 2


def test_express_room_goes_to_small_jobs_and_to_a_large_one_that_has_waited_too_long():
    world = World(memory=1000, small_job_seconds=0, express_room=0.03, max_passed_over_seconds=20)
    world.create(memory=975, node=0)
    large = [world.create(memory=10, job=1) for _ in range(20)]
    world.run(1)
    small = world.create(memory=10)
    world.run(15, step=1)
    assert world.is_bound(small)
    assert not any(map(world.is_bound, large))
    world.run(10, step=1)
    assert world.is_bound(large[0])


def test_no_quota_is_kept_for_a_pod_that_fits_no_node():
    world = World(nodes=(64_000,), max_passed_over_seconds=2)
    world.set_quota(0, 4000)
    world.create(node=0)
    world.create(request=4000, memory=5000)
    for _ in range(10):
        small = world.create()
        world.run(1)
        assert world.is_bound(small)
        world.end(small)


def test_tiny_cpu_requests_win_a_tenant_no_more_of_the_memory():
    world = World(nodes=(64_000,), memory=20)
    for namespace, request in enumerate((10, 1000)):
        for _ in range(100):
            world.create(request=request, memory=1, namespace=namespace, job=namespace)
    ended = [fact.namespace for fact in run_with_churn(world, 20, life=3)]
    assert 0.45 < sum(ended) / len(ended) < 0.55


def test_pods_without_requests_are_spread_over_the_nodes():
    world = World(nodes=(4000,) * 3)
    for _ in range(12):
        world.create(request=0)
    world.run(1)
    assert [len(world.residents(node)) for node in range(3)] == [4, 4, 4]


def test_a_large_pod_does_not_starve_behind_its_own_job_s_small_ones():
    world = World(memory=4, max_passed_over_seconds=10)
    world.create(job=1, memory=1, node=0)
    large = world.create(request=2000, job=1, memory=4)
    ended = run_with_churn(world, 25, life=2, each_second=lambda: world.create(job=1, memory=1))
    assert large in [fact.id for fact in ended]


@pytest.mark.parametrize(
    ("own", "operator_s", "starts"), [(5, 120, True), (None, 120, False), (120, 5, True)]
)
def test_the_shorter_of_a_namespace_s_bound_and_the_operator_s_counts(own, operator_s, starts):
    world = World(memory=4, max_passed_over_seconds=operator_s)
    world.policy.observe_namespace(1, max_passed_over_seconds=own)
    world.create(memory=1, node=0)
    large = world.create(memory=4, namespace=1)
    ended = run_with_churn(world, 20, life=2, each_second=lambda: world.create(memory=1))
    assert (large in [fact.id for fact in ended]) == starts


def test_someone_else_s_deferred_resize_is_not_taken_back():
    world = World(nodes=(1500,))
    service = world.create(alpha=1, node=0)
    world.update(service, request=2000, floor=2000, ceiling=2000, spec=2000, kubelet=Kubelet.DEFERRED)
    world.run(60, step=1)
    assert not world.resizes()


def test_room_is_not_kept_for_ever_for_another_scheduler_s_pod_that_never_takes_it():
    world = World()
    world.unplaceable.add(world.create(request=3000, managed=False))
    run_with_churn(world, 30, life=1, each_second=lambda: world.create(request=100, alpha=1))
    large = world.create(request=3000, alpha=1)
    ended = run_with_churn(world, 4, life=1, each_second=lambda: world.create(request=100, alpha=1))
    assert large in [fact.id for fact in ended]


def test_a_large_pod_does_not_starve_behind_small_ones_that_keep_its_quota_full():
    world = World(nodes=(64_000,), max_passed_over_seconds=5)
    world.set_quota(0, 4000)
    world.create(node=0)
    large = world.create(request=4000)
    ended = run_with_churn(world, 20, life=2, each_second=world.create)
    assert large in [fact.id for fact in ended]


def test_no_quota_is_kept_for_a_pod_that_services_keep_out_of_it():
    world = World(nodes=(64_000,), max_passed_over_seconds=2)
    world.set_quota(0, 4000)
    world.create(long_running=True, node=0)
    world.create(request=4000)
    for _ in range(10):
        small = world.create()
        world.run(1)
        assert world.is_bound(small)
        world.end(small)


def test_quota_is_kept_from_no_other_tenant_and_only_for_a_while():
    world = World(nodes=(64_000,), max_passed_over_seconds=5)
    world.set_quota(0, 4000)
    world.create(node=0)
    world.create(request=4000, job_weight=1e6)
    world.create()
    world.run(6)
    own, other = world.create(), world.create(namespace=1)
    world.run(1)
    assert (world.is_bound(own), world.is_bound(other)) == (False, True)
    world.run(4)
    assert world.is_bound(own)


def test_cpu_above_requests_is_taken_back_for_a_newcomer_while_another_scheduler_s_pod_waits():
    world = World()
    residents = [world.create(beta=2) for _ in range(5)]
    world.run(5)
    world.create(request=20, managed=False)  # it takes some of the headroom
    world.run(5)
    world.create(request=3900, managed=False)
    for pod in residents[2:]:
        world.end(pod)
    world.run(20)
    newcomer = world.create(request=600)
    assert world[newcomer].floor <= 4000 - world.committed(0) < 600
    world.run(5)
    assert world.is_bound(newcomer)


def test_a_node_is_solved_again_while_a_planned_pod_lacks_room():
    world = World()
    for _ in range(4):
        world.create(node=0)
    pod = world.create()
    world.deliver_all()
    batch = world.tick().batch
    in_vain = replace(solve_batch(batch.problems, "price"), shares=batch.start)
    world.batch = None
    world.policy.accept(batch, in_vain, world.now)
    world.run(20)
    assert world.is_bound(pod)


def test_a_replica_that_a_standby_saw_start_has_not_used_up_the_node_s_headroom():
    world = World()
    for _ in range(5):
        world.create(node=0, request=1000)
    world.run(5)
    world.restart()
    replica = world.create(request=200, managed=False, replica=True, unschedulable=True)
    world.deliver_all()
    world.update(replica, node=0, replica=False, unschedulable=False)
    world.create(request=500, managed=False)
    world.run(5)
    tiny = world.create(request=10, alpha=1)
    world.run(3)
    assert world.is_bound(tiny)
