"""Loads events into a server, or straight into a store."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from shortlist.features.events.checking import read_events
from shortlist.features.events.files import EventFile
from shortlist.features.item_attributes import completed
from shortlist.features.serving.messages import Receipt, receipt_for
from shortlist.features.values import ItemAttributes
from shortlist.inputs.frame import Frame
from shortlist.progress import progress

if TYPE_CHECKING:
    from shortlist.features.state.feature_state import State

BATCH_EVENTS = 5_000


class EventTarget(Protocol):
    """A client, or a `StoreTarget`."""

    def record(self, events: Frame) -> Receipt: ...

    def declarations(self) -> str: ...


class StoreTarget:
    """Records as a server does. `items` give the fields that events lack."""

    def __init__(self, state: "State", items: Sequence[ItemAttributes] = ()) -> None:
        self._state, self._items, self.close = state, items, state.close

    def record(self, events: Frame) -> Receipt:
        declared = self._state.declarations
        checked = read_events(completed(events, declared.everything.fields, self._items), declared)
        return receipt_for(self._state.record(checked), checked.lacking(declared))

    def declarations(self) -> str:
        return self._state.declarations.source


@dataclass
class Ingested:
    recorded: int = 0
    duplicates: int = 0
    incomplete: int = 0
    changes: int = 0
    rejected: int = 0

    def add(self, receipt: Receipt) -> None:
        self.recorded += receipt.recorded
        self.duplicates += receipt.duplicates
        self.incomplete += receipt.incomplete

    def __str__(self) -> str:
        more = {
            "lacked a field that a counter is by": self.incomplete,
            "messages changed profiles": self.changes,
            "bad messages were set aside": self.rejected,
        }
        start = f"recorded {self.recorded:,} events, and left out {self.duplicates:,} seen before"
        return "; ".join([start, *(f"{count:,} {what}" for what, count in more.items() if count)])


def ingest(
    file: EventFile, target: EventTarget, shift_to_now: bool
) -> tuple[Ingested, float | None, frozenset[str]]:
    """Also gives the time of the latest event, as it was recorded, and the events' actions.

    The file is read twice, so that nothing is recorded from one that has a bad row.
    """
    newest, done, actions = None, Ingested(), frozenset[str]()
    with progress("checking", file.table.size) as advance:
        for _, events, size in file.batches():
            actions |= events.actions
            if len(events):
                newest = max(newest or 0.0, float(events.times.max()))
            advance(size)
    shift = (time.time() - newest) // 1 if shift_to_now and newest is not None else 0.0
    with progress("recording", file.table.size) as advance:
        for frame, _, size in file.batches(shift):
            for start in range(0, frame.rows, BATCH_EVENTS):
                rows = np.arange(start, min(start + BATCH_EVENTS, frame.rows))
                done.add(target.record(frame.take(rows)))
            advance(size)
    return done, None if newest is None else newest + shift, actions
