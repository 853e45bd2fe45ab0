"""Lines of waiting jobs that differ only in age, so that a long queue costs a round no more than a short one.

Jobs that have waited too long go oldest first, whatever the strategy, and where one finds no room, nor do its
twins. So a round looks only at the front of each line. A twin has one class of pods, which stands for it.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from allocator.compiled import kernel
from scheduler.policy.records import NO_ROW, Table, blank, grown


class Link:
    """Where the class of the same number is in its line."""

    serial: int  # counts up, while numbers are used again
    ahead: int
    behind: int
    is_judged: bool  # it has had its one chance to join a line


@dataclass(slots=True)
class _Line:
    kind: Hashable
    first: int
    last: int
    created: float  # of the youngest that has joined


class Twins:
    def __init__(self) -> None:
        self.links: Table[Link] = blank(Link).copy()
        self.members: dict[int, tuple[int, _Line]] = {}  # by job, with its class
        self._lines: dict[Hashable, _Line] = {}
        self._leaders: dict[int, None] = {}  # the classes with no twin ahead
        self._serial = 0
        self._cached: np.ndarray | None = None

    def add(self, number: int) -> None:
        self.links, self._serial = grown(self.links, number + 1, Link), self._serial + 1
        self.links.view()[number] = self._serial, NO_ROW, NO_ROW, False
        self._leaders[number] = self._cached = None

    def remove(self, number: int, job: int) -> None:
        self.part(job)
        del self._leaders[number]
        self._cached = None

    def join(self, number: int, job: int, kind: Hashable, created: float) -> None:
        """Go to the end of the kind's line, unless a younger job is there already."""
        if (line := self._lines.get(kind)) is None:
            line = self._lines[kind] = _Line(kind, number, number, created)
        elif created >= line.created:
            self.links[number].ahead, self.links[line.last].behind = line.last, number
            line.last, line.created, self._cached = number, created, None
            del self._leaders[number]
        else:
            return
        self.members[job] = number, line

    def part(self, job: int) -> None:
        """The job has changed, so it is no longer anyone's twin."""
        if job not in self.members:
            return
        number, line = self.members.pop(job)
        link = self.links[number]
        ahead, behind, link.ahead, link.behind = int(link.ahead), int(link.behind), NO_ROW, NO_ROW
        if ahead == NO_ROW:
            line.first = behind
        else:
            self.links[ahead].behind = behind
        if behind == NO_ROW:
            line.last = ahead
        else:
            self.links[behind].ahead = ahead
        if line.first == NO_ROW:
            del self._lines[line.kind]
        else:
            self._leaders[line.first] = None
        self._leaders[number] = self._cached = None

    def leader_of(self, number: int, job: int) -> int:
        return self.members[job][1].first if job in self.members else number

    def leaders(self) -> np.ndarray:
        if self._cached is None:
            self._cached = np.fromiter(self._leaders, np.int64, len(self._leaders))
        return self._cached

    def fronts(self, leaders: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """So many classes of each one's line, in the order that they came, and which hide a further one."""
        numbers, serials, is_cut = _walk(self.links, leaders, depth)
        order = serials.argsort(kind="stable")
        return numbers[order], is_cut[order]


@kernel
def _walk(links: Table[Link], leaders: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most, count = min(len(links), depth * len(leaders)), 0
    numbers, serials, is_cut = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.bool_)
    for number in leaders:
        end = count + depth
        while number != NO_ROW and count < end:
            numbers[count], serials[count], number = number, links[number].serial, links[number].behind
            is_cut[count], count = count + 1 == end and number != NO_ROW, count + 1
    return numbers[:count], serials[:count], is_cut[:count]
