"""The embedded store's records in LMDB, apart from what the journal has yet to add to them.

A value starts with the stamp of its expiry. A queue's older cells lie under a second key, so that a
new entry does not rewrite a thousand others, and they live as long as the first.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from shortlist.features.state.keys import QUEUE
from shortlist.features.state.stores import Compact
from shortlist.features.state.stores.journal import STAMP, Pending
from shortlist.features.state.stores.writes import COMPACTION_STEP

OLDER = b"r"
_NEWER_BYTES = 700


def older_key(queue: bytes) -> bytes:
    return OLDER + queue[1:]


def get(transaction: Any, key: bytes, alive_at: bytes) -> tuple[bytes, bytes]:
    """The stamp and the cells of a record, both empty if it had expired at that stamp."""
    value = transaction.get(key)
    if not value or value < alive_at:
        return b"", b""
    older = transaction.get(older_key(key), b"") if key[:1] == QUEUE else b""
    return value[:STAMP], older + value[STAMP:]


def put(transaction: Any, key: bytes, expires: bytes, cells: bytes) -> None:
    """A record without cells is removed."""
    if key[:1] == QUEUE:
        if len(cells) > _NEWER_BYTES:
            transaction.put(older_key(key), cells)
            transaction.put(key, expires)
            return
        transaction.delete(older_key(key))
    if cells:
        transaction.put(key, expires + cells)
    else:
        transaction.delete(key)


def extend(transaction: Any, pending: Iterable[tuple[bytes, Pending]], compact: Compact) -> None:
    """Adds the cells to each record, and compacts those that have grown enough."""
    plain, grown, find = [], [], transaction.get
    for key, (since, expires, cells) in pending:
        value = find(key)
        if value and value < since:
            put(transaction, key, b"", b"")
            value = None
        added, cells = len(cells), value[STAMP:] + cells if value else cells
        if key[:1] == QUEUE:
            if len(cells) > _NEWER_BYTES:
                grown.append((key, expires, find(older_key(key), b"") + cells))
                continue
        elif len(cells) % COMPACTION_STEP < added:
            grown.append((key, expires, cells))
            continue
        plain.append((key, expires + cells))
    transaction.cursor().putmulti(plain)
    if grown:
        keys, stamps, records = map(list, zip(*grown, strict=True))
        for record in zip(keys, stamps, compact(keys, records), strict=True):
            put(transaction, *record)


def keys_from(transaction: Any, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
    """The keys with this prefix, in order, from `start` on."""
    cursor = transaction.cursor()
    following = cursor.iternext(values=False) if cursor.set_range(max(prefix, start)) else ()
    return takewhile(lambda key: key.startswith(prefix), following)
