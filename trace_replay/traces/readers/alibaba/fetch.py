"""Fetching the official tables of cluster-trace-v2018, whole or for one window."""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from allocator.errors import UserError
from trace_replay.traces import tables
from trace_replay.traces.readers.alibaba import tasks
from trace_replay.traces.readers.alibaba.download import Download, Progress
from trace_replay.traces.readers.alibaba.formats import INSTANCES, TASKS
from trace_replay.traces.selection import Selection
from trace_replay.traces.tables import files
from trace_replay.traces.tables.layout import Format

OFFICIAL_URL = "http://aliopentrace.oss-cn-beijing.aliyuncs.com/v2018Traces"
MACHINE_ARCHIVE, TASK_ARCHIVE, INSTANCE_ARCHIVE = (
    "machine_meta.tar.gz",
    "batch_task.tar.gz",
    "batch_instance.tar.gz",
)
OFFICIAL_SHA256 = {
    MACHINE_ARCHIVE: "b5b1b786b22cd413a3674b8f2ebfb2f02fac991c95df537f363ef2797c8f6d55",
    TASK_ARCHIVE: "7c4b32361bd1ec2083647a8f52a6854a03bc125ca5c202652316c499fbf978c6",
    INSTANCE_ARCHIVE: "e73e5a9326669aa079ba20048ddd759383cabe1fe3e58620aa75bd034e2450c6",
}
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Source:
    url: str
    sha256: Mapping[str, str] = field(default_factory=lambda: OFFICIAL_SHA256)
    progress: Progress = lambda *_: None

    def __post_init__(self) -> None:
        if not re.match("https?://[^/]", self.url):
            raise UserError(f"--mirror must be an http:// or https:// address, not {self.url!r}")

    def open(self, name: str) -> IO[bytes]:
        download = Download(f"{self.url.rstrip('/')}/{name}", self.sha256[name], self.progress)
        return io.BufferedReader(download, _CHUNK)

    def has_saved(self, path: Path) -> bool:
        if not path.exists():
            return False
        with path.open("rb") as saved:
            if hashlib.file_digest(saved, "sha256").hexdigest() != self.sha256[path.name]:
                raise UserError(
                    f"{path} is there already, with another SHA-256; move it away to fetch it again"
                )
        return True

    def save(self, path: Path) -> None:
        if self.has_saved(path):
            return
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=path.parent) as scratch:
            partial = Path(scratch, path.name)
            with self.open(path.name) as download, partial.open("wb") as file:
                shutil.copyfileobj(download, file, _CHUNK)
            partial.rename(path)


def read_checksums(path: Path) -> dict[str, str]:
    """The official checksums, overridden by a file as `sha256sum` writes it."""
    text = path.read_text("utf-8-sig", errors="replace")
    given = {
        Path(name).name: sha256.lower() for sha256, name in re.findall(r"([0-9a-fA-F]{64}) +\*?(.*\S)", text)
    }
    if not given.keys() & OFFICIAL_SHA256.keys():
        raise UserError(f"{path} has no line such as `SHA256  {TASK_ARCHIVE}`")
    return OFFICIAL_SHA256 | given


def fetch(source: Source, folder: Path, selection: Selection, instances: bool) -> Path:
    """The folder to replay. A window gets one of its own, which appears only when complete and verified."""
    folder.mkdir(parents=True, exist_ok=True)
    source.save(folder / MACHINE_ARCHIVE)
    source.save(folder / TASK_ARCHIVE)
    if not selection.windowed:
        if instances:
            source.save(folder / INSTANCE_ARCHIVE)
        return folder

    _, names, start, end = tasks.TaskTable(folder / TASK_ARCHIVE).select(selection, notes=[])
    jobs = pa.array(names.unique(), pa.string())
    window = folder / f"window-{start:.0f}-{end:.0f}"
    task_table, instance_table = "batch_task.csv.gz", "batch_instance.csv.gz"
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder) as scratch:
        shutil.copy(folder / MACHINE_ARCHIVE, scratch)
        _keep_jobs(
            tables.blocks(folder / TASK_ARCHIVE, _verbatim(TASKS)), TASKS, jobs, Path(scratch, task_table)
        )
        if instances and not (window / instance_table).exists():
            archive = folder / INSTANCE_ARCHIVE
            with archive.open("rb") if source.has_saved(archive) else source.open(archive.name) as raw:
                blocks = tables.stream(archive.name, raw, _verbatim(INSTANCES))
                _keep_jobs(blocks, INSTANCES, jobs, Path(scratch, instance_table))
                while raw.read(_CHUNK):  # the checksum covers what follows the table too
                    pass
        in_order = MACHINE_ARCHIVE, instance_table, task_table  # without its tasks, a folder is no trace
        made = [Path(scratch, name) for name in in_order if Path(scratch, name).exists()]
        for path in made:
            if (old := window / path.name).exists() and _digest(old) != _digest(path):
                raise UserError(f"{old} is there already, with other rows; move it away to fetch it again")
        window.mkdir(exist_ok=True)
        for path in made:
            path.replace(window / path.name)
    return window


def _digest(path: Path) -> bytes:
    with path.open("rb") as raw, files.unpacked(str(path), raw) as table:
        return hashlib.file_digest(table, "sha256").digest()  # type: ignore[call-overload]


def _verbatim(table: Format) -> Format:
    others = (name for name in table.columns if name != "job_name")
    return replace(table, texts=("job_name", *others), wholes=(), decimals=(), optional=())


def _keep_jobs(blocks: Iterable[pa.Table], table: Format, jobs: pa.Array, path: Path) -> None:
    official = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with pa.output_stream(path) as file:
        for rows in tables.for_lookup(blocks, len(jobs)):
            pyarrow.csv.write_csv(
                rows.filter(pc.is_in(rows["job_name"], jobs)).select(table.columns), file, official
            )
