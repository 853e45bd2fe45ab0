"""Read JSON Lines as people save them."""

import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from allocator.errors import UserError

MAX_CHARACTERS = 2**26  # in a line, or in a file that is one JSON document
_DOCUMENT = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")
_BETWEEN = re.compile(r"[\s,\[\]]*")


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
                raise UserError(
                    f"{path}, line {number}: over {MAX_CHARACTERS:,} characters; put one problem on a line"
                )
            if is_document:
                yield from _split(line, number)
            elif not line:
                return
            elif not line.isspace():
                first = False
                yield number, line


def _split(document: str, number: int) -> Iterator[tuple[int, str]]:
    decoder, start, end = json.JSONDecoder(), 0, 0
    while (gap := _BETWEEN.match(document, end)) and gap.end() < len(document):
        number, start = number + document.count("\n", start, gap.end()), gap.end()
        try:
            end = decoder.raw_decode(document, start)[1]
        except (ValueError, RecursionError):  # where the next record begins is not known: go on by lines
            lines = enumerate(document[start:].split("\n"), number)
            yield from ((place, line) for place, line in lines if line.strip())
            return
        yield number, document[start:end]
