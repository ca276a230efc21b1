"""Decodes Universal Binary JSON. A typed array of numbers is a view on the file, not a list."""

from struct import Struct
from typing import Any

import numpy as np

from shortlist.compiler.trees.readers.checks import expect

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_NUMBERS = {ord(marker): Struct(f">{code}") for marker, code in _CODES.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _ARRAY, _ARRAY_END, _OBJECT, _OBJECT_END, _TYPE, _COUNT = b"S[]{}$#"


def decode(data: bytes) -> Any:
    return _Decoder(data).value()


class _Decoder:
    """Every value takes at least a byte of the file, so no count can outgrow it."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def value(self) -> Any:
        marker = self._data[self._at]
        self._at += 1
        if number := _NUMBERS.get(marker):
            self._at += number.size
            return number.unpack_from(self._data, self._at - number.size)[0]
        if marker == _STRING:
            return self._text()
        if marker == _ARRAY:
            return self._array()
        if marker == _OBJECT:
            return self._object()
        expect(marker in _CONSTANTS, f"a UBJSON value at byte {self._at - 1}")
        return _CONSTANTS[marker]

    def _skip(self, marker: int) -> bool:
        found = self._data[self._at] == marker
        self._at += found
        return found

    def _length(self) -> int:
        length: int = self.value()
        expect(0 <= length <= len(self._data) - self._at, "a length that fits in the file")
        return length

    def _text(self) -> str:
        length = self._length()
        self._at += length
        return self._data[self._at - length : self._at].decode()

    def _array(self) -> Any:
        if self._skip(_TYPE):
            dtype = _NUMBERS[self._data[self._at]].format
            self._at += 1
            expect(self._skip(_COUNT), "a count after an array's type")
            count = self._length()
            numbers = np.frombuffer(self._data, dtype, count, self._at)
            self._at += numbers.nbytes
            return numbers
        if self._skip(_COUNT):
            return [self.value() for _ in range(self._length())]
        values = []
        while not self._skip(_ARRAY_END):
            values.append(self.value())
        return values

    def _object(self) -> dict[str, Any]:
        if self._skip(_COUNT):
            return {self._text(): self.value() for _ in range(self._length())}
        fields = {}
        while not self._skip(_OBJECT_END):
            key = self._text()
            fields[key] = self.value()
        return fields
