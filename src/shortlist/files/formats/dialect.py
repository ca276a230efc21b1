"""Works out from its first lines how a delimited file was saved."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Final

from shortlist.errors import InputError
from shortlist.files.convert import MISSING
from shortlist.files.lines import LONGEST_RECORD
from shortlist.files.options import Options
from shortlist.schema import fold

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",\t;|"
SAMPLE = 200

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|[\d.]+,(\d\d?|\d{4,})|\d{4,},\d+|\d,\d+[eE][-+]?\d+)")
_DECIMAL_POINT = re.compile(r"-?(0\.\d+|[\d,]+\.(\d\d?|\d{4,}))")
_EITHER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str | None
    """None if no number showed it. A point is then taken for it, and a comma is refused."""
    spaced: bool
    """Whether a space follows every separator."""
    header: tuple[str, ...] | None
    width: int
    skip: int
    """The bytes above the first row."""
    quotes: bool
    missing: str | None
    """How the file spells a missing number, if not as an empty cell."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int


def sniff(text: str, options: Options, usual: str, numeric: Sequence[int] | None = None) -> Dialect:
    """`usual` is the extension's separator, and `numeric` tells columns that hold only numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    stated = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', text)
    given = options.separator or (stated[1] if stated else "")
    given = {"tab": "\t", "\\t": "\t"}.get(given, given)
    if len(given.encode()) > 1 or given in ('"', "\n", "\r"):
        raise InputError(f"expected one character as the separator, found {given!r}")
    if options.decimal not in (None, ".", ","):
        raise InputError(f"expected '.' or ',' as the decimal mark, found {options.decimal!r}")
    expected = {fold(name) for name in options.expected}
    tried = {
        mark: _rows(text, mark, options.quotes)[bool(stated) :]
        for mark in given or dict.fromkeys(usual + SEPARATORS)
        if mark in text or mark in (given or usual)
    }
    separator = max(tried, key=lambda mark: _fit(tried[mark], expected))
    if not (rows := tried[separator]):
        raise InputError("the file is empty; expected a header and rows")
    rows = rows[
        _first_row(rows, expected, padded=numeric is None and options.header is not False) :
    ]
    first = rows[0]
    named = _is_header(rows, expected, numeric) if options.header is None else options.header
    spaced = len(first.cells) > 1 and all(cell.startswith(" ") for cell in first.cells[1:])
    return Dialect(
        separator,
        options.decimal or _decimal(rows[named:], separator),
        spaced,
        tuple(cell.strip().strip('"') if spaced else cell for cell in first.cells)
        if named
        else None,
        len(first.cells),
        len(text[: first.end if named else first.start].encode()),
        options.quotes,
        next((cell for row in rows for cell in row.cells if cell and cell in MISSING), None),
    )


def split(lines: Iterable[str], separator: str, quotes: bool, spaced: bool = False) -> "Reader":
    """The cells of each row."""
    quoting: Final = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced)


def _rows(text: str, separator: str, quotes: bool) -> list[_Row]:
    stream = io.StringIO(text, newline="")
    rows, start = [], 0
    for cells in islice(split(iter(stream.readline, ""), separator, quotes), SAMPLE):
        if any(map(str.strip, cells)):
            rows.append(_Row(cells, start, stream.tell()))
        start = stream.tell()
    return rows


def _width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The width that holds most of the cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: pair[0] * pair[1], default=(0, 0))


def _known(cells: Sequence[str], expected: set[str]) -> int:
    """How many expected names there are. One that is a number could as well be a value."""
    return sum(name in expected and not name.isdigit() for name in set(map(fold, cells)))


def _fit(rows: Sequence[_Row], expected: set[str]) -> tuple[int, int]:
    width, agreeing = _width(rows)
    known = max((_known(row.cells, expected) for row in rows[:30]), default=0)
    return known, agreeing if width > 1 else 0


def _first_row(rows: Sequence[_Row], expected: set[str], padded: bool) -> int:
    """The first row that is no title or note. Those may be `padded` with empty cells."""
    width, _ = _width(rows)
    top = rows[:30]
    known = [_known(row.cells, expected) for row in top]
    if max(known) >= min(2, len(expected) or 2):
        return known.index(max(known))
    for index, row in enumerate(top):
        filled = [cell for cell in row.cells if cell.strip()]
        short = len(row.cells) < width or (padded and not row.cells[-1].strip())
        if known[index] or _NUMBER.fullmatch(filled[0]) or not (short and len(filled) * 2 <= width):
            return index
    return 0


def _is_header(rows: Sequence[_Row], expected: set[str], numeric: Sequence[int] | None) -> bool:
    cells = rows[0].cells
    if _known(cells, expected):
        return True
    # pandas numbers the columns of a matrix.
    counted = [cell for cell in cells if cell.isdigit()]
    if len(counted) > 2 and counted == list(map(str, range(len(counted)))):
        return True
    # One bad cell must not turn a row of data into a header.
    telling = cells if numeric is None else [cells[at] for at in numeric if at < len(cells)]
    values = [cell.strip() for cell in telling if cell.strip() not in MISSING]
    return bool(values) and not any(map(_NUMBER.fullmatch, values)) and not _recurs(rows)


def _recurs(rows: Sequence[_Row]) -> bool:
    """Whether most of the first row's cells come again in their columns, as categories do."""
    first = rows[0].cells
    again = {
        at
        for row in rows
        if row.cells != first
        for at, (name, cell) in enumerate(zip(first, row.cells, strict=False))
        if cell and cell == name
    }
    return len(again) * 2 > len(first)


def _decimal(rows: Sequence[_Row], separator: str) -> str | None:
    cells = [cell.strip() for row in rows for cell in row.cells]
    commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in cells if "," in cell)
    if not commas:
        if any(map(_DECIMAL_POINT.fullmatch, cells)):
            return "."
        if separator == ";" and (odd := next(filter(_EITHER.fullmatch, cells), None)):
            raise InputError(
                f"the point in {odd!r} could mark decimals or thousands; give --decimal . or ,"
            )
        return None
    points = sum(bool(_DECIMAL_POINT.fullmatch(cell)) for cell in cells)
    return "," if not points or (separator != "," and commas > points) else "."
