"""Finds the rows that agree on some columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.files.convert import as_text, is_list, is_string
from shortlist.inputs.frame import Array, Arrow


def require_ids(column: Arrow, name: str) -> Arrow:
    """A column of ids as integers or plain text, with none missing."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not pa.types.is_integer(column.type):
        missing = column.is_null(nan_is_null=True)
        column = as_text(column)
        missing = pc.or_kleene(missing, pc.equal(column, ""))
    else:
        missing = column.is_null()
    if missing.true_count:
        row = pc.index(missing, True).as_py()
        raise InputError("expected an id, found an empty cell; fill it or drop the row", row, name)
    return column


def codes(column: Arrow) -> Array:
    """Numbers from 0 that are equal where the values are."""
    if isinstance(column, pa.ChunkedArray):
        wide = column.cast(pa.large_string()) if is_string(column.type) else column
        column = wide.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_list(column.type):
        # A vector is told by the bytes of its values' codes.
        values = codes(column.flatten()).astype(np.int32)
        ends = np.cumsum(column.value_lengths().fill_null(0).to_numpy(), dtype=np.int64)
        buffers = [None, pa.py_buffer(np.r_[0, ends] * 4), pa.py_buffer(values)]
        packed = pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
        column = pc.if_else(column.is_null(), None, packed)
    found: Array = column.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return found


def split(columns: Sequence[Arrow]) -> list[Array]:
    """The rows of each distinct combination, in their own order."""
    keys = np.array([codes(column) for column in columns])
    order = np.lexsort(keys)
    return np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)


def places(groups: Array) -> Array:
    """Each row's position from 0 within its run of equal values."""
    rows = np.arange(len(groups))
    starts = np.r_[True, groups[1:] != groups[:-1]][: len(groups)]
    found: Array = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return found
