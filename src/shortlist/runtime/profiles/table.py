"""An id table: one folder of a bundle, mapped into memory and so shared by all workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, ids_at
from shortlist.runtime.bundle import Bundle, parse
from shortlist.runtime.bundle.sections import Section, SectionLayout, SectionWriter
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.index import Index
from shortlist.schema import Id


@dataclass(frozen=True)
class TableLayout:
    """A table's entry in the manifest."""

    has_default: bool
    tensors: SectionLayout
    """A row per id, and then the default profile's if there is one."""
    attributes: SectionLayout
    ids: SectionLayout
    """Integers, or the UTF-8 bytes of all the strings."""
    offsets: SectionLayout
    """Where each string starts, and where the last ends. Empty for integers."""
    slots: SectionLayout

    @property
    def count(self) -> int:
        return self.offsets.rows - 1 if self.offsets.rows else self.ids.rows

    @property
    def size(self) -> int:
        sections = self.tensors, self.attributes, self.ids, self.offsets, self.slots
        return sum(section.rows * section.row_size for section in sections)


class ProfileTable:
    def __init__(self, folder: Path, layout: TableLayout) -> None:
        self.layout = layout
        self.default_row = layout.count if layout.has_default else None
        self.tensors = Section(folder / "tensors", layout.tensors)
        self.attributes = Section(folder / "attributes", layout.attributes)
        self._ids = Section(folder / "ids", layout.ids)
        self._offsets = Section(folder / "offsets", layout.offsets)
        self._slots = Section(folder / "slots", layout.slots)

    @cached_property
    def index(self) -> Index:
        """Checked whole on first use, because a lookup may probe any part of it."""
        for section in (self._ids, self._offsets, self._slots):
            section.check_all()
        ids = self._ids.arrays["values"]
        if self._offsets.arrays:
            import pyarrow as pa

            buffers = pa.py_buffer(self._offsets.arrays["values"]), pa.py_buffer(ids)
            ids = pa.LargeStringArray.from_buffers(self.layout.count, *buffers)
        return Index(ids, self._slots.arrays["values"])

    def verify(self) -> None:
        self.tensors.check_all()
        self.attributes.check_all()
        self.index.find(self.index.ids[:1])

    def sample_ids(self, count: int) -> tuple[Id, ...]:
        total = self.layout.count
        rows = np.linspace(0, total - 1, min(count, total)).round().astype(np.int64)
        return tuple(ids_at(self.index.ids, rows))

    def attributes_of(self, names: Sequence[str], ids: Ids) -> tuple[dict[str, Array], Array]:
        rows = self.index.find(ids)
        found = rows >= 0
        self.attributes.check(rows[found])
        columns = {name: self.attributes.arrays[name][rows] for name in names}
        for column in columns.values():
            column[~found] = 0
        return columns, found


def folder_name(scope: StoredScope) -> str:
    return f"{scope}s"


def open_tables(bundle: Bundle) -> dict[StoredScope, ProfileTable]:
    tables: dict[StoredScope, ProfileTable] = {}
    for scope in get_args(StoredScope):
        if (name := folder_name(scope)) in bundle.tables and bundle.folder is not None:
            folder = bundle.folder / name
            tables[scope] = ProfileTable(
                folder, parse(TableLayout, bundle.tables[name], str(folder))
            )
    return tables


class ProfileTableWriter:
    """Takes rows in a stream, and then the index of their ids."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._tensors = SectionWriter(folder / "tensors")
        self._attributes = SectionWriter(folder / "attributes")

    def append(self, tensors: Mapping[str, Array], attributes: Mapping[str, Array]) -> None:
        self._tensors.append(tensors)
        self._attributes.append(attributes)

    def finish(self, index: Index, default: Mapping[str, Array] | None) -> TableLayout:
        ids, offsets = index.ids, None
        if not isinstance(ids, np.ndarray):
            _, starts, text = ids.buffers()
            offsets = np.frombuffer(starts, np.int64, len(ids) + 1, 8 * ids.offset)
            ids = np.frombuffer(text, np.uint8, offsets[-1])
        self._tensors.append(default or {})
        return TableLayout(
            default is not None,
            self._tensors.finish(),
            self._attributes.finish(),
            self._whole("ids", ids),
            self._whole("offsets", offsets),
            self._whole("slots", index.slots),
        )

    def _whole(self, name: str, values: Array | None) -> SectionLayout:
        section = SectionWriter(self._folder / name)
        section.append({} if values is None else {"values": values})
        return section.finish()
