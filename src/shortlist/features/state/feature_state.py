"""Writes events into a store, and reads what is known now. Every method may block."""

import time
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from shortlist.errors import InputError
from shortlist.features.declarations import By, Counter, Declarations, Selection, read_declarations
from shortlist.features.events.batch import Events
from shortlist.features.state import buckets, sessions
from shortlist.features.state.keys import counter_keys, distinct
from shortlist.features.state.stores import Store, Transaction, open_store
from shortlist.features.state.totals import window_totals
from shortlist.features.values import Facts
from shortlist.inputs.frame import Array

DEFAULT_FOLDER = ".state"
TRANSACTION_EVENTS = 5_000
"""Other writers wait while a transaction lasts, so a large batch is applied in several."""
_SEEN, _DUTY = b"e", b"!duty"


class Lookup:
    """The keys that one request reads, all at once, and how their records become facts."""

    def __init__(
        self, selection: Selection, codes: Mapping[str, Array], at: float | None = None
    ) -> None:
        """A code without an axis holds for all candidates."""
        self._selection, self._at = selection, at
        self._groups = {by: counter_keys(by, codes) for by in selection.counters}
        heads = [sessions.head_keys(action, codes["user"]).item() for action in selection.depths]
        self.cold_keys = list(map(sessions.cold_key, heads))
        self.keys: list[bytes] = heads + list(map(sessions.tail_key, heads))
        for keys in self._groups.values():
            self.keys += keys.ravel().tolist()

    def facts(self, records: list[bytes] | None, cold: list[bytes] | None = None) -> Facts:
        """Without records, the facts are those of a user and items that were never seen."""
        records = records or [b""] * len(self.keys)
        now = time.time() if self._at is None else self._at
        depths, recent = self._selection.depths, {}
        for at, (action, depth) in enumerate(depths.items()):
            parts = records[at], records[len(depths) + at], cold[at] if cold else b""
            recent[action] = sessions.recent(parts, depth, self._at)
        rest = islice(records, 2 * len(depths), None)
        totals: dict[str, Array] = {}
        for by, keys in self._groups.items():
            counters = self._selection.counters[by]
            series = np.array([counter.series for counter in counters.values()], np.uint32)
            starts = np.array([buckets.window_start(now, c.window) for c in counters.values()])
            found = window_totals(list(islice(rest, keys.size)), series, starts, self._at)
            totals |= {name: found[at].reshape(keys.shape) for at, name in enumerate(counters)}
        return Facts(now, totals, recent)


class State:
    def __init__(self, declarations: Declarations, hot: Store, cold: Store | None = None) -> None:
        self.declarations, self.hot, self.cold = declarations, hot, cold

    def record(self, events: Events) -> Array:
        """True for each event that is new, and False for a retry."""
        if 0 < len(events) <= TRANSACTION_EVENTS:
            return self._apply(events)
        new = np.zeros(len(events), bool)
        for start in range(0, len(events), TRANSACTION_EVENTS):
            rows = np.arange(start, min(start + TRANSACTION_EVENTS, len(events)))
            new[rows] = self._apply(events.take(rows))
        return new

    def _apply(self, events: Events) -> Array:
        declarations, keys = self.declarations, list(map(_SEEN.__add__, events.ids))
        new = events.firsts()
        with self.hot.transaction() as transaction:
            new &= ~np.fromiter(map(bool, transaction.read(keys)), bool, len(keys))
            if not new.all():
                events = events.take(np.flatnonzero(new))
                keys = list(map(_SEEN.__add__, events.ids))
            transaction.write(keys, [b"1"] * len(keys), declarations.retry_window)
            now = time.time()
            for by, counters in declarations.everything.counters.items():
                self._count(transaction, by, counters, events, now)
            if declarations.everything.depths:
                sessions.push(transaction, declarations, events, now)
        return new

    def _count(
        self,
        transaction: Transaction,
        by: By,
        counters: Mapping[str, Counter],
        events: Events,
        now: float,
    ) -> None:
        series = {counter.series: counter for counter in counters.values()}
        parts = [events.counted(counter) for counter in series.values()]
        rows, amounts = map(np.concatenate, zip(*parts, strict=True))
        if not len(rows):
            return
        unique, owners = distinct(
            np.broadcast_to(counter_keys(by, events.codes), len(events))[rows]
        )
        keys = unique.tolist()
        marks = np.repeat(list(series), [len(part) for part, _ in parts])
        # A sender's fast clock must not age the buckets that readers still need.
        times = np.minimum(events.times[rows], now)
        records = buckets.add(transaction.read(keys), owners, marks, times, amounts)
        needed = max(counter.window for counter in counters.values()) * (1 + 1 / buckets.STEPS)
        transaction.write(keys, records, max(self.declarations.expire_after, needed))

    def upkeep(self, interval: float) -> Iterator[None]:
        """Expire and archive in short steps, unless some process began to within the interval."""
        if not self.hot.local and self.cold is None:
            return
        with self.hot.transaction() as transaction:
            if transaction.read([_DUTY])[0]:
                return
            transaction.write([_DUTY], [b"1"], interval)
        yield from self.hot.sweep()
        if self.cold is not None:
            yield from sessions.archive(self.hot, self.cold, self.declarations, time.time())
            yield from self.cold.sweep()

    def close(self) -> None:
        self.hot.close()
        if self.cold is not None:
            self.cold.close()


def open_state(repository: Path, place: str | None = None, cold: str | None = None) -> State:
    declarations = read_declarations(repository)
    place = place or str(
        (repository if repository.is_dir() else repository.parent) / DEFAULT_FOLDER
    )
    if cold and Path(cold).resolve() == Path(place).resolve():
        raise InputError("expected the cold state in another store than the state itself")
    return State(declarations, open_store(place), open_store(cold) if cold else None)
