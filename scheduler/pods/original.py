"""The annotation `cpushare.io/original-cpu`: what each container asked for before we resized it.

A resize cannot carry an annotation, so the record is written first. It names both the request that we are
about to write and the one that this replaces; any other figure in the spec is someone else's resize.
A pod's owner can edit its annotations, so the record is bound to the pod's UID and sealed with a key.
"""

import hmac

import msgspec

from allocator.errors import UserError
from scheduler.kube.quantities import cpu_text, millicores
from scheduler.kube.records import Pod
from scheduler.pods.footprint import cpu_of
from scheduler.pods.sizing import is_guaranteed
from scheduler.support import names

VERSION = 1


class Resized(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    request: str
    wrote: str
    replaced: str | None = None
    limit: str | None = None


class Original(msgspec.Struct, frozen=True, gc=False):
    version: int
    uid: str
    generation: int  # the pod's, before the resize
    containers: dict[str, Resized]
    seal: str = ""

    @property
    def requests(self) -> dict[str, int]:
        return {name: millicores(resized.request) for name, resized in self.containers.items()}

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class _Header(msgspec.Struct):
    version: int
    uid: str | None = None


class Seal:
    """Writes records and tells ours from others. With no key it takes any record of the right pod."""

    def __init__(self, key: bytes | None) -> None:
        self.key = key

    def read(self, pod: Pod) -> Original | None:
        """The pod's record, unless it is missing, copied or forged. UserError if its format is unknown."""
        text = pod.metadata.annotations.get(names.ORIGINAL)
        if text is None:
            return None
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.uid not in (None, pod.metadata.uid):
                return None
            if header.version != VERSION:
                raise UserError(
                    f"{names.ORIGINAL} has format version {header.version}, and this cpushare reads only"
                    f" version {VERSION}: upgrade cpushare, or remove the annotation"
                )
            record = msgspec.json.decode(text, type=Original)
            if self.key is None:
                return record if min(current(pod, record).requests.values(), default=1) > 0 else None
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None
        sealed = self.key and hmac.compare_digest(self.close(record).seal.encode(), record.seal.encode())
        return record if sealed else None

    def close(self, record: Original) -> Original:
        unsealed = msgspec.structs.replace(record, seal="")
        digest = hmac.digest(self.key or b"", msgspec.json.encode(unsealed), "sha256")
        return msgspec.structs.replace(record, seal=digest[:16].hex())


def current(pod: Pod, record: Original) -> Original:
    """The record as it should now read: `record` itself, unless the spec has moved without us."""
    steps = pod.metadata.generation - record.generation
    containers = {}
    for container in pod.spec.containers:
        resized = record.containers.get(container.name)
        if resized is None:
            continue
        spec, limit = cpu_of(container.resources.requests), container.resources.limits.cpu
        if limit and millicores(limit) < millicores(resized.request) and not is_guaranteed(pod):
            resized = msgspec.structs.replace(resized, request=limit, limit=limit)  # someone lowered it
        if spec == millicores(resized.wrote):
            containers[container.name] = resized
        elif resized.replaced and spec == millicores(resized.replaced) and steps < 2:
            # Our resize is still to come, or it never will. Coming back here would take two changes.
            overtaken = msgspec.structs.replace(resized, wrote=resized.replaced, replaced=None)
            containers[container.name] = overtaken if steps else resized
    if containers == record.containers:
        return record
    return Original(VERSION, record.uid, pod.metadata.generation, containers)


def before_resize(pod: Pod, record: Original | None, requests: dict[str, int]) -> Original:
    """The record to write before the named containers are given `requests`."""
    containers = {}
    for container in pod.spec.containers:
        name, spec = container.name, cpu_text(cpu_of(container.resources.requests))
        earlier = record.containers.get(name) if record else None
        if earlier or name in requests:
            first = earlier or Resized(spec, spec, limit=container.resources.limits.cpu)
            wrote, replaced = (cpu_text(requests[name]), spec) if name in requests else (spec, None)
            containers[name] = Resized(first.request, wrote, replaced, first.limit)
    return Original(VERSION, pod.metadata.uid, pod.metadata.generation, containers)
