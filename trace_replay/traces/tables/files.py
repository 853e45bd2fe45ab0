"""Finding a trace's tables, and opening them whether plain, gzipped or in a tar archive."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from allocator.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".gz", ".tar.gz", ".tgz")  # quickest to read first
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$")


def main_table(path: Path) -> Path:
    """The table of tasks or pods that a path stands for."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"{path}: no such file or folder")
    found = find(path, "batch_task") or find(path, "openb_pod_list_default", "pod_list")
    if found is None:
        raise UserError(
            f"{path} holds neither batch_task nor an openb pod list (as .csv, .csv.gz or .tar.gz); "
            "`cpushare trace fetch` downloads the official tables"
        )
    return found


def stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name.lower())


def find(folder: Path, name: str, part: str = "") -> Path | None:
    """The table of that name or, failing that, the only one with the name (or `part`) inside its own."""
    tables = [
        path
        for suffix in SUFFIXES
        for path in sorted(folder.iterdir())
        if path.name.lower() == stem(path) + suffix and not path.name.startswith(".")
    ]
    found = [path for path in tables if stem(path) == name]
    found = found or [path for path in tables if (part or name) in stem(path)]
    if len({stem(path) for path in found}) > 1:
        names = ", ".join(path.name for path in found)
        raise UserError(f"{folder} holds several such tables ({names}): call the one to use {name}.csv")
    return found[0] if found else None


def beside(main: Path, name: str) -> Path | None:
    """The table that goes with a batch_task: batch_task_day2 takes batch_instance_day2 if there is one."""
    twin = stem(main).replace("batch_task", name)
    tables = {stem(path) for path in main.parent.iterdir()}
    if twin != stem(main) and twin in tables:
        return find(main.parent, twin)
    return find(main.parent, name) if name in tables or stem(main) == "batch_task" else None


@contextmanager
def unpacked(name: str, raw: IO[bytes]) -> Iterator[IO[bytes]]:
    """The table's bytes, read forwards only, so that `raw` may be a download."""
    try:
        if name.lower().endswith((".tar.gz", ".tgz")):
            # tarfile's own gzip stream is several times slower than GzipFile.
            with gzip.GzipFile(fileobj=raw) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:
                yield _first_table(name, archive)
                while plain.read(1 << 20):  # gzip checks its CRC only at the very end
                    pass
        elif name.lower().endswith(".gz"):
            with gzip.GzipFile(fileobj=raw) as plain:
                yield cast(IO[bytes], plain)
        else:
            yield raw
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise UserError(f"{name}: the archive is damaged or incomplete ({error})") from None


def _first_table(name: str, archive: tarfile.TarFile) -> IO[bytes]:
    for member in archive:
        inside = PurePosixPath(member.name.lower())
        if member.isfile() and inside.suffix in SUFFIXES[:3] and not inside.name.startswith("."):
            return cast(IO[bytes], archive.extractfile(member))
    raise UserError(f"{name}: the archive holds no .csv file")
