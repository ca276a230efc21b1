"""Writes a large tree as a sum of small ones, which the kernel scores a vector of rows at a time.

A piece keeps a run of neighbouring leaves and the paths to them. Every branch off those paths ends
in a leaf worth 0, so a row gets its value from exactly one piece.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.indexing import CURSOR_LEAVES

MOST_LEAVES = 8192
"""Past this, visiting every node for a vector of rows costs more than a walk for each row."""


def in_pieces(forest: Forest) -> Forest:
    return replace(forest, trees=tuple(piece for tree in forest.trees for piece in _pieces(tree)))


def _pieces(tree: Tree) -> Iterator[Tree]:
    children, count = tree.children, len(tree.leaves)
    if children is None or tree.linear is not None or not CURSOR_LEAVES < count <= MOST_LEAVES:
        yield tree
        return
    levels = _levels(children)
    if len(levels) > CURSOR_LEAVES // 4:  # A piece would be little but the path to it.
        yield tree
        return
    first, end = _leaf_ranges(children, levels)
    node_first, node_end = first[: count - 1], end[: count - 1]
    firsts, start = np.append(np.sort(node_first), np.full(CURSOR_LEAVES, count)), 0
    while start < count:
        # The nodes over a run are those that begin before its end, less those that are done.
        stop = firsts[np.count_nonzero(node_end <= start) + CURSOR_LEAVES - 1]
        over = (first < stop) & (end > start)
        yield _piece(tree, children, over)
        start = stop


def _levels(children: Array) -> list[Array]:
    levels = [np.zeros(1, np.int64)]
    while len(below := (own := children[levels[-1]])[own >= 0]):
        levels.append(below)
    return levels


def _leaf_ranges(children: Array, levels: list[Array]) -> tuple[Array, Array]:
    """The leaves under each node, counted from the left. Leaf i is at ~i, as a child names it."""
    sizes = np.ones(2 * len(children) + 1, np.int64)
    for level in reversed(levels):
        sizes[level] = sizes[children[level]].sum(axis=1)
    first = np.zeros_like(sizes)
    for level in levels:
        left, right = children[level].T
        first[left], first[right] = first[level], first[level] + sizes[left]
    return first, first + sizes


def _piece(tree: Tree, children: Array, over: Array) -> Tree:
    """`over` marks the nodes and leaves to keep."""
    nodes = np.flatnonzero(over[: len(children)])
    links = children[nodes]
    is_node = over[links] & (links >= 0)
    ends = links[~is_node]
    leaves = np.where(over[ends, None], tree.leaves[np.maximum(~ends, 0)], 0)
    renumbered = np.searchsorted(nodes, links)
    renumbered[~is_node] = ~np.arange(len(ends))
    return Tree(tree.tests[nodes], leaves, renumbered, tree.output)
