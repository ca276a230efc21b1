"""The profiles of one model's users or items: those of its bundle, and the changes since."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import get_args

import numpy as np

from shortlist.inputs.frame import Array, Column
from shortlist.inputs.ids import Ids
from shortlist.runtime.bundle import Bundle, parse
from shortlist.runtime.engine import Engine, StoredScope
from shortlist.runtime.profiles.edits import Edits
from shortlist.runtime.profiles.encoding import TEXT_ATTRIBUTE, Encoder
from shortlist.runtime.profiles.index import build_index
from shortlist.runtime.profiles.overlay import Overlay
from shortlist.runtime.profiles.raw import Whereabouts
from shortlist.runtime.profiles.rows import Rows, read_text
from shortlist.runtime.profiles.stored import (
    StoredTable,
    TableLayout,
    folder_name,
    patch_name,
    take_rows,
)
from shortlist.schema import Id


class ProfileTable:
    def __init__(self, bundle: Bundle, engine: Engine, scope: StoredScope) -> None:
        self.scope = scope
        self.stored = _open(bundle, folder_name(scope))
        patched = patch_name(scope) in bundle.tables
        self._patch = _open(bundle, patch_name(scope)) if patched else None
        self.layout = layout = self.stored.layout
        self._newest = self._patch or self.stored
        self.time = self._newest.layout.time
        """Changes up to this time are in the bundle."""
        self.size = layout.size + (self._patch.layout.size if self._patch else 0)
        self.default_row = layout.count if layout.has_default else None
        key, attributes = getattr(bundle.schema, f"{scope}_key").column, layout.attribute_inputs()
        self.encoder = Encoder(engine, bundle.schema, scope, key, attributes, layout.keeps_raw)
        self.attribute_names = [spec.name for spec in attributes]
        self.column_names: dict[str, Whereabouts] = self.encoder.raw.whereabouts() | {
            spec.name: ("cells", TEXT_ATTRIBUTE + spec.name, None)
            if spec.dtype == "category"
            else ("attributes", spec.name, None)
            for spec in attributes
        }
        self.stale: set[str] = set()
        """The ids that have a change which this model could not take."""
        self._overlay = None if patched else Overlay(self.stored)
        self._lock = Lock()

    @property
    def overlay(self) -> Overlay:
        """A reader takes it once for a whole request."""
        if self._overlay is None:
            with self._lock:
                self._overlay = self._overlay or self._patched()
        return self._overlay

    @cached_property
    def edits(self) -> Edits:
        return Edits(self._newest.whole("edits"), self._newest.layout.edited_columns)

    @cached_property
    def latest(self) -> float:
        """The time of the newest thing in the bundle's table."""
        return max(self.time, self.edits.latest)

    @property
    def count(self) -> int:
        return len(self.overlay.live()) if self.overlay.has_changes else self.layout.count

    def put(self, ids: Ids, rows: Rows | None) -> None:
        """Give distinct ids these profiles, or remove them. One thread at a time may."""
        if len(ids):
            self._overlay = self.overlay.put(ids, rows)

    def share(self, bundle: Path) -> None:
        """Give the bundle that is being written in this folder the stored table as it is."""
        self.stored.share(bundle / folder_name(self.scope))
        if self._patch is not None:
            self._patch.share(bundle / patch_name(self.scope))

    def verify(self) -> None:
        for table in (self.stored, self._newest):
            for section in table.sections.values():
                section.check_all()
        for section in self.overlay.sections.values():
            section.check_all()
        self.overlay.find_one("")

    def warm_up(self) -> None:
        """Compile what the first change would have to wait for."""
        build_index(np.arange(1), self.encoder.key).find(np.arange(1))

    def sample_ids(self, count: int) -> tuple[Id, ...]:
        overlay = self.overlay
        entries = overlay.live() if overlay.has_changes else None
        total = self.layout.count if entries is None else len(entries)
        spread = np.linspace(0, total - 1, min(count, total)).round().astype(np.int64)
        ids = overlay.ids(spread if entries is None else entries[spread])
        return tuple(ids.tolist())

    def columns(self, names: Sequence[str], ids: Ids) -> tuple[dict[str, Column], Array]:
        """Some of `column_names`, and which ids have a profile. The others get zeros or nulls."""
        overlay = self.overlay
        rows, sections = overlay.find(ids)[0], overlay.sections
        found = rows >= 0
        columns: dict[str, Column] = {}
        present = rows[found]
        for name in names:
            section, array, at = self.column_names[name]
            sections[section].check(present)
            stored = sections[section].arrays[array]
            stored = stored if at is None else stored[:, at]
            columns[name] = values = np.zeros((len(rows), *stored.shape[1:]), stored.dtype)
            values[found] = stored[present]
            if section == "cells":
                columns[name] = read_text(values, lambda at: sections["text"].take(at)["values"])
        return columns, found

    def _patched(self) -> Overlay:
        assert self._patch is not None
        overlay, patch = Overlay(self.stored), self._patch
        if dropped := patch.whole("dropped"):
            overlay = overlay.put(self.stored.index.ids.take(dropped["values"]), None)
        if patch.layout.count:
            rows = take_rows(patch.sections, np.arange(patch.layout.count))
            overlay = overlay.put(patch.index.ids, rows)
        return overlay


def open_tables(bundle: Bundle, engine: Engine) -> dict[StoredScope, ProfileTable]:
    return {
        scope: ProfileTable(bundle, engine, scope)
        for scope in get_args(StoredScope)
        if folder_name(scope) in bundle.tables and bundle.folder is not None
    }


def _open(bundle: Bundle, name: str) -> StoredTable:
    assert bundle.folder is not None
    folder = bundle.folder / name
    return StoredTable(folder, parse(TableLayout, bundle.tables[name], str(folder)))
