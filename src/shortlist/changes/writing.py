"""Takes a worker's calls to change profiles: checks them, stores them, and applies them."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue

from shortlist.changes.checking import CheckedChange, Tables, check_removal, check_upsert
from shortlist.changes.following import ChangeFollower
from shortlist.changes.log import ChangeLog
from shortlist.changes.merging import merge_log
from shortlist.changes.messages import ChangeCall
from shortlist.errors import InputError, UnavailableError
from shortlist.monitoring import CounterMetric
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.model import Model

_CHANGED = CounterMetric("profile_changes", "Profiles that calls changed.", "table", "action")
_TOGETHER = 16
"""The most calls in one commit."""
_logger = logging.getLogger(__name__)

Models = Callable[[], Mapping[str, Model]]
"""Gives the loaded models, by a label such as "feed version 2"."""
_Job = tuple[Callable[[], ChangeCall], Models, Future[int]]


class ChangeWriter:
    """The calls that arrive during one commit share the next, and so its wait for the disk."""

    def __init__(self, log: ChangeLog, follower: ChangeFollower) -> None:
        self._log, self._follower = log, follower
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._writer = ThreadPoolExecutor(1, "change-writer")
        self._merger = ThreadPoolExecutor(1, "change-merger")
        self._merging = threading.Lock()

    def submit(self, read: Callable[[], ChangeCall], models: Models) -> Future[int]:
        """The number of ids changed, once they are stored. `read` decodes the call."""
        future: Future[int] = Future()
        self._jobs.put((read, models, future))
        self._writer.submit(self._write_waiting)
        return future

    def erase_forgotten(self) -> Future[None]:
        """Takes the earlier changes of forgotten users out of the log."""
        return self._merger.submit(merge_log, self._log, "user")

    def close(self) -> None:
        self._writer.shutdown()
        self._merger.shutdown()

    def _write_waiting(self) -> None:
        taken: dict[Future[int], list[CheckedChange]] = {}
        after = 0.0
        with suppress(Empty):
            for _ in range(_TOGETHER):
                read, models, future = self._jobs.get_nowait()
                try:
                    if future.set_running_or_notify_cancel():
                        loaded = models()
                        taken[future] = self._checked(read(), loaded)
                        after = max(after, _latest_time(loaded))
                except Exception as error:
                    future.set_exception(error)
        self._store(taken, after)

    def _checked(self, call: ChangeCall, models: Mapping[str, Model]) -> list[CheckedChange]:
        if self._follower.signal[0] != self._follower.applied:
            self._follower.catch_up()
        try:
            return _check(call, models)
        except InputError:
            # Another server may have added the id a moment ago.
            self._follower.catch_up()
            return _check(call, models)

    def _store(self, taken: Mapping[Future[int], list[CheckedChange]], after: float) -> None:
        """`after` makes a change apply to the loaded bundles, even if clocks disagree."""
        checked = [change for changes in taken.values() for change in changes]
        try:
            if checked:
                times, head = self._log.append([each.change for each in checked], after)
                with suppress(UnavailableError):  # They are stored, and polling will find them.
                    self._follower.announce(dict(zip(times, checked, strict=True)))
                due = [scope for scope, extent in head.items() if extent.needs_merging]
                if due and self._merging.acquire(blocking=False):
                    self._merger.submit(self._merge, due[0])
        except Exception as error:
            for future, changes in taken.items():
                # A log that is full for one call still takes another's removal.
                if isinstance(error, InputError) and len(taken) > 1:
                    self._store({future: changes}, after)
                else:
                    future.set_exception(error)
            return
        for each in checked:
            _CHANGED.add(len(each.change), f"{each.change.scope}s", each.change.action)
        for future, changes in taken.items():
            future.set_result(sum(len(each.change) for each in changes))

    def _merge(self, scope: StoredScope) -> None:
        try:
            merge_log(self._log, scope, only_if_due=True)
        except Exception as error:
            _logger.warning("changes_not_merged", extra={"fields": {"reason": str(error)}})
        finally:
            self._merging.release()


def _check(call: ChangeCall, models: Mapping[str, Model]) -> list[CheckedChange]:
    checked = []
    for scope, given in call.parts.items():
        tables: Tables = {n: m.tables[scope] for n, m in models.items() if scope in m.tables}
        try:
            if call.action == "upsert":
                checked += [check_upsert(scope, given, tables)] if given.rows else []
            elif len(given):
                checked.append(check_removal(scope, call.action, given, tables))
        except InputError as error:
            if len(call.parts) == 1:
                raise
            raise type(error)(f"{error.reason}; in {scope}s", error.row, error.column) from None
    return checked


def _latest_time(models: Mapping[str, Model]) -> float:
    return max((table.latest for m in models.values() for table in m.tables.values()), default=0)
