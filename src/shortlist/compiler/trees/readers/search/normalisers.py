"""Folds a search engine's feature normalisers, `(x - shift) / scale`, into the model itself."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.errors import ModelError, preview
from shortlist.inputs.frame import Array

Normaliser = tuple[np.float32, np.float32]
"""The shift and the scale."""
_INFINITY = 0x7F800000
"""The bits of a float32. With a sign they count all floats in order."""


def normalised(forest: Forest, by_name: Mapping[str, Normaliser], nan_is_zero: bool) -> Forest:
    """The forest that takes raw values. `nan_is_zero`: a missing value is 0, then normalised."""
    pairs = [by_name.get(spec.name, (0, 1)) for spec in forest.inputs]
    shift, scale = np.array(pairs, np.float32).T
    if (bad := ~np.isfinite(shift + scale) | (scale == 0)).any():
        names = preview(forest.inputs[at].name for at in np.flatnonzero(bad))
        raise ModelError(f"expected finite normalisers with a range that is not 0, see {names}")
    tests = forest.tests
    flipped = scale[tests.feature] < 0
    border = _raw_borders(tests.border, shift[tests.feature], scale[tests.feature])
    missing = border < 0 if nan_is_zero else tests.missing != flipped
    bias, trees = forest.bias.copy(), []
    for tree in forest.trees:
        if tree.linear is not None:
            weights = tree.linear.coefficient / scale[tree.linear.feature]
            bias[tree.output] -= weights @ shift[tree.linear.feature]
            trees.append(replace(tree, linear=replace(tree.linear, coefficient=weights)))
        else:
            trees.append(_mirrored(tree, flipped[tree.tests]))
    tests = replace(tests, border=border, missing=missing)
    return replace(forest, tests=tests, trees=tuple(trees), bias=bias)


def _mirrored(tree: Tree, nodes: Array) -> Tree:
    if tree.children is None:
        return tree
    return replace(tree, children=np.where(nodes[:, None], tree.children[:, ::-1], tree.children))


def _raw_borders(borders: Array, shift: Array, scale: Array) -> Array:
    """The last float32 before each test's outcome changes.

    It is found by bisection, because inverting the formula would round differently from the engine.
    """
    low, high = np.full(len(borders), -_INFINITY), np.full(len(borders), _INFINITY + 1)
    while (high - low > 1).any():
        middle = (low + high) // 2
        changed = ((_as_floats(middle) - shift) / scale > borders) != (scale < 0)
        low, high = np.where(changed, low, middle), np.where(changed, middle, high)
    return _as_floats(low).astype(np.float64)


def _as_floats(counted: Array) -> Array:
    sizes = np.abs(counted).astype(np.int32).view(np.float32)
    return np.where(counted < 0, -sizes, sizes)
