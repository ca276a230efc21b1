"""JSON Lines, and a small JSON file that holds one list of rows.

Any row may bring a new key or a wider type, so the file is read once for its schema. Arrow's own
reader would round large ids and turn text that looks like a date into one.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.errors import InputError
from shortlist.files.chunks import Chunk, Loader, OpenFile, Place, Types, batch_of
from shortlist.files.convert import TEXT
from shortlist.files.lines import LONGEST_RECORD, Block, blocks, contents, head
from shortlist.files.options import Options
from shortlist.inputs.frame import Arrow

MOST_KEYS = 100_000

_MISFITS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def open_jsonlines(path: Path, options: Options) -> OpenFile:
    listed = head(path, options.encoding).lstrip().startswith("[")
    read = partial(_listed if listed else blocks, path, options.encoding)
    kinds: dict[str, Arrow] = {}
    total = 0
    for block in read():
        rows, _ = _rows(block)
        total += len(rows)
        keys = dict.fromkeys(key for row in rows for key in row)
        if len(kinds.keys() | keys) > MOST_KEYS:
            raise InputError(f"{path}: expected up to {MOST_KEYS} different keys, found more")
        for key in keys:
            kinds[key] = _wider(kinds.get(key, pa.null()), _kind([row.get(key) for row in rows]))
    if not kinds:
        raise InputError(f"{path}: the file is empty; expected a JSON object on each line")
    schema = pa.schema(kinds.items())
    size = path.stat().st_size
    return OpenFile(
        str(path), "jsonl", schema, size, lambda: (_Part(b, schema) for b in read()), total
    )


def _listed(path: Path, encoding: str) -> Iterator[Block]:
    text = bytearray()
    for block in blocks(path, encoding):
        text += contents(block.records)
        if len(text) > LONGEST_RECORD:
            raise InputError(
                f"{path}: a JSON list may take {LONGEST_RECORD >> 20} MB; write one object per line"
            )
    try:
        records = pa.array([json.dumps(row) for row in json.loads(text)], pa.binary())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: expected a JSON list of objects ({error})") from None
    yield Block(str(path), records, 1, np.arange(len(records)) + 1, path.stat().st_size)


def _rows(block: Block) -> tuple[list[dict[str, Any]], Place]:
    records, place = block.without(r"^\s*$")
    rows = []
    for index, record in enumerate(records.to_pylist()):
        try:
            row = json.loads(record)
            if not isinstance(row, dict):
                raise ValueError(f"found {type(row).__name__}")
        except (ValueError, RecursionError) as error:
            reason = f"expected one JSON object on the line ({getattr(error, 'msg', error)})"
            raise place.locate(InputError(reason, index)) from None
        rows.append(row)
    return rows, place


def _kind(values: Sequence[Any]) -> Arrow:
    """Values that no Arrow type holds exactly are kept as text."""
    with suppress(*_MISFITS):
        return pa.array(values).type
    with suppress(*_MISFITS):
        if all(value is None or type(value) is int for value in values):
            return pa.array(values, pa.uint64()).type
    return TEXT


def _wider(one: Arrow, other: Arrow) -> Arrow:
    if {one, other} == {pa.int64(), pa.uint64()}:
        return TEXT
    try:
        schemas = [pa.schema([("", one)]), pa.schema([("", other)])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT


@dataclass(frozen=True)
class _Part:
    block: Block
    schema: Arrow

    def loaders(self, types: Types) -> Iterator[Loader]:
        yield partial(self._read, types)

    def _read(self, types: Types) -> Chunk:
        rows, place = _rows(self.block)
        with place.located():
            columns = {name: self._column(name, [row.get(name) for row in rows]) for name in types}
        data = batch_of(columns, len(rows))
        return Chunk(place.file, place.rows, place.lines, data=data, size=self.block.size)

    def _column(self, name: str, values: list[Any]) -> Arrow:
        kind = self.schema.field(name).type
        if kind == TEXT:
            values = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        try:
            return pa.array(values, kind)
        except _MISFITS as error:
            raise InputError(f"expected values of one kind ({error})"[:300], column=name) from None
