"""Small dense ids for the policy's columns."""

from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Ids(Generic[K]):
    """Gives each key an id while anything holds it. An id is used again only after `sweep`."""

    def __init__(self, first: int = 0) -> None:
        self.of: dict[K, int] = {}
        self.keys: dict[int, K] = {}
        self.end = first  # above every id ever given
        self._holders: dict[int, int] = {}
        self._idle: set[int] = set()
        self._free: list[int] = []

    def hold(self, key: K) -> int:
        number = self.of.get(key)
        if number is None:
            number = self._free.pop() if self._free else self.end
            self.end = max(self.end, number + 1)
            self.of[key], self.keys[number], self._holders[number] = number, key, 0
        self._holders[number] += 1
        return number

    def drop(self, number: int) -> None:
        if number in self._holders:
            self._holders[number] -= 1
            if not self._holders[number]:
                self._idle.add(number)

    def sweep(self) -> list[K]:
        """Forget the keys that nothing holds, and return them."""
        gone = []
        while self._idle:
            number = self._idle.pop()
            if not self._holders[number]:
                gone.append(self.keys.pop(number))
                del self.of[gone[-1]], self._holders[number]
                self._free.append(number)
        return gone
