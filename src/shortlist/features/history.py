"""Replays events into point-in-time features, for training."""

from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import Counter, Declarations, Selection, read_declarations
from shortlist.features.events.batch import CARRIED
from shortlist.features.events.checking import EventColumns, read_events
from shortlist.features.events.frames import event_frame
from shortlist.features.events.times import LAST_TIME, check_times
from shortlist.features.item_attributes import as_catalog, completed
from shortlist.features.replaying.scratch import PastEvents, Scratch
from shortlist.features.replaying.timelines import (
    Timelines,
    running_sums,
    sortable_keys,
    sums_between,
)
from shortlist.features.state.buckets import window_start
from shortlist.features.state.keys import as_codes
from shortlist.features.state.queues import CELL, ENTRY, entries_of
from shortlist.features.values import Facts, ItemAttributes, Recent, feature_values
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.times import as_seconds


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
    table with `item_id` or a loaded model, gives the attributes of items, and the fields that
    events and rows lack. An event is seen only `delay` seconds after its time.
    """
    if not isinstance(features, Declarations):
        features = read_declarations(Path(features))
    frame = event_frame(events)
    if EventColumns(frame).get("id") is None:
        frame = frame.extended({"id": np.arange(frame.rows)}, frame.rows)
    catalog = as_catalog(items)
    checked = read_events(completed(frame, features.everything.fields, [catalog]), features)
    history = History(features, PastEvents([checked], Scratch()), catalog)
    selection = features.everything if names is None else features.select(names)
    keys = history.keys(frame if rows is None else event_frame(rows), selection)
    return history.at(keys, selection, delay)


class History:
    """Events, indexed so that rows can be asked for piece by piece."""

    def __init__(self, declarations: Declarations, past: PastEvents, items: ItemAttributes) -> None:
        self._declarations, self._past, self._catalog = declarations, past, items
        self._timelines: dict[object, Timelines] = {}

    def keys(self, rows: Frame, selection: Selection) -> dict[str, Array]:
        """The time of each row, and the codes that its features are looked up by."""
        columns = EventColumns(completed(rows, selection.fields, [self._catalog]))
        now = as_seconds(columns.require("time"))
        check_times(now, latest=LAST_TIME)
        return {"time": now} | {n: as_codes(columns.require(n), n) for n in selection.fields}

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

    def _totals(
        self, counter: Counter, codes: Mapping[str, Array], now: Array, seen: Array
    ) -> Array:
        if (series := (counter.by, counter.series)) not in self._timelines:
            prepare = running_sums if counter.sum else lambda ones: ones[:0].copy()
            self._timelines[series] = Timelines(self._past, self._counted(counter), prepare)
        keys, totals = sortable_keys(counter.by, codes, len(now)), np.zeros(len(now))
        start = np.minimum(window_start(now, counter.window), seen)
        for rows, first, last, sums in self._timelines[series].between(keys, start, seen):
            totals[rows] += sums_between(sums, first, last) if counter.sum else last - first
        return totals.astype(np.float32)

    def _counted(self, counter: Counter) -> Iterator[tuple[Array, Array, Array]]:
        for events in self._past:
            rows, amounts = events.counted(counter)
            keys = sortable_keys(counter.by, events.codes, len(events))
            yield keys[rows], events.times[rows], amounts.astype(np.float32)

    def _recent(self, action: str, depth: int, users: Array, seen: Array) -> Recent:
        names = self._declarations.carried(action)
        kind = np.dtype([("entry", CELL), *((f"carried {name}", CARRIED) for name in names)])
        plain = np.dtype(f"V{kind.itemsize}")
        if action not in self._timelines:
            chunks = ((u, t, cells.view(plain)) for u, t, cells in self._entries(action, kind))
            self._timelines[action] = Timelines(self._past, chunks, divisible=False)
        found, counts = np.zeros((len(users), depth), plain), np.zeros(len(users), int)
        back = np.arange(1, depth + 1)
        ranges = self._timelines[action].between(users, np.zeros(len(seen)), seen)
        for rows, first, last, cells in ranges:
            found[rows], counts[rows] = cells.take(last[:, None] - back, mode="clip"), last - first
        entries, filled = found.view(kind)["entry"].view(ENTRY), back <= counts[:, None]
        return Recent(entries, filled, self._past.texts, lambda n: found.view(kind)[f"carried {n}"])

    def _entries(self, action: str, kind: np.dtype[Any]) -> Iterator[tuple[Array, Array, Array]]:
        for chunk in self._past:
            events = chunk.take(np.flatnonzero(chunk.of(action)))
            cells = np.empty(len(events), kind)
            cells["entry"] = entries_of(events)
            for name in self._declarations.carried(action):
                cells[f"carried {name}"] = events.carried[name]
            yield events.codes["user"], events.times, cells
