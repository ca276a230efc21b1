"""Turns rows of documents into columns of features, in registers."""

from collections.abc import Callable, Sequence

from shortlist.runtime.kernels.code import Value, join


def transpose(row: Callable[[int], Value], side: int, lanes: int) -> list[Value]:
    """From `lanes` rows of 16 bytes, each of `side` values, to `side` vectors of `lanes` values.

    Rows are dealt out so that no value crosses a 16-byte boundary, which is what keeps every
    shuffle a single cheap instruction.
    """
    vectors = [join([row(at) for at in range(first, lanes, side)]) for first in range(side)]
    half = side // 2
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
