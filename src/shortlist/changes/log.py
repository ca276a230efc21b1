"""The changes to users and to items, each in the order in which servers took them.

The record `head` says which other records there are. Those of a scope are its merged segments,
which hold what is left of the older changes, and then its numbered entries. Times rise strictly
from entry to entry, so a time also tells whether a reader has seen a change.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from shortlist.changes.entries import ChangeEntry, read_entry
from shortlist.changes.stores import HEAD, Writes, open_records
from shortlist.errors import TooLargeError, UnavailableError
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.change import Change

FORMAT = 1
MOST_BYTES = 1 << 30
"""Of one scope's records, past which upserts are refused. Removals may take as much again."""
MERGE_BYTES = 16 << 20
"""The log is merged once it has grown by this much, and has doubled."""
_ENTRY_BYTES = 8 << 10
"""What an entry counts for at least, since many small ones are slow to replay."""
_READ_BYTES = 8 << 20
_TICK = 1e-6


class Cursor(NamedTuple):
    """The last entry that a reader has seen."""

    number: int = 0
    time: float = 0


@dataclass(frozen=True)
class ScopeExtent:
    """What the head says of one scope."""

    merges: int = 0
    segments: int = 0
    merged: int = 0
    """The number of the last entry that is in the segments."""
    last: int = 0
    time: float = 0
    merged_bytes: int = 0
    later_bytes: int = 0

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.last, self.time)

    @property
    def needs_merging(self) -> bool:
        growth = self.later_bytes + _ENTRY_BYTES * (self.last - self.merged)
        return growth > max(MERGE_BYTES, self.merged_bytes)


Head = dict[StoredScope, ScopeExtent]


class ChangeLog:
    """Safe to use from several threads and processes."""

    def __init__(self, place: str) -> None:
        self._store = open_records(place)
        self._seen = b"", _read_head(b"")

    def head(self) -> Head:
        return self._parsed(self._store.read([HEAD])[0])

    def append(self, changes: Sequence[Change], after: float = 0) -> tuple[list[float], Head]:
        """Store all or none, later than the time `after`. Returns their times."""
        entries, times, head = list(map(ChangeEntry, changes)), list[float](), Head()

        def decide(text: bytes) -> Writes:
            head.update(self._parsed(text))
            times.clear()
            writes = {}
            for change, entry in zip(changes, entries, strict=True):
                old = head[change.scope]
                _require_room(change, old)
                times.append(max(time.time(), old.time + _TICK, after + _TICK))
                data = writes[_entry(change.scope, old.last + 1)] = entry.at(np.array(times[-1:]))
                size = old.later_bytes + len(data)
                head[change.scope] = replace(
                    old, last=old.last + 1, time=times[-1], later_bytes=size
                )
            return {**writes, HEAD: _write_head(head)}

        self._store.write(decide)
        return times, head

    def read(
        self, scope: StoredScope, since: Cursor, head: Head
    ) -> tuple[list[Change], ScopeExtent]:
        """The changes after `since`, in order for each id, up to the extent that is returned."""
        while True:
            extent = head[scope]
            # A log that is behind its reader was emptied, or lost its end in a failover.
            start = since.number if since.number < extent.last else 0
            records = [] if since == extent.cursor else self._records(scope, start, extent)
            if records is not None:
                changes = (read_entry(scope, record) for record in records)
                newer = (change.where(change.times > since.time) for change in changes)
                return list(filter(len, newer)), extent
            head = self.head()

    def replace(self, scope: StoredScope, read: ScopeExtent, segments: Sequence[Change]) -> bool:
        """Put these in the place of all that was `read`. False if another merge came first."""
        new = {_segment(scope, at): ChangeEntry(c).at(c.times) for at, c in enumerate(segments)}
        done = False

        def decide(text: bytes) -> Writes:
            nonlocal done
            head = dict(self._parsed(text))
            now = head[scope]
            if not (done := now.merges == read.merges and now.last >= read.last):
                return {}
            head[scope] = replace(
                now,
                merges=now.merges + 1,
                segments=len(new),
                merged=read.last,
                merged_bytes=sum(map(len, new.values())),
                later_bytes=now.later_bytes - read.later_bytes,
            )
            return {**dict.fromkeys(_names(scope, 0, read), b""), **new, HEAD: _write_head(head)}

        self._store.write(decide)
        return done

    def close(self) -> None:
        self._store.close()

    def _records(self, scope: StoredScope, start: int, extent: ScopeExtent) -> list[bytes] | None:
        """None if the log was merged meanwhile."""
        names, records = _names(scope, start, extent), list[bytes]()
        size = extent.later_bytes // max(extent.last - extent.merged, 1)
        segments = extent.segments if start < extent.merged else 0
        while len(records) < len(names):
            count = 1 if len(records) < segments else min(1 + _READ_BYTES // (size + 1), 1000)
            head, *found = self._store.read([HEAD, *names[len(records) : len(records) + count]])
            if self._parsed(head)[scope].merges != extent.merges:
                return None
            if not all(found):
                raise UnavailableError("the state store has lost part of the log of changes")
            records += found
        return records

    def _parsed(self, text: bytes) -> Head:
        seen = self._seen
        if seen[0] != text:
            seen = self._seen = text, _read_head(text)
        return seen[1]


def _require_room(change: Change, extent: ScopeExtent) -> None:
    most = MOST_BYTES if change.action == "upsert" else 2 * MOST_BYTES
    if extent.merged_bytes + extent.later_bytes > most:
        raise TooLargeError(
            f"the changes to {change.scope}s take over {MOST_BYTES >> 20:,} MiB; fold them into "
            "the bundles with `shortlist update --state`, and drop them with its --trim"
        )


def _names(scope: StoredScope, start: int, extent: ScopeExtent) -> list[bytes]:
    segments = range(extent.segments if start < extent.merged else 0)
    entries = range(max(start, extent.merged) + 1, extent.last + 1)
    return [_segment(scope, at) for at in segments] + [_entry(scope, at) for at in entries]


def _entry(scope: StoredScope, number: int) -> bytes:
    return b"%b:%016x" % (scope.encode(), number)


def _segment(scope: StoredScope, number: int) -> bytes:
    return b"%b-merged:%d" % (scope.encode(), number)


def _read_head(text: bytes) -> Head:
    body: dict[str, Any] = json.loads(text) if text else {"format": FORMAT}
    if body["format"] != FORMAT:
        raise UnavailableError(
            f"expected a log of changes of format {FORMAT}, found {body['format']}; "
            "upgrade Shortlist"
        )
    return {scope: ScopeExtent(**body.get(scope, {})) for scope in get_args(StoredScope)}


def _write_head(head: Head) -> bytes:
    return json.dumps({"format": FORMAT, **{s: vars(e) for s, e in head.items()}}).encode()
