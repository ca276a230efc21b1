"""The embedded store's latest writes, kept in the order of arrival until they are folded in.

Appending to thousands of records dirties a page for each, and a commit waits for all of them. So a
commit adds only one journal entry, and many entries are folded into the records together.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shortlist.features.state.stores.writes import Appends, Write, by_key, unpack

STAMP = 5
"""The bytes of a stamp: a second since 1970, big-endian, so that stamps compare as bytes."""
_ENTRY, _EXTENT = b"j", b"!journal"
_TIME, _NUMBERS = struct.Struct("<d"), struct.Struct("<qqqd")


def stamp(moment: float) -> bytes:
    return math.ceil(moment).to_bytes(STAMP)


class Extent(NamedTuple):
    first: int = 0
    """The number of the first entry. A fold skips one, so that even an empty one shows."""
    end: int = 0
    size: int = 0
    """Of all entries, in bytes."""
    expires: float = math.inf
    """When the first of their cells expires."""


class Entry(NamedTuple):
    time: float
    write: Write


Pending = tuple[bytes, bytes, bytes]
"""For one key: the stamp of its first append, the stamp of its expiry, and the cells."""


def extent_of(transaction: Any) -> Extent:
    found = transaction.get(_EXTENT)
    return Extent(*_NUMBERS.unpack(found)) if found else Extent()


def add_entry(transaction: Any, write: Write, now: float) -> None:
    first, end, size, expires = extent_of(transaction)
    data = _TIME.pack(now) + write.pack()
    expires = min([expires, *(now + part.lifetime for part in write.appends)])
    transaction.put(_ENTRY + end.to_bytes(8), data)
    transaction.put(_EXTENT, _NUMBERS.pack(first, end + 1, size + len(data), expires))


def clear(transaction: Any) -> None:
    first, end, *_ = extent_of(transaction)
    for number in range(first, end):
        transaction.delete(_ENTRY + number.to_bytes(8))
    transaction.put(_EXTENT, _NUMBERS.pack(end + 1, end + 1, 0, math.inf))


def entries(transaction: Any, first: int, end: int) -> list[Entry]:
    found = (transaction.get(_ENTRY + number.to_bytes(8)) for number in range(first, end))
    return [Entry(_TIME.unpack_from(data)[0], unpack(data[_TIME.size :])) for data in found]


class Follower:
    """Keeps up with the journal, whichever process writes it."""

    def __init__(self) -> None:
        self.first, self.end = -2, -2

    def news(self, transaction: Any) -> tuple[bool, list[Entry]]:
        """Whether the entries given before have been folded in, and those that came since."""
        first, end, _, _ = extent_of(transaction)
        folded = first != self.first
        found = entries(transaction, first if folded else self.end, end)
        self.first, self.end = first, end
        return folded, found


def pending(found: Sequence[Entry]) -> Iterator[tuple[bytes, Pending]]:
    """What these entries append to each key."""
    groups: dict[tuple[int, int], list[tuple[float, Appends]]] = defaultdict(list)
    for entry in found:
        for part in entry.write.appends:
            groups[part.keys.itemsize, part.cells.itemsize].append((entry.time, part))
    for group in groups.values():
        keys, cells, firsts, lasts = by_key(
            np.concatenate([part.keys for _, part in group]),
            np.concatenate([part.cells for _, part in group]),
        )
        owners = np.arange(len(group)).repeat([len(part.keys) for _, part in group])
        starts = np.array([stamp(time) for time, _ in group], object)[owners[firsts]]
        ends = np.array([stamp(time + part.lifetime) for time, part in group], object)
        values = zip(starts.tolist(), ends[owners[lasts]].tolist(), cells, strict=True)
        yield from zip(keys, values, strict=True)
