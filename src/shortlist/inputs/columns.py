"""Reads one column of any library as a `Column`."""

import struct
from collections.abc import Mapping, Sequence, Set, Sized
from operator import countOf
from typing import Any

import numpy as np

from shortlist.inputs.frame import Array, Arrow, Column, Levels, Unreadable

_NUMBERS = "biuf"
_FLOAT_OR_NULL = {float, type(None)}
_INTEGERS = (int, np.integer)


def as_column(values: Any) -> Column:
    """From a list, an ndarray, or a pandas, polars or Arrow column."""
    if isinstance(values, list | tuple | range):
        return _from_list(values)
    if isinstance(values, Mapping | Set):
        found = type(values).__name__
        return Unreadable(f"expected a list or an array, found a {found}, which has no row order")
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in _NUMBERS:
        return plain_numbers(values)
    if hasattr(values, "to_dense") and hasattr(values, "sp_index"):
        return as_column(values.to_dense())  # Unlike SciPy, pandas records what an absent entry is.
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    return _through_arrow(values)


def plain_numbers(values: Any) -> Array:
    """An ndarray in the machine's byte order, with masked entries as NaN."""
    if type(values) is not np.ndarray:
        masked = hasattr(values, "mask") and isinstance(values, np.ma.MaskedArray)
        values = values.astype(np.float64).filled(np.nan) if masked else np.asarray(values)
    array: Array = values
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def holds_plain_numbers(values: Sequence[Any]) -> bool:
    """Whether numpy alone can read these cells."""
    kinds = set(map(type, values))
    return kinds <= _FLOAT_OR_NULL or all(
        issubclass(kind, int | float | np.number) for kind in kinds
    )


def _from_list(values: Any) -> Column:
    if values and type(values[0]) is float and countOf(map(type, values), float) == len(values):
        # Three times as fast as numpy, which would work out the type again.
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    if values and set(map(type, values)) <= _FLOAT_OR_NULL:
        return np.array(values, np.float64)
    if not _holds_text(values):
        try:
            array = np.asarray(values)
        except ValueError:
            return _through_arrow(values)
        # numpy reads a mix of signed and unsigned 64-bit integers as floats, which rounds ids.
        if array.dtype.kind == "f" and values and all(isinstance(v, _INTEGERS) for v in values):
            whole = list(map(int, values))
            return np.array(whole, np.uint64) if min(whole) >= 0 else _mixed_categories(whole)
        if array.dtype.kind in _NUMBERS:
            return array
    return _through_arrow(values)


def _holds_text(values: Any) -> bool:
    """numpy would give every entry of such a list the length of the longest string."""
    while values:
        kinds = set(map(type, values))
        if any(issubclass(kind, str | bytes) for kind in kinds):
            return True
        if not kinds & {list, tuple}:
            break
        values = [inner for row in values if type(row) in (list, tuple) for inner in row]
    return False


def _through_arrow(values: Any) -> Column:
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow(values)
    try:
        return from_arrow(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        if isinstance(values, Sized) and all(map(_is_category, values)):  # type: ignore[call-overload]
            return _mixed_categories(values)
        return Unreadable(f"expected numbers, text or vectors, all of one kind ({error})"[:300])


def _is_category(value: object) -> bool:
    return value is None or type(value) is int or isinstance(value, str | np.integer)


def _mixed_categories(values: Any) -> Column:
    import pyarrow as pa

    try:
        return pa.array([None if v is None else str(v) for v in values], pa.large_string())
    except UnicodeError:
        return Unreadable("expected text, found a string that is not valid Unicode")


def from_arrow(array: Arrow) -> Column:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if pa.types.is_large_string(kind):
        return array
    if pa.types.is_dictionary(kind):
        dictionary = array.dictionary
        if pa.types.is_string_view(dictionary.type):
            dictionary = dictionary.cast(pa.large_string())
        values = from_arrow(dictionary.take(array.indices))
        named = pa.types.is_integer(dictionary.type) and isinstance(values, np.ndarray)
        if named and not np.array_equal(dictionary, np.arange(len(dictionary))):
            return values.view(Levels)  # type: ignore[union-attr]
        return values
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        if array.null_count:
            return array if pa.types.is_uint64(kind) else array.cast(pa.int64())
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_floating(kind):
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _vectors(array)
    return Unreadable(
        f"expected numbers, text or vectors, found {str(kind)[:80]}; convert it first"
    )


def _vectors(lists: Arrow) -> Column:
    lengths = lists.value_lengths().fill_null(-1).to_numpy()
    length = int(lengths[0]) if len(lengths) else 0
    odd = np.flatnonzero((lengths != length) | (lengths < 0))
    if len(odd):
        found = "a null" if lengths[odd[0]] < 0 else f"{lengths[odd[0]]} values after {length}"
        return Unreadable(f"expected vectors of one length, found {found}; pad them", int(odd[0]))
    values = from_arrow(lists.flatten())
    if not isinstance(values, np.ndarray):
        return Unreadable("expected vectors of numbers, found text or nulls inside them")
    return values.reshape(len(lists), length, *values.shape[1:])
