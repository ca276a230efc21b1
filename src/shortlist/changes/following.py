"""Keeps a worker's loaded models up to date with the log, from a thread of its own.

The workers of a server share a word of memory, which a writer changes after each commit. A request
that finds it changed waits briefly for the thread, so a change shows on the very next call. Changes
that other servers took are found by polling.
"""

import logging
import mmap
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress

from shortlist.changes.checking import CheckedChange
from shortlist.changes.log import ChangeLog, Cursor, Head, ScopeExtent
from shortlist.errors import UnavailableError
from shortlist.monitoring import CounterMetric
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.model import Model
from shortlist.runtime.profiles.applying import apply_changes
from shortlist.runtime.profiles.change import Change

POLL_SECONDS, RETRY_SECONDS = 0.025, 0.25
WAIT_SECONDS, WAIT_ROWS = 0.25, 2000
"""Requests wait this long at most for changes to be applied, and not at all for more rows."""
TRUST_SECONDS = 1
"""How long the log may be unreadable before replies say so."""
CHANGES_UNAVAILABLE = "changes_unavailable"
"""The flag of a reply from a model that has not been able to read or apply the log."""

_FAILURES = CounterMetric(
    "change_log_failures", "Failed attempts to read or apply profile changes."
)
_STALE = CounterMetric("stale_profiles", "Profiles with a change that a version could not take.")
_logger = logging.getLogger(__name__)

OwnChanges = Mapping[float, CheckedChange]
"""Those that this worker has just written, by time."""
_Unseen = Mapping[StoredScope, tuple[list[Change], ScopeExtent]]
_Read = dict[tuple[StoredScope, Cursor], tuple[list[Change], ScopeExtent]]


class _Followed:
    """One model's place in the log. The model keeps it alive, and it does not keep the model."""

    def __init__(self, model: Model, follower: "ChangeFollower") -> None:
        self.tables, self._follower = model.tables, follower
        self.cursors = dict.fromkeys(model.tables, Cursor())
        self.flags: tuple[str, ...] = (CHANGES_UNAVAILABLE,)

    def await_changes(self) -> tuple[str, ...]:
        follower = self._follower
        if follower.signal[0] != follower.applied and not follower.wait():
            return (CHANGES_UNAVAILABLE,)
        return self.flags


class ChangeFollower:
    def __init__(self, log: ChangeLog, signal: mmap.mmap) -> None:
        """`signal` is eight bytes that the workers share."""
        self._log = log
        self.signal = memoryview(signal).cast("d")
        self.applied = self.signal[0]
        """What the signal was before the log was last read."""
        self._followed: weakref.WeakSet[_Followed] = weakref.WeakSet()
        self._lock, self._caught_up = threading.RLock(), threading.Condition()
        self._woken, self._stopped = threading.Event(), False
        self._thread: threading.Thread | None = None
        self._rounds = 0
        self._waiting_since: float | None = None
        self._ever_read = False
        self._encoding = 0
        """The rows that have been read and are being applied."""

    def follow(self, model: Model) -> None:
        """Apply the log to a model that is about to be served, and then all that is added to it.

        While the store is down, a starting server serves flagged replies, and one that is running
        keeps its present versions.
        """
        if not model.tables:
            return
        for table in model.tables.values():
            table.warm_up()
        followed = _Followed(model, self)
        try:
            # The long replay holds no lock, so the served models keep up meanwhile.
            _apply(followed, self._unseen(followed, self._log.head(), {}), {})
        except UnavailableError:
            if self._ever_read:
                raise
        with self._lock:
            self._followed.add(followed)
            model.await_changes = followed.await_changes
            if not followed.flags:
                with suppress(UnavailableError):
                    self.catch_up()
            if self._thread is None:
                _FAILURES.add(0)
                _STALE.add(0)
                self._thread = threading.Thread(target=self._run, name="changes", daemon=True)
                self._thread.start()

    def announce(self, own: OwnChanges) -> None:
        """Tell the other workers of changes that are stored, and apply them here."""
        with self._lock:
            self.signal[0] = max(own)
            self.catch_up(own)

    def catch_up(self, own: OwnChanges | None = None) -> None:
        with self._lock:
            signal, head = self.signal[0], self._log.head()
            # Everything is read first, so that a failure of the store leaves no model half done.
            read: _Read = {}
            models = [(followed, self._unseen(followed, head, read)) for followed in self._followed]
            with self._caught_up:
                self._encoding = sum(len(c) for changes, _ in read.values() for c in changes)
                self._caught_up.notify_all()
            for followed, unseen in models:
                try:
                    _apply(followed, unseen, own or {})
                except Exception:
                    if not followed.flags:
                        _logger.exception("changes_not_applied")
                    _FAILURES.add(1)
                    followed.flags = (CHANGES_UNAVAILABLE,)
            with self._caught_up:
                self._ever_read, self._encoding, self._rounds = True, 0, self._rounds + 1
                self.applied, self._waiting_since = signal, None
                self._caught_up.notify_all()

    def wait(self) -> bool:
        """False if the store does not give a change that was acknowledged.

        The limits are for all requests together, so only the first of many is held up.
        """
        with self._caught_up:
            wanted, rounds = self.signal[0], self._rounds
            # The round that is under way may have read the log before this change was in it.
            while self.applied != wanted and self._rounds < rounds + 2:
                self._waiting_since = self._waiting_since or time.monotonic()
                left = self._waiting_since + WAIT_SECONDS - time.monotonic()
                if left <= 0 or self._encoding > WAIT_ROWS:
                    return self._encoding > 0
                self._woken.set()
                self._caught_up.wait(left)
        return True

    def close(self) -> None:
        self._stopped = True
        self._woken.set()
        if self._thread is not None:
            self._thread.join()

    def _unseen(self, followed: _Followed, head: Head, read: _Read) -> _Unseen:
        """`read` keeps what was read, for the other models that are at the same place."""
        behind = [place for place in followed.cursors.items() if place[1] != head[place[0]].cursor]
        read.update({place: self._log.read(*place, head) for place in behind if place not in read})
        return {place[0]: read[place] for place in behind}

    def _run(self) -> None:
        failing, last_read = False, time.monotonic()
        while not self._stopped:
            self._woken.wait(RETRY_SECONDS if failing else POLL_SECONDS)
            self._woken.clear()
            try:
                self.catch_up()
                failing, last_read = False, time.monotonic()
            except Exception as error:
                _FAILURES.add(1)
                if not failing:
                    _logger.warning("changes_unreadable", extra={"fields": {"reason": str(error)}})
                failing = True
                if time.monotonic() > last_read + TRUST_SECONDS:
                    self._distrust()

    def _distrust(self) -> None:
        """Other servers may still be writing. That matters only where changes are in use."""
        with self._lock:
            for followed in self._followed:
                if any(cursor.number for cursor in followed.cursors.values()):
                    followed.flags = (CHANGES_UNAVAILABLE,)


def _apply(followed: _Followed, unseen: _Unseen, own: OwnChanges) -> None:
    for scope, (changes, extent) in unseen.items():
        table = followed.tables[scope]
        encoded = {at: each.encoded[table] for at, each in own.items() if table in each.encoded}
        stale = len(table.stale)
        refusals = apply_changes(changes, table, encoded)
        followed.cursors[scope] = extent.cursor
        if len(table.stale) > stale:
            _STALE.add(len(table.stale) - stale)
            _logger.warning("stale_profiles", extra={"fields": {"reason": str(refusals[0])}})
    followed.flags = ()
