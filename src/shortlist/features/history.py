"""Replays events into point-in-time features, for training."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import Counter, Declarations, Selection, read_declarations
from shortlist.features.events.batch import EventColumns, Events, read_events
from shortlist.features.events.frames import event_frame
from shortlist.features.events.times import LAST_TIME, as_seconds, check_times
from shortlist.features.item_attributes import as_catalog, attribute_codes
from shortlist.features.state.buckets import window_start
from shortlist.features.state.keys import as_codes, counter_keys
from shortlist.features.state.queues import ENTRY, entries_of
from shortlist.features.values import Facts, Recent, feature_values
from shortlist.inputs.frame import Array, Frame


def replay(
    features: str | PathLike[str] | Declarations,
    events: Any,
    rows: Any = None,
    *,
    items: Any = None,
    names: Collection[str] | None = None,
    delay: float = 0.0,
) -> dict[str, Array]:
    """Each feature for each row, from the events strictly before the row's time.

    `events` is a table or a list of dicts, in any order, with or without ids. `rows` has `time`,
    `user`, `item` and any field that a counter is by; by default each event is a row. `items`, a
    table with `item_id` or a loaded model, gives the attributes of past items. An event is seen
    only `delay` seconds after its time.
    """
    if not isinstance(features, Declarations):
        features = read_declarations(Path(features))
    frame = event_frame(events)
    if EventColumns(frame).get("id") is None:
        frame = frame.extended({"id": np.arange(frame.rows)}, frame.rows)
    history = History(features, read_events(frame, features), items)
    selection = features.everything if names is None else features.select(names)
    keys = history.keys(frame if rows is None else event_frame(rows), selection)
    return history.at(keys, selection, delay)


class History:
    """Events, indexed so that rows can be asked for piece by piece."""

    def __init__(self, declarations: Declarations, events: Events, items: Any = None) -> None:
        self._declarations, self._catalog = declarations, as_catalog(items)
        self._events = events = events.take(np.flatnonzero(events.firsts()))
        self._series: dict[object, tuple[Timeline, Array]] = {}
        self._queues: dict[str, tuple[Timeline, Array]] = {}
        for action in declarations.everything.depths:
            mine = events.take(np.flatnonzero(events.of(action)))
            timeline = Timeline(mine.codes["user"], mine.times)
            entries = np.append(entries_of(mine)[timeline.order], np.zeros(1, ENTRY))
            self._queues[action] = timeline, entries

    def keys(self, rows: Frame, selection: Selection) -> dict[str, Array]:
        """The time of each row, and the codes that its features are looked up by."""
        columns = EventColumns(rows)
        now = as_seconds(columns.require("time"))
        check_times(now, latest=LAST_TIME)
        return {"time": now} | {name: self._codes(columns, name) for name in selection.fields}

    def at(
        self, codes: Mapping[str, Array], selection: Selection, delay: float
    ) -> dict[str, Array]:
        if not delay >= 0:
            raise InputError(f"expected a delay from 0 seconds, found {delay}")
        now = codes["time"]
        totals = {
            name: self._totals(counter, codes, now, now - delay)
            for counters in selection.counters.values()
            for name, counter in counters.items()
        }
        recent = {
            action: self._recent(action, depth, codes["user"], now - delay)
            for action, depth in selection.depths.items()
        }
        return feature_values(selection, Facts(now, totals, recent), self._catalog)

    def _codes(self, columns: EventColumns, name: str) -> Array:
        if columns.get(name) is None and name in self._catalog.attribute_names:
            return attribute_codes(self._catalog, name, columns.require("item"))
        return as_codes(columns.require(name), name)

    def _totals(
        self, counter: Counter, codes: Mapping[str, Array], now: Array, seen: Array
    ) -> Array:
        series = counter.by, counter.series
        if series not in self._series:
            rows, amounts = self._events.counted(counter)
            keys = sortable_keys(counter.by, self._events.codes, len(self._events))
            timeline = Timeline(keys[rows], self._events.times[rows])
            self._series[series] = timeline, np.append(0, amounts[timeline.order].cumsum())
        timeline, sums = self._series[series]
        start = np.minimum(window_start(now, counter.window), seen)
        first, end = timeline.between(sortable_keys(counter.by, codes, len(now)), start, seen)
        totals: Array = (sums[end] - sums[first]).astype(np.float32)
        return totals

    def _recent(self, action: str, depth: int, users: Array, seen: Array) -> Recent:
        timeline, entries = self._queues[action]
        first, end = timeline.between(users, np.zeros(len(seen)), seen)
        places = end[:, None] - np.arange(1, depth + 1)
        filled = places >= first[:, None]
        return Recent(entries.take(places, mode="clip"), filled, self._events.texts)


def sortable_keys(by: tuple[str, ...], codes: Mapping[str, Array], rows: int) -> Array:
    if len(by) == 1:
        return codes[by[0]]
    keys = counter_keys(by, codes)
    return np.broadcast_to(keys.view(f"S{keys.itemsize}"), rows)


class Timeline:
    """Events in the order of their key, then their time, then their row."""

    def __init__(self, keys: Array, times: Array) -> None:
        self._keys, ranks = np.unique(keys, return_inverse=True)
        self._times = np.unique(times)
        places = self._places(ranks, times)
        self.order = places.argsort(kind="stable")
        self._sorted = places[self.order]

    def _places(self, ranks: Array, times: Array) -> Array:
        places: Array = ranks * (len(self._times) + 1) + self._times.searchsorted(times)
        return places

    def between(self, keys: Array, start: Array, end: Array) -> tuple[Array, Array]:
        """The range of `order` that holds each key's events with start <= time < end."""
        ranks = self._keys.searchsorted(keys)
        ranks[ranks == self._keys.searchsorted(keys, "right")] = -1
        first, last = (self._sorted.searchsorted(self._places(ranks, at)) for at in (start, end))
        return first, last
