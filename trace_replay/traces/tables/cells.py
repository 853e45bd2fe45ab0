"""Times, quantities and flags in a table's cells, as people write them."""

import math
import re
import string
import unicodedata
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from allocator.errors import UserError
from scheduler.kube import quantities
from trace_replay.traces.tables import BLANKS, LINE, with_decimal_point
from trace_replay.workload import Floats, Ints, Mask

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEST = 1e11  # seconds; a larger number is a Unix time in milliseconds
MOST_CORES = 100_000
_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "1.0", "x"), 1) | dict.fromkeys(
    ("false", "no", "n", "0", "0.0"), 0
)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")
_BINARY = re.compile(r"([kmgt])ib?$", re.IGNORECASE)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


class Cells:
    """A numbered table of text. Each distinct cell is parsed once, and a fault names its line."""

    def __init__(self, path: Path, rows: pa.Table) -> None:
        self._path, self._rows = path, rows

    def __len__(self) -> int:
        return len(self._rows)

    def names(self, column: str) -> tuple[Ints, list[str]]:
        """Each row's index into the distinct cells, which come in the order of the rows."""
        encoded = self._rows[column].fill_null("").combine_chunks().dictionary_encode()
        return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()

    def labels(self, column: str, fold: Callable[[str], str]) -> tuple[Ints, list[str]]:
        """As `names`, but sorted, and with the spellings of one name taken together."""
        index, cells = self.names(column)
        distinct, merged = np.unique(
            np.array([fold(unicodedata.normalize("NFKC", cell)) for cell in cells], object),
            return_inverse=True,
        )
        return merged[index], distinct.tolist()

    def numbers(self, column: str, parse: Callable[[str], float]) -> Floats:
        """NaN for blanks. `parse` raises a ValueError that says what to write."""
        index, cells = self.names(column)
        values, blanks = np.full(len(cells), np.nan), set(BLANKS)
        for place, cell in enumerate(cells):
            try:
                if cell not in blanks:
                    values[place] = parse(cell)
            except (ValueError, OverflowError) as error:
                self._fail(index == place, f"{column} is {cell[:40]!r}; {error}")
        return values[index]

    def times(self, *columns: str) -> list[Floats]:
        """In seconds. The first cell shows how all are written."""
        first = self._rows[columns[0]][0].as_py()
        if re.fullmatch(r"[-+\d.,e]+", first, re.IGNORECASE) and not re.search(r"\d[-.]\d+[-.]\d", first):
            return [self.numbers(column, _seconds) for column in columns]
        if re.match(r"\d{4}-?\d\d-?\d\d", first):
            return [self.numbers(column, _iso_time) for column in columns]
        return self._spelt_times(columns, first)

    def refuse(self, faulty: Mask, cause: str) -> None:
        if faulty.any():
            self._fail(faulty, cause)

    def _fail(self, faulty: Mask, cause: str) -> NoReturn:
        raise UserError(f"{self._path}, line {self._rows[LINE][int(faulty.argmax())]}: {cause}")

    def _spelt_times(self, columns: tuple[str, ...], first: str) -> list[Floats]:
        """Dates as a spreadsheet saves them, if the file leaves no doubt about day and month."""
        cells = pd.concat([self._rows[column].to_pandas() for column in columns])
        cells = cells.mask(cells.isin(BLANKS))
        with warnings.catch_warnings(action="ignore"):  # that the cell contradicts `dayfirst`
            morning = re.sub(r"\d+(:\S+ ?)[AP]M", r"10\1AM", first)  # pandas knows no form for 1:00 PM
            forms = {guess_datetime_format(morning, dayfirst=dayfirst) for dayfirst in (False, True)}
        readings: list[Any] = [
            pd.to_datetime(cells, format=form, utc=True, errors="coerce")
            for form in sorted(filter(None, forms))
            if not re.match(r"%Y.%d", form)
        ]
        whole = [times for times in readings if times.count() == cells.count()]
        if not whole:
            read = max(readings, key=pd.Series.count).notna() if readings else np.False_
            faulty, cause = cells.notna() & ~read, "is no time, or is not written like the first"
        else:
            faulty, cause = cells.notna() & (whole[0] != whole[-1]), "could have the day or the month first"
        for column, rows in zip(columns, np.split(faulty.to_numpy(), len(columns)), strict=True):
            cell = str(self._rows[column][int(rows.argmax())])[:40]
            self.refuse(rows, f"{column}, {cell!r}, {cause}; write seconds, or 2025-01-31T08:00:00Z")
        return np.split((whole[0] - pd.Timestamp(0, tz=UTC)).dt.total_seconds().to_numpy(), len(columns))


def _float(cell: str) -> float:
    try:
        return float(with_decimal_point(cell) if "," in cell else cell)
    except ValueError:
        return math.nan


def _seconds(cell: str) -> float:
    if not abs(seconds := _float(cell)) < LATEST:
        raise ValueError(
            "write all times as seconds below 10^11, with no thousands separator, or all as dates"
        )
    return seconds


def _iso_time(cell: str) -> float:
    try:
        time = datetime.fromisoformat(cell.upper().removesuffix(" UTC").replace(" +", "+"))
    except ValueError:
        raise ValueError("write all times like 2025-01-31T08:00:00Z, or all as seconds") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _quantity(cell: str, example: str) -> Any:
    number = cell.rstrip(string.ascii_letters)
    try:
        if (amount := quantities.parse(with_decimal_point(number.strip()) + cell[len(number) :])) >= 0:
            return amount
    except ValueError:
        pass
    raise ValueError(f"write a quantity such as {example}, with no thousands separator")


def millicores(cell: str) -> float:
    if (cores := _quantity(cell, "250m or 2")) > MOST_CORES:
        raise ValueError(f"that is over {MOST_CORES:,} cores; millicores are written as 250m")
    return math.ceil(cores * 1000)


def mebibytes(cell: str) -> float:
    cell = _BINARY.sub(lambda found: f"{found[1].upper()}i", cell).removesuffix("B")
    return min(_quantity(cell, "512Mi or 2Gi"), quantities.MOST_BYTES) / 2**20


def whole(cell: str) -> float:
    if not (abs(number := _float(cell)) < 2**31 and number.is_integer()) or _THOUSANDS.fullmatch(cell):
        raise ValueError("write a whole number below 2^31, with no thousands separator")
    return number


def flag(cell: str) -> float:
    if cell.lower() not in _FLAGS:
        raise ValueError("write true or false")
    return _FLAGS[cell.lower()]
