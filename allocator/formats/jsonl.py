"""Read JSON Lines as people save them, and write them."""

import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from allocator.errors import UserError

MAX_CHARACTERS = 2**26  # in a line, or in a file that is one JSON document
TOO_LONG = f"over {MAX_CHARACTERS:,} characters"  # stands for such a line
_MOST_SKIPPED = 4  # times the limit; a line that goes on beyond that may never end
_MOST_MENDED = 100  # broken records in a document. Python's parser reads all before each one again
_DOCUMENT = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")
_BETWEEN = re.compile(r"[\s,\[\]]*")
_INDENTED = re.compile(r"([ \t]*)\{[ \t]*\n")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each record's line number and text. The path `-` is standard input.

    Empty lines are skipped. A JSON array, or indented objects one after another, also give a record each.
    """
    piped = str(path) == "-"
    with open(
        sys.stdin.fileno() if piped else path, encoding="utf-8-sig", errors="replace", closefd=not piped
    ) as file:
        first = True
        for number in itertools.count(1):
            line = file.readline(MAX_CHARACTERS + 1)
            is_document = first and _DOCUMENT.match(line)
            if is_document:
                line += file.read(MAX_CHARACTERS + 1)
            if len(line) > MAX_CHARACTERS:
                rest = (file.readline(MAX_CHARACTERS) for _ in range(_MOST_SKIPPED))
                if is_document or not any(part[-1:] in ("", "\n") for part in itertools.chain([line], rest)):
                    raise UserError(f"{path}, line {number}: {TOO_LONG}; put one problem on a line")
                line = TOO_LONG
            if is_document:
                yield from _split(line, number)
            elif not line:
                return
            elif not line.isspace():
                first = False
                yield number, line


def _split(document: str, number: int) -> Iterator[tuple[int, str]]:
    decoder, start, end, broken = json.JSONDecoder(), 0, 0, 0
    while (gap := _BETWEEN.match(document, end)) and gap.end() < len(document):
        number, start = number + document.count("\n", start, gap.end()), gap.end()
        try:
            end = (
                decoder.raw_decode(document, start)[1]
                if broken < _MOST_MENDED
                else _guess_end(document, start)
            )
        except (ValueError, RecursionError):
            end, broken = _guess_end(document, start), broken + 1
        yield number, document[start:end].rstrip(", \n")


def _guess_end(document: str, start: int) -> int:
    """An indented object goes on until the next as deep; anything else, to the end of its line."""
    opening = _INDENTED.match(document, document.rfind("\n", 0, start) + 1)
    after = re.compile(f"\n{opening[1]}\\{{|\n\\]" if opening else "\n").search(document, start)
    return after.start() if after else len(document)


def encode_lines(answers: list[dict[str, Any]]) -> bytes:
    try:
        return msgspec.json.Encoder().encode_lines(answers)
    except UnicodeError:  # half of a surrogate pair has no UTF-8, but can be escaped as it was in the input
        return (
            b"".join(encode_lines([answer]) for answer in answers)
            if len(answers) > 1
            else f"{json.dumps(answers[0])}\n".encode()
        )
