"""Builds an id table in a stream: rows are read, encoded and written a piece at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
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
from shortlist.files.convert import convert, input_type, is_string
from shortlist.files.parallel import Mapper, chunk_bytes, thread_map
from shortlist.inputs.casts import as_tensor, is_text
from shortlist.inputs.columns import from_arrow
from shortlist.inputs.frame import Array, Frame
from shortlist.inputs.ids import Ids, joined
from shortlist.inputs.tables import as_frame
from shortlist.progress import progress
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kinds import open_engine
from shortlist.runtime.profiles.encoding import Encoder, column_position, read_ids
from shortlist.runtime.profiles.index import Index, build_index
from shortlist.runtime.profiles.table import ProfileTableWriter, folder_name
from shortlist.schema import Input, Key


@dataclass(frozen=True)
class Encoded:
    place: Place
    size: float
    ids: Ids
    tensors: Mapping[str, Array]
    attributes: Mapping[str, Array]


@dataclass(frozen=True)
class PieceEncoder:
    """Encodes one piece of a table. It can be pickled, to run on another machine."""

    bundle: Bundle
    scope: StoredScope
    key: str
    attributes: tuple[Input, ...] = ()

    @cached_property
    def encode(self) -> Encoder:
        return Encoder(open_engine(self.bundle), self.bundle.schema, self.scope, self.key)

    def __reduce__(self) -> tuple[object, ...]:
        return PieceEncoder, (self.bundle, self.scope, self.key, self.attributes)

    def __call__(self, piece: Chunk) -> Encoded:
        place = Place(piece.file, piece.rows, piece.lines)
        with place.located():
            profiles = as_frame(piece.data)
            ids = read_ids(profiles, self.key)
            attributes = {spec.name: _attribute(profiles, spec) for spec in self.attributes}
            return Encoded(place, piece.size, ids, self.encode(profiles, ids), attributes)


class TableBuilder:
    """Writes the table of one scope into a bundle's folder."""

    def __init__(self, step: PieceEncoder, folder: Path) -> None:
        self._step = step
        self._writer = ProfileTableWriter(folder / folder_name(step.scope))
        self._ids: list[Ids] = []
        self._places: list[Place] = []

    def add(self, table: files.Table, mapper: Mapper | None) -> list[Ids]:
        """Encode all of the table's rows, and return their ids in parts."""
        pieces = _pieces(table.chunks(self._types(table)))
        with progress(f"Encoding {self._step.scope}s", table.size) as advance:
            for encoded in (mapper or thread_map)(self._step, pieces):
                with encoded.place.located():
                    self.add_encoded(encoded.ids, encoded.tensors, encoded.attributes)
                self._places.append(encoded.place)
                advance(encoded.size)
        if _is_delimited(table) and self._ids and all(map(_written_as_floats, self._ids)):
            reason = "found ids written like 7.0, which may have lost digits; save them as integers"
            raise locate(self._places, InputError(reason, 0, self._step.key))
        return list(self._ids)

    def add_encoded(
        self, ids: Ids, tensors: Mapping[str, Array], attributes: Mapping[str, Array]
    ) -> None:
        self._writer.append(tensors, attributes)
        # A copy, because a view would keep all that was read with it in memory.
        self._ids.append(ids.copy() if isinstance(ids, np.ndarray) else pa.concat_arrays([ids]))

    def finish(self, integers: bool, default: Mapping[str, Array] | None) -> Bundle:
        """The bundle with this table. `integers` lets ids in decimal text become integers."""
        bundle, scope, index = self._step.bundle, self._step.scope, self._index(integers)
        layout = self._writer.finish(index, default)
        key = Key(self._step.key, "integer" if isinstance(index.ids, np.ndarray) else "string")
        keys: dict[str, Any] = {f"{scope}_key": key}
        tables = {**bundle.tables, folder_name(scope): asdict(layout)}
        return replace(bundle, schema=replace(bundle.schema, **keys), tables=tables)

    def _types(self, table: files.Table) -> files.Types:
        step = self._step
        key = table.require(step.key, "the ids")
        inputs = [spec for spec in step.bundle.schema.scoped(step.scope) if spec.used]
        # The key is not parsed, so that an id keeps its leading zeros.
        as_id = files.TEXT if is_string(table.schema.field(key).type) else None
        # A column with two uses is read for the later, which keeps more of what was written.
        categories = [spec for spec in inputs if spec.dtype == "category"]
        types = table.types_for(inputs) | table.types_for(step.attributes)
        return {**types, **table.types_for(categories), key: as_id}

    def _index(self, integers: bool) -> Index:
        try:
            return build_index(joined(self._ids, integers), self._step.key)
        except InputError as error:
            raise locate(self._places, error) from None


def store_profiles(bundle: Bundle, source: Profiles, folder: Path, mapper: Mapper | None) -> Bundle:
    """Write the table into `folder`, and return the bundle with it."""
    step = PieceEncoder(bundle, source.scope, source.key, source.attributes)
    default = None if source.default is None else _default(step, source.default)
    builder = TableBuilder(step, folder)
    builder.add(source.table, mapper)
    stored = source.table.schema.field(source.table.require(source.key)).type
    return builder.finish(not is_string(stored) or _is_delimited(source.table), default)


def _is_delimited(table: files.Table) -> bool:
    """There all is text, so only the ids themselves can say that they are integers."""
    return table.sources[0].format == "csv"


def _written_as_floats(ids: Ids) -> bool:
    return bool(pc.all(pc.match_substring_regex(ids, r"^-?\d+\.0+$")).as_py())


def _default(step: PieceEncoder, table: files.Table) -> dict[str, Array]:
    try:
        row = table.read(table.types_for(step.bundle.schema.scoped(step.scope)))
        if row.num_rows != 1:
            raise InputError(f"expected one row, found {row.num_rows}")
        return step.encode(as_frame(row))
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


def _attribute(profiles: Frame, spec: Input) -> Array:
    column = profiles.column(column_position(profiles.names, spec.name, "an attribute"))
    # It is still text if it is also the id, or a category of the model.
    if is_text(column):
        kind = input_type(spec, files.TEXT)
        column = from_arrow(convert(column, kind, spec.name, files.Options()))
    return as_tensor(column, spec)
