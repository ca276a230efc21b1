"""A stored table with the profiles that changed since, as one array per tensor.

Each id has an entry: its row in the stored table, or a later number if it was added. A changed
profile is written to a new row, in private memory that directly follows the mapped file, and then
the entry's place is pointed at that row. So an engine reads changed and unchanged rows alike, and
readers need no lock, since no row is ever overwritten. When the room is used up, the rows that are
still in use move to a new overlay.

One thread at a time may write.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from shortlist.inputs.columns import as_column
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, as_integers, as_text, ids_at, joined
from shortlist.runtime.bundle.mapping import sparse_zeros
from shortlist.runtime.kernels.hashing import hash_text
from shortlist.runtime.profiles.index import Finder, empty_slots, insert
from shortlist.runtime.profiles.rows import SECTIONS, Rows
from shortlist.runtime.profiles.search import REMOVED, UNKNOWN
from shortlist.runtime.profiles.stored import StoredTable, take_rows
from shortlist.schema import Id

SPARE_BYTES = 64 << 20
"""The least room for changed rows. It takes memory only as it is used."""
SPARE_IDS = 4096


class Room(NamedTuple):
    rows: int = 0
    text: int = 0
    ids: int = 0
    id_text: int = 0


class Overlay:
    def __init__(self, stored: StoredTable, room: Room | None = None) -> None:
        """Without `room` it is the stored table alone."""
        layout = stored.layout
        self._stored, self._room, self._used = stored, room or Room(), Room()
        self.stored_count = layout.count
        self._first = layout.count + layout.has_default
        self.has_changes = room is not None
        self.changed = 0
        """The profiles that are in private memory."""
        self.sections = stored.sections
        self._places: Array | None = None
        self._added: list[Id] = []
        self._added_index: tuple[Array, ...] = ()
        self._unindexed: dict[str, int] = {}
        """The entries of added ids that the index cannot hold, such as text among integers."""
        if room is not None:
            ends = dict.fromkeys(SECTIONS, self._first + room.rows)
            ends["text"] = layout.text.rows + room.text
            self.sections = {name: stored.sections[name].extended(ends[name]) for name in ends}
            self._places = sparse_zeros(self.stored_count + room.ids, "int32")
            self._bits = sparse_zeros(len(self._places) // 8 + 1, "uint8")
            self._row_entries = sparse_zeros(room.rows, "int32")
            text = sparse_zeros(room.ids + 1, "int64"), sparse_zeros(room.id_text, "uint8")
            self._added_index = empty_slots(room.ids), *text
        self.tensors = self.sections["tensors"]

    def find(self, ids: Ids) -> tuple[Array, int]:
        """The row of each id or else UNKNOWN or REMOVED, and how many have no row."""
        rows, lacking = self._finder.find(ids)
        if lacking and self._unindexed and self._places is not None:
            rows = self._with_unindexed(ids, rows, self._places)
            lacking = int(np.count_nonzero(rows < 0))
        return rows, lacking

    def find_one(self, value: Id) -> Array | None:
        """The row in an array of one, if the id has one."""
        rows, lacking = self._finder.find_one(value)
        if lacking and self._places is not None and str(value) in self._unindexed:
            rows = self._places[[self._unindexed[str(value)]]].astype(np.int64) - 1
        return rows if rows.item() >= 0 else None

    def entries(self, ids: Ids) -> Array:
        """The entry of each id, also of a removed one, or UNKNOWN."""
        found = self._entry_finder.find(ids)[0]
        return self._with_unindexed(ids, found, None) if self._unindexed else found

    def places(self) -> Array | None:
        """For each entry 0 if it is unchanged, -1 if removed, or its row plus one. A copy."""
        return (
            None
            if self._places is None
            else self._places[: self.stored_count + self._used.ids].copy()
        )

    def live(self) -> Array:
        """The entries that have a profile."""
        places = self.places()
        return np.arange(self.stored_count) if places is None else np.flatnonzero(places >= 0)

    def changed_rows(self, places: Array) -> tuple[Array, Array]:
        """The rows in private memory that these `places` point to, in order, and their entries."""
        entries = self._row_entries[: max(places.max(initial=0) - self._first, 0)]
        rows = np.arange(self._first, self._first + len(entries))
        used = places.take(entries, mode="clip") == rows + 1
        return rows[used], entries[used].astype(np.int64)

    def ids(self, entries: Array) -> Ids:
        stored, added = self._stored.index.ids, entries >= self.stored_count
        if not added.any():
            return stored.take(entries)
        later = as_column([self._added[at] for at in (entries[added] - self.stored_count).tolist()])
        both = joined([stored.take(entries[~added]), later], isinstance(stored, np.ndarray))
        return both.take(added.argsort(kind="stable").argsort())

    def take(self, rows: Array) -> Rows:
        return take_rows(self.sections, rows)

    def put(self, ids: Ids, rows: Rows | None) -> "Overlay":
        """Give distinct ids these profiles, or remove them. The result replaces this overlay."""
        entries = self.entries(ids)
        new = np.flatnonzero(entries == UNKNOWN)
        names = self._in_own_form(ids.take(new)) if len(new) else None
        wanted = Room(
            0 if rows is None else len(ids),
            0 if rows is None else len(rows.text),
            len(new),
            0 if names is None else names.nbytes,
        )
        used = Room(*map(int.__add__, self._used, wanted))
        if self._places is None or any(map(int.__gt__, used, self._room)):
            return self._moved(wanted).put(ids, rows)
        entries[new] = np.arange(self._used.ids, used.ids) + self.stored_count
        self.changed += wanted.rows - int(np.count_nonzero(self._places[entries] > 0))
        self._write(entries, rows)
        if names is not None:
            self._add(names, entries[new])
        self._used = used
        return self

    @cached_property
    def _finder(self) -> Finder:
        places = () if self._places is None else (self._places, self._bits)
        return Finder(self._stored.index, self._added_index, places)

    @cached_property
    def _entry_finder(self) -> Finder:
        return Finder(self._stored.index, self._added_index)

    def _with_unindexed(self, ids: Ids, found: Array, places: Array | None) -> Array:
        lacking = np.flatnonzero(found == UNKNOWN)
        for at, value in zip(lacking.tolist(), ids_at(ids, lacking), strict=True):
            if (entry := self._unindexed.get(str(value))) is not None:
                found[at] = entry if places is None else places[entry] - 1
        return found

    def _write(self, entries: Array, rows: Rows | None) -> None:
        """A reader follows a bit to a place and that to a row, so they are written in reverse."""
        assert self._places is not None
        if rows is None:
            self._places[entries] = REMOVED + 1
        else:
            used, start = self._used, self._first + self._used.rows
            text = self._stored.layout.text.rows + used.text
            for name, arrays in rows.placed_at(text).items():
                self.sections[name].write(start, arrays)
            self.sections["text"].write(text, {"values": rows.text})
            self._row_entries[used.rows : used.rows + len(entries)] = entries
            self._places[entries] = np.arange(start + 1, start + len(entries) + 1)
        np.bitwise_or.at(self._bits, entries >> 3, (1 << (entries & 7)).astype(np.uint8))

    def _in_own_form(self, ids: Ids) -> Ids:
        return ids if isinstance(self._stored.index.ids, np.ndarray) else as_text(ids)

    def _add(self, names: Ids, entries: Array) -> None:
        """`names` is no slice of another array, and is text if the stored ids are."""
        (slots, offsets, text), stored = self._added_index, self._stored.index.ids
        numbers = entries - self.stored_count
        self._added += names.tolist()
        if isinstance(stored, np.ndarray):
            keys, fits = as_integers(names, stored.dtype)
            keys, numbers = keys[fits], numbers[fits]
        else:
            _, ends, data = names.buffers()  # type: ignore[union-attr]
            ends, start = np.frombuffer(ends, np.int64, len(names) + 1), offsets[numbers[0]]
            text[start : start + ends[-1]] = np.frombuffer(data or b"", np.uint8, ends[-1])
            offsets[numbers + 1], keys = start + ends[1:], hash_text(names)
        insert(slots, keys, numbers)
        lost = np.flatnonzero(self._entry_finder.find(names)[0] != entries)
        self._unindexed.update(
            zip(map(str, ids_at(names, lost)), entries[lost].tolist(), strict=True)
        )

    def _moved(self, wanted: Room) -> "Overlay":
        """A new overlay with what is in use here, and with room for as much again and more."""
        layout, places = self._stored.layout, self.places()
        kept = np.empty(0, np.int64) if places is None else np.flatnonzero(places > 0)
        rows = None if places is None else self.take(places[kept].astype(np.int64) - 1)
        held = self._used._replace(rows=len(kept), text=0 if rows is None else len(rows.text))
        spare = SPARE_BYTES // max(layout.row_size, 64), SPARE_BYTES // 4, SPARE_IDS, 32 * SPARE_IDS
        room = Room(*(2 * (a + b) + c for a, b, c in zip(held, wanted, spare, strict=True)))
        moved = Overlay(self._stored, room)
        if places is not None:
            moved._write(np.flatnonzero(places < 0), None)
            moved._write(kept, rows)
            if self._added:
                moved._add(
                    self._in_own_form(as_column(self._added)),
                    np.arange(len(self._added)) + self.stored_count,
                )
            moved._used, moved.changed = held, len(kept)
        return moved
