"""Lookups by one category and a few tests, as direct tables instead of hashed ones.

Most of a CatBoost model's hundreds of combinations are of this kind. So each category is numbered
once per document, and a combination is then the table's entry at `number * 2**tests + outcomes`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I32, I64, Variable, vector
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.lookups import KEY_MULTIPLIER, BinLookup, words_of_tests
from shortlist.runtime.kernels.slots import build_slots, find_rows, probe
from shortlist.runtime.kernels.steps import BINS, BLOCK, VALUES, Step, StepCode

NUMBER_BYTES = 4 * BLOCK
"""The scratch memory that one coding's numbers take."""
_MOST_TESTS, _MOST_COLUMNS, _MOST_BYTES = 8, 4, 1 << 18
_LANES = 16


@dataclass(frozen=True)
class _Keying:
    """A lookup's key is `category * factor + terms[outcomes]`, the first test being the top bit."""

    factor: int
    terms: Array

    def categories(self, keys: Array) -> Array:
        """All that can give one of these keys. A category's key always fits in 32 bits."""
        found = ((keys[:, None] - self.terms) * pow(self.factor, -1, 2**64)).view(np.int64)
        return found[found == found.astype(np.int32)]  # type: ignore[no-any-return]


def direct_steps(
    argument: int, numbers: int, lookups: Sequence[BinLookup]
) -> dict[int, list[Step]]:
    """The steps of those lookups that suit, by index. `numbers` is an offset into the scratch."""
    by_coding: dict[int, dict[int, _Keying]] = defaultdict(dict)
    for index, lookup in enumerate(lookups):
        small = len(lookup.tests) <= _MOST_TESTS and lookup.bins.shape[1] <= _MOST_COLUMNS
        if (
            small
            and len(lookup.codings) == 1
            and len(lookup.keys) << len(lookup.tests) < _MOST_BYTES
        ):
            by_coding[lookup.codings[0]][index] = _keying(len(lookup.tests))
    steps = {}
    for coding, own in by_coding.items():
        found = [keying.categories(lookups[index].keys) for index, keying in own.items()]
        known, target = np.unique(np.concatenate(found)), numbers + NUMBER_BYTES * coding
        slots = build_slots(known)
        first = [Step(compiled(_emit_numbers), (argument, coding, slots, len(slots), target))]
        for index, keying in own.items():
            if len(known) << len(lookups[index].tests) < _MOST_BYTES:
                steps[index], first = [*first, _step(lookups[index], keying, known, target)], []
    return steps


def _keying(tests: int) -> _Keying:
    terms, outcomes = np.zeros(1, np.uint64), np.array([0, KEY_MULTIPLIER], np.uint64)
    for _ in range(tests):
        terms = ((terms[:, None] + outcomes) * KEY_MULTIPLIER).ravel()
    return _Keying(pow(KEY_MULTIPLIER, tests + 2, 2**64), terms)


def _step(lookup: BinLookup, keying: _Keying, known: Array, numbers: int) -> Step:
    """Number 0 is for a category that is not known, and so is the last row of bins."""
    keys = known.view(np.uint64)[:, None] * keying.factor + keying.terms
    rows = np.append(
        np.full(len(keying.terms), -1), find_rows(build_slots(lookup.keys), keys.ravel())
    )
    table, tests = np.ascontiguousarray(lookup.bins[rows].T), words_of_tests(lookup)
    (columns, size), target = table.shape, BINS + BLOCK * lookup.column
    return Step(compiled(_emit_direct), (numbers, tests, len(tests), table, columns, size, target))


def _emit_numbers() -> StepCode:
    code = StepCode("numbers")
    argument, coding, slots, size, target = code.fields(5)
    keys, stride = code.words(code.scratch + argument, 2)
    with code.loop(0, code.rows) as row:
        key = code.load(I64, keys + coding * stride + (code.start + row) * 8)
        code.store(code.load(I32, probe(slots, size, key) + 8), code.scratch + target + row * 4)
    return code


def _emit_direct() -> StepCode:
    code = StepCode("direct")
    numbers, tests, count, table, columns, length, target = code.fields(7)
    places, words = code.scratch + VALUES, vector(I32, _LANES)
    with code.loop(0, code.rows, _LANES) as row:
        outcomes = Variable(code.constant(vector(I8, _LANES), 0))
        with code.loop(tests, tests + count * 24, 24) as test:
            border, mask = (code.load(I8, test + at).splat(_LANES) for at in (8, 16))
            bins = code.load(mask.type, code.scratch + code.load(I64, test) + row)
            outcomes.value += outcomes.value - ((bins & mask) < border).to(I8, signed=True)
        number = code.load(words, code.scratch + numbers + row * 4)
        code.store(number << count.to(I32).splat(_LANES) | outcomes.value.to(I32), places + row * 4)
    with code.loop(0, columns) as column:
        entries, bins = table + column * length, code.scratch + target + column * BLOCK
        with code.loop(0, code.rows) as row:
            code.store(
                code.load(I8, entries + code.load(I32, places + row * 4).to(I64)), bins + row
            )
    return code
