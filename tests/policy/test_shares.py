import pytest

from scheduler.policy.facts import Kubelet, Outcome
from tests.support.world import World


@pytest.fixture
def full():
    world = World()
    for _ in range(4):
        world.create(node=0)
    world.run(1)
    return world


def shares(world):
    return [fact.actual for fact in world.residents(0)]


def test_residents_shrink_for_a_newcomer_and_get_their_requests_back(full):
    newcomer = full.create()
    full.run(3)
    assert full.is_bound(newcomer)
    assert shares(full) == pytest.approx([4000 * (1 - full.settings.headroom) / 5] * 5, abs=2)
    full.end(newcomer)
    full.run(3)
    assert shares(full) == [1000] * 4


def test_floors_may_fill_a_node_that_another_scheduler_has_used():
    world = World()
    foreign = world.create(request=100, managed=False)
    world.run(1)
    world.end(foreign)
    pods = [world.create(request=2000, alpha=0.5) for _ in range(4)]
    world.run(5)
    assert [world[pod].actual for pod in pods if world.is_bound(pod)] == [1000] * 4


def test_a_quiet_cluster_gets_no_writes_and_no_ticks(full):
    full.create()
    full.run(60)
    writes = len(full.history)
    full.run(60)
    assert len(full.history) == writes
    assert full.tick().wake == float("inf")


def test_a_newcomer_within_the_headroom_is_released_before_any_resize(full):
    full.create()
    full.run(20)
    small = full.create(request=200)
    full.deliver_all()
    assert full.tick().releases.pod.tolist() == [small]


def test_weight_decides_who_shrinks():
    world = World()
    heavy, light = (world.create(request=3000, job_weight=weight) for weight in (3.0, 1.0))
    world.run(3)
    assert (world[heavy].actual + 150) / (world[light].actual + 150) == pytest.approx(3, rel=0.01)


def test_idle_pods_shrink_first(full):
    full.policy.observe_use([0, 1, 2, 3], [10, 10, 900, 900], full.now)
    full.create()
    full.run(3)
    assert shares(full) == [250, 250, 1000, 1000, 1000]


@pytest.mark.parametrize(
    ("large", "small", "use", "handed_out"), [(19, 1, 500, 7700), (19, 1, 200, 9500), (12, 8, 500, 9500)]
)
def test_shares_are_held_back_only_on_a_busy_node_with_unlike_jobs(large, small, use, handed_out):
    world = World(nodes=(10_000,), saturation=9)
    pods = [world.create(job=1) for _ in range(large)] + [world.create(job=2) for _ in range(small)]
    world.run(10)
    world.policy.observe_use(pods, [use] * 20, world.now)
    world.run(20)
    assert sum(shares(world)) == pytest.approx(handed_out, abs=350)
    assert small > 1 or world[pods[-1]].actual == 1000


def test_an_idle_pod_of_a_small_job_gives_nothing_to_those_from_which_cpu_is_held_back():
    def shares_beside(use):
        world = World(nodes=(10_000,), saturation=9)
        pods = [world.create(job=1) for _ in range(19)] + [world.create(job=2)]
        world.run(10)
        world.policy.observe_use(pods, [500] * 19 + [use], world.now)
        world.run(20)
        return shares(world)

    assert shares_beside(use=10) == shares_beside(use=500)


def test_only_a_pod_with_beta_above_one_grows_and_it_gives_the_cpu_back():
    world = World()
    plain, greedy = world.create(), world.create(beta=4)
    world.run(15)
    assert world[plain].actual == 1000
    assert world[greedy].actual > 2000
    foreign = world.create(request=2000, managed=False)
    world.run(5)
    assert world.is_bound(foreign)
    assert shares(world) == [1000, 1000, 2000]


def test_pods_of_other_schedulers_cannot_ratchet_ours_down(full):
    full.create()
    full.run(3)
    foreign = [full.create(request=100, managed=False) for _ in range(30)]
    fed = []
    for _ in range(10):
        full.create(request=400)
        full.run(30, step=0.5)
        fed.append(sum(map(full.is_bound, foreign)))
    assert 0 < fed[0] == fed[-1] <= 6


def test_a_node_that_another_scheduler_uses_keeps_room_for_a_pod_that_we_have_not_seen(full):
    full.create()
    full.run(3)
    full.create(request=20, managed=False)
    full.run(3)
    for _ in range(40):
        full.create(request=300)
        full.step()
        assert full.committed(0) + 20 <= 4000
    assert len(full.residents(0)) > 20


def test_a_grow_waits_while_another_scheduler_may_take_the_room(full):
    newcomer = full.create()
    full.run(3)
    foreign = full.create(request=700, managed=False)
    full.run(10)
    full.end(newcomer)
    full.deliver_all()
    full.tick()
    full.tick()
    full.apply_all()
    assert full.committed(0) + full[foreign].spec <= 4000


def test_an_excess_that_others_caused_is_repaired(full):
    full.create(request=1000, managed=False, node=0)
    full.run(2)
    assert full.committed(0) <= 4000


def test_a_node_that_shrinks_shrinks_its_pods(full):
    full.policy.observe_node(0, 2000, 1000, 110)
    full.run(2)
    assert full.committed(0) <= 2000


def test_cpu_that_was_never_acknowledged_is_not_handed_out_and_causes_no_storm(full):
    full.deaf.add(0)
    newcomer = full.create(alpha=1)
    for _ in range(600):
        full.step(1)
        assert full.committed(0) <= 4000
    assert full.is_bound(newcomer)
    assert len(full.resizes(0)) <= 8


def test_a_deferred_grow_is_taken_back_and_tried_again_seldom():
    world = World()
    world.capacity[0] = 1500  # the kubelet knows of less than the node object says
    pod = world.create(beta=2)
    world.run(600, step=1)
    assert 4 <= len(world.resizes(pod)) <= 30
    world.capacity[0] = 4000
    world.run(200, step=1)
    assert world[pod].actual == 2000


def test_an_infeasible_resize_is_taken_back_and_the_pod_left_alone(full):
    full.deaf.add(0)
    newcomer = full.create()
    full.run(1)
    full.update(0, kubelet=Kubelet.INFEASIBLE)
    full.deaf.clear()
    full.run(100, step=0.5)
    assert [write.value for write in full.resizes(0)][1:] == [1000]
    assert full.is_bound(newcomer)
    assert not full.policy.describe_pod(0).elastic


def test_a_resize_that_failed_once_is_tried_again(full):
    newcomer = full.create(alpha=1)
    while not full.writes:
        full.deliver_all()
        full.tick()
        full.solve()
    full.reply(full.writes.pop(), Outcome.UNKNOWN, full.version + 1)
    full.run(4)
    assert full.is_bound(newcomer)


def test_a_429_pauses_all_resizes_for_as_long_as_it_asks(full):
    full.create()
    while not full.writes:
        full.deliver_all()
        full.tick()
        full.solve()
    pods = [full.writes.pop().pod for _ in range(len(full.writes))]
    full.policy.resized(pods, Outcome.THROTTLED, [0] * len(pods), full.now, retry_after=7)
    full.run(6.5)
    assert not full.resizes()
    full.run(1)
    assert full.resizes()


def test_the_write_budget_spreads_resizes_out():
    world = World(nodes=(40_000,), resizes_per_second=5)
    for _ in range(40):
        world.create(node=0)
    world.policy.observe_node(0, 20_000, 1000, 110)
    world.run(3)
    assert 15 <= len(world.resizes()) <= 20
    world.run(8)
    assert world.committed(0) <= 20_000


def test_a_solve_that_fails_is_made_again(full):
    full.create()
    full.deliver_all()
    batch = full.tick().batch or full.tick().batch
    full.batch = None
    full.policy.accept(batch, None, full.now)
    assert not len(full.tick().resizes.pod)
    full.run(4)
    assert len(shares(full)) == 5


def test_a_pod_that_can_run_nowhere_resizes_nobody_and_starts_once_it_can():
    world = World()
    resident, waiting = world.create(request=4000, node=0), world.create(unvetted=True)
    world.ruled_out.add(waiting)
    world.run(1200, step=2)
    assert not world.resizes(resident)
    world.ruled_out.clear()
    world.run(2)
    assert world.is_bound(waiting)


def test_a_pod_that_is_ruled_out_after_room_was_made_is_not_tried_again():
    world = World()
    resident, waiting = world.create(request=4000, node=0), world.create()
    world.ruled_out.add(waiting)
    world.run(1200, step=1)
    assert (len(world.resizes(resident)), world[resident].actual) == (2, 4000)


@pytest.mark.parametrize("parallelism", [20, 200])
def test_namespaces_with_the_same_backlog_get_cpu_by_their_weights(parallelism):
    world = World(nodes=(8000, 8000))
    world.policy.observe_namespace(0, 2.0)
    for namespace in (0, 1) * parallelism:
        world.create(namespace=namespace, job=namespace, memory=30)
    world.run(30, step=0.5)
    cpu = [sum(f.actual for n in (0, 1) for f in world.residents(n) if f.namespace == k) for k in (0, 1)]
    assert cpu[0] / cpu[1] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(
    "others",
    [
        {"job_weight": 0.0, "request": 0},
        {"gated_elsewhere": True},
        {"gated_elsewhere": True, "job_weight": 9.0},
    ],
)
def test_pods_without_a_weight_or_behind_another_gate_change_nobody_s_share(others):
    world = World()
    pods = [world.create(request=3000, job=job, job_weight=weight) for job, weight in enumerate((2.0, 1.0))]
    world.run(20)
    before = [world[pod].actual for pod in pods]
    for _ in range(20):
        world.create(job=0, **others)
    world.run(40)
    assert [world[pod].actual for pod in pods] == before


def test_a_pod_whose_release_was_refused_gets_its_request_back():
    world = World()
    resident, pod = world.create(request=4000, node=0), world.create(request=2000)
    while not any(write.verb == "release" for write in world.writes):
        world.apply_all()
        world.run_kubelet(resident)
        world.deliver_all()
        world.tick()
        world.solve()
    write = world.writes.pop()
    world.update(pod, spec=write.value, actual=write.value)  # the resize went through, and the gate stayed
    world.reply(write, Outcome.REFUSED, 0)
    world.run(10)
    assert world.is_bound(pod)
    world.end(resident)
    world.run(5)
    assert world[pod].actual == 2000


def test_a_shrunken_pod_whose_grow_was_infeasible_once_gets_its_request_back(full):
    newcomer = full.create()
    full.run(5)
    full.deaf.add(0)
    full.end(newcomer)
    full.run(2)
    full.update(0, kubelet=Kubelet.INFEASIBLE)
    full.deaf.clear()
    full.run(10)
    assert shares(full) == [1000] * 4


def test_a_grow_that_was_solved_before_a_quota_came_is_not_sent():
    world = World()
    pod = world.create(beta=2, node=0)
    world.deliver_all()
    world.tick()
    world.solve()
    world.set_quota(0, 1000)
    world.run(3)
    assert not world.resizes(pod)
