"""Sorts trees into groups that the kernel handles together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shortlist.compiler.trees.forest import Forest, Tree
from shortlist.compiler.trees.preorder import in_preorder
from shortlist.compiler.trees.rounding import round_leaves
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.indexing import FIRST, NEVER
from shortlist.runtime.kernels.steps import GROUP, QUAD
from shortlist.runtime.kernels.summing import Layer, LinearLeaves
from shortlist.runtime.trees.tables import Group

TOLERANCE = 9e-7
"""Of a raw score. It leaves room under 1e-6 for the trainer's own rounding."""
_FEWEST_BITS = 4


@dataclass(frozen=True)
class Grouped:
    groups: tuple[Group, ...]
    bias: Array
    error_bound: float


def group_trees(forest: Forest, tests: Array, linear_inputs: Sequence[int]) -> Grouped:
    """`tests` are the forest's, as columns of bins."""
    bias, groups = forest.bias.astype(np.float64), []
    by_output: dict[int, dict[int, Array]] = defaultdict(dict)
    for trees in _alike(forest.trees):
        group, orders = _group(trees, tests)
        output = trees[0].output
        if trees[0].linear is not None:
            groups.append(replace(group, linear=_linear(trees, orders, group, linear_inputs)))
            continue
        leaves = np.zeros((len(group.nodes), group.leaves, trees[0].leaves.shape[1]))
        for row, tree, order in zip(leaves, trees, orders, strict=False):
            row[:] = tree.leaves[0]
            row[: len(order)] = tree.leaves[order]
        # Each tree's smallest leaf goes into the bias, which loses nothing to cancellation.
        smallest = np.take_along_axis(leaves, np.abs(leaves).argmin(axis=1, keepdims=True), 1)
        bias[output : output + leaves.shape[2]] += smallest.sum(axis=(0, 1))
        if len(trees[0].tests):
            for index, own in enumerate(np.moveaxis(leaves - smallest, 2, 0), output):
                by_output[index][len(groups)] = own
            groups.append(group)

    layers: list[list[Layer]] = [[] for _ in groups]
    bound = 0.0
    for output, own_leaves in by_output.items():
        rounded, error = round_leaves(list(own_leaves.values()), output, _budget(forest))
        bound = max(bound, error)
        for index, own_layers in zip(own_leaves, rounded, strict=True):
            layers[index] += own_layers
    finished = (replace(g, layers=tuple(own)) for g, own in zip(groups, layers, strict=True))
    return Grouped(tuple(finished), bias, bound)


def _budget(forest: Forest) -> float:
    """Smaller where the transform magnifies an error."""
    doubles = forest.transform.function in ("signed_square", "uncertainty")
    return TOLERANCE / max(1.0, abs(forest.transform.slope) * (1 + doubles))


def _bits(tree: Tree) -> int:
    return max(_FEWEST_BITS, (len(tree.leaves) - 1).bit_length())


def _alike(trees: Sequence[Tree]) -> Iterator[list[Tree]]:
    """Trees with leaves of similar spread share a scale well, and those of similar size a loop."""
    kinds = defaultdict(list)
    for tree in trees:
        form = tree.children is None, tree.linear is None, len(tree.tests) == 0
        kinds[*form, tree.output, tree.leaves.shape[1], _bits(tree)].append(tree)
    for kind in kinds.values():
        kind.sort(key=lambda tree: -float(np.ptp(tree.leaves)))
        for first in range(0, len(kind), GROUP):
            yield sorted(kind[first : first + GROUP], key=lambda tree: -len(tree.tests))


def _group(trees: Sequence[Tree], tests: Array) -> tuple[Group, list[Array]]:
    """A group without its leaves, and each tree's leaves in the kernel's order."""
    padded = -(-len(trees) // QUAD) * QUAD
    if trees[0].children is not None:
        nodes, orders = in_preorder(trees, tests, (padded, len(trees[0].tests)))
        return Group(False, nodes, nodes.shape[1] + 1, ()), orders
    depth = _bits(trees[0])
    nodes = np.full((padded, depth, FIRST), NEVER[:FIRST], np.int32)
    for row, tree in zip(nodes, trees, strict=False):
        row[: len(tree.tests)] = tests[tree.tests.astype(int)]
    return Group(True, nodes, 1 << depth, ()), [np.arange(len(tree.leaves)) for tree in trees]


def _linear(
    trees: Sequence[Tree], orders: Sequence[Array], group: Group, inputs: Sequence[int]
) -> LinearLeaves:
    values = np.zeros((len(group.nodes), group.leaves, 2))
    counts = np.zeros(values.shape[:2], np.int64)
    features, coefficients = [], []
    for index, (tree, order) in enumerate(zip(trees, orders, strict=True)):
        linear = tree.linear
        assert linear is not None
        values[index, : len(order)] = np.column_stack([linear.constant, tree.leaves])[order]
        counts[index, : len(order)] = own = np.diff(linear.start)[order]
        terms = np.repeat(linear.start[order] - (np.cumsum(own) - own), own) + np.arange(own.sum())
        features.append(linear.feature[terms])
        coefficients.append(linear.coefficient[terms])
    return LinearLeaves(
        trees[0].output,
        values,
        np.append(0, np.cumsum(counts)),
        np.searchsorted(inputs, np.concatenate(features)).astype(np.int64),
        np.concatenate(coefficients).astype(np.float64),
    )
