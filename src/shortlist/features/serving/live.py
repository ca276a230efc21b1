"""Live features for one event loop: record events, fill requests, and answer queries."""

import asyncio
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np

from shortlist.errors import InputError, UnavailableError, preview
from shortlist.features.declarations import Declarations, Selection, Session
from shortlist.features.events.batch import Events, read_events
from shortlist.features.events.frames import check_size, loose_column
from shortlist.features.item_attributes import as_catalog, attribute_codes
from shortlist.features.serving.filling import Filler
from shortlist.features.serving.messages import Query, Receipt
from shortlist.features.state.feature_state import Lookup, State
from shortlist.features.state.keys import ABSENT, as_codes, code_of
from shortlist.features.state.nonblocking import EventWriter, StateReader, Upkeep
from shortlist.features.values import Facts, ItemAttributes, feature_values
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.request import Request
from shortlist.results import Scorer

PATIENCE_SECONDS = 0.5
"""How long a ranking waits for a store, if half the time to its deadline is not less."""
QUERY_SECONDS = 5.0
UNAVAILABLE, COLD_UNAVAILABLE, NO_USER = (
    "features_unavailable",
    "cold_features_unavailable",
    "no_user",
)


class LiveFeatures:
    def __init__(self, state: State) -> None:
        self.declarations = state.declarations
        self._state, self._writer, self._upkeep = state, EventWriter(state), Upkeep(state)
        self._hot, self._cold = (
            StateReader(state.hot),
            StateReader(state.cold) if state.cold else None,
        )
        self._fillers: dict[int, Filler] = {}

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
        now, catalog = monotonic(), as_catalog(scorer)
        patience = PATIENCE_SECONDS
        if request.deadline is not None:
            patience = min(patience, (request.deadline - now) / 2)
        codes = gaps.codes(request, catalog)
        facts, flags = await self._facts(Lookup(gaps.selection, codes), now + patience)
        if request.user is None and "user" in codes and (codes["user"] == ABSENT).all():
            flags += (NO_USER,)
        return gaps.filled(request, feature_values(gaps.selection, facts, catalog, False)), flags

    async def read(self, query: Query, scorer: Scorer | None = None) -> dict[str, Array]:
        """Each feature whose keys and attributes the query, with the scorer's bundle, has."""
        catalog = as_catalog(scorer)
        codes = _query_codes(query, self.declarations.everything, catalog)
        selection = _answerable(self.declarations, frozenset(codes), catalog.attribute_names)
        lookup = Lookup(selection, codes, query.at)
        facts, flags = await self._facts(lookup, monotonic() + QUERY_SECONDS)
        if flags:
            failed = self._cold if self._cold and COLD_UNAVAILABLE in flags else self._hot
            raise UnavailableError(failed.failure)
        return feature_values(selection, facts, catalog)

    async def _facts(self, lookup: Lookup, deadline: float) -> tuple[Facts, tuple[str, ...]]:
        records = await self._hot.read(lookup.keys, deadline)
        if records is None:
            return lookup.facts(None), (UNAVAILABLE,)
        if self._cold is None or not lookup.cold_keys:
            return lookup.facts(records), ()
        cold = await self._cold.read(lookup.cold_keys, deadline)
        return lookup.facts(records, cold), (COLD_UNAVAILABLE,) if cold is None else ()

    async def record(self, decode: Callable[[], Frame], large: bool) -> tuple[Receipt, Frame]:
        """Returns once the events are stored, with those that were new."""

        def check() -> tuple[Frame, Events]:
            frame = decode()
            check_size(frame.rows, frame.width)
            return frame, read_events(frame, self.declarations)

        frame, events = await asyncio.to_thread(check) if large else check()
        new = np.flatnonzero(await self._writer.record(events))
        receipt = Receipt(len(new), len(events) - len(new))
        return receipt, frame.take(new) if receipt.duplicates else frame

    async def close(self) -> None:
        await self._writer.close()
        for part in self._upkeep, self._hot, self._cold, self._state:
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
