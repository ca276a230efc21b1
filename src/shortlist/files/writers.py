"""The output formats. Each splits its work into `encode`, for any thread, and `append`."""

import io
import json
import logging
from collections.abc import Sequence
from typing import BinaryIO, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.files.convert import TEXT, as_text, is_list
from shortlist.files.formats.dialect import split
from shortlist.inputs.frame import Arrow

ROW_GROUP_BYTES = 32 << 20
ROW_GROUP_ROWS = 1 << 18
FORMULA = r"(?s)^\s*(=.|[-+@].*([A-Za-z]\(|\|.*!))"
"""Text that a spreadsheet would run. Ids and numbers such as -a1, @ann and +1 (555) are not."""


class ParquetWriter:
    def __init__(self, file: BinaryIO, schema: Arrow) -> None:
        # Floats seldom repeat or compress, and trying takes most of the time of writing them.
        plain = {field.name for field in schema if _holds_floats(field.type)}
        leaves = _leaves(schema)
        others = [path for path, name in leaves if name not in plain]
        self._schema = schema
        self._writer = pq.ParquetWriter(
            file,
            schema,
            use_dictionary=others,
            # Give up early on a column of ids, which no dictionary shortens.
            dictionary_pagesize_limit=1 << 16,
            write_statistics=others,
            compression={path: "none" if name in plain else "snappy" for path, name in leaves},
            write_batch_size=1 << 14,
        )
        self._pending: list[Arrow] = []
        self._size = self._rows = 0

    def encode(self, batch: Arrow) -> Arrow:
        return pa.RecordBatch.from_arrays(batch.columns, schema=self._schema)

    def append(self, encoded: Arrow) -> None:
        self._pending.append(encoded)
        self._size += encoded.get_total_buffer_size()
        self._rows += encoded.num_rows
        if self._size >= ROW_GROUP_BYTES or self._rows >= ROW_GROUP_ROWS:
            self._flush()

    def write(self, batch: Arrow) -> None:
        self.append(self.encode(batch))

    def finish(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._pending, self._schema)
        self._pending, self._size, self._rows = [], 0, 0
        if table.num_rows:
            self._writer.write_table(table)


def _holds_floats(kind: Arrow) -> bool:
    return _holds_floats(kind.value_type) if is_list(kind) else bool(pa.types.is_floating(kind))


def _leaves(schema: Arrow) -> list[tuple[str, str]]:
    """The path of each Parquet column, with the name of the field that it belongs to."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()
    stored = pq.read_metadata(pa.BufferReader(sink.getvalue())).schema
    paths = [stored.column(at).path for at in range(len(stored))]
    names = set(schema.names)
    return [(path, path if path in names else path.partition(".list.")[0]) for path in paths]


class _TextWriter:
    """Compresses each batch by itself: a run of compressed streams is one valid file."""

    def __init__(self, file: BinaryIO, codec: str | None) -> None:
        self._file, self._codec = file, codec

    def encode(self, batch: Arrow) -> Arrow:
        raise NotImplementedError

    def append(self, encoded: Arrow) -> None:
        self._file.write(encoded)

    def write(self, batch: Arrow) -> None:
        self.append(self.encode(batch))

    def finish(self) -> None:
        pass

    def _packed(self, text: Arrow) -> Arrow:
        if self._codec is None:
            return text
        sink = pa.BufferOutputStream()
        with pa.CompressedOutputStream(sink, self._codec) as stream:
            stream.write(text)
        return sink.getvalue()


class JsonLinesWriter(_TextWriter):
    def encode(self, batch: Arrow) -> Arrow:
        columns = list(map(_for_json, batch.columns))
        rows = pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist()
        lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
        return self._packed("".join(lines).encode())


def _for_json(column: Arrow) -> Arrow:
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    return as_text(column) if pa.types.is_temporal(column.type) else column


class DelimitedWriter(_TextWriter):
    """Through polars, which unlike Arrow quotes only the cells that need it."""

    def __init__(
        self, file: BinaryIO, codec: str | None, schema: Arrow, separator: str, verbatim: bool
    ) -> None:
        super().__init__(file, codec)
        self.separator, self._verbatim, self._guarded = separator, verbatim, False
        self.append(self._text([pa.array([name], TEXT) for name in schema.names]))

    def encode(self, batch: Arrow) -> Arrow:
        return self._text(batch.columns)

    def extend(self, records: Arrow, texts: Sequence[Arrow], added: Arrow) -> Arrow:
        """Encode rows that are in this format already, each with more numbers on its right.

        `texts` are the columns of those rows that could hold a formula.
        """
        if any(map(self._needs_guard, texts)):
            rows = split(records.to_pylist(), self.separator, quotes=True)
            return self._text([*map(pa.array, zip(*rows, strict=True)), *added.columns])
        return self._written([pc.ascii_rtrim(records, "\r\n"), *added.columns], "never")

    def finish(self) -> None:
        if self._guarded:
            logging.getLogger(__name__).warning(
                "put ' before text that a spreadsheet would run as a formula; "
                "--verbatim or Parquet output leaves it as it is"
            )

    def _needs_guard(self, column: Arrow) -> bool:
        if self._verbatim or column.type != TEXT:
            return False
        return bool(pc.match_substring_regex(column, FORMULA).true_count)

    def _text(self, columns: Sequence[Arrow]) -> Arrow:
        return self._written(list(map(self._guard, columns)), "necessary")

    def _guard(self, column: Arrow) -> Arrow:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column
        text = as_text(column)
        if self._needs_guard(text):
            self._guarded = True
            text = pc.replace_substring_regex(text, FORMULA, r"'\0", max_replacements=1)
        # polars would quote an empty text, to tell it from a null.
        return pc.if_else(pc.equal(text, ""), None, text)

    def _written(self, columns: Sequence[Arrow], quoting: Literal["necessary", "never"]) -> Arrow:
        import polars as pl

        # Arrow spells a whole float as 3, which reads back as the same id or category.
        frame = pl.DataFrame([pl.Series(str(at), as_text(c)) for at, c in enumerate(columns)])
        text = io.BytesIO()
        frame.write_csv(text, include_header=False, separator=self.separator, quote_style=quoting)
        return self._packed(text.getbuffer())
