"""Facts and replies come late, twice or never; writes fail, or time out and land later; we restart.

Meanwhile quotas change, and so do pods' bounds and requests, as LimitRanges and owners change them.
CPUSHARE_SEEDS says how many runs are made.
"""

import os
import random

import pytest

from allocator import curves
from scheduler.kube.leadership import DURATION, MARGIN
from scheduler.policy.facts import NO_NODE, Kubelet, Outcome
from tests.support.world import World

QUOTA = 5000


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world = World(nodes=(2000, 4000), memory=12)
        self.world.set_quota(1, QUOTA)
        self.timed_out = []  # writes that the API server may still apply, and when they expire
        self.quota_in_force = QUOTA  # the largest so far: a pod admitted under it may still be bound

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

    def change_quota(self):
        quota = self.random.choice([3000, QUOTA, 7000])
        self.quota_in_force = max(self.quota_in_force, quota)
        self.world.set_quota(1, quota)

    def change_bounds(self):
        """As a LimitRange or an annotation does. A floor that rises above the share stops at it."""
        if self.world.pods:
            fact = self.world[self.some_pod()]
            floor = int(self.random.choice([0.25, 0.6, 1]) * fact.request)
            self.world.update(fact.id, floor=min(floor, fact.spec))

    def lower_request(self):
        """As its owner's resize does: that is the new original."""
        if self.world.pods and (fact := self.world[self.some_pod()]).node != NO_NODE:
            cpu = min(fact.spec, fact.actual, fact.request, self.random.choice([200, 700]))
            self.world.update(
                fact.id, request=cpu, spec=cpu, floor=cpu // 4, ceiling=cpu, kubelet=Kubelet.WORKING
            )

    def find_infeasible(self):
        if self.world.pods:
            stored = self.world.pods[self.some_pod()]
            fact = stored.fact
            if fact.node != NO_NODE and stored.allocated == fact.actual != fact.spec != fact.request:
                self.world.update(fact.id, kubelet=Kubelet.INFEASIBLE)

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
            self.timed_out.append((write, world.now + 30))
            world.replies.append((write, Outcome.UNKNOWN, write.version + 1))
        elif luck < 0.15:
            world.replies.append((write, Outcome.THROTTLED, 0))
        elif luck < 0.2:
            world.replies.append((write, Outcome.REFUSED, 0))
        else:
            world.replies.append((write, self.apply(write), world.version))

    def write_late(self):
        if self.timed_out:
            self.apply(self.pick(self.timed_out)[0])

    def apply(self, write):
        world = self.world
        before = world[write.pod] if write.pod in world.pods else None
        outcome = world.apply(write)
        if outcome == Outcome.DONE:
            fact = world[write.pod]
            is_taken_back = fact.spec in (before.actual, before.spec)
            assert fact.floor <= fact.spec <= fact.ceiling or is_taken_back, "rule 2"
            if fact.node != NO_NODE:
                assert world.committed(fact.node) <= world.capacity[fact.node], "rule 1"
            running = [
                s.fact for s in world.pods.values() if s.fact.namespace == 1 and s.fact.node != NO_NODE
            ]
            assert sum(fact.request for fact in running) <= self.quota_in_force, "rule 7"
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
        self.timed_out = [(write, at) for write, at in self.timed_out if world.now < at]
        if world.now // 30 != getattr(self, "period", 0):
            self.period = world.now // 30
            while world.writes:
                self.write()
            world.events.clear()
            world.relist()

    def restart(self):
        """A crash. Its writes may land until they expire, and its successor waits for the Lease."""
        world = self.world
        expiry, unanswered = (
            world.now + DURATION - MARGIN,
            [write for write, _ in self.timed_out] + world.writes,
        )
        self.timed_out, world.writes = [(write, expiry) for write in unanswered], []
        for _ in range(DURATION):
            self.random.choice([self.write_late, self.kubelet])()
            world.now += 1
            self.timed_out = [(write, at) for write, at in self.timed_out if world.now < at]
        world.restart()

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
        moves += [self.change_quota, self.change_bounds, self.lower_request, self.find_infeasible]
        for step in range(steps):
            self.random.choice(moves)()
            if step % 400 == 399:
                self.restart()

    def calm_down(self):
        world = self.world
        while world.replies:
            self.reply()
        world.set_quota(1, 7000)
        world.relist()
        world.run(300, step=10)
        world.run(8)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CPUSHARE_SEEDS", 30))))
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

    # Contention ends: on a larger cluster every pod runs, and has its request.
    survivors = list(world.pods)
    world.set_quota(1, None)
    for node in range(len(world.capacity)):
        world.capacity[node] = 50_000
        world.policy.observe_node(node, 50_000, 100, 110)
    world.run(750, step=10)
    world.run(8)
    for fact in map(world.__getitem__, survivors):
        assert fact.node != NO_NODE
        assert fact.request <= fact.actual == fact.spec <= fact.ceiling

    # Nothing leaks.
    for pod in survivors:
        world.end(pod)
    world.run(1)
    nodes = world.policy.describe_nodes()
    assert not (nodes.committed.any() or nodes.floors.any() or nodes.pods.any())
