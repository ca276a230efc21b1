"""Copies bins that were worked out ahead of time: of stored profiles, and of categories."""

from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I64, Value, vector
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.slots import SLOT_BYTES, build_slots, home, probe
from shortlist.runtime.kernels.steps import (
    ARGUMENT,
    BINS,
    BLOCK,
    COUNT,
    ROWS,
    SPAN,
    Step,
    StepCode,
    aligned,
)
from shortlist.runtime.kernels.transpose import transpose

KEY_MULTIPLIER = 0x4906BA494954CB65
CHUNK = 16
"""Columns are copied this many at a time, so a copy may overwrite up to 15 after its own."""


@dataclass(frozen=True)
class BinLookup:
    """Columns of bins, found by a key made of categories and of tests on earlier columns.

    The key starts at 0 and takes in each value v as `h = M * (h + M * v)`.
    """

    codings: tuple[int, ...]
    tests: Array
    """int32 rows of column, border and mask."""
    keys: Array
    bins: Array
    """uint8, a row per key and a last one for any other key."""
    column: int
    every_key: bool = False
    """It holds all that training saw, and not only the keys that some test names."""


def stored_step(isa: Isa, argument: int, column: int, columns: int, constant: bool) -> Step:
    """Takes two arguments: a table of `columns` bytes per row, and the rows wanted, as int64."""
    function = compiled(_emit_stored, isa, features=isa.features)
    return Step(function, (argument, BINS + BLOCK * column, columns, constant))


def _emit_stored(isa: Isa) -> StepCode:
    code = StepCode("stored")
    argument, target, columns, constant = code.fields(4)
    table, wanted = (code.load(I64, code.scratch + argument + at) for at in (0, ARGUMENT))

    def fetch(row: Value) -> None:
        with code.loop(row & -64, row + columns, 64) as line:
            code.prefetch(line)

    with code.when(constant.equals(0) | (code.start < SPAN)):
        with code.loop(0, code.rows) as row:
            index = constant.equals(0).select(code.start + row, 0)
            at = table + code.load(I64, wanted + index * 8) * columns
            with code.when(code.start.equals(0)):
                fetch(at)
            code.store(at, code.scratch + ROWS + row * 8)
        _copy(code, isa, table, target, columns)
        # The next block's rows arrive while this one's trees are scored.
        end = constant.equals(0).select(code.load(I64, code.scratch + COUNT), 0)
        with code.loop(code.start + BLOCK, end.minimum(code.start + 2 * BLOCK)) as later:
            fetch(table + code.load(I64, wanted + later * 8) * columns)
    return code


def lookup_step(isa: Isa, argument: int, lookup: BinLookup) -> Step:
    """The argument is an int64 matrix with a row of keys per coding."""
    slots, bins = build_slots(lookup.keys), aligned(lookup.bins)
    codings, tests = np.array(lookup.codings, np.int64), words_of_tests(lookup)
    key = (codings, len(codings), tests, len(tests))
    table = (slots, len(slots), bins, len(bins) - 1, bins.shape[1], BINS + BLOCK * lookup.column)
    return Step(compiled(_emit_lookup, isa, features=isa.features), (argument, *key, *table))


def words_of_tests(lookup: BinLookup) -> Array:
    """Three words for each: the column's offset in the scratch memory, the border and the mask."""
    tests = lookup.tests.astype(np.int64, order="C")
    tests[:, 0] = BINS + BLOCK * tests[:, 0]
    return tests


def _emit_lookup(isa: Isa) -> StepCode:
    code = StepCode("lookup")
    argument, codings, coding_count, tests, test_count, *table = code.fields(11)
    slots, size, bins, other, columns, target = table
    keys, stride = code.words(code.scratch + argument, 2)
    rows = code.scratch + ROWS
    square = KEY_MULTIPLIER**2 % 2**64

    def take_in(row: Value, term: Value) -> None:
        code.store(code.load(I64, rows + row * 8) * KEY_MULTIPLIER + term, rows + row * 8)

    with code.loop(0, code.rows, 8) as row:
        code.store(code.constant(vector(I64, 8), 0), rows + row * 8)
    with code.loop(0, coding_count) as index:
        values = keys + code.load(I64, codings + index * 8) * stride + code.start * 8
        with code.loop(0, code.rows) as row:
            take_in(row, code.load(I64, values + row * 8) * square)
    with code.loop(tests, tests + test_count * 24, 24) as test:
        column, border, mask = code.words(test, 3)
        with code.loop(0, code.rows) as row:
            true = (code.load(I8, code.scratch + column + row) & mask.to(I8)) < border.to(I8)
            take_in(row, true.to(I64, signed=True) & square)
    with code.loop(0, code.rows) as row:
        code.prefetch(slots + home(size, code.load(I64, rows + row * 8)) * SLOT_BYTES)
    with code.loop(0, code.rows) as row:
        found = code.load(I64, probe(slots, size, code.load(I64, rows + row * 8)) + 8)
        at = bins + (found + (found.equals(0).to(I64, signed=True) & (other + 1)) - 1) * columns
        code.prefetch(at)
        code.store(at, rows + row * 8)
    _copy(code, isa, bins, target, columns)
    return code


def _copy(code: StepCode, isa: Isa, table: Value, target: Value, columns: Value) -> None:
    """Transpose the rows whose addresses are in the scratch memory."""
    with code.loop(code.rows, code.padded_rows(isa.width)) as row:
        code.store(table, code.scratch + ROWS + row * 8)
    with code.loop(0, code.rows, isa.width) as row, code.loop(0, columns, CHUNK) as column:

        def chunk(index: int) -> Value:
            at = code.load(I64, code.scratch + row * 8 + (ROWS + index * 8))
            return code.load(vector(I8, CHUNK), at + column)

        first = code.scratch + target + column * BLOCK + row
        for index, values in enumerate(transpose(chunk, CHUNK, isa.width)):
            code.store(values, first + index * BLOCK)
