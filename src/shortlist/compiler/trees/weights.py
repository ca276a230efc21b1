"""Keeps what explanations need and scoring does not: exact leaves and their training weights."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.shap.weighted import LinearTerm, WeightedForest, WeightedTrees

_NO_WEIGHTS = (
    "its file does not record how much of the training data reached each leaf; save it in the "
    "trainer's own format, with its statistics"
)
_LINEAR_LEAVES = (
    "SHAP values of linear leaves need each leaf's mean inputs, which its file does not record; "
    "train it without linear_tree"
)


def weigh(forest: Forest, tests: Array) -> WeightedForest:
    """`tests` are the forest's, as columns of bins."""
    bias, terms = forest.bias.astype(np.float64), []
    kinds: dict[tuple[int, bool, int, int], list[Tree]] = defaultdict(list)
    for tree in forest.trees:
        if tree.linear is not None and len(tree.linear.feature):
            if len(tree.tests) or len(tree.linear.feature) > 1:
                return WeightedForest(bias, refusal=_LINEAR_LEAVES)
            constant, slope = float(tree.linear.constant[0]), float(tree.linear.coefficient[0])
            missing = float(tree.leaves[0, 0]) - constant
            terms.append(LinearTerm(tree.output, int(tree.linear.feature[0]), slope, missing))
            bias[tree.output] += constant
        elif not len(tree.tests):
            bias[tree.output : tree.output + tree.leaves.shape[1]] += _values(tree)[0]
        elif tree.leaf_weights is None:
            return WeightedForest(bias, refusal=_NO_WEIGHTS)
        else:
            form = tree.output, tree.children is None, len(tree.tests), tree.leaves.shape[1]
            kinds[form].append(tree)
    players, player_of = _players(forest)
    nodes = np.column_stack([tests, player_of[forest.tests.feature]]).astype(np.int32)
    trees = tuple(alike for kind in kinds.values() for alike in _by_output(kind, nodes))
    return WeightedForest(bias, players, trees, tuple(terms))


def _values(tree: Tree) -> Array:
    return tree.leaves if tree.linear is None else tree.linear.constant[:, None]


def _by_output(trees: Sequence[Tree], tests: Array) -> list[WeightedTrees]:
    nodes = tests[np.array([tree.tests for tree in trees], np.int64)]
    children = None
    if trees[0].children is not None:
        children = np.array([tree.children for tree in trees], np.int32)
    leaves = np.array([_values(tree) for tree in trees], np.float64)
    weights = np.array([tree.leaf_weights for tree in trees], np.float64)
    return [
        WeightedTrees(output, nodes, children, own, weights)
        for output, own in enumerate(np.moveaxis(leaves, 2, 0), trees[0].output)
    ]


def _players(forest: Forest) -> tuple[tuple[tuple[int, ...], ...], Array]:
    """The inputs of each player, and the player of each feature that a tree tests."""
    combined: list[tuple[int, ...]] = []
    for combination in forest.combinations:
        # As in CatBoost, a CTR counts for its categories, and not for the tests in its key.
        combined += [tuple(sorted(combination.inputs))] * combination.values.shape[1]
    count = len(forest.inputs)
    tested = np.concatenate([np.empty(0), *(tree.tests for tree in forest.trees)]).astype(np.int64)
    players: dict[tuple[int, ...], int] = {}
    player_of = np.zeros(count + len(combined), np.int32)
    for feature in np.unique(forest.tests.feature[tested]).tolist():
        inputs = (feature,) if feature < count else combined[feature - count]
        player_of[feature] = players.setdefault(inputs, len(players))
    return tuple(players), player_of
