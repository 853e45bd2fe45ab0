"""Facts and replies come late, twice or never; writes fail, or time out and land later; we restart."""

import random

import pytest

from allocator import curves
from scheduler.policy.facts import NO_NODE, Kubelet, Outcome
from tests.support.world import World

QUOTA = 5000


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = World(nodes=(2000, 4000), memory=12)
        self.world.set_quota(1, QUOTA)
        self.timed_out = []  # writes that the API server may still apply

    def pick(self, items):
        return items.pop(self.random.randrange(len(items)))

    def some_pod(self):
        return self.random.choice(list(self.world.pods))

    def create(self):
        choice = self.random.choice
        curve = choice([curves.LOG, curves.LOG, curves.QUADRATIC, curves.SIGMOID, curves.AMDAHL])
        if len(self.world.pods) < 14:
            self.world.create(
                request=choice([300, 1000, 1500, 2500]),
                alpha=choice([0.25, 0.5, 1]),
                beta=choice([1, 1, 2]),
                namespace=(namespace := choice([0, 1])),
                job=3 * namespace + choice([0, 1, 2]),
                memory=choice([1, 3]),
                curve=curve,
                shape=curves.DEFAULT_SHAPES[curve],
                gated=choice([True, True, False]),
            )

    def end(self):
        if self.world.pods:
            self.world.end(self.some_pod())

    def deliver(self):
        events = self.world.events
        for _ in range(min(4, len(events))):
            event, luck = self.pick(events), self.random.random()
            if luck > 0.1:
                self.world.deliver(event)
            if luck > 0.8:
                events.append(event)

    def write(self):
        world = self.world
        if not world.writes:
            return
        write, luck = self.pick(world.writes), self.random.random()
        if luck < 0.1:
            self.timed_out.append((write, world.now))
            world.replies.append((write, Outcome.UNKNOWN, write.version + 1))
        elif luck < 0.15:
            world.replies.append((write, Outcome.THROTTLED, 0))
        else:
            world.replies.append((write, self.apply(write), world.version))

    def write_late(self):
        if self.timed_out:
            self.apply(self.pick(self.timed_out)[0])

    def apply(self, write):
        world = self.world
        outcome = world.apply(write)
        if outcome == Outcome.DONE:
            fact = world[write.pod]
            assert fact.floor <= fact.spec <= fact.ceiling, "rule 2"
            if fact.node != NO_NODE:
                assert world.committed(fact.node) <= world.capacity[fact.node], "rule 1"
            running = [
                s.fact for s in world.pods.values() if s.fact.namespace == 1 and s.fact.node != NO_NODE
            ]
            assert sum(fact.request for fact in running) <= QUOTA, "rule 7"
        return outcome

    def reply(self):
        if self.world.replies:
            self.world.reply(*self.pick(self.world.replies))

    def kubelet(self):
        for _ in range(4 if self.world.pods else 0):
            self.world.run_kubelet(self.some_pod())

    def schedule(self):
        for _ in range(4 if self.world.pods else 0):
            self.world.run_scheduler(self.some_pod())

    def wait(self):
        world = self.world
        world.now += self.random.choice([0.1, 0.5, 0.5, 2, 20])
        # The API server gives a request up within a minute, and a broken watch is mended by then.
        self.timed_out = [(write, at) for write, at in self.timed_out if world.now - at < 30]
        if world.now // 30 != getattr(self, "period", 0):
            self.period = world.now // 30
            while world.writes:
                self.write()
            world.events.clear()
            world.relist()

    def restart(self):
        self.timed_out.clear()
        self.world.restart()

    def run(self, steps):
        often = [
            self.world.tick,
            self.world.solve,
            self.deliver,
            self.write,
            self.write,
            self.reply,
            self.reply,
        ]
        moves = [*often, self.kubelet, self.schedule] * 12 + [self.create, self.wait] * 6
        moves += [self.end, self.write_late] * 3
        for step in range(steps):
            self.random.choice(moves)()
            if step % 400 == 399:
                self.restart()

    def calm_down(self):
        world = self.world
        while world.replies:
            self.reply()
        world.relist()
        world.run(300, step=10)
        world.run(8)


@pytest.mark.parametrize("seed", range(40))
def test_rules_1_2_5_and_7_hold_under_late_repeated_and_lost_events(seed):
    chaos = Chaos(seed)
    chaos.run(1100)
    chaos.calm_down()

    world = chaos.world
    assert any(write.verb == "bind" for write in world.history)
    for node, cpu in enumerate(world.capacity):
        residents = world.residents(node)
        assert world.committed(node) <= cpu
        assert all(fact.kubelet == Kubelet.ACKNOWLEDGED for fact in residents)
        if sum(fact.request for fact in residents) <= cpu:
            assert all(fact.actual >= fact.request for fact in residents), "rule 5"

    # Nothing leaks: as pods end, every one that can run does.
    for _ in range(len(world.pods)):
        for pod in [pod for pod in world.pods if world.is_bound(pod)]:
            world.end(pod)
        if world.pods:
            world.run(3)
    assert not [pod for pod in world.pods if not world.is_bound(pod)]
