"""Keeps our copy of the cluster up to date: the watches, and the polling of measured use."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial

import msgspec

from scheduler.cluster.cluster import Cluster
from scheduler.gangs.following import follow_pod_groups, follow_succeeded
from scheduler.kube import ApiError, Changes, Client, Watch
from scheduler.kube.quantities import millicores
from scheduler.kube.records import Node, Object, Pod, PodUse
from scheduler.kube.rules import Autoscaler, LimitRange, ResourceQuota
from scheduler.kube.watching import SLICE, decode_each, pages
from scheduler.pods.tenancy import Rule
from scheduler.support.tasks import give_way, race

log = logging.getLogger(__name__)

NOT_ENDED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
RULES: tuple[tuple[str, str, type[Rule]], ...] = (  # all that a namespace's Tenancy is made from
    ("/api/v1", "limitranges", LimitRange),
    ("/api/v1", "resourcequotas", ResourceQuota),
    ("/apis/autoscaling/v2", "horizontalpodautoscalers", Autoscaler),
    ("/apis/autoscaling.k8s.io/v1", "verticalpodautoscalers", Autoscaler),
)
USE = "/apis/metrics.k8s.io/v1beta1"
_ONE_REPLY_PODS = 2000  # metrics.k8s.io does not page, so a larger cluster is read a namespace at a time
_decoder = msgspec.json.Decoder(PodUse)


class Follower:
    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        use_seconds: float,
        on_news: Callable[[], None],
        stands_by: bool = False,
    ) -> None:
        """If it `stands_by`, another replica may write until `catch_up` is called."""
        self._client, self._cluster, self._on_news = client, cluster, on_news
        self._use_seconds = use_seconds
        self._nodes = Watch(client, "/api/v1/nodes", Node)
        self._pods = Watch(client, "/api/v1/pods", Pod, NOT_ENDED, patience=10)
        self._rules = rule_watches(client)
        self._stores = {
            Watch(client, store.path, store.kind, patience=120, optional=True): store
            for store in (cluster.budgets, *cluster.pods.verdicts.stores)
        }
        self._namespaces = Watch(client, "/api/v1/namespaces", Object, patience=120, optional=True)
        self._first = (self._nodes, self._namespaces, *self._stores, *self._rules)
        self._listed = {watch: asyncio.Event() for watch in (self._pods, *self._first)}
        self.warm = self._listed[self._pods]
        self._called_up, self._caught_up = asyncio.Event(), asyncio.Event()
        if not stands_by:
            self._caught_up.set()
        self.first_round = asyncio.Event()  # measured use, too, has been asked for
        self.measured: dict[int, int] = {}  # millicores by pod id

    def ages(self) -> dict[str, float]:
        return {"pods": time.monotonic() - self._pods.heard, "nodes": time.monotonic() - self._nodes.heard}

    @property
    def current(self) -> bool:
        """False until the first LIST is complete, and again from a gap in the watch until the next is."""
        return self.warm.is_set() and not self._pods.behind

    async def run(self) -> None:
        try:
            await race(
                self._follow(self._nodes, self._cluster.apply_nodes),
                *(self._follow(watch, self._cluster.apply_rules) for watch in self._rules),
                *(self._follow(watch, store.apply) for watch, store in self._stores.items()),
                self._follow_namespaces(),
                self._follow_pods(),
                follow_succeeded(self._client, self._cluster.pods.gangs, self._on_news),
                follow_pod_groups(self._client, self._cluster.pods.gangs, self._reread),
                self._poll_use(),
            )
        finally:
            gc.unfreeze()

    async def catch_up(self) -> None:
        """Return once a standby's copy shows every write to a pod that had landed before this call.

        Of the kinds that we watch, a leader writes no other.
        """
        self._called_up.set()
        await self._caught_up.wait()

    async def _follow(
        self, watch: Watch, apply: Callable[[Changes], bool], batches: AsyncIterable[Changes] | None = None
    ) -> None:
        async for changes in batches or watch:
            news = apply(changes)
            if changes.listed:
                self._listed[watch].set()
            if news or changes.listed:
                self._on_news()

    async def _follow_namespaces(self) -> None:
        cluster = self._cluster
        async for changes in self._namespaces:
            for name in cluster.namespaces.apply_settings(changes):
                # By node, lest one of them be shrunk for a neighbour that has already left cpushare.
                entries = sorted(cluster.pods.by_name.get(name, {}).values(), key=lambda it: it.fact.node)
                await self._reread(entry.pod.metadata.uid for entry in entries)
            if changes.listed:
                self._listed[self._namespaces].set()
            self._on_news()

    async def _reread(self, uids: Iterable[str]) -> None:
        """A namespace or a gang may have any number of pods, so they are read again a few at a time."""
        entries = list(filter(None, map(self._cluster.pods.by_uid.get, uids)))
        for start in range(0, len(entries), 2 * SLICE):
            self._cluster.reread(entries[start : start + 2 * SLICE])
            self._on_news()
            await give_way()

    async def _follow_pods(self) -> None:
        # Last, so that no pod is read without its namespace's rules.
        for watch in self._first:
            await self._listed[watch].wait()
        follow = partial(self._follow, self._pods, self._cluster.apply_pods)
        if not self._caught_up.is_set():
            await race(follow(), self._until_called_up())
            await follow(self._pods.catch_up())
            self._caught_up.set()
        await follow()

    async def _until_called_up(self) -> None:
        await self._called_up.wait()
        await self.warm.wait()

    async def _poll_use(self) -> None:
        cluster = self._cluster
        period = self._use_seconds / cluster.clock.scale
        await self.warm.wait()
        gc.freeze()  # or each full collection would walk the whole copy while filter waits
        log.info("read the cluster", extra={"pods": len(cluster.pods.by_id)})
        await self._caught_up.wait()
        while period:
            measured, pause = {}, period
            try:
                measured = await self._read_use() if cluster.pods.managed.total() else {}
            except ApiError as error:
                pause = 4 * period if error.status == 404 else period
                level = logging.WARNING if self.measured else logging.DEBUG
                log.log(level, "no measured use", extra={"error": str(error)})
            if measured or self.measured:
                self.measured = measured
                cluster.policy.observe_use(list(measured), list(measured.values()), cluster.clock.now())
                self._on_news()
            self.first_round.set()
            await asyncio.sleep(pause)
        self.first_round.set()
        await asyncio.Future()

    async def _read_use(self) -> dict[int, int]:
        by_name, measured = self._cluster.pods.by_name, {}
        few = len(self._cluster.pods.by_id) <= _ONE_REPLY_PODS
        for scope in [""] if few else [f"/namespaces/{namespace}" for namespace in by_name]:
            async for page in pages(self._client, f"{USE}{scope}/pods"):
                items = page.items or []
                for start in range(0, len(items), 4 * SLICE):
                    for use in decode_each(_decoder, items[start : start + 4 * SLICE]):
                        entry = by_name.get(use.metadata.namespace, {}).get(use.metadata.name)
                        if entry and entry.pod.spec.node_name and (cpu := total_use(use)) is not None:
                            measured[entry.fact.id] = cpu
                    await give_way()
        return measured


def rule_watches(client: Client, *, optional: bool = False) -> list[Watch]:
    return [
        Watch(client, f"{api}/{plural}", kind, patience=120, optional=optional or kind is Autoscaler)
        for api, plural, kind in RULES
    ]


def total_use(use: PodUse) -> int | None:
    try:
        return sum(millicores(found.usage.cpu or "") for found in use.containers) if use.containers else None
    except ValueError:
        return None
