"""The request log: a row for each scored candidate, with its inputs as the model got them."""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.features.logs.columns import id_text, to_arrow
from shortlist.features.logs.writer import Spool
from shortlist.files import TIME
from shortlist.inputs.binding import Binding, Names, column_at
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Unreadable
from shortlist.inputs.request import Call, Request
from shortlist.results import Scores, rank
from shortlist.runtime.profiles.plans import make_plan
from shortlist.schema import Schema

USER_KEY, ITEM_KEY = b"shortlist.user_column", b"shortlist.item_column"
REQUEST_TIME, SERVED_RANK = "request_time", "served_rank"
_ROW_BYTES = 150
"""About what the columns other than inputs take."""


@dataclass(frozen=True)
class _Served:
    time: float
    request: Request
    scores: Scores
    schema: Schema
    top_k: int | None
    output: str | None


class RequestLog:
    def __init__(self, folder: Path, sample: float = 1.0) -> None:
        self._sample, self._spool = sample, Spool(folder, _tables)

    def offer(self, call: Call, request: Request, scores: Scores, schema: Schema) -> None:
        """`request` is the call's, with its live inputs filled."""
        if request.rows and random.random() < self._sample:
            size = _bytes(request.candidates) + request.rows * (
                _bytes(request.context) + _ROW_BYTES
            )
            size += 0 if request.items is None else _bytes(request.items)
            served = _Served(time.time(), request, scores, schema, call.top_k, call.output)
            self._spool.offer(served, size)

    def close(self) -> None:
        self._spool.close()


def _bytes(frame: Frame) -> int:
    return sum(getattr(part, "nbytes", 0) for part in (frame.matrix, *frame.others.values()))


def _tables(entries: list[_Served]) -> Iterator[tuple[str, Arrow]]:
    """Requests of one layout are joined first, so the work for each column is done once."""
    groups: dict[object, list[_Served]] = defaultdict(list)
    for served in entries:
        request = served.request
        place = "/".join(next(iter(served.scores.versions.items())))
        frames = _layout(request.candidates), _layout(request.context)
        alone = None if request.items is None else id(served)
        by_id = request.ids is None, request.user is None
        groups[place, id(served.schema), frames, by_id, alone].append(served)
    files: dict[tuple[str, Arrow], list[Arrow]] = defaultdict(list)
    for group in groups.values():
        place = "/".join(next(iter(group[0].scores.versions.items())))
        for table in _with_fresh_profiles(_table(group), group[0]):
            if table.num_rows:
                files[place, table.schema].append(table)
    for (place, _), tables in files.items():
        yield place, pa.concat_tables(tables)


def _layout(frame: Frame) -> object:
    others: Any = frame.others
    kinds = tuple(
        (at, (c.dtype, c.shape[1:]) if isinstance(c, np.ndarray) else getattr(c, "type", None))
        for at, c in others.items()
    )
    return frame.names, frame.width, kinds


def _table(group: Sequence[_Served]) -> Arrow:
    first, schema = group[0].request, group[0].schema
    owners = np.repeat(np.arange(len(group)), [served.request.rows for served in group])
    users = [None if served.request.user is None else str(served.request.user) for served in group]
    user = schema.user_key.column if schema.user_key else "user_id"
    item = schema.item_key.column if schema.item_key else "item_id"
    per_request = {
        "request_id": pa.array([secrets.token_hex(8) for _ in group]),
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


def _versions(scores: Scores) -> str:
    return " ".join(f"{model}:{version}" for model, version in scores.versions.items())


def _scored(scores: Scores) -> Array:
    return np.ones(len(scores.values), bool) if scores.unscored is None else ~scores.unscored


def _ranks(served: _Served) -> Array:
    """From 1, with 0 for a candidate that was not returned."""
    scores = served.scores
    output = served.output if served.output in scores.outputs else scores.outputs[0]
    order = rank(scores, None, served.top_k, output).indices
    ranks = np.zeros(len(scores.values), np.int32)
    ranks[order] = np.arange(1, len(order) + 1)
    return ranks


def _inputs(group: Sequence[_Served], owners: Array) -> dict[str, Arrow]:
    first, schema = group[0].request, group[0].schema
    candidates = _stacked([served.request.candidates for served in group])
    context = _stacked([served.request.context for served in group])
    by_id = first.ids is not None, first.user is not None
    binding = make_plan(
        schema, candidates.names, candidates.width, context.names or (), *by_id
    ).binding
    columns = {}
    # A place past the frame is an id that the model adds as an input, and the log has already.
    for spec in schema.inputs:
        if not spec.used and _unreadable(spec.name, binding, candidates, context):
            continue
        if (at := binding.context.get(spec.name, context.width)) < context.width:
            columns[spec.name] = to_arrow(context.column(at)).take(owners)
        elif (at := binding.candidates.get(spec.name, candidates.width)) < candidates.width:
            columns[spec.name] = to_arrow(column_at(candidates, at, spec))
    return columns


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


def _with_fresh_profiles(table: Arrow, served: _Served) -> Iterator[Arrow]:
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
    for name, at in names.positions(served.schema.scoped("item")).items():
        if name not in fresh.column_names:
            fresh = fresh.append_column(name, to_arrow(items.column(at)).take(rows.drop_null()))
    yield fresh
