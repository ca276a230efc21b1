"""Turns rows into the requests that a server would get."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.batch.groups import require_ids, split
from shortlist.batch.wiring import Wiring
from shortlist.errors import InputError
from shortlist.files.convert import WHOLE, is_string
from shortlist.inputs.frame import EMPTY, Array, Arrow, Frame
from shortlist.inputs.ids import as_ids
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


@contextmanager
def among(rows: Array) -> Iterator[None]:
    """Moves an error from its row in a request to its row in the batch."""
    try:
        yield
    except InputError as error:
        row = None if error.row is None else int(rows[error.row])
        raise InputError(error.reason, row, error.column) from None


def _keys(wiring: Wiring, data: Arrow, name: str) -> Arrow:
    ids = require_ids(data[name], name)
    if name in wiring.integer_keys and is_string(ids.type) and pc.ends_with(ids, ".0").true_count:
        return pc.replace_substring_regex(ids, WHOLE, r"\1")
    return ids


def _candidates(wiring: Wiring, data: Arrow) -> Frame:
    if not wiring.candidates:
        return Frame(data.num_rows, names=())
    frame = as_frame(data.select(wiring.candidates))
    return replace(frame, names=None) if wiring.positional else frame


def _context(wiring: Wiring, shared: Arrow, row: int) -> Frame:
    columns = dict(zip(wiring.shared, shared.slice(row, 1).columns, strict=True))
    columns.update(wiring.constants)
    return as_frame(pa.record_batch(columns)) if columns else EMPTY
