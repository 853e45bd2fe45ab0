"""`cpushare restore`: take our gates off, and give every pod its original request back where it fits."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from allocator.errors import UserError
from scheduler.cluster.watches import NOT_ENDED
from scheduler.control.pod_writes import Patcher, outcome_of
from scheduler.kube import ApiError, Client, installation, leadership, list_all
from scheduler.kube.leadership import Election, is_live, read_lease
from scheduler.kube.quantities import cpu_text, millicores
from scheduler.kube.records import Limit, LimitRange, Node, Pod
from scheduler.pods import fixed_load, footprint, original, sizing
from scheduler.pods.opt_in import Membership, OptIn, opt_in
from scheduler.policy.facts import Kubelet, Outcome
from scheduler.support import names
from scheduler.support.tasks import race
from scheduler.support.text_table import aligned

KUBELET_SECONDS = 30.0  # of no progress, after which a pod counts as left
ROUND_SECONDS = 0.5
CONCURRENT_PODS = 16


@dataclass
class Report:
    restored: set[str] = field(default_factory=set)
    ungated: set[str] = field(default_factory=set)
    unplaced: int = 0
    still_running: bool = False
    left: dict[str, tuple[str, str, str]] = field(default_factory=dict)  # by pod: now, original, why

    def __str__(self) -> str:
        lines = [f"Requests restored: {len(self.restored)}. Gates removed: {len(self.ungated)}."]
        if self.unplaced:
            lines.append(
                f"Pods that wait for a node: {self.unplaced}. A pod's schedulerName cannot be changed, so"
                " without cpushare they wait until they are recreated with another."
            )
        if self.left:
            rows = [(pod, *figures) for pod, figures in sorted(self.left.items())]
            lines += [
                f"Not restored: {len(rows)}. Run this again when there is room, or recreate them.",
                aligned([("POD", "CPU NOW", "ORIGINAL", "WHY"), *rows]),
            ]
        if self.still_running:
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
) -> Report:
    """`wait` is how many seconds to go on for while some pods have no room."""
    async with installation.connect(kubeconfig, context) as client:
        home = await installation.find_namespace(client, namespace)
        key = None if unsealed else await installation.read_key(client, home) or b""
        report, seal = Report(), original.Seal(key)
        report.still_running = not force and is_live(await read_lease(client, home, names.WRITER_LEASE))
        if not report.still_running:
            await _Restorer(client, Patcher(client), seal, home, report).run(wait)
            return report
        # Two writers could each hand out the same free CPU, so the leader is made to stand by meanwhile.
        election = Election(client, home, "restore", os.getpid(), standalone=True, contact={})
        restorer = _Restorer(client, Patcher(client, election.guard), seal, home, report)

        async def hold_lease() -> None:
            await election.keep()
            raise UserError("lost the Lease before the end; run this again")

        try:
            await election.seize()
            await race(restorer.run(wait, delay=leadership.DURATION - leadership.MARGIN), hold_lease())
        finally:
            await election.resign()
        return report


class _Restorer:
    def __init__(
        self, client: Client, patcher: Patcher, seal: original.Seal, home: str, report: Report
    ) -> None:
        self._client, self._patcher, self._seal, self._home = client, patcher, seal, home
        self._turns = asyncio.Semaphore(CONCURRENT_PODS)
        self._report = report
        self._progress_at = time.monotonic()
        self._unsettled = False
        self._resized: set[str] = set()
        self._limit_ranges: defaultdict[str, dict[str, tuple[Limit, ...]]] = defaultdict(dict)

    async def run(self, wait: float, delay: float = 0.0) -> None:
        await asyncio.sleep(delay)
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
        nodes = await list_all(self._client, "/api/v1/nodes", Node)
        pods = await list_all(self._client, "/api/v1/pods", Pod, NOT_ENDED)
        self._limit_ranges.clear()
        for found in await list_all(self._client, "/api/v1/limitranges", LimitRange):
            self._limit_ranges[found.metadata.namespace][found.metadata.name] = found.spec.limits or ()
        free = Counter(
            {node.metadata.name: millicores(node.status.allocatable.get("cpu", "0")) for node in nodes}
        )
        for pod in pods:
            free[pod.spec.node_name] -= footprint.standing(pod).held
        ours = [
            pod
            for pod in pods
            if opt_in(Membership(), pod.spec.scheduler_name, pod.metadata.namespace) is not OptIn.OUT
            and not pod.metadata.deletion_timestamp
        ]
        self._report.left, self._unsettled = {}, False
        self._report.unplaced = sum(not pod.spec.node_name for pod in ours)
        wanted = [(pod, self._originals(pod)) for pod in ours]
        # The smallest steps first, so that the most pods fit.
        wanted.sort(
            key=lambda pair: footprint.cpu_demand(pair[0].spec, pair[1]).total - footprint.spec_cpu(pair[0])
        )
        await asyncio.gather(*(self._restore(pod, requests, free) for pod, requests in wanted))

    def _originals(self, pod: Pod) -> dict[str, int] | None:
        """None leaves the pod's share and record as they are, as when the key may be the wrong one."""
        try:
            record = self._seal.read(pod)
        except UserError as error:
            self._leave(pod, None, str(error))
            return None
        if record:
            requests = original.current(pod, record).requests
            harm = fixed_load.would_gain_defaults(pod, self._limit_ranges[pod.metadata.namespace])
            if harm and sizing.changes(pod, requests):
                self._leave(pod, footprint.cpu_demand(pod.spec, requests).total, harm)
                return None
            return requests
        if pod.metadata.uid in pod.metadata.annotations.get(names.ORIGINAL, ""):
            why = f"its record was not sealed with the key in {self._home}; see --namespace and --unsealed"
            self._leave(pod, None, why)
            return None
        return {}

    async def _restore(self, pod: Pod, originals: dict[str, int] | None, free: Counter[str]) -> None:
        name, node = _name(pod), pod.spec.node_name
        standing, requests = footprint.standing(pod), sizing.changes(pod, originals or {})
        request = footprint.cpu_demand(pod.spec, originals).total
        extra = max(0, request - standing.held)
        busy = standing.kubelet != Kubelet.ACKNOWLEDGED and standing.actual != standing.spec
        if requests and node and extra > max(0, free[node]):
            self._leave(pod, request, f"node {node} has {cpu_text(max(0, free[node]))} free")
            return
        if requests:
            free[node] -= extra
        try:
            async with self._turns:
                if requests:
                    pod = await self._patcher.resize(pod, requests)
                    self._progress_at, busy = time.monotonic(), bool(node)
                if busy and originals:
                    self._leave(pod, request, "the kubelet has not applied it")
                    self._unsettled |= standing.kubelet != Kubelet.INFEASIBLE
                elif (
                    originals is not None and {names.ORIGINAL, names.WOKEN} & pod.metadata.annotations.keys()
                ):
                    pod = await self._patcher.record(pod, None)
                if requests:
                    self._resized.add(name)
                if name in self._resized and not busy:
                    self._report.restored.add(name)
        except ApiError as error:
            self._failed(pod, request, error)
        if any(gate.name == names.GATE for gate in pod.spec.scheduling_gates):
            try:
                async with self._turns:
                    await self._patcher.ungate(pod)
                self._report.ungated.add(name)
            except ApiError as error:
                self._failed(pod, request, error)

    def _failed(self, pod: Pod, request: int, error: ApiError) -> None:
        if error.status != 404:
            self._leave(pod, request, error.message)
            self._unsettled |= outcome_of(error) != Outcome.REFUSED

    def _leave(self, pod: Pod, request: int | None, why: str) -> None:
        now = cpu_text(footprint.standing(pod).actual)
        self._report.left[_name(pod)] = (now, "?" if request is None else cpu_text(request), why)


def _name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
