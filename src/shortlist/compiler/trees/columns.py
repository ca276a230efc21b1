"""Lays out the columns of bins, and rewrites every test as a test on one of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from shortlist.compiler.trees.forest import KEY_MULTIPLIER, ZERO_BAND, Combination, Forest
from shortlist.inputs.frame import Array
from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kernels.binning import LAST_BIN, MOST_BORDERS, Search
from shortlist.runtime.kernels.lookups import CHUNK, BinLookup
from shortlist.runtime.kernels.search import TOP
from shortlist.schema import Scope

_BAND = np.array([np.nextafter(-ZERO_BAND, -1), ZERO_BAND])
"""The borders around the values that LightGBM takes for zero."""
_BITS = 7
"""Category tests per byte. The eighth bit is the sign."""


class BinColumns:
    """`tests` has a row for each of the forest's: column, border and mask."""

    def __init__(self, forest: Forest, scopes: Sequence[Scope]) -> None:
        self._forest = forest
        self.count = 0
        self.tests = np.zeros((len(forest.tests.feature), 3), np.int32)
        self.searches: list[Search] = []
        self.lookups: list[BinLookup] = []
        self.stored: dict[StoredScope, tuple[int, int]] = {}
        self._codings = {coding.input: index for index, coding in enumerate(forest.codings)}

        borders, members = _used_tests(forest)
        scope: StoredScope
        for scope in "item", "user":
            if scope in scopes:
                first = self.count
                self._search_inputs(borders, [at for at, own in enumerate(scopes) if own == scope])
                self.count = first + max(CHUNK, -(-(self.count - first) // CHUNK) * CHUNK)
                self.stored[scope] = first, self.count - first
        self._search_inputs(
            borders, [at for at, own in enumerate(scopes) if own not in self.stored]
        )
        for feature, tests in members.items():
            self._look_up_members(feature, tests)
        feature = len(forest.inputs)
        for combination in forest.combinations:
            own = range(feature, feature := feature + combination.values.shape[1])
            self._look_up_combination(combination, [borders.get(at) for at in own])

    def _take(self, count: int = 1) -> int:
        self.count += count
        return self.count - count

    def _search_inputs(self, by_feature: dict[int, Array], inputs: Sequence[int]) -> None:
        known = self._forest.tests
        for feature in filter(by_feature.__contains__, inputs):
            zero = known.zero_is_missing[by_feature[feature]]
            for tests in by_feature[feature][~zero], by_feature[feature][zero]:
                for chunk in _chunks(known.border[tests], MOST_BORDERS - 2 * bool(zero.any())):
                    self._search(feature, tests[chunk])

    def _search(self, feature: int, tests: Array) -> None:
        known, zero_bin = self._forest.tests, LAST_BIN
        own, true = known.border[tests], known.missing[tests]
        borders = np.unique(own)
        if known.zero_is_missing[tests[0]]:
            own = np.where((own > _BAND[0]) & (own < _BAND[1]), _BAND[0], own)
            borders = np.union1d(own, _BAND)
            zero_bin = int(np.searchsorted(borders, _BAND[1]))
        ranks = np.searchsorted(borders, own)
        # One column will do if some bin gives a missing value the right outcome in every test.
        lowest = int(ranks[true].max(initial=-1)) + 1
        if lowest <= ranks[~true].min(initial=LAST_BIN):
            columns, missing_bins = (self._take(),) * 2, (lowest, lowest)
        else:
            columns, missing_bins = (self._take(), self._take()), (0, LAST_BIN)
        self.searches.append(
            Search(feature, borders, zero_bin, (columns[0], columns[1]), missing_bins)
        )
        self._set(tests, np.where(true, columns[1], columns[0]), TOP - ranks, -1)

    def _look_up_members(self, feature: int, tests: Array) -> None:
        sets = [self._forest.tests.members[test] for test in tests.tolist()]
        keys = np.unique(np.concatenate([members.keys for members in sets]).astype(np.int64))
        # A few tests take a byte each, which spares the trees the masking.
        per_byte = 1 if len(sets) <= CHUNK else _BITS
        column, bit = np.divmod(np.arange(len(sets)), per_byte)
        bins = np.zeros((len(keys) + 1, column[-1] + 1), np.uint8)
        for members, at, value in zip(sets, column.tolist(), (1 << bit).tolist(), strict=True):
            if members.outcome:  # A set bit is a test that fails.
                bins[:, at] |= value
            bins[np.searchsorted(keys, members.keys), at] ^= value
        hashed = keys.view(np.uint64) * KEY_MULTIPLIER * KEY_MULTIPLIER
        first = self._take(bins.shape[1])
        self.lookups.append(
            BinLookup((self._codings[feature],), self.tests[:0], hashed, bins, first)
        )
        self._set(tests, first + column, 1, -1 if per_byte == 1 else 1 << bit)

    def _look_up_combination(
        self, combination: Combination, by_feature: Sequence[Array | None]
    ) -> None:
        first, bins, known = self.count, [], self._forest.tests
        for values, tests in zip(combination.values.T, by_feature, strict=True):
            if tests is None:
                continue
            for chunk in _chunks(known.border[tests], MOST_BORDERS):
                borders, ranks = np.unique(known.border[tests[chunk]], return_inverse=True)
                bins.append(np.where(np.isnan(values), 0, np.searchsorted(borders, values)) ^ TOP)
                self._set(tests[chunk], self._take(), TOP - ranks, -1)
        if bins:
            codings = tuple(self._codings[feature] for feature in combination.inputs)
            table = np.column_stack(bins).astype(np.uint8)
            bits = self.tests[list(combination.tests)]
            self.lookups.append(
                BinLookup(codings, bits, combination.keys, table, first, every_key=True)
            )

    def _set(self, tests: Array, *fields: Array | int) -> None:
        for index, field in enumerate(fields):
            self.tests[tests, index] = field


def _used_tests(forest: Forest) -> tuple[dict[int, Array], dict[int, Array]]:
    """The tests on borders and those on members, each by feature."""
    tests = forest.tests
    used, members = np.zeros((2, len(tests.feature)), bool)
    for tree in forest.trees:
        used[tree.tests.astype(int)] = True
    for combination in forest.combinations:
        used[list(combination.tests)] = True
    members[list(tests.members)] = True
    return _by_feature(tests.feature, used & ~members), _by_feature(tests.feature, used & members)


def _by_feature(feature: Array, wanted: Array) -> dict[int, Array]:
    tests = np.flatnonzero(wanted)
    tests = tests[np.argsort(feature[tests], kind="stable")]
    features, starts = np.unique(feature[tests], return_index=True)
    return dict(zip(features.tolist(), np.split(tests, starts)[1:], strict=True))


def _chunks(borders: Array, most: int) -> Iterator[Array]:
    """Masks that each select at most `most` distinct borders."""
    distinct, ranks = np.unique(borders, return_inverse=True)
    for first in range(0, len(distinct), most):
        yield (ranks >= first) & (ranks < first + most)
