"""The admission webhook: puts our gate on each new pod that opted in. It never denies a pod."""

import base64
from typing import Any

import msgspec

from scheduler import names
from scheduler.config import NodePool
from scheduler.kube.records import Named, Record, Toleration


class _Spec(Record, frozen=True):
    scheduler_name: str = ""
    node_name: str = ""
    scheduling_gates: tuple[Named, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None


class _Pod(Record, frozen=True):
    spec: _Spec = _Spec()


class _Request(Record, frozen=True):
    uid: str
    operation: str = "CREATE"
    object: _Pod | None = None


class Review(Record, frozen=True):
    request: _Request


class Gate:
    def __init__(self, scheduler: str, pool: NodePool) -> None:
        self._scheduler = scheduler
        self._tolerations = [Toleration(**msgspec.structs.asdict(found)) for found in pool.tolerations]

    async def review(self, review: Review) -> dict[str, Any]:
        request = review.request
        response: dict[str, Any] = {"uid": request.uid, "allowed": True}
        spec = request.object.spec if request.object else _Spec()
        # A pod that names its node cannot be gated, and no gate can be added later.
        if request.operation == "CREATE" and spec.scheduler_name == self._scheduler and not spec.node_name:
            patch = [
                *_append("schedulingGates", spec.scheduling_gates, [Named(names.GATE)]),
                *_append("tolerations", spec.tolerations, self._tolerations),
            ]
            if patch:
                response |= {
                    "patchType": "JSONPatch",
                    "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
                }
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _append(field: str, present: tuple | None, wanted: list) -> list[dict]:
    missing = [item for item in wanted if item not in (present or ())]
    if missing and not present:
        return [{"op": "add", "path": f"/spec/{field}", "value": missing}]
    return [{"op": "add", "path": f"/spec/{field}/-", "value": item} for item in missing]
