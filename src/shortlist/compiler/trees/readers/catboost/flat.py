"""Fields of a FlatBuffer by their number in the schema, without generated classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table
from numpy.typing import DTypeLike

from shortlist.compiler.trees.readers.checks import expect
from shortlist.inputs.frame import Array

BYTE, INT = number_types.Uint8Flags, number_types.Int32Flags
FLOAT, DOUBLE = number_types.Float32Flags, number_types.Float64Flags


@dataclass
class _Buffer:
    """Offsets may all point at one long vector, so reading is rationed by the buffer's size."""

    data: memoryview
    ration: int

    def view(self, start: int, count: int, dtype: DTypeLike) -> Array:
        values = np.frombuffer(self.data, dtype, count, start)
        self.ration -= values.nbytes
        expect(self.ration >= 0, "parts that do not overlap")
        return values


class Record:
    def __init__(self, buffer: _Buffer, pointer: int) -> None:
        self._buffer = buffer
        self._table = Table(buffer.data, pointer + int(buffer.view(pointer, 1, "<u4")[0]))

    @classmethod
    def root(cls, data: memoryview) -> "Record":
        return cls(_Buffer(data, 8 * len(data)), 0)

    def field_count(self) -> int:
        """One more than the highest field that is set."""
        layout = self._table.Pos - int(self._buffer.view(self._table.Pos, 1, "<i4")[0])
        size = int(self._buffer.view(layout, 1, "<u2")[0])
        offsets = np.frombuffer(self._buffer.data, "<u2", max(size // 2 - 2, 0), layout + 4)
        return len(offsets.tobytes().rstrip(b"\0") + b"\0") // 2

    def number(self, field: int, kind: Any, default: float = 0) -> Any:
        return self._table.GetSlot(4 + 2 * field, default, kind)

    def record(self, field: int) -> "Record":
        offset = self._table.Offset(4 + 2 * field)
        expect(offset, "a part that is not there")
        return Record(self._buffer, self._table.Pos + offset)

    def records(self, field: int) -> list["Record"]:
        start, count = self._vector(field)
        return [Record(self._buffer, start + 4 * at) for at in range(count)]

    def array(self, field: int, dtype: DTypeLike) -> Array:
        return self._buffer.view(*self._vector(field), dtype)

    def text(self, field: int) -> str:
        return self.array(field, np.uint8).tobytes().decode(errors="replace")

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)
