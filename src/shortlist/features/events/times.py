"""Event times as seconds since 1970, and the checks that catch another unit."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.features.durations import MINUTE
from shortlist.inputs.casts import as_numbers, is_text
from shortlist.inputs.frame import Array, Arrow, Column

CLOCK_SKEW = 10 * MINUTE
"""How far ahead of the server's clock an event may be."""
LAST_TIME = 2.0**32
_FORMS = "seconds since 1970, or a time with its zone such as 2024-05-01T12:00:00Z"


def as_seconds(column: Column, name: str = "time") -> Array:
    """From numbers, or from ISO 8601 text with a zone."""
    if is_text(column):
        texts: Arrow = column
        return moments(texts.to_pylist(), name)
    seconds = as_numbers(column, name)
    if seconds.ndim != 1 or seconds.dtype.kind == "b":
        raise InputError(f"expected {_FORMS}", column=name)
    if seconds.dtype.kind == "f" and seconds.dtype.itemsize < 8:
        raise InputError(f"expected float64: {seconds.dtype} is minutes off", column=name)
    return seconds.astype(np.float64, copy=False)


def moments(values: Sequence[Any], name: str = "time") -> Array:
    seconds = np.empty(len(values))
    for row, value in enumerate(values):
        try:
            seconds[row] = moment(value)
        except InputError as error:
            raise InputError(error.reason, row, name) from None
    return seconds


def moment(value: Any) -> float:
    """Seconds since 1970 from a number, a datetime with a zone, or the text of either."""
    try:
        if isinstance(value, str) and (":" in value or value.count("-") > 1):
            value = datetime.fromisoformat(value.strip())
        if not isinstance(value, datetime):
            return np.nan if value is None else float(value)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"expected {_FORMS}, found {repr(value)[:80]}") from None
    if value.tzinfo is None:
        raise InputError(f"expected {_FORMS}, found {value}, which has no zone")
    return value.timestamp()


def check_times(seconds: Array, name: str = "time", latest: float | None = None) -> None:
    """Refuse times that are missing, before 1970 or, by default, in the future."""
    latest = time.time() + CLOCK_SKEW if latest is None else latest
    wrong = ~((seconds >= 0) & (seconds <= latest))
    if not wrong.any():
        return
    row = int(wrong.argmax())
    value = seconds[row]
    if not value > latest:
        found = "none" if np.isnan(value) else f"{value:.13g}"
        raise InputError(f"expected {_FORMS}, found {found}", row, name)
    advice = "divide milliseconds by 1000" if value > LAST_TIME else "check the sender's clock"
    reason = f"expected seconds since 1970, found {value:.13g}, which is in the future; {advice}"
    raise InputError(reason, row, name)
