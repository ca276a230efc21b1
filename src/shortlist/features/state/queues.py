"""The session record: a header, entries of one size, then the text of item ids that are text."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from shortlist.features.events.batch import Events
from shortlist.features.state.keys import Texts, code_of
from shortlist.inputs.frame import Array

ENTRY = np.dtype(
    [
        ("time", "<f8"),
        ("item", "<i8"),
        ("event", "<u4"),  # A hash of the id, which tells apart entries that are otherwise alike.
        ("watch_time", "<f4"),
        ("plays", "<u2"),
        ("flags", "<u2"),
    ]
)
FLAGS = {"finished": 1, "liked": 2, "shared": 4}

_HEADER = struct.Struct("<II")
"""The number of entries, and the time of the last spill: 0 if there is no older part."""
_EMPTY = _HEADER.pack(0, 0)
_TEXT_END = b"\xff"
"""Never part of UTF-8."""


@dataclass(frozen=True)
class Queue:
    entries: Array
    """Oldest first. Of two with one time, the first to arrive is the older."""
    texts: Texts

    def pack(self) -> bytes:
        header = _HEADER.pack(len(self.entries), 0)
        return header + self.entries.tobytes() + pack_texts(self.entries["item"], self.texts)

    def take(self, rows: slice | Array) -> "Queue":
        return Queue(self.entries[rows], self.texts)

    def unique(self) -> "Queue":
        """Without the copies that exist for a moment while entries move between stores."""
        _, firsts = np.unique(self.entries.view(f"S{ENTRY.itemsize}"), return_index=True)
        return self.take(np.sort(firsts))


def entries_of(events: Events) -> Array:
    entries = np.zeros(len(events), ENTRY)
    entries["time"], entries["item"] = events.times, events.codes["item"]
    entries["event"] = np.fromiter(map(crc32, events.ids), np.uint32, len(events))
    entries["watch_time"] = events.amounts["watch_time"]
    entries["plays"] = events.amounts["plays"].clip(0, 2**16 - 1)
    entries["flags"] = sum((events.amounts[name] != 0) * bit for name, bit in FLAGS.items())
    return entries


def pack_texts(items: Array, texts: Texts) -> bytes:
    if not texts:
        return b""
    return b"".join(
        texts[code].encode() + _TEXT_END for code in set(items.tolist()) if code in texts
    )


def spilled_head(now: float) -> bytes:
    return _HEADER.pack(0, int(now))


def header(record: bytes) -> tuple[int, int]:
    return _HEADER.unpack_from(record or _EMPTY)


def append(record: bytes, entries: bytes, texts: bytes) -> tuple[bytes, int, int]:
    """The longer record, and its header. Nothing is sorted until the record is read."""
    count, spilled = header(record)
    end = _HEADER.size + count * ENTRY.itemsize
    count += len(entries) // ENTRY.itemsize
    parts = _HEADER.pack(count, spilled), record[_HEADER.size : end], entries, record[end:], texts
    return b"".join(parts), count, spilled


def merge(records: Sequence[bytes]) -> Queue:
    """One queue from its parts, given in the order in which they were written."""
    parts, texts = [], {}
    for record in records:
        end = _HEADER.size + header(record)[0] * ENTRY.itemsize
        parts.append(record[_HEADER.size : end])
        for text in map(bytes.decode, record[end:].split(_TEXT_END)[:-1]):
            texts[code_of(text)] = text
    entries = np.frombuffer(b"".join(parts), ENTRY)
    return Queue(entries.take(entries["time"].argsort(kind="stable")), texts)
