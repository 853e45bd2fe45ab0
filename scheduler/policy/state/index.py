"""Gives each id a row of a table, and uses freed rows again. Compiled loops can ask it, unlike a dict."""

import numpy as np

from allocator.compiled import inner, kernel
from scheduler.policy.records import NO_ROW, Table, blank, grown


class Entry:
    """Entry r + 1 describes row r, and heads the chain of one hash. Links are entries; 0 is none.

    Entry 0 has in `id` how many rows were ever in use, and heads the chain of free ones.
    """

    id: int
    next: int
    first: int
    is_used: bool


class Index:
    def __init__(self) -> None:
        self.entries: Table[Entry] = np.repeat(blank(Entry), 2)
        self._sizes = self.entries.view()["id"]

    @property
    def size(self) -> int:
        return self._sizes.item(0)

    def reserve(self, more: int) -> Table[Entry]:
        """The entries, with room for so many further ids."""
        if (needed := self.size + more + 1) > len(self.entries):
            self.entries = grown(self.entries, 2 * needed, Entry)
            self._sizes = self.entries.view()["id"]
            _rehash(self.entries)
        return self.entries

    def get(self, id: int) -> int | None:
        return None if (row := _find_one(self.entries, id)) == NO_ROW else row

    def __getitem__(self, id: int) -> int:
        if (row := self.get(id)) is None:
            raise KeyError(id)
        return row


@inner
def _head(entries: Table[Entry], id: int) -> Entry:
    """Ids mostly count up, so neighbours stay neighbours in memory. An odd divisor spreads the others."""
    return entries[1 + id % (len(entries) - 2 | 1)]


@inner
def find(entries: Table[Entry], id: int) -> int:
    at = _head(entries, id).first
    while at and entries[at].id != id:
        at = entries[at].next
    return at - 1


@inner
def take(entries: Table[Entry], id: int) -> int:
    """The id's row, which is a new one if it had none."""
    row = find(entries, id)
    if row != NO_ROW:
        return row
    own, head, at = entries[0], _head(entries, id), entries[0].first
    if at:
        own.first = entries[at].next
    else:
        own.id += 1
        at = own.id
    entries[at].id, entries[at].is_used, entries[at].next, head.first = id, True, head.first, at
    return at - 1


@inner
def free(entries: Table[Entry], row: int) -> None:
    own, it, head = entries[0], entries[row + 1], _head(entries, entries[row + 1].id)
    if head.first == row + 1:
        head.first = it.next
    else:
        before = head.first
        while entries[before].next != row + 1:
            before = entries[before].next
        entries[before].next = it.next
    it.is_used, it.next, own.first = False, own.first, row + 1


_find_one = kernel(find)


@kernel
def _rehash(entries: Table[Entry]) -> None:
    for at in range(1, len(entries)):
        entries[at].first = 0
    for at in range(1, len(entries)):
        if entries[at].is_used:
            head = _head(entries, entries[at].id)
            entries[at].next, head.first = head.first, at
