"""A copy of all objects of one kind, for kinds that are only looked up: nothing waits for their news."""

from typing import TypeVar

from scheduler.kube.records import Object
from scheduler.kube.watching import Changes

T = TypeVar("T", bound=Object)


class Store(dict[tuple[str, str], T]):
    """By namespace and name."""

    def __init__(self, path: str, kind: type[T]) -> None:
        self.path, self.kind = path, kind
        self._keys: dict[str, tuple[str, str]] = {}  # by UID

    def apply(self, changes: Changes[T]) -> bool:
        for found in changes.updated:
            key = self._keys[found.metadata.uid] = (found.metadata.namespace, found.metadata.name)
            self[key] = found
        for uid in changes.deleted:
            key = self._keys.pop(uid, ("", ""))
            if key in self and self[key].metadata.uid == uid:  # else a new object has taken the name
                del self[key]
        return False
