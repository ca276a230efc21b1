"""Where the attributes of items come from: a model, a pipeline's models, or a plain table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.events.batch import EventColumns
from shortlist.features.state.keys import ABSENT, as_codes
from shortlist.features.values import ItemAttributes
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import Array, Column
from shortlist.inputs.tables import as_frame

Found = tuple[dict[str, Array], Array]


def as_catalog(source: Any) -> ItemAttributes:
    if hasattr(source, "attribute_names"):
        catalog: ItemAttributes = source
        return catalog
    if source is None or hasattr(source, "evaluate"):
        return _Models([member.scorer for member in getattr(source, "members", {}).values()])
    return _Table(source)


def attribute_codes(catalog: ItemAttributes, name: str, ids: Column) -> Array:
    """The key to count by, for each item."""
    found, known = catalog.attributes([name], ids)
    return np.where(known, as_codes(found[name], name), ABSENT)


class _Models:
    """Each attribute comes from the last model that has it."""

    def __init__(self, models: Sequence[ItemAttributes]) -> None:
        self._holders = {name: model for model in models for name in model.attribute_names}
        self.attribute_names = tuple(self._holders)

    def attributes(self, names: Sequence[str], ids: Column) -> Found:
        if names[0] not in self._holders:
            raise InputError(
                f"the item attribute {names[0]!r} needs a table of items, or a bundle that keeps it"
            )
        return self._holders[names[0]].attributes(names, ids)


class _Table:
    """For training, when no bundle exists yet."""

    def __init__(self, table: Any) -> None:
        frame = as_frame(table)
        self.attribute_names = frame.names or ()
        self._columns = EventColumns(frame)
        ids = self._columns.get("item")
        if ids is None or not frame.rows:
            raise InputError(
                f"expected items with an item_id, found {preview(self.attribute_names)}"
            )
        self._codes, self._rows = np.unique(as_codes(ids, "item_id"), return_index=True)

    def attributes(self, names: Sequence[str], ids: Column) -> Found:
        codes = as_codes(ids, "item")
        places = self._codes.searchsorted(codes).clip(max=len(self._codes) - 1)
        found = {}
        for name in names:
            if (column := self._columns.get(name)) is None:
                raise InputError(
                    f"the items have {preview(self.attribute_names, 20)}, not {name!r}"
                )
            found[name] = as_numbers(column, name)[self._rows[places]]
        return found, self._codes[places] == codes
