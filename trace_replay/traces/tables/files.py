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


@contextmanager
def unpacked(name: str, raw: IO[bytes], *, whole: bool = True) -> Iterator[IO[bytes]]:
    """The table's bytes, read forwards only, so that `raw` may be a download."""
    try:
        if name.lower().endswith((".tar.gz", ".tgz")):
            # tarfile's own gzip stream is several times slower than GzipFile.
            with gzip.GzipFile(fileobj=raw) as plain, tarfile.open(fileobj=plain, mode="r:") as archive:
                members = filter(_is_table, archive)
                if not (first := next(members, None)):
                    raise UserError(f"{name}: the archive holds no .csv file")
                yield cast(IO[bytes], archive.extractfile(first))
                for other in members if whole else ():
                    if PurePosixPath(other.name).suffix == PurePosixPath(first.name).suffix:
                        raise UserError(
                            f"{name}: the archive holds several tables ({first.name}, {other.name}); "
                            "unpack it, and join any that are parts of one"
                        )
                while whole and plain.read(1 << 20):  # gzip checks its CRC only at the very end
                    pass
        elif name.lower().endswith(".gz"):
            with gzip.GzipFile(fileobj=raw) as plain:
                yield cast(IO[bytes], plain)
        else:
            yield raw
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise UserError(f"{name}: the archive is damaged or incomplete ({error})") from None


def _is_table(member: tarfile.TarInfo) -> bool:
    inside = PurePosixPath(member.name.lower())
    return member.isfile() and inside.suffix in SUFFIXES[:3] and not inside.name.startswith(".")
