"""What `update` did to a table after the table's own time, and the items that it removed.

A live change that is older than such an edit must not undo it. Ids are kept as fingerprints.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids
from shortlist.runtime.profiles.change import Change
from shortlist.runtime.profiles.index import fingerprints

WHOLE, GONE = -1, -2
"""The `what` of a profile that was replaced or removed. Any other is an index into `columns`."""
_TYPES = {"id": np.uint64, "time": np.float64, "what": np.int32}


@dataclass(frozen=True)
class Edits:
    arrays: Mapping[str, Array]
    """`id`, `time` and `what`, sorted by id. It is empty if there are no edits."""
    columns: tuple[tuple[str, ...], ...] = ()

    @property
    def latest(self) -> float:
        return float(self.arrays["time"].max()) if self.arrays else 0

    def removed(self, ids: Ids) -> Array:
        return self._times(fingerprints(ids), GONE) > -np.inf

    def without_undone(self, change: Change) -> Iterator[Change]:
        """The change, less the rows and columns that were edited after it."""
        keys = fingerprints(change.ids)
        edited = np.maximum(self._times(keys, WHOLE), self._times(keys, GONE))
        parts = [change.where(edited < change.times)]
        for what, names in enumerate(self.columns if change.action == "upsert" else ()):
            parts = [piece for part in parts for piece in self._split(part, what, names)]
        return filter(len, parts)

    def with_edit(self, ids: Ids, time: float, what: int | Sequence[str]) -> "Edits":
        """`what` is WHOLE, GONE or the names of the columns."""
        columns = self.columns
        if not isinstance(what, int):
            columns = tuple(dict.fromkeys((*columns, tuple(sorted(what)))))
            what = columns.index(tuple(sorted(what)))
        old = self.arrays or {name: np.empty(0, dtype) for name, dtype in _TYPES.items()}
        keys = np.unique(fingerprints(ids))
        kept = ~(np.isin(old["id"], keys) & ((old["what"] == what) | (what < 0)))
        new = {"id": keys, "time": np.full(len(keys), time), "what": np.full(len(keys), what)}
        both = {n: np.concatenate([old[n][kept], new[n]], dtype=t) for n, t in _TYPES.items()}
        return _sorted(both, columns)

    def mentions(self, ids: Ids) -> bool:
        return bool(self.arrays) and bool(np.isin(self.arrays["id"], fingerprints(ids)).any())

    def without(self, ids: Ids) -> "Edits":
        return self._only(~np.isin(self.arrays["id"], fingerprints(ids))) if self.arrays else self

    def after(self, time: float) -> "Edits":
        """Those that still matter once the table's own time has moved on to `time`."""
        if not self.arrays:
            return self
        return self._only((self.arrays["time"] > time) | (self.arrays["what"] == GONE))

    def _only(self, kept: Array) -> "Edits":
        return _sorted({name: array[kept] for name, array in self.arrays.items()}, self.columns)

    def _times(self, keys: Array, what: int) -> Array:
        """When each id had an edit of this sort, or minus infinity."""
        times = np.full(len(keys), -np.inf)
        if self.arrays:
            ids = self.arrays["id"]
            first, end = ids.searchsorted(keys), ids.searchsorted(keys, "right")
            for step in range(int((end - first).max(initial=0))):
                at = np.minimum(first + step, len(ids) - 1)
                found = (first + step < end) & (self.arrays["what"][at] == what)
                times[found] = self.arrays["time"][at[found]]
        return times

    def _split(self, change: Change, what: int, edited: Sequence[str]) -> list[Change]:
        undone = self._times(fingerprints(change.ids), what) >= change.times
        if not undone.any():
            return [change]
        older, names = change.where(undone), change.columns.names or ()
        hidden = set(map(Names(names).find, edited))
        names = tuple("" if at in hidden else name for at, name in enumerate(names))
        return [change.where(~undone), replace(older, columns=replace(older.columns, names=names))]


def _sorted(arrays: Mapping[str, Array], columns: tuple[tuple[str, ...], ...]) -> Edits:
    order = arrays["id"].argsort(kind="stable")
    return Edits({name: array[order] for name, array in arrays.items() if len(order)}, columns)
