"""Turns features into bins: how many of the model's borders each value exceeds.

for each panel of 4 neighbouring columns:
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
    I64,
    Type,
    Value,
    Variable,
    vector,
)
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.kernels.search import find_bins, search_table
from shortlist.runtime.kernels.steps import BINS, BLOCK, ROWS, VALUES, Step, StepCode, aligned
from shortlist.runtime.kernels.transpose import transpose

MOST_BORDERS = 254
LAST_BIN = 255
"""Above the bin of any number."""
TOP = 127
"""A column holds `TOP - bin`. So a test is "less than", which AVX2 can do straight from memory."""
PANEL = 4
_SEARCH_WORDS, _SETTLING = 12, 6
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
    panel, at = -PANEL, address(memory)
    for row, (column, search), table in zip(words, searches, tables, strict=True):
        fresh = column >= panel + PANEL
        if fresh:
            panel = max(min(column, source.width - PANEL), 0)
        targets = [BINS + BLOCK * target for target in search.columns]
        row[:_SETTLING] = (column, panel, fresh, at, at + table.firsts, at + table.end)
        row[_SETTLING:] = (table.nan_bin, search.zero_bin, *targets, *search.missing_bins)
        at += table.memory.nbytes
    function = compiled(_emit, isa, source.double, source.exact, features=isa.features)
    fields = (source.argument, source.width >= PANEL, source.constant, words, len(words), memory)
    return Step(function, fields)


def _emit(isa: Isa, double: bool, exact: bool) -> StepCode:
    code = StepCode("binning")
    argument, wide, constant, searches, count = code.fields(5)
    matrix, row_stride, column_stride = code.words(code.scratch + argument, 3)
    row_stride = constant.equals(0).select(row_stride, 0)
    kind, size = (F64, 8) if double else (F32, 4)
    by_rows = column_stride.equals(size) & wide.differs(0)
    padded = code.padded_rows(isa.width)
    # Each search fetches its share of the next block: a column, or as many bytes of whole rows.
    share = by_rows.select(matrix.like(size * BLOCK), column_stride)
    next_block = matrix + (code.start + (code.rows & BLOCK)) * row_stride
    # A constant's bins stay in the scratch memory from the first block on.
    with code.when(constant.equals(0) | code.start.equals(0)):
        with code.loop(0, padded) as row:  # Padding repeats the last row, so no read strays.
            at = matrix + (code.start + row.minimum(code.rows - 1)) * row_stride
            code.store(at, code.scratch + ROWS + row * 8)
        end = searches + count * (8 * _SEARCH_WORDS)
        with code.loop(searches, end, 8 * _SEARCH_WORDS) as search:
            column, panel, fresh, *table = code.words(search, _SETTLING)
            settling = search + 8 * _SETTLING
            values = code.scratch + VALUES + (column - panel) * (4 * BLOCK)
            with code.when(by_rows & fresh.differs(0)):
                _read_panel(code, isa, kind, panel * size, padded)
            with code.when(by_rows ^ 1):
                whole = row_stride.equals(size).select(code.rows & -(isa.width // 4), 0)
                _read_column(code, isa, kind, column * column_stride, values, whole)
            code.prefetch(next_block + column * share, size * BLOCK)
            bins = code.scratch + code.load(I64, settling + 16)
            with code.loop(0, padded, isa.width * isa.unroll) as row:
                for part, found in enumerate(find_bins(isa, values + row * 4, *table)):
                    if exact:
                        code.store(found, bins + row + part * isa.width)
                    else:
                        _settle(code, settling, row + part * isa.width, found)
            if exact:
                _refine(code, bins, table[-1], column * column_stride)
                with code.loop(0, padded, isa.width) as row:
                    _settle(code, settling, row, code.load(vector(I8, isa.width), bins + row))
    return code


def _row_address(code: StepCode, row: Value) -> Value:
    return code.load(I64, code.scratch + row * 8 + ROWS)


def _read_panel(code: StepCode, isa: Isa, kind: Type, offset: Value, padded: Value) -> None:
    lanes = isa.width // 4
    with code.loop(0, padded, lanes) as row:
        addresses = code.words(code.scratch + row * 8 + ROWS, lanes)
        rows = [code.load(vector(kind, PANEL), at + offset).to(F32) for at in addresses]
        for slot, values in enumerate(transpose(rows.__getitem__, PANEL, lanes)):
            code.store(values, code.scratch + row * 4 + (VALUES + slot * 4 * BLOCK))


def _read_column(
    code: StepCode, isa: Isa, kind: Type, offset: Value, values: Value, whole: Value
) -> None:
    """The first `whole` rows are adjacent in memory."""
    with code.loop(0, whole, isa.width // 4) as row:
        loaded = code.load(vector(kind, isa.width // 4), _row_address(code, row) + offset)
        code.store(loaded.to(F32), values + row * 4)
    with code.loop(whole, code.rows) as row:
        code.store(code.load(kind, _row_address(code, row) + offset).to(F32), values + row * 4)


def _refine(code: StepCode, bins: Value, borders: Value, offset: Value) -> None:
    with code.loop(0, code.rows) as row:
        x = code.load(F64, _row_address(code, row) + offset)
        found = Variable(code.load(I8, bins + row).to(I64))
        with code.as_long_as(lambda: x > code.load(F64, borders + found.value * 8)):
            found.value += 1
            code.store(found.value.to(I8), bins + row)


def _settle(code: StepCode, fields: Value, row: Value, bins: Value) -> None:
    def byte(word: int) -> Value:
        return code.load(I8, fields + 8 * word).splat(bins.lanes)

    missing = bins.equals(byte(0)) | bins.equals(byte(1))
    for side in 0, 1:
        column = code.scratch + code.load(I64, fields + 8 * (2 + side))
        code.store(missing.select(byte(4 + side), bins) ^ TOP, column + row)
