"""Session queues in a store.

A queue has up to three records. New entries are appended to a short *head*, so that an event does
not rewrite a thousand older ones. A full head spills into the sorted *tail*. With a cold store,
entries older than `cold_after` move from both into a record there.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import Events
from shortlist.features.state import queues
from shortlist.features.state.keys import make_keys, tag
from shortlist.features.state.queues import ENTRY, Queue
from shortlist.features.state.stores import Store, Transaction
from shortlist.features.values import Recent
from shortlist.inputs.frame import Array

HEAD_ENTRIES = 24
_HEAD, _TAIL, _COLD = b"h", b"t", b"o"


def head_keys(action: str, users: Array) -> Array:
    return make_keys(_HEAD + tag(action), [users])


def tail_key(head: bytes) -> bytes:
    return _TAIL + head[1:]


def cold_key(head: bytes) -> bytes:
    return _COLD + head[1:]


def push(transaction: Transaction, declarations: Declarations, events: Events, now: float) -> None:
    entries, idle = queues.entries_of(events), declarations.expire_after
    for action, depth in declarations.everything.depths.items():
        rows = np.flatnonzero(events.of(action))
        if not len(rows):
            continue
        rows = rows[events.codes["user"][rows].argsort(kind="stable")]
        users, starts = np.unique(events.codes["user"][rows], return_index=True)
        keys, mine = head_keys(action, users).tolist(), entries.take(rows)
        data, size, texts = mine.tobytes(), ENTRY.itemsize, events.texts
        heads, full = transaction.read(keys), []
        for at, (start, end) in enumerate(pairwise([*starts.tolist(), len(rows)])):
            text = queues.pack_texts(mine["item"][start:end], texts) if texts else b""
            heads[at], count, spilled = queues.append(
                heads[at], data[start * size : end * size], text
            )
            # A tail lives twice as long as a head, and is renewed before a head could outlive it.
            if count > HEAD_ENTRIES or 0 < spilled < now - idle:
                full.append(at)
        if full:
            tail_keys = [tail_key(keys[at]) for at in full]
            tails = transaction.read(tail_keys)
            for place, at in enumerate(full):
                tails[place] = _merge(heads[at], tails[place]).take(slice(-depth, None)).pack()
                heads[at] = queues.spilled_head(now)
            transaction.write(tail_keys, tails, 2 * idle)
        transaction.write(keys, heads, idle)


def _merge(head: bytes, tail: bytes, cold: bytes = b"") -> Queue:
    """A tail counts only while its head knows of it: one whose head expired is gone too."""
    queue = queues.merge([cold, tail if queues.header(head)[1] else b"", head])
    return queue.unique() if cold else queue


def recent(records: Sequence[bytes], depth: int, until: float | None) -> Recent:
    """From a queue's head, tail and cold record."""
    queue = _merge(*records)
    end = None if until is None else queue.entries["time"].searchsorted(until, "right")
    latest = queue.entries[:end][-depth:]
    entries = np.zeros(depth, ENTRY)
    # As plain bytes, because numpy copies records field by field.
    entries.view(f"V{ENTRY.itemsize}")[: len(latest)] = latest.view(f"V{ENTRY.itemsize}")[::-1]
    return Recent(entries, np.arange(depth) < len(latest), queue.texts)


def archive(hot: Store, cold: Store, declarations: Declarations, now: float) -> Iterator[None]:
    """Move old entries to the cold store, in short steps."""
    before = now - declarations.cold_after
    for action, depth in declarations.everything.depths.items():
        for keys in hot.scan(_HEAD + tag(action)):
            for start in range(0, len(keys), 100):
                some = list(dict.fromkeys(keys[start : start + 100]))
                if due := list(_due(hot, some, before)):
                    with hot.transaction() as transaction:
                        _move(
                            transaction,
                            cold,
                            _due(transaction, due, before),
                            depth,
                            declarations,
                            now,
                        )
                yield


def _due(source: Store | Transaction, keys: list[bytes], before: float) -> dict[bytes, Queue]:
    records = source.read([*keys, *map(tail_key, keys)])
    found = map(_merge, records[: len(keys)], records[len(keys) :])
    pairs = zip(keys, found, strict=True)
    return {key: queue for key, queue in pairs if (queue.entries["time"][:1] < before).any()}


def _move(
    hot: Transaction,
    cold: Store,
    due: dict[bytes, Queue],
    depth: int,
    declarations: Declarations,
    now: float,
) -> None:
    """The cold store commits first, and readers ask it last, so no entry is ever in neither."""
    before, idle = now - declarations.cold_after, declarations.expire_after
    heads, tails, archives = [], [], []
    with cold.transaction() as transaction:
        keys = list(map(cold_key, due))
        for queue, stored in zip(due.values(), transaction.read(keys), strict=True):
            old = queue.entries["time"] < before
            merged = queues.merge([stored, queue.take(old).pack()]).unique()
            archives.append(merged.take(slice(-depth, None)).pack())
            heads.append(b"" if old.all() else queues.spilled_head(now))
            tails.append(b"" if old.all() else queue.take(~old).pack())
        transaction.write(keys, archives, idle)
    hot.write(list(due), heads, idle)
    hot.write(list(map(tail_key, due)), tails, 2 * idle)
