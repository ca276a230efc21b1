"""Builds a forest's tests and trees from the two forms in which files list a tree's nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shortlist.compiler.trees.forest import Linear, Members, Tests, Tree
from shortlist.compiler.trees.readers.arrays import joined
from shortlist.compiler.trees.readers.checks import expect
from shortlist.inputs.frame import Array

NO_CHILD = -1


@dataclass(frozen=True)
class NodeArrays:
    """One tree as parallel arrays over all its nodes, leaves included. Node 0 is the root.

    A row goes right where `x > border`, or by `members` at the nodes that it lists.
    """

    feature: Array
    border: Array
    missing: Array
    """True where NaN goes right."""
    children: Array
    """Shape (nodes, 2). A leaf's left child is `NO_CHILD`."""
    values: Array
    """Shape (nodes, outputs). Only those of leaves count."""
    output: int = 0
    weights: Array | None = None
    members: Mapping[int, Members] = field(default_factory=dict)


class SplitNode(NamedTuple):
    """An inner node of a nested tree, whose children are still in the file's own form."""

    feature: int
    border: float
    missing: bool
    left: Any
    right: Any
    weight: float = np.nan
    members: Members | None = None


class LeafNode(NamedTuple):
    value: float
    weight: float = np.nan


def from_nested(root: Any, read: Callable[[Any], SplitNode | LeafNode]) -> NodeArrays:
    pending, rows, members = [root], [], {}
    for at, node in enumerate(map(read, pending)):  # Grows as it is read.
        if isinstance(node, LeafNode):
            rows.append((0, 0.0, False, NO_CHILD, NO_CHILD, node.value, node.weight))
            continue
        below = len(pending)
        rows.append((node.feature, node.border, node.missing, below, below + 1, 0.0, node.weight))
        pending += node.left, node.right
        if node.members is not None:
            members[at] = node.members
    table = np.array(rows, np.float64)
    return NodeArrays(
        feature=table[:, 0].astype(np.int64),
        border=table[:, 1],
        missing=table[:, 2] != 0,
        children=table[:, 3:5].astype(np.int64),
        values=table[:, 5:6],
        weights=table[:, 6],
        members=members,
    )


def assemble(trees: Sequence[NodeArrays]) -> tuple[Tests, tuple[Tree, ...]]:
    """Every node gets a test and a value. Validation drops those that are never reached."""
    built, start = [], 0
    members: dict[int, Members] = {}
    for tree in trees:
        built.append(_tree(tree, start))
        members |= {start + node: own for node, own in tree.members.items()}
        start += len(tree.children)
    border = joined((tree.border for tree in trees), np.float64)
    border[list(members)] = 0
    missing = joined((tree.missing for tree in trees), bool)
    features = joined(tree.feature for tree in trees)
    return Tests(features, border, missing, np.zeros_like(missing), members), tuple(built)


def _tree(tree: NodeArrays, start: int) -> Tree:
    links, count = tree.children, len(tree.children)
    columns = tree.feature, tree.border, tree.missing, tree.values
    expect(count and all(len(own) == count for own in columns), "every field for each node")
    values = tree.values.astype(np.float64)
    weights = None if tree.weights is None else tree.weights.astype(np.float64)
    is_leaf = links[:, 0] == NO_CHILD
    if is_leaf[0]:
        root_weight = None if weights is None else weights[:1]
        return Tree(np.arange(0), values[:1], None, tree.output, leaf_weights=root_weight)
    inside = (links > 0) & (links < count)
    expect(inside[~is_leaf].all(), "the children of a node to be in its tree")
    children = np.where(is_leaf[np.where(inside, links, 0)], ~links, links)
    tests = np.arange(start, start + count)
    return Tree(tests, values, children, tree.output, None, weights)


def linear_trees(features: Sequence[int], weights: Array, output: int = 0) -> tuple[Tree, ...]:
    """A linear model, as one leaf for each term, so that a NaN drops only its own term."""
    nothing, one_term = np.zeros((1, 1)), np.arange(2)
    return tuple(
        Tree(
            tests=np.arange(0),
            leaves=nothing,
            output=output,
            linear=Linear(nothing[0], one_term, np.array([feature]), np.array([weight])),
        )
        for feature, weight in zip(features, weights.astype(np.float64).tolist(), strict=True)
        if weight
    )


def below(thresholds: Array) -> Array:
    """The border for `x < t` in float32, which fails just when x is above the float before t."""
    return np.nextafter(thresholds.astype(np.float32), np.float32(-np.inf))
