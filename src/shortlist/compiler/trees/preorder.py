"""Renumbers trees the way the cursor kernel visits them."""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.trees.forest import Tree
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.indexing import NEVER


def in_preorder(
    trees: Sequence[Tree], tests: Array, shape: tuple[int, int]
) -> tuple[Array, list[Array]]:
    """The table of nodes, padded to `shape`, and for each tree its leaves from left to right."""
    sizes = [len(tree.tests) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    owner = np.repeat(np.arange(len(trees)), sizes)
    children = np.concatenate([tree.children for tree in trees]).astype(np.int64)
    is_node = children >= 0
    below = np.where(is_node, children + roots[owner, None], -1)

    levels = [roots]
    while len(deeper := below[levels[-1]][is_node[levels[-1]]]):
        levels.append(deeper)
    # Each array has a spare last entry, which all the leaves share.
    leaves = np.ones(len(owner) + 1, np.int64)
    for nodes in reversed(levels):
        leaves[nodes] = leaves[below[nodes]].sum(axis=1)
    on_left = leaves[below[:, 0]]
    first, place = np.zeros((2, len(owner) + 1), np.int64)
    for nodes in levels:
        left, right = below[nodes].T
        first[left], first[right] = first[nodes], first[nodes] + on_left[nodes]
        place[left], place[right] = place[nodes] + 1, place[nodes] + on_left[nodes]

    ends = np.column_stack([first[:-1], first[:-1] + on_left])
    table = np.full((*shape, len(NEVER)), NEVER, np.int32)
    own_tests = tests[np.concatenate([tree.tests for tree in trees])]
    table[owner, place[:-1]] = np.column_stack([own_tests, ends])
    order = np.zeros((len(trees), shape[1] + 1), np.int64)
    node, side = np.nonzero(~is_node)
    order[owner[node], ends[node, side]] = ~children[node, side]
    return table, [row[: size + 1] for row, size in zip(order, sizes, strict=True)]
