"""`cpushare restore`: take our gates off, and give every pod its original request back where it fits."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from allocator.errors import UserError
from scheduler.autoscalers import placeholders
from scheduler.autoscalers.holding import unmarked
from scheduler.cluster.watches import NOT_ENDED
from scheduler.control.pod_writes import Patcher, outcome_of, recount_may_help
from scheduler.kube import ApiError, Client, installation, list_all
from scheduler.kube.leadership import Election, is_live, read_lease
from scheduler.kube.quantities import cpu_text, millicores
from scheduler.kube.records import Node, Pod
from scheduler.kube.rules import LimitRange, ResourceQuota
from scheduler.pods import fixed_load, footprint, original, sizing
from scheduler.pods.filling import NO_HOST, Host
from scheduler.pods.opt_in import Membership, OptIn, opt_in
from scheduler.pods.tenancy import Rule, Tenancy
from scheduler.policy.facts import Kubelet, Outcome
from scheduler.support import names
from scheduler.support.tasks import race
from scheduler.support.text_table import aligned

KUBELET_SECONDS = 30.0  # of no progress, after which a pod counts as left
RIGHTS_SECONDS = 30.0
ROUND_SECONDS = 0.5
CONCURRENT_PODS = 16


@dataclass
class Report:
    restored: set[str] = field(default_factory=set)
    ungated: set[str] = field(default_factory=set)
    unplaced: list[str] = field(default_factory=list)
    taken: bool = False  # some of those did not choose cpushare: a namespace's label did
    still_running: bool = False
    only: str | None = None  # the one namespace that it is about
    left: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # by pod: now, original, why

    @property
    def complete(self) -> bool:
        return not self.left and (self.still_running or not self.taken)

    def __str__(self) -> str:
        lines = [f"Requests restored: {len(self.restored)}. Gates removed: {len(self.ungated)}."]
        if self.unplaced:
            lines.append(
                f"Pods that wait for a node: {len(self.unplaced)}. A pod's schedulerName cannot be changed,"
                " so they wait until cpushare runs again, or they are recreated with another scheduler."
            )
            lines += [f"  {name}" for name in sorted(self.unplaced)]
        if self.left:
            rows = [(pod, *figures) for pod, figures in sorted(self.left.items())]
            lines += [
                f"Not restored: {len(rows)}. Run this again when there is room, or recreate them.",
                aligned([("POD", "CPU NOW", "ORIGINAL", "WHY"), *rows]),
            ]
        if self.still_running and self.only:
            lines.append(
                f"cpushare is still running, and now resumes. It may shrink them again while {self.only}"
                f" has the label {names.ENABLED}, or if they name cpushare themselves."
            )
        elif self.still_running:
            lines.append(
                "cpushare is still running, and now resumes. To uninstall, stop it and run this again."
            )
        return "\n".join(lines)


async def restore(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    wait: float,
    force: bool,
    unsealed: bool,
    only: str | None = None,
) -> Report:
    """`wait` is how many seconds to go on for while some pods have no room."""
    async with installation.connect(kubeconfig, context) as client:
        home = await installation.find_namespace(client, namespace)
        await _wait_for_rights(client, home, 0 if unsealed else min(wait, RIGHTS_SECONDS))
        await installation.check_namespace(client, only)
        key = None if unsealed else await installation.read_key(client, home) or b""
        report, seal = Report(only=only), original.Seal(key)
        report.still_running = not force and is_live(await read_lease(client, home, names.WRITER_LEASE))
        if not report.still_running:
            await _Restorer(client, Patcher(client), seal, home, report).run(wait)
            return report
        # Two writers could each hand out the same free CPU, so the leader is made to stand by meanwhile.
        election = Election(client, home, "restore", os.getpid(), standalone=True, contact={})
        restorer = _Restorer(client, Patcher(election.client), seal, home, report)

        async def hold_lease() -> None:
            await election.keep()
            raise UserError("lost the Lease before the end; run this again")

        try:
            await election.seize()
            await race(restorer.run(wait), hold_lease())
        finally:
            await election.resign()
        return report


async def _wait_for_rights(client: Client, home: str, seconds: float) -> None:
    """Argo CD creates an uninstall's Job and its roles in no order."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            await client.request("GET", "/api/v1/pods", query={"limit": 1})
            await installation.read_key(client, home)
            return
        except ApiError as error:
            if error.status != 403:
                raise
        await asyncio.sleep(ROUND_SECONDS)


class _Restorer:
    def __init__(
        self, client: Client, patcher: Patcher, seal: original.Seal, home: str, report: Report
    ) -> None:
        self._client, self._patcher, self._seal, self._home = client, patcher, seal, home
        self._turns = asyncio.Semaphore(CONCURRENT_PODS)
        self._report = report
        self._progress_at = time.monotonic()
        self._unsettled = False
        # By UID. A write that got no answer counts once the pod shows it.
        self._resized: dict[str, str] = {}
        self._perhaps_resized: set[str] = set()
        self._perhaps_ungated: set[str] = set()
        self._recounted: set[str] = set()
        # As of this round.
        self._tenancies: defaultdict[str, Tenancy] = defaultdict(Tenancy)
        self._hosts: dict[str, Host] = {}
        self._free: Counter[str] = Counter()
        self._emptying: set[str] = set()  # nodes with a pod that is being deleted
        self._has_placeholders = False

    async def run(self, wait: float) -> None:
        self._progress_at = time.monotonic()
        deadline = self._progress_at + wait
        while True:
            await self._round()
            now = time.monotonic()
            settling = self._unsettled and now < self._progress_at + KUBELET_SECONDS
            if not settling and not (self._report.left and now < deadline):
                return
            await asyncio.sleep(ROUND_SECONDS if settling else min(5.0, deadline - now))

    async def _round(self) -> None:
        """Shrinks free nothing until a later round sees them acknowledged."""
        report, pods = self._report, await self._survey()
        report.left, self._unsettled = {}, False
        report.unplaced = [_name(pod) for pod in pods if not pod.spec.node_name]
        report.taken = any(names.TAKEN in pod.metadata.annotations for pod in pods if not pod.spec.node_name)
        found = [(pod, original.find(pod, self._seal)) for pod in pods]

        def step(pair: tuple[Pod, original.Finding]) -> int:
            pod, finding = pair
            return footprint.cpu_demand(
                pod.spec, original.requests_of(pod, finding.record)
            ).total - footprint.spec_cpu(pod)

        # The smallest steps first, so that the most pods fit. Running pods have first call on a quota.
        found.sort(key=step)
        await asyncio.gather(*(self._restore(*pair) for pair in found if pair[0].spec.node_name))
        short = {name.partition("/")[0] for name in report.left}
        await asyncio.gather(*(self._restore(*pair, short) for pair in found if not pair[0].spec.node_name))
        await asyncio.gather(*(self._ungate(pod) for pod in pods if not pod.spec.node_name))
        await asyncio.gather(*map(self._unmark, pods))
        if self._has_placeholders and not report.only:
            await self._remove_placeholders()
        report.restored = set(self._resized.values()) - report.left.keys()

    async def _survey(self) -> list[Pod]:
        """Read the cluster. Returns our pods."""
        nodes = await list_all(self._client, "/api/v1/nodes", Node)
        pods = await list_all(self._client, "/api/v1/pods", Pod, NOT_ENDED)
        rules: defaultdict[str, list[Rule]] = defaultdict(list)
        for limit_range in await list_all(self._client, "/api/v1/limitranges", LimitRange):
            rules[limit_range.metadata.namespace].append(limit_range)
        for quota in await list_all(self._client, "/api/v1/resourcequotas", ResourceQuota):
            rules[quota.metadata.namespace].append(quota)
        self._tenancies = defaultdict(Tenancy, {name: Tenancy.of(found) for name, found in rules.items()})
        self._hosts = {node.metadata.name: Host.of(node) for node in nodes}
        self._free = Counter({name: millicores(host.cpu) for name, host in self._hosts.items()})
        for pod in pods:
            self._free[pod.spec.node_name] -= footprint.standing(pod).held
        self._has_placeholders = any(names.PLACEHOLDER in pod.metadata.labels for pod in pods)
        self._emptying = {pod.spec.node_name for pod in pods if pod.metadata.deletion_timestamp}
        return [
            pod
            for pod in pods
            if opt_in(Membership(), pod) is not OptIn.OUT
            and not pod.metadata.deletion_timestamp
            and self._report.only in (None, pod.metadata.namespace)
        ]

    async def _restore(self, pod: Pod, finding: original.Finding, short: Container[str] = ()) -> None:
        """`short`: the namespaces whose running pods may need all that is left of their quotas."""
        if finding.doubt:
            unsealed = (
                f"its record was not sealed with the key in {self._home}; see --namespace and --unsealed"
            )
            return self._leave(pod, None, unsealed if finding.doubt == original.UNSEALED else finding.doubt)
        uid, node, namespace = pod.metadata.uid, pod.spec.node_name, pod.metadata.namespace
        originals, standing = original.requests_of(pod, finding.record), footprint.standing(pod)
        requests, request = sizing.changes(pod, originals), footprint.cpu_demand(pod.spec, originals).total
        host, tenancy = self._hosts.get(node, NO_HOST), self._tenancies[namespace]
        busy = standing.kubelet != Kubelet.ACKNOWLEDGED and standing.actual != standing.spec
        if requests:
            extra, free = max(0, request - standing.held), max(0, self._free[node])
            if harm := fixed_load.cannot_be_resized(pod, host.os):
                return self._leave(pod, request, harm)
            if tenancy.quotas and namespace in short:
                return self._leave(pod, request, "its namespace's running pods need the quota first")
            if node and extra > free:
                self._unsettled |= node in self._emptying
                return self._leave(pod, request, f"node {node} has {cpu_text(free)} free")
            self._free[node] -= extra
        elif uid in self._perhaps_resized:
            self._resized[uid] = _name(pod)
        try:
            async with self._turns:
                if requests:
                    pod = await self._resize(pod, requests, finding.record, tenancy, host)
                    busy = bool(node)
                if busy and (originals or uid in self._resized):
                    self._leave(pod, request, "the kubelet has not applied it")
                    self._unsettled |= bool(requests) or standing.kubelet != Kubelet.INFEASIBLE
                elif (
                    pod.condition(names.ORIGINAL)
                    or {names.ORIGINAL, names.WOKEN} & pod.metadata.annotations.keys()
                ):
                    await self._patcher.record(pod, None)
        except ApiError as error:
            self._failed(pod, request, error)

    async def _resize(
        self,
        pod: Pod,
        requests: dict[str, int],
        record: original.Original | None,
        tenancy: Tenancy,
        host: Host,
    ) -> Pod:
        uid = pod.metadata.uid
        try:
            pod = await self._patcher.resize(pod, requests, record, tenancy, host)
        except ApiError as error:
            if outcome_of(error) == Outcome.UNKNOWN:
                self._perhaps_resized.add(uid)
            elif recount_may_help(pod, error) and pod.metadata.namespace not in self._recounted:
                await self._patcher.have_quota_recounted(pod)
                self._recounted.add(pod.metadata.namespace)
                self._unsettled = True
            raise
        self._resized[uid], self._progress_at = _name(pod), time.monotonic()
        return pod

    async def _ungate(self, pod: Pod) -> None:
        if any(gate.name == names.GATE for gate in pod.spec.scheduling_gates):
            self._perhaps_ungated.add(pod.metadata.uid)
            try:
                async with self._turns:
                    await self._patcher.ungate(pod)
            except ApiError as error:
                return self._failed(pod, None, error)
        if pod.metadata.uid in self._perhaps_ungated:
            self._report.ungated.add(_name(pod))

    async def _unmark(self, pod: Pod) -> None:
        """Also one that is left shrunken: with cpushare gone, it would hold its node for life."""
        if marks := unmarked(pod) | dict.fromkeys({names.TERMS} & pod.metadata.annotations.keys()):
            try:
                async with self._turns:
                    await self._patcher.annotate(pod, marks)
            except ApiError as error:
                self._failed(pod, None, error)

    async def _remove_placeholders(self) -> None:
        try:
            await placeholders.remove_all(self._patcher.client, self._home)
        except ApiError as error:
            self._report.left[f"{self._home}/{names.PLACEHOLDER_SCHEDULER}-*"] = ("-", "-", error.message)

    def _failed(self, pod: Pod, request: int | None, error: ApiError) -> None:
        if error.status != 404:
            self._leave(pod, request, error.message)
            self._unsettled |= outcome_of(error) != Outcome.REFUSED

    def _leave(self, pod: Pod, request: int | None, why: str) -> None:
        now = cpu_text(footprint.standing(pod).actual)
        self._report.left[_name(pod)] = (now, "?" if request is None else cpu_text(request), why)


def _name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
