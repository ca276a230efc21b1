"""Keeps the counters of recently ranked items at hand, for a store that says which keys change.

A total changes only when its key gets an event or its window's start moves. So most candidates of
a request cost one look into a table, and no record is read or added up for them.
"""

import random
from collections.abc import Callable, Mapping

import numpy as np

from shortlist.features.declarations import By, Counter, Selection
from shortlist.features.state.keys import COUNTERS, counter_keys, tag
from shortlist.features.state.stores import Store
from shortlist.features.state.totals import Windows
from shortlist.inputs.frame import Array

_SLOT_BITS = 18
_MIX = np.uint64(0x9E3779B97F4A7C15)


class TotalsCache:
    """For the counters by one field other than the user. For one thread at a time."""

    def __init__(self, everything: Selection, store: Store) -> None:
        self._store = store
        self._tables = {
            by: _Table(by, counters)
            for by, counters in everything.counters.items()
            if store.local and len(by) == 1 and by != ("user",)
        }

    def totals(
        self, selection: Selection, codes: Mapping[str, Array], now: float
    ) -> dict[By, dict[str, Array]]:
        """Of those of the selection's counters that it keeps, and that differ by candidate."""
        wanted = [by for by in selection.counters if by in self._tables and codes[by[0]].ndim]
        if not wanted:
            return {}
        changed = self._store.changed_keys()
        for table in self._tables.values():
            table.drop(changed)
        read = self._store.read
        return {by: self._tables[by].totals(codes[by[0]], now, read) for by in wanted}


class _Table:
    """Each code has one slot, which it takes from whichever code had it before."""

    def __init__(self, by: By, counters: Mapping[str, Counter]) -> None:
        self._by, self._names, self._windows = by, list(counters), Windows(counters.values())
        self._prefix = int.from_bytes(COUNTERS + tag(*by), signed=True)
        self._starts: list[float] = []
        self._owners = np.zeros(1 << _SLOT_BITS, np.int64)
        self._totals = np.zeros((1 << _SLOT_BITS, len(counters)), np.float32)
        self._salt = 0
        """Mixed into each slot's owner, so that a new one empties the table at no cost."""

    def drop(self, changed: list[Array] | None) -> None:
        """None drops every key."""
        if changed is None:
            self._starts = []
        for keys in changed if changed and self._starts else ():
            if keys.itemsize == 16:
                prefixes, codes = keys.view(">i8").reshape(-1, 2).T
                slots = _slots(codes[prefixes == self._prefix].astype(np.int64))
                self._owners[slots] = 0

    def totals(
        self, codes: Array, now: float, read: Callable[..., list[bytes]]
    ) -> dict[str, Array]:
        if (starts := self._windows.starts(now)) != self._starts:
            self._starts, self._salt = starts, random.getrandbits(63)
        slots, owners = _slots(codes), codes ^ self._salt
        totals = self._totals.take(slots, 0)
        (missing,) = (self._owners.take(slots) != owners).nonzero()
        if len(missing):
            keys = counter_keys(self._by, {self._by[0]: codes[missing]}).tolist()
            totals[missing] = self._windows.totals(read((), keys), starts).T
            slots, owners = slots[missing], owners[missing]
            self._owners[slots] = owners
            won = self._owners[slots] == owners
            self._totals[slots[won]] = totals[missing[won]]
        return dict(zip(self._names, totals.T, strict=True))


def _slots(codes: Array) -> Array:
    slots: Array = (codes.view(np.uint64) * _MIX >> 64 - _SLOT_BITS).view(np.int64)
    return slots
