"""Working out, from a table's first lines, its separator and where its columns are."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from allocator.errors import UserError

SEPARATORS = ",;\t| "
HEAD_LINES = 100
_NUMBER = re.compile(r"-?\d+([.,]\d*)?")


class OtherTable(UserError):
    """Nothing in the file resembles the format."""


@dataclass(frozen=True)
class Format:
    """A table as its publisher defines it."""

    name: str
    order: str  # the official columns, separated by spaces
    texts: tuple[str, ...]  # the columns that we read: as text,
    wholes: tuple[str, ...]  # as whole numbers,
    decimals: tuple[str, ...] = ()  # and as any number
    optional: tuple[str, ...] = ()  # those of them that a table with a header may lack
    is_row: Callable[[list[str]], bool] | None = None  # recognises a row, for a table that needs no header
    usual_key: str = ""  # a pattern for the publisher's values of texts[0], by which rows are grouped
    numbered: bool = False  # each row also gives its line

    @property
    def columns(self) -> list[str]:
        return self.order.split()

    @property
    def wanted(self) -> tuple[str, ...]:
        return self.texts + self.wholes + self.decimals


@dataclass(frozen=True)
class Layout:
    separator: str
    skip: int  # lines above the first row
    width: int
    position: dict[str, int]
    is_aligned: bool = False  # by runs of spaces, as kubectl prints a table


def split(text: str | Iterator[str], separator: str, is_aligned: bool = False) -> list[str]:
    """The cells of a line, or of the first record in these lines."""
    lines = [text] if isinstance(text, str) else text
    cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=is_aligned or separator != " "), [])
    return [cell.strip() for cell in cells]


def plain(name: str) -> str:
    """`Plan CPU`, `planCpu` and `plan_cpu` are one name."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def detect(source: str, lines: list[str], table: Format) -> Layout:
    for number, line in enumerate(lines[:HEAD_LINES]):
        for separator in SEPARATORS:
            is_aligned = separator == " " and "  " in line.strip() and not table.is_row
            cells = split(line, separator, is_aligned)
            _refuse_2017(source, number, cells)
            position = _named_columns(cells, table)
            if set(table.wanted) - set(table.optional) <= set(position):
                _refuse_repeats(source, number, cells, position)
                if (above := _title_lines(lines[:number], separator)) < number:
                    raise UserError(f"{source}, line {above + 1}: this row lies above the header")
                layout = Layout(separator, number + 1, len(cells), position, is_aligned)
                _check_key(source, lines, layout, table, cells)
                return layout
            for indexed in 0, 1:
                row = cells[indexed:]
                if table.is_row and len(row) >= len(table.columns) and table.is_row(row):
                    position = {name: table.columns.index(name) + indexed for name in table.wanted}
                    layout = Layout(separator, _title_lines(lines[:number], separator), len(cells), position)
                    _check_titles(source, lines[: layout.skip], layout, table)
                    _check_key(source, lines, layout, table, [""] * indexed + table.columns)
                    return layout
    raise _unrecognised(source, lines[:HEAD_LINES], table)


def _named_columns(cells: list[str], table: Format) -> dict[str, int]:
    names = [plain(cell) for cell in cells]
    return {name: names.index(plain(name)) for name in table.wanted if plain(name) in names}


def _title_lines(lines: list[str], separator: str) -> int:
    """A line with numbers in several cells is a faulty row, which must be reported and not skipped."""
    for number, line in enumerate(lines):
        cells = [cell for cell in split(line, separator) if cell]
        numbers_the_columns = cells == [str(column) for column in range(len(cells))]
        if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 3 and not numbers_the_columns:
            return number
    return len(lines)


def _check_titles(source: str, titles: list[str], layout: Layout, table: Format) -> None:
    """A header in the user's own words is passed over, unless it shows that columns have moved."""
    for number, line in enumerate(titles):
        named = _named_columns(split(line, layout.separator), table)
        if len({column - layout.position[name] for name, column in named.items()}) > 1:
            raise _unrecognised(source, [""] * number + [line], table)


def _check_key(source: str, lines: list[str], layout: Layout, table: Format, header: list[str]) -> None:
    """If the key had changed places with another column, unrelated rows would be taken for one job."""
    rows = [row for line in lines[layout.skip :] if len(row := split(line, layout.separator)) >= len(header)]
    official, key = set(map(plain, table.columns)), table.texts[0]
    holders = [
        name
        for column, name in enumerate(header)
        if table.usual_key and plain(name) in official
        if 2 * sum(bool(re.fullmatch(table.usual_key, row[column])) for row in rows) > len(rows)
    ]
    if holders and plain(key) not in map(plain, holders):
        raise UserError(
            f"{source}, line {layout.skip + 1}: the values of {key} stand in the column {holders[0]}; "
            "give the table a header that names its columns as they are"
        )


def _refuse_repeats(source: str, number: int, cells: list[str], position: dict[str, int]) -> None:
    for name in position:
        if [plain(cell) for cell in cells].count(plain(name)) > 1:
            raise UserError(f"{source}, line {number + 1}: two columns are called {name}")


def _refuse_2017(source: str, number: int, cells: list[str]) -> None:
    """That trace's tables begin with two times and two numeric ids, and have no names."""
    names = {plain(cell) for cell in cells}
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    if {"jobid", "taskid"} <= names or (len(cells) in (8, 12) and all(numeric[:5]) and cells[5].isalpha()):
        raise UserError(
            f"{source}, line {number + 1}: this is Alibaba's cluster-trace-v2017, which has no dependencies "
            "between tasks and is not supported. Use cluster-trace-v2018 (`cpushare trace fetch`)"
        )


def _unrecognised(source: str, lines: list[str], table: Format) -> UserError:
    if not any(line.strip() for line in lines):
        return UserError(f"{source}: the file is empty")
    rows = [(number, split(line, sep)) for number, line in enumerate(lines) for sep in SEPARATORS]
    number, cells = max(rows, key=lambda row: len(_named_columns(row[1], table)))
    if named := _named_columns(cells, table):
        missing = [name for name in table.wanted if name not in named and name not in table.optional]
        return UserError(f"{source}, line {number + 1}: the header lacks {', '.join(missing)}")
    number = max(rows, key=lambda row: len(row[1]))[0]
    order = ", or have these columns in this order" if table.is_row else " with these names"
    return OtherTable(
        f"{source}, line {number + 1}: not a row of {table.name}. The table must have a header{order}: "
        + ", ".join(table.columns)
    )
