"""The sessions and counters of a repository, in their stores. Every method may block."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import Declarations, read_declarations
from shortlist.features.events.batch import EVENT_ID, Events, first_of_each
from shortlist.features.state import buckets, queues
from shortlist.features.state.archive import archive, stop_archiving
from shortlist.features.state.keys import QUEUE, USER_END, code_of, counter_keys, queue_keys, tag
from shortlist.features.state.stores import Store, open_store
from shortlist.features.state.stores.writes import Appends, Write
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import as_id
from shortlist.schema import Id
from shortlist.stores.places import state_place

WRITE_EVENTS = 5_000
"""A store does nothing else during a write, so a larger batch becomes several."""
_UPKEEP_TURN = np.zeros(1, EVENT_ID)
"""An id that no event has. Whoever records it first does the upkeep."""


class RowLog(Protocol):
    """An event log, whose rows the store keeps in the same write as the events."""

    name: str

    def packed_rows(self, events: Events) -> bytes: ...


class State:
    def __init__(self, declarations: Declarations, hot: Store, cold: Store | None = None) -> None:
        self.declarations, self.hot, self.cold = declarations, hot, cold
        self._depths = {tag(name): n for name, n in declarations.everything.depths.items()}

    def record(self, events: Events, log: RowLog | None = None) -> Array:
        """True for each event that is new, and False for a retry."""
        new = first_of_each(events.ids)
        firsts = np.flatnonzero(new)
        for start in range(0, len(firsts), WRITE_EVENTS):
            rows = firsts[start : start + WRITE_EVENTS]
            part = events if len(rows) == len(events) else events.take(rows)
            appends = [*self._counts(part), *self._entries(part)]
            logged = (log.name, log.packed_rows(part)) if log else ("", b"")
            write = Write(part.ids, self.declarations.retry_window, appends, *logged)
            new[rows] = self.hot.append(write, self._compacted)
        return new

    def _counts(self, events: Events) -> Iterator[Appends]:
        # A sender's fast clock must not age the buckets that readers still need.
        times = np.minimum(events.times, time.time())
        for by, counters in self.declarations.everything.counters.items():
            parts = []
            for series, counter in {c.series: c for c in counters.values()}.items():
                rows, amounts = events.counted(counter)
                parts.append((rows, buckets.increments(series, times[rows], amounts)))
            rows, cells = map(np.concatenate, zip(*parts, strict=True))
            if len(rows):
                keys = counter_keys(by, events.codes).ravel().take(rows, mode="clip")
                needed = max(c.window for c in counters.values()) * (1 + 1 / buckets.STEPS)
                yield Appends(keys, cells, rows, max(self.declarations.expire_after, needed))

    def _entries(self, events: Events) -> Iterator[Appends]:
        declarations = self.declarations
        entries = queues.entries_of(events) if declarations.session else np.empty(0)
        for action, depth in declarations.everything.depths.items():
            if len(rows := np.flatnonzero(events.of(action))):
                cells, rows = queues.cells_of(events, entries, rows, declarations.carried(action))
                keys = queue_keys(action, events.codes["user"][rows])
                yield Appends(keys, cells, rows, declarations.expire_after, depth * cells.itemsize)

    def _compacted(self, keys: list[bytes], records: list[bytes]) -> list[bytes]:
        counters = [record for key, record in zip(keys, records, strict=True) if key[:1] != QUEUE]
        compacted = iter(buckets.compacted(counters) if counters else ())
        return [
            self._trimmed(key, record) if key[:1] == QUEUE else next(compacted)
            for key, record in zip(keys, records, strict=True)
        ]

    def _trimmed(self, key: bytes, record: bytes) -> bytes:
        """A queue that only another server's declarations know is left as it is."""
        depth = self._depths.get(key[USER_END:])
        if depth is None or len(record) <= depth * queues.CELL.itemsize:
            return record
        return queues.read_queue(record).take(slice(-depth, None)).pack()

    def forget(self, user: Id) -> None:
        """Erases the user's sessions, and the counters by user, under any declarations."""
        code = code_of(as_id(user))
        if self.cold is not None:
            stop_archiving(self.hot, code)
        for store in filter(None, (self.hot, self.cold)):
            store.erase(code)

    def upkeep(self, interval: float) -> Iterator[None]:
        """Expire and archive in short steps, unless some process began to within the interval."""
        if not self.hot.append(Write(_UPKEEP_TURN, interval), self._compacted).all():
            return
        yield from self.hot.sweep(self._compacted)
        if self.cold is not None:
            yield from archive(self.hot, self.cold, self.declarations, time.time())
            yield from self.cold.sweep(self._compacted)

    def close(self) -> None:
        for store in filter(None, (self.hot, self.cold)):
            store.close()


def open_state(repository: Path, place: str | None = None, cold: str | None = None) -> State:
    """The state that a server of this repository has, given the same --state and --cold-state."""
    return state_at(read_declarations(repository), state_place(repository, place), cold)


def state_at(declarations: Declarations, place: str, cold: str | None = None) -> State:
    if cold and Path(cold).resolve() == Path(place).resolve():
        raise InputError("expected the cold state in another store than the state itself")
    hot = open_store(place, declarations)
    return State(declarations, hot, open_store(cold, declarations) if cold else None)
