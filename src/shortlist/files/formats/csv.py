"""CSV, TSV and their kin, parsed by polars a block of rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from shortlist.files.chunks import Chunk, ColumnRoles, Loader, OpenFile, Place, Types, batch_of
from shortlist.files.convert import NUMBER, TEXT
from shortlist.files.formats.column_description import beside, read_description
from shortlist.files.formats.csv_rows import CsvRows, regular_rows
from shortlist.files.formats.dialect import Dialect, sniff
from shortlist.files.lines import blocks, contents, head
from shortlist.files.options import Options
from shortlist.inputs.frame import Arrow

BLOCK_CHUNKS = 1.9
"""Larger blocks spread polars' cost per call, but from 8 MB on the allocator reuses no buffer."""
_SIGNATURES = (b"\x1f", b"x", b"(", b"\xef")
"""First bytes that polars could take for gzip, zlib, zstd or a byte order mark."""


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
        for rows in regular_rows(
            blocks(path, options.encoding, dialect.skip, BLOCK_CHUNKS), dialect
        ):
            yield _Part(rows, dialect, {name: at for at, name in enumerate(names)})

    schema = pa.schema([(name, TEXT) for name in names])
    size = path.stat().st_size
    marks = dialect.separator, dialect.decimal, dialect.quotes
    return OpenFile(str(path), "csv", schema, size, parts, None, layout, *marks)


@dataclass(frozen=True)
class _Part:
    rows: CsvRows
    dialect: Dialect
    positions: Mapping[str, int]

    def loaders(self, types: Types) -> Iterator[Loader]:
        yield partial(self._read, types)

    def _read(self, types: Types) -> Chunk:
        place, records = self.rows.place, self.rows.records
        wanted = {self.positions[name]: kind for name, kind in types.items()}
        data = batch_of(dict(zip(types, self._columns(wanted), strict=True)), len(records))
        size = self.rows.size
        return Chunk(place.file, place.rows, place.lines, data=data, size=size, records=records)

    def _columns(self, wanted: Mapping[int, Arrow | None]) -> list[Arrow]:
        """Plain numbers as numbers, and all else as text for `convert` to read or to refuse."""
        if not wanted or not len(self.rows.records):
            return [pa.array([], TEXT)] * len(wanted)
        import polars as pl

        dialect = self.dialect
        names, text = [f"c{at}" for at in range(dialect.width)], self.rows.data
        if padded := not text or text.startswith(_SIGNATURES):
            text = b"".join([b"-\n", contents(self.rows.records)])
        scan = partial(
            pl.scan_csv,
            text,
            has_header=False,
            skip_lines=int(padded),
            separator=dialect.separator,
            quote_char='"' if self.rows.quoted else None,
            decimal_comma=dialect.decimal == ",",
            empty_string_is_null=False,
        )
        texts = dict.fromkeys(names, pl.String())
        plain = {NUMBER.id: pl.Float64(), pa.int64().id: pl.Int64()}
        numbers = {
            names[at]: plain[k.id] for at, k in wanted.items() if k is not None and k.id in plain
        }
        chosen, frame = pl.selectors.by_index(list(wanted)), None
        # Even with a decimal comma, polars would read 1.234 as a little over one.
        if numbers and not (dialect.decimal == "," and b"." in text):
            missing = dict.fromkeys(numbers, dialect.missing) if dialect.missing else None
            with suppress(pl.exceptions.ComputeError):
                frame = scan(schema=texts | numbers, null_values=missing).select(chosen).collect()
        if frame is None:
            frame = scan(schema=texts).select(chosen).collect()
        (batch,) = frame.rechunk().to_arrow().to_batches()
        return [c.cast(TEXT) if pa.types.is_large_string(c.type) else c for c in batch.columns]
