"""The event ids that the embedded store has seen, as sorted files beside the LMDB database.

In a B-tree each random id would dirty a page of its own. Here each fold of the journal writes one
file from start to end, and files of like size are merged. A file counts only while the database
lists it, so the two change together. Call everything inside a write transaction.
"""

import math
import mmap
import secrets
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from shortlist.inputs.frame import Array
from shortlist.system.atomic import flush

_LISTING = b"!ids"
_MERGED = 8
"""How many files of like size become one."""
_LARGE = 1 << 20
"""A file with this many ids is merged no further."""


class _Listed(NamedTuple):
    name: str
    ids: int
    expires: int


class _File(NamedTuple):
    """The arrays of a file, in the order in which they lie in it."""

    high: Array
    """The first 64 bits of each id's hash, in order."""
    low: Array
    """The next 32 bits."""
    expires: Array
    present: Array
    """A bit for each value of the first few bits, which answers for most ids that are absent."""


class SeenIds:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, _File] = {}

    def contains(self, transaction: Any, ids: Array, now: float) -> Array:
        high, low = _halves(ids)
        seen, listing = np.zeros(len(ids), bool), _listing(transaction, now)
        self._open = {listed.name: self._file(listed) for listed in listing}
        for file in self._open.values():
            bits = _bits(high, len(file.high))
            rows = np.flatnonzero(file.present[bits >> 3] >> (bits & 7) & 1)
            starts = file.high.searchsorted(high[rows])
            while len(rows):
                alike = (file.high.take(starts, mode="clip") == high[rows]) & (
                    starts < len(file.high)
                )
                rows, starts = rows[alike], starts[alike]
                seen[rows] |= (file.low[starts] == low[rows]) & (file.expires[starts] > now)
                starts += 1
        return seen

    def add(self, transaction: Any, ids: Array, expires: Array, now: float) -> None:
        listing = _listing(transaction, now)
        listing += self._write(*_halves(ids), np.ceil(expires).astype("<u4"), now)
        while crowded := _crowded(listing):
            *arrays, _ = zip(*map(self._file, crowded), strict=True)
            high, low, ends = map(np.concatenate, arrays)
            listing = [listed for listed in listing if listed not in crowded]
            listing += self._write(high, low, ends, now)
        transaction.put(_LISTING, orjson.dumps(list(map(tuple, listing))))

    def remove_unlisted(self, transaction: Any) -> None:
        """Before this transaction has changed the listing, since it may yet be abandoned."""
        names = {listed.name for listed in _listing(transaction, 0)}
        for path in self._folder.glob("*.ids"):
            if path.name not in names:
                path.unlink()

    def _write(self, high: Array, low: Array, expires: Array, now: float) -> list[_Listed]:
        alive = np.flatnonzero(expires > now)
        if not len(alive):
            return []
        order = alive[high[alive].argsort(kind="stable" if len(alive) > _LARGE // 8 else None)]
        high, name = high[order], f"{secrets.token_hex(8)}.ids"
        present = np.zeros(1 << _width(len(high)), bool)
        present[_bits(high, len(high))] = True
        self._folder.mkdir(0o700, exist_ok=True)
        path = self._folder / name
        path.touch(0o600)
        with path.open("wb") as file:
            for array in high, low[order], expires[order], np.packbits(present, None, "little"):
                file.write(array.data)
        flush(path, self._folder)
        return [_Listed(name, len(high), int(expires.max()))]

    def _file(self, listed: _Listed) -> _File:
        if listed.name in self._open:
            return self._open[listed.name]
        with (self._folder / listed.name).open("rb") as file:
            data, count = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), listed.ids
        low, expires = np.frombuffer(data, "<u4", 2 * count, 8 * count).reshape(2, count)
        present = np.frombuffer(data, np.uint8, offset=16 * count)
        return _File(np.frombuffer(data, "<u8", count), low, expires, present)


def _listing(transaction: Any, now: float) -> list[_Listed]:
    listing = (_Listed(*listed) for listed in orjson.loads(transaction.get(_LISTING) or b"[]"))
    return [listed for listed in listing if listed.expires > now]


def _crowded(listing: list[_Listed]) -> list[_Listed]:
    tiers = defaultdict(list)
    for listed in listing:
        if listed.ids < _LARGE:
            tiers[int(math.log(listed.ids, _MERGED))].append(listed)
    return next((tier for tier in tiers.values() if len(tier) >= _MERGED), [])


def _halves(ids: Array) -> tuple[Array, Array]:
    return ids.view("<u8")[::2], ids.view("<u4")[2::4]


def _width(count: int) -> int:
    """Gives 8 to 16 bits for each id."""
    return count.bit_length() + 3


def _bits(high: Array, count: int) -> Array:
    bits: Array = (high >> (64 - _width(count))).view(np.int64)
    return bits
