"""The attributes of items, such as an author: from a model's bundle, or from a plain table."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.events.checking import EventColumns, find_field
from shortlist.features.state.keys import ABSENT, as_codes, spelled
from shortlist.features.values import ItemAttributes
from shortlist.inputs.binding import Names
from shortlist.inputs.casts import as_numbers, is_text
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array, Column, Frame, take
from shortlist.inputs.ids import Ids, as_ids
from shortlist.inputs.tables import as_frame

Found = tuple[dict[str, Column], Array]


def as_catalog(source: Any) -> ItemAttributes:
    """From a model, a pipeline, a table with an item_id, or None."""
    if hasattr(source, "attribute_names"):
        catalog: ItemAttributes = source
        return catalog
    return _NoItems() if source is None else ItemTable(as_frame(source))


def attribute_codes(
    catalog: ItemAttributes, name: str, ids: Ids, texts: dict[int, str] | None = None
) -> Array:
    """The key to count by, for each item."""
    found, known = catalog.attributes([name], ids)
    return np.where(known, as_codes(found[name], name, texts), ABSENT)


def completed(events: Frame, fields: Iterable[str], catalogs: Sequence[ItemAttributes]) -> Frame:
    """The events, with each of these fields that one lacks taken from its item's attribute.

    The first catalog that knows the item gives it.
    """
    for name in set(fields) - {"user", "item"} if events.rows else ():
        if not (holders := [catalog for catalog in catalogs if name in catalog.attribute_names]):
            continue
        columns, texts = EventColumns(events), dict[int, str]()
        given = columns.get(name)
        codes = np.full(events.rows, ABSENT) if given is None else as_codes(given, name, texts)
        if not (codes == ABSENT).any():
            continue
        ids = as_ids(columns.require("item"), "item")
        for catalog in holders:
            codes = np.where(codes == ABSENT, attribute_codes(catalog, name, ids, texts), codes)
        place = find_field(Names(events.names or ()), name)
        names = tuple("" if at == place else old for at, old in enumerate(events.names or ()))
        events = replace(events, names=names).extended({name: _column(codes, texts)}, events.rows)
    return events


def _column(codes: Array, texts: dict[int, str]) -> Column:
    if not texts and not (codes == ABSENT).any():
        return codes
    return as_column(spelled(codes, texts | {ABSENT: ""}))


class _NoItems:
    attribute_names = ()

    def attributes(self, names: Sequence[str], ids: Ids) -> Found:
        raise InputError(
            f"the item attribute {names[0]!r} needs a table of items, or a bundle that keeps it"
        )


class ItemTable:
    """For training, when no bundle exists yet, and for the profiles that a request brings."""

    def __init__(self, frame: Frame, key: str = "item") -> None:
        self.attribute_names = frame.names or ()
        self._columns = EventColumns(frame)
        ids = self._columns.get(key)
        if ids is None or not frame.rows:
            raise InputError(
                f"expected items with an item_id, found {preview(self.attribute_names)}"
            )
        self._codes, self._rows = np.unique(as_codes(ids, "item_id"), return_index=True)

    def attributes(self, names: Sequence[str], ids: Ids) -> Found:
        codes = as_codes(ids, "item")
        places = self._codes.searchsorted(codes).clip(max=len(self._codes) - 1)
        found: dict[str, Column] = {}
        for name in names:
            if (column := self._columns.get(name)) is None:
                raise InputError(
                    f"the items have {preview(self.attribute_names, 20)}, not {name!r}"
                )
            column = take(column, self._rows[places])
            found[name] = column if is_text(column) else as_numbers(column, name)
        return found, self._codes[places] == codes
