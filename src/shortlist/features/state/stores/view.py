"""The embedded store as one process reads it: each record, then what the journal holds for it."""

import time
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from shortlist.features.state.stores import journal, records
from shortlist.features.state.stores.journal import STAMP, Follower, Pending, stamp


class View:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._journal = Follower()
        self._pending: dict[bytes, Pending] = {}

    def read(
        self, transaction: Any, queues: Sequence[bytes], counters: Sequence[bytes]
    ) -> list[bytes]:
        now = stamp(time.time())
        self._catch_up(transaction)
        # The counters of a request are many, so this does without a call for each.
        values, added = (
            map(transaction.get, counters, repeat(b"")),
            map(self._pending.get, counters),
        )
        return [self._record(transaction, key, now) for key in queues] + [
            (value[STAMP:] if value >= now else b"")
            if more is None
            else ((value[STAMP:] if value >= more[0] else b"") + more[2] if more[1] >= now else b"")
            for value, more in zip(values, added, strict=True)
        ]

    def _record(self, transaction: Any, key: bytes, now: bytes) -> bytes:
        since, expires, cells = self._pending.get(key) or (now, now, b"")
        return records.get(transaction, key, since)[1] + cells if expires >= now else b""

    def _catch_up(self, transaction: Any) -> None:
        folded, entries = self._journal.news(transaction)
        if folded:
            self._pending = dict(journal.pending(entries))
        elif entries:
            pending = self._pending
            for key, more in journal.pending(entries):
                before = pending.get(key)
                pending[key] = (before[0], more[1], before[2] + more[2]) if before else more
