"""CSV, TSV and their kin. Arrow parses each block; only one it refuses is read cell by cell."""

import csv
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shortlist.errors import InputError
from shortlist.files.chunks import Chunk, ColumnRoles, Loader, OpenFile, Place, Types, batch_of
from shortlist.files.convert import MISSING, TEXT
from shortlist.files.formats.column_description import beside, read_description
from shortlist.files.formats.dialect import Dialect, sniff, split
from shortlist.files.lines import Block, blocks, contents, head
from shortlist.files.options import Options
from shortlist.inputs.frame import Arrow

_TOTAL = re.compile(r'"?(Grand [Tt]otal|GRAND TOTAL|Totals?|TOTALS?|Sum|SUM):?')


def open_delimited(path: Path, options: Options, usual: str) -> OpenFile:
    text, whole = head(path, options.encoding), Place(str(path), range(0))
    cd = options.cd or beside(path)
    with whole.located():
        dialect = sniff(text, options, usual)
        if cd:
            description = read_description(cd)
            dialect = sniff(text, options, usual, description.numeric(dialect.width))
            names, layout = description.apply(dialect.width, dialect.header)
        elif dialect.header is None:
            names = [str(position) for position in range(dialect.width)]
            layout = ColumnRoles(tuple(names))
        else:
            names, layout = list(dialect.header), ColumnRoles()
    # Spreadsheets leave several columns without a name.
    names = [n or (f"column_{at + 1}" if "" in names[:at] else n) for at, n in enumerate(names)]

    def parts() -> Iterator[_Part]:
        quoted = dialect.separator if dialect.quotes else ""
        for block in blocks(path, options.encoding, dialect.skip, quoted):
            yield _Part(block, dialect, names)

    schema = pa.schema([(name, TEXT) for name in names])
    size = path.stat().st_size
    marks = dialect.separator, dialect.decimal, dialect.quotes
    return OpenFile(str(path), "csv", schema, size, parts, None, layout, *marks)


@dataclass(frozen=True)
class _Part:
    block: Block
    dialect: Dialect
    names: list[str]

    def loaders(self, types: Types) -> Iterator[Loader]:
        yield partial(self._read, types)

    def _read(self, types: Types) -> Chunk:
        mark = re.escape(self.dialect.separator)
        empty = rf'^([\s{mark}"]*|#[^{mark}]*)$' if self.dialect.width > 1 else r"^\s*$"
        records, place = self.block.without(empty)
        if len(records) < len(self.block.records):
            self._note_bare_separators()
        if self.block.last and self._ends_in_total(records):
            reason = "this looks like a row of totals, which would be read as data; remove it"
            raise place.locate(InputError(reason, len(records) - 1))
        if (row := self._run_together(records)) is not None:
            reason = (
                "a quote opens a cell that takes in the rows below it; "
                "mend it, or give --no-quotes if the file does not quote its cells"
            )
            raise place.locate(InputError(reason, row))
        data = self._by_arrow(records, types)
        if data is None:
            with place.located():
                rows = [self._cells(record, row) for row, record in enumerate(records.to_pylist())]
            data, records = self._columns(rows, types), self._tidied(rows)
        size = self.block.size
        return Chunk(place.file, place.rows, place.lines, data=data, size=size, records=records)

    def _note_bare_separators(self) -> None:
        """A spreadsheet's empty row looks just like a row in which every value is missing."""
        bare = rf'^[ "]*({re.escape(self.dialect.separator)}[ "]*)+\s*$'
        if pc.match_substring_regex(self.block.records, bare).true_count:
            _note_once(f"{self.block.file}: skipping the rows in which every cell is empty")

    def _run_together(self, records: Arrow) -> int | None:
        """The first record that starts with two whole rows. Many TSV writers escape no quotes."""
        # Only a block with more lines than records is worth searching.
        if self.dialect.separator != "\t" or self.dialect.width < 2 or not self.block.multiline:
            return None
        for row in pc.indices_nonzero(pc.match_substring_regex(records, r"\n.")).to_pylist():
            lines = [line for line in records[row].as_py().split("\n") if line.strip("\r")]
            if [line.count("\t") + 1 for line in lines[:2]] == [self.dialect.width] * 2:
                return int(row)
        return None

    def _ends_in_total(self, records: Arrow) -> bool:
        """A last row that starts with "Total", under numbered ids or with cells left empty."""
        if len(records) < 2 or not _TOTAL.match(records[-1].as_py()):
            return False
        above, last = split(records[-2:].to_pylist(), self.dialect.separator, self.dialect.quotes)
        gaps = any(old and not new for old, new in zip(above, last, strict=False))
        return bool(_TOTAL.fullmatch(last[0])) and (gaps or any(map(str.isdigit, above[0])))

    def _by_arrow(self, records: Arrow, types: Types) -> Arrow | None:
        if self.dialect.spaced or not len(records):
            return None
        text, plain = contents(records), dict.fromkeys(types, TEXT)
        typed = {
            name: kind if kind is not None and _is_number(kind) else TEXT
            for name, kind in types.items()
        }
        for attempt in [typed] if typed == plain else [typed, plain]:
            with suppress(pa.ArrowInvalid):
                table = self._parse(text, attempt or {self.names[0]: TEXT})
                if table.num_rows == len(records):
                    return table.combine_chunks().to_batches()[0].select(list(types))
        return None

    def _parse(self, text: Arrow, types: Types) -> Arrow:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator, quote_char=self.dialect.quotes and '"'
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=MISSING,
                decimal_point=self.dialect.decimal or ".",
            ),
        )

    def _columns(self, rows: list[list[str]], types: Types) -> Arrow:
        positions = {name: self.names.index(name) for name in types}
        columns = {n: pa.array([row[at] for row in rows], TEXT) for n, at in positions.items()}
        return batch_of(columns, len(rows))

    def _tidied(self, rows: list[list[str]]) -> Arrow:
        records: list[str] = []
        sink = SimpleNamespace(write=records.append)
        csv.writer(sink, delimiter=self.dialect.separator).writerows(rows)
        return pa.array(records, TEXT)

    def _cells(self, record: str, row: int) -> list[str]:
        dialect, width = self.dialect, self.dialect.width
        try:
            (cells,) = split([record], dialect.separator, dialect.quotes, dialect.spaced)
        except csv.Error:
            raise InputError(
                "found a line end inside a cell; put the cell in quotes", row
            ) from None
        if len(cells) == width - 1 and not self.names[-1].strip():
            return [*cells, ""]
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"expected {width} cells separated by {dialect.separator!r}, found {len(cells)}; "
                "mend the row, quote cells that hold the separator, or give the --separator",
                row,
            )
        return cells[:width]


@cache
def _note_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _is_number(kind: Arrow) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))
