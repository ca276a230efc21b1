"""How the columns of a file, or the keys of messages, become the fields of events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import REQUEST_ID
from shortlist.features.events.checking import key_fields, number_fields
from shortlist.features.logs.columns import id_text
from shortlist.features.values import ItemAttributes
from shortlist.files import Options
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import Array, Column, take

OTHER_NAMES = {"user": "user_id", "item": "item_id", "id": "event_id", "time": "timestamp"}
NESTED = "fields"


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column of each event field that has another name in the source."""
    actions: Mapping[str, str] = field(default_factory=dict)
    """A row gives an event for each action whose column is not 0. "" stands for every row."""
    options: Options = field(default_factory=Options)
    items: Sequence[ItemAttributes] = ()
    """Where a field that a counter is by comes from, if an event lacks it."""

    def fields(self, declarations: Declarations) -> list[str]:
        """The fields that are worth reading."""
        optional = *number_fields(declarations), *declarations.carried(), REQUEST_ID
        fields = dict.fromkeys(("id", "time", *key_fields(declarations), *optional))
        if unknown := self.columns.keys() - fields:
            raise InputError(
                f"--column takes {preview(fields, 20)}, found {preview(sorted(unknown))}"
            )
        return list(fields)


def by_action(
    fields: Mapping[str, Column], happened: Mapping[str, Array]
) -> tuple[dict[str, Column], Array]:
    """The fields of an event for each action whose number is not 0, and the row of each."""
    rows, actions = np.nan_to_num(np.column_stack(list(happened.values()))).nonzero()
    events = {name: take(column, rows) for name, column in fields.items()}
    events["action"] = pa.array(list(happened), pa.large_string()).take(actions)
    if "id" in events:
        parts = (id_text(events[name], name) for name in ("id", "action"))
        events["id"] = from_arrow(pc.binary_join_element_wise(*parts, ":"))
    return events, rows
