"""Prepares slices from which the outcome of any test follows in one instruction.

With a bin split into its high and low four bits, and a rank r likewise,

    bin > r  =  high > r.high  or  (high >= r.high and low > r.low)

So a column needs a slice for each value of either half. If the model has so few distinct tests that
all their outcomes fit in the cache, those are stored instead, and a test is a single load.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import Value
from shortlist.runtime.kernels.indexing import BORDER, COLUMN, FIRST, MASK
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.search import TOP
from shortlist.runtime.kernels.sliced.bits import (
    EVERY_BYTE,
    SLICE,
    SLICE_BYTES,
    byte_addresses,
    transpose_bits,
)
from shortlist.runtime.kernels.steps import BINS, BLOCK, Step, StepCode

_MOST_SLICES = 1 << 16
"""A test names its two slices in 16 bits each."""
_MOST_WHOLE = 7000
_FEWEST_TESTS = 12
"""For each column. With fewer, preparing the slices costs more than it saves."""
_HALF = 16
_FLAGS = 7
"""A column of flags has a slice for each: the documents in which that bit is clear."""


@dataclass(frozen=True)
class Outcomes:
    """Where each column's slices lie. The very first two are zeros, for a test never true."""

    stride: int
    offset: int
    """From the first block's scratch memory: to the next block's, and to the slices."""
    whole: bool
    """Each test has a slice of its own."""
    ranks: Array
    """By column: how many ranks are tested. -1 is a column of flags."""
    starts: Array
    """The first slice of each column, and the end."""

    @classmethod
    def of(
        cls, groups: Sequence[Array], columns: int, stride: int, offset: int
    ) -> "Outcomes | None":
        """For these tables of nodes, unless slices do not suit them."""
        if not groups:
            return None
        tests = np.concatenate([nodes[..., :FIRST].reshape(-1, FIRST) for nodes in groups])
        tests = tests[_rank(tests) < 255]
        flagged = tests[tests[:, MASK] != -1]
        ranks = np.zeros(columns, np.int64)
        np.maximum.at(ranks, tests[:, COLUMN], _rank(tests) + 1)
        ranks[flagged[:, COLUMN]] = -1
        plain_flags = np.isin(flagged[:, MASK], 1 << np.arange(_FLAGS)) & (flagged[:, BORDER] == 1)
        if not plain_flags.all() or (ranks[tests[:, COLUMN]] < 0).sum() > len(flagged):
            return None
        fours = -(-ranks // 4) * 4
        whole = bool(fours.sum() <= min(_MOST_WHOLE, len(tests)))
        sizes = fours if whole else np.where(ranks, _HALF + 1 + -(-ranks // _HALF), 0)
        starts = np.cumsum(np.append(2, np.where(ranks < 0, _FLAGS + 1, sizes)))
        suits = starts[-1] <= _MOST_SLICES and len(tests) >= _FEWEST_TESTS * np.count_nonzero(ranks)
        return cls(stride, offset, whole, ranks, starts) if suits else None

    @property
    def size(self) -> int:
        return int(self.starts[-1]) * SLICE_BYTES

    def words(self, nodes: Array) -> Array:
        """int64 of 32 bits for each test, as `outcome` reads them."""
        rank, start, mask = _rank(nodes), self.starts[nodes[..., COLUMN]], nodes[..., MASK]
        flag = start + np.log2(np.maximum(mask, 1)).astype(np.int64)
        if self.whole:
            words = np.where(mask == -1, start + rank, flag + 1)
        else:  # A flag is the second of the high pair, beside a low slice of zeros.
            halves = start + _HALF + rank // _HALF | start + rank % _HALF << 16
            words = np.where(mask == -1, halves, flag)
        return np.where(rank < 255, words, 0)

    def step(self, isa: Isa) -> Step:
        used = np.flatnonzero(self.ranks)
        described = BINS + BLOCK * used, self.ranks[used], self.starts[used] * SLICE_BYTES
        function = compiled(_emit, self.whole, features=isa.features)
        return Step(function, (np.column_stack(described), len(used), self.stride, self.offset))


def outcome(slices: Value, word: Value, whole: bool) -> Value:
    code, first = slices.code, slices + (word << 6 & 0xFFFF << 6)
    if whole:
        return code.load(SLICE, first)
    low = code.load(SLICE, slices + (word >> 10 & 0xFFFF << 6))
    return code.load(SLICE, first + SLICE_BYTES) | code.load(SLICE, first) & low


def _rank(nodes: Array) -> Array:
    """The bin that a document must exceed. None exceeds 255."""
    return TOP - nodes[..., BORDER].astype(np.int8).astype(np.int64)


def _emit(whole: bool) -> StepCode:
    code = StepCode("outcomes")
    columns, count, stride, offset = code.fields(4)
    slices, zeros = code.scratch + offset, code.constant(SLICE, 0)
    highs = code.local((_HALF + 1) * SLICE_BYTES)

    def store(values: Sequence[Value], at: Value) -> None:
        for index, value in enumerate(values):
            code.store(value, at + index * SLICE_BYTES)

    store([zeros, zeros], slices)
    with code.loop(columns, columns + count * 24, 24) as described:
        column, ranks, start = code.words(described, 3)
        stored = (code.load(SLICE, at) for at in byte_addresses(code, column, stride))
        bits, own = transpose_bits([bins ^ TOP * EVERY_BYTE for bins in stored]), slices + start
        with code.when(ranks < 0):
            store([zeros, *bits[:_FLAGS]], own)
        with code.when(ranks > 0):
            low, high = ([*_exceeding(half), zeros] for half in (bits[:4], bits[4:]))
            target = highs if whole else own + _HALF * SLICE_BYTES
            store([zeros ^ -1], target)
            for value, above in enumerate(high):
                with code.when(ranks > value * _HALF):
                    store([above], target + (value + 1) * SLICE_BYTES)
            if not whole:
                store(low, own)
            else:
                with code.loop(0, ranks, _HALF) as rank:
                    pair = highs + rank * (SLICE_BYTES // _HALF)
                    reached, above = code.load(SLICE, pair), code.load(SLICE, pair + SLICE_BYTES)
                    for at in range(0, _HALF, 4):
                        with code.when(rank + at < ranks):
                            four = [above | reached & own_low for own_low in low[at : at + 4]]
                            store(four, own + (rank + at) * SLICE_BYTES)
    return code


def _exceeding(bits: Sequence[Value]) -> list[Value]:
    """For each number that these bits can exceed, lowest bit first, where they do."""
    if not bits:
        return []
    lower, top = _exceeding(bits[:-1]), bits[-1]
    return [*(top | own for own in lower), top, *(top & own for own in lower)]
