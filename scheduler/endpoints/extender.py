"""kube-scheduler's four calls. filter, prioritize and preempt read only the ledger."""

import asyncio
import time
from itertools import compress, repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from scheduler.cluster.pods import Entry
from scheduler.control.binding import Binder
from scheduler.control.controller import Controller
from scheduler.control.preemption import Victims, choose_victims
from scheduler.endpoints.http import Verb
from scheduler.kube.records import Record
from scheduler.placement.verdict import OUR_REASON

TERM_SECONDS = 25.0  # that a preemption waits for this replica to lead
WATCH_SECONDS = 3.0  # that we wait for our watch to show what kube-scheduler's has


class _Identity(Record, frozen=True):
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Named(Record, frozen=True):
    metadata: _Identity


class _Preferences(Record, frozen=True):
    preferred_during_scheduling_ignored_during_execution: list[Raw] | None = None


class _Spec(Record, frozen=True):
    affinity: dict[str, _Preferences] | None = None
    topology_spread_constraints: list[Raw] | None = None


class _Pod(_Named, frozen=True):
    spec: _Spec = _Spec()

    @property
    def has_preferences(self) -> bool:
        affinities = (self.spec.affinity or {}).values()
        preferred = (found.preferred_during_scheduling_ignored_during_execution for found in affinities)
        return bool(self.spec.topology_spread_constraints) or any(preferred)


class _NodeList(Record, frozen=True):
    items: list[Raw] | None = None


class _Victim(msgspec.Struct, rename={"uid": "UID"}):
    uid: str = ""
    metadata: _Identity = _Identity()  # in its place, without nodeCacheCapable


class _Victims(msgspec.Struct, rename={"pods": "Pods", "violations": "NumPDBViolations"}):
    pods: list[_Victim] | None = None
    violations: int = 0

    def read(self) -> Victims:
        return Victims([pod.uid or pod.metadata.uid for pod in self.pods or ()], self.violations)


class Offer(msgspec.Struct, rename="pascal"):
    pod: _Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None  # in place of the names, without nodeCacheCapable

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        return [msgspec.json.decode(node, type=_Named).metadata.name for node in self.objects()]

    def objects(self) -> list[Raw]:
        return (self.nodes and self.nodes.items) or []


class Binding(msgspec.Struct, rename={"uid": "PodUID", "node": "Node"}):
    uid: str
    node: str


class Preemption(msgspec.Struct, rename="pascal"):
    pod: _Named
    node_name_to_meta_victims: dict[str, _Victims] | None = None
    node_name_to_victims: dict[str, _Victims] | None = None


class Extender:
    """kube-scheduler retries an `Error` in a second, and a plain rejection when the cluster changes."""

    def __init__(self) -> None:
        self._term: tuple[Controller, Binder] | None = None

    def serve_for(self, controller: Controller | None) -> None:
        self._term = (controller, Binder(controller)) if controller else None

    @property
    def verbs(self) -> dict[str, Verb]:
        return {
            "filter": (Offer, self.filter),
            "prioritize": (Offer, self.prioritize),
            "bind": (Binding, self.bind),
            "preempt": (Preemption, self.preempt),
        }

    async def filter(self, offer: Offer) -> dict[str, Any]:
        names = offer.names()
        entry = await self._find(offer.pod.metadata)
        if entry is None or self._term is None:
            return {"Error": self._why_not()}
        controller = self._term[0]
        controller.overtaking.forget(entry)
        if is_news := controller.cluster.pods.note_offer(entry, names):
            controller.wake()
        if is_news or not entry.released:
            controller.catch_up()
        cluster = controller.cluster
        nodes = _ids(controller, names)
        passed = np.flatnonzero(cluster.policy.filter(entry.fact.id, nodes))
        # With one node left kube-scheduler skips prioritize and all its own scoring. So choose here, unless
        # it has preferences to weigh: the pod's, a taint's, or its own to spread a service.
        undecided = offer.pod.has_preferences or entry.fact.long_running or cluster.nodes.soft_tainted
        if len(passed) > 1 and not undecided:
            passed = passed[[cluster.policy.score(entry.fact.id, nodes[passed]).argmax()]]
        taken = passed.tolist()
        reply: dict[str, Any] = {"NodeNames": [names[index] for index in taken]}
        if offer.node_names is None:
            reply["Nodes"] = {"items": [offer.objects()[index] for index in taken]}
        if not reply["NodeNames"]:
            # kube-scheduler shows the reasons only when no node is left.
            entry.turned_away = True
            view = cluster.policy.describe_pod(entry.fact.id)
            reply["FailedNodes"] = dict.fromkeys(
                names, f"{OUR_REASON}{(view and view.waits_because) or 'no room'}"
            )
        return reply

    async def prioritize(self, offer: Offer) -> list["_Score"]:
        controller = self._term and self._term[0]
        entry = controller.cluster.pods.by_uid.get(offer.pod.metadata.uid) if controller else None
        if not controller or entry is None:
            return []
        names = offer.names()
        scores = controller.cluster.policy.score(entry.fact.id, _ids(controller, names)).tolist()
        return list(compress(map(_Score, names, scores), scores))  # a node that is left out scores 0

    async def bind(self, binding: Binding) -> dict[str, str]:
        entry = await self._find(_Identity(uid=binding.uid))
        if entry and self._term:
            await self._term[0].placeholders.make_way(entry)
        if entry is None or self._term is None:
            return {"Error": self._why_not()}
        return {"Error": await self._term[1].bind(entry, binding.node)}

    async def preempt(self, preemption: Preemption) -> dict[str, Any]:
        # kube-scheduler schedules nothing without us, so it loses nothing by waiting.
        deadline = time.monotonic() + TERM_SECONDS
        while not (self._term and self._term[0].working) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        entry = await self._find(preemption.pod.metadata)
        chosen: dict[str, Victims] = {}
        if entry and self._term:
            controller = self._term[0]
            controller.cluster.pods.note_preemption(entry)
            controller.cluster.policy.outrank(entry.fact.id)
            controller.wake()
            controller.catch_up()
            entry.turned_away = True
            if controller.working:
                given = preemption.node_name_to_meta_victims or preemption.node_name_to_victims or {}
                proposed = {node: found.read() for node, found in given.items()}
                chosen = choose_victims(controller.cluster, entry, proposed)
        if self._term:
            postponed = self._term[0].postponed
            (postponed.discard if chosen else postponed.add)(preemption.pod.metadata.uid)
        reply = {
            node: {"Pods": [{"UID": uid} for uid in victims.uids], "NumPDBViolations": victims.violations}
            for node, victims in chosen.items()
        }
        return {"NodeNameToMetaVictims": reply}

    async def _find(self, pod: _Identity) -> Entry | None:
        """The pod, once we know as much as the caller, whose word alone could revive a deleted pod."""
        version = int(pod.resource_version) if pod.resource_version.isdecimal() else 0
        deadline = asyncio.get_running_loop().time() + WATCH_SECONDS
        while self._term and (controller := self._term[0]).answering:
            entry = controller.cluster.pods.by_uid.get(pod.uid)
            if entry and entry.fact.version >= version:
                return entry if entry.fact.managed else None
            if controller.cluster.pods.has_ended(pod.uid):
                break
            try:
                async with asyncio.timeout_at(deadline):
                    await controller.news.wait()
            except TimeoutError:
                break
        return None

    def _why_not(self) -> str:
        if self._term is None:
            return "this replica of cpushare is not the leader"
        if not self._term[0].answering:
            return "cpushare is reading the cluster, or stopping"
        return "cpushare does not know this pod as one of its own"


class _Score(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def _ids(controller: Controller, names: list[str]) -> np.ndarray:
    return np.fromiter(map(controller.cluster.nodes.present.get, names, repeat(-1)), np.int64, len(names))
