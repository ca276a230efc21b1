"""A plain scorer that follows the forest as it was read, to check the compiled one against."""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.trees.forest import KEY_MULTIPLIER, ZERO_BAND, Forest, Linear, Tests, Tree
from shortlist.inputs.frame import Array


@np.errstate(invalid="ignore", over="ignore")
def reference_scores(forest: Forest, values: Array, keys: Array) -> tuple[Array, Array]:
    """Raw scores, and the sum of the sizes of their terms, which limits how exact they can be.

    `values` (float64) and `keys` (int64) have a row per document and a column per input.
    """
    features = values.astype(forest.precision).astype(np.float64)
    rows = _Rows(forest.tests, features, keys)
    looked_up = []
    for combination in forest.combinations:
        hashed = np.zeros(len(keys), np.uint64)
        bits = rows.outcomes(np.array(combination.tests, int)[:, None])
        for part in (*keys.T[list(combination.inputs)], *bits):
            hashed = (hashed + part.astype(np.uint64) * KEY_MULTIPLIER) * KEY_MULTIPLIER
        order = np.append(np.argsort(combination.keys), -1)
        at = order[np.searchsorted(combination.keys, hashed, sorter=order[:-1])]
        looked_up.append(
            combination.values[
                np.where(np.append(combination.keys, np.uint64(0))[at] == hashed, at, -1)
            ]
        )
    rows.features = np.column_stack([features, *looked_up])

    scores = np.tile(forest.bias, (len(values), 1))
    sizes = np.abs(scores)
    for tree, leaf in zip(forest.trees, rows.leaves(forest.trees), strict=True):
        terms = tree.leaves[leaf]
        if tree.linear is not None:
            terms = _linear(tree.linear, leaf, features, terms[:, 0])[:, None]
        scores[:, tree.output : tree.output + terms.shape[1]] += terms
        sizes[:, tree.output : tree.output + terms.shape[1]] += np.abs(terms)
    return scores, sizes


class _Rows:
    def __init__(self, tests: Tests, features: Array, keys: Array) -> None:
        self._tests, self.features = tests, features
        self._every = np.arange(len(features))
        self._member = np.zeros(len(tests.feature), int)
        self._member[list(tests.members)] = np.arange(len(tests.members)) + 1
        self._members = np.zeros((len(tests.members) + 1, len(features)), bool)
        for row, (test, members) in zip(self._members[1:], tests.members.items(), strict=True):
            inside = (keys[:, tests.feature[test], None] == members.keys).any(axis=1)
            row[:] = inside == members.outcome

    def outcomes(self, tests: Array, rows: Array | None = None) -> Array:
        rows = self._every if rows is None else rows
        known, member = self._tests, self._member[tests]
        x = self.features[rows, known.feature[tests]]
        missing = np.isnan(x) | (known.zero_is_missing[tests] & (np.abs(x) <= ZERO_BAND))
        numeric = np.where(missing, known.missing[tests], x > known.border[tests])
        return np.where(member > 0, self._members[member, rows], numeric)

    def leaves(self, trees: Sequence[Tree]) -> list[Array]:
        walked = iter(self._walk([tree for tree in trees if tree.children is not None]))
        return [
            next(walked)
            if tree.children is not None
            else 2 ** np.arange(len(tree.tests)) @ self.outcomes(tree.tests.astype(int)[:, None])
            for tree in trees
        ]

    def _walk(self, trees: Sequence[Tree]) -> Array:
        """All trees at once, because a loop over them would take most of a compile."""
        at = np.zeros((len(trees), len(self._every)), int)
        if trees:
            tests = np.concatenate([tree.tests for tree in trees])
            children = np.concatenate([tree.children for tree in trees])
            roots = np.cumsum([0] + [len(tree.tests) for tree in trees])
            tree, row = np.nonzero(at >= 0)
            while len(tree):
                node = roots[tree] + at[tree, row]
                at[tree, row] = child = children[node, self.outcomes(tests[node], row).astype(int)]
                tree, row = tree[child >= 0], row[child >= 0]
        return ~at


def _linear(linear: Linear, leaf: Array, features: Array, plain: Array) -> Array:
    total, missing = linear.constant[leaf], np.zeros(len(leaf), bool)
    begin, end = linear.start[leaf], linear.start[leaf + 1]
    for index in range((end - begin).max()):
        rows = np.flatnonzero(begin + index < end)
        x = features[rows, linear.feature[begin[rows] + index]]
        total[rows] += x * linear.coefficient[begin[rows] + index]
        missing[rows] |= np.isnan(x)
    return np.where(missing, plain, total)
