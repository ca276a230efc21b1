"""An integer and its plain decimal text are one id. Any other text, such as "007", is its own."""

from collections.abc import Sequence

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.frame import Array, Arrow
from shortlist.schema import Id

Ids = Array | Arrow
"""Integers in an ndarray, or Arrow text. Never null."""

_DECIMAL = r"^(0|-?[1-9][0-9]{0,19})$"
_SIGN = 1 << 63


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
