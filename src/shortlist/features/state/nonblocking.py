"""Lets an event loop use stores without ever waiting on a disk flush, a lock or a network."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

import numpy as np

from shortlist.errors import OverloadedError, ShortlistError, UnavailableError
from shortlist.features.events.batch import Events, joined
from shortlist.features.events.frames import MAX_EVENTS
from shortlist.features.state.feature_state import WRITE_EVENTS, RowLog, State
from shortlist.features.state.stores import Store
from shortlist.inputs.frame import Array

MAX_WAITING_EVENTS = 2 * MAX_EVENTS
UPKEEP_SECONDS = 600.0
_READERS = 8
_logger = logging.getLogger(__name__)


class StateReader:
    """Reads a remote store from threads, so that a slow one delays no other call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads = ThreadPoolExecutor(_READERS, "feature-reads")
        self._failure: str | None = None
        self._probe: asyncio.Future[list[bytes] | None] | None = None

    async def read(
        self, queues: Sequence[bytes], counters: Sequence[bytes], deadline: float
    ) -> list[bytes] | None:
        """None if the store is down or late. While it is down, one call at a time tries it.

        It needs no task, and for a local store it never waits.
        """
        if self._store.local:
            return self._read(queues, counters)
        if self._failure and self._probe is not None and not self._probe.done():
            return None
        loop = asyncio.get_running_loop()
        pending = loop.run_in_executor(self._threads, self._read, queues, counters)
        if self._failure:
            self._probe = pending
        await asyncio.wait([pending], timeout=deadline - monotonic())
        if pending.done():
            return pending.result()
        if pending is not self._probe:
            pending.cancel()
        return None

    @property
    def failure(self) -> str:
        return self._failure or "the feature store did not answer in time"

    def _read(self, queues: Sequence[bytes], counters: Sequence[bytes]) -> list[bytes] | None:
        try:
            records = self._store.read(queues, counters)
        except UnavailableError as error:
            if self._failure is None:
                _logger.warning("feature_store_down", extra={"fields": {"reason": str(error)}})
            self._failure = str(error)
            return None
        if self._failure is not None:
            self._failure = None
            _logger.warning("feature_store_back", extra={"fields": {}})
        return records

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


class EventWriter:
    """Batches that arrive while one is being written share the next commit."""

    def __init__(self, state: State, log: RowLog | None) -> None:
        self._record = partial(state.record, log=log)
        self._thread = ThreadPoolExecutor(1, "feature-writes")
        self._waiting: deque[tuple[Events, asyncio.Future[Array]]] = deque()
        self._count = 0
        self._task: asyncio.Task[None] | None = None

    def record(self, events: Events) -> "asyncio.Future[Array]":
        """As `State.record`."""
        if self._count + len(events) > MAX_WAITING_EVENTS:
            raise OverloadedError("too many events are waiting to be written; send these later")
        done: asyncio.Future[Array] = asyncio.get_running_loop().create_future()
        self._waiting.append((events, done))
        self._count += len(events)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return done

    async def _drain(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft()]
            size = len(group[0][0])
            while self._waiting and size + len(self._waiting[0][0]) <= WRITE_EVENTS:
                group.append(self._waiting.popleft())
                size += len(group[-1][0])
            await self._commit([events for events, _ in group], [done for _, done in group])
            self._count -= size

    async def _commit(self, batches: list[Events], waiters: list["asyncio.Future[Array]"]) -> None:
        loop = asyncio.get_running_loop()
        try:
            new = await loop.run_in_executor(self._thread, self._record, joined(batches))
        except Exception as error:
            for done in waiters:
                if not done.done():
                    done.set_exception(error)
            return
        ends = np.cumsum(list(map(len, batches)))
        for done, part in zip(waiters, np.split(new, ends[:-1]), strict=True):
            if not done.done():
                done.set_result(part)

    async def close(self) -> None:
        if self._task is not None:
            await self._task
        self._thread.shutdown()


class Upkeep:
    """Expires and archives in the background, in a tenth of one thread's time."""

    def __init__(self, state: State) -> None:
        self._state, self._stop = state, threading.Event()
        self._thread = threading.Thread(target=self._run, name="feature-upkeep", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        declarations = self._state.declarations
        interval = min(UPKEEP_SECONDS, declarations.cold_after, declarations.expire_after)
        if not self._state.hot.local:
            # A dead writer's work can be finished only while its ids are remembered.
            interval = min(interval, declarations.retry_window / 2)
        while not self._stop.wait(interval / 10):
            try:
                began = monotonic()
                for _ in self._state.upkeep(interval):
                    if self._stop.wait(9 * (monotonic() - began)):
                        return
                    began = monotonic()
            except ShortlistError as error:
                _logger.warning("feature_upkeep_failed", extra={"fields": {"reason": str(error)}})

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
