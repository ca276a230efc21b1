"""Turns bytes by document into slices by bit, and back."""

from collections.abc import Sequence

from shortlist.runtime.kernels.code import I64, Value, vector
from shortlist.runtime.kernels.steps import BLOCK, StepCode

SLICE_BYTES = 64
SLICE = vector(I64, SLICE_BYTES // 8)
EVERY_BYTE = 0x0101010101010101


def transpose_bits(rows: Sequence[Value]) -> list[Value]:
    """In each byte, bit j of the i-th of eight vectors becomes bit i of the j-th."""
    rows = list(rows)
    for step, pattern in (1, 0x55), (2, 0x33), (4, 0x0F):
        low, high = pattern * EVERY_BYTE, (pattern ^ 255) * EVERY_BYTE
        for at in (at for at in range(8) if not at & step):
            first, second = rows[at], rows[at + step]
            rows[at] = first & low | second << step & high
            rows[at + step] = first >> step & low | second & high
    return rows


def byte_addresses(code: StepCode, offset: Value, stride: Value) -> list[Value]:
    """Of the eight vectors of a column, which lie two by two in each block's own scratch memory."""
    first = code.scratch + offset
    return [first + stride * (at // BLOCK) + at % BLOCK for at in range(0, 512, SLICE_BYTES)]
