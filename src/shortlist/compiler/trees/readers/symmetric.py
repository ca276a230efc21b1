"""Finds oblivious trees that an export wrote out node by node, as CatBoost's ONNX does."""

from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tests, Tree
from shortlist.compiler.trees.readers.checks import MAX_OBLIVIOUS_DEPTH


def with_oblivious_trees(forest: Forest) -> Forest:
    """Unchanged unless all its trees have one test for each level, which score much faster.

    Each node of the forest must be reachable. Some of its tests fall out of use.
    """
    if forest.tests.members or all(len(tree.tests) < 2 for tree in forest.trees):
        return forest
    trees = []
    for tree in forest.trees:
        oblivious = tree if tree.children is None else _by_levels(tree, forest.tests)
        if oblivious is None:
            return forest
        trees.append(oblivious)
    return replace(forest, trees=tuple(trees))


def _by_levels(tree: Tree, tests: Tests) -> Tree | None:
    assert tree.children is not None
    level = np.zeros(1, np.int64)
    chosen: list[int] = []
    while (level >= 0).all() and len(chosen) < MAX_OBLIVIOUS_DEPTH:
        own = tree.tests[level]
        traits = tests.feature, tests.border, tests.missing, tests.zero_is_missing
        if any((trait[own] != trait[own[0]]).any() for trait in traits):
            return None
        chosen.append(own[0])
        level = tree.children[level].ravel()
    if (level >= 0).any() or tree.linear is not None:
        return None
    weights = None if tree.leaf_weights is None else tree.leaf_weights[~level]
    # The root's test is the highest bit of a leaf's place in the level.
    return Tree(np.array(chosen[::-1]), tree.leaves[~level], None, tree.output, None, weights)
