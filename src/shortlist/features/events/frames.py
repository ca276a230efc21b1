"""Reads what a caller gives as events as a `Frame`. Clients use this too, so it needs no store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import EMPTY, Array, Column, Frame, Unreadable
from shortlist.inputs.tables import as_frame
from shortlist.inputs.times import SENT, TimeRules, as_seconds

MAX_EVENTS = 100_000
MAX_FIELDS = 256


def check_size(events: int, fields: int = 0) -> None:
    if events > MAX_EVENTS:
        raise TooLargeError(f"expected at most {MAX_EVENTS} events, found {events}; split them")
    if fields > MAX_FIELDS:
        raise TooLargeError(f"expected at most {MAX_FIELDS} fields in a batch, found {fields}")


def event_frame(events: Any) -> Frame:
    """From a table, one dict, or dicts that need not all have the same fields."""
    if events is None:
        raise InputError("expected events as a list of dicts or a table, found None")
    if isinstance(events, Mapping) and isinstance(events.get("action"), str):
        events = [events]
    if isinstance(events, list | tuple):
        return _from_dicts(events)
    frame = as_frame(events)
    for position, column in frame.others.items():
        if isinstance(column, Unreadable) and frame.names and frame.names[position] == "time":
            return replace(frame, others={**frame.others, position: as_seconds(events["time"])})
    return frame


def _from_dicts(events: Sequence[Any]) -> Frame:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, events))):
        row = next(at for at, event in enumerate(events) if not isinstance(event, Mapping))
        raise InputError(f"expected an event as a dict, found {preview([events[row]])}", row)
    names = dict.fromkeys(chain.from_iterable(events))
    if "fields" in names:
        events = [flattened(event, row) for row, event in enumerate(events)]
        names = dict.fromkeys(chain.from_iterable(events))
    check_size(0, len(names))
    columns = {}
    for name in names:
        values = [event.get(name) for event in events]
        columns[str(name)] = time_column(values) if name == "time" else loose_column(values)
    return EMPTY.extended(columns, len(events))


def flattened(event: Mapping[str, Any], row: int) -> Mapping[str, Any]:
    fields = event.get("fields") or {}
    if not isinstance(fields, Mapping):
        raise InputError(f"expected a dict, found {preview([fields])}", row, "fields")
    return {**fields, **{name: value for name, value in event.items() if name != "fields"}}


def loose_column(values: list[Any]) -> Column:
    column = as_column(values)
    if isinstance(column, Unreadable):
        # Optional fields have gaps, and senders differ: 7 and "7" are one key, true and 1 one flag.
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {int, str}:
            return as_column([None if value is None else str(value) for value in values])
        if kinds <= {bool, int, float}:
            with suppress(OverflowError):
                return as_column([None if value is None else float(value) for value in values])
    return column


def time_column(values: list[Any], rules: TimeRules = SENT) -> Array:
    """Plain numbers are read a column at a time."""
    column = as_column(values) if set(map(type, values)) <= {int, float} else None
    return as_seconds(column if isinstance(column, np.ndarray) else values, "time", rules)
