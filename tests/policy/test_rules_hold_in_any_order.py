"""Facts and replies come late, twice or never; writes fail, or time out and land later; we restart.

Meanwhile quotas change, and so do pods' bounds and requests, as LimitRanges and owners change them.
Some pods are members of gangs, which are created bit by bit, fail and are replaced.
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
        self.admitted_under = {}  # for a pod on its way to a node, a quota that has changed since
        self.gangs = {}  # the members that each job has had
        self.owed = []  # the job and size of each member that is yet to be created
        self.started = set()  # gangs of which a binding was granted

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

    def create_member(self):
        """Two gangs at most, which fit together: else two that had each lost a member could wait for ever."""
        world, choice = self.world, self.random.choice
        live = {job for job, _ in self.owed} | {job for job in self.gangs if self.members(job)}
        if len(live) < 2 and not self.owed:
            size = choice([2, 3])
            self.owed = [(10 + len(self.gangs), size)] * size
        if self.owed:
            job, size = self.pick(self.owed)
            pod = world.create(
                request=choice([300, 1000]),
                alpha=choice([0.25, 1]),
                namespace=job % 2,
                job=job,
                min_pods=size,
                memory=choice([1, 3]),
                gated=choice([True, True, False]),
            )
            self.gangs.setdefault(job, []).append(pod)

    def members(self, job):
        return [pod for pod in self.gangs[job] if pod in self.world.pods]

    def is_whole(self, fact):
        running = sum(map(self.world.is_bound, self.members(fact.job))) if fact.min_pods > 1 else 1
        return running + self.world.succeeded[fact.job] >= fact.min_pods

    def stage(self, pod):
        view = self.world.policy.describe_pod(pod)
        return view and view.stage

    def change_quota(self, quota=None):
        world, before = self.world, self.admitted_under
        self.admitted_under = {
            pod: max(before.get(pod, 0), world.quotas[1])
            for pod in world.pods
            if self.stage(pod) in ("planned", "released", "binding")
        }
        world.set_quota(1, quota or self.random.choice([3000, QUOTA, 7000]))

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
            fact = self.world[self.some_pod()]
            succeeds = fact.node != NO_NODE and self.is_whole(fact) and self.random.random() < 0.7
            self.world.end(fact.id, succeeds)
            if fact.min_pods > 1 and not succeeds:
                self.owed.append((fact.job, fact.min_pods))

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
            # Bounds that changed while a resize was under way may not hold the share that the pod still has.
            was_refused = before.kubelet in (Kubelet.DEFERRED, Kubelet.INFEASIBLE)
            keeps_its_share = was_refused and fact.spec == before.actual
            assert fact.floor <= fact.spec <= fact.ceiling or keeps_its_share, "rule 2"
            if fact.node != NO_NODE:
                assert world.committed(fact.node) <= world.capacity[fact.node], "rule 1"
            if write.verb == "bind" and fact.namespace == 1:
                running = (
                    found for node in (0, 1) for found in world.residents(node) if found.namespace == 1
                )
                quota = max(world.quotas[1], self.admitted_under.get(fact.id, 0))
                assert sum(found.request for found in running) <= quota, "rule 7"
        return outcome

    def reply(self):
        if self.world.replies:
            self.world.reply(*self.pick(self.world.replies))

    def kubelet(self):
        for _ in range(4 if self.world.pods else 0):
            self.world.run_kubelet(self.some_pod())

    def schedule(self):
        for _ in range(4 if self.world.pods else 0):
            fact, writes = self.world[self.some_pod()], len(self.world.writes)
            self.world.run_scheduler(fact.id)
            if fact.min_pods > 1 and len(self.world.writes) > writes and fact.job not in self.started:
                self.started.add(fact.job)
                assert sum(map(self.has_room, self.gangs[fact.job])) >= fact.min_pods, "a gang starts whole"

    def has_room(self, pod):
        """And kube-scheduler has asked to bind it."""
        return pod in self.world.asked and self.stage(pod) in ("released", "binding")

    def hang_up(self):
        if self.world.held:
            del self.world.held[pod := self.random.choice(list(self.world.held))]
            self.world.policy.stop_holding(pod, self.world.now)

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
        moves += [self.end, self.write_late, self.create_member] * 3 + [self.hang_up]
        moves += [self.change_quota, self.change_bounds, self.lower_request, self.find_infeasible]
        for step in range(steps):
            self.random.choice(moves)()
            if step % 400 == 399:
                self.restart()

    def calm_down(self):
        world = self.world
        while world.replies:
            self.reply()
        self.change_quota(7000)
        while self.owed:
            self.create_member()
        world.relist()
        world.run(300, step=10)
        world.run(8)


# An owner's resize overtakes our taking back; an unanswered grow holds a planned pod's room.
RARE = {1177, 1725}


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("CPUSHARE_SEEDS", 40))), *RARE}))
def test_the_rules_hold_under_late_repeated_and_lost_events(seed):
    chaos = Chaos(seed)
    chaos.run(1100)
    chaos.calm_down()

    world = chaos.world
    assert any(write.verb == "bind" for write in world.history)

    # As pods end, every one that waits runs, and requests return. A member ends only once its gang is whole.
    while world.pods:
        for node, cpu in enumerate(world.capacity):
            residents = world.residents(node)
            assert world.committed(node) <= cpu
            assert all(fact.kubelet == Kubelet.ACKNOWLEDGED for fact in residents)
            if sum(fact.request for fact in residents) <= cpu:
                assert all(fact.actual >= fact.request for fact in residents), "rule 5"
        facts = [world[pod] for pod in world.pods]
        assert all(fact.node != NO_NODE or chaos.stage(fact.id) == "queued" for fact in facts), "room is held"
        running = [fact.id for fact in facts if fact.node != NO_NODE and chaos.is_whole(fact)]
        assert running, "rule 9"
        for pod in running[::2]:
            world.end(pod)
        world.run(5)

    nodes = world.policy.describe_nodes()
    assert not (nodes.committed.any() or nodes.floors.any() or nodes.pods.any()), "something leaked"
