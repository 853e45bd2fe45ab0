"""What a Namespace's label and settings do to a new pod, while that can still be changed."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from scheduler.cluster.watches import RULES
from scheduler.config import Config
from scheduler.endpoints import drafts
from scheduler.kube import ApiError, Client, list_all
from scheduler.kube.records import Object, Pod
from scheduler.pods import fixed_load, footprint
from scheduler.pods.namespace import NamespaceSettings, read_namespace
from scheduler.pods.opt_in import DEFAULT_SCHEDULER, AtLimit, Membership, OptIn, may_be_taken, opt_in
from scheduler.pods.original import Finding
from scheduler.pods.reading import read_pod
from scheduler.pods.sizing import is_guaranteed
from scheduler.pods.tenancy import Rule, Tenancy
from scheduler.support import names

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 2.0  # within the webhook's time-out


class Enrolling:
    def __init__(
        self, client: Client, membership: Membership, config: Config, scheduling: Callable[[], bool]
    ) -> None:
        """`scheduling`: whether some replica leads, or soon will."""
        self._client, self._membership, self._config = client, membership, config
        self._scheduling = scheduling

    async def enrol(self, pod: Pod, labelled: bool) -> Pod:
        """`labelled`: whether its namespace has the label, by the API server's cache.

        All else is read afresh, and only for a pod that opts in: a watch would be behind for one that closely
        follows a change, and neither a pod's scheduler nor its class can be put right later.
        """
        if pod.spec.node_name:
            return pod
        membership, pod = self._membership, self._as_written(pod)
        free = pod.spec.scheduler_name == DEFAULT_SCHEDULER and may_be_taken(membership, pod)
        take = labelled and free and self._scheduling()
        if not (take or (is_guaranteed(pod) and opt_in(membership, pod) is OptIn.IN)):
            return pod
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                found = await self._client.get(f"/api/v1/namespaces/{pod.metadata.namespace}", Object)
                settings = read_namespace(found.metadata, membership, self._config)
                if take and not settings.enabled:
                    return pod
                if take:
                    pod = drafts.with_scheduler(pod, membership.scheduler or DEFAULT_SCHEDULER)
                    pod = drafts.with_annotation(pod, names.TAKEN, "namespace")
                return await self._perhaps_burstable(pod, settings) if is_guaranteed(pod) else pod
        except (ApiError, TimeoutError) as error:
            about = {"namespace": pod.metadata.namespace, "error": str(error) or "timed out"}
            log.warning("let a pod in without its namespace's settings", extra=about)
            return pod

    def _as_written(self, pod: Pod) -> Pod:
        """Undo what we did before: it is a saved copy, or a later webhook, like Kueue's, has changed it."""
        marks = pod.metadata.annotations
        if names.TAKEN in marks and pod.spec.scheduler_name == self._membership.scheduler:
            pod = drafts.with_scheduler(pod, DEFAULT_SCHEDULER)
        for container in (found for found in pod.spec.containers if found.name == marks.get(names.LOWERED)):
            limit = footprint.cpu_of(container.resources.limits)
            if footprint.cpu_of(container.resources.requests) == limit - 1:
                pod = drafts.with_cpu(pod, {container.name: limit})
        for mark in marks.keys() & {names.TAKEN, names.LOWERED}:
            pod = drafts.with_annotation(pod, mark, None)
        return pod

    async def _perhaps_burstable(self, pod: Pod, settings: NamespaceSettings) -> Pod:
        """A Guaranteed pod's limit would shrink with its request. A millicore less, and it is Burstable.

        That is for life, so only if the pod will then be resized.
        """
        if not self._millicore_less(pod, settings, Tenancy()):
            return pod
        lists = await asyncio.gather(*(self._rules(pod.metadata.namespace, *rule) for rule in RULES))
        tenancy = Tenancy.of([rule for rules in lists for rule in rules])
        if not (lowered := self._millicore_less(pod, settings, tenancy)):
            return pod
        (container,) = lowered
        return drafts.with_annotation(drafts.with_cpu(pod, lowered, limits=False), names.LOWERED, container)

    async def _rules(self, namespace: str, api: str, plural: str, kind: type[Rule]) -> list[Rule]:
        try:
            return await list_all(self._client, f"{api}/namespaces/{namespace}/{plural}", kind)
        except ApiError as error:
            if error.status == 404:  # the cluster has no such kind
                return []
            raise

    def _millicore_less(self, pod: Pod, settings: NamespaceSettings, tenancy: Tenancy) -> dict[str, int]:
        """The request of the first container that would shrink if the pod were Burstable, if any."""
        if (
            settings.at_limit is AtLimit.KEEP
            or (settings.at_limit is AtLimit.SHARE and fixed_load.has_whole_cores(pod))
            or names.ORIGINAL in pod.metadata.annotations  # a copy whose record we cannot believe
        ):
            return {}
        burstable = replace(pod, status=replace(pod.status, qos_class="Burstable"))
        context = (Finding(), tenancy, settings, OptIn.IN, "", False, self._config.pods)
        sizing = read_pod(burstable, *context).sizing
        parts = sizing.parts if sizing.floor < sizing.request else ()
        return next(({part.name: part.request - 1} for part in parts if part.floor < part.request), {})
