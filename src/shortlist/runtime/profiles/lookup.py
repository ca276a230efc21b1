"""Where each id of a request gets its tensors: the request, the table, or the default profile."""

from dataclasses import dataclass

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids, narrowest, one_id
from shortlist.runtime.bundle.sections import require_types
from shortlist.runtime.engine import Cached
from shortlist.runtime.profiles.encoding import Encoder, read_ids
from shortlist.runtime.profiles.index import build_index
from shortlist.runtime.profiles.table import ProfileTable
from shortlist.schema import Id


@dataclass(slots=True)
class Found:
    cached: Cached | None
    """For the ids that can be scored."""
    fresh: int = 0
    unknown: int = 0
    unscored: Array | None = None


def find_user(table: ProfileTable, user: Id) -> Found:
    found = find_stored(table, one_id(user))
    if found.unscored is not None:
        raise InputError(
            f"no profile for the user {preview([user])}; send the profile in context, add it with "
            "`shortlist update`, or compile with a default user"
        )
    return found


def find_stored(table: ProfileTable, ids: Ids) -> Found:
    rows = table.index.find(ids)
    found = Found(None)
    if rows[rows.argmin()] < 0:
        rows = _settle_unknown(table, rows, found)
    table.tensors.check(rows)
    found.cached = Cached(table.tensors.arrays, rows)
    return found


def find_fresh(table: ProfileTable, ids: Ids, items: Frame, encode: Encoder) -> Found:
    """A profile in `items` takes the place of a stored one."""
    try:
        given = read_ids(items, encode.key)
        given_rows = build_index(narrowest(given), encode.key).find(ids)
        tensors = encode(items, given)
        require_types(tensors, table.layout.tensors.arrays)
    except InputError as error:
        raise InputError(f"items: {error}") from None

    # The engine gets all candidates in one batch, since a model may compare them with each other.
    fresh, past_table = given_rows >= 0, table.layout.tensors.rows
    found = Found(None, int(np.count_nonzero(fresh)))
    rows = np.where(fresh, given_rows + past_table, table.index.find(ids))
    if rows.min() < 0:
        rows = _settle_unknown(table, rows, found)
    is_stored = rows < past_table
    stored = table.tensors.take(rows[is_stored])
    rows = np.where(is_stored, items.rows + is_stored.cumsum() - 1, rows - past_table)
    both = {name: np.concatenate([tensors[name], stored[name]]) for name in stored}
    found.cached = Cached(both, rows)
    return found


def _settle_unknown(table: ProfileTable, rows: Array, found: Found) -> Array:
    """Give the ids without a row the default's, or else leave them out."""
    unknown = rows < 0
    found.unknown = int(np.count_nonzero(unknown))
    if table.default_row is not None:
        return np.where(unknown, table.default_row, rows)
    found.unscored = unknown
    known: Array = rows[~unknown]
    return known
