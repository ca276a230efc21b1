"""Cuts a data file into the requests that its rows once were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import require_ids
from shortlist.batch.requests import requests
from shortlist.batch.wiring import wire
from shortlist.errors import InputError
from shortlist.files import Options, Table, Types, open_table
from shortlist.inputs.frame import Arrow
from shortlist.inputs.request import Request
from shortlist.schema import Schema

MAX_BYTES = 256 << 20
MAX_REQUESTS = 20_000


@dataclass(frozen=True)
class Replay:
    path: Path
    options: Options
    group: str | None = None
    context: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()

    def requests(self, schema: Schema, candidates: int) -> tuple[list[Request], bool]:
        """The requests, and whether they cover the file. Without groups, `candidates` cuts it."""
        keys = [key.column for key in (schema.item_key, schema.user_key) if key]
        expect = (*keys, *filter(None, [self.group]))
        table = open_table(self.path, replace(self.options, model=schema, expect=expect))
        group = table.require(self.group, "--group") if self.group else table.layout.group
        grouping = [group] if group else []
        wiring = wire(schema, table, self.context, self.ignore, grouping)
        ids = [*grouping, *filter(None, (wiring.item, wiring.user))]
        data, whole = _head(table, {**dict.fromkeys(grouping), **wiring.types}, ids)
        groups = data[group] if group else None
        if not (group or wiring.user or wiring.shared):
            groups = pa.array(np.arange(data.num_rows) // candidates)
        found = [request for _, request in islice(requests(wiring, data, groups), MAX_REQUESTS + 1)]
        return found[:MAX_REQUESTS], whole and len(found) <= MAX_REQUESTS


def _head(table: Table, types: Types, ids: list[str]) -> tuple[Arrow, bool]:
    """The first rows, and whether they are all."""
    batches, size, chunks = [], 0, table.chunks(types)
    for chunk in chunks:
        with chunk.located():
            for column in ids:
                require_ids(chunk.data[column], column)
        batches.append(chunk.data)
        if (size := size + chunk.data.nbytes) >= MAX_BYTES:
            break
    if not batches:
        raise InputError(f"{table.name}: expected rows to replay, found none")
    return pa.concat_batches(batches), next(chunks, None) is None
