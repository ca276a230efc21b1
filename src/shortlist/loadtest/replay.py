"""Cuts a data file into the requests that its rows once were."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.errors import InputError
from shortlist.files import TEXT, Options, Table, Types, input_type, open_table
from shortlist.inputs.binding import Names
from shortlist.inputs.frame import EMPTY, Array, Arrow
from shortlist.inputs.request import Request, as_ids
from shortlist.inputs.tables import as_frame
from shortlist.schema import Input, Key, Schema

MAX_BYTES = 256 << 20
MAX_REQUESTS = 20_000


@dataclass(frozen=True)
class Replay:
    path: Path
    options: Options
    group: str | None = None

    def requests(self, schema: Schema, candidates: int) -> tuple[list[Request], bool]:
        """The requests, and whether they cover the file. Without groups, `candidates` cuts it."""
        keys = [key.column for key in (schema.item_key, schema.user_key) if key]
        expect = (*keys, *filter(None, [self.group]))
        table = open_table(self.path, replace(self.options, model=schema, expect=expect))
        group = table.require(self.group, "--group") if self.group else table.layout.group
        item, user = (key and table.find(key.column) for key in (schema.item_key, schema.user_key))
        stored = {scope for scope, column in (("item", item), ("user", user)) if column}
        inputs = _inputs(table, schema, [i for i in schema.inputs if i.scope not in stored], group)

        types = dict.fromkeys([group] if group else [])
        types |= _key_type(table, item, schema.item_key) | _key_type(table, user, schema.user_key)
        types |= {c: input_type(spec, table.schema.field(c).type) for spec, c in inputs.items()}
        data, whole = _head(table, types, [column for column in (item, user) if column])
        groups = _groups(data, [column for column in (group, user) if column], candidates)
        requests = _requests(data, groups[:MAX_REQUESTS], inputs, item, user)
        return list(requests), whole and len(groups) <= MAX_REQUESTS


def _inputs(
    table: Table, schema: Schema, wanted: list[Input], group: str | None
) -> dict[Input, str]:
    """Each input's column: by name, or by position where the file or the model has no names."""
    found = Names(table.names, [spec.name for spec in schema.inputs]).positions(wanted)
    unnamed = table.layout.features or (not schema.named and [n for n in table.names if n != group])
    if not found and unnamed and len(unnamed) == len(wanted):
        return dict(zip(wanted, unnamed, strict=True))
    for spec in wanted:
        if spec.used and spec.name not in found:
            table.require(spec.name, "the model's input")
    return {spec: table.names[found[spec.name]] for spec in wanted if spec.name in found}


def _key_type(table: Table, column: str | None, key: Key | None) -> dict[str, Arrow]:
    if not column or not key:
        return {}
    stored = table.schema.field(column).type
    if key.dtype == "string":
        return {column: TEXT}
    return {column: stored if pa.types.is_integer(stored) else pa.int64()}


def _head(table: Table, types: Types, keys: list[str]) -> tuple[Arrow, bool]:
    """The first rows, and whether they are all."""
    batches, size, chunks = [], 0, table.chunks(types)
    for chunk in chunks:
        with chunk.located():
            for column in keys:
                as_ids(chunk.data[column], column)
        batches.append(chunk.data)
        if (size := size + chunk.data.nbytes) >= MAX_BYTES:
            break
    if not batches:
        raise InputError(f"{table.name}: expected rows to replay, found none")
    return pa.Table.from_batches(batches), next(chunks, None) is None


def _groups(data: Arrow, columns: list[str], candidates: int) -> list[Array]:
    """The rows of each request, in order of first appearance."""
    rows = np.arange(data.num_rows)
    if not columns:
        return np.split(rows, rows[candidates::candidates])
    codes = np.zeros(len(rows), np.int64)
    for column in columns:
        own = data[column].combine_chunks().dictionary_encode(null_encoding="encode").indices
        codes = codes * len(rows) + own.to_numpy()
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def _requests(
    data: Arrow,
    groups: list[Array],
    inputs: Mapping[Input, str],
    item: str | None,
    user: str | None,
) -> Iterator[Request]:
    rows = np.concatenate(groups)
    firsts = np.repeat([group[0] for group in groups], [len(group) for group in groups])
    own, shared = {}, {}
    for spec, name in inputs.items():
        column = data[name]
        once = spec.scope in ("context", "user") and column.take(rows).equals(column.take(firsts))
        (shared if once else own)[spec.name] = column
    whole = Request(as_frame(own), ids=as_ids(data[item]) if item else None)
    context = as_frame(shared)
    for group in groups:
        yield replace(
            whole.take(group),
            context=context.take(group[:1]) if shared else EMPTY,
            user=data[user][int(group[0])].as_py() if user else None,
        )
