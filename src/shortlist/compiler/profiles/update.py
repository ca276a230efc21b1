"""Changes the profiles of a bundle, without the source model and without redoing the others.

A table that does not change is shared with the old bundle. So is one of which little changes: the
new rows then go into a patch beside it. Otherwise the table is written again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from shortlist.compiler.profiles.builder import (
    PieceEncoder,
    TableBuilder,
    is_delimited,
    with_sketch,
    with_table,
)
from shortlist.compiler.profiles.source import open_keyed, table_time
from shortlist.errors import InputError, preview
from shortlist.files import Options, Table
from shortlist.files.parallel import Mapper
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids, as_integers, ids_at, joined, places
from shortlist.progress import progress
from shortlist.runtime.bundle import Bundle, read_bundle, staged, write_bundle
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.applying import apply_changes, new_id_error
from shortlist.runtime.profiles.change import Change
from shortlist.runtime.profiles.edits import GONE, WHOLE, Edits
from shortlist.runtime.profiles.index import distinct
from shortlist.runtime.profiles.rows import Rows
from shortlist.runtime.profiles.stored import TableLayout, folder_name, patch_name
from shortlist.runtime.profiles.table import ProfileTable, open_tables

COPY_BYTES = 1 << 24
PATCH_SHARE, PATCH_BYTES = 1 / 8, 64 << 20
"""The most that a patch holds, since each process reads it into memory."""
PATCHED_BYTES = 1 << 20
"""A smaller table is always written again."""


@dataclass(frozen=True)
class TableUpdate:
    """What to do to one table, in this order."""

    live: Callable[[], Sequence[Change]] = tuple
    """Reads the changes that servers took."""
    profiles: object = None
    remove: Ids | None = None
    forget: Ids | None = None
    """As `remove`, but the bundle keeps no trace of these ids."""
    as_of: object = None


def rewrite(
    source: Path,
    output: Path,
    updates: Mapping[StoredScope, TableUpdate],
    reading: Options | None = None,
    mapper: Mapper | None = None,
) -> dict[StoredScope, float]:
    """Returns for each table the time up to which it holds the live changes."""
    times = {}
    with staged(output) as folder:
        # Only now, since another update of this bundle may have come first.
        bundle = read_bundle(source)
        tables = open_tables(bundle, open_engine(bundle))
        for scope, given in updates.items():
            named = given.profiles, given.remove, given.forget
            if scope not in tables and any(part is not None for part in named):
                raise InputError(f"{source} has no table of {scope}s; compile it with --{scope}s")
        for scope, table in tables.items():
            writer = _TableRewrite(bundle, table, folder)
            bundle = writer.write(updates.get(scope, TableUpdate()), reading, mapper)
            times[scope] = writer.time
        write_bundle(bundle, folder)
    return times


@dataclass(frozen=True)
class _MergingEncoder(PieceEncoder):
    """Takes the columns that a piece lacks from the old table, so it stays on this machine."""

    table: ProfileTable = field(kw_only=True)

    def encode(self, profiles: Frame, ids: Ids) -> Rows:
        overlay, encoder = self.table.overlay, self.table.encoder
        rows, lacking = overlay.find(ids)
        if lacking:
            row = int((rows < 0).argmax())
            raise new_id_error(ids, row, encoder.given(profiles.names).missing)
        return encoder.rows(profiles, ids, overlay.take(rows))


class _TableRewrite:
    def __init__(self, bundle: Bundle, table: ProfileTable, folder: Path) -> None:
        self._bundle, self._table, self._folder = bundle, table, folder
        self.time, self._edits = table.time, table.edits

    def write(self, given: TableUpdate, reading: Options | None, mapper: Mapper | None) -> Bundle:
        table, live = self._table, given.live()
        if not live and all(part is None for part in (given.profiles, given.remove, given.forget)):
            table.share(self._folder)
            return self._bundle
        self._fold(live)
        builder = TableBuilder(self._folder / folder_name(table.scope), table.encoder.key)
        if given.profiles is not None:
            profiles = open_keyed(given.profiles, table.encoder.key, reading)
            self._add(builder, profiles, table_time(profiles, given.as_of), mapper)
        new = joined(builder.ids, self._integers) if builder.ids else np.empty(0, np.int64)
        for ids in (given.remove, given.forget):
            if ids is not None and len(ids):
                if (both := np.flatnonzero(places(ids, new) >= 0)).size:
                    raise InputError(f"{preview(ids_at(ids, both[:6]))} is both given and removed")
                table.put(distinct(ids), None)
        if given.remove is not None:
            self._edits = self._edits.with_edit(given.remove, table_time(None, given.as_of), GONE)
        if given.forget is not None:
            self._edits = self._edits.without(given.forget)
        return self._finish(builder, new)

    @property
    def _integers(self) -> bool:
        return not self._table.layout.offsets.rows

    def _fold(self, changes: Sequence[Change]) -> None:
        table = self._table
        refusals = apply_changes(changes, table)
        if table.stale:
            raise InputError(
                f"the bundle cannot take the live changes to the {table.scope}s "
                f"{preview(sorted(table.stale))}: {refusals[0]}"
            )
        self.time = max([table.time, *(float(change.times.max()) for change in changes)])
        removed = [change.ids for change in changes if change.action == "remove"]
        if removed and table.scope == "item":
            ids = joined(removed, self._integers)
            still = ids.take(np.flatnonzero(table.overlay.find(ids)[0] < 0))
            self._edits = self._edits.with_edit(still, self.time, GONE)

    def _add(
        self, builder: TableBuilder, profiles: Table, time: float, mapper: Mapper | None
    ) -> None:
        table, encoder = self._table, self._table.encoder
        profiles.require(encoder.key, "the ids")
        given = encoder.given(profiles.names)
        if given.missing and not given.present:
            raise InputError(
                f"{profiles.name}: expected some of the columns {preview(given.missing, 10)}, "
                f"found {preview(profiles.names, 10)}"
            )
        in_cells = is_delimited(profiles) and self._integers
        facts = self._bundle, table.scope, encoder.key, tuple(encoder.attributes), encoder.keeps_raw
        if given.missing:
            builder.add_table(profiles, _MergingEncoder(*facts, in_cells, table=table), None)
        else:
            builder.add_table(profiles, PieceEncoder(*facts, in_cells), mapper)
        if builder.ids:
            what = given.present if given.missing else WHOLE
            self._edits = self._edits.with_edit(joined(builder.ids, False), time, what)

    def _finish(self, builder: TableBuilder, new: Ids) -> Bundle:
        table, overlay, old = self._table, self._table.overlay, self._table.layout
        now = overlay.places()
        now = np.zeros(old.count, np.int32) if now is None else now
        replaced = overlay.entries(new)
        kept = now >= 0
        kept[replaced[replaced >= 0]] = False
        changed, dropped = np.flatnonzero(kept & (now > 0)), np.flatnonzero(now[: old.count] < 0)
        patches = self._fits_a_patch(joined([new, overlay.ids(changed)], self._integers), dropped)
        entries = changed if patches else np.flatnonzero(kept)
        self._copy(builder, entries, np.where(now[entries] > 0, now[entries] - 1, entries))

        edits: Edits = self._edits.after(self.time)
        more: dict[str, Mapping[str, Array]] = {"edits": edits.arrays}
        if patches:
            more["dropped"] = {"values": dropped}
        elif table.default_row is not None:
            more["tensors"] = overlay.tensors.take(np.array([table.default_row]))
        layout = builder.finish(
            self._integers,
            more,
            has_default=old.has_default and not patches,
            keeps_raw=old.keeps_raw,
            columns=old.columns,
            time=self.time,
            edited_columns=edits.columns,
        )
        if patches:
            return self._as_patch(layout)
        layout = with_sketch(layout, self._folder, table.scope, table.encoder.engine)
        return with_table(self._bundle, table.scope, table.encoder.key, layout)

    def _fits_a_patch(self, ids: Ids, dropped: Array) -> bool:
        old, rows = self._table.layout, len(ids) + len(dropped)
        stored = self._table.stored.index.ids
        # A patch would leave a removed user's bytes in the bundle.
        erases = self._table.scope == "user" and len(dropped) > 0
        alike = not self._integers or as_integers(ids, stored.dtype)[1].all()
        small = rows <= old.count * PATCH_SHARE and rows * old.row_size <= PATCH_BYTES
        return bool(small and alike and not erases and old.size >= PATCHED_BYTES)

    def _copy(self, builder: TableBuilder, entries: Array, rows: Array) -> None:
        overlay, step = (
            self._table.overlay,
            max(1, COPY_BYTES // max(self._table.layout.row_size, 1)),
        )
        with progress("Copying the other rows", len(rows)) as advance:
            # Even no rows give the new table its arrays.
            for start in range(0, max(len(rows), 1), step):
                part = slice(start, start + step)
                builder.add_rows(overlay.ids(entries[part]), overlay.take(rows[part]))
                advance(len(rows[part]))

    def _as_patch(self, layout: TableLayout) -> Bundle:
        scope = self._table.scope
        (self._folder / folder_name(scope)).rename(self._folder / patch_name(scope))
        self._table.stored.share(self._folder / folder_name(scope))
        return replace(
            self._bundle, tables={**self._bundle.tables, patch_name(scope): asdict(layout)}
        )
