"""Whatever owners, operators and leaders do, and in whatever order, each pod ends at what it asked for.

The copy of the cluster, the writer, the webhook and the keeping of quotas are the real ones. Shares are drawn
at random, within the bounds that the edge gives. CPUSHARE_SEEDS=2000 runs more seeds.
"""

import asyncio
import copy
import json
import math
import os
import random
import time
from contextlib import suppress

import numpy as np
import pytest

from scheduler.cluster.quota_guard import QuotaGuard
from scheduler.config import Config
from scheduler.control import quotas
from scheduler.control.events import Events
from scheduler.control.pod_writes import Patcher
from scheduler.control.writer import Writer
from scheduler.kube import ApiError, Changes, records
from scheduler.kube.quantities import millicores
from scheduler.metrics import Metrics
from scheduler.policy import Plan
from scheduler.policy.facts import NO_NODE, Cause, Releases, Resizes
from scheduler.support.names import ORIGINAL
from scheduler.support.tasks import Background, race
from tests.support.builders import SEAL, a_cluster, a_pod, a_webhook, container, stored, terms
from tests.support.model_api import ModelApi, cpu_of

SEEDS, ROUNDS, STEPS = int(os.environ.get("CPUSHARE_SEEDS", 25)), 4, 15
METRICS = Metrics()
NODE = {"metadata": {"name": "n"}, "status": {"allocatable": {"cpu": "64", "memory": "64Gi", "pods": "99"}}}
LIMITS = ({"default": {"cpu": "500m", "memory": "1Mi"}}, {"default": {"cpu": "9"}, "max": {"cpu": "9"}})


async def pass_time(turns=40):
    for _ in range(turns):
        await asyncio.sleep(0)


class Leader:
    def __init__(self, api):
        self.cluster, background = a_cluster(), Background()
        self.cluster.apply_nodes(Changes([stored(NODE, records.Node)], []))
        events = Events(None, 0, "", METRICS)
        self.writer = Writer(
            Patcher(api), self.cluster, Config(), SEAL, background, events, METRICS, lambda: None
        )
        self.cluster.pods.on_change = lambda entry, *_: self.writer.check(entry)

        async def follow(kind, apply):
            async for changes in api.watch(None, kind):
                apply(changes)

        self.term = asyncio.create_task(
            race(
                follow("limitranges", self.cluster.apply_rules),
                follow("resourcequotas", self.cluster.apply_rules),
                follow("pods", self.cluster.apply_pods),
                background.run(),
                self.writer.begin_writes(),
                self.writer.keep_repairing(),
                quotas.keep_quotas(self.cluster, self.writer.park, lambda: None),
            )
        )

    def entries(self):
        return [entry for entry in self.cluster.pods.by_id.values() if not entry.writing]

    def give(self, entry, share):
        """As the policy would: resize a running pod, or release a waiting one whose quota has room."""
        fact, facts = entry.fact, [other.fact for other in self.cluster.pods.by_id.values()]
        nothing, pod, shares = np.zeros((3, 0), int), np.array([fact.id]), np.array([share])
        if fact.node != NO_NODE:
            self.writer.carry_out(
                Plan(Releases(*nothing), Resizes(pod, shares, np.array([Cause.ROOM])), None, 0)
            )
            return False
        running = sum(other.request for other in facts if other.node != NO_NODE)
        most = self.cluster.namespaces.tenancy("default").most_cpu or math.inf
        if fact.waits_for_quota and running + fact.request > most:
            return False
        self.writer.carry_out(Plan(Releases(pod, shares, np.array([0])), Resizes(*nothing), None, 0))
        return True


class Run:
    def __init__(self, seed, api, webhook):
        self.random, self.api, self.webhook = random.Random(seed), api, webhook
        self.leader = None
        self.asked = {}  # by pod, then container
        self.saved = []  # pods as they once were, each with what it had asked for
        self.names = (f"p{number}" for number in range(999))
        self.tampered = set()
        self.tight_limits = {}  # by pod: which of its containers have the LimitRange's memory limit

    def a_name(self):
        return self.random.choice(sorted(self.api.pods) or [None])

    def a_request(self):
        """An owner's resize adds 2m, a figure that we never draw, or it could pass for ours."""
        return self.random.randrange(200, 3000, 100)

    async def create(self):
        asked = {name: self.a_request() for name in self.random.choice((["a"], ["a"], ["a", "b"]))}
        memory = self.random.choice(("1Ki", None))
        containers = (container(name, f"{cpu}m", memory=memory) for name, cpu in asked.items())
        annotations = self.random.choice(({}, {}, terms(alpha=1), terms(alpha=0.1)))
        await self.submit(a_pod(*containers, annotations=dict(annotations)), asked)

    async def submit(self, pod, asked):
        name = pod["metadata"]["name"] = next(self.names)
        await pass_time(5)  # for the webhook's watch: these tests give it no time to wait
        await self.api.create(pod)
        self.asked[name] = dict(asked)
        if self.api.webhook:
            assert self.total(self.api.pods) <= self.api.quota, "let in only because of a shrink"
        return name

    async def save(self):
        if (name := self.a_name()) and name not in self.tampered:
            self.saved.append((self.api.edit(name), dict(self.asked[name])))

    async def recreate(self):
        if self.saved:
            pod, asked = copy.deepcopy(self.random.choice(self.saved))
            pod["metadata"] = {"annotations": pod["metadata"]["annotations"]}
            if self.random.random() < 0.5:
                pod["spec"].pop("nodeName", None)
            name = await self.submit(pod, asked)
            if "nodeName" not in pod["spec"] and self.api.webhook:
                self.asked[name] = self.within_limits(name)

    async def delete(self):
        self.api.remove("pods", self.a_name())

    async def slip_past_the_webhook(self):
        self.api.webhook = None
        await self.create()

    def annotate(self, name, text):
        pod = self.api.edit(name)
        pod["metadata"]["annotations"].pop(ORIGINAL, None)
        pod["metadata"]["annotations"] |= {ORIGINAL: text} if text else {}
        self.api.store("pods", pod)
        self.tampered.add(name)

    async def tamper(self):
        """Remove, spoil or forge the annotation, or put an old one in its place."""
        if (name := self.a_name()) and (conditions := self.api.pods[name]["status"].get("conditions")):
            spec = cpu_of(self.api.pods[name])
            containers = {part: {"request": "8", "wrote": f"{cpu}m"} for part, cpu in spec.items()}
            forged = json.loads(conditions[0]["message"]) | {"generation": 999, "containers": containers}
            old = [pod["metadata"]["annotations"].get(ORIGINAL) for pod, _ in self.saved]
            self.annotate(name, self.random.choice([None, "{", json.dumps(forged), *old[-3:]]))

    async def borrow_a_record(self):
        """Create a pod at another's share, and then give it the other's record."""
        if self.saved and self.leader:
            other, _ = self.random.choice(self.saved)
            if (text := other["metadata"]["annotations"].get(ORIGINAL)) and min(
                cpu_of(other).values()
            ) >= 100:
                name = await self.submit(a_pod(*copy.deepcopy(other["spec"]["containers"])), cpu_of(other))
                await pass_time()
                self.annotate(name, text)
                await pass_time(200)  # for this leader to overwrite it

    async def resize_cpu(self):
        if name := self.a_name():
            cpu, part = self.a_request() + 2, self.random.choice(sorted(self.asked[name]))
            if cpu != cpu_of(self.api.pods[name])[part]:
                await self.resize(name, part, {"cpu": f"{cpu}m"})
                self.asked[name][part] = cpu

    async def resize_memory(self):
        if name := self.a_name():
            await self.resize(name, "a", {"memory": f"{self.random.randrange(1, 999)}Ki"})

    async def resize(self, name, part, requests):
        await self.api.resize(name, [{"name": part, "resources": {"requests": requests}}])
        self.tight_limits.pop(name, None)  # the owner's own resize takes in a LimitRange's defaults

    async def change_quota(self):
        self.api.remove("resourcequotas", "rule")
        if self.random.random() < 0.8:
            room = self.random.choice((-1000, 0, 0, 500, 2000))
            hard = {"cpu": f"{max(100, self.total(self.api.pods) + room)}m"}
            self.api.store("resourcequotas", {"metadata": {"name": "rule"}, "spec": {"hard": hard}})
        await pass_time(5)

    async def change_limit_range(self):
        self.api.remove("limitranges", "rule")
        if self.random.random() < 0.6:
            await pass_time()  # no resize is on its way
            limits = [{"type": "Container", **self.random.choice(LIMITS)}]
            self.api.store("limitranges", {"metadata": {"name": "rule"}, "spec": {"limits": limits}})
        await pass_time(5)

    async def change_leader(self):
        await self.stop_leading()
        self.leader = Leader(self.api) if self.random.random() < 0.7 else None

    async def stop_leading(self):
        if self.leader:
            await pass_time(1)  # for a new one to begin
            self.leader.term.cancel()
            with suppress(asyncio.CancelledError):
                await self.leader.term

    async def change_webhook(self):
        self.api.webhook = self.webhook if self.random.random() < 0.6 else None

    async def share(self):
        for entry in self.leader.entries() if self.leader else ():
            fact, asked = entry.fact, self.asked[entry.pod.metadata.name]
            share = self.random.choice(
                (fact.floor, fact.request, self.random.randint(fact.floor, fact.request))
            )
            split = entry.reading.sizing.split(share)
            if entry in self.leader.entries() and all(
                cpu % 100 != 2 or cpu == asked[part] for part, cpu in split.items()
            ):
                await self.give(entry, share)

    async def give(self, entry, share):
        if self.leader.give(entry, share):
            await pass_time()
            name = entry.pod.metadata.name
            pod = name in self.api.pods and self.api.edit(name)
            is_free = pod and not (pod["spec"].get("schedulingGates") or pod["spec"].get("nodeName"))
            if is_free and sum(cpu_of(pod).values()) == share:
                pod["spec"]["nodeName"] = "n"
                pod["metadata"]["generation"] -= 1  # a binding is no new generation
                self.api.store("pods", pod)

    def within_limits(self, name):
        limits = {
            found["name"]: found["resources"]["limits"].get("cpu", "1e6")
            for found in self.api.pods[name]["spec"]["containers"]
        }
        return {part: min(cpu, millicores(limits[part])) for part, cpu in self.asked[name].items()}

    def total(self, names):
        return sum(sum(self.within_limits(name).values()) for name in names)

    async def end_contention(self):
        for _ in range(3):
            await pass_time()
            for entry in sorted(self.leader.entries(), key=lambda entry: entry.fact.node == NO_NODE):
                if entry.fact.node == NO_NODE or entry.fact.spec != entry.fact.request:
                    await self.give(entry, entry.fact.request)
        await pass_time()

    def short(self, names):
        return {
            name: (cpu_of(self.api.pods[name]), self.within_limits(name))
            for name in names
            if cpu_of(self.api.pods[name]) != self.within_limits(name)
        }

    async def storm(self):
        api, chance = self.api, self.random.random

        def meddle():
            if chance() < 0.1:
                raise ApiError(self.random.choice((0, 403, 429)), "meddled with")

        api.meddle, api.lose_reply, api.webhook = meddle, lambda: chance() < 0.05, self.webhook
        owners = [self.create, self.slip_past_the_webhook, self.delete, self.resize_cpu]
        owners += [self.resize_memory] * 2
        editors = [self.save, self.save, self.recreate, self.tamper, self.tamper, self.borrow_a_record]
        operators = [self.change_quota, self.change_limit_range, self.change_webhook, self.change_leader]
        for step in [
            self.share,
            *self.random.choices([*owners, *editors, *operators, *[self.share] * 3], k=STEPS),
        ]:
            with suppress(ApiError):
                await step()
            await pass_time(self.random.choice((0, 1, 3, 8, 40)))
            for name, pod in api.pods.items():
                tight = [
                    found["resources"]["limits"].get("memory") == "1Mi" for found in pod["spec"]["containers"]
                ]
                assert self.tight_limits.setdefault(name, tight) == tight, "we added a limit that could kill"
        api.meddle, api.lose_reply = lambda: None, lambda: False

    async def calm(self):
        """All get their requests, if the quota holds the pods that run and those that are older than it."""
        await self.stop_leading()
        self.leader = Leader(self.api)
        await self.end_contention()
        pods, quota = self.api.pods, self.api.objects["resourcequotas"].get("rule")
        since = quota["metadata"]["creationTimestamp"] if quota else "never"
        running = [name for name in pods if "nodeName" in pods[name]["spec"]]
        owed = {*running, *(name for name in pods if pods[name]["metadata"]["creationTimestamp"] < since)}
        if self.total(owed) + 2 * (len(pods) - len(owed)) <= self.api.quota:  # a parked pod keeps 2m at most
            assert not self.short(owed) and len(owed) == len(running)

    async def play(self):
        self.leader, self.api.webhook = Leader(self.api), self.webhook
        for _ in range(3):
            await self.create()
        for _ in range(ROUNDS):
            await self.storm()
            await self.calm()
        self.api.remove("resourcequotas", "rule")
        await self.calm()
        await self.stop_leading()


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_each_pod_ends_at_what_it_asked_for(seed, monkeypatch):
    api = ModelApi()
    monkeypatch.setattr("scheduler.cluster.quota_guard.Watch", api.watch)
    monkeypatch.setattr("scheduler.control.writer.REPAIRS_PER_SECOND", math.inf)
    for pause in (
        "cluster.quota_guard.UNSEEN_SECONDS",
        "control.quotas.PAUSE_SECONDS",
        "control.writer.REPAIR_AFTER_SECONDS",
        "control.writer.PARK_AGAIN_SECONDS",
    ):
        monkeypatch.setattr(f"scheduler.{pause}", 0)
    guard = QuotaGuard(api, SEAL)
    await race(Run(seed, api, a_webhook(guard)).play(), guard.run())


async def test_a_repair_that_is_refused_is_tried_ever_less_often_and_at_last_done(monkeypatch):
    monkeypatch.setattr("scheduler.control.writer.REPAIRS_PER_SECOND", math.inf)
    monkeypatch.setattr("scheduler.control.writer.REPAIR_AFTER_SECONDS", 0.01)
    api, tries = ModelApi(), []
    run = Run(0, api, None)
    run.leader = Leader(api)
    name = await run.submit(a_pod(container(cpu="2")), {})
    await pass_time()
    await run.give(*run.leader.entries(), 1000)

    def refuse_six():
        tries.append(time.monotonic())
        if len(tries) <= 6:
            raise ApiError(403, "refused")

    api.meddle = refuse_six
    run.annotate(name, None)
    async with asyncio.timeout(30):
        while ORIGINAL not in api.pods[name]["metadata"]["annotations"]:
            await asyncio.sleep(0.01)
    assert tries[6] - tries[5] >= 0.32
    await run.stop_leading()
