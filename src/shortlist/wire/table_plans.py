"""Reads packed tables in place, and parses each arrangement of their bytes only at first sight.

Callers send the same names and types again and again, and often the same number of rows. If all
the bytes around a table's numbers equal those of an earlier table, its numbers lie where they did.
"""

from dataclasses import dataclass
from struct import Struct
from typing import Any

import numpy as np

from shortlist.inputs.frame import Array, Frame
from shortlist.v1 import ranking_pb2 as pb
from shortlist.wire.fields import Buffer, Span, fields, tag_of
from shortlist.wire.tensors import read_table

_MATRIX, _COLUMNS, _COLUMN_DATA = tag_of(1), tag_of(6), tag_of(3)
_PLANS_PER_SIZE = 4
_BYTES_PER_PLAN = 64 << 10
_BYTES_IN_ALL = 2 << 20
_OVERHEAD_BYTES = 256


@dataclass(frozen=True, slots=True)
class _View:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]

    def of(self, data: Buffer, start: int) -> Array:
        view = np.ndarray(self.shape, self.dtype, data, start + self.offset, self.strides)
        return view.view(np.uint8) != 0 if self.dtype.kind == "b" else view


@dataclass(frozen=True, slots=True)
class _TablePlan:
    pick: Struct
    """Picks out the bytes around the numbers."""
    around: tuple[bytes, ...]
    rows: int
    names: tuple[str, ...] | None
    ordered: bool
    matrix: _View | None
    columns: tuple[tuple[int, _View], ...]


class TableReader:
    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._plans: dict[int, list[_TablePlan]] = {}
        """By the table's size in bytes. An empty list means that the size was seen once."""
        self._names: dict[tuple[str, ...] | None, tuple[str, ...] | None] = {}
        self._bytes = 0

    def read(self, data: Buffer, start: int, end: int) -> Frame:
        plans = self._plans.get(end - start)
        for plan in plans or ():
            if plan.pick.unpack_from(data, start) == plan.around:
                matrix = None if plan.matrix is None else plan.matrix.of(data, start)
                others = {position: view.of(data, start) for position, view in plan.columns}
                return Frame(plan.rows, matrix, plan.names, others, plan.ordered)
        table, frame = self._parse(memoryview(data)[start:end])
        if self._bytes > _BYTES_IN_ALL:
            self._plans, self._names, self._bytes = {}, {}, 0
        elif plans is None:
            self._plans[end - start] = []
            self._bytes += _OVERHEAD_BYTES
        elif learnt := self._plan(memoryview(data)[start:end], table, frame):
            plans[:] = learnt, *plans[: _PLANS_PER_SIZE - 1]
            self._bytes += sum(map(len, learnt.around)) + _OVERHEAD_BYTES * len(learnt.around)
        return frame

    def _parse(self, data: memoryview) -> tuple[pb.Table, Frame]:
        """A matrix that comes first, as every protobuf library writes it, is not copied."""
        tag, start, end = next(fields(data, 0, len(data)), (0, 0, 0))
        table = pb.Table.FromString(bytes(data[end:] if tag == _MATRIX else data))
        matrix = data[start:end] if tag == _MATRIX and not table.matrix else None
        return table, read_table(table, matrix, self._max_rows)

    def _plan(self, data: memoryview, table: pb.Table, frame: Frame) -> _TablePlan | None:
        """None unless the table has only numbers, each column's stored in one piece."""
        arrays: list[Any] = [
            *([] if frame.matrix is None else [frame.matrix]),
            *frame.others.values(),
        ]
        plain = all(type(a) is np.ndarray and a.size for a in arrays)
        if not plain or any(column.nulls for column in table.columns):
            return None
        if len(data) - sum(array.nbytes for array in arrays) > _BYTES_PER_PLAN:
            return None
        spans: list[Span] = []
        for tag, start, end in fields(data, 0, len(data)):
            if tag == _MATRIX and end > start:
                spans.insert(0, (start, end))
            elif tag == _COLUMNS:
                spans += [
                    (s, e) for inner, s, e in fields(data, start, end) if inner == _COLUMN_DATA
                ]
        if [end - start for start, end in spans] != [array.nbytes for array in arrays]:
            return None
        views = [
            _View(a.shape, a.dtype, at, a.strides) for a, (at, _) in zip(arrays, spans, strict=True)
        ]
        layout, at = "", 0
        for start, end in [*sorted(spans), (len(data), len(data))]:
            layout, at = f"{layout}{start - at}s{end - start}x", end
        pick = Struct(layout)
        return _TablePlan(
            pick,
            pick.unpack(data),
            frame.rows,
            self._names.setdefault(frame.names, frame.names),
            frame.ordered,
            None if frame.matrix is None else views.pop(0),
            tuple(zip(frame.others, views, strict=True)),
        )
