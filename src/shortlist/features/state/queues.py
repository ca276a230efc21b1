"""The session record: cells of one size in the order of arrival, so that it grows by appending.

Most cells are entries, one for each event. The others have a NaN for their time, whose bits say
what they hold instead: part of the text of an item's id, or an attribute that the event carried.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh32_intdigest

from shortlist.features.events.batch import MOST_PLAYS, Events, none_carried
from shortlist.features.state.keys import Texts, code_of
from shortlist.inputs.frame import Array

ENTRY = np.dtype(
    [
        ("time", "<f8"),
        ("item", "<i8"),
        ("event", "<u4"),  # A hash of the id, which tells apart entries that are otherwise alike.
        ("watch_time", "<f4"),
        ("plays", "<u2"),
        ("flags", "<u2"),
    ]
)
CELL = np.dtype(f"V{ENTRY.itemsize}")
"""An entry as plain bytes, which numpy copies much faster than a record."""
FLAGS = {"finished": 1, "liked": 2, "shared": 4}

_ATTRIBUTE = np.dtype([("name", "<u4"), ("kind", "<u4"), ("entry", "S12"), ("value", "<i8")])
"""`entry` holds the item and the event of the entry that it belongs to."""
_TEXT, _WHOLE, _REAL = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD
_TEXT_END = b"\xff"
"""Never part of UTF-8. It also fills the rest of a text's last cell."""
_TEXT_START = 8


@dataclass(frozen=True)
class Queue:
    entries: Array
    """As cells, oldest first. Of two with one time, the first to arrive is the older."""
    others: Array
    """The cells of texts and attributes."""

    @property
    def times(self) -> Array:
        return self.entries.view(ENTRY)["time"]

    @cached_property
    def texts(self) -> Texts:
        if not len(self.others):
            return {}
        cells = self.others[self.others.view(_ATTRIBUTE)["kind"] == _TEXT]
        data = cells.view(np.uint8).reshape(-1, CELL.itemsize)[:, _TEXT_START:].tobytes()
        found = map(bytes.decode, filter(None, set(data.split(_TEXT_END))))
        return {code_of(text): text for text in found}

    def carried(self, name: str, entries: Array) -> Array:
        """The attribute that the event of each of these entries carried."""
        cells, found = self.others.view(_ATTRIBUTE), none_carried(len(entries))
        cells = cells[(cells["name"] == _name_hash(name)) & (cells["kind"] != _TEXT)]
        if len(cells):
            cells, wanted = np.sort(cells, order="entry"), entries.view(_ATTRIBUTE)["entry"]
            cells = cells.take(cells["entry"].searchsorted(wanted), mode="clip")
            real = np.where(cells["kind"] == _WHOLE, cells["value"], cells["value"].view("<f8"))
            found["real"] = np.where(cells["entry"] == wanted, real, np.nan)
            found["whole"] = np.where(cells["kind"] == _WHOLE, cells["value"], 0)
        return found

    def take(self, rows: slice | Array) -> "Queue":
        return Queue(self.entries[rows], self.others)

    def unique(self) -> "Queue":
        """Without the copies that exist for a moment while entries move between stores."""
        return self.take(_firsts(self.entries))

    def pack(self) -> bytes:
        """The record, without the texts and attributes that no entry needs."""
        if not len(self.others):
            return self.entries.tobytes()
        cells = self.others.view(_ATTRIBUTE)
        kept = (cells["kind"] != _TEXT) & np.isin(
            cells["entry"], self.entries.view(_ATTRIBUTE)["entry"]
        )
        attributes, items = self.others[kept], set(self.entries.view(ENTRY)["item"].tolist())
        texts = (text_cells(text) for code, text in self.texts.items() if code in items)
        return b"".join([self.entries.tobytes(), attributes[_firsts(attributes)].tobytes(), *texts])


def read_queue(record: bytes) -> Queue:
    cells = np.frombuffer(record, CELL, len(record) // CELL.itemsize)
    times = cells.view(ENTRY)["time"]
    order = times.argsort(kind="stable")
    cells = cells.take(order)
    if not len(cells) or times[order[-1]] >= 0:
        return Queue(cells, cells[:0])
    count = np.count_nonzero(times >= 0)
    return Queue(cells[:count], cells[count:])


def entries_of(events: Events) -> Array:
    """As cells."""
    entries = np.zeros(len(events), ENTRY)
    entries["time"], entries["item"] = events.times, events.codes["item"]
    entries["event"] = events.ids.view("<u4")[::4]
    entries["watch_time"] = events.amounts["watch_time"]
    entries["plays"] = np.ceil(events.amounts["plays"].clip(0, MOST_PLAYS))
    for name, bit in FLAGS.items():
        entries["flags"] |= (events.amounts[name] != 0) * np.uint16(bit)
    return entries.view(CELL)


def cells_of(events: Events, entries: Array, rows: Array, names: list[str]) -> tuple[Array, Array]:
    """All cells for the events at `rows`, and the row of each. `names` are attributes to keep."""
    parts = [(entries[rows], rows)]
    for name in names:
        known = rows[~np.isnan(events.carried[name]["real"][rows])]
        parts.append((_attribute_cells(name, entries[known], events.carried[name][known]), known))
    if events.texts:
        items = events.codes["item"][rows].tolist()
        made = {code: text_cells(events.texts[code]) for code in events.texts.keys() & set(items)}
        texts = [made.get(code, b"") for code in items]
        counts = np.fromiter(map(len, texts), np.intp, len(texts)) // CELL.itemsize
        parts.append((np.frombuffer(b"".join(texts), CELL), rows.repeat(counts)))
    cells, owners = map(np.concatenate, zip(*parts, strict=True))
    return cells, owners


def text_cells(text: str) -> bytes:
    data, room = text.encode() + _TEXT_END, CELL.itemsize - _TEXT_START
    parts = (data[at : at + room].ljust(room, _TEXT_END) for at in range(0, len(data), room))
    return b"".join(_TEXT_END * _TEXT_START + part for part in parts)


def _attribute_cells(name: str, entries: Array, values: Array) -> Array:
    cells, whole = entries.view(_ATTRIBUTE).copy(), values["whole"] == values["real"]
    cells["name"], cells["kind"] = _name_hash(name), np.where(whole, _WHOLE, _REAL)
    cells["value"] = np.where(whole, values["whole"], values["real"].view("<i8"))
    return cells.view(CELL)


def _name_hash(name: str) -> int:
    return xxh32_intdigest(name.encode())


def _firsts(cells: Array) -> Array:
    return np.sort(np.unique(cells.view(f"S{CELL.itemsize}"), return_index=True)[1])
