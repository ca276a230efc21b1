"""Finds the row of each id."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, as_integers, as_text, ids_at, one_id, places
from shortlist.runtime.bundle.mapping import sparse_zeros
from shortlist.runtime.kernels.hashing import hash_function, hash_text, text_buffers
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.profiles.search import INDEX_WORDS, UNKNOWN, Form, emit_find, emit_insert
from shortlist.schema import Id


@dataclass(frozen=True)
class Index:
    ids: Ids
    """By row: int64, uint64 or text."""
    slots: Array
    """A hash table from key to row. An integer's key is its bits, and a text's is its hash."""
    bucketed: bool = True

    def find(self, ids: Ids) -> Array:
        """The row of each id, or -1."""
        return self._finder.find(ids)[0]

    @cached_property
    def _finder(self) -> "Finder":
        return Finder(self)


class Finder:
    """Looks among stored ids and then among added ones, and follows `places` if there are any.

    `added` is an index's slots and, for text, its offsets and bytes. They may grow in place.
    `places` is the places and their bits.
    """

    def __init__(
        self, stored: Index, added: tuple[Array, ...] = (), places: tuple[Array, ...] = ()
    ) -> None:
        ids = stored.ids
        self._dtype = ids.dtype if isinstance(ids, np.ndarray) else None
        self._form: Form = "text"
        words = np.zeros(2 * INDEX_WORDS + 4, np.int64)
        words[:2] = address(stored.slots), len(stored.slots)
        if self._dtype is None:
            words[2:4], words[-1] = text_buffers(ids), hash_function().address
        else:
            self._form = "signed text" if self._dtype.kind == "i" else "unsigned text"
        if added:
            own = address(added[0]), len(added[0]), *map(address, added[1:])
            words[INDEX_WORDS : INDEX_WORDS + len(own)] = own
        words[-4:-1] = len(ids), *(map(address, places) if places else (0, 0))
        self._table, self._bucketed = address(words), stored.bucketed
        self._kept_alive = words, ids, stored.slots, added, places

    def find(self, ids: Ids) -> tuple[Array, int]:
        """The row of each id or else UNKNOWN or REMOVED, and how many have no row."""
        if type(ids) is not np.ndarray:
            return self._find_text(*text_buffers(ids), len(ids))
        if self._dtype is None:
            return self.find(as_text(ids))
        if ids.dtype != self._dtype:
            values, fits = as_integers(ids, self._dtype)
            rows = np.where(fits, self.find(values)[0], UNKNOWN)
            return rows, int(np.count_nonzero(rows < 0))
        count, ids = len(ids), np.ascontiguousarray(ids)
        rows = np.empty(3 * count + 1, np.int64)
        self._integers(self._table, id(ids), 0, count, id(rows))
        return rows[:count], rows.item(count)

    def find_one(self, value: Id) -> tuple[Array, int]:
        if isinstance(value, int) and self._dtype is not None:
            return self.find(one_id(value))
        try:
            text = np.frombuffer(str(value).encode(), np.uint8)
        except ValueError:
            return self.find(one_id(value))
        offsets = np.array((0, len(text)), np.int64)
        return self._find_text(address(offsets), address(text), 1)

    def _find_text(self, offsets: int, text: int, count: int) -> tuple[Array, int]:
        rows = np.empty(3 * count + 1, np.int64)
        self._text(self._table, offsets, text, count, id(rows))
        return rows[:count], rows.item(count)

    @cached_property
    def _integers(self) -> Callable[..., None]:
        return compiled(emit_find, "integers", self._bucketed, features=chosen().features).call

    @cached_property
    def _text(self) -> Callable[..., None]:
        return compiled(emit_find, self._form, self._bucketed, features=chosen().features).call


def build_index(ids: Ids, column: str) -> Index:
    """For int64, uint64 or text ids."""
    keys = ids if isinstance(ids, np.ndarray) else hash_text(ids)
    require_distinct(ids, column, keys)
    slots = empty_slots(len(keys))
    insert(slots, keys, np.arange(len(keys)))
    return Index(ids, slots)


def empty_slots(keys: int) -> Array:
    return sparse_zeros(4 << max(keys, 2).bit_length(), "uint64").reshape(-1, 2)


def insert(slots: Array, keys: Array, numbers: Array) -> None:
    """`keys` and `numbers` are of 64 bits. A key that is there already keeps its number."""
    keys = np.ascontiguousarray(keys)
    compiled(emit_insert).call(
        address(slots), len(slots), address(keys), address(numbers), len(keys)
    )


def require_distinct(ids: Ids, column: str, keys: Array | None = None) -> None:
    if keys is None:
        keys = ids if isinstance(ids, np.ndarray) else hash_text(ids)
    ordered = np.sort(keys)
    if not np.count_nonzero(ordered[1:] == ordered[:-1]):
        return
    repeats = np.ones(len(keys), bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    row = int(np.argmax(repeats))
    first, second = ids_at(ids, np.flatnonzero(keys == keys[row])[:2])
    if first != second:
        reason = f"the ids {preview([first, second])} share a hash; change one"
    else:
        reason = (
            f"expected each id once, found a duplicate of {preview([first])}; keep one row for it"
        )
    raise InputError(reason, row, column)


def distinct(ids: Ids) -> Ids:
    """Each id once, where it first comes."""
    return ids.take(np.flatnonzero(places(ids, ids) == np.arange(len(ids))))


def fingerprints(ids: Ids) -> Array:
    """A uint64 for each id, the same whether it came as an integer or as text."""
    return hash_text(as_text(ids))
