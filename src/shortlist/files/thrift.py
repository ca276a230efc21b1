"""Thrift's compact encoding, without a schema, so that unknown fields survive an edit."""

from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, tuple[int, Any]]
"""The type code and the value of each field, by its id. A list is its items' code and its items."""

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)


def decode(data: bytes, at: int = 0, kind: int = STRUCT) -> tuple[Any, int]:
    """The value at an offset, and the offset after it."""
    if I16 <= kind <= I64:
        number, at = _read_varint(data, at)
        return (number >> 1) ^ -(number & 1), at
    if kind == STRUCT:
        return _read_struct(data, at)
    if kind in (LIST, SET):
        inner, count, at = data[at] & 15, data[at] >> 4, at + 1
        if count == 15:
            count, at = _read_varint(data, at)
        items = []
        for _ in range(count):
            item, at = decode(data, at, inner)
            items.append(item)
        return (inner, items), at
    if kind == BINARY:
        size, at = _read_varint(data, at)
    elif kind <= BYTE or kind == DOUBLE:
        size = 8 if kind == DOUBLE else 1
    else:
        raise ValueError(f"unexpected Thrift type {kind}")
    return data[at : at + size], at + size


def _read_struct(data: bytes, at: int) -> tuple[Struct, int]:
    fields: Struct = {}
    field = 0
    while header := data[at]:
        kind, at = header & 15, at + 1
        field, at = (field + (header >> 4), at) if header >> 4 else decode(data, at, I16)
        # A boolean field has its value in its type code.
        value, at = (b"", at) if kind <= FALSE else decode(data, at, kind)
        fields[field] = kind, value
    return fields, at + 1


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 128:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def encode(value: Any, kind: int = STRUCT) -> bytes:
    """A struct that is given as bytes is taken to be encoded already."""
    if isinstance(value, bytes):
        return _varint(len(value)) + value if kind == BINARY else value
    if isinstance(value, int):
        return _varint(value << 1 ^ value >> 63)
    if kind != STRUCT:
        inner, items = value
        header = bytes([min(len(items), 15) << 4 | inner]) + _varint(len(items)) * (len(items) > 14)
        return header + b"".join(encode(item, inner) for item in items)
    parts, last = [], 0
    for field, (inner, item) in sorted(value.items()):
        near = 0 < field - last < 16
        parts.append(
            bytes([(field - last) << 4 | inner]) if near else bytes([inner]) + encode(field)
        )
        parts.append(encode(item, inner))
        last = field
    return b"".join(parts) + b"\0"


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
