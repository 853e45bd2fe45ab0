"""`serve --dry-run`: what the policy would do if all pods, or a namespace's, had opted in. It only reads."""

import asyncio
import time
from typing import Any

from scheduler.cluster.cluster import Cluster
from scheduler.cluster.watches import Follower
from scheduler.control.solving import Solving
from scheduler.endpoints.monitoring import Monitor
from scheduler.kube import Client
from scheduler.kube.quantities import cpu_text
from scheduler.policy import Policy
from scheduler.policy.facts import NO_NODE, Kubelet, Outcome, Pod, as_facts
from scheduler.support.tasks import race
from scheduler.support.text_table import aligned

PAUSE_SECONDS = 10.0  # between rehearsals; ten times the last one's length if that is more
QUIET_SECONDS = 20.0  # of the policy's time with nothing to do, which ends a rehearsal
MOST_TICKS = 20_000


class DryRun:
    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        use_seconds: float,
        solving: Solving,
        monitor: Monitor,
        only: str | None,
    ) -> None:
        self._only = only
        self._cluster, self._solving, self._monitor = cluster, solving, monitor
        self._changed = asyncio.Event()
        self._follower = Follower(client, cluster, use_seconds, self._changed.set)

    async def run(self, once: bool) -> None:
        await race(self._follower.run(), self._keep_reporting(once))

    async def _keep_reporting(self, once: bool) -> None:
        cluster, last = self._cluster, ""
        await self._follower.first_round.wait()
        while True:
            await self._changed.wait()
            self._changed.clear()
            began = time.monotonic()
            policy = cluster.fresh_policy()
            entries, nodes = list(cluster.pods.by_id.values()), dict(cluster.nodes.ids.keys)
            before = {entry.fact.id: entry.fact for entry in entries}
            after = await asyncio.to_thread(
                self._rehearse,
                policy,
                dict(before),
                self._follower.measured,
                cluster.clock.now(),
            )
            pods = sorted(
                (entry.name, before[entry.fact.id], after[entry.fact.id])
                for entry in entries
                if self._only in (None, entry.pod.metadata.namespace)
            )
            if (text := _report(pods, nodes, len(cluster.nodes.present), self._only)) != last:
                print(last := text, flush=True)
            self._monitor.source, self._monitor.ready = (self._follower, cluster, policy), True
            if once:
                return
            await asyncio.sleep(max(PAUSE_SECONDS, 10 * (time.monotonic() - began)))

    def _rehearse(
        self, policy: Policy, pods: dict[int, Pod], use: dict[int, int], now: float
    ) -> dict[int, Pod]:
        """Run the policy to rest on a cluster that does all it is asked at once."""

        def change(pod: int, share: int, **more: Any) -> Pod:
            fact = pods[pod]
            pods[pod] = fact._replace(version=fact.version + 1, spec=share, held=share, actual=share, **more)
            return pods[pod]

        policy.observe_pods(as_facts(pods.values()), now)
        if use:
            policy.observe_use(list(use), list(use.values()), now)
        busy_at = now
        for _ in range(MOST_TICKS):
            plan, news = policy.tick(now), []
            for pod, share in zip(plan.resizes.pod.tolist(), plan.resizes.share.tolist(), strict=True):
                news.append(change(pod, share, kubelet=Kubelet.ACKNOWLEDGED))
                policy.resized([pod], Outcome.DONE, [pods[pod].version], now)
            for pod, share, node in zip(*(column.tolist() for column in plan.releases), strict=True):
                if node != NO_NODE:
                    news.append(change(pod, share, node=node, gated=False, unschedulable=False))
            if news:
                policy.observe_pods(as_facts(news), now)
                busy_at = now
            if plan.batch is not None:
                policy.accept(plan.batch, self._solving.solve_now(plan.batch), now)
            elif not news:
                now = max(plan.wake, now + 0.01)
                if now > busy_at + QUIET_SECONDS:
                    break
        return pods


def _report(
    pods: list[tuple[str, Pod, Pod]], nodes: dict[int, str], node_count: int, only: str | None
) -> str:
    rows = []
    for name, now, then in pods:
        starts = now.node != then.node
        if starts or now.spec != then.spec:
            action = "start" if starts else "shrink" if then.spec < now.spec else "grow"
            figures = map(cpu_text, (now.spec, then.spec, now.floor, now.ceiling))
            rows.append((name, action, nodes[then.node], *figures))
    counts = {action: sum(row[1] == action for row in rows) for action in ("start", "shrink", "grow")}
    elastic = sum(now.floor < now.ceiling for _, now, _ in pods)
    waiting = sum(then.node == NO_NODE for _, _, then in pods)
    where, premise = (f" in {only}", "Had it been labelled") if only else ("", "Had all opted in")
    summary = (
        f"Dry run: nothing was changed. Nodes: {node_count}. Pods{where}: {len(pods)},"
        f" of which {elastic} could be resized."
        f" {premise}, cpushare would start {counts['start']}, shrink {counts['shrink']} and grow"
        f" {counts['grow']}; {waiting} would still wait."
    )
    header = ("POD", "WOULD", "NODE", "CPU NOW", "CPU THEN", "FLOOR", "CEILING")
    return f"{aligned([header, *rows])}\n{summary}" if rows else summary
