"""The record `cpushare.io/original-cpu`: what each container asked for before we resized it.

A resize cannot carry the record, so that is written first. It names both the request that we are about to
write and the one that this replaces; any other figure in the spec is someone else's resize.

A pod's owner can edit its annotations, so the record is bound to the pod's UID and sealed with a key, and a
condition in the pod's status holds a second copy.
"""

import hmac
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from allocator.errors import UserError
from scheduler.kube.quantities import cpu_text, millicores
from scheduler.kube.records import Edit, Pod
from scheduler.pods.footprint import cpu_of
from scheduler.pods.sizing import is_guaranteed, would_be_guaranteed
from scheduler.support import names

VERSION = 1
UNSEALED = (
    f"{names.ORIGINAL} was not sealed with the key in the Secret {names.SEAL_SECRET}: put the old key back,"
    " or run `cpushare restore --unsealed`"
)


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


class Seal:
    """Tells our records from others. With no key it believes any record."""

    def __init__(self, key: bytes | None) -> None:
        self.key = key
        self._former: set[bytes] = set()

    def change_key(self, key: bytes) -> None:
        """Records under the former key are still believed, and so get sealed anew."""
        if self.key and self.key != key:
            self._former.add(self.key)
        self.key = key

    def close(self, record: Original) -> Original:
        return replace(record, seal=_digest(self.key or b"", record))

    def open(self, record: Original) -> Original | None:
        """The record if it is ours; without its seal if that is out of date."""
        given = record.seal.encode()
        if self.key is None or (self.key and hmac.compare_digest(_digest(self.key, record).encode(), given)):
            return record
        if any(hmac.compare_digest(_digest(key, record).encode(), given) for key in self._former):
            return replace(record, seal="")
        return None


class Finding(NamedTuple):
    """What a pod's records say."""

    record: Original | None = None  # as it should now read
    stale: bool = False  # a copy on the pod says otherwise
    doubt: str = ""  # why a record cannot be believed. It must be neither followed nor overwritten


_NOTHING = Finding()


def find(pod: Pod, seal: Seal, known: Original | None = None, *, first_sight: bool = True) -> Finding:
    """`known` is the last record that we believed.

    Another pod's record counts only at `first_sight`, when the pod may have been created from a saved copy.
    """
    condition = pod.condition(names.ORIGINAL)
    texts = (condition.message if condition else None, pod.metadata.annotations.get(names.ORIGINAL))
    if texts == (None, None) and not (known and _differs(pod, known)):
        return _NOTHING  # as `restore` leaves it, while a replica that knew the record stands by
    believed, doubt = [], ""
    for text in () if known and texts[0] == texts[1] == known.text else dict.fromkeys(texts):
        try:
            record = _parse(text, pod.metadata.uid)
        except UserError as unknown:
            doubt = str(unknown)
            continue
        if record is None:
            continue
        ours = seal.open(record)
        if ours and record.uid == pod.metadata.uid:
            believed.append(ours)
        elif ours and not (believed or known):
            containers = record.containers if first_sight else {}
            believed.append(Original(VERSION, pod.metadata.uid, pod.metadata.generation, containers))
        elif not ours and _differs(pod, record):
            doubt = UNSEALED
        if believed and seal.key is None:
            break  # anyone could have written the annotation
    if known:
        believed.append(known)
    if not believed:
        return Finding(doubt=doubt)
    newest = max(found.generation for found in believed)
    # Of two for one generation, the one whose resize went through accounts for more containers.
    record = max(
        (_current(pod, found) for found in believed if found.generation == newest),
        key=lambda found: len(found.containers),
    )
    return Finding(record, not texts[0] == texts[1] == record.text)


def requests_of(pod: Pod, record: Original | None) -> dict[str, int]:
    """The original requests, as far as the limits that the pod has now allow."""
    requests = record.requests if record else {}
    if not requests or is_guaranteed(pod):
        return requests
    limited = [
        found for found in pod.spec.containers if found.name in requests and found.resources.limits.cpu
    ]
    for container in limited:
        requests[container.name] = min(requests[container.name], cpu_of(container.resources.limits))
    if limited and would_be_guaranteed(pod.spec.containers + pod.spec.init_containers, requests):
        below = (found.name for found in limited if cpu_of(found.resources.requests) < requests[found.name])
        if name := next(below, None):
            requests[name] -= 1  # no resize may change the QoS class
    return requests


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


class _Header(msgspec.Struct):
    version: int
    uid: str | None = None


def _parse(text: str | None, uid: str) -> Original | None:
    """None for text that is no record. UserError for this pod's record in a format that we do not know."""
    if text is None:
        return None
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.version != VERSION and header.uid in (None, uid):
            raise UserError(
                f"{names.ORIGINAL} has format version {header.version}, and this cpushare reads only"
                f" version {VERSION}: upgrade cpushare, or remove the annotation"
            )
        record = msgspec.json.decode(text, type=Original)
        for resized in record.containers.values():
            figures = map(millicores, (resized.wrote, resized.replaced or "0"))
            if min(figures) < 0 or millicores(resized.request) <= 0:
                return None
        return record if record.version == VERSION else None
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def _current(pod: Pod, record: Original) -> Original:
    """`record` itself, unless the spec is not what it says that we wrote."""
    changes = pod.metadata.generation - record.generation
    containers = {}
    for container in pod.spec.containers:
        if resized := record.containers.get(container.name):
            spec = cpu_of(container.resources.requests)
            if spec == millicores(resized.wrote):
                containers[container.name] = resized
            elif (
                resized.replaced
                and spec == millicores(resized.replaced)
                and (changes < 2 or _is_ours(pod, container.name))
            ):
                # Our resize has not come. To come back after it takes two changes, and another's hand.
                containers[container.name] = replace(resized, wrote=resized.replaced, replaced=None)
    if containers == record.containers:
        return record
    return Original(VERSION, record.uid, pod.metadata.generation, containers)


def our_resizes(pod: Pod) -> list[Edit]:
    edits = pod.metadata.managed_fields
    return [it for it in edits if it.subresource == "resize" and it.manager.startswith(names.FIELD_MANAGER)]


def _is_ours(pod: Pod, container: str) -> bool:
    """Whether the API server says that we wrote the container's present CPU request."""
    key, specs = f'k:{{"name":"{container}"}}', (edit.fields_v1.spec for edit in our_resizes(pod))
    edited = (spec.containers[key] for spec in specs if spec and key in spec.containers)
    return any(found.resources.requests.cpu is not None for found in edited)


def _differs(pod: Pod, record: Original) -> bool:
    """Whether, by this record, the pod is not at its original requests."""
    containers = _current(pod, record).containers.values()
    return any(millicores(resized.request) != millicores(resized.wrote) for resized in containers)


def _digest(key: bytes, record: Original) -> str:
    return hmac.digest(key, msgspec.json.encode(replace(record, seal="")), "sha256")[:16].hex()
