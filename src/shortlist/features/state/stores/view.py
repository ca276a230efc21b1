"""The embedded store as one process reads it: each record, then what the journal holds for it.

The journal names every key that changes, so records that were read before can be kept at hand.
"""

import time
from typing import Any

from shortlist.features.state.keys import QUEUE
from shortlist.features.state.stores import journal, records
from shortlist.features.state.stores.journal import STAMP, Follower, Pending, stamp

CACHE_BYTES = 32 << 20
_BYTES_PER_KEY = 150
_NEVER = b"\xff" * STAMP


class View:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._journal = Follower()
        self._pending: dict[bytes, Pending] = {}
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._cache: dict[bytes, bytes] = {}
        self._cached_bytes, self._first_expiry = 0, _NEVER

    def read(self, transaction: Any, keys: list[bytes]) -> list[bytes]:
        now = stamp(time.time())
        self._catch_up(transaction)
        if now > self._first_expiry or self._cached_bytes > CACHE_BYTES:
            self._clear_cache()
        try:
            return list(map(self._cache.__getitem__, keys))
        except KeyError:
            self._load(transaction, [key for key in keys if key not in self._cache], now)
            return list(map(self._cache.__getitem__, keys))

    def _catch_up(self, transaction: Any) -> None:
        folded, entries = self._journal.news(transaction)
        if folded:
            self._pending = dict(journal.pending(entries))
            self._clear_cache()
        elif entries:
            pending, forget = self._pending, self._cache.pop
            for key, more in journal.pending(entries):
                before = pending.get(key)
                pending[key] = (before[0], more[1], before[2] + more[2]) if before else more
                forget(key, None)

    def _load(self, transaction: Any, keys: list[bytes], now: bytes) -> None:
        """As `records.get` for each key, without the cost of a call."""
        found, expiries = [], [self._first_expiry]
        values = zip(keys, map(transaction.get, keys), map(self._pending.get, keys), strict=True)
        for key, value, more in values:
            cells = b""
            if value and value >= (more[0] if more else now):
                cells = value[STAMP:]
                if key[0] == QUEUE[0]:
                    cells = transaction.get(records.older_key(key), b"") + cells
                if not more:
                    expiries.append(value)
            if more:
                cells = cells + more[2] if more[1] >= now else b""
                expiries.append(more[1] if cells else _NEVER)
            found.append(cells)
        self._cache.update(zip(keys, found, strict=True))
        self._cached_bytes += sum(map(len, found)) + _BYTES_PER_KEY * len(keys)
        self._first_expiry = min(expiries)[:STAMP]
