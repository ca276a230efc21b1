"""The request log's rows: one for each scored candidate, with its inputs as the model got them."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.features.declarations import CODES_SUFFIX
from shortlist.features.events.batch import REQUEST_ID
from shortlist.features.logs.columns import id_text, to_arrow
from shortlist.files import TIME
from shortlist.inputs.binding import Binding, Names, bind, column_at
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Unreadable
from shortlist.inputs.request import Request
from shortlist.results import Scores, rank_request
from shortlist.schema import Input, Schema

USER_KEY, ITEM_KEY = b"shortlist.user_column", b"shortlist.item_column"
REQUEST_TIME, SERVED_RANK = "request_time", "served_rank"


@dataclass(frozen=True)
class Served:
    time: float
    request: Request
    scores: Scores
    schema: Schema
    top_k: int | None
    output: str | None


def tables_of(group: Sequence[Served]) -> Iterator[Arrow]:
    """For requests to one model, with one layout and the same `column_kinds`."""
    return _with_fresh_profiles(_table(group), group[0])


def column_kinds(frame: Frame) -> object:
    others: Any = frame.others
    return tuple(
        (at, (c.dtype, c.shape[1:]) if isinstance(c, np.ndarray) else getattr(c, "type", None))
        for at, c in others.items()
    )


def _table(group: Sequence[Served]) -> Arrow:
    first, schema = group[0].request, group[0].schema
    owners = np.repeat(np.arange(len(group)), [served.request.rows for served in group])
    users = [None if served.request.user is None else str(served.request.user) for served in group]
    user = schema.user_key.column if schema.user_key else "user_id"
    item = schema.item_key.column if schema.item_key else "item_id"
    per_request = {
        REQUEST_ID: pa.array(list(map(_request_id, group))),
        REQUEST_TIME: pa.array([int(served.time * 1e6) for served in group], TIME),
        "request_raw": pa.array([served.request.raw for served in group]),
        "served_versions": pa.array([_versions(served.scores) for served in group]),
        "served_flags": pa.array([",".join(served.scores.flags) for served in group]),
        user: pa.array(users, pa.string()),
    }
    columns = {name: values.take(owners) for name, values in per_request.items()}
    columns[item] = pa.nulls(len(owners), pa.string())
    if first.ids is not None:
        columns[item] = pa.concat_arrays([id_text(served.request.ids, item) for served in group])
    # Such a request brought the profile instead, and scoring refuses a column of empty keys.
    if schema.user_key and first.user is None:
        del columns[user]
    if schema.item_key and first.ids is None:
        del columns[item]
    columns |= _inputs(group, owners)
    values = np.concatenate([served.scores.values for served in group]).astype(np.float64)
    for output, scores in zip(schema.outputs, values.reshape(len(owners), -1).T, strict=True):
        columns["served_score" if values.ndim == 1 else f"served_score_{output}"] = scores
    ranks = np.concatenate(list(map(_ranks, group)))
    columns[SERVED_RANK] = pa.array(ranks, mask=ranks == 0)
    table = pa.table(columns, metadata={USER_KEY: user, ITEM_KEY: item})
    return table.filter(np.concatenate([_scored(served.scores) for served in group]))


def _request_id(served: Served) -> str:
    return served.scores.request_id or served.request.request_id or secrets.token_hex(8)


def _versions(scores: Scores) -> str:
    return " ".join(f"{model}:{version}" for model, version in scores.versions.items())


def _scored(scores: Scores) -> Array:
    return np.ones(len(scores.values), bool) if scores.unscored is None else ~scores.unscored


def _ranks(served: Served) -> Array:
    """From 1, with 0 for a candidate that was not returned."""
    scores = served.scores
    output = served.output if served.output in scores.outputs else scores.outputs[0]
    order = rank_request(scores, served.request, served.top_k, output).indices
    ranks = np.zeros(len(scores.values), np.int32)
    ranks[order] = np.arange(1, len(order) + 1)
    return ranks


def _inputs(group: Sequence[Served], owners: Array) -> dict[str, Arrow]:
    first, schema = group[0].request, group[0].schema
    candidates = _stacked([served.request.candidates for served in group])
    context = _stacked([served.request.context for served in group])
    binding = bind(schema, first.layout)
    columns = {}
    # A place past the frame is an id that the model adds as an input, and the log has already.
    for spec in schema.inputs:
        unused = not spec.used and _unreadable(spec.name, binding, candidates, context)
        if unused or spec.name.endswith(CODES_SUFFIX):
            continue
        if (at := binding.context.get(spec.name, context.width)) < context.width:
            columns[spec.name] = _logged(context.column(at), spec).take(owners)
        elif (at := binding.candidates.get(spec.name, candidates.width)) < candidates.width:
            columns[spec.name] = _logged(column_at(candidates, at, spec), spec)
    return columns


def _logged(column: Column, spec: Input) -> Arrow:
    """In the input's own shape, since a model takes [[1.0]] for 1.0 and a file cannot."""
    fixed = -1 not in spec.shape
    if fixed and isinstance(column, np.ndarray) and column.size == len(column) * spec.width:
        column = column.reshape(len(column), *spec.shape)
    return to_arrow(column)


def _unreadable(name: str, binding: Binding, candidates: Frame, context: Frame) -> bool:
    column = candidates.others.get(binding.candidates.get(name, -1))
    return isinstance(context.others.get(binding.context.get(name, -1), column), Unreadable)


def _stacked(frames: Sequence[Frame]) -> Frame:
    first = frames[0]
    matrices: list[Any] = [frame.matrix for frame in frames]
    others = {at: _joined([frame.others[at] for frame in frames]) for at in first.others}
    matrix = None if first.matrix is None else np.concatenate(matrices)
    return Frame(sum(frame.rows for frame in frames), matrix, first.names, others)


def _joined(parts: list[Any]) -> Column:
    if isinstance(parts[0], Unreadable):
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _with_fresh_profiles(table: Arrow, served: Served) -> Iterator[Arrow]:
    """Rows whose item profile came with the request are set apart, with that profile as columns."""
    items, key = served.request.items, served.schema.item_key
    if items is None or key is None or not items.rows:
        yield table
        return
    names = Names(items.names or ())
    ids = id_text(items.column(names.find(key.column) or 0), key.column)
    rows = pc.index_in(table[key.column], ids)
    yield table.filter(rows.is_null())
    fresh = table.filter(rows.is_valid())
    places = names.positions(served.schema.scoped("item"))
    for spec in served.schema.scoped("item"):
        if spec.name in places and spec.name not in fresh.column_names:
            column = _logged(items.column(places[spec.name]), spec)
            fresh = fresh.append_column(spec.name, column.take(rows.drop_null()))
    yield fresh
