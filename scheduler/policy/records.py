"""Tables of typed rows: NumPy arrays to the compiled loops, classes to mypy and to a debugger."""

import functools
from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated, Any, Protocol, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

NO_ROW = -1
R = TypeVar("R")


class Table(Protocol[R]):
    """An array whose rows have the fields of the class R. `view()` gives the same array, for its columns."""

    def __getitem__(self, row: int, /) -> R: ...
    def __setitem__(self, row: int, value: R, /) -> None: ...
    def __iter__(self) -> Iterator[R]: ...
    def __len__(self) -> int: ...
    def copy(self) -> "Table[R]": ...
    def view(self) -> np.ndarray: ...


@functools.cache
def dtype_of(kind: Any) -> np.dtype:
    """The layout of a number, of a class's annotated fields, or of `Annotated[np.ndarray, length]`."""
    if get_origin(kind) is Annotated:
        return np.dtype((float, get_args(kind)[1]))
    if kind in (int, float, bool):
        return np.dtype(kind)
    fields = get_type_hints(kind, include_extras=True)
    # Compiled code reads a record's fields as attributes. These properties let Python do the same.
    attributes = {name: property(itemgetter(name), functools.partial(_set, name)) for name in fields}
    record = type(kind.__name__, (np.void,), attributes | {"__slots__": ()})
    # NumPy does not align such a record within another, so those go first.
    layout = sorted(
        ((name, dtype_of(of)) for name, of in fields.items()), key=lambda field: not field[1].names
    )
    return np.dtype((record, np.dtype(layout, align=True)))


def _set(name: str, record: np.void, value: Any) -> None:
    record[name] = value


@functools.cache
def blank(kind: Any) -> Any:
    """A table of one row, with the class's defaults and zero elsewhere. Copy it before you change it."""
    table = np.zeros(1, dtype_of(kind))
    for name, of in get_type_hints(kind).items():
        if table[name].dtype.names:
            table[name] = blank(of)
        elif isinstance(default := getattr(kind, name, None), int | float):
            table[name] = default
    return table


def grown(table: Table[R], size: int, kind: Any) -> Table[R]:
    """The table with at least `size` rows. It grows by a factor, so that copying stays linear."""
    if size <= len(table):
        return table
    row = np.dtype((np.void, blank(kind).itemsize))  # as plain bytes, or NumPy would copy field by field
    larger = np.empty(max(size, len(table) * 3 // 2), blank(kind).dtype)
    larger.view(row)[: len(table)], larger.view(row)[len(table) :] = (
        table.view().view(row),
        blank(kind).view(row),
    )
    return larger
