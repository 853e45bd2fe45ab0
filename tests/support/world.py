"""A tiny API server, kubelet and kube-scheduler for the policy. The test delivers every message."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from allocator.solvers import solve_batch
from scheduler.policy import Policy, Settings, Strategy
from scheduler.policy.facts import ANYWHERE, NO_NODE, Kubelet, Outcome, Pod, Reservation, as_facts

NOWHERE = 9  # a node set


@dataclass
class Stored:
    fact: Pod
    allocated: int


@dataclass(frozen=True)
class Write:
    verb: str
    pod: int
    value: int  # a share, or for a binding the node
    version: int


class World:
    def __init__(self, nodes=(4000,), memory=1000, slots=110, strategy=None, **settings):
        self.settings, self.strategy = Settings(**settings), strategy or Strategy()
        self.capacity, self.memory, self.slots = list(nodes), memory, slots
        self.pods, self.quotas = {}, {}
        self.now = self.version = self.created = 0
        self.events, self.writes, self.replies, self.batch = [], [], [], None
        self.history = []  # every write that was applied
        self.deaf = set()  # pods whose kubelet never answers
        self.unplaceable = set()  # pods that kube-scheduler refuses for a reason of its own
        self.ruled_out = set()  # the same, where it says that no node would do
        self.succeeded = Counter()  # members, by job
        self.restart()

    def restart(self):
        self.policy = Policy(self.settings, self.strategy)
        self.events, self.writes, self.replies, self.batch = [], [], [], None
        self.held, self.asked = {}, set()  # the node of each bind call that waits; all pods that had one
        for node, cpu in enumerate(self.capacity):
            self.policy.observe_node(node, cpu, self.memory, self.slots)
        for namespace, quota in self.quotas.items():
            self.policy.observe_namespace(namespace, 1.0, quota)
        self.policy.observe_node_set(NOWHERE, np.zeros(0, bool))
        self.relist()

    def set_quota(self, namespace, quota):
        self.quotas[namespace] = quota
        self.policy.observe_namespace(namespace, 1.0, quota)

    def create(self, request=1000, alpha=0.25, beta=1.0, **fields):
        pod, self.created = self.created, self.created + 1
        managed = fields.get("managed", True)
        floor, ceiling = (int(alpha * request), int(beta * request)) if managed else (request, request)
        fields = {"job": 10**6 + pod, "created": self.now, "gated": managed and "node" not in fields} | fields
        self.pods[pod] = Stored(
            Pod(pod, 0, request, floor, ceiling, request, request, request, **fields), request
        )
        self.update(pod)
        return pod

    def update(self, pod, **changes):
        stored = self.pods[pod]
        self.version += 1
        fact = stored.fact._replace(version=self.version, **changes)
        spec = 0 if fact.kubelet == Kubelet.INFEASIBLE else fact.spec
        stored.fact = fact._replace(held=max(spec, stored.allocated, fact.actual))
        self.events.append(stored.fact)

    def end(self, pod, succeeds=True):
        fact = self.pods.pop(pod).fact
        self.succeeded[fact.job] += succeeds and fact.min_pods > 1 and fact.node != NO_NODE
        self.held.pop(pod, None)
        self.events.append(pod)

    def deliver(self, event):
        self.wake = 0
        if isinstance(event, Pod):
            self.policy.observe_pods(as_facts([event]), self.now)
        else:
            self.policy.forget_pods([event], self.now)
        self.tell_of_succeeded()

    def tell_of_succeeded(self):
        for job, count in (+self.succeeded).items():
            self.policy.observe_gang(job, count)

    def relist(self):
        self.wake = 0
        self.policy.forget_pods([pod for pod in range(self.created) if pod not in self.pods], self.now)
        self.policy.observe_pods(as_facts(stored.fact for stored in self.pods.values()), self.now)
        self.tell_of_succeeded()

    def tick(self):
        plan = self.policy.tick(self.now)
        for verb, (pods, shares, _) in (("release", plan.releases), ("resize", plan.resizes)):
            for pod, share in zip(pods.tolist(), shares.tolist(), strict=True):
                seen = self.policy.describe_pod(pod).version
                self.writes.append(Write(verb, pod, share, seen))
        self.batch, self.wake = plan.batch or self.batch, plan.wake
        return plan

    def solve(self):
        batch, self.batch = self.batch, None
        if batch:
            self.wake = 0
            self.policy.accept(batch, solve_batch(batch.problems, "price", batch.start), self.now)

    def apply(self, write):
        """What the API server does with a write, preconditions included."""
        stored = self.pods.get(write.pod)
        if stored is None:
            return Outcome.REFUSED
        fact = stored.fact
        if write.verb == "bind":
            if fact.node != NO_NODE:
                return Outcome.CONFLICT
            self.update(write.pod, node=write.value, kubelet=Kubelet.WORKING, unschedulable=False)
        elif fact.version != write.version:
            return Outcome.CONFLICT
        elif write.verb == "release":
            stored.allocated = write.value
            self.update(write.pod, spec=write.value, actual=write.value, gated=False)
        else:
            self.update(write.pod, spec=write.value, kubelet=Kubelet.WORKING)
        self.history.append(replace(write, version=self.version))
        return Outcome.DONE

    def reply(self, write, outcome, version):
        self.wake = 0
        if write.verb == "resize":
            self.policy.resized([write.pod], outcome, [version], self.now)
        elif write.verb == "release":
            self.policy.released([write.pod], outcome, self.now)
        else:
            self.policy.bound(write.pod, outcome, self.now)

    def run_kubelet(self, pod):
        """One step: first the allocation moves, then the status."""
        stored = self.pods[pod]
        fact = stored.fact
        if (
            fact.node == NO_NODE
            or pod in self.deaf
            or fact.kubelet in (Kubelet.ACKNOWLEDGED, Kubelet.INFEASIBLE)
        ):
            return
        if stored.allocated == fact.spec:
            self.update(pod, actual=fact.spec, kubelet=Kubelet.ACKNOWLEDGED)
            return
        others = sum(o.allocated for o in self.pods.values() if o.fact.node == fact.node and o is not stored)
        if fact.spec < stored.allocated or others + fact.spec <= self.capacity[fact.node]:
            stored.allocated = fact.spec
            self.update(pod, kubelet=Kubelet.WORKING)
        elif fact.kubelet != Kubelet.DEFERRED:
            self.update(pod, kubelet=Kubelet.DEFERRED)

    def run_scheduler(self, pod):
        fact = self.pods[pod].fact
        if fact.node != NO_NODE or fact.gated or fact.gated_elsewhere:
            return
        if pod in self.held:
            self.bind(pod, self.held.pop(pod))
            return
        if fact.unvetted or (fact.node_set == NOWHERE) != (pod in self.ruled_out):
            self.update(pod, unvetted=False, node_set=NOWHERE if pod in self.ruled_out else ANYWHERE)
            fact = self[pod]
        offered = np.array(
            [n for n, cpu in enumerate(self.capacity) if self.committed(n) + fact.spec <= cpu], int
        )
        if pod in self.unplaceable | self.ruled_out:
            offered = offered[:0]
        if fact.managed and len(offered):
            self.policy.observe_pods(as_facts([fact]), self.now)  # a filter call carries the pod
            offered = offered[self.policy.filter(pod, offered)]
        if not len(offered):
            if not fact.unschedulable:
                self.update(pod, unschedulable=True)
        elif not fact.managed:
            self.update(pod, node=int(offered[0]), unschedulable=False, kubelet=Kubelet.WORKING)
        else:
            self.bind(pod, int(offered[self.policy.score(pod, offered).argmax()]))

    def bind(self, pod, node):
        acceptances = self.policy.acceptances
        verdict = self.policy.reserve(pod, node, self.now)
        self.asked.add(pod)
        if verdict == Reservation.GRANTED:
            self.writes.append(Write("bind", pod, node, 0))
        elif verdict == Reservation.WAIT and self[pod].min_pods > 1:
            self.held[pod], self.wake = node, 0 if self.policy.acceptances > acceptances else self.wake

    def step(self, seconds=0.25):
        """Everything happens once, in order and without a fault. Like `serve`, it ticks only when due."""
        self.now += seconds
        self.deliver_all()
        for _ in range(50):
            if self.now < self.wake:
                break
            self.tick()
            self.solve()
        else:
            raise AssertionError("the policy asks for ticks without end")
        self.apply_all()
        for pod in list(self.pods):
            self.run_kubelet(pod)
            self.run_scheduler(pod)
            self.apply_all()

    def run(self, seconds, step=0.25):
        self.wake = 0  # the test may have told the policy something
        for _ in range(round(seconds / step)):
            self.step(step)

    def deliver_all(self):
        while self.events:
            self.deliver(self.events.pop(0))

    def apply_all(self):
        while self.writes:
            write = self.writes.pop(0)
            self.reply(write, self.apply(write), self.version)

    def residents(self, node):
        return [stored.fact for stored in self.pods.values() if stored.fact.node == node]

    def committed(self, node):
        return sum(fact.held for fact in self.residents(node))

    def __getitem__(self, pod):
        return self.pods[pod].fact

    def is_bound(self, pod):
        return self[pod].node != NO_NODE

    def resizes(self, pod=None):
        return [write for write in self.history if write.verb == "resize" and pod in (None, write.pod)]
