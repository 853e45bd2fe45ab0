"""`cpushare explain` for a user who can read only the pod's namespace. It reads the pod and its Event."""

import asyncio
import time
from urllib.parse import quote

from allocator.errors import UserError
from scheduler.cluster import terms
from scheduler.control.events import event_name
from scheduler.endpoints.answers import PodAnswer, containers_of, scheduler_says
from scheduler.kube import ApiError, Client
from scheduler.kube.records import Object, Pod
from scheduler.pods import footprint, original
from scheduler.policy.facts import Kubelet
from scheduler.support import names

EVENT_SECONDS = 15  # within which a waiting pod has its Event
_UNSAID = "cpushare has not said why: it is down, is behind with its Events, or has them turned off"


async def explain(client: Client, namespace: str, name: str) -> PodAnswer:
    inside, deadline = f"/api/v1/namespaces/{quote(namespace, safe='')}", time.monotonic() + EVENT_SECONDS
    while True:
        pod = await _read_pod(client, inside, namespace, name)
        if pod.spec.node_name or pod.spec.scheduler_name != names.SCHEDULER:
            return _answer(pod, pod.metadata.annotations, None)
        try:
            event = await client.get(f"{inside}/events/{event_name(pod.metadata)}", Object)
            return _answer(pod, event.metadata.annotations, event.metadata.annotations.get(names.REASON))
        except ApiError as error:
            if error.status == 403:
                return _answer(pod, {}, "its Event says why, and you may not read Events")
            if error.status != 404:
                raise
        if time.monotonic() > deadline:
            return _answer(pod, {}, _UNSAID)
        await asyncio.sleep(0.5)


async def _read_pod(client: Client, inside: str, namespace: str, name: str) -> Pod:
    try:
        if not (pod := await client.get(f"{inside}/pods/{quote(name, safe='')}", Pod)).ended:
            return pod
    except ApiError as error:
        if error.status != 404:
            raise
    raise UserError(f"there is no waiting or running pod {name} in {namespace}")


def _answer(pod: Pod, notes: dict[str, str], waits_because: str | None) -> PodAnswer:
    spec, standing, given = pod.spec, footprint.standing(pod), terms.read(notes)
    originals = original.requests_of(pod, original.find(pod, original.Seal(None)).record)
    is_ours, place = spec.scheduler_name == names.SCHEDULER, notes.get(names.PLACE, "")
    return PodAnswer(
        pod=f"{pod.metadata.namespace}/{pod.metadata.name}",
        stage="bound" if spec.node_name else "queued",
        node=spec.node_name or None,
        request=footprint.cpu_demand(spec, originals).total,
        floor=given.floor,
        ceiling=given.ceiling,
        share=standing.spec,
        in_force=standing.actual,
        target=None,
        resize="sent" if standing.kubelet == Kubelet.WORKING else standing.kubelet.name.lower(),
        use=None,
        curve=given.curve,
        shape=given.shape,
        weight=None,
        fixed_because=given.fixed_because if is_ours else f"it belongs to {spec.scheduler_name}",
        capped=given.capped,
        waits_because=waits_because,
        scheduler_says=scheduler_says(pod),
        containers=containers_of(pod, originals),
        place=int(place) if place.isdecimal() else None,
    )
