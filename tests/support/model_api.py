"""One namespace of an API server in memory, for runs of thousands of writes.

It keeps the rules that the edge depends on: versions, generations, the order of admission, LimitRanges and
quotas. tests/scheduler/test_requests_come_back.py checks the same rules on a real one.
"""

import asyncio
import base64
import copy
import itertools
import json
from datetime import UTC, datetime, timedelta

import msgspec

from scheduler.endpoints.webhook import Review
from scheduler.kube import ApiError, Changes, records, rules
from scheduler.kube.quantities import millicores

KINDS = {"pods": records.Pod, "limitranges": rules.LimitRange, "resourcequotas": rules.ResourceQuota}


def cpu_of(pod):
    return {
        found["name"]: millicores(found["resources"]["requests"]["cpu"])
        for found in pod["spec"]["containers"]
    }


def taking_over(pod, manager, containers):
    """The pod's managedFields, once `manager` has changed these containers' CPU requests."""
    edits = pod["metadata"].get("managedFields", ())
    owners = {key: edit["manager"] for edit in edits for key in edit["fieldsV1"]["f:spec"]["f:containers"]}
    cpu = {"f:resources": {"f:requests": {"f:cpu": {}}}}
    return [
        {"manager": owner, "subresource": "resize", "fieldsV1": {"f:spec": {"f:containers": {key: cpu}}}}
        for key, owner in (owners | dict.fromkeys(containers, manager)).items()
    ]


class ModelApi:
    def __init__(self):
        self.objects = {kind: {} for kind in KINDS}  # by name
        self.webhook = None  # while it is away
        self.meddle = lambda: None  # may raise before a write of cpushare's
        self.lose_reply = lambda: False
        self._numbers = itertools.count(1)
        self._watchers = {kind: [] for kind in KINDS}

    @property
    def pods(self):
        return self.objects["pods"]

    @property
    def quota(self):
        found = self.objects["resourcequotas"].get("rule")
        return millicores(found["spec"]["hard"]["cpu"]) if found else float("inf")

    async def watch(self, _client, path, *_, **__):
        """In place of `Watch`."""
        kind, queue = path.rpartition("/")[2], asyncio.Queue()
        self._watchers[kind].append(queue)
        try:
            yield Changes(
                [msgspec.convert(found, KINDS[kind]) for found in self.objects[kind].values()], [], True
            )
            while True:
                yield await queue.get()
        finally:
            self._watchers[kind].remove(queue)

    def store(self, kind, found):
        metadata, number = found["metadata"], next(self._numbers)
        created = (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=number)).isoformat()
        fresh = {
            "uid": f"uid-{number}",
            "namespace": "default",
            "generation": 1,
            "creationTimestamp": created,
        }
        last = self.objects[kind].get(metadata["name"])
        found["metadata"] = metadata = fresh | metadata | {"resourceVersion": str(number)}
        metadata["generation"] += bool(last and last["spec"] != found["spec"])
        self.objects[kind][metadata["name"]] = found
        for queue in self._watchers[kind]:
            queue.put_nowait(Changes([msgspec.convert(found, KINDS[kind])], []))
        return found

    def remove(self, kind, name):
        if found := self.objects[kind].pop(name, None):
            for queue in self._watchers[kind]:
                queue.put_nowait(Changes([], [found["metadata"]["uid"]]))

    def edit(self, name):
        return copy.deepcopy(self.pods[name])

    async def create(self, pod):
        await self._admit(pod, None, "")
        return self.store("pods", pod | {"status": {"qosClass": "Burstable"}})

    async def resize(self, name, containers, manager="kubectl", dry_run=False):
        pod, before = self.edit(name), self.pods[name]
        for patch in containers:
            found = next(found for found in pod["spec"]["containers"] if found["name"] == patch["name"])
            for side, amounts in patch["resources"].items():
                found["resources"][side] |= amounts
        await self._admit(pod, before, manager)
        if self.pods.get(name) is not before:
            raise ApiError(409, "the pod has changed")
        changed = (part for part, cpu in cpu_of(pod).items() if cpu != cpu_of(before)[part])
        pod["metadata"]["managedFields"] = taking_over(
            pod, manager, [f'k:{{"name":"{part}"}}' for part in changed]
        )
        return pod if dry_run else self.store("pods", pod)

    async def patch(self, path, body, style, timeout, query=None):
        """In place of `Client.patch`."""
        name, _, subresource = path.partition("/pods/")[2].partition("/")
        await asyncio.sleep(0)
        self.meddle()
        metadata = self.pods.get(name, {}).get("metadata", {})
        if any(
            metadata.get(key) != body["metadata"].get(key, metadata.get(key))
            for key in ("uid", "resourceVersion")
        ):
            raise ApiError(409, "the pod has changed")
        if subresource == "resize":
            pod = await self.resize(
                name, body["spec"]["containers"], query["fieldManager"], "dryRun" in query
            )
        else:
            pod = self.edit(name)
            pod["metadata"]["annotations"] |= body["metadata"].get("annotations", {})
            pod["status"] |= body.get("status", {})
            if "spec" in body:
                pod["spec"].pop("schedulingGates", None)
            self.store("pods", pod)
        if self.lose_reply():
            raise ApiError(0, "no answer")
        return json.dumps(pod).encode()

    async def _admit(self, pod, before, manager):
        rule = self.objects["limitranges"].get("rule", {"spec": {"limits": [{}]}})["spec"]["limits"][0]
        for found in pod["spec"]["containers"]:
            found["resources"]["limits"] = rule.get("default", {}) | found["resources"]["limits"]
        if self.webhook and manager != "cpushare-filling":
            await self._call_webhook(pod, before, manager)
        most = millicores(rule.get("max", {}).get("cpu", "1e6"))
        for found, request in zip(pod["spec"]["containers"], cpu_of(pod).values(), strict=True):
            if not request <= millicores(found["resources"]["limits"].get("cpu", "1e6")) <= most:
                raise ApiError(403, "the request is above the limit, or the limit above the maximum")
        extra = sum(cpu_of(pod).values()) - sum(cpu_of(before).values() if before else ())
        if (
            extra > 0
            and extra + sum(sum(cpu_of(other).values()) for other in self.pods.values()) > self.quota
        ):
            raise ApiError(403, "exceeded quota")

    async def _call_webhook(self, pod, before, manager):
        request = {"uid": "u", "namespace": "default", "object": pod, "options": {"fieldManager": manager}}
        if before:
            request |= {"operation": "UPDATE", "subResource": "resize", "oldObject": before}
        review = msgspec.json.decode(json.dumps({"request": request}), type=Review)
        response = (await self.webhook.review(review))["response"]
        if not response["allowed"]:
            raise ApiError(403, response["status"]["message"])
        for step in json.loads(base64.b64decode(response.get("patch", "W10="))):
            *way, last = (part.replace("~1", "/") for part in step["path"].split("/")[1:])
            holder = pod
            for part in way:
                holder = holder[int(part) if isinstance(holder, list) else part]
            if step["op"] == "remove":
                del holder[int(last) if isinstance(holder, list) else last]
            else:
                holder[last] = step["value"]
