"""Turns a CatBoost model into a forest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Combination, Forest, Members, Tests, Tree
from shortlist.compiler.trees.readers.arrays import joined
from shortlist.compiler.trees.readers.catboost.ctrs import check_tables, lookup_table
from shortlist.compiler.trees.readers.catboost.objective import labels_of, loss_of, transform_of
from shortlist.compiler.trees.readers.catboost.saved import Projection, SavedCatBoost
from shortlist.compiler.trees.readers.checks import (
    MAX_CELLS,
    MAX_INPUTS,
    MAX_OUTPUTS,
    expect,
    finite,
    limited,
)
from shortlist.compiler.trees.readers.describe import inputs_of, outputs_of
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import Coding


def catboost_forest(model: SavedCatBoost) -> Forest:
    dimensions = limited(model.dimensions, MAX_OUTPUTS, "outputs")
    expect(all(t.leaves.shape[1] == dimensions for t in model.trees), "a leaf value per output")
    finite(model.bias, "bias")
    names = _names(model)
    codings = tuple(Coding(feature.column, "hash") for feature in model.categories)
    tests, combinations = _splits(model, len(names))
    labels, places = labels_of(model.info, dimensions)
    outputs = len(labels) or dimensions
    limited(outputs * sum(len(tree.leaves) for tree in model.trees), MAX_CELLS, "leaf values")
    bias = np.full(outputs, -np.inf)  # CatBoost's raw score for a class that never occurred.
    bias[places] = model.bias
    return Forest(
        library="CatBoost",
        inputs=inputs_of(names, codings, "float32"),
        tests=tests,
        trees=tuple(_scaled(tree, model.scale, places, outputs) for tree in model.trees),
        bias=bias,
        outputs=outputs_of(outputs, labels),
        transform=transform_of(model.info, dimensions),
        codings=codings,
        combinations=combinations,
        named=any(name != str(column) for column, name in enumerate(names)),
        notes={"objective": loss_of(model.info) or "not recorded"},
    )


def _scaled(tree: Tree, scale: float, places: list[int], outputs: int) -> Tree:
    leaves = np.zeros((len(tree.leaves), outputs))
    leaves[:, places] = tree.leaves * scale
    return replace(tree, leaves=leaves)


def _names(model: SavedCatBoost) -> list[str]:
    features = [*model.numerics, *model.categories]
    names = {feature.column: feature.name for feature in features}
    expect(len(names) == len(features) > 0 <= min(names), "a column of its own for each feature")
    width = limited(max(names) + 1, MAX_INPUTS, "inputs")
    return [names.get(column) or str(column) for column in range(width)]


class _TestList:
    """Appends tests, given by CatBoost's feature indices, and says which numbers they got."""

    def __init__(self, model: SavedCatBoost) -> None:
        self._numerics = {feature.index: feature for feature in model.numerics}
        self.categories = {feature.index: feature.column for feature in model.categories}
        self._runs: list[tuple[int, Array, bool]] = []
        self._members: dict[int, Members] = {}
        self._count = 0

    def above(self, feature: int, borders: Array, missing: bool = False) -> int:
        self._runs.append((feature, borders, missing))
        self._count += len(borders)
        return self._count - 1

    def numeric(self, index: int, borders: Array) -> int:
        feature = self._numerics[index]
        return self.above(feature.column, borders, feature.nan_is_high)

    def one_hot(self, index: int, key: int) -> int:
        self._members[self._count] = Members(np.array([key], np.int64), True)
        return self.above(self.categories[index], np.zeros(1))

    def tests(self) -> Tests:
        sizes = np.array([len(borders) for _, borders, _ in self._runs], np.int64)
        return Tests(
            feature=np.repeat(np.array([run[0] for run in self._runs], np.int64), sizes),
            border=joined((run[1] for run in self._runs), np.float64),
            missing=np.repeat(np.array([run[2] for run in self._runs], bool), sizes),
            zero_is_missing=np.zeros(self._count, bool),
            members=self._members,
        )


def _splits(model: SavedCatBoost, inputs: int) -> tuple[Tests, tuple[Combination, ...]]:
    """The tests keep CatBoost's split numbers. Those that keys are made of come after them."""
    tests = _TestList(model)
    for numeric in model.numerics:
        tests.numeric(numeric.index, numeric.borders)
    for index, key in model.one_hots:
        tests.one_hot(index, key)

    groups: dict[Projection, list[int]] = defaultdict(list)
    for at in _used_ctrs(model):
        groups[model.ctrs[at].table.projection].append(at)
    order = [at for group in groups.values() for at in group]
    check_tables([model.ctrs[at] for at in order], model.tables)
    features = {at: inputs + column for column, at in enumerate(order)}
    for at, ctr in enumerate(model.ctrs):
        tests.above(features.get(at, -1), ctr.borders)

    combinations = tuple(_combination(model, *group, tests) for group in groups.items())
    return tests.tests(), combinations


def _used_ctrs(model: SavedCatBoost) -> list[int]:
    """A model that was cut short still lists the CTRs of the trees that it lost."""
    first = sum(len(numeric.borders) for numeric in model.numerics) + len(model.one_hots)
    ends = first + np.cumsum([len(ctr.borders) for ctr in model.ctrs])
    splits = joined(tree.tests for tree in model.trees)
    owners = np.searchsorted(ends, splits[splits >= first], side="right")
    expect((owners < len(ends)).all(), "the trees to use only splits that the model has")
    return sorted(set(owners.tolist()))


def _combination(
    model: SavedCatBoost, projection: Projection, ctrs: Sequence[int], tests: _TestList
) -> Combination:
    expect(projection.categories, "a category in the key of each CTR")
    bits = [tests.numeric(index, np.array([border])) for index, border in projection.borders]
    bits += [tests.one_hot(index, key) for index, key in projection.one_hots]
    columns = tuple(tests.categories[index] for index in projection.categories)
    keys, values = lookup_table([model.ctrs[at] for at in ctrs], model.tables)
    return Combination(columns, tuple(bits), keys, values)
