"""An id table as it lies in one folder of a bundle, mapped into memory and so shared by workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.bundle.sections import NO_SECTION, Section, SectionLayout, SectionWriter
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.profiles.encoding import TEXT_ATTRIBUTE
from shortlist.runtime.profiles.index import Index
from shortlist.runtime.profiles.rows import SECTIONS, Rows, TextBuilder
from shortlist.schema import DataType, Input

_INDEX = ("ids", "offsets", "slots")
_ALL = (*SECTIONS, "text", *_INDEX, "sketch", "dropped", "edits")


@dataclass(frozen=True)
class TableLayout:
    """A table's entry in the manifest. Format 1 has only the fields without a default."""

    has_default: bool
    tensors: SectionLayout
    """A row per id, and then the default profile's if there is one."""
    attributes: SectionLayout
    ids: SectionLayout
    """Integers, or the UTF-8 bytes of all the strings."""
    offsets: SectionLayout
    """Where each string starts, and where the last ends. Empty for integers."""
    slots: SectionLayout
    raw: SectionLayout = NO_SECTION
    cells: SectionLayout = NO_SECTION
    text: SectionLayout = NO_SECTION
    sketch: SectionLayout = NO_SECTION
    """Of `tensors`, if scores are linear in them. See `sketch`."""
    dropped: SectionLayout = NO_SECTION
    """Of a patch: the rows of the table under it that are gone."""
    edits: SectionLayout = NO_SECTION
    edited_columns: tuple[tuple[str, ...], ...] = ()
    """With `edits`, what `edits.Edits` holds."""
    bucketed: bool = False
    """Whether a search of `slots` starts at a multiple of four."""
    keeps_raw: bool = False
    time: float = 0
    """When the profiles were current, in seconds since 1970."""
    columns: tuple[str, ...] = ()
    """All that the source table had, also those that the model does not use."""

    @property
    def count(self) -> int:
        return self.offsets.rows - 1 if self.offsets.rows else self.ids.rows

    @property
    def size(self) -> int:
        return sum(getattr(self, name).rows * getattr(self, name).row_size for name in _ALL)

    @property
    def row_size(self) -> int:
        """The bytes that one more profile takes, with an average share of the text."""
        text = self.text.rows // max(self.count, 1)
        return text + sum(cast(SectionLayout, getattr(self, name)).row_size for name in SECTIONS)

    def attribute_inputs(self) -> tuple[Input, ...]:
        numbers = [
            Input(name, cast(DataType, np.dtype(row.dtype).name), row.shape)
            for name, row in self.attributes.arrays.items()
        ]
        names = [name for name in self.cells.arrays if name.startswith(TEXT_ATTRIBUTE)]
        return (*numbers, *(Input(name.removeprefix(TEXT_ATTRIBUTE), "category") for name in names))


class StoredTable:
    def __init__(self, folder: Path, layout: TableLayout) -> None:
        self.layout = layout
        self.sections = {
            name: Section(folder / name, getattr(layout, name), sparse=name == "raw")
            for name in _ALL
        }

    @cached_property
    def index(self) -> Index:
        """Checked whole on first use, because a lookup may probe any part of it."""
        ids, offsets, slots = (self.whole(name).get("values") for name in _INDEX)
        assert slots is not None
        if offsets is not None:
            import pyarrow as pa

            buffers = pa.py_buffer(offsets), pa.py_buffer(ids)
            ids = pa.LargeStringArray.from_buffers(self.layout.count, *buffers)
        return Index(ids, slots, self.layout.bucketed)

    def whole(self, name: str) -> Mapping[str, Array]:
        self.sections[name].check_all()
        return self.sections[name].arrays

    def share(self, folder: Path) -> None:
        """Give another bundle this table as it is."""
        folder.mkdir()
        for name, section in self.sections.items():
            section.share(folder / name)


def take_rows(sections: Mapping[str, Section], rows: Array) -> Rows:
    """They are checked on the way, so that damage never gets a fresh checksum."""
    found, text = {name: sections[name].take(rows) for name in SECTIONS}, TextBuilder()
    found["cells"] = {
        name: text.add_cells(cells, lambda at: sections["text"].take(at)["values"])
        for name, cells in found["cells"].items()
    }
    return Rows(found, text.text())


def folder_name(scope: StoredScope) -> str:
    return f"{scope}s"


def patch_name(scope: StoredScope) -> str:
    """The folder of a small table whose rows take the place of the main table's."""
    return f"{scope}s-patch"


class ProfileTableWriter:
    """Takes rows in a stream, and then the index of their ids."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._writers = {name: SectionWriter(folder / name) for name in _ALL}
        self._text_size = 0

    def append(self, rows: Rows) -> None:
        for name, arrays in rows.placed_at(self._text_size).items():
            self._writers[name].append(arrays)
        if rows.sections["cells"]:
            self._writers["text"].append({"values": rows.text})
            self._text_size += len(rows.text)

    def finish(
        self, index: Index, more: Mapping[str, Mapping[str, Array]]
    ) -> dict[str, SectionLayout]:
        """`more` holds last rows by section, such as the default profile's tensors."""
        ids = index.ids
        if not isinstance(ids, np.ndarray):
            _, starts, text = ids.buffers()
            offsets = np.frombuffer(starts, np.int64, len(ids) + 1, 8 * ids.offset)
            ids = np.frombuffer(text or b"", np.uint8, offsets[-1])
            self._writers["offsets"].append({"values": offsets})
        whole = {"ids": {"values": ids}, "slots": {"values": index.slots}}
        for name, arrays in {**whole, **more}.items():
            self._writers[name].append(arrays)
        return {name: writer.finish() for name, writer in self._writers.items()}
