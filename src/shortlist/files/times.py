"""Reads times in the spellings that people save, and refuses those that could be two days."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError, preview
from shortlist.files.options import Options
from shortlist.inputs.frame import Array, Arrow

TIME = pa.timestamp("us", "UTC")

_CLOCK = re.compile(
    r"[ T,]+(?:at )?(\d{1,2}):(\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?"
    r"(Z|UTC|GMT)? ?([+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")


def as_times(column: Arrow, name: str, options: Options) -> Arrow:
    zone = _zone(options.time_zone)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(column.type):
        if column.type.tz is None and zone is not UTC:
            column = pc.assume_timezone(
                column, options.time_zone, ambiguous="earliest", nonexistent="latest"
            )
        return column.cast(TIME, safe=False)
    pattern = None if options.time_format == "seconds" else options.time_format
    if pa.types.is_string(column.type):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    if pattern is None:
        with suppress(pa.ArrowException):
            numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return _from_epoch(numbers, name, options.time_format == "seconds")
        with suppress(pa.ArrowException):
            return column.cast(TIME)
    distinct = column.dictionary_encode()
    times = []
    for index, value in enumerate(distinct.dictionary.to_pylist()):
        try:
            time = datetime.strptime(str(value), pattern) if pattern else _parse(str(value))
        except ValueError as error:
            reason = f"expected a time, found {preview([value])} ({str(error)[:120]}); "
            advice = "write it as 2024-01-31T09:30:00Z, or give a --time-format such as %d/%m/%Y"
            row = pc.index(distinct.indices, index).as_py()
            raise InputError(reason + advice, row, name) from None
        times.append(time if time.tzinfo else time.replace(tzinfo=zone))
    return pa.array(times, TIME).take(distinct.indices)


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"expected a time zone such as Europe/Paris, found {name!r}") from None


def _from_epoch(numbers: Array, name: str, seconds: bool) -> Arrow:
    """The size of a number gives its unit: no unit's years 1973 to 5138 overlap another's."""
    size, known = np.abs(numbers), ~np.isnan(numbers)
    if (size >= 1e20).any():
        row = int(np.argmax(size >= 1e20))
        raise InputError(f"expected a time, found {numbers[row]}", row, name)
    for low, high, kind in ((36526, 55000, "a spreadsheet's day"), (19700101, 21000101, "a date")):
        if not seconds and known.any() and ((size >= low) & (size < high))[known].all():
            row = int(np.argmax(known))
            reason = (
                f"{numbers[row]:.15g} looks like {kind}, not seconds since 1970; write it as "
                "2024-01-31T09:30:00Z, or give a --time-format such as %Y%m%d or seconds"
            )
            raise InputError(reason, row, name)
    scale = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    micros = np.rint(np.where(known, numbers, 0) * scale).astype(np.int64)
    return pa.array(micros, TIME, mask=~known)


def _parse(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if re.fullmatch(r"\d{9,11}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    clock = _CLOCK.search(text)
    if clock is None:
        return _day(text)
    hour, rest, half, utc, offset = clock.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = offset or ("Z" if utc else "")
    return datetime.fromisoformat(f"{_day(text[: clock.start()]).date()}T{hours:02}:{rest}{zone}")


def _day(text: str) -> datetime:
    orders = ("%d %m %Y",) if "." in text else ("%d %m %Y", "%m %d %Y")
    words = " ".join(re.findall(r"\w+", text))
    days = set()
    for pattern in (*_DAYS, *orders):
        with suppress(ValueError):
            days.add(datetime.strptime(words, pattern))
    if len(days) != 1:
        raise ValueError("the day or the month could come first" if days else "not a known form")
    return days.pop()
