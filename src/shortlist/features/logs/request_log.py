"""The request log: a row for each scored candidate, with its inputs as the model got them."""

import logging
import random
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.features.declarations import CODES_SUFFIX
from shortlist.features.events.batch import REQUEST_ID
from shortlist.features.logs import writer
from shortlist.features.logs.columns import id_text, to_arrow
from shortlist.files import TIME
from shortlist.inputs.binding import Binding, Names, bind, column_at
from shortlist.inputs.frame import Array, Arrow, Column, Frame, Unreadable
from shortlist.inputs.request import Call, Request
from shortlist.monitoring import CounterMetric
from shortlist.results import Scores, rank_request
from shortlist.schema import Input, Schema

USER_KEY, ITEM_KEY = b"shortlist.user_column", b"shortlist.item_column"
REQUEST_TIME, SERVED_RANK = "request_time", "served_rank"
MAX_WAITING_BYTES = 4 * writer.FLUSH_BYTES
_ROW_BYTES = 150
"""About what the columns other than inputs take."""
_DROPPED = CounterMetric(
    "request_log_dropped", "Sampled requests that were not logged: the disk was slow or failed."
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Served:
    time: float
    request: Request
    scores: Scores
    schema: Schema
    top_k: int | None
    output: str | None


class RequestLog:
    """Written from a thread. It drops requests, and says so, rather than make serving wait."""

    def __init__(self, folder: Path, sample: float = 1.0) -> None:
        writer.check_writable(folder)
        writer.FAILURES.add(0, "requests")
        _DROPPED.add(0)
        self._folder, self._sample = folder, sample
        self._waiting: list[_Served] = []
        self._size = self._dropped = 0
        self._closed = False
        self._lock, self._due = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="request-log", daemon=True)
        self._thread.start()

    def offer(self, call: Call, request: Request, scores: Scores, schema: Schema) -> None:
        """`request` is the call's, with its live inputs filled."""
        if not request.rows or random.random() >= self._sample:
            return
        size = _bytes(request.candidates) + request.rows * (_bytes(request.context) + _ROW_BYTES)
        size += 0 if request.items is None else _bytes(request.items)
        with self._lock:
            if self._size + size > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            served = _Served(time.time(), request, scores, schema, call.top_k, call.output)
            self._waiting.append(served)
            self._size += size
            if self._size >= writer.FLUSH_BYTES:
                self._due.set()

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait(writer.FLUSH_SECONDS)
            with self._lock:
                self._due.clear()
                waiting, dropped, last = self._waiting, self._dropped, self._closed
                self._waiting, self._size, self._dropped = [], 0, 0
            if dropped:
                _DROPPED.add(dropped)
                _logger.warning("log_entries_dropped", extra={"fields": {"count": dropped}})
            _write(self._folder, waiting)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._due.set()
        self._thread.join()


def _bytes(frame: Frame) -> int:
    return sum(getattr(part, "nbytes", 0) for part in (frame.matrix, *frame.others.values()))


def _write(folder: Path, entries: list[_Served]) -> None:
    """Requests of one layout are joined first, so the work for each column is done once."""
    groups: dict[tuple[str, object], list[_Served]] = defaultdict(list)
    for served in entries:
        request = served.request
        place = "/".join(next(iter(served.scores.versions.items())))
        kinds = _kinds(request.candidates), _kinds(request.context)
        alone = None if request.items is None else id(served)
        groups[place, (id(served.schema), request.layout, kinds, alone)].append(served)
    files: dict[tuple[str, Arrow], list[tuple[Arrow, int]]] = defaultdict(list)
    for (place, _), group in groups.items():
        with _failing_alone(len(group)):
            for table in _with_fresh_profiles(_table(group), group[0]):
                if table.num_rows:
                    files[place, table.schema].append((table, len(group)))
    for (place, _), parts in files.items():
        with _failing_alone(sum(requests for _, requests in parts)):
            table = pa.concat_tables(table for table, _ in parts)
            writer.write_file(folder / place / writer.file_name(table), table)


@contextmanager
def _failing_alone(requests: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        writer.FAILURES.add(1, "requests")
        _DROPPED.add(requests)
        fields, unforeseen = (
            {"count": requests, "reason": str(error)},
            not isinstance(error, OSError),
        )
        _logger.error("log_not_written", exc_info=unforeseen, extra={"fields": fields})


def _kinds(frame: Frame) -> object:
    others: Any = frame.others
    return tuple(
        (at, (c.dtype, c.shape[1:]) if isinstance(c, np.ndarray) else getattr(c, "type", None))
        for at, c in others.items()
    )


def _table(group: Sequence[_Served]) -> Arrow:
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


def _request_id(served: _Served) -> str:
    return served.scores.request_id or served.request.request_id or secrets.token_hex(8)


def _versions(scores: Scores) -> str:
    return " ".join(f"{model}:{version}" for model, version in scores.versions.items())


def _scored(scores: Scores) -> Array:
    return np.ones(len(scores.values), bool) if scores.unscored is None else ~scores.unscored


def _ranks(served: _Served) -> Array:
    """From 1, with 0 for a candidate that was not returned."""
    scores = served.scores
    output = served.output if served.output in scores.outputs else scores.outputs[0]
    order = rank_request(scores, served.request, served.top_k, output).indices
    ranks = np.zeros(len(scores.values), np.int32)
    ranks[order] = np.arange(1, len(order) + 1)
    return ranks


def _inputs(group: Sequence[_Served], owners: Array) -> dict[str, Arrow]:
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
    places = names.positions(served.schema.scoped("item"))
    for spec in served.schema.scoped("item"):
        if spec.name in places and spec.name not in fresh.column_names:
            column = _logged(items.column(places[spec.name]), spec)
            fresh = fresh.append_column(spec.name, column.take(rows.drop_null()))
    yield fresh
