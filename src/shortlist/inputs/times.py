"""The one parser of times, for requests, files and tables. It gives seconds since 1970.

1. A number counts from 1970. Its size tells its unit, unless the rules name one.
2. Text is ISO 8601, or another spelling that can mean only one day, or fits the rules' pattern.
3. A time that names no zone is in the rules' zone. A request has no such zone, so it is refused.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Arrow, Unreadable

Unit = Literal["s", "ms", "us", "ns"]

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_YEAR_5138 = 1e11
"""In seconds. As milliseconds it is 1973, so no unit's years 1973 to 5138 overlap another's."""
_LOOKALIKES = {"a spreadsheet's day": (36526, 55000), "a date": (19700101, 21000101)}
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y", "%d %m %Y")
_MONTH_FIRST = "%m %d %Y"
_CLOCK = re.compile(
    r"[ T,]+(?:at )?(\d{1,2}):(\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?"
    r"(Z|UTC|GMT)? ?([+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_LONGEST = 100
_EXAMPLE = "2024-01-31T09:30:00Z"


@dataclass(frozen=True)
class TimeRules:
    """What a column of times cannot say about itself. The defaults are a request's."""

    zone: str | None = None
    """The zone of times that name none, such as "Europe/Paris". None refuses those."""
    pattern: str | None = None
    """A `strptime` pattern that all the times follow."""
    unit: Unit | None = None
    """The unit of numbers. By default each number's size tells it."""
    from_file: bool = False
    """Whether a number such as 20240131 may be a date, and the --time options can settle it."""


SENT = TimeRules()
"""The rules for times in a request or a call."""


def as_seconds(times: Any, name: str = "time", rules: TimeRules = SENT) -> Array:
    """From a list, an ndarray, or an Arrow, pandas or polars column. A missing time is NaN."""
    try:
        if isinstance(times, Unreadable):
            raise InputError(times.reason, times.row)
        if isinstance(times, list | tuple):
            return _from_values(times, rules)
        if isinstance(times, np.ndarray) and times.dtype.kind != "M":
            if times.ndim == 1 and times.dtype.kind in "iuf" and not rules.pattern:
                return _from_numbers(times, rules)
            return _from_values(times.tolist(), rules)
        return _from_arrow(times, rules)
    except InputError as error:
        raise InputError(error.reason, error.row, name) from None


def moment(value: Any, rules: TimeRules = SENT) -> float:
    """One time, from a number, a datetime or the text of either."""
    try:
        return float(_from_values([value], rules)[0])
    except InputError as error:
        raise InputError(error.reason) from None


def _from_arrow(times: Any, rules: TimeRules) -> Array:
    import pyarrow as pa

    column: Arrow = times.to_arrow() if hasattr(times, "to_arrow") else times
    try:
        column = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return _from_values(list(times), rules)
    kind, types = column.type, pa.types
    if (types.is_integer(kind) or types.is_floating(kind)) and not rules.pattern:
        return _from_numbers(column.to_numpy(zero_copy_only=False), rules)
    if types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    elif (types.is_string(kind) or types.is_large_string(kind)) and not rules.pattern:
        # Arrow reads the common spellings a column at a time.
        for plain in pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us"):
            with suppress(pa.ArrowInvalid):
                return _from_arrow(column.cast(plain), rules)
    if types.is_timestamp(kind) and (kind.tz or rules.zone == "UTC"):
        seconds: Array = column.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return seconds
    return _from_values(column.to_pylist(), rules)


def _from_numbers(numbers: Array, rules: TimeRules) -> Array:
    if numbers.dtype.kind == "f" and numbers.dtype.itemsize < 8:
        raise InputError(f"expected float64: as {numbers.dtype} a time is minutes off")
    numbers = numbers.astype(np.float64, copy=False)
    size = np.abs(numbers)
    if rules.unit:
        numbers = numbers / _PER_SECOND[rules.unit]
    elif (size >= _YEAR_5138).any():
        units = list(_PER_SECOND.values())
        numbers = numbers / np.select([size < _YEAR_5138 * u for u in units], units, units[-1])
    elif rules.from_file:
        _refuse_lookalikes(numbers)
    else:
        return numbers
    if (late := np.abs(numbers) >= _YEAR_5138).any():
        advice = f" in the unit {rules.unit!r}; check --time-unit" if rules.unit else ""
        row = int(late.argmax())
        raise InputError(f"{size[row]:.15g} is far in the future{advice}", row)
    return numbers


def _refuse_lookalikes(numbers: Array) -> None:
    known = np.flatnonzero(~np.isnan(numbers))
    for kind, (low, high) in _LOOKALIKES.items():
        if len(known) and low <= numbers[known].min() and numbers[known].max() < high:
            raise InputError(
                f"{numbers[known[0]]:.15g} looks like {kind}, not seconds since 1970; write it as "
                f"{_EXAMPLE}, or give a --time-format such as %Y%m%d or seconds",
                int(known[0]),
            )


def _from_values(values: Sequence[Any], rules: TimeRules) -> Array:
    numbers, written = np.full((2, len(values)), np.nan)
    zone = _zone(rules.zone)
    for row, value in enumerate(values):
        try:
            time = _read(value, rules.pattern)
            if not isinstance(time, datetime):
                numbers[row] = time
            elif time.tzinfo or zone:
                written[row] = (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()
            else:
                raise ValueError("it has no zone")
        except (ValueError, TypeError, OverflowError) as error:
            other = "give a --time-format such as %d/%m/%Y" if rules.from_file else "as a number"
            reason = f"expected a time, found {preview([value])} ({str(error)[:120]})"
            raise InputError(f"{reason}; write it as {_EXAMPLE}, or {other}", row) from None
    return np.where(np.isnan(written), _from_numbers(numbers, rules), written)


def _zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"expected a time zone such as Europe/Paris, found {name!r}") from None


def _read(value: Any, pattern: str | None) -> datetime | float:
    """A number is left as it is, since the whole column decides what it means."""
    value = value.strip() if isinstance(value, str) else value
    if value is None or value != value or value == "":
        return np.nan
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
    if isinstance(value, bool | np.bool_ | np.float32 | np.datetime64 | list):
        raise TypeError(f"a {type(value).__name__} is not read as one")
    if pattern:
        return datetime.strptime(str(value), pattern)
    if not isinstance(value, str):
        return float(value)
    for parse in float, datetime.fromisoformat:
        with suppress(ValueError):
            return parse(value)
    if len(value) > _LONGEST:
        raise ValueError("too long")
    if (clock := _CLOCK.search(value)) is None:
        return _day(value)
    hour, rest, half, utc, offset = clock.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = offset or ("Z" if utc else "")
    return datetime.fromisoformat(f"{_day(value[: clock.start()]).date()}T{hours:02}:{rest}{zone}")


@lru_cache(1024)
def _day(text: str) -> datetime:
    words, days = " ".join(re.findall(r"\w+", text)), set()
    # Nobody who writes a date with points puts the month first.
    for pattern in _DAYS if "." in text else (*_DAYS, _MONTH_FIRST):
        with suppress(ValueError):
            days.add(datetime.strptime(words, pattern))
    if len(days) != 1:
        raise ValueError("the day or the month could come first" if days else "not a known form")
    return days.pop()
