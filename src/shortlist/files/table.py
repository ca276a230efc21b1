"""One face on any file, set of files or table in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from shortlist.errors import InputError, preview, repeated
from shortlist.files.chunks import Chunk, Loader, OpenFile, Part, Types, batch_of
from shortlist.files.convert import TEXT, convert, input_type
from shortlist.files.discovery import find_files, open_file, partitions
from shortlist.files.formats.parquet import open_memory
from shortlist.files.options import Options
from shortlist.files.parallel import thread_map
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import Arrow
from shortlist.schema import Input

T = TypeVar("T")
Constants = Mapping[str, str | None]


def open_table(source: object, options: Options | None = None) -> "Table":
    """From a path, a folder, a glob, or a pandas, Arrow or polars table or a dict of columns."""
    options = options or Options()
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | PathLike):
        return Table("the table", [open_memory(source)], [{}], options)
    root = Path(source).expanduser()
    files = find_files(root)
    sources = [open_file(file, options) for file in files]
    return Table(str(source), sources, [partitions(file, root) for file in files], options)


class Table:
    """Can be read any number of times, and gives the same chunks each time."""

    def __init__(
        self,
        name: str,
        sources: Sequence[OpenFile],
        constants: Sequence[Constants],
        options: Options,
    ) -> None:
        self.name, self.sources, self._options = name, sources, options
        self._constants = [
            {key: value for key, value in pairs.items() if key not in source.schema.names}
            for source, pairs in zip(sources, constants, strict=True)
        ]
        self.schema = _common_schema(sources, self._constants, options.ragged)
        """The columns as stored. In a delimited file all are text."""
        self.names: tuple[str, ...] = tuple(self.schema.names)
        for source, pairs in zip(sources, self._constants, strict=True):
            pairs |= dict.fromkeys({*self.names} - {*source.schema.names, *pairs})
        self.layout = sources[0].layout
        self.size = sum(source.size for source in sources)
        """The total for a progress bar, of which each chunk has a share."""
        counts = [source.rows for source in sources if source.rows is not None]
        self.rows = sum(counts) if len(counts) == len(sources) else None
        self.files = tuple(Path(source.name) for source in sources if source.format != "memory")
        self._index = Names(self.names)

    @property
    def uniform(self) -> bool:
        """Whether every file holds just the table's columns, in its order and of its types."""
        return all(source.schema.equals(self.schema) for source in self.sources)

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name."""
        position = self._index.find(name)
        return None if position is None else self.names[position]

    def require(self, name: str, purpose: str = "") -> str:
        found = self.find(name)
        if found is None:
            raise InputError(
                f"{self.name}: expected a column {name!r}{purpose and ' for ' + purpose}, "
                f"found {preview(self.names, 12)}"
            )
        return found

    def types_for(self, inputs: Sequence[Input]) -> dict[str, Arrow | None]:
        """What to read for those of a model's inputs that the table has."""
        found = Names(self.names, [spec.name for spec in inputs]).positions(inputs)
        fields = {
            spec: self.schema.field(found[spec.name]) for spec in inputs if spec.name in found
        }
        return {field.name: input_type(spec, field.type) for spec, field in fields.items()}

    def chunks(self, types: Types | None = None) -> Iterator[Chunk]:
        """The chunks that have rows, in order, decoded on all cores. By default, all as stored."""
        return (chunk for chunk in self.map(lambda chunk: chunk, types) if chunk.data.num_rows)

    def map(self, function: Callable[[Chunk], T], types: Types | None = None) -> Iterator[T]:
        """Calls `function` on the thread that decoded the chunk, even for one with no rows."""
        return thread_map(lambda load: function(load()), self.loaders(types))

    def read(self, types: Types | None = None) -> Arrow:
        """All rows as one pyarrow.Table."""
        batches = [chunk.data for chunk in self.chunks(types)]
        return pa.Table.from_batches(batches, None if batches else self.schema_for(types))

    def schema_for(self, types: Types | None) -> Arrow:
        if types is None:
            return self.schema
        fields = ((self.schema.field(name), kind) for name, kind in types.items())
        return pa.schema([f if kind is None else f.with_type(kind) for f, kind in fields])

    def loaders(self, types: Types | None = None) -> Iterator[Loader]:
        types = dict.fromkeys(self.names) if types is None else types
        for part in self.parts():
            yield from part.loaders(types)

    def parts(self) -> Iterator[Part]:
        stored = dict(zip(self.names, self.schema.types, strict=True))
        for source, constants in zip(self.sources, self._constants, strict=True):
            for part in source.parts():
                yield _Typed(part, stored, constants, self._options, source.decimal)


def _common_schema(
    sources: Sequence[OpenFile], constants: Sequence[Constants], ragged: bool
) -> Arrow:
    schemas = [
        pa.schema([*source.schema, *((key, TEXT) for key in pairs)], source.schema.metadata)
        for source, pairs in zip(sources, constants, strict=True)
    ]
    for source, schema in zip(sources, schemas, strict=True):
        if twice := repeated(schema.names):
            raise InputError(
                f"{source.name}: found duplicate columns {preview(twice)}; rename them"
            )
        if not ragged and (odd := set(schema.names) ^ set(schemas[0].names)):
            raise InputError(
                f"{source.name} and {sources[0].name} differ in the "
                f"columns {preview(sorted(odd))}; "
                "give files with the same columns"
            )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{sources[0].name} and the files after it disagree: {error}") from None


@dataclass(frozen=True)
class _Typed:
    """A format's part, with its columns brought to the types asked for."""

    part: Part
    stored: Mapping[str, Arrow]
    constants: Constants
    options: Options
    decimal: str | None

    def loaders(self, types: Types) -> Iterator[Loader]:
        own = {name: kind for name, kind in types.items() if name not in self.constants}
        wanted = pa.schema([(n, self.stored[n] if k is None else k) for n, k in types.items()])
        texts = {name for name, kind in types.items() if kind is not None and kind == TEXT}
        for load in self.part.loaders(own):
            yield partial(self._load, load, wanted, texts)

    def _load(self, load: Loader, wanted: Arrow, texts: set[str]) -> Chunk:
        chunk = load()
        if not texts and chunk.data.schema.equals(wanted):
            return chunk
        rows = chunk.data.num_rows
        found = dict(zip(chunk.data.schema.names, chunk.data.columns, strict=True))
        for name, value in self.constants.items():
            found[name] = pa.repeat(
                pa.scalar(value, TEXT if value is not None else self.stored[name]), rows
            )
        columns = {}
        with chunk.located():
            for name, kind in zip(wanted.names, wanted.types, strict=True):
                columns[name] = column = found[name]
                if column.type != kind or name in texts:
                    columns[name] = convert(column, kind, name, self.options, self.decimal)
        return replace(chunk, data=batch_of(columns, rows))
