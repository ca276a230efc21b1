"""The functions of the expression language, on whole columns.

A value is a column of numbers (an ndarray), a column of text (Arrow), or a single number or string
that all candidates share. NaN and null are missing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from shortlist.features.state.keys import ABSENT, as_codes
from shortlist.inputs.casts import as_text, is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import places

Value: TypeAlias = Any

RRF_CONSTANT = 60
"""The k of reciprocal rank fusion, as in Cormack, Clarke and Büttcher (2009)."""


@dataclass(frozen=True)
class SessionCodes:
    """The entries of a live session, as the feature store's codes."""

    codes: Array


def minmax(values: Array) -> Array:
    """From 0 for the lowest to 1 for the highest. If all are equal, all are 1."""
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not math.isfinite(high - low) and len(finite := values[np.isfinite(values)]):
        low, high = finite.min(), finite.max()
        values = values.clip(low, high)
    spread: Array = (values - low) / (high - low) if high > low else values * 0 + 1
    return spread


def zscore(values: Array) -> Array:
    """Standard deviations above the mean. If all are equal, all are 0."""
    finite = values[np.isfinite(values)]
    equal = not len(finite) or finite.min() == finite.max()
    scores: Array = values * 0 if equal else (values - finite.mean()) / finite.std()
    return scores


def rank(values: Array) -> Array:
    """1 for the highest. Ties share the best of their places, so 9, 9, 5 gives 1, 1, 3."""
    losses = -np.atleast_1d(values)
    return np.where(np.isnan(losses), np.nan, np.sort(losses).searchsorted(losses) + 1.0)


def rrf(*columns: Array) -> Array:
    """Reciprocal rank fusion. A missing value adds nothing."""
    fused: Array = np.zeros(1)
    for values in columns:
        fused = fused + np.nan_to_num(1 / (RRF_CONSTANT + rank(values)))
    return fused


ARITHMETIC: dict[str, tuple[Callable[..., Any], int, int | None]] = {
    "abs": (np.abs, 1, 1),
    "clip": (np.clip, 3, 3),
    "coalesce": (lambda *all_: reduce(lambda a, b: np.where(np.isnan(a), b, a), all_), 2, None),
    "exp": (np.exp, 1, 1),
    "log": (np.log, 1, 1),
    "log1p": (np.log1p, 1, 1),
    "max": (lambda *values: reduce(np.maximum, values), 2, None),
    "min": (lambda *values: reduce(np.minimum, values), 2, None),
    "minmax": (minmax, 1, 1),
    "rank": (rank, 1, 1),
    "rrf": (rrf, 1, None),
    "sigmoid": (lambda values: 1 / (1 + np.exp(-values)), 1, 1),
    "sqrt": (np.sqrt, 1, 1),
    "zscore": (zscore, 1, 1),
}
"""Functions of float64 values, each with its least and most arguments."""
ACROSS = frozenset(("minmax", "rank", "rrf", "zscore"))
"""Those whose result for one candidate depends on the others."""


def holds_text(value: Value) -> bool:
    return isinstance(value, str) or (hasattr(value, "null_count") and is_text(value))


def too_large_for_floats(value: Value) -> bool:
    """Whether these are integers with nulls, such as 64-bit ids, that float64 would round."""
    if isinstance(value, np.ndarray):
        return False
    import pyarrow.compute as pc

    return any(abs(end or 0) >= 2**53 for end in pc.min_max(value).as_py().values())


def present(value: Value) -> Any:
    if hasattr(value, "null_count"):
        return value.is_valid().to_numpy(zero_copy_only=False)
    return np.equal(value, value) if not isinstance(value, str) else np.True_


def unrounded(value: Value, decimals: list[float]) -> Value:
    """The value with each of these numbers in place of its nearest float32."""
    if getattr(value, "dtype", None) == np.float64 or isinstance(value, float):
        for number in decimals:
            value = np.where(value == float(np.float32(number)), number, value)
    return value


def equal(left: Value, right: Value, wanted: bool) -> Any:
    """Where both are present, and their being equal is as `wanted`. 7 equals the text "7"."""
    if not (holds_text(left) or holds_text(right)):
        return np.equal(left, right) if wanted else np.less(left, right) | np.greater(left, right)
    import pyarrow.compute as pc

    texts = [_texts(side) for side in (left, right)]
    if len(texts[0]) != len(texts[1]):
        texts = [side[0] if len(side) == 1 else side for side in texts]
    same = (pc.equal if wanted else pc.not_equal)(*texts)
    return same.fill_null(False).to_numpy(zero_copy_only=False)


def nonzero(number: Value, wanted: bool) -> Any:
    """Where the number is present, and its being other than 0 is as `wanted`."""
    if getattr(number, "dtype", None) == np.bool:
        return number if wanted else ~number
    return equal(number, 0, not wanted)


def member(value: Value, members: Value, wanted: bool) -> Any:
    """Where the value is present, and its being among the members is as `wanted`.

    `members` is one list for all candidates, or a matrix with a row for each.
    """
    column = _column(value)
    if isinstance(members, SessionCodes):
        found = _among(as_codes(column, "the value"), members.codes[members.codes != ABSENT])
    elif holds_text(column) and getattr(members, "ndim", 1) == 2:
        owners = np.arange(len(members)).repeat(members.shape[1]) % len(column)
        found = equal(column.take(owners), members.ravel(), True).reshape(members.shape).any(axis=1)
    elif holds_text(column) or holds_text(members):
        found = places(_texts(column), _texts(members)) >= 0
    else:
        found = _among(column, members)
    return present(column) & (found if wanted else ~found)


def _among(column: Array, members: Array) -> Array:
    if column.dtype.kind == "f":
        members = members.astype(column.dtype)  # 0.1 is in [0.1], in float32 too.
    if members.ndim == 1:
        return np.isin(column, members)
    found: Array = (column[:, None] == members).any(axis=1)
    return found


def _column(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return np.atleast_1d(value)
    return as_column([value]) if np.isscalar(value) else value


def _texts(value: Value) -> Value:
    return as_text(_column(value))
