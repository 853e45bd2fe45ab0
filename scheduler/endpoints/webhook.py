"""The admission webhook: gates each new pod that we will queue, and no other. It never denies a pod."""

import base64
from typing import Any

import msgspec

from scheduler.config import NodePool
from scheduler.kube.records import Named, Record, Toleration
from scheduler.pods.opt_in import Membership, OptIn, opt_in
from scheduler.support import names

_GATE = Named(names.GATE)


class _Spec(Record, frozen=True):
    scheduler_name: str = ""
    node_name: str = ""
    scheduling_gates: tuple[Named, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None


class _Pod(Record, frozen=True):
    spec: _Spec = _Spec()


class _Request(Record, frozen=True):
    uid: str
    namespace: str = ""
    operation: str = "CREATE"
    object: _Pod | None = None


class Review(Record, frozen=True):
    request: _Request


class Gate:
    def __init__(self, scheduler: str, pool: NodePool) -> None:
        self._membership = Membership(scheduler)
        self._tolerations = [Toleration(**msgspec.structs.asdict(found)) for found in pool.tolerations]

    async def review(self, review: Review) -> dict[str, Any]:
        request = review.request
        response: dict[str, Any] = {"uid": request.uid, "allowed": True}
        spec = request.object.spec if request.object else _Spec()
        if request.operation == "CREATE" and (patch := self._patch(spec, request.namespace)):
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
            }
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

    def _patch(self, spec: _Spec, namespace: str) -> list[dict]:
        if opt_in(self._membership, spec.scheduler_name, namespace) is not OptIn.OUT and not spec.node_name:
            return [
                *_append("schedulingGates", spec.scheduling_gates, [_GATE]),
                *_append("tolerations", spec.tolerations, self._tolerations),
            ]
        # A copy of a waiting pod, or one that a later webhook gave a node or another scheduler. With our gate
        # it would be refused, or wait for ever.
        if spec.scheduling_gates and _GATE in spec.scheduling_gates:
            return [{"op": "remove", "path": f"/spec/schedulingGates/{spec.scheduling_gates.index(_GATE)}"}]
        return []


def _append(field: str, present: tuple | None, wanted: list) -> list[dict]:
    missing = [item for item in wanted if item not in (present or ())]
    if missing and not present:
        return [{"op": "add", "path": f"/spec/{field}", "value": missing}]
    return [{"op": "add", "path": f"/spec/{field}/-", "value": item} for item in missing]
