"""Cuts a delimited file into regular rows: each with the header's number of cells, quoted by rule.

polars reads only such rows rightly. It would pad a short row and cut a long one without a word.
Most blocks of a file are regular as they stand. Python's `csv` module reads the others, which have
cells over several lines, stray quotes or spare separators, and writes them again.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.files.chunks import Place
from shortlist.files.formats.dialect import Dialect, split
from shortlist.files.lines import LONGEST_RECORD, Block, contents
from shortlist.inputs.frame import Arrow
from shortlist.progress import notice

_TOTAL = re.compile(r'"?(Grand [Tt]otal|GRAND TOTAL|Totals?|TOTALS?|Sum|SUM):?')
_NO_QUOTES = "give --no-quotes if the file does not quote its cells"


@dataclass(frozen=True)
class CsvRows:
    records: Arrow
    """The text of each row, with its line end."""
    place: Place
    size: int
    quoted: bool
    """Whether quotes in `records` enclose cells."""
    data: bytes = b""
    """All the records as one object, if the file's block was just that."""

    def __getstate__(self) -> dict[str, object]:
        """A cluster's worker is sent the text once."""
        return {**vars(self), "data": b""}


def regular_rows(blocks: Iterator[Block], dialect: Dialect) -> Iterator[CsvRows]:
    held: Block | None = None
    joined = 0  # How many lines so far went on with the row above them.
    for block in blocks:
        block = block.numbered_from(block.first_row - joined)
        rows = None if held else _as_they_stand(block, dialect)
        if rows is None:
            block = held.followed_by(block) if held else block
            rows, held, count = _rewritten(block, dialect)
            joined += len(block.lines) - count - (len(held.lines) if held else 0)
        if held and (block.last or held.records.nbytes > LONGEST_RECORD):
            raise InputError(
                f"{held.file}, row {held.first_row} (line {held.lines[0]}): the row does not end "
                f"within the file or {LONGEST_RECORD >> 20} MB; look for a quote that is never "
                f"closed, or {_NO_QUOTES}"
            )
        if block.last and _ends_in_totals(rows, dialect):
            reason = "this looks like a row of totals, which would be read as data; remove it"
            raise rows.place.locate(InputError(reason, len(rows.records) - 1))
        yield rows


def _blank(dialect: Dialect) -> str:
    """The pattern of a row that holds no data."""
    mark = re.escape(dialect.separator)
    return rf'^(?:(?:[\s{mark}]|"\s*")*|#[^{mark}]*)$' if dialect.width > 1 else r"^\s*$"


def _as_they_stand(block: Block, dialect: Dialect) -> CsvRows | None:
    """The block's rows, if each is one line in which quotes only enclose whole cells."""
    records, place = block.without(_blank(dialect))
    text = np.frombuffer(contents(records), np.uint8)
    if dialect.spaced or (b"\r" in block.data and re.search(rb"\r(?!\n)", block.data)):
        return None
    lengths = pc.binary_length(records).to_numpy()
    starts, marks = np.cumsum(lengths) - lengths, text == ord(dialect.separator)
    if quoted := dialect.quotes and b'"' in block.data:
        quotes = np.flatnonzero(is_quote := text == ord('"'))
        inside = np.logical_xor.accumulate(is_quote, out=is_quote)
        around = text[np.r_[quotes[::2] - 1, quotes[1::2] + 1]].tobytes()
        if inside[starts - 1].any() or around.translate(
            None, b'"\r\n' + dialect.separator.encode()
        ):
            return None
        marks[inside] = False
    # Bytes add up fastest. They wrap at 256, which the exact total makes up for.
    counts, wanted = np.add.reduceat(marks.view(np.uint8), starts, dtype="u1"), dialect.width - 1
    if (counts != wanted % 256).any() or np.count_nonzero(marks) != wanted * len(records):
        return None
    if len(records) < len(block.records):
        _note_empty_rows(block, dialect)
    return CsvRows(
        records, place, block.size, quoted, block.data if len(block.data) == len(text) else b""
    )


def _rewritten(block: Block, dialect: Dialect) -> tuple[CsvRows, Block | None, int]:
    """The whole rows, the lines of a last one whose quote is still open, and how many were read."""
    lines, blank = block.text().to_pylist(), re.compile(_blank(dialect), re.ASCII)
    # One more empty line comes out as an empty row, unless an open quote takes it in.
    reader = split([*lines, "\n"], dialect.separator, dialect.quotes, dialect.spaced)
    records: list[str] = []
    writer = csv.writer(SimpleNamespace(write=records.append), delimiter=dialect.separator)
    kept, count, start = [], 0, 0
    try:
        for cells in reader:
            if reader.line_num > len(lines):
                break
            own = lines[start : reader.line_num]
            if len(own) > 1 or not blank.match(own[0]):
                writer.writerow(_checked(cells, own, dialect))
                kept.append((count, start))
            count, start = count + 1, reader.line_num
    except (csv.Error, InputError) as error:
        reason = getattr(error, "reason", "found a line end inside a cell; put the cell in quotes")
        place = Place(block.file, block.first_row + np.array([count]), block.lines[start:])
        raise place.locate(InputError(reason, 0)) from None
    if len(kept) < count:
        _note_empty_rows(block, dialect)
    numbers, firsts = np.array(kept, np.int64).reshape(-1, 2).T
    place = Place(block.file, block.first_row + numbers, block.lines[firsts])
    rest = block.tail(start).numbered_from(block.first_row + count) if lines[start:] else None
    return CsvRows(pa.array(records, pa.string()), place, block.size, True), rest, count


def _checked(cells: list[str], lines: list[str], dialect: Dialect) -> list[str]:
    width = dialect.width
    # Many TSV writers escape no quotes, and one at the start of a cell then swallows whole rows.
    if dialect.separator == "\t" and width > 1 and len(lines) > 1:
        widths = [line.count("\t") + 1 for line in lines if line.strip("\r\n")]
        if widths[:2] == [width, width]:
            reason = "a quote opens a cell that takes in the rows below it"
            raise InputError(f"{reason}; mend it, or {_NO_QUOTES}")
    if len(cells) == width - 1 and dialect.header and not dialect.header[-1].strip():
        return [*cells, ""]
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"expected {width} cells separated by {dialect.separator!r}, found {len(cells)}; "
            "mend the row, quote cells that hold the separator, or give the --separator"
        )
    return cells[:width]


def _ends_in_totals(rows: CsvRows, dialect: Dialect) -> bool:
    """A last row that starts with "Total", under numbered ids or with cells left empty."""
    if len(rows.records) < 2 or not _TOTAL.match(rows.records[-1].as_py()):
        return False
    above, last = split(rows.records[-2:].to_pylist(), dialect.separator, rows.quoted)
    gaps = any(old and not new for old, new in zip(above, last, strict=True))
    return bool(_TOTAL.fullmatch(last[0])) and (gaps or any(map(str.isdigit, above[0])))


def _note_empty_rows(block: Block, dialect: Dialect) -> None:
    """A spreadsheet's empty row looks just like a row in which every value is missing."""
    bare = rf'^[ "]*({re.escape(dialect.separator)}[ "]*)+\s*$'
    if pc.match_substring_regex(block.records, bare).true_count:
        notice(f"{block.file}: skipping the rows in which every cell is empty")
