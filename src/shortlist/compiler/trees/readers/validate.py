"""Checks a forest once, so that nothing after the readers has to, and drops what no row reaches.

Afterwards every index is in range, a tree of n nodes has n + 1 leaves, each reached by one path,
and every test is used.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Linear, Tests, Tree
from shortlist.compiler.trees.readers.arrays import joined
from shortlist.compiler.trees.readers.checks import MAX_OBLIVIOUS_DEPTH, expect, finite
from shortlist.compiler.trees.readers.symmetric import with_oblivious_trees
from shortlist.errors import ModelError, preview, repeated
from shortlist.inputs.frame import Array


def validated(forest: Forest) -> Forest:
    _check_header(forest)
    trees = _reachable(_with_sound_weights(forest.trees))
    forest = _without_unused_tests(replace(forest, trees=trees))
    _check_leaves(forest)
    _check_tests(forest)
    symmetric = with_oblivious_trees(forest)
    return forest if symmetric is forest else _without_unused_tests(symmetric)


def _within(indices: Array, count: int | Array) -> bool:
    return bool(((indices >= 0) & (indices < count)).all())


def _check_header(forest: Forest) -> None:
    names = [spec.name for spec in forest.inputs]
    twice = repeated(names)
    expect(names, "at least one input")
    if twice:
        raise ModelError(
            f"expected distinct input names, found {preview(twice)} twice; rename one column and "
            "train again"
        )
    for name in (*names, *forest.outputs, *(n for c in forest.codings for n in c.names)):
        name.encode()  # JSON can hold a lone surrogate, or no text at all, where a name belongs.
    expect(forest.outputs and forest.bias.shape == (len(forest.outputs),), "one bias per output")
    finite(forest.bias.max(), "bias")  # -inf is a class without a chance.
    expect(np.isfinite(forest.transform.slope), "a finite slope")


def _with_sound_weights(trees: Sequence[Tree]) -> Sequence[Tree]:
    """Scores do not depend on the training weights, so unusable ones are dropped, not refused."""
    weights = [tree.leaf_weights for tree in trees if tree.leaf_weights is not None]
    if [own.shape for own in weights] == [tree.leaves.shape[:1] for tree in trees]:
        every = joined(weights, np.float64)
        if np.isfinite(every).all() and (every >= 0).all() and every.any():
            return trees
    return [replace(tree, leaf_weights=None) for tree in trees]


def _reachable(trees: Sequence[Tree]) -> tuple[Tree, ...]:
    """Walks all the trees at once, a level at a time, with nodes and leaves numbered throughout."""
    linked = {at: tree.children for at, tree in enumerate(trees) if tree.children is not None}
    if not linked:
        return tuple(trees)
    nodes = np.array([len(children) for children in linked.values()])
    leaves = np.array([len(trees[at].leaves) for at in linked])
    expect(
        nodes.all() and nodes.tolist() == [len(trees[at].tests) for at in linked], "a test a node"
    )
    first_node, first_leaf = np.cumsum(nodes) - nodes, np.cumsum(leaves) - leaves
    owner = np.repeat(np.arange(len(linked)), nodes)[:, None]
    local = np.concatenate(list(linked.values()))
    children = np.where(local < 0, local - first_leaf[owner], local + first_node[owner])
    sound = (local < nodes[owner]) & (~local < leaves[owner])

    live = _visit(children, sound, first_node, int(leaves.sum()))
    if live.all():
        return tuple(trees)
    live_nodes, live_leaves = live[: len(children)], live[len(children) :][::-1]
    node_rank, leaf_rank = np.cumsum(live_nodes), np.cumsum(live_leaves)
    kept, owner = children[live_nodes], owner[live_nodes]
    node_start = np.append(node_rank[first_node] - 1, len(kept))
    # Each tree before this one has one leaf more than it has nodes.
    to_leaf = ~(leaf_rank[np.maximum(~kept, 0)] - 1 - node_start[owner] - owner)
    renumbered = np.where(kept < 0, to_leaf, node_rank[np.maximum(kept, 0)] - 1 - node_start[owner])

    result = list(trees)
    for place, at in enumerate(linked):
        tree = trees[at]
        expect(tree.linear is None, "every node of a linear model to be reachable")
        own_nodes = live_nodes[first_node[place] :][: nodes[place]]
        own_leaves = live_leaves[first_leaf[place] :][: leaves[place]]
        result[at] = Tree(
            tests=tree.tests[own_nodes],
            leaves=tree.leaves[own_leaves],
            children=renumbered[node_start[place] : node_start[place + 1]],
            output=tree.output,
            leaf_weights=None if tree.leaf_weights is None else tree.leaf_weights[own_leaves],
        )
    return tuple(result)


def _visit(children: Array, sound: Array, roots: Array, leaves: int) -> Array:
    """Which nodes and leaves are reached. Leaf i is at ~i, so a child is its own index."""
    live = np.zeros(len(children) + leaves, bool)
    live[roots] = True
    level, visits = roots, len(roots)
    while len(level) and visits <= len(live):
        expect(sound[level].all(), "the children of a node to be in its tree")
        below = children[level].ravel()
        live[below] = True
        level, visits = below[below >= 0], visits + len(below)
    expect(visits == live.sum(), "trees, found a cycle or a node with two parents")
    return live


def _without_unused_tests(forest: Forest) -> Forest:
    tests = forest.tests
    count = len(tests.feature)
    expect(count == len(tests.border) == len(tests.missing), "a border for each split")
    in_keys = [np.array(combination.tests, np.int64) for combination in forest.combinations]
    wanted = joined([tree.tests for tree in forest.trees] + in_keys)
    expect(_within(wanted, count), "the trees to use only splits that the model has")
    used = np.zeros(count, bool)
    used[wanted] = True
    if used.all():
        return forest
    rank = np.cumsum(used) - 1
    return replace(
        forest,
        tests=Tests(
            tests.feature[used],
            tests.border[used],
            tests.missing[used],
            tests.zero_is_missing[used],
            {int(rank[at]): members for at, members in tests.members.items() if used[at]},
        ),
        trees=tuple(replace(tree, tests=rank[tree.tests]) for tree in forest.trees),
        combinations=tuple(
            replace(combination, tests=tuple(rank[own].tolist()))
            for combination, own in zip(forest.combinations, in_keys, strict=True)
        ),
    )


def _check_leaves(forest: Forest) -> None:
    for tree in forest.trees:
        count, width = tree.leaves.shape
        expect(0 <= tree.output <= len(forest.bias) - width, "trees to feed outputs that exist")
        if tree.children is None:
            depth = len(tree.tests)
            expect(depth <= MAX_OBLIVIOUS_DEPTH and count == 1 << depth, "2**depth leaves a tree")
        if tree.linear is not None:
            _check_linear(tree.linear, count, len(forest.inputs))
    values = joined((tree.leaves.ravel() for tree in forest.trees), np.float64)
    finite(np.abs(values).sum(), "leaves")


def _check_linear(linear: Linear, leaves: int, inputs: int) -> None:
    expect(
        len(linear.constant) == len(linear.start) - 1 == leaves
        and linear.start[-1] == len(linear.feature) == len(linear.coefficient)
        and (np.diff(linear.start) >= 0).all(),
        "a constant for each linear leaf, and a coefficient for each of its features",
    )
    expect(_within(linear.feature, inputs), "linear leaves to use only the model's inputs")
    finite(np.append(linear.constant, linear.coefficient), "weights")


def _check_tests(forest: Forest) -> None:
    tests, inputs = forest.tests, len(forest.inputs)
    features = inputs + sum(combination.values.shape[1] for combination in forest.combinations)
    expect(_within(tests.feature, features), f"splits on the model's {inputs} inputs only")
    expect(not np.isnan(tests.border).any(), "thresholds that are numbers")
    coded = {coding.input for coding in forest.codings}
    expect(
        coded == {at for at, spec in enumerate(forest.inputs) if spec.dtype == "category"}
        and coded.issuperset(tests.feature[list(tests.members)].tolist()),
        "categorical splits on categorical inputs only",
    )
