"""Columns and frames as packed bytes."""

from functools import lru_cache
from math import prod
from typing import Any, cast

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.casts import is_text
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Levels, Unreadable
from shortlist.inputs.limits import (
    MAX_SLOW_COLUMNS,
    check_candidates,
    check_columns,
    check_slow_columns,
)
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import field_header

MAX_AXES = 8
_DTYPES = {code: np.dtype(name.lower()) for name, code in pb.Type.items() if code != pb.TEXT}
_CODES = {dtype: cast("pb.Type", code) for code, dtype in _DTYPES.items()}


def write_column(column: Column, message: pb.Column) -> None:
    if isinstance(column, np.ndarray):
        message.type, message.data = _CODES[column.dtype], column.tobytes()
        if isinstance(column, Levels):
            message.levels = True
        if column.ndim > 1:
            message.shape.extend(column.shape[1:])
    elif isinstance(column, Unreadable):
        message.unreadable = column.reason
    else:
        if column.null_count:
            message.nulls = column.is_null().to_numpy(zero_copy_only=False).tobytes()
        if is_text(column):
            _write_text(column, message)
        else:
            write_column(column.fill_null(0).to_numpy(), message)


@lru_cache(4096)
def column_header(number: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What goes ahead of such an array's bytes to make them the Column in the field `number`."""
    size = prod(shape) * dtype.itemsize
    head = pb.Column(type=_CODES[dtype], shape=shape[1:]).SerializeToString()
    head += field_header(pb.Column.DATA_FIELD_NUMBER, size)
    return field_header(number, len(head) + size) + head


def _write_text(column: Arrow, message: pb.Column) -> None:
    _, offsets, text = column.buffers()
    ends = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
    message.type = pb.TEXT
    message.lengths = np.diff(ends).astype(np.uint32).tobytes()
    message.data = b"" if text is None else text[ends[0] : ends[-1]].to_pybytes()


def read_column(message: pb.Column, rows: int | None = None) -> Column:
    name = message.name or None
    if message.unreadable:
        return Unreadable(message.unreadable[:300])
    if message.type == pb.TEXT:
        values = read_text(_numbers(message.lengths, pb.UINT32, name), message.data, name)
    else:
        shape = tuple(message.shape)
        if len(shape) > MAX_AXES:
            raise InputError(f"expected at most {MAX_AXES} axes, found {len(shape)}", column=name)
        values = _numbers(message.data, message.type, name)
        if message.levels:
            values = values.view(Levels)
        if shape:
            count = len(values) // max(prod(shape), 1) if rows is None else rows
            if count * prod(shape) != len(values) or prod(filter(None, shape)) > 2**31:
                raise InputError(
                    f"{len(values)} values do not fill rows of shape {shape}", column=name
                )
            values = values.reshape(count, *shape)
    if rows is not None and len(values) != rows:
        raise InputError(f"expected {rows} rows, found {len(values)}", column=name)
    return _with_nulls(values, message) if message.nulls else values


def _numbers(data: bytes | memoryview, code: pb.Type, name: str | None) -> Array:
    dtype = _DTYPES.get(code)
    if dtype is None:
        raise InputError(f"expected a numeric Type, found the value {code}", column=name)
    return read_numbers(data, dtype, name)


def read_numbers(data: bytes | memoryview, dtype: np.dtype[Any], name: str | None) -> Array:
    """A flat view of little-endian bytes."""
    if len(data) % dtype.itemsize:
        raise InputError(f"{len(data)} bytes are not a whole number of {dtype} values", column=name)
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def read_text(lengths: Array, text: bytes, name: str | None) -> Arrow:
    """Strings of these lengths in bytes, which lie end to end in `text`."""
    import pyarrow as pa

    ends = np.zeros(len(lengths) + 1, np.int64)
    ends[1:] = lengths
    np.add.accumulate(ends, out=ends)
    if ends[-1] != len(text):
        reason = f"the lengths add up to {ends[-1]} bytes, but the text has {len(text)}"
        raise InputError(reason, column=name)
    column = pa.LargeStringArray.from_buffers(len(lengths), pa.py_buffer(ends), pa.py_buffer(text))
    if text.isascii():
        return column
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError("expected UTF-8 text", column=name) from None
    return column


def _with_nulls(values: Array | Arrow, message: pb.Column) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    nulls = _numbers(message.nulls, pb.BOOL, message.name)
    if len(nulls) != len(values) or message.shape:
        raise InputError("expected one byte of nulls per row of single values", column=message.name)
    return from_arrow(pc.if_else(nulls, pa.nulls(1)[0], values))


def write_table(frame: Frame, message: pb.Table) -> Array | None:
    """Fill in all but the matrix, whose bytes are returned so that the caller copies them once."""
    message.rows, message.unordered = frame.rows, not frame.ordered
    for position, column in frame.others.items():
        name = frame.names[position] if frame.names else None
        write_column(column, message.columns.add(name=name, position=position))
    matrix = frame.matrix
    if matrix is None:
        return None
    if frame.names:
        message.names.extend(n for at, n in enumerate(frame.names) if at not in frame.others)
    message.type = _CODES[matrix.dtype]
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        message.column_major, matrix = True, matrix.T
    return np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)


def read_table(message: pb.Table, data: memoryview | None = None, max_rows: int = 2**32) -> Frame:
    """`data` is the matrix, if that was left out of the message when it was parsed."""
    check_candidates(message.rows, max_rows)
    check_columns(len(message.names) + len(message.columns))
    if len(message.columns) > MAX_SLOW_COLUMNS:
        check_slow_columns(sum(c.type == pb.TEXT or bool(c.nulls) for c in message.columns))
    rows, names, ordered = message.rows, message.names[:], not message.unordered
    values = _numbers(message.matrix if data is None else data, message.type, None)
    width = len(names) or len(values) // max(rows, 1)
    check_columns(width + len(message.columns))
    if rows * width != len(values):
        expected = f"{rows} rows" + (f" of {width} named columns" if names else "")
        raise InputError(f"the matrix has {len(values)} values, which do not make {expected}")
    matrix = None
    if width:
        matrix = (
            values.reshape(width, rows).T if message.column_major else values.reshape(rows, width)
        )
    if not message.columns:
        return Frame(rows, matrix, tuple(names) if names or not width else None, {}, ordered)

    placed = {
        column.position if column.HasField("position") else width + index: column
        for index, column in enumerate(message.columns)
    }
    total = width + len(message.columns)
    if len(placed) != len(message.columns) or max(placed) >= total:
        raise InputError(f"expected each column's position once, and below {total}")
    others = {position: read_column(column, rows) for position, column in placed.items()}
    if not names and not any(column.name for column in message.columns):
        return Frame(rows, matrix, None, others)
    if len(names) != width:
        raise InputError("some columns have names, so the matrix needs names too")
    rest = iter(names)
    every = tuple(placed[at].name if at in placed else next(rest) for at in range(total))
    return Frame(rows, matrix, every, others, ordered)
