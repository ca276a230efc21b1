"""Adds columns to Parquet files without decoding or encoding the ones they have.

A row group is a run of column chunks that the footer points to. So the old chunks are copied byte
for byte, Arrow encodes the new ones, and the footer is written again with the offsets moved. Page
indexes and Bloom filters, which are optional and lie outside the chunks, are left behind.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.files import thrift
from shortlist.files.formats.parquet import footer_of
from shortlist.files.table import Table
from shortlist.files.thrift import I32, I64, LIST, STRUCT, Struct
from shortlist.inputs.frame import Arrow

MAGIC = b"PAR1"

# Field ids from parquet.thrift, a line for each of its structs.
SCHEMA, FILE_ROWS, ROW_GROUPS, KEY_VALUES, COLUMN_ORDERS = 2, 3, 4, 5, 7
NAME, CHILDREN = 4, 5
COLUMNS, GROUP_BYTES, GROUP_ROWS, GROUP_OFFSET, GROUP_STORED = 1, 2, 3, 5, 6
CHUNK_OFFSET, METADATA = 2, 3
BYTES, STORED, PAGE_OFFSETS, OUTSIDE = 6, 7, (9, 11), (10, 14, 15)


def can_splice(table: Table) -> bool:
    """Whether the files are stored alike, in chunks large enough to be worth copying."""
    if not table.uniform or any(source.format != "parquet" for source in table.sources):
        return False
    first, chunks = footer_of(table.files[0].absolute()), 0
    for path in table.files:
        footer = footer_of(path.absolute())
        if footer.created_by != first.created_by or not footer.schema.equals(first.schema):
            return False
        chunks += footer.num_row_groups * footer.num_columns
    return chunks < max(2000, table.size / (1 << 16))


def splice(
    table: Table, schema: Arrow, kept: int, added: Iterator[Arrow], output: BinaryIO
) -> None:
    """Write `schema`: its first `kept` columns from the table, and the rest from `added`.

    `added` has a RecordBatch for each chunk of the table.
    """
    template = _read_footer(_encoded(schema.empty_table()))
    groups: list[bytes] = []
    output.write(MAGIC)
    with ThreadPoolExecutor(1) as copier:
        for path in table.files:
            with path.open("rb") as source:
                footer = _read_footer(source)
                fields = _fields(footer)
                old = [fields[name] for name in schema.names[:kept]]
                leaves = [leaf for _, span in old for leaf in span]
                for group in _items(footer, ROW_GROUPS):
                    if rows := group[GROUP_ROWS][1]:
                        chunks = [_items(group, COLUMNS)[leaf] for leaf in leaves]
                        groups.append(_write_group(copier, source, chunks, rows, added, output))
    new = list(_fields(template).values())[kept:]
    root = {**_items(footer, SCHEMA)[0], CHILDREN: (I32, len(schema))}
    footer[SCHEMA] = _structs([root, *(node for nodes, _ in old + new for node in nodes)])
    if COLUMN_ORDERS in footer:
        orders = [_items(footer, COLUMN_ORDERS)[leaf] for leaf in leaves]
        orders += [_items(template, COLUMN_ORDERS)[leaf] for _, span in new for leaf in span]
        footer[COLUMN_ORDERS] = _structs(orders)
    footer[ROW_GROUPS], footer[FILE_ROWS] = _structs(groups), (I64, table.rows)
    footer[KEY_VALUES] = template[KEY_VALUES]
    data = thrift.encode(footer)
    output.write(data + len(data).to_bytes(4, "little") + MAGIC)


def _write_group(
    copier: ThreadPoolExecutor,
    source: BinaryIO,
    chunks: Sequence[Struct],
    rows: int,
    added: Iterator[Arrow],
    output: BinaryIO,
) -> bytes:
    """The old chunks are copied while the new columns are still being computed."""
    start = output.tell()
    copying = copier.submit(_copy_chunks, source, chunks, output)
    try:
        batches, missing = [], rows
        while missing > 0:
            batches.append(next(added))
            missing -= batches[-1].num_rows
        small = _encoded(pa.Table.from_batches(batches))
    finally:
        moved = copying.result()
    (group,) = _items(_read_footer(small), ROW_GROUPS)
    assert group[GROUP_ROWS][1] == rows
    moved += _copy_chunks(small, _items(group, COLUMNS), output)
    return thrift.encode(
        {
            COLUMNS: _structs(moved),
            GROUP_BYTES: (I64, sum(chunk[METADATA][1][BYTES][1] for chunk in moved)),
            GROUP_ROWS: (I64, rows),
            GROUP_OFFSET: (I64, start),
            GROUP_STORED: (I64, output.tell() - start),
        }
    )


def _copy_chunks(source: BinaryIO, chunks: Sequence[Struct], output: BinaryIO) -> list[Struct]:
    """Returns what the new footer says of them."""
    moved = []
    for chunk in chunks:
        metadata = {k: v for k, v in chunk[METADATA][1].items() if k not in OUTSIDE}
        # Some writers put 0 for a dictionary page that is not there.
        offsets = {key: at for key in PAGE_OFFSETS if (at := metadata.pop(key, (I64, 0))[1])}
        start = min(offsets.values())
        metadata |= {key: (I64, at - start + output.tell()) for key, at in offsets.items()}
        _copy(source, start, metadata[STORED][1], output)
        moved.append({CHUNK_OFFSET: (I64, 0), METADATA: (STRUCT, metadata)})
    return moved


def _copy(source: BinaryIO, start: int, size: int, output: BinaryIO) -> None:
    end, at = start + size, output.tell()
    output.flush()
    # Where the kernel can copy between these two files, the bytes never enter this process.
    with suppress(AttributeError, OSError):
        done = os.copy_file_range(source.fileno(), output.fileno(), size, start, at)
        start, at = start + done, at + done
    output.seek(at)
    source.seek(start)
    while start < end:
        if not (data := source.read(min(end - start, 1 << 20))):
            raise OSError(f"{source.name} ends inside a column")
        start += output.write(data)


def _encoded(table: Arrow) -> BinaryIO:
    file = BytesIO()
    rows = max(1, table.num_rows)
    pq.write_table(table, file, row_group_size=rows, use_dictionary=False, compression="none")
    return file


def _read_footer(file: BinaryIO) -> Struct:
    file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, os.SEEK_END)
    footer: Struct = thrift.decode(file.read(size))[0]
    return footer


def _fields(footer: Struct) -> dict[str, tuple[list[Struct], range]]:
    """For each top-level field, its nodes in the flattened schema and its leaf columns."""
    fields, leaves = {}, 0
    nodes = iter(_items(footer, SCHEMA)[1:])
    for top in nodes:
        own: list[Struct] = []
        first, unseen = leaves, 1
        while unseen:
            own.append(next(nodes) if own else top)
            children = own[-1].get(CHILDREN, (I32, 0))[1]
            unseen, leaves = unseen + children - 1, leaves + (not children)
        fields[top[NAME][1].decode()] = own, range(first, leaves)
    return fields


def _items(struct: Struct, field: int) -> list[Struct]:
    items: list[Struct] = struct[field][1][1]
    return items


def _structs(items: Sequence[Struct | bytes]) -> tuple[int, Any]:
    return LIST, (STRUCT, items)
