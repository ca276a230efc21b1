"""Live features for one event loop: record events, fill requests, and answer queries."""

import asyncio
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from shortlist.errors import InputError, UnavailableError, preview
from shortlist.features.declarations import Declarations, Selection, Session
from shortlist.features.events.batch import Events
from shortlist.features.events.checking import read_events
from shortlist.features.events.frames import check_size, loose_column
from shortlist.features.item_attributes import as_catalog, attribute_codes, completed
from shortlist.features.serving.filling import Filler
from shortlist.features.serving.messages import Query, Receipt, receipt_for
from shortlist.features.state.feature_state import State
from shortlist.features.state.keys import ABSENT, as_codes, code_of
from shortlist.features.state.lookup import Lookup, LookupPlan
from shortlist.features.state.nonblocking import EventWriter, StateReader, Upkeep
from shortlist.features.state.totals_cache import TotalsCache
from shortlist.features.values import Facts, ItemAttributes, feature_values
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.request import Request
from shortlist.monitoring import CounterMetric
from shortlist.results import Scorer
from shortlist.schema import Id

if TYPE_CHECKING:
    from shortlist.features.logs.event_log import EventLog

PATIENCE_SECONDS = 0.5
"""How long a ranking waits for a store, if half the time to its deadline is not less."""
QUERY_SECONDS = 5.0
UNAVAILABLE, COLD_UNAVAILABLE, NO_USER = (
    "features_unavailable",
    "cold_features_unavailable",
    "no_user",
)
_EVENTS = CounterMetric("events", "Valid events that were sent, by what became of them.", "outcome")
_KEY_MISSING = CounterMetric(
    "events_key_missing", "Recorded events that lacked a field that a counter is by.", "field"
)


class LiveFeatures:
    def __init__(self, state: State, log: "EventLog | None" = None) -> None:
        """Takes over the closing of both."""
        self.declarations = state.declarations
        self._state, self._log = state, log
        self._writer, self._upkeep = EventWriter(state, log), Upkeep(state)
        self._hot = StateReader(state.hot)
        self._cold = StateReader(state.cold) if state.cold else None
        self._cache = TotalsCache(self.declarations.everything, state.hot)
        self._fillers: dict[int, Filler] = {}
        for outcome in "recorded", "duplicate", "failed":
            _EVENTS.add(0, outcome)
        for name in self.declarations.everything.fields - {"user", "item"}:
            _KEY_MISSING.add(0, name)

    def filler(self, scorer: Scorer) -> Filler:
        """Raises ModelError if the scorer's inputs and the declared features do not fit."""
        # By identity, because hashing a schema takes longer than filling a request.
        key = id(scorer.schema)
        if key not in self._fillers:
            self._fillers[key] = Filler(self.declarations, scorer.schema, as_catalog(scorer))
            weakref.finalize(scorer.schema, self._fillers.pop, key, None)
        return self._fillers[key]

    async def fill(self, request: Request, scorer: Scorer) -> tuple[Request, tuple[str, ...]]:
        """The request with its live inputs, and flags that say if some of them are defaults."""
        gaps = self.filler(scorer).gaps(request)
        if gaps is None:
            return request, ()
        began, now, catalog = monotonic(), time.time(), as_catalog(scorer)
        patience = PATIENCE_SECONDS
        if request.deadline is not None:
            patience = min(patience, (request.deadline - began) / 2)
        codes = gaps.codes(request, catalog)
        try:
            known = self._cache.totals(gaps.plan.selection, codes, now)
        except UnavailableError:
            known = {}
        facts, flags = await self._facts(Lookup(gaps.plan, codes, known), began + patience, now)
        if request.user is None and "user" in codes and (codes["user"] == ABSENT).all():
            flags += (NO_USER,)
        misfits: set[str] = set()
        request = gaps.filled(request, facts, catalog, misfits)
        return request, flags + tuple(sorted(misfits)) if misfits else flags

    async def read(self, query: Query, scorer: Scorer | None = None) -> dict[str, Array]:
        """Each feature whose keys and attributes the query, with the scorer's bundle, has."""
        catalog = as_catalog(scorer)
        codes = _query_codes(query, self.declarations.everything, catalog)
        selection = _answerable(self.declarations, frozenset(codes), catalog.attribute_names)
        lookup, deadline = Lookup(LookupPlan(selection), codes), monotonic() + QUERY_SECONDS
        now = time.time() if query.at is None else query.at
        facts, flags = await self._facts(lookup, deadline, now, query.at is not None)
        if flags:
            failed = self._cold if self._cold and COLD_UNAVAILABLE in flags else self._hot
            raise UnavailableError(failed.failure)
        values = feature_values(selection, facts, catalog)
        return {name: np.asarray(value) for name, value in values.items()}

    async def _facts(
        self, lookup: Lookup, deadline: float, now: float, past: bool = False
    ) -> tuple[Facts, tuple[str, ...]]:
        records, cold = await self._hot.read(lookup.queues, lookup.counters, deadline), None
        flags: tuple[str, ...] = (UNAVAILABLE,) if records is None else ()
        if self._cold is not None and lookup.queues and not flags:
            cold = await self._cold.read(lookup.queues, (), deadline)
            flags = (COLD_UNAVAILABLE,) if cold is None else ()
        return lookup.facts(records, cold, now, past), flags

    async def record(
        self, decode: Callable[[], Frame], large: bool, items: Sequence[ItemAttributes] = ()
    ) -> Receipt:
        """Returns once the events are stored. `items` give the fields that events lack."""

        def check() -> Events:
            frame = decode()
            check_size(frame.rows, frame.width)
            frame = completed(frame, self.declarations.everything.fields, items)
            events = read_events(frame, self.declarations)
            return replace(events, log_rows=self._log.rows(frame, events)) if self._log else events

        events = await asyncio.to_thread(check) if large else check()
        try:
            new = await self._writer.record(events)
        except Exception:
            _EVENTS.add(len(events), "failed")
            raise
        lacking = events.lacking(self.declarations)
        receipt = receipt_for(new, lacking)
        _EVENTS.add(receipt.recorded, "recorded")
        _EVENTS.add(receipt.duplicates, "duplicate")
        for name, rows in lacking.items():
            _KEY_MISSING.add(int(np.count_nonzero(rows & new)), name)
        return receipt

    async def forget(self, user: Id) -> None:
        await asyncio.to_thread(self._state.forget, user)

    async def close(self) -> None:
        await self._writer.close()
        for part in self._log, self._upkeep, self._hot, self._cold, self._state:
            if part is not None:
                await asyncio.to_thread(part.close)


def _query_codes(query: Query, everything: Selection, catalog: ItemAttributes) -> dict[str, Array]:
    codes, fields = {}, everything.fields - {"user", "item"}
    if unknown := query.fields.keys() - fields:
        known = preview(sorted(fields), 20) or "no field"
        raise InputError(f"counters are by {known}, not by {preview(sorted(unknown))}")
    if query.user is not None:
        codes["user"] = np.array(code_of(query.user))
    if query.ids is not None:
        codes["item"] = as_codes(query.ids, "ids")
        for name in fields.intersection(catalog.attribute_names):
            codes[name] = attribute_codes(catalog, name, query.ids)
    codes |= {name: _field_codes(name, value) for name, value in query.fields.items()}
    if len(lengths := {len(part) for part in codes.values() if part.ndim}) > 1:
        raise InputError(f"expected ids and fields of one length, found {preview(sorted(lengths))}")
    return codes


def _field_codes(name: str, value: Any) -> Array:
    listed = isinstance(value, list)
    check_size(len(value) if listed else 1)
    codes = as_codes(loose_column(value if listed else [value]), name)
    return codes if listed else codes.reshape(())


def _answerable(
    declarations: Declarations, fields: frozenset[str], attributes: tuple[str, ...]
) -> Selection:
    names = [
        name
        for name, feature in declarations.everything.features.items()
        if declarations.alone[name].fields <= fields
        and (not isinstance(feature, Session) or feature.attribute in (None, *attributes))
    ]
    everything = declarations.everything
    return everything if len(names) == len(everything.features) else declarations.select(names)
