"""The default store: an LMDB database that all workers of one machine map into memory.

A write is one transaction, which checks the ids and adds a journal entry and the log rows. A read
gives each record followed by what the journal holds for it.
"""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import EVENT_ID
from shortlist.features.state.keys import COUNTERS, QUEUE, USER_COUNTERS, code_bytes
from shortlist.features.state.stores import Compact, format1, journal, records
from shortlist.features.state.stores.journal import STAMP, Follower, stamp
from shortlist.features.state.stores.seen_ids import SeenIds
from shortlist.features.state.stores.view import View
from shortlist.features.state.stores.writes import (
    FORMAT,
    LOG_LIFETIME,
    LogRows,
    Write,
    pack_rows,
)
from shortlist.inputs.frame import Array
from shortlist.stores.lmdb_folder import LmdbFolder

FOLD_BYTES, FOLD_ENTRIES = 3 << 20, 512
"""A longer journal would save more page writes, but a writer waits for its fold, and an idle
worker must read all of it before its next ranking."""
_STEP = 2000
_FORMAT_KEY, _LOG = b"!format", b"l"
_FOREVER = b"\xff" * STAMP


class EmbeddedStore:
    local = True

    def __init__(self, folder: Path, declarations: Declarations) -> None:
        self._lmdb, self._seen = LmdbFolder(folder), SeenIds(folder / "ids")
        self._view, self._reading = View(), threading.Lock()
        self._journal, self._changes = Follower(), Follower()
        self._recent_ids: dict[bytes, float] = {}
        try:
            self._check_format(declarations)
        except BaseException:
            self.close()
            raise

    def _check_format(self, declarations: Declarations) -> None:
        current = _FOREVER + b"%d" % FORMAT
        with self._lmdb.begin() as transaction:
            if transaction.get(_FORMAT_KEY) == current:
                return
        with self._writing() as transaction:
            found = (transaction.replace(_FORMAT_KEY, current) or current)[STAMP:]
            if found == b"1":
                format1.convert_lmdb(transaction, self._seen, declarations)
            elif found != current[STAMP:]:
                raise InputError(
                    f"{self._lmdb.folder}: expected feature state of format 1 or {FORMAT}, found "
                    f"{found[:20].decode(errors='replace')}; upgrade Shortlist, or ingest the "
                    "events into a new folder"
                )

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        try:
            with self._lmdb.begin(write=True) as transaction:
                yield transaction
        except OSError as error:
            raise self._lmdb.failure(error) from None

    def read(self, queues: Sequence[bytes], counters: Sequence[bytes] = ()) -> list[bytes]:
        with self._reading, self._lmdb.begin() as transaction:
            return self._view.read(transaction, queues, counters)

    def changed_keys(self) -> list[Array] | None:
        with self._lmdb.begin() as transaction:
            seen = self._changes.end
            folded, entries = self._changes.news(transaction)
        if folded and self._changes.first != seen + 1:
            return None
        return [part.keys for entry in entries for part in entry.write.appends]

    def append(self, write: Write, compact: Compact) -> Array:
        with self._writing() as transaction:
            now, extent = time.time(), journal.extent_of(transaction)
            new = ~self._seen_before(transaction, write.ids, now)
            if not new.any():
                return new
            full = extent.size >= FOLD_BYTES or extent.end - extent.first >= FOLD_ENTRIES
            if full or extent.expires <= now:
                self._fold(transaction, compact)
            journal.add_entry(transaction, write.only(new), now)
            if write.log:
                token = stamp(now + LOG_LIFETIME) + extent.end.to_bytes(8) + secrets.token_bytes(4)
                transaction.put(_log_prefix(write.log) + token, pack_rows(new, write.rows))
        return new

    def _seen_before(self, transaction: Any, ids: Array, now: float) -> Array:
        folded, entries = self._journal.news(transaction)
        if folded:
            self._recent_ids = {}
        for written, write in entries:
            self._recent_ids.update(zip(write.ids.tolist(), repeat(written + write.retry_window)))
        expiries = np.fromiter(map(self._recent_ids.get, ids.tolist(), repeat(0)), float, len(ids))
        seen: Array = (expiries > now) | self._seen.contains(transaction, ids, now)
        return seen

    def _fold(self, transaction: Any, compact: Compact = lambda _, found: found) -> None:
        """Moves the journal into the records and the files of ids. Once in a transaction."""
        first, end, _, _ = journal.extent_of(transaction)
        entries = journal.entries(transaction, first, end)
        records.extend(transaction, journal.pending(entries), compact)
        ids = [write.ids for _, write in entries]
        expires = np.repeat([at + write.retry_window for at, write in entries], list(map(len, ids)))
        self._seen.remove_unlisted(transaction)
        ids.append(np.empty(0, EVENT_ID))
        self._seen.add(transaction, np.concatenate(ids), expires, time.time())
        journal.clear(transaction)

    def replace(
        self, keys: Sequence[bytes], old: Sequence[bytes], new: Sequence[bytes], lifetime: float = 0
    ) -> list[bool]:
        done = []
        with self._writing() as transaction:
            self._fold(transaction)
            for key, start, replacement in zip(keys, old, new, strict=True):
                expires, cells = records.get(transaction, key, stamp(time.time()))
                expires = stamp(time.time() + lifetime) if lifetime else expires
                done.append(bool(expires) and cells.startswith(start))
                if done[-1]:
                    records.put(transaction, key, expires, replacement + cells[len(start) :])
        return done

    def erase(self, user: int) -> None:
        with self._writing() as transaction:
            self._fold(transaction)
            for kind in QUEUE, USER_COUNTERS:
                for key in list(records.keys_from(transaction, kind + code_bytes(user))):
                    records.put(transaction, key, b"", b"")

    def queues(self) -> Iterator[list[bytes]]:
        with self._writing() as transaction:
            self._fold(transaction)
        return self._scan(QUEUE)

    def _scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        start = prefix
        while True:
            # A snapshot that stayed open between steps would keep every freed page from reuse.
            with self._lmdb.begin() as transaction:
                keys = list(islice(records.keys_from(transaction, prefix, start), _STEP))
            if not keys:
                return
            yield keys
            start = keys[-1] + b"\0"

    def unlogged(self, log: str, size: int) -> list[LogRows]:
        found, prefix = [], _log_prefix(log)
        with self._lmdb.begin() as transaction:
            for key in records.keys_from(transaction, prefix):
                found.append(LogRows(key[len(prefix) :], transaction.get(key)))
                if (size := size - len(found[-1].data)) <= 0:
                    break
        return found

    def logged(self, log: str, tokens: Sequence[bytes]) -> None:
        with self._writing() as transaction:
            for token in tokens:
                transaction.delete(_log_prefix(log) + token)

    def sweep(self, compact: Compact) -> Iterator[None]:
        # What is appended after this fold cannot renew a record that had expired before it.
        now = stamp(time.time())
        with self._writing() as transaction:
            self._lmdb.environment.reader_check()
            self._fold(transaction, compact)
        for kind in COUNTERS, _LOG, QUEUE, USER_COUNTERS:
            for keys in self._scan(kind):
                with self._lmdb.begin() as transaction:
                    expired = _expired(transaction, keys, now)
                if expired:
                    with self._writing() as transaction:
                        for key in _expired(transaction, expired, now):
                            records.put(transaction, key, b"", b"")
                yield

    def close(self) -> None:
        self._lmdb.close()


def _log_prefix(log: str) -> bytes:
    return _LOG + log.encode() + b"\0"


def _expired(transaction: Any, keys: list[bytes], now: bytes) -> list[bytes]:
    """Log rows have their stamp in the key, at the start of the token."""
    if keys[0][:1] == _LOG:
        return [key for key in keys if key.partition(b"\0")[2] < now]
    return [key for key in keys if transaction.get(key, _FOREVER) < now]
