"""Tables whose columns have types already: Parquet, Arrow files and tables in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.errors import InputError
from shortlist.files.chunks import Chunk, Loader, OpenFile, Types, reading
from shortlist.files.parallel import chunk_bytes
from shortlist.inputs.frame import Arrow

MOST_ROWS = 1 << 16
_LARGE_GROUP_BYTES = 1 << 28
_SIGNATURE = 28
"""The bytes that follow the readable footer of a file with encrypted columns."""


def open_parquet(path: Path) -> OpenFile:
    with reading(path):
        _refuse_encrypted(path)
        with pq.ParquetFile(path, metadata=_footer_of(path.absolute())) as file:
            schema, rows = file.schema_arrow, file.metadata.num_rows
    size = path.stat().st_size

    def parts() -> Iterator[_RowGroup]:
        with reading(path):
            footer = _footer_of(path.absolute())
        first = 1
        for index in range(footer.num_row_groups):
            group = footer.row_group(index)
            if group.num_rows:
                values = sum(group.column(at).num_values for at in range(group.num_columns))
                step = _step(group.num_rows, max(group.total_byte_size, 4 * values))
                yield _RowGroup(path, path.absolute(), index, first, step, size / rows)
            first += group.num_rows

    return OpenFile(str(path), "parquet", schema, size, parts, rows)


def _refuse_encrypted(path: Path) -> None:
    """Arrow ends the process if it is asked about an encrypted column."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        length, magic = int.from_bytes(file.read(4), "little"), file.read()
    if magic == b"PARE" or length - _footer_of(path.absolute()).serialized_size == _SIGNATURE:
        raise OSError("it is encrypted; save a copy without encryption, and give that")


def _footer_of(path: Path) -> Arrow:
    """Parsed once for all the row groups of a file."""
    status = path.stat()
    return _footer(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(1)
def _footer(path: Path, version: tuple[int, ...]) -> Arrow:
    return pq.read_metadata(path)


def _step(rows: int, size: int) -> int:
    """The rows in a chunk."""
    return max(1, min(MOST_ROWS, chunk_bytes() * rows // max(size, 1)))


@dataclass(frozen=True)
class _RowGroup:
    name: Path
    path: Path
    index: int
    first: int
    step: int
    row_size: float

    def loaders(self, types: Types) -> Iterator[Loader]:
        first = self.first
        # A row group can be larger than memory, so it is read page by page.
        with (
            reading(self.name),
            pq.ParquetFile(
                self.path,
                metadata=_footer_of(self.path),
                buffer_size=1 << 14,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file,
        ):
            if file.metadata.row_group(self.index).total_byte_size > _LARGE_GROUP_BYTES:
                # The last group's pages and dictionaries would otherwise stay beside this one's.
                pa.default_memory_pool().release_unused()
            for data in file.iter_batches(self.step, [self.index], list(types)):
                rows = range(first, first := first + data.num_rows)
                # Arrow takes the name "a.b" also for the field b of a struct a.
                data = data if data.num_columns == len(types) else data.select(list(types))
                yield partial(
                    Chunk, str(self.name), rows, data=data, size=len(rows) * self.row_size
                )


def open_arrow(path: Path) -> OpenFile:
    with reading(path), pa.OSFile(str(path)) as file:
        schema = pa.ipc.open_file(file).schema
    size = path.stat().st_size

    def parts() -> Iterator[_Slice]:
        with reading(path), pa.OSFile(str(path)) as file:
            reader, first = pa.ipc.open_file(file), 1
            for index in range(count := reader.num_record_batches):
                data = reader.get_batch(index)
                yield from _slices(str(path), data, first, size / count / max(1, len(data)))
                first += len(data)

    return OpenFile(str(path), "arrow", schema, size, parts)


def open_memory(data: Any) -> OpenFile:
    try:
        table = _as_arrow(data)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            "expected a path, a DataFrame, an Arrow table or a dict of columns, "
            f"found {type(data).__name__} ({str(error)[:200]})"
        ) from None
    name, rows = "the table", table.num_rows
    return OpenFile(name, "memory", table.schema, rows, lambda: _slices(name, table, 1, 1), rows)


def _as_arrow(data: Any) -> Arrow:
    if isinstance(data, Mapping):
        return pa.table({str(name): _as_array(values) for name, values in data.items()})
    if isinstance(data, list):
        return pa.Table.from_struct_array(pa.array(data))
    if hasattr(data, "iloc"):
        return pa.Table.from_pandas(data, preserve_index=any(data.index.names))
    return data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)


def _as_array(values: Any) -> Arrow:
    if isinstance(values, np.ndarray) and values.ndim > 1:
        inner = _as_array(values.reshape(-1, *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(inner, values.shape[1])
    try:
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())


def _slices(name: str, table: Arrow, first: int, row_size: float) -> Iterator["_Slice"]:
    step = _step(table.num_rows, table.get_total_buffer_size())
    for start in range(0, table.num_rows, step):
        yield _Slice(name, table.slice(start, step), first + start, row_size)


@dataclass(frozen=True)
class _Slice:
    name: str
    table: Arrow
    first: int
    row_size: float

    def loaders(self, types: Types) -> Iterator[Loader]:
        count = self.table.num_rows
        data = self.table.select(list(types))
        if isinstance(data, pa.Table):
            (data,) = data.combine_chunks().to_batches()
        rows = range(self.first, self.first + count)
        yield partial(Chunk, self.name, rows, data=data, size=count * self.row_size)
