"""What a Namespace's label and settings do to a new pod, while that can still be changed."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from scheduler.config import Config
from scheduler.kube import ApiError, Client, list_all
from scheduler.kube.quantities import cpu_text
from scheduler.kube.records import Object, Pod
from scheduler.kube.rules import LimitRange, ResourceQuota
from scheduler.pods import fixed_load, footprint
from scheduler.pods.namespace import NO_SETTINGS, NamespaceSettings, read_namespace
from scheduler.pods.opt_in import (
    DEFAULT_SCHEDULER,
    AtLimit,
    Membership,
    OptIn,
    Patch,
    annotate,
    may_be_taken,
    opt_in,
)
from scheduler.pods.original import Finding
from scheduler.pods.reading import read_pod
from scheduler.pods.sizing import is_guaranteed
from scheduler.pods.tenancy import Rule, Tenancy
from scheduler.support import names

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 2.0  # within the webhook's time-out


class Enrolling:
    """It reads the Namespace for each pod: a watch would be behind for one that closely follows the label."""

    def __init__(
        self, client: Client, membership: Membership, config: Config, scheduling: Callable[[], bool]
    ) -> None:
        """`scheduling`: whether some replica leads, or soon will."""
        self._client, self._membership, self._config = client, membership, config
        self._scheduling = scheduling

    async def enrol(self, pod: Pod) -> tuple[Pod, Patch]:
        """The pod with its scheduler, and all the changes to it.

        One that we took before is judged anew: it is a saved copy, or a later webhook has changed it.
        """
        if pod.spec.node_name:
            return pod, []
        membership, named = self._membership, pod.spec.scheduler_name
        marked = names.TAKEN in pod.metadata.annotations
        own_choice = DEFAULT_SCHEDULER if marked and named == membership.scheduler else named
        free = own_choice == DEFAULT_SCHEDULER and may_be_taken(membership, pod) and self._scheduling()
        settings, lowered = NO_SETTINGS, ""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                if free or (own_choice == membership.scheduler and is_guaranteed(pod)):
                    settings = await self._settings(pod.metadata.namespace)
                if is_guaranteed(pod) and (settings.enabled or not free):
                    lowered = await self._container_to_lower(pod, settings)
        except (ApiError, TimeoutError) as error:
            about = {"namespace": pod.metadata.namespace, "error": str(error) or "timed out"}
            log.warning("let a pod in without its namespace's settings", extra=about)

        taken = free and settings.enabled
        scheduler = (membership.scheduler or named) if taken else own_choice
        patch: Patch = []
        marks: dict[str, str | None] = {names.TAKEN: "namespace" if taken else None}
        if scheduler != named:
            patch.append({"op": "add", "path": "/spec/schedulerName", "value": scheduler})
        pod = replace(pod, spec=replace(pod.spec, scheduler_name=scheduler))
        if opt_in(membership, pod) is not OptIn.IN:
            marks[names.LOWERED] = None
            patch += _set_request(pod, pod.metadata.annotations.get(names.LOWERED), below_limit=0)
        elif lowered:
            marks[names.LOWERED] = lowered
            patch += _set_request(pod, lowered, below_limit=1)
        return pod, patch + annotate(pod.metadata, marks)

    async def _settings(self, namespace: str) -> NamespaceSettings:
        found = await self._client.get(f"/api/v1/namespaces/{namespace}", Object)
        return read_namespace(found.metadata, self._membership, self._config)

    async def _container_to_lower(self, pod: Pod, settings: NamespaceSettings) -> str:
        """A Guaranteed pod's limit would shrink with its request. A millicore less, and it is Burstable.

        That is for life, so only if the pod will then be resized, and no LimitRange forbids the millicore.
        """
        if (
            settings.at_limit is AtLimit.KEEP
            or (settings.at_limit is AtLimit.SHARE and fixed_load.has_whole_cores(pod))
            or names.ORIGINAL in pod.metadata.annotations  # a shrunken copy, whose figures are put back
        ):
            return ""
        here = f"/api/v1/namespaces/{pod.metadata.namespace}"
        rules: list[Rule] = [
            *await list_all(self._client, f"{here}/limitranges", LimitRange),
            *await list_all(self._client, f"{here}/resourcequotas", ResourceQuota),
        ]
        burstable = replace(pod, status=replace(pod.status, qos_class="Burstable"))
        context = (Finding(), Tenancy.of(rules), settings, OptIn.IN, "", False, self._config.pods)
        sizing = read_pod(burstable, *context).sizing
        parts = sizing.parts if sizing.floor < sizing.request else ()
        return next((part.name for part in parts if part.floor < part.request), "")


def _set_request(pod: Pod, container: str | None, below_limit: int) -> Patch:
    return [
        {
            "op": "add",
            "path": f"/spec/containers/{index}/resources/requests/cpu",
            "value": cpu_text(limit - below_limit),
        }
        for index, found in enumerate(pod.spec.containers)
        if found.name == container
        and (limit := footprint.cpu_of(found.resources.limits)) - footprint.cpu_of(found.resources.requests)
        == 1 - below_limit
    ]
