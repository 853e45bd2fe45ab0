"""The writes that we make to a pod. Each names the pod's UID, and all that move CPU its version too."""

from collections.abc import Callable

import msgspec

from scheduler.kube import ApiError, Client
from scheduler.kube.records import Pod
from scheduler.pods.original import Original
from scheduler.pods.sizing import resize_patch
from scheduler.policy.facts import Outcome
from scheduler.support import names

TIMEOUT = 10
_decode = msgspec.json.Decoder(Pod).decode


def path_of(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"


def outcome_of(error: ApiError) -> Outcome:
    if error.status in (404, 409):
        return Outcome.CONFLICT
    if error.status in (401, 429):  # credentials that expired are no fault of the pod's
        return Outcome.THROTTLED
    return Outcome.REFUSED if 400 <= error.status < 500 and error.status != 408 else Outcome.UNKNOWN


class Patcher:
    def __init__(self, client: Client, guard: Callable[[], None] = lambda: None) -> None:
        """`guard` raises when we may no longer write."""
        self._client, self._guard = client, guard

    async def reread(self, pod: Pod) -> Pod:
        return await self._client.get(path_of(pod), Pod, timeout=TIMEOUT)

    async def record(self, pod: Pod, original: Original | None) -> Pod:
        """Write `original-cpu`, or with None remove all our annotations."""
        text = {names.ORIGINAL: original.text} if original else {names.ORIGINAL: None, names.WOKEN: None}
        return await self._patch(pod, "", {"metadata": _unchanged(pod) | {"annotations": text}})

    async def resize(self, pod: Pod, requests: dict[str, int]) -> Pod:
        return await self._patch(pod, "/resize", {"metadata": _unchanged(pod)} | resize_patch(pod, requests))

    async def ungate(self, pod: Pod) -> Pod:
        gates = [{"$patch": "delete", "name": names.GATE}]
        return await self._patch(
            pod, "", {"metadata": {"uid": pod.metadata.uid}, "spec": {"schedulingGates": gates}}
        )

    async def wake(self, pod: Pod) -> Pod:
        changed = {names.WOKEN: pod.metadata.resource_version}
        return await self._patch(pod, "", {"metadata": {"uid": pod.metadata.uid, "annotations": changed}})

    async def bind(self, pod: Pod, node: str) -> None:
        binding = {
            "metadata": _unchanged(pod) | {"name": pod.metadata.name},
            "target": {"kind": "Node", "name": node},
        }
        self._guard()
        await self._client.post(path_of(pod) + "/binding", binding, timeout=TIMEOUT)

    async def _patch(self, pod: Pod, subresource: str, patch: dict) -> Pod:
        self._guard()
        return _decode(await self._client.patch(path_of(pod) + subresource, patch, timeout=TIMEOUT))


def _unchanged(pod: Pod) -> dict:
    return {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}
