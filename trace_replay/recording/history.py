"""Rebuilds past pods and nodes from kube-state-metrics' and cAdvisor's series, an hour at a time."""

import math
import re
from collections import defaultdict
from collections.abc import Callable

from allocator.errors import UserError
from scheduler.config import Config
from scheduler.gangs.membership import KUEUE_COUNT, KUEUE_FAST
from scheduler.pods.fixed_load import KUEUE_GROUP, KUEUE_MANAGED
from scheduler.producers import PRODUCERS
from scheduler.support import names
from trace_replay.recording.past_pods import Past, life_of
from trace_replay.recording.prometheus import Labels, Prometheus, Series
from trace_replay.recording.sheets import NodeSize, Recording

SPAN = 3600  # seconds that one query covers
LOOKS = 240  # in a span, for the last sample of a series
CPU_USE = "container_cpu_usage_seconds_total"
# Where a scrape's own labels clash with a series', Prometheus renames the series'.
POD = "namespace,pod,uid,exported_namespace,exported_pod"
FACTS = {
    "info": "node,priority_class",
    "owner": "owner_kind,owner_name,owner_is_controller",
    "restart_policy": "type",
    "scheduler": "name",
}


class History:
    def __init__(self, prometheus: Prometheus, recording: Recording, config: Config) -> None:
        self._prometheus, self._recording = prometheus, recording
        producers = (*config.pods.producers, *PRODUCERS)
        self._labels = {names.ENABLED, KUEUE_MANAGED, KUEUE_GROUP} | {
            key.partition("=")[0] for one in producers for key in (one.label, *one.job, *one.leaders)
        }
        self._annotations = {key for key in vars(names).values() if str(key).startswith(names.PREFIX)}
        self._annotations |= {KUEUE_GROUP, KUEUE_COUNT, KUEUE_FAST}
        self._pods: dict[tuple[str, str, str], Past] = {}
        self._nodes: dict[str, NodeSize] = {}
        self._has_use = self._has_metadata = False
        self._start = self._end = self._span = 0.0

    def record(self, seconds: int, on_progress: Callable[[float], None]) -> None:
        """If it is cut short, the files hold the time that was read."""
        now = self._prometheus.now()
        self._start, self._span = now - seconds, math.ceil(seconds / math.ceil(seconds / SPAN))
        self._recording.open()
        found = False
        try:
            for spans_left in reversed(range(math.ceil(seconds / SPAN))):
                self._end = now - spans_left * self._span
                found |= self._read_span()
                on_progress((self._end - self._start) / seconds)
        finally:
            self._write(list(self._pods))
            self._recording.finish_nodes(self._nodes)
        if not found:
            raise UserError(
                f"{self._prometheus.name} has no kube_pod_created in that time: "
                "it must scrape kube-state-metrics, and the series must have each --label"
            )
        notes = self._recording.notes
        notes.append("Prometheus shows no priorities, and no pod that came and went between two scrapes.")
        if not self._has_use:
            notes.append(f"It has no {CPU_USE}, which cAdvisor exports, so no use is known.")
        if not self._has_metadata:
            notes.append(
                "It has none of the labels and annotations that name jobs, so jobs follow owners alone."
            )

    def _most(self, metric: str, by: str, *matchers: str) -> Series:
        series = self._prometheus.select(metric, *matchers)
        return self._prometheus.ask(f"max by ({by}) (max_over_time({series}[{self._span}s]))", self._end)

    def _scraped(self, extreme: str, metric: str, by: str, *matchers: str) -> Series:
        return self._when(extreme, self._prometheus.select(metric, *matchers), by)

    def _when(self, extreme: str, series: str, by: str) -> Series:
        """The time of the first sample (min) or the last (max)."""
        step = math.ceil(self._span / LOOKS)
        query = f"{extreme} by ({by}) ({extreme}_over_time(timestamp({series})[{self._span}s:{step}s]))"
        return self._prometheus.ask(query, self._end)

    def _of_pods(self, series: Series) -> list[tuple[Past, Labels, float]]:
        return [(past, *one) for one in series if (past := self._pods.get(_key(one[0])))]

    def _read_span(self) -> bool:
        """Returns whether it has any pod. One without is a gap in the series, and ends none."""
        created = {_key(labels): time for labels, time in self._most("kube_pod_created", POD)}
        if not created:
            return False
        for past in self._pods.values():
            past.is_there = past.is_running = False
        self._write([key for key in self._pods if key not in created])
        for key, time in created.items():
            self._pods.setdefault(key, Past(*key, {"created": time}))
        self._read_lives()
        self._read_specs()
        self._read_use()
        self._read_nodes()
        return True

    def _read_lives(self) -> None:
        for name in "start_time", "container_state_started", "completion_time":
            for past, _, time in self._of_pods(self._most(f"kube_pod_{name}", POD)):
                past.times[name] = time
        for past, _, time in self._of_pods(self._scraped("max", "kube_pod_created", POD)):
            past.seen_at = time
        ask, select = self._prometheus.ask, self._prometheus.select
        # A pod that its kubelet evicted or refused has no completion time.
        ended = select("kube_pod_status_phase", 'phase=~"Succeeded|Failed"') + " == 1"
        for past, _, time in self._of_pods(self._when("min", ended, POD)):
            past.times.setdefault("ended", time)
        there, running = (
            {_key(labels) for labels, value in ask(f"max by ({POD}) ({series})", self._end) if value}
            for series in (select("kube_pod_created"), select("kube_pod_status_phase", 'phase="Running"'))
        )
        for key, past in self._pods.items():
            past.is_there, past.is_running = key in there, key in running

    def _read_specs(self) -> None:
        metadata = {"labels": self._metadata("label"), "annotations": self._metadata("annotation")}
        for metric, by in (FACTS | {name: ",".join(keys) for name, keys in metadata.items()}).items():
            for past, labels, _ in self._of_pods(self._most(f"kube_pod_{metric}", f"{POD},{by}")):
                if (
                    metric != "owner"
                    or labels.get("owner_is_controller") == "true"
                    or "owner_name" not in past.facts
                ):
                    past.facts |= {key: labels[key] for key in by.split(",") if labels.get(key)}
        containers = f"{POD},container,exported_container"
        for is_init, prefix in (False, "kube_pod_container"), (True, "kube_pod_init_container"):
            for side in "requests", "limits":
                # The largest, as a resize of cpushare's leaves a request at or below the original.
                series = self._most(f"{prefix}_resource_{side}", f"{containers},resource,unit")
                for past, labels, value in self._of_pods(series):
                    amounts = past.container(labels, is_init)["resources"].setdefault(side, {})
                    name = ("device/" if labels.get("unit") == "integer" else "") + labels.get("resource", "")
                    amounts[name] = f"{max(value, float(amounts.get(name, 0))):.3f}"
        sidecars = self._most("kube_pod_init_container_info", containers, 'restart_policy="Always"')
        for past, labels, _ in self._of_pods(sidecars):
            past.container(labels, is_init=True)["restartPolicy"] = "Always"
        by_name = self._by_name()
        for past in self._pods.values():
            if past.facts.get("owner_kind") == "Pod" and (
                owners := by_name[past.namespace, past.facts["owner_name"]]
            ):
                owner = _holder(owners, past.times["created"])
                owner.owns_pods, past.facts["owner_uid"] = True, owner.uid

    def _read_use(self) -> None:
        by, matchers = "namespace,pod,container,id", ('container!=""', 'container!="POD"')
        by_name = self._by_name()

        def by_container(series: Series) -> dict[tuple[str, ...], float]:
            return {tuple(labels.get(key, "") for key in by.split(",")): value for labels, value in series}

        totals = by_container(self._most(CPU_USE, by, *matchers))
        times = by_container(self._scraped("max", CPU_USE, by, *matchers))
        least = f"min by ({by}) (min_over_time({self._prometheus.select(CPU_USE, *matchers)}[{self._span}s]))"
        before = by_container(self._prometheus.ask(least, self._end))
        firsts = by_container(self._scraped("min", CPU_USE, by, *matchers))
        known = {past.uid for past in self._pods.values() if past.core_seconds}
        for key in totals.keys() & times.keys() & before.keys() & firsts.keys():
            if namesakes := by_name[key[0], key[1]]:  # cAdvisor gives no UID
                past, self._has_use = _holder(namesakes, times[key]), True
                past.core_seconds[key[2] + key[3]] = totals[key]
                past.measured_until = max(past.measured_until, times[key])
                # A counter begins at 0 with its container. An older pod's counts from its first sample.
                if past.uid not in known and past.times.get("start_time", math.inf) < self._end - self._span:
                    past.core_seconds_before += before[key]
                    past.times["measured"] = min(
                        past.times.get("measured", math.inf), max(firsts[key], self._end - self._span)
                    )

    def _read_nodes(self) -> None:
        allocatable = "kube_node_status_allocatable"
        has: dict[str, dict[str, float]] = defaultdict(dict)
        taints: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for labels, value in self._most(allocatable, "node,resource"):
            has[labels.get("node", "")][labels.get("resource", "")] = value
        for labels, _ in self._most("kube_node_spec_taint", "node,key,value"):
            taints[labels.get("node", "")].add((labels.get("key", ""), labels.get("value", "")))
        self._nodes = nodes = {
            name: NodeSize(
                round(own.get("cpu", 0) * 1000),
                int(own.get("memory", 0)),
                int(own.get("pods", 0)),
                frozenset(taints[name]),
            )
            for name, own in has.items()
        }
        for past in self._pods.values():
            if past.facts.get("node") in nodes and past.facts.get("owner_kind") not in ("DaemonSet", "Node"):
                self._recording.note_work_on(nodes[past.facts["node"]])
        first, last = (
            {
                labels.get("node", ""): time
                for labels, time in self._scraped(extreme, allocatable, "node", 'resource="cpu"')
            }
            for extreme in ("min", "max")
        )
        for moment in set(first.values()):
            self._recording.note_nodes(
                {
                    name: nodes[name]
                    for name in nodes.keys() & first.keys() & last.keys()
                    if first[name] <= moment <= last[name]
                }
            )

    def _by_name(self) -> dict[tuple[str, str], list[Past]]:
        found = defaultdict(list)
        for past in sorted(self._pods.values(), key=lambda past: past.times["created"]):
            found[past.namespace, past.name].append(past)
        return found

    def _metadata(self, prefix: str) -> dict[str, str]:
        """Each label or annotation that matters, by the name that kube-state-metrics gives it."""
        keys = self._labels if prefix == "label" else self._annotations
        return {_exported(prefix, key): key for key in sorted(keys)}

    def _write(self, keys: list[tuple[str, str, str]]) -> None:
        labels, annotations = self._metadata("label"), self._metadata("annotation")
        for past in map(self._pods.pop, keys):
            life = life_of(past, labels, annotations)
            self._has_metadata |= bool(life.pod.metadata.labels or life.pod.metadata.annotations)
            if life.finished is None or life.finished >= self._start:
                self._recording.write(life)


def _key(labels: Labels) -> tuple[str, str, str]:
    namespace, pod = (labels.get(f"exported_{name}") or labels.get(name, "") for name in ("namespace", "pod"))
    return namespace, pod, labels.get("uid", pod)


def _exported(prefix: str, key: str) -> str:
    return f"{prefix}_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"[^a-zA-Z0-9_]", "_", key)).lower()


def _holder(namesakes: list[Past], moment: float) -> Past:
    """Of pods with one name, oldest first, the one that had it then."""
    return next((past for past in reversed(namesakes) if past.times["created"] <= moment), namesakes[0])
