"""The output formats. Each splits its work into `encode`, for any thread, and `append`."""

import csv
import json
import logging
from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.files.convert import TEXT, as_text, is_list
from shortlist.files.lines import contents
from shortlist.inputs.frame import Arrow

ROW_GROUP_BYTES = 32 << 20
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
            write_statistics=others,
            compression={path: "none" if name in plain else "snappy" for path, name in leaves},
            write_batch_size=1 << 14,
        )
        self._pending: list[Arrow] = []
        self._size = 0

    def encode(self, batch: Arrow) -> Arrow:
        return pa.RecordBatch.from_arrays(batch.columns, schema=self._schema)

    def append(self, encoded: Arrow) -> None:
        self._pending.append(encoded)
        self._size += encoded.get_total_buffer_size()
        if self._size >= ROW_GROUP_BYTES:
            self._flush()

    def write(self, batch: Arrow) -> None:
        self.append(self.encode(batch))

    def finish(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        table = pa.Table.from_batches(self._pending, self._schema)
        self._pending, self._size = [], 0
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
    """Quotes only the cells that need it, which Arrow's writer cannot do."""

    def __init__(
        self, file: BinaryIO, codec: str | None, schema: Arrow, separator: str, verbatim: bool
    ) -> None:
        super().__init__(file, codec)
        self.separator, self._verbatim, self._guarded = separator, verbatim, False
        header = self._cells(pa.array(schema.names, TEXT)).to_pylist()
        self.append(self._packed(f"{separator.join(header)}\n".encode()))

    def encode(self, batch: Arrow) -> Arrow:
        return self._joined([self._cells(column) for column in batch.columns])

    def extend(self, records: Arrow, texts: Sequence[Arrow], added: Arrow) -> Arrow:
        """Encode rows that are in this format already, each with more cells on its right.

        `texts` are the columns of those rows that could hold a formula.
        """
        if len(records) and any(map(self._needs_guard, texts)):
            rows = csv.reader(records.to_pylist(), delimiter=self.separator)
            cells = [self._cells(pa.array(column, TEXT)) for column in zip(*rows, strict=True)]
        else:
            cells = [pc.ascii_rtrim(records, "\r\n")]
        return self._joined([*cells, *map(self._cells, added.columns)])

    def _needs_guard(self, column: Arrow) -> bool:
        if self._verbatim or column.type != TEXT:
            return False
        return bool(pc.match_substring_regex(column, FORMULA).true_count)

    def finish(self) -> None:
        if self._guarded:
            logging.getLogger(__name__).warning(
                "put ' before text that a spreadsheet would run as a formula; "
                "--verbatim or Parquet output leaves it as it is"
            )

    def _cells(self, column: Arrow) -> Arrow:
        text = as_text(column).fill_null("")
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return text
        if self._needs_guard(text):
            self._guarded = True
            text = pc.replace_substring_regex(text, FORMULA, r"'\0", max_replacements=1)
        special = pc.match_substring_regex(text, f'[{self.separator}"\r\n]')
        if not special.true_count:
            return text
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(special, quoted, text)

    def _joined(self, cells: list[Arrow]) -> Arrow:
        if not len(cells[0]):
            return b""
        last = pc.binary_join_element_wise(cells[-1], "\n", "")
        return self._packed(
            contents(pc.binary_join_element_wise(*cells[:-1], last, self.separator))
        )
