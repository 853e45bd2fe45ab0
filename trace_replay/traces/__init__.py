"""Readers for public cluster traces and users' own, and a synthetic workload shaped like them."""

from pathlib import Path

from allocator.errors import UserError
from trace_replay.traces import readers
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables.layout import OtherTable
from trace_replay.workload import Trace

__all__ = ["Selection", "read"]

USUAL = "alibaba"  # its tables have no header, so it takes any file that no reader recognises


def read(path: Path | str, selection: Selection | None = None) -> Trace:
    """Read a folder of tables, or one table of tasks or pods together with the tables that lie beside it."""
    known, table = readers.by_name(), Path(path)
    if table.is_dir():
        found = next(filter(None, (reader.find(table) for reader in known.values())), None)
        if not found:
            raise UserError(
                f"{path} holds neither {' nor '.join(reader.title for reader in known.values())} "
                "(as .csv, .csv.gz or .tar.gz); `cpushare trace fetch` downloads the official tables"
            )
        table = found
    if not table.is_file():
        raise UserError(f"{path}: no such file or folder")
    reader = next((reader for reader in known.values() if reader.recognises(table)), None)
    try:
        return (reader or known[USUAL]).read(table, selection or Selection())
    except OtherTable as error:
        if reader:
            raise
        raise UserError(
            f"{table} is in no known format. A table of your own pods needs a header with the columns "
            f"submitted, finished and cpu_request. Read as Alibaba's: {error}"
        ) from error
