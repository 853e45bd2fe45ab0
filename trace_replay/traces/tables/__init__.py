"""Streaming a table block by block, in bounded memory, with faults reported by file and line."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from allocator.errors import UserError
from trace_replay.traces.tables import files
from trace_replay.traces.tables.layout import HEAD_LINES, Format, Layout, detect, plain, split

BLOCK_BYTES = 8 << 20
ROWS_PER_NAME = 3
LONGEST_LINE = 1 << 16
LARGEST_NUMBER = 1e12  # keeps every later product inside 64 bits
BLANKS = ["", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<none>", r"\N"]
LINE = "line"  # the column that a numbered format gains
_PADDING = ' \t"'
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))")  # 1,234 could be either


def read(path: Path, table: Format) -> pa.Table:
    return gather(blocks(path, table), table)


def gather(parts: Iterable[pa.Table], table: Format) -> pa.Table:
    return pa.concat_tables([_schema(table).empty_table(), *parts]).combine_chunks()


def blocks(path: Path, table: Format) -> Iterator[pa.Table]:
    with path.open("rb") as raw:
        yield from stream(str(path), raw, table)


def stream(source: str, raw: IO[bytes], table: Format) -> Iterator[pa.Table]:
    """The wanted columns: text trimmed, numbers as floats, blanks as nulls, and no empty rows."""
    layout, line = None, 1
    with files.unpacked(source, raw) as data, ThreadPoolExecutor(1) as unpacker:
        texts = _whole_lines(source, data)
        # Not a download: Ctrl-C would have to wait for a stalled one.
        for block in _read_ahead(texts, unpacker) if raw.seekable() else texts:
            if layout is None:
                head = _head(block)
                layout = detect(source, [_text(source, 1 + n, text) for n, text in enumerate(head)], table)
                block, line = block[sum(map(len, head[: layout.skip])) :], 1 + layout.skip
            newlines = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))  # bytes.count is slow
            lines = int(newlines) or block.count(b"\r")
            rows = _parse_quickly(line, block, lines + (not block.endswith((b"\n", b"\r"))), layout, table)
            yield _parse_by_line(source, line, block, layout, table) if rows is None else rows
            line += lines
    if layout is None:
        raise UserError(f"{source}: the file is empty")


def for_lookup(parts: Iterable[pa.Table], names: int) -> Iterator[pa.Table]:
    """The same rows, in parts that are worth looking up among so many names.

    Arrow hashes the names again for each part, so with small parts the time would be quadratic.
    """
    held, rows = [], 0
    for part in parts:
        held.append(part)
        if (rows := rows + len(part)) >= ROWS_PER_NAME * names:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


def first_lines(path: Path) -> list[str]:
    with path.open("rb") as raw, files.unpacked(str(path), raw, whole=False) as data:
        return [line.decode(errors="replace") for line in _head(data.read(LONGEST_LINE))]


def other_columns(path: Path, table: Format) -> list[str]:
    """Those that the header names and the format does not."""
    lines = first_lines(path)
    layout = detect(str(path), [line.strip("\ufeff\r\n") for line in lines], table)
    names = split(lines[layout.skip - 1].strip("\ufeff\r\n"), layout.separator, layout.is_aligned)
    return [name for column, name in enumerate(names) if name and column not in layout.position.values()]


def numbers(rows: pa.Table, name: str) -> np.ndarray:
    """A column as floats, with NaN for blanks."""
    return rows[name].to_numpy()


def with_decimal_point(number: str) -> str:
    return number.replace(",", ".") if _DECIMAL_COMMA.fullmatch(number) else number


def _schema(table: Format) -> pa.Schema:
    columns = [(name, pa.string() if name in table.texts else pa.float64()) for name in table.wanted]
    return pa.schema(columns + [(LINE, pa.int64())] * table.numbered)


def _whole_lines(source: str, data: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := data.read(BLOCK_BYTES):
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if end and len(block) == BLOCK_BYTES:
            yield b"".join([rest, memoryview(block)[:end]])
            rest = block[end:]
        elif len(rest := rest + block) > BLOCK_BYTES + LONGEST_LINE:
            raise UserError(f"{source}: not a table, as a line is longer than {LONGEST_LINE:,} bytes")
    if rest:
        yield rest


def _read_ahead(texts: Iterator[bytes], thread: ThreadPoolExecutor) -> Iterator[bytes]:
    """Unpacking the next block takes as long as parsing this one, and neither holds the GIL."""
    coming = thread.submit(next, texts, b"")
    while block := coming.result():
        coming = thread.submit(next, texts, b"")
        yield block


def _head(block: bytes) -> list[bytes]:
    return [found[0] for found, _ in zip(_LINE.finditer(block), range(HEAD_LINES), strict=False)]


def _text(source: str, line: int, raw: bytes) -> str:
    if len(raw) > LONGEST_LINE:
        raise UserError(f"{source}, line {line}: not a table, as it is longer than {LONGEST_LINE:,} bytes")
    try:
        return raw.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise UserError(f"{source}, line {line}: not UTF-8 text; save the table as CSV in UTF-8") from None


def _parse_quickly(first: int, block: bytes, lines: int, layout: Layout, table: Format) -> pa.Table | None:
    """None unless the block is regular throughout."""
    if layout.is_aligned:
        return None
    if b"#" in block and (block.startswith(b"#") or b"\n#" in block or b"\r#" in block):
        return None
    schema = _schema(table)
    names = [f"unused {column}" for column in range(layout.width)]
    for name, column in layout.position.items():
        names[column] = name
    try:
        rows = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.separator),
            pyarrow.csv.ConvertOptions(
                column_types=schema,
                include_columns=schema.names,
                include_missing_columns=True,
                null_values=BLANKS,
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow skips empty lines, and lets a stray quote swallow those that follow.
    if len(rows) != lines and (table.numbered or b'"' in block):
        return None
    for name in table.wholes + table.decimals:
        values = numbers(rows, name)
        if (np.abs(values) > LARGEST_NUMBER).any() or (
            name in table.wholes and (values > np.floor(values)).any()
        ):
            return None
    columns = {name: pc.ascii_trim(rows[name], _PADDING) for name in table.texts}
    if table.numbered:
        columns[LINE] = np.arange(first, first + lines)
    rows = pa.table({name: columns.get(name, rows[name]) for name in schema.names})
    key = table.texts[0]
    if pc.any(pc.is_in(pc.ascii_lower(rows[key]), pa.array(["", key]))).as_py():  # an empty row, or a header
        return None
    return rows


def _parse_by_line(source: str, first: int, block: bytes, layout: Layout, table: Format) -> pa.Table:
    """Many times slower, but it forgives what is harmless, and can name the line of what is not."""
    columns: dict[str, list[str | float | None]] = {name: [] for name in table.wanted}
    key, lines = table.texts[0], []
    texts = ((line, _text(source, line, raw)) for line, raw in enumerate(block.splitlines(), first))
    for line, text in texts:
        try:
            commented = text.startswith("#") and not text.startswith("#N/A")
            if commented and text.count(layout.separator) < layout.width - 1:
                continue
            cells = [cell.strip(_PADDING) for cell in _record(text, texts, layout)]
            if not any(cells):
                continue
            if len(cells) <= max(layout.position.values()) or any(cells[layout.width :]):
                raise ValueError(f"expected {layout.width} fields and found {len(cells)}")
            if all(plain(cells[column]) == plain(name) for name, column in layout.position.items()):
                continue  # the header again, where files were joined
            if commented:
                raise ValueError("a whole row begins with #; delete the row, or the #")
            if not cells[layout.position[key]]:
                raise ValueError(f"{key} is blank")
            for name, values in columns.items():
                cell = cells[layout.position[name]] if name in layout.position else None
                values.append(cell if name in table.texts else _number(name, cell, name in table.wholes))
            lines.append(line)
        except (ValueError, csv.Error) as error:
            raise UserError(f"{source}, line {line}: {error}") from None
    return pa.table({**columns, LINE: lines}, _schema(table))


def _record(text: str, following: Iterator[tuple[int, str]], layout: Layout) -> list[str]:
    """A quoted cell may go on in the next lines, unless one of them could be a row of its own."""

    def lines() -> Iterator[str]:
        yield text
        for _, more in following:
            if more.count(layout.separator) >= layout.width - 1:
                break
            yield more
        raise ValueError("a double quote is opened and not closed")

    return split(lines(), layout.separator, layout.is_aligned)


def _number(name: str, cell: str | None, whole: bool) -> float | None:
    if cell is None or cell in BLANKS:
        return None
    try:
        value = float(with_decimal_point(cell))
    except ValueError:
        value = math.nan
    if not abs(value) <= LARGEST_NUMBER or (whole and not value.is_integer()):
        kind = "whole number" if whole else "number"
        raise ValueError(f"{name} is {cell[:40]!r}; write a {kind} below 10^12, with no thousands separator")
    return value
