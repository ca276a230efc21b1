"""Finds a large field of a protobuf message without parsing it, which would copy it."""

_LENGTH_DELIMITED = 2


def field_at(data: bytes, at: int) -> tuple[int, int, int]:
    """The number, start and end of the length-delimited field that begins at `at`.

    All are 0 if anything else is there, if its number is above 15, or if it is cut short.
    """
    if at < len(data) and data[at] & 135 == _LENGTH_DELIMITED:
        length = 0
        for index, byte in enumerate(data[at + 1 : at + 6]):
            length |= (byte & 127) << 7 * index
            if byte < 128:
                start = at + index + 2
                if start + length <= len(data):
                    return data[at] >> 3, start, start + length
                break
    return 0, 0, 0


def field_header(number: int, length: int) -> bytes:
    """What goes ahead of `length` bytes to make them the field `number`, which is below 16."""
    header = [number << 3 | _LENGTH_DELIMITED]
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes((*header, length))
