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
from shortlist.changes.log import ChangeLog, Cursor, Head
from shortlist.errors import UnavailableError
from shortlist.monitoring import CounterMetric
from shortlist.runtime.model import Model
from shortlist.runtime.profiles.applying import apply_changes
from shortlist.runtime.profiles.change import Change

POLL_SECONDS, RETRY_SECONDS = 0.025, 0.25
WAIT_SECONDS = 0.05
"""The longest that requests wait for a change to be applied, before they go on without it."""
CHANGES_UNAVAILABLE = "changes_unavailable"
"""The flag of a reply from a model that has not been able to read or apply the log."""

_FAILURES = CounterMetric(
    "change_log_failures", "Failed attempts to read or apply profile changes."
)
_STALE = CounterMetric("stale_profiles", "Profiles with a change that a version could not take.")
_logger = logging.getLogger(__name__)

OwnChanges = Mapping[float, CheckedChange]
"""Those that this worker has just written, by time."""


class _Followed:
    """One model's place in the log. The model keeps it alive, and it does not keep the model."""

    def __init__(self, model: Model, follower: "Follower") -> None:
        self.tables, self._follower = model.tables, follower
        self.cursors = dict.fromkeys(model.tables, Cursor())
        self.flags: tuple[str, ...] = (CHANGES_UNAVAILABLE,)

    def await_changes(self) -> tuple[str, ...]:
        follower = self._follower
        if follower.signal[0] != follower.applied:
            follower.wait()
        return self.flags


class Follower:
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
        self._waiting_since: float | None = None
        self._ever_read = False

    def follow(self, model: Model) -> None:
        """Apply the log to a model that is about to be served, and then all that is added to it.

        While the store is down, a starting server serves flagged replies, and one that is running
        keeps its present versions.
        """
        if not model.tables:
            return
        followed = _Followed(model, self)
        try:
            # The long replay holds no lock, so the served models keep up meanwhile.
            self._advance(followed, self._log.head(), {}, {})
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
            read: dict[object, tuple[list[Change], Cursor]] = {}
            for followed in list(self._followed):
                try:
                    self._advance(followed, head, read, own or {})
                except UnavailableError:
                    raise
                except Exception:
                    if not followed.flags:
                        _logger.exception("changes_not_applied")
                    _FAILURES.add(1)
                    followed.flags = (CHANGES_UNAVAILABLE,)
            self._ever_read = True
            with self._caught_up:
                self.applied, self._waiting_since = signal, None
                self._caught_up.notify_all()

    def wait(self) -> None:
        """All requests together wait at most WAIT_SECONDS for one round of the thread."""
        with self._caught_up:
            wanted = self.signal[0]
            # The round that is under way may have read the log before this change was in it.
            for _ in range(2):
                if self.applied == wanted:
                    return
                self._waiting_since = self._waiting_since or time.monotonic()
                self._woken.set()
                if not self._caught_up.wait(self._waiting_since + WAIT_SECONDS - time.monotonic()):
                    return

    def close(self) -> None:
        self._stopped = True
        self._woken.set()
        if self._thread is not None:
            self._thread.join()

    def _advance(
        self,
        followed: _Followed,
        head: Head,
        read: dict[object, tuple[list[Change], Cursor]],
        own: OwnChanges,
    ) -> None:
        """`read` keeps what was read for the models that are at the same place."""
        for scope, table in followed.tables.items():
            cursor = followed.cursors[scope]
            if cursor == head[scope].cursor:
                continue
            if (scope, cursor) not in read:
                changes, extent = self._log.read(scope, cursor, head)
                read[scope, cursor] = changes, extent.cursor
            changes, cursor = read[scope, cursor]
            encoded = {at: c.encoded[table] for at, c in own.items() if table in c.encoded}
            stale = len(table.stale)
            refusals = apply_changes(changes, table, encoded)
            followed.cursors[scope] = cursor
            if len(table.stale) > stale:
                _STALE.add(len(table.stale) - stale)
                _logger.warning("stale_profiles", extra={"fields": {"reason": str(refusals[0])}})
        followed.flags = ()

    def _run(self) -> None:
        failing = False
        while not self._stopped:
            self._woken.wait(RETRY_SECONDS if failing else POLL_SECONDS)
            self._woken.clear()
            try:
                self.catch_up()
                failing = False
            except Exception as error:
                _FAILURES.add(1)
                if not failing:
                    _logger.warning("changes_unreadable", extra={"fields": {"reason": str(error)}})
                failing = True
