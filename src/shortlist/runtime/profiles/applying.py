"""Applies changes to a table. The later of a change and the bundle wins, column by column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.errors import InputError, among, preview
from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, ids_at
from shortlist.runtime.bundle.sections import require_types
from shortlist.runtime.profiles.change import Change
from shortlist.runtime.profiles.overlay import Overlay
from shortlist.runtime.profiles.rows import SECTIONS, Rows
from shortlist.runtime.profiles.table import ProfileTable
from shortlist.schema import fold


@dataclass(frozen=True)
class EncodedChange:
    """An upsert as one table would store it."""

    overlay: Overlay
    found: Array
    """The row that each id of the upsert had there, or a negative number."""
    missing: tuple[str, ...]
    """The columns that it lacks. If there are any, it changes only the known ids."""
    ids: Ids
    rows: Rows | None
    """None if it changes no id."""


def concerns(change: Change, table: ProfileTable) -> bool:
    """An upsert is for the tables that have its key, and that use any of its columns."""
    if change.scope != table.scope:
        return False
    if change.action != "upsert":
        return True
    given = table.encoder.given(change.columns.names)
    same_key = given.key is not None and fold(change.key) == fold(table.encoder.key)
    return same_key and bool(given.present or not given.missing)


def encode_change(change: Change, table: ProfileTable) -> EncodedChange:
    """Raises if the table cannot take a row, and changes nothing."""
    overlay, missing = table.overlay, table.encoder.given(change.columns.names).missing
    found = overlay.find(change.ids)[0]
    known = found >= 0
    if not missing:
        rows = table.encoder.rows(change.columns, change.ids)
    elif not known.any():
        return EncodedChange(overlay, found, missing, change.ids[:0], None)
    else:
        change = change.where(known)
        with among(np.flatnonzero(known)):
            rows = table.encoder.rows(change.columns, change.ids, overlay.take(found[known]))
    for name in SECTIONS:
        require_types(rows.sections[name], getattr(table.layout, name).arrays)
    return EncodedChange(overlay, found, missing, change.ids, rows)


def new_id_error(ids: Ids, row: int, missing: Sequence[str]) -> InputError:
    return InputError(
        f"the id {preview(ids_at(ids, np.array([row])))} is new, so it needs a whole profile; "
        f"add {preview(missing, 10)}",
        row,
    )


def _put(encoded: EncodedChange, table: ProfileTable) -> None:
    table.put(encoded.ids, encoded.rows)
    if table.stale and not encoded.missing:
        table.stale.difference_update(_names(encoded.ids))


def apply_changes(
    changes: Sequence[Change],
    table: ProfileTable,
    encoded: Mapping[float, EncodedChange] | None = None,
) -> list[InputError]:
    """`changes` are in order for each id. Returns why rows, which are now stale, were refused.

    `encoded` holds what `encode_change` gave earlier for some of them, by their time.
    """
    changes = [change for change in changes if concerns(change, table)]
    _apply_older(changes, table)
    refusals: list[InputError] = []
    for change in changes:
        newer = change.where(change.times > table.time)
        undone = change.action != "forget" and newer.times.min(initial=np.inf) <= table.latest
        for part in table.edits.without_undone(newer) if undone else filter(len, [newer]):
            if part.action != "upsert":
                _remove(part.ids, table)
            elif part is change and (ready := _still_good(change, table, encoded or {})):
                _put(ready, table)
            elif concerns(part, table):
                _upsert(part, table, refusals)
    return refusals


def _still_good(
    change: Change, table: ProfileTable, encoded: Mapping[float, EncodedChange]
) -> EncodedChange | None:
    """Part of a profile was encoded with the rest as it was then."""
    ready, overlay = encoded.get(change.times.item(0)), table.overlay
    if ready is None or len(ready.found) != len(change) or change.times.max() != change.times.min():
        return None
    same = ready.overlay is overlay and np.array_equal(overlay.find(change.ids)[0], ready.found)
    return ready if same or not ready.missing else None


def _apply_older(changes: Sequence[Change], table: ProfileTable) -> None:
    """Of the changes that the bundle should hold, two still count, unless an upsert followed.

    A forgotten user stays forgotten. A removed item that the bundle lacks stays out of rankings.
    """
    gone: set[str] = set()
    for change in changes:
        if change.times.min(initial=np.inf) > table.time:
            continue
        ids = change.ids.take(np.flatnonzero(change.times <= table.time))
        if change.action == "upsert":
            gone.difference_update(_names(ids) if gone else ())
        elif change.action == "forget":
            gone.update(_names(ids))
        elif change.scope == "item":
            gone.update(_names(ids.take(np.flatnonzero(table.overlay.find(ids)[0] < 0))))
    if gone:
        _remove(as_column(sorted(gone)), table)


def _remove(ids: Ids, table: ProfileTable) -> None:
    table.put(ids, None)
    if table.stale:
        table.stale.difference_update(_names(ids))


def _upsert(change: Change, table: ProfileTable, refusals: list[InputError]) -> None:
    """A version that was loaded after a change may be unable to take some of its rows."""
    try:
        _put(encode_change(change, table), table)
    except InputError as error:
        if error.row is not None and len(change) > 1:
            for half in np.array_split(np.arange(len(change)), 2):
                _upsert(change.take(half), table, refusals)
        else:
            known = np.flatnonzero(table.overlay.find(change.ids)[0] >= 0)
            table.stale.update(_names(change.ids.take(known)))
            refusals.append(error.at_row(None))


def _names(ids: Ids) -> list[str]:
    return list(map(str, ids.tolist()))
