"""Replays on a real control plane.

with open_cluster("local") as cluster:
    run = cluster.replay(cluster.fit(scenario), Contender("cpushare"))
"""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import uvloop

from allocator.errors import UserError
from scheduler.kube import Client
from scheduler.kube.records import Object
from trace_replay.clusters.control_plane.writing import Writer
from trace_replay.clusters.replay import burning
from trace_replay.clusters.replay.driver import Driver
from trace_replay.clusters.replay.entry import Entry
from trace_replay.clusters.replay.kind import kind_site
from trace_replay.clusters.replay.pods import REPLAY, PodMaker
from trace_replay.clusters.replay.sites import ExistingSite, LocalSite, Stage
from trace_replay.clusters.virtual.audit import Auditor
from trace_replay.clusters.virtual.kubelet import VirtualKubelet
from trace_replay.clusters.virtual.metrics_api import serve_metrics
from trace_replay.clusters.virtual.nodes import VirtualNodes
from trace_replay.contenders import Contender
from trace_replay.run import Run
from trace_replay.workload import Nodes, Scenario

SPEED = 3.0  # faster, and two cores fall behind in a burst; slower, and two policies take over ten minutes


@dataclass(frozen=True)
class LiveCluster:
    site: LocalSite | ExistingSite
    image: str | None  # of pods that burn CPU on real nodes; None for virtual nodes

    @property
    def usual_speed(self) -> float:
        return 1.0 if self.image else SPEED

    def fit(self, scenario: Scenario) -> Scenario:
        """The scenario to replay here: the same one, unless the nodes are real."""

        async def room() -> Nodes:
            async with Client(self.site.kubeconfig) as client:
                return await burning.free_room(client)

        if scenario.workload.task_terms is not None:
            note = "A real control plane replays no namespaces, limits, priorities or fixed pods."
            scenario = replace(scenario, workload=scenario.workload.noting(note))
        return burning.fit(scenario, asyncio.run(room())) if self.image else scenario

    def replay(
        self,
        scenario: Scenario,
        contender: Contender,
        *,
        speed: float | None = None,
        on_progress: Callable[[int], None] = lambda pods_ended: None,
        **terms: Any,
    ) -> Run:
        """`terms` are `settings`, `latencies`, `alpha` and `beta`, as for the simulator."""
        entry = Entry(contender, speed or self.usual_speed, **terms)
        namespace = f"cpushare-replay-{secrets.token_hex(4)}"
        requests = scenario.workload.task_request
        if contender.uses_kube_scheduler:
            requests = contender.requests(requests)
        with self.site.stage(namespace, entry) as stage:
            maker = PodMaker(
                scenario.workload, namespace, stage.scheduler, requests, stage.gated, self.image, entry.speed
            )
            if not self.image:
                return uvloop.run(_on_virtual_nodes(stage, maker, scenario.nodes, entry, on_progress))
            run = uvloop.run(_on_real_nodes(stage, maker, on_progress))
        run.notes.append(burning.prediction(scenario, entry))
        return run


@contextmanager
def open_cluster(
    cluster: str,
    kubeconfig: Path | None = None,
    *,
    burn: bool = False,
    image: str | None = None,
    node_image: str | None = None,
    cpushare_image: str | None = None,
) -> Iterator[LiveCluster]:
    """`cluster` is local or kind, unless a `kubeconfig` names an existing one."""
    if burn and not kubeconfig and cluster == "local":
        raise UserError("--burn needs real nodes: use --cluster kind or --kubeconfig")
    with ExitStack() as stack:
        site: LocalSite | ExistingSite
        if kubeconfig:
            site = ExistingSite(kubeconfig)
        elif cluster == "local":
            site = LocalSite()
        else:
            site = stack.enter_context(kind_site(burn, node_image, cpushare_image))
        yield LiveCluster(site, (image or burning.IMAGE) if burn else None)


async def _on_real_nodes(stage: Stage, maker: PodMaker, on_progress: Callable[[int], None]) -> Run:
    async with Client(stage.kubeconfig, agent="replay") as client:
        driver = Driver(Writer(client), maker, Auditor(await burning.real_nodes(client)))
        run = await driver.run(on_progress, stage.check)
    run.notes += driver.lag_notes()
    return run


async def _on_virtual_nodes(
    stage: Stage, maker: PodMaker, sizes: Nodes, entry: Entry, on_progress: Callable[[int], None]
) -> Run:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(stage.kubeconfig, agent="replay"))
        writer, nodes = Writer(client), await _nodes_apart(client, sizes, maker.namespace)
        kubelet = VirtualKubelet(
            writer, nodes, entry.latencies, speed=entry.speed, work=maker.work, namespace=maker.namespace
        )
        await nodes.register(writer)
        if stage.plane:
            await stack.enter_async_context(serve_metrics(stage.plane, kubelet, writer))
        else:
            await nodes.make_up_for_daemons(writer)
        driver = Driver(Writer(client), maker, Auditor(nodes.allocatable), kubelet.used)
        run = await driver.run(on_progress, stage.check, kubelet.run())
    run.notes += driver.lag_notes()
    if not stage.plane and not entry.contender.uses_kube_scheduler:
        run.notes.append("On this cluster the policy saw no measured use of the virtual pods.")
    return run


async def _nodes_apart(client: Client, sizes: Nodes, namespace: str) -> VirtualNodes:
    """Nodes that repel other pods, load balancers and autoscalers, and that go when the namespace does."""
    owner = await client.get(f"/api/v1/namespaces/{namespace}", Object)
    return VirtualNodes(
        sizes,
        prefix=namespace,
        labels={REPLAY: namespace, "node.kubernetes.io/exclude-from-external-load-balancers": "true"},
        annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"},
        taints=[
            {"key": REPLAY, "value": namespace, "effect": effect} for effect in ("NoSchedule", "NoExecute")
        ],
        owners=[{"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": owner.metadata.uid}],
    )
