"""Turns features into bins: how many of the model's borders each value exceeds.

for each panel of neighbouring columns:
    transpose it to float32
    for each search on one of those columns:
        find each value's bin
        for float64 that must stay exact: step over the borders that rounding tied with
        write the bins, with the missing values settled, to one or two columns
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import (
    F32,
    F64,
    I8,
    I32,
    I64,
    Type,
    Value,
    Variable,
    bits_of,
    vector,
)
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.kernels.search import TOP, find_bins, search_table
from shortlist.runtime.kernels.steps import (
    BINS,
    BLOCK,
    COUNT,
    SPAN,
    VALUES,
    Step,
    StepCode,
    aligned,
)
from shortlist.runtime.kernels.transpose import transpose_floats

MOST_BORDERS = 254
LAST_BIN = 255
"""Above the bin of any number."""
_CACHED_BYTES = 1 << 20
"""A matrix of up to this size is taken to be in the cache, so its next block is not fetched."""
_SEARCH_WORDS, _SETTLING = 13, 6
"""The words that describe a search, and the first of those that say where its bins go."""


@dataclass(frozen=True)
class Search:
    """The borders of one input, and where its bins go."""

    input: int
    borders: Array
    """float64, ascending."""
    zero_bin: int
    """A second bin that counts as missing, or `LAST_BIN`."""
    columns: tuple[int, int]
    missing_bins: tuple[int, int]
    """The bin of a missing value in each column. With only one column, both are the same."""


@dataclass(frozen=True)
class FloatMatrix:
    """A matrix of floats that a call passes as an argument."""

    argument: int
    width: int
    double: bool
    exact: bool
    """Compare float64 values as they are, not rounded to float32."""
    constant: bool
    """It has one row, which stands for all documents."""


def binning_step(isa: Isa, source: FloatMatrix, searches: Sequence[tuple[int, Search]]) -> Step:
    """Each search comes with the column of the source that it reads."""
    searches = sorted(searches, key=lambda pair: pair[0])
    words = np.zeros((len(searches), _SEARCH_WORDS), np.int64)
    tables = [search_table(isa, search.borders, source.exact) for _, search in searches]
    memory = aligned(np.concatenate([table.memory for table in tables]))
    panel, at = -isa.panel, address(memory)
    for row, (column, search), table in zip(words, searches, tables, strict=True):
        fresh = column >= panel + isa.panel
        if fresh:
            panel = max(min(column, source.width - isa.panel), 0)
        targets = [BINS + BLOCK * target for target in search.columns]
        row[:_SETTLING] = (column, panel, fresh, at, at + table.firsts, at + table.end)
        bins = np.array([table.nan_bin, search.zero_bin, *search.missing_bins])
        plain = search.zero_bin == LAST_BIN and targets[0] == targets[1]
        row[_SETTLING:] = (*targets, plain, *(bins ^ TOP) * 0x01010101)
        at += table.memory.nbytes
    function = compiled(_emit, isa, source.double, source.exact, features=isa.features)
    fields = (
        source.argument,
        source.width,
        source.constant,
        words,
        len(words),
        memory,
    )
    return Step(function, fields)


def _emit(isa: Isa, double: bool, exact: bool) -> StepCode:
    code = StepCode("binning")
    argument, width, constant, searches, count = code.fields(5)
    matrix, row_stride, column_stride = code.words(code.scratch + argument, 3)
    row_stride = constant.equals(0).select(row_stride, 0)
    kind, size = (F64, 8) if double else (F32, 4)
    block = _Block(code, isa, kind, matrix + code.start * row_stride, row_stride)
    by_rows = column_stride.equals(size) & (width > isa.panel - 1) & (code.rows > block.lanes - 1)
    # Each search fetches its share of the next block: a column, or as many bytes of whole rows.
    share = by_rows.select(matrix.like(size * BLOCK), column_stride)
    next_block = block.first + (code.rows & BLOCK) * row_stride
    from_memory = code.load(I64, code.scratch + COUNT) * count * size > _CACHED_BYTES
    # A constant's bins stay in the scratch memory from the first span on.
    with (
        code.when(constant.equals(0) | (code.start < SPAN)),
        code.loop(searches, searches + count * (8 * _SEARCH_WORDS), 8 * _SEARCH_WORDS) as search,
    ):
        column, panel, fresh, *table = code.words(search, _SETTLING)
        settling = search + 8 * _SETTLING
        values = code.scratch + VALUES + (column - panel) * (4 * BLOCK)
        with code.when(by_rows & fresh.differs(0)):
            block.read_panel(panel * size)
        with code.when(by_rows ^ 1):
            block.read_column(column * column_stride, values)
        with code.when(from_memory):
            code.prefetch(next_block + column * share, size * BLOCK)
        with code.when(by_rows):
            block.fetch_ahead(column, width)
        with code.loop(0, code.rows, isa.width * isa.unroll) as row:
            found, tied = find_bins(isa, values + row * 4, *table)
            if exact:
                found = block.refined(found, tied, row, column * column_stride, table[-1])
            _settle(code, settling, row, found)
    return code


@dataclass(frozen=True)
class _Block:
    """A block's rows in the caller's matrix. No read strays from them."""

    code: StepCode
    isa: Isa
    kind: Type
    first: Value
    stride: Value

    @property
    def lanes(self) -> int:
        return self.isa.width // 4

    def read_panel(self, offset: Value) -> None:
        """There are at least `lanes` rows. The last turn may go over some of them again."""
        code = self.code
        with code.loop(0, code.rows, self.lanes) as turn:
            row = turn.minimum(code.rows - self.lanes)
            at, rows = self.first + offset + row * self.stride, []
            for _ in range(self.lanes):
                rows.append(code.load(vector(self.kind, self.isa.panel), at).to(F32))
                at += self.stride
            for slot, values in enumerate(transpose_floats(rows)):
                code.store(values, code.scratch + row * 4 + (VALUES + slot * 4 * BLOCK))

    def fetch_ahead(self, column: Value, width: Value) -> None:
        """The columns of one cache line share out the rows, and fetch the next line but one."""
        size = bits_of(self.kind) // 8
        in_line, rows = 64 // size, BLOCK * size // 64
        row, later = (column & in_line - 1) * rows, (column & -in_line) + 2 * in_line
        wraps = later > width - 1  # Then it is one of the next block's first lines.
        at = self.first + wraps.select(row + BLOCK, row) * self.stride
        at += wraps.select(later - (width + in_line - 1 & -in_line), later) * size
        for _ in range(rows):
            self.code.prefetch(at)
            at += self.stride

    def read_column(self, offset: Value, values: Value) -> None:
        code, first, size = self.code, self.first + offset, bits_of(self.kind) // 8
        whole = self.stride.equals(size).select(code.rows & -self.lanes, 0)
        with code.loop(0, whole, self.lanes) as row:
            loaded = code.load(vector(self.kind, self.lanes), first + row * size)
            code.store(loaded.to(F32), values + row * 4)
        with code.loop(whole, code.rows) as row:
            code.store(code.load(self.kind, first + row * self.stride).to(F32), values + row * 4)

    def refined(
        self, found: Sequence[Value], tied: Value, begin: Value, offset: Value, borders: Value
    ) -> list[Value]:
        """The bins of the rows from `begin` on, by their float64 values where rounding tied."""
        code, width = self.code, self.isa.width
        bins = code.local(len(found) * width)
        for part, own in enumerate(found):
            code.store(own, bins + part * width)
        with code.when(tied), code.loop(0, (code.rows - begin).minimum(len(found) * width)) as row:
            x = code.load(F64, self.first + offset + (begin + row) * self.stride)
            count = Variable((code.load(I8, bins + row) ^ TOP).to(I64))
            with code.as_long_as(lambda: x > code.load(F64, borders + count.value * 8)):
                count.value += 1
                code.store(count.value.to(I8) ^ TOP, bins + row)
        return [code.load(own.type, bins + part * width) for part, own in enumerate(found)]


def _settle(code: StepCode, fields: Value, row: Value, found: Sequence[Value]) -> None:
    """A plain search has one column, and only NaN counts as missing."""
    width, kind = found[0].lanes, found[0].type
    *columns, plain = code.words(fields, 3)

    def byte(word: int) -> Value:
        return code.load(I32, fields + 8 * (3 + word)).splat(width // 4).view(kind)

    def write(sides: int) -> None:
        for part, bins in enumerate(found):
            missing = bins.equals(byte(0))
            if sides > 1:
                missing |= bins.equals(byte(1))
            for side in range(sides):
                target = code.scratch + columns[side] + row + part * width
                code.store(missing.select(byte(2 + side), bins), target)

    with code.when(plain.differs(0)):
        write(1)
    with code.when(plain.equals(0)):
        write(2)
