"""Decides whether the loaded models can take a call's changes, before anything is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.applying import (
    EncodedChange,
    concerns,
    encode_change,
    new_id_error,
)
from shortlist.runtime.profiles.change import Action, Change
from shortlist.runtime.profiles.encoding import read_ids
from shortlist.runtime.profiles.index import distinct, require_distinct
from shortlist.runtime.profiles.table import ProfileTable

OVERLAY_BYTES = 1 << 30
"""Of the changed profiles of one table, which each worker holds in its own memory."""

Tables = Mapping[str, ProfileTable]
"""Of one scope, by a label such as "feed version 2"."""


@dataclass(frozen=True)
class CheckedChange:
    change: Change
    encoded: Mapping[ProfileTable, EncodedChange] = field(default_factory=dict)
    """The work that checking did, so that applying need not do it again."""


def check_removal(scope: StoredScope, action: Action, ids: Ids, tables: Tables) -> CheckedChange:
    if action == "remove":
        _require_tables(scope, tables)
    ids = distinct(ids)
    return CheckedChange(Change(scope, action, ids, np.zeros(len(ids))))


def check_upsert(scope: StoredScope, profiles: Frame, tables: Tables) -> CheckedChange:
    _require_tables(scope, tables)
    key, tables = _keyed(profiles, tables)
    ids = read_ids(profiles, key)
    require_distinct(ids, key)
    change = Change(scope, "upsert", ids, np.zeros(len(ids)), profiles, key)
    using = {label: table for label, table in tables.items() if concerns(change, table)}
    if not using or any(table.encoder.given(profiles.names).missing for table in using.values()):
        _require_known_columns(profiles.names or (), list(tables.values()))
    encoded, known = {}, np.zeros(len(ids), bool)
    for label, table in using.items():
        try:
            encoded[table] = encode_change(change, table)
        except InputError as error:
            raise type(error)(f"{error.reason} ({label})", error.row, error.column) from None
        known |= encoded[table].found >= 0
        _require_room(label, table, encoded[table])
    if not known.all():
        _require_whole(change, known, list((using or tables).values()))
    return CheckedChange(change, encoded)


def _require_tables(scope: StoredScope, tables: Tables) -> None:
    if not tables:
        raise InputError(f"no served model has a table of {scope}s; compile one with --{scope}s")


def _keyed(profiles: Frame, tables: Tables) -> tuple[str, Tables]:
    """The first column that is a table's key, and the tables that have that key."""
    places = {label: table.encoder.given(profiles.names).key for label, table in tables.items()}
    first = min((at for at in places.values() if at is not None), default=None)
    if first is None:
        keys = dict.fromkeys(table.encoder.key for table in tables.values())
        found = preview(profiles.names or (), 10) or "no names"
        raise InputError(f"expected a column {preview(keys)} for the ids, found {found}")
    tables = {label: table for label, table in tables.items() if places[label] == first}
    return next(iter(tables.values())).encoder.key, tables


def _require_known_columns(names: tuple[str, ...], tables: Sequence[ProfileTable]) -> None:
    """In part of a profile, a misspelt name would leave the old value in silence."""
    unknown = set(range(len(names)))
    for table in tables:
        given = table.encoder.given(names)
        unknown -= {given.key, *given.binding.candidates.values(), *given.attributes.values()}
    if unknown or len(names) == 1:
        columns = [
            name for table in tables for name in (*table.column_names, *table.layout.columns)
        ]
        unknown -= set(map(Names(names).find, columns))
        if unknown or len(names) == 1:
            found = preview(names[at] for at in sorted(unknown)) or "only the ids"
            raise InputError(
                f"expected some of the columns {preview(dict.fromkeys(columns), 20)}, found {found}"
            )


def _require_whole(change: Change, known: Array, tables: Sequence[ProfileTable]) -> None:
    """An id that no model knows must be whole for all of them."""
    names = change.columns.names
    missing = dict.fromkeys(name for table in tables for name in table.encoder.given(names).missing)
    if missing:
        for table in tables:
            known = known | (table.overlay.find(change.ids)[0] >= 0)
        if not known.all():
            raise new_id_error(change.ids, int(known.argmin()), list(missing))


def _require_room(label: str, table: ProfileTable, encoded: EncodedChange) -> None:
    most = OVERLAY_BYTES // max(table.layout.row_size, 64)
    again = int(np.count_nonzero(encoded.found >= table.layout.count))
    if len(encoded.ids) > again and table.overlay.changed + len(encoded.ids) - again > most:
        raise TooLargeError(
            f"{label} can hold {most:,} changed {table.scope}s, and has {table.overlay.changed:,}; "
            "fold them into a new version with `shortlist update --state`, and retire this one"
        )
