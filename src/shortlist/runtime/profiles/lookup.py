"""Where each id of a request gets its tensors: the request, the table, or the default profile."""

from dataclasses import dataclass

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids, narrowest
from shortlist.runtime.bundle.sections import require_types
from shortlist.runtime.engine import Cached
from shortlist.runtime.profiles.encoding import read_ids
from shortlist.runtime.profiles.index import build_index
from shortlist.runtime.profiles.search import REMOVED
from shortlist.runtime.profiles.table import ProfileTable
from shortlist.schema import Id

STALE_PROFILE = "stale_profile"
"""The flag of a reply that used a profile with a change which the model could not take."""


@dataclass(slots=True)
class Found:
    cached: Cached | None
    """For the ids that can be scored."""
    fresh: int = 0
    unknown: int = 0
    unscored: Array | None = None
    removed: Array | None = None
    flags: tuple[str, ...] = ()


def find_user(table: ProfileTable, user: Id) -> Found:
    overlay, found = table.overlay, Found(None)
    rows = overlay.find_one(user)
    if rows is None:
        if table.default_row is None:
            raise InputError(
                f"no profile for the user {preview([user])}; send the profile in context, add it "
                "with upsert or `shortlist update`, or compile with a default user"
            )
        rows, found.unknown = np.array([table.default_row]), 1
    elif table.stale and str(user) in table.stale:
        found.flags = (STALE_PROFILE,)
    overlay.tensors.check(rows)
    found.cached = Cached(overlay.tensors.arrays, rows)
    return found


def find_stored(table: ProfileTable, ids: Ids) -> Found:
    overlay, found = table.overlay, Found(None)
    rows, lacking = overlay.find(ids)
    if lacking:
        rows = _settle_unknown(table, ids, rows, found)
    if table.stale:
        found.flags = _stale_flags(table, ids)
    overlay.tensors.check(rows)
    found.cached = Cached(overlay.tensors.arrays, rows)
    return found


def find_fresh(table: ProfileTable, ids: Ids, items: Frame) -> Found:
    """A profile in `items` takes the place of a stored one."""
    overlay, key = table.overlay, table.encoder.key
    try:
        given = read_ids(items, key)
        given_rows = build_index(narrowest(given), key).find(ids)
        tensors = table.encoder.tensors(items, given)
        require_types(tensors, table.layout.tensors.arrays)
    except InputError as error:
        raise InputError(f"items: {error}") from None

    # The engine gets all candidates in one batch, since a model may compare them with each other.
    fresh, past_table = given_rows >= 0, 1 << 62
    found = Found(None, int(np.count_nonzero(fresh)))
    rows = np.where(fresh, given_rows + past_table, overlay.find(ids)[0])
    if rows.min() < 0:
        rows = _settle_unknown(table, ids, rows, found)
    if table.stale:
        found.flags = _stale_flags(table, ids.take(np.flatnonzero(~fresh)))
    is_stored = rows < past_table
    stored = overlay.tensors.take(rows[is_stored])
    rows = np.where(is_stored, items.rows + is_stored.cumsum() - 1, rows - past_table)
    both = {name: np.concatenate([tensors[name], stored[name]]) for name in stored}
    found.cached = Cached(both, rows)
    return found


def _settle_unknown(table: ProfileTable, ids: Ids, rows: Array, found: Found) -> Array:
    """Give the ids without a row the default's, or else leave them out. Removed ids get none."""
    unknown, removed = rows < 0, rows == REMOVED
    found.unknown = int(np.count_nonzero(unknown))
    if table.edits.arrays:
        lacking = np.flatnonzero(unknown)
        removed[lacking] |= table.edits.removed(ids.take(lacking))
    if removed.any():
        found.removed = removed
    if table.default_row is None:
        found.unscored = unknown
    else:
        rows, found.unscored = np.where(unknown, table.default_row, rows), found.removed
    return rows if found.unscored is None else rows[~found.unscored]


def _stale_flags(table: ProfileTable, ids: Ids) -> tuple[str, ...]:
    return () if table.stale.isdisjoint(map(str, ids.tolist())) else (STALE_PROFILE,)
