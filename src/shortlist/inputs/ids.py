"""The one rule for the ids of users and items, at every interface.

An id is text or an integer. An integer and its plain decimal text are one id; any other text, such
as "007" or "7.0", is its own. A float is the integer that it equals, if it is small enough to have
kept all its digits, and is refused otherwise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.casts import is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Arrow, Unreadable
from shortlist.schema import Id

Ids = Array | Arrow
"""Integers in an ndarray, or Arrow text. Never null."""

_DECIMAL = r"^(0|-?[1-9][0-9]{0,19})$"
_WRITTEN_AS_FLOAT = r"^(0|-?[1-9][0-9]{0,14})\.0+$"
_SIGN = 1 << 63


def as_ids(values: Any, name: str = "ids") -> Ids:
    """A caller's list or column of ids."""
    if type(values) is np.ndarray and values.dtype == np.int64 and values.ndim == 1:
        return values
    if (
        isinstance(values, str | bytes)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise InputError("expected a flat list of ids", column=name)
    column = as_column(values)
    if isinstance(column, Unreadable):
        raise InputError(column.reason, column=name)
    if len(column) == 0:
        return np.empty(0, np.int64)
    if not isinstance(column, np.ndarray):
        if column.null_count or not is_text(column):
            raise InputError("expected an id, found a null", int(np.argmax(column.is_null())), name)
        return column
    if column.ndim != 1 or column.dtype.kind == "b":
        found = "lists" if column.ndim != 1 else "bool values"
        raise InputError(f"expected integers or strings, found {found}", column=name)
    if column.dtype.kind != "f":
        return column
    integers, missing = from_floats(column, name)
    if missing.any():
        raise InputError("expected an id, found a null", int(missing.argmax()), name)
    return integers


def as_id(value: Any, name: str = "user") -> Id:
    """A caller's single id."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, float | np.floating):
        found = type(value).__name__
        raise InputError(f"expected an integer or a string, found {found}", column=name)
    try:
        return int(as_ids(np.array([value]), name)[0])
    except InputError as error:
        raise error.at_row(None) from None


def from_floats(numbers: Array, name: str) -> tuple[Array, Array]:
    """The ids as int64, and which are missing. pandas makes floats of integers that have a gap."""
    missing = np.isnan(numbers)
    exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    wrong = ~missing & ((numbers != np.trunc(numbers)) | (np.abs(numbers) >= exact))
    if wrong.any():
        row = int(wrong.argmax())
        why = ", which may have lost digits" if abs(numbers[row]) >= exact else ""
        reason = f"expected integers or strings, found the float {numbers[row]}{why}"
        raise InputError(reason, row, name)
    return np.where(missing, 0, numbers).astype(np.int64), missing


def from_cells(cells: Arrow) -> Arrow:
    """The ids in a text file's cells, where 7.0 is the float that pandas wrote for the id 7."""
    import pyarrow.compute as pc

    if not pc.match_substring(cells, ".0").true_count:
        return cells
    return pc.replace_substring_regex(cells, _WRITTEN_AS_FLOAT, r"\1")


def one_id(value: Id) -> Ids:
    if isinstance(value, int) and -_SIGN <= value < 2 * _SIGN:
        return np.array([value], np.int64 if value < _SIGN else np.uint64)
    import pyarrow as pa

    try:
        return pa.array([str(value)], pa.large_string())
    except ValueError:
        raise InputError("expected an id of valid Unicode, or a 64-bit integer") from None


def as_text(ids: Ids) -> Arrow:
    if not isinstance(ids, np.ndarray):
        return ids
    import pyarrow as pa

    return pa.array(ids).cast(pa.large_string())


def as_integers(ids: Ids, dtype: np.dtype[np.integer]) -> tuple[Array, Array]:
    """The ids as int64 or uint64, and which of them that type can hold."""
    if isinstance(ids, np.ndarray):
        values = ids.astype(dtype)
        return values, (values < 0) == (ids < 0)
    import pyarrow as pa
    import pyarrow.compute as pc

    plain = pc.match_substring_regex(ids, _DECIMAL)
    wide = pc.if_else(plain, ids, "0").cast(pa.decimal128(20))
    low, high = np.frombuffer(wide.buffers()[1], np.int64, 2 * len(ids)).reshape(-1, 2).T
    fits = high == (low >> 63 if dtype.kind == "i" else 0)
    return low.astype(dtype), fits & plain.to_numpy(zero_copy_only=False)


def narrowest(ids: Ids) -> Ids:
    """As int64 if all fit, or else as uint64, or else as text."""
    return joined([ids], integers=True)


def joined(parts: Sequence[Ids], integers: bool) -> Ids:
    """One column of ids. It holds integers if `integers` is set and one type can hold them all."""
    for dtype in (np.dtype(np.int64), np.dtype(np.uint64)) if integers else ():
        casts = [as_integers(part, dtype) for part in parts]
        if all(fits.all() for _, fits in casts):
            return np.concatenate([values for values, _ in casts])
    import pyarrow as pa

    return pa.concat_arrays([as_text(part) for part in parts])


def places(ids: Ids, among: Ids) -> Array:
    """For each of `ids`, its first position in `among`, or -1."""
    if not len(among):
        return np.full(len(ids), -1)
    if isinstance(ids, np.ndarray) and isinstance(among, np.ndarray) and ids.dtype == among.dtype:
        order = among.argsort(kind="stable")
        nearest = order.take(among[order].searchsorted(ids), mode="clip")
        return np.where(among[nearest] == ids, nearest, -1)
    import pyarrow.compute as pc

    found: Array = pc.index_in(as_text(ids), as_text(among)).fill_null(-1).to_numpy()
    return found


def ids_at(ids: Ids, rows: Array) -> list[Id]:
    found: list[Id] = ids.take(rows).tolist()
    return found
