"""Waiting jobs that differ only in age stand in lines, and a round looks at the front of each."""

import numpy as np
import pytest

from scheduler.policy import Strategy, tuning
from tests.support.world import World
from trace_replay import scenario
from trace_replay.simulator import simulate


class Counting(Strategy):
    most = 0

    def order(self, waiting):
        self.most = max(self.most, len(waiting.pods))
        return super().order(waiting)


@pytest.fixture
def lined_up():
    """A full node, and 200 like jobs that have waited for too long, the oldest first."""
    world = World(slots=12, strategy=Counting())
    running = [world.create(request=100, node=0) for _ in range(12)]
    waiting = [world.create(request=100, created=-age) for age in range(200)][::-1]
    world.run(130, step=10)
    world.end(running.pop())
    world.run(1)
    assert world.is_bound(waiting[0])
    running.append(waiting.pop(0))
    world.strategy.most = 0
    return world, running, waiting


def test_a_round_does_not_look_at_the_whole_queue(lined_up):
    world, running, waiting = lined_up
    for pod in running[:3]:
        world.end(pod)
        world.run(1)
    assert list(filter(world.is_bound, waiting)) == waiting[:3]
    assert 0 < world.strategy.most <= 2


def test_room_for_many_twins_is_filled_in_one_round(lined_up):
    world, running, waiting = lined_up
    for pod in running:
        world.end(pod)
    world.deliver_all()
    assert sorted(world.tick().releases.pod.tolist()) == sorted(waiting[:12])


def test_a_line_closes_up_over_deleted_pods(lined_up):
    world, running, waiting = lined_up
    for pod in (*waiting[:2], waiting[3], waiting[-1], *running[:2]):
        world.end(pod)
    world.run(1)
    assert [pod for pod in waiting if pod in world.pods and world.is_bound(pod)] == [waiting[2], waiting[4]]


def test_the_last_in_a_line_says_why_it_waits_and_autoscalers_count_it(lined_up):
    world, _, waiting = lined_up
    assert "pod slots are short" in world.policy.waits_because(waiting[-1])
    assert world.policy.line().place(waiting[-1]) == len(waiting)
    assert sorted(world.policy.shortage().pods(world.now, 1000)) == sorted(waiting)
    assert [pod for pod in waiting if not world[pod].gated] == waiting[: world.settings.max_exposed]
    world.set_quota(0, 100)
    world.run(1)
    assert "quota" in world.policy.waits_because(waiting[-1])


def test_lines_change_no_decision(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), ["submitted,finished,cpu_request,memory_request,job,namespace"]
    for job, at in enumerate(random.exponential(4, 250).cumsum()):
        cpu, memory = random.choice([2, 8]), random.choice([1, 6])
        for delay in [(0,), (0,), (0, 0), (0, 300)][random.integers(4)]:
            rows.append(
                f"{at + delay},{at + delay + random.uniform(10, 150)},{cpu},{memory}Gi,j{job},n{job % 2}"
            )
    (tmp_path / "pods.csv").write_text("\n".join(rows))
    crowded = scenario.build(tmp_path / "pods.csv", nodes=2, node_cores=8, node_memory=16)

    with_lines, without = Counting(), Counting()
    bound = simulate(crowded, with_lines, solver="price").bound
    monkeypatch.setattr(tuning, "SHORT_QUEUE", 10**9)
    assert np.array_equal(bound, simulate(crowded, without, solver="price").bound)
    assert with_lines.most < without.most
