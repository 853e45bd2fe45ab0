"""The admission webhook. It takes and gates the pods that we will queue, and guards lent CPU."""

import base64
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from scheduler.cluster.quota_guard import QuotaGuard
from scheduler.config import NodePool
from scheduler.endpoints import drafts
from scheduler.endpoints.callers import Callers
from scheduler.endpoints.enrolling import Enrolling
from scheduler.endpoints.http import Verb
from scheduler.kube.records import Named, Pod, Record
from scheduler.pods import original
from scheduler.pods.opt_in import Membership, OptIn, Patch, append, opt_in, tolerate
from scheduler.support import names

_GATE = Named(names.GATE)
_decode_pod = msgspec.json.Decoder(Pod).decode


class _Options(Record, frozen=True):
    field_manager: str = ""


class _Request(Record, frozen=True):
    uid: str
    namespace: str = ""
    operation: str = "CREATE"
    sub_resource: str = ""
    dry_run: bool = False
    options: _Options | None = None
    object: Raw = Raw(b"{}")
    old_object: Raw = Raw(b"{}")


class Review(Record, frozen=True):
    request: _Request


class Webhook:
    def __init__(
        self,
        scheduler: str,
        pool: NodePool,
        seal: original.Seal,
        guard: QuotaGuard,
        enrolling: Enrolling,
        callers: Callers,
    ) -> None:
        self._membership, self._seal, self._guard = Membership(scheduler), seal, guard
        self._pool, self._enrolling, self._callers = pool, enrolling, callers

    @property
    def verbs(self) -> dict[str, Verb]:
        """The API server knows the namespaces' labels, and tells us by the path that it calls."""
        return {"gate": (Review, self.review), "gate/labelled": (Review, partial(self.review, labelled=True))}

    async def review(self, review: Review, labelled: bool = False) -> dict[str, Any]:
        request = review.request
        patch: Patch = []
        objection = ""
        if request.operation == "CREATE":
            patch, objection = await self._review_new(request, labelled)
        elif request.sub_resource == "resize":
            patch = _without_defaults(request) if request.options == _Options(names.FIELD_MANAGER) else []
            pod, before = _decode_pod(request.object), _decode_pod(request.old_object)
            objection = await self._guard.objection(
                request.namespace, pod, self._guard.originals(pod), before, request.dry_run
            )
        if objection and await self._callers.tenant():  # it is no API server, and would learn of the quota
            objection = ""
        response: dict[str, Any] = {"uid": request.uid, "allowed": not objection}
        if objection:
            response["status"] = {"code": 403, "reason": "Forbidden", "message": objection}
        elif patch:
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
            }
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

    async def _review_new(self, request: _Request, labelled: bool) -> tuple[Patch, str]:
        pod = given = drafts.classed(_decode_pod(request.object))
        # A saved copy of a pod that we resized. With a node named, a larger request might not fit, and the
        # kubelet would fail the pod; so that one keeps its record, and the leader grows it later.
        if not pod.spec.node_name and (
            asked := original.requests_of(pod, original.find(pod, self._seal).record)
        ):
            pod = drafts.with_annotation(drafts.with_cpu(pod, asked), names.ORIGINAL, None)
        pod = await self._enrolling.enrol(pod, labelled)
        spec, patch = pod.spec, drafts.difference(given, pod)
        if opt_in(self._membership, pod) is not OptIn.OUT and not spec.node_name:
            patch += append("schedulingGates", spec.scheduling_gates, [_GATE])
            patch += tolerate(spec, self._pool)
        elif _GATE in spec.scheduling_gates:
            # A copy of a waiting pod, or one that a later webhook gave a node or another scheduler. With our
            # gate it would be refused, or wait for ever.
            patch.append(
                {"op": "remove", "path": f"/spec/schedulingGates/{spec.scheduling_gates.index(_GATE)}"}
            )
        originals = self._guard.originals(pod)
        return patch, await self._guard.objection(request.namespace, pod, originals, None, request.dry_run)


def _without_defaults(request: _Request) -> Patch:
    """Take out of our own resize whatever a LimitRange that is newer than the pod has added to it."""
    new, old = (msgspec.json.decode(pod)["spec"] for pod in (request.object, request.old_object))
    return [
        {"op": "remove", "path": f"/spec/{group}/{index}/resources/{side}/{drafts.escaped(resource)}"}
        for group in ("containers", "initContainers")
        for index, (now, before) in enumerate(zip(new.get(group, ()), old.get(group, ()), strict=True))
        for side in ("requests", "limits")
        for resource in now["resources"].get(side, {}).keys() - before["resources"].get(side, {}).keys()
    ]
