"""Turns rows of documents into columns of features, in registers."""

from collections.abc import Callable, Sequence

from shortlist.runtime.kernels.code import Value, join


def transpose(row: Callable[[int], Value], side: int, lanes: int) -> list[Value]:
    """From `lanes` rows of 16 bytes, each of `side` values, to `side` vectors of `lanes` values.

    Rows are dealt out so that no value crosses a 16-byte boundary, which is what keeps every
    shuffle a single cheap instruction.
    """
    return _zip_all([join([row(at) for at in range(first, lanes, side)]) for first in range(side)])


def _zip_all(vectors: list[Value]) -> list[Value]:
    """Transposes the square in each 16-byte part."""
    side, lanes, half = len(vectors), vectors[0].lanes, len(vectors) // 2
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.pick(_zipped(side, lanes, at), b) for a, b in pairs for at in (0, half)]
    return vectors


def _zipped(side: int, lanes: int, first: int) -> Sequence[int]:
    return [
        base + first + index + source
        for base in range(0, lanes, side)
        for index in range(side // 2)
        for source in (0, lanes)
    ]


def transpose_floats(rows: Sequence[Value]) -> list[Value]:
    """From rows of four float32 values, or 16 rows of eight, to a vector for each column."""
    if rows[0].lanes == 4:
        return transpose(rows.__getitem__, 4, len(rows))
    # Each half of the rows gives vectors of 16-byte parts from the columns c, c + 4, c and c + 4.
    halves = [
        _zip_all([join(rows[first + at : first + 8 : 4]) for at in range(4)]) for first in (0, 8)
    ]
    return [
        early.pick([lane for lane in range(32) if lane // 4 % 2 == odd], late)
        for odd in (0, 1)
        for early, late in zip(*halves, strict=True)
    ]
