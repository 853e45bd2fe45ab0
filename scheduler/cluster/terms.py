"""The terms on which we schedule a pod. They follow from the operator's config, which its owner cannot read.

So they go onto the pod with its binding, and onto its Event while it waits. We never read them back.
"""

from functools import lru_cache

import msgspec

from allocator import curves
from scheduler.cluster.pods import Entry
from scheduler.support import names

VERSION = 1


class Terms(msgspec.Struct, rename="camel", omit_defaults=True):
    version: int
    floor: int | None = None  # in millicores, as is the next
    ceiling: int | None = None
    curve: str | None = None
    shape: float | None = None
    fixed_because: str | None = None
    capped: str | None = None


def text_of(entry: Entry) -> str:
    assert entry.reading
    fact, reading = entry.fact, entry.reading
    return _text(
        fact.floor, fact.ceiling, fact.curve, fact.shape, reading.fixed_because, reading.annotations.capped
    )


def are_stale(entry: Entry) -> bool:
    shown = entry.pod.metadata.annotations.get(names.TERMS)
    return bool(shown and entry.reading and entry.pod.spec.node_name) and shown != text_of(entry)


def read(annotations: dict[str, str]) -> Terms:
    """With no figures, if there are none that can be read."""
    try:
        terms = msgspec.json.decode(annotations.get(names.TERMS, ""), type=Terms)
    except msgspec.DecodeError:
        return Terms(VERSION)
    return terms if terms.version == VERSION else Terms(VERSION)


@lru_cache(maxsize=1024)
def _text(floor: int, ceiling: int, curve: int, shape: float, fixed_because: str, capped: str) -> str:
    known_shape = None if curve == curves.MEASURED else shape
    terms = Terms(
        VERSION, floor, ceiling, curves.NAMES[curve], known_shape, fixed_because or None, capped or None
    )
    return msgspec.json.encode(terms).decode()
