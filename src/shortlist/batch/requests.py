"""Turns rows into the requests that a server would get."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shortlist.batch.groups import require_ids, split
from shortlist.batch.wiring import Wiring
from shortlist.files.convert import is_string
from shortlist.inputs.frame import EMPTY, Array, Arrow, Frame
from shortlist.inputs.ids import as_ids, from_cells
from shortlist.inputs.request import Request
from shortlist.inputs.tables import as_frame


def requests(
    wiring: Wiring, data: Arrow, groups: Arrow | None = None
) -> Iterator[tuple[Array, Request]]:
    """A request for each set of rows that agree on group, user and context, with those rows."""
    item, user = wiring.item, wiring.user
    ids = None if item is None else as_ids(_keys(wiring, data, item), item)
    users = None if user is None else _keys(wiring, data, user)
    whole, shared = Request(_candidates(wiring, data), ids=ids), data.select(wiring.shared)
    keys = [key for key in (groups, users, *shared.columns) if key is not None]
    if not keys:
        yield np.arange(data.num_rows), replace(whole, context=_context(wiring, shared, 0))
        return
    for rows in split(keys):
        request = whole.take(rows)
        request.context = _context(wiring, shared, rows[0])
        request.user = None if users is None else users[rows[0]].as_py()
        yield rows, request


def _keys(wiring: Wiring, data: Arrow, name: str) -> Arrow:
    column = data[name]
    floats = pa.types.is_floating(column.type)
    ids = pa.array(as_ids(column, name)) if floats else require_ids(column, name)
    return from_cells(ids) if name in wiring.integer_keys and is_string(ids.type) else ids


def _candidates(wiring: Wiring, data: Arrow) -> Frame:
    if not wiring.candidates:
        return Frame(data.num_rows, names=())
    frame = as_frame(data.select(wiring.candidates))
    return replace(frame, names=None) if wiring.positional else frame


def _context(wiring: Wiring, shared: Arrow, row: int) -> Frame:
    columns = dict(zip(wiring.shared, shared.slice(row, 1).columns, strict=True))
    columns.update(wiring.constants)
    return as_frame(pa.record_batch(columns)) if columns else EMPTY
