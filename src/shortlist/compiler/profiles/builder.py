"""Builds an id table in a stream: rows are read, encoded and written a piece at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist import files
from shortlist.compiler.profiles.source import Profiles, locate
from shortlist.errors import InputError
from shortlist.files.chunks import Chunk, Place
from shortlist.files.convert import is_string
from shortlist.files.parallel import Mapper, chunk_bytes, thread_map
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids, from_cells, joined
from shortlist.inputs.tables import as_frame
from shortlist.progress import progress
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.bundle.sections import Section
from shortlist.runtime.engine import Engine, StoredScope
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.encoding import Encoder, read_ids
from shortlist.runtime.profiles.index import build_index
from shortlist.runtime.profiles.rows import Rows
from shortlist.runtime.profiles.sketch import write_sketch
from shortlist.runtime.profiles.stored import (
    ProfileTableWriter,
    TableLayout,
    folder_name,
    patch_name,
)
from shortlist.schema import Input, Key


@dataclass(frozen=True)
class EncodedPiece:
    place: Place
    size: float
    ids: Ids
    rows: Rows


@dataclass(frozen=True)
class PieceEncoder:
    """Encodes one piece of a table. It can be pickled, to run on another machine."""

    bundle: Bundle
    scope: StoredScope
    key: str
    attributes: tuple[Input, ...] = ()
    keeps_raw: bool = True
    ids_in_cells: bool = False
    """Whether the ids come from a text file, in which pandas may have written 7 as 7.0."""

    @cached_property
    def encoder(self) -> Encoder:
        engine, schema = open_engine(self.bundle), self.bundle.schema
        return Encoder(engine, schema, self.scope, self.key, self.attributes, self.keeps_raw)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __call__(self, piece: Chunk) -> EncodedPiece:
        place = Place(piece.file, piece.rows, piece.lines)
        with place.located():
            profiles = as_frame(piece.data)
            ids = read_ids(profiles, self.key)
            ids = ids_from_cells(ids, self.key) if self.ids_in_cells else ids
            return EncodedPiece(place, piece.size, ids, self.encode(profiles, ids))

    def encode(self, profiles: Frame, ids: Ids) -> Rows:
        return self.encoder.rows(profiles, ids)


class TableBuilder:
    """Writes one table into a folder of its own."""

    def __init__(self, folder: Path, key: str) -> None:
        self._writer, self._key = ProfileTableWriter(folder), key
        self.ids: list[Ids] = []
        """Those added so far, in parts."""
        self._places: list[Place] = []

    def add_table(self, table: files.Table, step: PieceEncoder, mapper: Mapper | None) -> None:
        pieces = _pieces(table.chunks(_types(table, step)))
        with progress(f"Encoding {step.scope}s", table.size) as advance:
            for encoded in (mapper or thread_map)(step, pieces):
                with encoded.place.located():
                    self.add_rows(encoded.ids, encoded.rows)
                self._places.append(encoded.place)
                advance(encoded.size)

    def add_rows(self, ids: Ids, rows: Rows) -> None:
        self._writer.append(rows)
        # A copy, because a view would keep all that was read with it in memory.
        self.ids.append(ids.copy() if isinstance(ids, np.ndarray) else pa.concat_arrays([ids]))

    def finish(
        self, integers: bool, more: Mapping[str, Mapping[str, Array]], **facts: Any
    ) -> TableLayout:
        """`integers` lets ids in decimal text become integers. `more` goes to the table writer."""
        try:
            index = build_index(joined(self.ids or [np.empty(0, np.int64)], integers), self._key)
        except InputError as error:
            raise locate(self._places, error) from None
        facts.update(self._writer.finish(index, more))
        return TableLayout(bucketed=True, **facts)


def with_sketch(
    layout: TableLayout, folder: Path, scope: StoredScope, engine: Engine
) -> TableLayout:
    """The table that was written in the bundle `folder`, with a sketch if the model can use one."""
    if scope != "item" or not getattr(engine, "is_linear", False):
        return layout
    folder /= folder_name(scope)
    tensors = Section(folder / "tensors", layout.tensors)
    return replace(layout, sketch=write_sketch(folder / "sketch", tensors, layout.count))


def with_table(bundle: Bundle, scope: StoredScope, key: str, layout: TableLayout) -> Bundle:
    keys: dict[str, Any] = {
        f"{scope}_key": Key(key, "string" if layout.offsets.rows else "integer")
    }
    tables = {**bundle.tables, folder_name(scope): asdict(layout)}
    tables.pop(patch_name(scope), None)
    return replace(bundle, schema=replace(bundle.schema, **keys), tables=tables)


def store_profiles(bundle: Bundle, source: Profiles, folder: Path, mapper: Mapper | None) -> Bundle:
    """Write the table into `folder`, and return the bundle with it."""
    table, in_cells = source.table, is_delimited(source.table)
    step = PieceEncoder(bundle, source.scope, source.key, source.attributes, True, in_cells)
    default = {} if source.default is None else {"tensors": _default(step, source.default)}
    builder = TableBuilder(folder / folder_name(source.scope), source.key)
    builder.add_table(table, step, mapper)
    layout = builder.finish(
        in_cells or not is_string(table.schema.field(table.require(source.key)).type),
        default,
        has_default=bool(default),
        keeps_raw=step.encoder.keeps_raw,
        time=source.time,
        columns=table.names,
    )
    layout = with_sketch(layout, folder, source.scope, step.encoder.engine)
    return with_table(bundle, source.scope, source.key, layout)


def is_delimited(table: files.Table) -> bool:
    """There all is text, so only the ids themselves can say that they are integers."""
    return table.sources[0].format == "csv"


def ids_from_cells(ids: Ids, key: str) -> Ids:
    """Beside ids that are no integers, such as 1.5, the text 1.0 stays as it is."""
    whole = from_cells(ids)
    if whole is ids:
        return ids
    if pc.all(pc.match_substring_regex(whole, r"^-?\d+(\.0+)?$")).as_py():
        if (row := pc.index(pc.match_substring(whole, "."), True).as_py()) >= 0:
            reason = f"found the id {whole[row]}, which may have lost digits; save ids as integers"
            raise InputError(reason, row, key)
        return whole
    return ids


def _types(table: files.Table, step: PieceEncoder) -> files.Types:
    key = table.require(step.key, "the ids")
    inputs = [spec for spec in step.bundle.schema.scoped(step.scope) if spec.used]
    # The key is not parsed, so that an id keeps its leading zeros.
    as_id = files.TEXT if is_string(table.schema.field(key).type) else None
    # A column with two uses is read for the later, which keeps more of what was written.
    categories = [spec for spec in inputs if spec.dtype in ("category", "text")]
    types = table.types_for(inputs) | table.types_for(step.attributes)
    if is_delimited(table):
        texts = [spec for spec in step.attributes if spec.dtype == "category"]
        types |= dict.fromkeys(table.types_for(texts), files.TEXT)
    return {**types, **table.types_for(categories), key: as_id}


def _default(step: PieceEncoder, table: files.Table) -> dict[str, Array]:
    try:
        row = table.read(table.types_for(step.bundle.schema.scoped(step.scope)))
        if row.num_rows != 1:
            raise InputError(f"expected one row, found {row.num_rows}")
        return step.encoder.tensors(as_frame(row))
    except InputError as error:
        raise InputError(f"the default {step.scope}: {error}") from None


def _pieces(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    # A row can be a hundred times larger once encoded, so pieces are sized for 2 kB rows.
    step = chunk_bytes() // 2048
    for chunk in chunks:
        for start in range(0, chunk.data.num_rows, step):
            part = slice(start, start + step)
            # Pickling a slice would carry its whole chunk along.
            data = pa.concat_batches([chunk.data[part]])
            lines = None if chunk.lines is None else chunk.lines[part]
            size = chunk.size * data.num_rows / chunk.data.num_rows
            yield Chunk(chunk.file, chunk.rows[part], lines, data=data, size=size)
