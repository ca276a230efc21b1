"""Finds the fields of a protobuf message without parsing it, which would copy the large ones."""

from collections.abc import Container, Iterator

from google.protobuf.message import DecodeError

Buffer = bytes | memoryview
Span = tuple[int, int]

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MOST_FIELDS = 32


def tag_of(number: int) -> int:
    """The tag of a field of bytes, text or a message."""
    return number << 3 | _LENGTH_DELIMITED


def split(data: Buffer, wanted: Container[int]) -> tuple[dict[int, Span], bytes]:
    """Where the fields with the `wanted` tags lie, and the message without them.

    None is taken out if one comes twice, since protobuf merges those, or if there are many fields.
    """
    spans: dict[int, Span] = {}
    rest: list[Buffer] = []
    at = 0
    try:
        for tag, start, end in fields(data, 0, len(data)):
            if tag in spans or len(rest) == _MOST_FIELDS:
                return {}, bytes(data)
            if tag in wanted:
                spans[tag] = start, end
            else:
                rest.append(data[at:end])
            at = end
    except DecodeError:
        return {}, bytes(data)
    return spans, b"".join(rest)


def fields(data: Buffer, at: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The tag of each field between two offsets, and where its value starts and ends."""
    try:
        while at < stop:
            tag, at = data[at], at + 1
            if tag > 127:
                tag, at = _varint(data, tag, at)
            size, kind = data[at], tag & 7
            if kind in (_LENGTH_DELIMITED, _VARINT):
                size, at = (size, at + 1) if size < 128 else _varint(data, size, at + 1)
                end = at + size if kind else at
            else:
                end = at + _FIXED_BYTES[kind]
            if end > stop:
                raise DecodeError
            yield tag, at, end
            at = end
    except LookupError:
        raise DecodeError from None


def _varint(data: Buffer, first: int, at: int) -> tuple[int, int]:
    """The number whose `first` byte lies before `at`, and where it ends."""
    number = first & 127
    for shift in 7, 14, 21, 28, 35, 42, 49, 56, 63:
        byte, at = data[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise DecodeError


def field_header(number: int, length: int) -> bytes:
    """What goes ahead of `length` bytes to make them the field `number`."""
    header = []
    for value in tag_of(number), length:
        while value > 127:
            header.append(value & 127 | 128)
            value >>= 7
        header.append(value)
    return bytes(header)
