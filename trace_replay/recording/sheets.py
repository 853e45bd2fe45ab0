"""A recording's two files. Each pod is written as it ends, so memory holds only those that have not."""

import csv
import hashlib
import io
import secrets
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from allocator.errors import UserError
from allocator.own_files import OwnFile
from scheduler.config import Config
from scheduler.kube.quantities import cpu_text
from trace_replay.recording.rows import Life, Rows, memory_text
from trace_replay.traces.readers.pod_rows import PODS, nodes_file
from trace_replay.traces.tables.cells import as_text

NODE_COLUMNS = ("node", "cpu", "memory", "pods")


class NodeSize(NamedTuple):
    cpu: int  # millicores
    memory: int  # bytes
    pods: int
    pool: Hashable  # its taints, which say what it is kept for


class Recording:
    def __init__(self, path: Path, config: Config, hash_names: bool) -> None:
        if path.suffix.lower() != ".csv":
            raise UserError(f"--out {path}: name a file that ends in .csv")
        if path.exists() and path.stat().st_size > len(",".join(PODS.columns)) + 1:
            raise UserError(f"{path} exists, and a recording cannot be made again: name another file")
        OwnFile(path, rb"\Asubmitted,finished,cpu_request,started,").check()
        self._nodes_file = OwnFile(nodes_file(path), rb"\A" + ",".join(NODE_COLUMNS).encode() + b"\n")
        self._nodes_file.check()
        self.path, self.rows = path, Rows(config)
        self.notes: list[str] = []
        self._key = (
            secrets.token_bytes(16) if hash_names else None
        )  # kept nowhere, so no guess can be checked
        self._file: TextIO | None = None
        self._counts: Counter[str] = Counter()
        self._pools_in_use: set[Hashable] = set()
        self._largest: dict[str, NodeSize] = {}

    def open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("w", encoding="utf-8", newline="", buffering=1)
        self._table = csv.DictWriter(self._file, PODS.columns, lineterminator="\n")
        self._table.writeheader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
            print(self._summary())

    def write(self, life: Life) -> None:
        row = self.rows.of(life)
        self._counts.update(["all", *(column for column in ("finished", "cpu_used") if row[column])])
        self._counts["fixed"] += row["fixed"] == "true"
        self._table.writerow(row | {name: self._name(str(row[name])) for name in ("pod", "job", "namespace")})

    def note_work_on(self, node: NodeSize) -> bool:
        """Returns whether that is news. Pools where only DaemonSets run, as a control plane, are left out."""
        is_new = node.pool not in self._pools_in_use
        self._pools_in_use.add(node.pool)
        return is_new

    def note_nodes(self, present: dict[str, NodeSize]) -> None:
        """The file keeps the cluster as it was at its largest."""
        nodes = {name: node for name, node in present.items() if node.pool in self._pools_in_use and node.cpu}
        if sum(node.cpu for node in nodes.values()) > sum(node.cpu for node in self._largest.values()):
            self._largest, text = nodes, io.StringIO()
            rows = [
                (
                    self._name(name),
                    cpu_text(node.cpu),
                    memory_text(node.memory) if node.memory else "",
                    node.pods or "",
                )
                for name, node in sorted(nodes.items())
            ]
            csv.writer(text, lineterminator="\n").writerows([NODE_COLUMNS, *rows])
            self._nodes_file.write(text.getvalue())

    def finish_nodes(self, present: dict[str, NodeSize]) -> None:
        """Where nothing ran, all nodes count."""
        if not self._largest:
            self._pools_in_use = {node.pool for node in present.values()}
            self.note_nodes(present)

    def _summary(self) -> str:
        counts = self._counts
        nodes = (
            f"{len(self._largest):,} nodes to {self._nodes_file.path}" if self._largest else "found no node"
        )
        lines = [
            f"Wrote {counts['all']:,} pods to {self.path}, and {nodes}. Of the pods, {counts['finished']:,} "
            f"finished, {counts['cpu_used']:,} have measured use and {counts['fixed']:,} are fixed.",
            *self.notes,
        ]
        return "\n".join(lines)

    def _name(self, name: str) -> str:
        if self._key:
            return "x" + hashlib.blake2b(name.encode(), key=self._key, digest_size=8).hexdigest()
        return as_text("".join(letter if letter.isprintable() else " " for letter in name[:1000]))
