"""The protocol's tensors to and from columns."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any, cast

import numpy as np

from shortlist.errors import InputError, TooLargeError, preview
from shortlist.inputs.frame import Array, Arrow
from shortlist.wire.tensors import MAX_AXES, read_numbers, read_text

TEXT = "BYTES"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
_JSON_TYPES: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float, type(None)},
}
_LENGTH = struct.Struct("<I")


@dataclass(slots=True)
class InputTensor:
    """An input whose values have not been looked at yet."""

    name: str
    datatype: str
    shape: tuple[int, ...]
    data: bytes | memoryview | list[Any] | Array
    """Raw, or as values that may be nested. An array holds floats that were read from JSON."""

    def __post_init__(self) -> None:
        shape = self.shape
        if self.datatype not in DTYPES and self.datatype != TEXT:
            known = ", ".join([*DTYPES, TEXT])
            raise self.error(f"expected a datatype among {known}, found {preview([self.datatype])}")
        if len(shape) > MAX_AXES or (shape and min(shape) < 0):
            raise self.error(f"expected up to {MAX_AXES} sizes from 0, found [{preview(shape, 9)}]")
        if prod(filter(None, shape)) > 2**31:
            raise TooLargeError("expected a shape of at most 2^31 values", column=self.name[:80])

    def error(self, reason: str) -> InputError:
        return InputError(reason, column=self.name[:80])

    def read(self, shape: tuple[int, ...]) -> Array | Arrow:
        """The values in this shape, which holds as many as the tensor's own. Raw ones stay put."""
        count = prod(shape)
        if self.datatype == TEXT:
            if count != shape[0]:
                raise self.error(f"expected one string per row, found shape {list(self.shape)}")
            values = self._text(count)
        elif isinstance(self.data, list):
            values = self._numbers(self._flat(self.data))
        elif isinstance(self.data, np.ndarray):
            if self.data.ndim > 1 and self.data.shape != self.shape:
                raise self.error(f"expected data that is flat or nested as {list(self.shape)}")
            with np.errstate(over="ignore"):
                values = self.data.astype(DTYPES[self.datatype], copy=False).ravel()
        else:
            values = read_numbers(self.data, DTYPES[self.datatype], self.name[:80])
        if len(values) != count:
            raise self.error(
                f"expected {count} {self.datatype} values for shape {list(self.shape)}, "
                f"found {len(values)}"
            )
        return values if self.datatype == TEXT else values.reshape(shape)

    def _flat(self, values: list[Any]) -> list[Any]:
        for size in self.shape[1:]:
            if not values or type(values[0]) is not list:
                break
            if any(type(row) is not list or len(row) != size for row in values):
                raise self.error(f"expected data that is flat or nested as {list(self.shape)}")
            values = list(chain.from_iterable(values))
        return values

    def _numbers(self, values: list[Any]) -> Array:
        dtype = DTYPES[self.datatype]
        if odd := set(map(type, values)) - _JSON_TYPES[dtype.kind]:
            found = next(value for value in values if type(value) in odd)
            raise self.error(f"expected {self.datatype} values, found {preview([found])}")
        try:
            with np.errstate(over="ignore"):
                return np.array(values, dtype)
        except OverflowError:
            raise self.error(f"found a value that {self.datatype} cannot hold") from None

    def _text(self, count: int) -> Arrow:
        if isinstance(self.data, list):
            values = self._flat(self.data)
            if not set(map(type, values)) <= {str, bytes}:
                raise self.error("expected BYTES values as strings")
            parts = [value.encode() if type(value) is str else value for value in values]
        else:
            parts = self._split(cast(bytes, self.data), count)
        return read_text(np.array(list(map(len, parts)), np.int64), b"".join(parts), self.name[:80])

    def _split(self, data: bytes | memoryview, count: int) -> list[Any]:
        parts: list[Any] = []
        end = 0
        while len(parts) < count and end + 4 <= len(data):
            start = end + 4
            end = start + _LENGTH.unpack_from(data, end)[0]
            parts.append(data[start:end])
        if end != len(data):
            raise self.error(f"expected {count} strings, each after its length in 4 bytes")
        return parts


Output = Array | Sequence[str]


def describe_output(values: Output) -> tuple[str, tuple[int, ...]]:
    """Its datatype and shape."""
    if isinstance(values, np.ndarray):
        return _DATATYPES[values.dtype], values.shape
    return TEXT, (len(values),)


def output_bytes(values: Output) -> bytes:
    if isinstance(values, np.ndarray):
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(part)) + part for part in map(str.encode, values))
