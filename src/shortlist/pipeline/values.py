"""Reads what a rule's names stand for from one request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.binding import Names, column_at
from shortlist.inputs.casts import as_numbers, as_text, is_text
from shortlist.inputs.frame import Array, Column, Frame, take
from shortlist.inputs.ids import Ids, as_ids, places
from shortlist.inputs.request import Request
from shortlist.pipeline.functions import SessionCodes, Value
from shortlist.pipeline.names import Meaning
from shortlist.runtime.model import Model
from shortlist.runtime.profiles.lookup import find_stored

Attributes = Callable[[Sequence[str], Ids], tuple[Mapping[str, Column], Array]]


@dataclass(frozen=True)
class NamePlace:
    """Where in all requests of one layout a name's value is."""

    meaning: Meaning
    column: int | None = None
    shared: int | None = None
    """Its position in the context."""


class RuleValues:
    """Each name is read once, for all candidates."""

    def __init__(
        self, request: Request, found: Mapping[str, NamePlace], attributes: Attributes, key: str
    ) -> None:
        """`key` is the id column of the profiles that come with a request."""
        self._request, self._places, self._attributes, self._key = request, found, attributes, key
        self._read: dict[str, Column] = {}

    def of(self, name: str, rows: Array | None) -> Value:
        """A value for each of these candidates, or of all, or else a scalar that they share."""
        place = self._places[name]
        if place.shared is not None:
            return _shared(self._request.context.column(place.shared), name)
        if place.meaning.kind == "user":
            return np.nan if self._request.user is None else self._request.user
        column = self._own(name, rows)
        if isinstance(column, np.ndarray) and column.ndim > 1:
            if column.shape[1:] != (1,):
                raise InputError("a rule needs one value per candidate, found a list", column=name)
            return column[:, 0]
        return column

    def list_of(self, name: str, rows: Array | None) -> Value:
        """A flat list or a session that the candidates share, or a matrix with a row for each."""
        place = self._places[name]
        if place.shared is not None:
            shared = self._request.context.column(place.shared)
            if not isinstance(shared, np.ndarray):
                return shared
            return SessionCodes(shared[0]) if place.meaning.kind == "session" else shared.ravel()
        column = self._own(name, rows)
        if not isinstance(column, np.ndarray) or column.ndim != 2:
            reason = "expected a list after `in`, found one value per candidate; compare with =="
            raise InputError(reason, column=name)
        return column

    def _own(self, name: str, rows: Array | None) -> Column:
        if name not in self._read:
            self._read[name] = self._column(name, self._places[name])
        return self._read[name] if rows is None else take(self._read[name], rows)

    def _column(self, name: str, place: NamePlace) -> Column:
        request, meaning = self._request, place.meaning
        if place.column is not None:
            if meaning.spec is not None:
                return column_at(request.candidates, place.column, meaning.spec)
            return request.candidates.column(place.column)
        if request.ids is None:
            advice = "pass ids" + (", or send it as a column" if meaning.kind != "id" else "")
            raise InputError(f"the pipeline's rules read {name!r}; {advice}")
        return request.ids if meaning.kind == "id" else self._attribute(meaning.name, request.ids)

    def _attribute(self, name: str, ids: Ids) -> Column:
        found, known = self._attributes([name], ids)
        column = found[name] if known.all() else _merged(known, found[name], None, name)
        items = self._request.items
        if items is None or not items.rows or (fresh := _named(items, name)) is None:
            return column
        rows = rows_in_items(ids, items, self._key)
        return _merged(rows < 0, column, take(fresh, rows.clip(0)), name)


def removed_items(model: Model, request: Request) -> Array | None:
    """Which candidates were removed from the model's catalogue, and bring no profile either."""
    ids, items = request.ids, request.items
    if ids is None or (table := model.tables.get("item")) is None:
        return None
    model.await_changes()
    if not (table.overlay.has_changes or table.edits.arrays):
        return None
    removed = find_stored(table, ids).removed
    if removed is not None and items is not None and items.rows:
        removed = removed & (rows_in_items(ids, items, table.encoder.key) < 0)
    return removed


def rows_in_items(ids: Ids, items: Frame, key: str) -> Array:
    """For each id, its row among the profiles that came with the request, or -1."""
    if (column := _named(items, key)) is None:
        raise InputError(f"items has no column {key!r}; add the ids of its profiles")
    return places(ids, as_ids(column, key))


def _named(frame: Frame, name: str) -> Column | None:
    at = Names(frame.names or ()).find(name)
    return None if at is None else frame.column(at)


def _shared(column: Column, name: str) -> Value:
    if not isinstance(column, np.ndarray):
        value = column[0].as_py()  # type: ignore[index]
        return np.nan if value is None else value
    if column.size != 1:
        raise InputError("expected one value, found a list", column=name)
    return column.item()


def _merged(first: Array, column: Column, other: Column | None, name: str) -> Column:
    """`column` where `first` is set, and elsewhere `other`, or a missing value."""
    given: list[Any] = [column] if other is None else [column, other]
    if any(isinstance(c, np.ndarray) and c.ndim > 1 for c in given) or (
        _holds_floats(column) or (_holds_floats(other) and not is_text(column))
    ):
        own, *rest = (as_numbers(c, name) for c in given)
        if rest and rest[0].shape != own.shape:
            raise InputError(f"expected shape {own.shape[1:]} per row of items", column=name)
        return np.where(first.reshape(-1, *[1] * (own.ndim - 1)), own, rest[0] if rest else np.nan)
    import pyarrow as pa
    import pyarrow.compute as pc

    if any(map(is_text, given)):
        stored, *sent = map(as_text, given)
    else:
        stored, *sent = (pa.array(c) if isinstance(c, np.ndarray) else c for c in given)
        whole = pa.uint64() if pa.types.is_uint64(stored.type) else pa.int64()
        try:
            stored, *sent = (c.cast(whole) for c in (stored, *sent))
        except pa.ArrowInvalid:
            raise InputError(f"expected {whole} in items, as in the bundle", column=name) from None
    merged: Column = pc.if_else(first, stored, sent[0] if sent else None)
    return merged


def _holds_floats(column: Column | None) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"
