"""Gives a shrunken pod that has left cpushare its whole request, once its node's floors leave room for it.

Until then its floor is its share. From then on it is its request, so the pods that stay make way.
"""

from collections.abc import Mapping

from scheduler.pods.reading import Reading


class Returning:
    def __init__(self) -> None:
        self.changed: set[int] = set()  # nodes to look at again
        self._owed: dict[int, dict[str, int]] = {}  # millicores, by node and UID
        self._promised: set[str] = set()

    def note(self, uid: str, node: int, reading: Reading) -> Reading:
        """The reading, with the whole request as its floor if that is promised."""
        if reading.in_full is None:
            if uid in self._owed.get(node, ()):
                self.forget(uid, node)
            return reading
        self._owed.setdefault(node, {})[uid] = reading.in_full.floor - reading.sizing.floor
        self.changed.add(node)
        return reading._replace(sizing=reading.in_full) if uid in self._promised else reading

    def forget(self, uid: str, node: int) -> None:
        """Any pod, as it leaves room."""
        if owed := self._owed.get(node):
            owed.pop(uid, None)
            self._promised.discard(uid)
            self.changed.add(node)
            if not owed:
                del self._owed[node]

    def take_back(self) -> set[str]:
        """The promises on the changed nodes, whose floors may have risen since."""
        promised = {uid for node in self.changed for uid in self._owed.get(node, ()) if uid in self._promised}
        self._promised -= promised
        return promised

    def promise(self, room: Mapping[int, int]) -> list[str]:
        """`room`: each node's CPU beyond its floors. The smallest steps go first, so that the most fit."""
        promised = []
        for node in self.changed:
            left = room.get(node, 0)
            for uid, step in sorted(self._owed.get(node, {}).items(), key=lambda item: item[1]):
                if (left := left - step) >= 0:
                    promised.append(uid)
        self._promised.update(promised)
        return promised
