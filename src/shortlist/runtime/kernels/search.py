"""Counts the borders that each float of a vector exceeds.

A binary search picks one of up to `fanout` buckets, and the bucket's borders are counted. Level l
sets bit l of the bucket's index, so it chooses among the first 2**l entries of its row, which keeps
the early permutes narrow. NaN exceeds even the infinite padding, and so gets a bin of its own.
"""

from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F32, I32, Value, Variable, vector
from shortlist.runtime.kernels.isa import Isa

TOP = 127
"""A column holds `TOP - bin`. So a test is "less than", which AVX2 can do straight from memory."""


@dataclass(frozen=True)
class SearchTable:
    memory: Array
    """Half a row of pivots per level, a row of first bins, and rows of borders, last first."""
    firsts: int
    end: int
    """Where the first bins start, and where the rows end. Any float64 borders come next."""
    nan_bin: int


def search_table(isa: Isa, borders: Array, exact: bool) -> SearchTable:
    """With `exact`, the bin found is the lowest that a value rounded to float32 can have had."""
    with np.errstate(over="ignore"):
        narrow = borders.astype(np.float32)
        if not exact:  # For a float32 x, `x > border` is the same with the border rounded down.
            narrow = np.where(narrow > borders, np.nextafter(narrow, np.float32(-np.inf)), narrow)
    levels = min(len(borders) + 1, isa.fanout - 1).bit_length()
    ranks, pivots = _order(isa.fanout, levels)
    size = ((len(borders) + 1) >> levels) + 1
    buckets = _padded(narrow, size << levels).reshape(-1, size)
    parts = [buckets[pivots, -1], TOP - ranks * size, buckets[ranks, :-1].T[::-1]]
    firsts, end = parts[0].nbytes, sum(part.nbytes for part in parts)
    parts += [_padded(borders, 256)] * exact
    memory = np.concatenate([part.ravel().view(np.uint8) for part in parts])
    return SearchTable(memory, firsts, end, buckets.size - 1)


def _padded(borders: Array, size: int) -> Array:
    return np.append(borders, np.full(size - len(borders), np.inf, borders.dtype))


@cache
def _order(fanout: int, levels: int) -> tuple[Array, Array]:
    """For each index, its bucket, and the bucket whose last border it meets at each level."""
    strides = (1 << levels - 1 - np.arange(levels))[:, None]
    steps = (np.arange(fanout) >> np.arange(levels)[:, None] & 1) * strides
    pivots = np.cumsum(steps, axis=0) - steps + strides - 1
    return steps.sum(axis=0).astype(np.int32), pivots[:, : fanout // 2]


def find_bins(
    isa: Isa, values: Value, table: Value, firsts: Value, end: Value
) -> tuple[list[Value], Value]:
    """`unroll` vectors of bins as a column holds them, and whether any value equals a border.

    A comparison waits on the last, so many run side by side.
    """
    code, lanes, half = values.code, isa.width // 4, isa.fanout // 2
    floats, words = vector(F32, lanes), vector(I32, lanes)
    xs = [code.load(floats, values + part * isa.width) for part in range(4 * isa.unroll)]
    middle, start = code.load(F32, table).splat(lanes), code.constant(words, isa.index_base)
    # The last border that a value fails to exceed is the least such.
    ceilings = [Variable(middle) for _ in xs]
    indices = [Variable(isa.add_where(x.beyond(middle), start, isa.index_unit)) for x in xs]

    def compare(row: Value, entries: int, counts: list[Variable], amount: int) -> None:
        for x, index, count, ceiling in zip(xs, indices, counts, ceilings, strict=True):
            border = isa.permute(row, index.value, entries).view(floats)
            beyond = x.beyond(border)
            count.value = isa.add_where(beyond, count.value, amount)
            ceiling.value = beyond.select(ceiling.value, border)

    for level in range(1, half.bit_length()):
        row = table + level * 4 * half
        with code.when(row < firsts):
            compare(row, 1 << level, indices, isa.index_unit << level)
    bins = [Variable(isa.permute(firsts, index.value, isa.fanout)) for index in indices]
    with code.loop(firsts + 4 * isa.fanout, end, 4 * isa.fanout) as row:
        compare(row, isa.fanout, bins, -1)
    ties = reduce(or_, (x.equals(ceiling.value) for x, ceiling in zip(xs, ceilings, strict=True)))
    found = [
        isa.low_bytes([count.value for count in bins[at : at + 4]]) for at in range(0, len(xs), 4)
    ]
    return found, ties.any()
