"""Records a cluster as it runs, with nothing but `list` and `watch`."""

import asyncio
import math
import sys
import time
from collections import Counter, deque
from datetime import datetime
from pathlib import Path

from allocator.errors import UserError
from scheduler.cluster.watches import USE, rule_watches, total_use
from scheduler.gangs.following import POD_GROUPS
from scheduler.gangs.membership import POD_GROUP
from scheduler.gangs.roster import PodGroup
from scheduler.kube import ApiError, Changes, Client, Watch, list_all, records
from scheduler.kube.quantities import count, memory_bytes, millicores
from scheduler.kube.records import Node, Object, PodUse, Record
from scheduler.pods.reading import slim
from scheduler.support.tasks import race
from trace_replay.recording.rows import Life, kind_of
from trace_replay.recording.sheets import NodeSize, Recording
from trace_replay.traces.readers.pod_rows import Kind

PODS, NODES = "/api/v1/pods", "/api/v1/nodes"
DELETED_GROUPS = 10_000  # that are remembered, since a PodGroup may go before its pods


class _Times(Record, frozen=True):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(Record, frozen=True):
    running: _Times = _Times()
    terminated: _Times = _Times()


class _ContainerStatus(records.ContainerStatus, frozen=True):
    state: _State = _State()


class _Status(records.PodStatus, frozen=True):
    start_time: datetime | None = None
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(records.Pod, frozen=True):
    status: _Status = _Status()


async def watch(
    recording: Recording,
    kubeconfig: Path | None,
    context: str | None,
    until: asyncio.Event,
    seconds: float | None,
    use_seconds: float,
) -> None:
    async with Client(kubeconfig, context, agent="cpushare-record") as client:
        for path in PODS, NODES:
            try:
                await client.request("GET", path, query={"limit": 1}, timeout=15)
            except ApiError as error:
                raise UserError(f"cannot list {path}, which recording needs: {error}") from None
        recording.open()
        watcher = _Watcher(client, recording)
        try:
            await race(watcher.run(use_seconds), until.wait(), watcher.last(seconds))
        finally:
            watcher.finish()


class _Watcher:
    def __init__(self, client: Client, recording: Recording) -> None:
        self._client, self._recording = client, recording
        self._pods = Watch(client, PODS, _Pod, patience=10, keeps_last_states=True)
        self._lives: dict[str, Life] = {}  # by UID, as are the next two
        self._samples: Counter[str] = Counter()
        self._ended: set[str] = set()  # and not yet deleted
        self._nodes: dict[str, NodeSize] = {}
        self._node_names: dict[str, str] = {}
        self._listed, self._missed_ends = asyncio.Event(), 0
        self._no_use = "it had measured no pod"

    async def run(self, use_seconds: float) -> None:
        namespaces = Watch(self._client, "/api/v1/namespaces", Object, patience=120, optional=True)
        rules = rule_watches(self._client, optional=True)
        await race(
            self._follow_nodes(),
            self._follow_pods(),
            self._follow_settings(namespaces),
            self._follow_pod_groups(),
            *map(self._follow_rules, rules),
            self._poll_use(use_seconds),
        )

    async def last(self, seconds: float | None) -> None:
        await self._listed.wait()
        await (asyncio.sleep(seconds) if seconds else asyncio.Future())

    def finish(self) -> None:
        recording = self._recording
        for life in self._lives.values():
            recording.write(life)
        recording.finish_nodes(self._nodes)
        if self._no_use:
            recording.notes.append(f"metrics.k8s.io gave no use: {self._no_use}.")
        if self._missed_ends:
            recording.notes.append(
                f"{self._missed_ends:,} pods were deleted while the connection was lost, and count as ended "
                "when it broke. Any that came and went meanwhile are missing."
            )
        if (silence := time.monotonic() - self._pods.heard) > 30:
            recording.notes.append(f"The API server did not answer for the last {silence:,.0f} s.")

    async def _follow_settings(self, namespaces: Watch[Object]) -> None:
        async for changes in namespaces:
            self._recording.rows.namespaces.apply_settings(changes)

    async def _follow_pod_groups(self) -> None:
        sizes, deleted = self._recording.rows.pod_groups, deque[str]()
        keys: dict[str, tuple[str, str, str]] = {}  # by UID
        holders: dict[tuple[str, str, str], str] = {}  # the last UID to have each name
        async for changes in Watch(self._client, POD_GROUPS, PodGroup, patience=120, optional=True):
            for group in changes.updated:
                key = keys[group.metadata.uid] = POD_GROUP, group.metadata.namespace, group.metadata.name
                sizes[key], holders[key] = group.spec.min_member, group.metadata.uid
            deleted.extend(keys.keys() & changes.deleted)
            while len(deleted) > DELETED_GROUPS:
                if holders.get(key := keys.pop(uid := deleted.popleft())) == uid:
                    del sizes[key], holders[key]

    async def _follow_rules(self, rules: Watch) -> None:
        namespaces = self._recording.rows.namespaces
        async for changes in rules:
            for name, tenancy in namespaces.apply(changes).items():
                namespaces.change(name, tenancy)

    async def _follow_nodes(self) -> None:
        async for changes in Watch(self._client, NODES, Node):
            for uid in changes.deleted:
                if (name := self._node_names.pop(uid, "")) not in self._node_names.values():
                    self._nodes.pop(name, None)
            sizes = {node.metadata.name: _size(node) for node in changes.updated}
            self._node_names |= {node.metadata.uid: node.metadata.name for node in changes.updated}
            if changes.listed or not sizes.items() <= self._nodes.items():
                self._nodes |= sizes
                for life in self._lives.values() if changes.listed else ():
                    self._note_node_of(life.pod)
                self._recording.note_nodes(self._nodes)

    def _note_node_of(self, pod: records.Pod) -> None:
        node = self._nodes.get(pod.spec.node_name)
        if node and kind_of(pod) != Kind.daemon and self._recording.note_work_on(node):
            self._recording.note_nodes(self._nodes)

    async def _follow_pods(self) -> None:
        last_heard, owners = time.time(), set[str]()
        async for changes in self._pods:
            self._take(changes, owners, last_heard)
            if changes.listed and not self._listed.is_set():
                self._listed.set()
                print(
                    f"Recording {len(self._lives):,} pods and all new ones. Ctrl-C ends it.", file=sys.stderr
                )
            if not changes.listing:
                last_heard, owners = time.time(), set()

    def _take(self, changes: Changes[_Pod], owners: set[str], last_heard: float) -> None:
        """`owners` gathers the pods that own others: in a LIST, those may come first."""
        for pod in (*changes.updated, *changes.last_states):
            owners.update(owner.uid for owner in pod.metadata.owner_references if owner.kind == "Pod")
            if pod.ended and not self._listed.is_set():  # what is left of the past is no fair sample of it
                self._ended.add(pod.metadata.uid)
            elif pod.metadata.uid not in self._ended:
                self._observe(pod)
        for uid in owners & self._lives.keys():
            self._lives[uid].owns_pods = True
        for pod in changes.updated:
            if pod.ended and pod.metadata.uid in self._lives:
                self._end(pod.metadata.uid, time.time())
                self._ended.add(pod.metadata.uid)
        for uid in changes.deleted:
            self._ended.discard(uid)
            if uid in self._lives:
                self._missed_ends += changes.listed
                self._end(uid, last_heard if changes.listed else time.time())

    def _observe(self, pod: _Pod) -> None:
        metadata, status = pod.metadata, pod.status
        created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else time.time()
        life = self._lives.setdefault(metadata.uid, Life(pod, created))
        life.pod = slim(pod)
        was_refused = status.phase == "Failed" and not status.container_statuses
        if not was_refused and (status.start_time or status.phase in ("Running", "Succeeded")):
            life.started = status.start_time.timestamp() if status.start_time else life.started or time.time()
        states = [found.state for found in status.container_statuses]
        begins = (state.running.started_at or state.terminated.started_at for state in states)
        life.running = life.running or min((at.timestamp() for at in begins if at), default=None)
        if pod.ended:
            ends = [state.terminated.finished_at for state in states]
            last = max((end.timestamp() for end in ends if end), default=0)
            life.finished = last if last >= created else None
        self._note_node_of(pod)

    def _end(self, uid: str, seen_at: float) -> None:
        life = self._lives.pop(uid)
        life.finished = life.finished or math.floor(seen_at)  # as the API server's times are
        del self._samples[uid]
        self._recording.write(life)

    async def _poll_use(self, seconds: float) -> None:
        await self._listed.wait()
        while seconds:
            try:
                uses = await list_all(self._client, f"{USE}/pods", PodUse)
            except ApiError as error:
                uses, self._no_use = [], self._no_use and str(error)
            measured = {(use.metadata.namespace, use.metadata.name): total_use(use) for use in uses}
            for uid, life in self._lives.items():
                use = measured.get((life.pod.metadata.namespace, life.pod.metadata.name))
                if life.started and use is not None:
                    self._samples[uid] += 1
                    life.used = (life.used or 0) + (use - (life.used or 0)) / self._samples[uid]
                    self._no_use = ""
            await asyncio.sleep(seconds)
        await asyncio.Future()


def _size(node: Node) -> NodeSize:
    has = node.status.allocatable
    taints = frozenset((taint.key, taint.value) for taint in node.spec.taints)
    return NodeSize(
        millicores(has.get("cpu", "0")),
        memory_bytes(has.get("memory", "0")),
        count(has.get("pods", "0")),
        taints,
    )
