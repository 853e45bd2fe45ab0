"""One module for each format of trace. To add a format, add a module here that has a `READER`."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trace_replay.traces.selection import Selection
from trace_replay.workload import Trace


class Reader(NamedTuple):
    title: str  # of its main table, in messages
    find: Callable[[Path], Path | None]  # that table in a folder
    recognises: Callable[[Path], bool]  # by its name or its first lines
    read: Callable[[Path, Selection], Trace]


def by_name() -> dict[str, Reader]:
    names = [found.name for found in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").READER for name in names}
