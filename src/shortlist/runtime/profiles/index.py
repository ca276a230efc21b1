"""Finds the row of each id."""

from dataclasses import dataclass

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array, Arrow
from shortlist.inputs.ids import Ids, as_integers, as_text, ids_at
from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.kernels.slots import build_slots, find_rows


@dataclass(frozen=True)
class Index:
    ids: Ids
    """By row: int64, uint64 or text."""
    slots: Array
    """A hash table from key to row. An integer's key is its bits, and a text's is its hash."""

    def find(self, ids: Ids) -> Array:
        """The row of each id, or -1."""
        own = self.ids
        if not isinstance(own, np.ndarray):
            return self._find_text(ids)
        if isinstance(ids, np.ndarray) and ids.dtype == own.dtype:
            return find_rows(self.slots, ids)
        values, fits = as_integers(ids, own.dtype)
        return np.where(fits, find_rows(self.slots, values), -1)

    def _find_text(self, ids: Ids) -> Array:
        import pyarrow.compute as pc

        text = as_text(ids)
        rows = find_rows(self.slots, hash_text(text))
        # Two texts can share a hash, so only the text itself says whose row this is.
        stored: Arrow = self.ids.take(np.maximum(rows, 0))
        if stored.equals(text):
            return rows
        return np.where(pc.equal(stored, text).to_numpy(zero_copy_only=False), rows, -1)


def build_index(ids: Ids, column: str) -> Index:
    """For int64, uint64 or text ids, of which there is at least one."""
    keys = ids if isinstance(ids, np.ndarray) else hash_text(ids)
    ordered = np.sort(keys)
    if np.count_nonzero(ordered[1:] == ordered[:-1]):
        raise _repeated(ids, keys, column)
    return Index(ids, build_slots(keys))


def _repeated(ids: Ids, keys: Array, column: str) -> InputError:
    repeats = np.ones(len(keys), bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    row = int(np.argmax(repeats))
    first, second = ids_at(ids, np.flatnonzero(keys == keys[row])[:2])
    if first != second:
        return InputError(
            f"the ids {preview([first, second])} share a hash; change one", row, column
        )
    reason = f"expected each id once, found a duplicate of {preview([first])}; keep one row for it"
    return InputError(reason, row, column)
