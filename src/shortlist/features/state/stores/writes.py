"""What one batch of events asks of a store, and its form as bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from shortlist.features.events.batch import EVENT_ID
from shortlist.inputs.frame import Array

FORMAT = 2
"""Of the keys and of all records under them."""
COMPACTION_STEP = 256
"""A record is compacted whenever it grows past a multiple of at least this many bytes."""
LOG_LIFETIME = 35 * 86400.0
"""How long rows wait for an event log that no server writes any more."""


@dataclass(frozen=True)
class Appends:
    """Cells of one size, for keys of one size."""

    keys: Array
    """The key of each cell."""
    cells: Array
    events: Array
    """The event of each cell, as its place in the batch."""
    lifetime: float
    """The seconds for which each record is kept from now on."""
    room: int = 0
    """The bytes that a record can have before compaction may gain anything."""


@dataclass(frozen=True)
class Write:
    ids: Array
    """The hash of each event's id. No two are alike."""
    retry_window: float
    appends: Sequence[Appends] = ()
    log: str = ""
    """The name of the event log that `rows` are for, if any."""
    rows: bytes = b""

    def only(self, new: Array) -> "Write":
        """The ids and cells of the events where `new` is true, without log rows."""
        if new.all():
            return Write(self.ids, self.retry_window, self.appends)
        places, appends = (new.cumsum() - 1).astype(np.int32), []
        for part in self.appends:
            kept = new[part.events]
            keys, cells, events = part.keys[kept], part.cells[kept], places[part.events[kept]]
            appends.append(replace(part, keys=keys, cells=cells, events=events))
        return Write(self.ids[new], self.retry_window, appends)

    def pack(self) -> bytes:
        """A line of JSON that gives the sizes, then the arrays end to end, then the log rows."""
        parts = [
            (a.keys.itemsize, a.cells.itemsize, len(a.keys), a.lifetime, a.room)
            for a in self.appends
        ]
        header = orjson.dumps([len(self.ids), self.retry_window, self.log, parts])
        arrays = (
            array for a in self.appends for array in (a.keys, a.cells, a.events.astype("<i4"))
        )
        return b"".join([header, b"\n", *(a.tobytes() for a in (self.ids, *arrays)), self.rows])


def unpack(data: bytes) -> Write:
    at = data.index(b"\n") + 1
    events, retry_window, log, parts = orjson.loads(data[:at])

    def take(kind: str | np.dtype[np.void], count: int) -> Array:
        nonlocal at
        array = np.frombuffer(data, kind, count, at)
        at += array.nbytes
        return array

    ids = take(EVENT_ID, events)
    appends = [
        Appends(take(f"V{key}", count), take(f"V{cell}", count), take("<i4", count), life, room)
        for key, cell, count, life, room in parts
    ]
    return Write(ids, retry_window, appends, log, data[at:])


class LogRows(NamedTuple):
    """The rows of one batch, waiting in a store until the event log has them."""

    token: bytes
    data: bytes
    """From `pack_rows`."""

    def opened(self) -> tuple[Array, bytes]:
        """Which events were new, and the rows of all."""
        count = int.from_bytes(self.data[:4])
        return np.frombuffer(self.data, bool, count, 4), self.data[4 + count :]


def pack_rows(new: Array, rows: bytes) -> bytes:
    return b"".join([len(new).to_bytes(4), new.tobytes(), rows])


def by_key(keys: Array, cells: Array) -> tuple[list[bytes], list[bytes], Array, Array]:
    """Each key once and in order, its cells joined, and the rows of its first and last cells."""
    if not len(keys):
        return [], [], np.empty(0, np.intp), np.empty(0, np.intp)
    words = np.ascontiguousarray(keys).view(">u8").reshape(len(keys), -1).T.astype(np.uint64)
    order = np.lexsort(words[::-1])
    changes = np.logical_or.reduce([np.diff(word[order]) != 0 for word in words])
    bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(keys)]])
    data, firsts = cells.take(order).tobytes(), order[bounds[:-1]]
    joined = [data[start:end] for start, end in pairwise((bounds * cells.itemsize).tolist())]
    return keys.take(firsts).tolist(), joined, firsts, order[bounds[1:] - 1]
