"""A cluster that is ours alone, with cpushare installed from the chart."""

import asyncio
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from scheduler.kube import ApiError, Client
from scheduler.support import names
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.processes import START_SECONDS
from trace_replay.clusters.control_plane.schedulers import DEFAULT_SCHEDULER
from trace_replay.clusters.replay.engine import SHIPPED
from trace_replay.clusters.replay.entry import Entry
from trace_replay.clusters.replay.obstacles import broken_container, unplaced
from trace_replay.clusters.replay.sites import ExistingSite, Stage
from trace_replay.clusters.replay.steps import Step

NAMESPACE = "cpushare-system"
UNSCHEDULABLE_SECONDS = 20.0  # twice the default scheduler's longest backoff
_NEED_TORCH = ("clstm-paper", "gd", "gdm")
_HERE = f"/api/v1/namespaces/{NAMESPACE}"
_DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/cpushare"


class ChartSite(ExistingSite):
    """The nodes must have the image. `values` are the chart's, for every run."""

    def __init__(self, kubeconfig: Path, values: Mapping[str, Any]):
        super().__init__(kubeconfig)
        self._values = {**values, "replicas": 1}
        self._install("Installing the chart", {})  # now, so that every policy meets the same cluster

    @contextmanager
    def stage(self, namespace: str, entry: Entry) -> Iterator[Stage]:
        if entry.contender.from_file or entry.contender.solver in _NEED_TORCH:  # the image has neither
            with super().stage(namespace, entry) as stage:
                yield stage
            return
        stock = entry.contender.uses_kube_scheduler
        with self.borrow(namespace):
            if not stock:
                values = {"config": entry.config(), "extraArgs": entry.flags()}
                self._install(f"Upgrading the chart to run {entry.contender.spec}", values)
            yield Stage(self.kubeconfig, DEFAULT_SCHEDULER if stock else names.SCHEDULER)

    def _install(self, title: str, values: Mapping[str, Any]) -> None:
        step = Step(title)
        with tempfile.NamedTemporaryFile("w") as file:
            yaml.safe_dump({**self._values, **values}, file)
            file.flush()
            step.run(
                *(program("helm"), "upgrade", "--install", "cpushare", (SHIPPED / "chart").resolve()),
                *(f"--kubeconfig={self.kubeconfig}", f"--namespace={NAMESPACE}", "--create-namespace"),
                f"--values={file.name}",
                environment={"KUBECACHEDIR": str(self.kubeconfig.with_name("cache"))},
            )
        asyncio.run(self._wait_for_leader(step))

    async def _wait_for_leader(self, step: Step) -> None:
        """Helm's own --wait would sit out its time-out, and not say why."""
        hopeful_at = step.seconds
        async with Client(self.kubeconfig) as client:
            while True:
                replaced = await _replaced(client)
                pods = (await client.get(f"{_HERE}/pods", dict))["items"]
                replaced &= len(pods) == 1  # until the old pod has gone, the new one may wait for its room
                if replaced and await _leads(client):
                    return
                if replaced and (cause := broken_container(pods[0])):
                    raise step.failure(f"cpushare's pod cannot start: {cause}")
                no_node = unplaced(pods[0]) if replaced else ""
                if not no_node:
                    hopeful_at = step.seconds
                elif step.seconds - hopeful_at > UNSCHEDULABLE_SECONDS:
                    raise step.failure(f"cpushare's pod cannot be scheduled: {no_node}")
                news = ", ".join(f"{pod['metadata']['name']} is {pod['status']['phase']}" for pod in pods)
                if step.seconds > START_SECONDS:
                    raise step.failure(f"no replica leads after {START_SECONDS:.0f} s: {news or 'no pod'}")
                step.progress(news)
                await asyncio.sleep(0.5)


async def _replaced(client: Client) -> bool:
    """Whether the replica with the latest values exists."""
    deployment = await client.get(_DEPLOYMENT, dict)
    status = deployment["status"]
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return seen and status.get("replicas") == status.get("updatedReplicas") == 1


async def _leads(client: Client) -> bool:
    with suppress(ApiError):
        return bool(await client.request("GET", f"{_HERE}/services/cpushare:9090/proxy/leader"))
    return False
