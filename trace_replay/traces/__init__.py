"""Readers for Alibaba's public cluster traces, and a synthetic workload shaped like them."""

from pathlib import Path

from trace_replay.traces.readers import alibaba, openb
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables import files
from trace_replay.workload import Trace

__all__ = ["Selection", "read"]


def read(path: Path | str, selection: Selection | None = None) -> Trace:
    """Read a folder of tables, or one table of tasks or pods together with the tables that lie beside it."""
    main = files.main_table(Path(path))
    reader = openb if openb.is_pod_list(main) else alibaba
    return reader.read(main, selection or Selection())
