"""The writes that we make to a pod. Each names the pod's UID, and all that move CPU its version too."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from allocator.errors import UserError
from scheduler.kube import JSON_PATCH, STRATEGIC_PATCH, ApiError, Client
from scheduler.kube.records import Pod
from scheduler.pods.filling import Figures, Host, harmless_figures
from scheduler.pods.opt_in import Patch
from scheduler.pods.original import Original, requests_of
from scheduler.pods.sizing import cpu_figures
from scheduler.pods.tenancy import Tenancy
from scheduler.policy.facts import Outcome
from scheduler.support import names

TIMEOUT = 10
RECOUNT_SECONDS = 0.3  # that the quota controller is given
_OVER_QUOTA = "exceeded quota"
_decode = msgspec.json.Decoder(Pod).decode


def path_of(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"


def outcome_of(error: ApiError) -> Outcome:
    if error.status in (404, 409):
        return Outcome.CONFLICT
    if error.status in (401, 429):  # credentials that expired are no fault of the pod's
        return Outcome.THROTTLED
    return Outcome.REFUSED if 400 <= error.status < 500 and error.status != 408 else Outcome.UNKNOWN


def recount_may_help(pod: Pod, error: ApiError) -> bool:
    statuses = pod.status.container_statuses
    return _OVER_QUOTA in error.message and bool(statuses) and statuses[0].resources is not None


class Patcher:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def reread(self, pod: Pod) -> Pod:
        return await self.client.get(path_of(pod), Pod, timeout=TIMEOUT)

    async def record(self, pod: Pod, original: Original | None) -> Pod:
        """Write both copies of the record, or with None remove all that we have written."""
        annotations: dict[str, str | None] = {names.ORIGINAL: None, names.WOKEN: None}
        condition = {"type": names.ORIGINAL, "$patch": "delete"}
        if original:
            annotations = {names.ORIGINAL: original.text}
            condition = {"type": names.ORIGINAL, "status": "True", "message": original.text}
        # The status subresource takes annotations too, so one write does both.
        patch = {
            "metadata": _unchanged(pod) | {"annotations": annotations},
            "status": {"conditions": [condition]},
        }
        return await self._patch(pod, "/status", patch)

    async def resize(
        self, pod: Pod, requests: dict[str, int], record: Original | None, tenancy: Tenancy, host: Host
    ) -> Pod:
        """Change the containers' CPU requests, and nothing that the pod could feel.

        The API server adds a LimitRange's defaults at every resize, and our webhook takes them out again.
        Where it is away, or a rule insists, we get in first with figures that do no harm.
        """
        figures, manager = cpu_figures(pod, requests), names.FIELD_MANAGER
        originals = requests_of(pod, record)
        if tenancy.lacks(pod, originals) and not await self._gains_nothing(pod, figures):
            try:
                filled = harmless_figures(pod, requests, originals, tenancy, host)
            except UserError as harm:
                raise ApiError(422, str(harm)) from None
            for name, cpu in figures.items():
                filled.setdefault(name, {"requests": {}})["requests"] |= cpu["requests"]
            figures, manager = filled, names.FIELD_MANAGER + "-filling"
        return await self._resize(pod, figures, fieldManager=manager)

    async def have_quota_recounted(self, pod: Pod) -> Pod:
        """A quota may still count a pod at what it asked for before it was lowered and bound.

        Kubernetes counts again every five minutes, or when a container's status changes its resources.
        So we add a resource of size zero to one, and take it away.
        """
        path = "/status/containerStatuses/0/resources/requests/cpushare.io~1recount"
        for step in ({"op": "add", "path": path, "value": "0"}, {"op": "remove", "path": path}):
            pod = await self.amend(pod, [step], "/status")
        await asyncio.sleep(RECOUNT_SECONDS)
        return pod

    async def amend(self, pod: Pod, steps: Patch, subresource: str = "") -> Pod:
        unchanged = {
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": pod.metadata.resource_version,
        }
        return await self._patch(pod, subresource, [unchanged, *steps], JSON_PATCH)

    async def ungate(self, pod: Pod) -> Pod:
        gates = [{"$patch": "delete", "name": names.GATE}]
        return await self._patch(
            pod, "", {"metadata": {"uid": pod.metadata.uid}, "spec": {"schedulingGates": gates}}
        )

    async def wake(self, pod: Pod) -> Pod:
        return await self.annotate(pod, {names.WOKEN: pod.metadata.resource_version})

    async def annotate(self, pod: Pod, annotations: Mapping[str, str | None]) -> Pod:
        return await self._patch(pod, "", {"metadata": {"uid": pod.metadata.uid, "annotations": annotations}})

    async def bind(self, pod: Pod, node: str, terms: str) -> None:
        """The API server copies a binding's annotations onto the pod."""
        binding = {
            "metadata": _unchanged(pod) | {"name": pod.metadata.name, "annotations": {names.TERMS: terms}},
            "target": {"kind": "Node", "name": node},
        }
        await self.client.post(path_of(pod) + "/binding", binding, timeout=TIMEOUT)

    async def _gains_nothing(self, pod: Pod, figures: Figures) -> bool:
        try:
            trial = await self._resize(pod, figures, fieldManager=names.FIELD_MANAGER, dryRun="All")
        except ApiError as error:
            # 500: our webhook does not answer.
            if error.status in (403, 422, 500) and _OVER_QUOTA not in error.message:
                return False
            raise
        return _unstated(trial) == _unstated(pod)

    async def _resize(self, pod: Pod, figures: Figures, **query: str) -> Pod:
        groups = {"containers": pod.spec.containers, "initContainers": pod.spec.init_containers}
        spec = {
            field: named
            for field, group in groups.items()
            if (
                named := [
                    {"name": found.name, "resources": figures[found.name]}
                    for found in group
                    if found.name in figures
                ]
            )
        }
        return await self._patch(pod, "/resize", {"metadata": _unchanged(pod), "spec": spec}, query=query)

    async def _patch(
        self, pod: Pod, subresource: str, patch: object, style: str = STRATEGIC_PATCH, **options: Any
    ) -> Pod:
        return _decode(
            await self.client.patch(path_of(pod) + subresource, patch, style, timeout=TIMEOUT, **options)
        )


def _unstated(pod: Pod) -> int:
    everything = (found.resources for found in pod.spec.containers + pod.spec.init_containers)
    return sum(
        (has.requests.cpu, has.requests.memory, has.limits.cpu, has.limits.memory).count(None)
        for has in everything
    )


def _unchanged(pod: Pod) -> dict:
    return {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}
