"""Works out, for every node, what TreeSHAP needs to know of the path that leads to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.trees.shap.weighted import PLAYER, WeightedTrees


@dataclass(frozen=True)
class Branches:
    """The nodes of some trees in one list. Arrays of shape (nodes, 2) go by side, left first."""

    roots: Array
    nodes: Array
    below: Array
    """The node on that side, or -1 for a leaf."""
    values: Array
    weights: Array
    """Of the leaves."""


@dataclass(frozen=True)
class Paths:
    """A slot holds the state at the end of one branch of the current path. The root's is slot 0."""

    nodes: Array
    slots: Array
    """Shape (nodes, 3): its own, its left child's, and the last that tested the same player."""
    kept: Array
    """The share of the weight that the earlier tests of the node's player let through."""
    ratios: Array
    """By side: the share of the node's weight."""
    values: Array
    """By side: the leaf's value, or 1 for a node."""
    visits: Array
    """Depth first: `2 * node` on the way down and `2 * node + 1` on the way up."""
    trees: Array
    """Shape (trees, 2): its visits, and the most players on one of its paths."""
    expected: float
    """The weighted mean of the sum of the trees."""


def branches_of(alike: WeightedTrees) -> Branches:
    if alike.children is None:
        return _unfolded(alike)
    trees, count, _ = alike.nodes.shape
    tree, leaf = np.arange(trees)[:, None, None], np.maximum(~alike.children, 0)
    below = np.where(alike.children < 0, -1, alike.children + count * tree)
    sides = (
        own.reshape(-1, 2) for own in (below, alike.leaves[tree, leaf], alike.weights[tree, leaf])
    )
    return Branches(np.arange(trees) * count, alike.nodes.reshape(-1, 4), *sides)


def _unfolded(alike: WeightedTrees) -> Branches:
    """Oblivious trees as plain ones, rooted at their last test as in CatBoost's own SHAP values.

    A node under which all leaves are equal becomes a leaf. So a deep tree, most of whose leaves no
    training row reached, stays small.
    """
    trees, depth, _ = alike.nodes.shape
    values, weights, places = alike.leaves, alike.weights, np.full(alike.leaves.shape, -1)
    levels, count = [], 0
    for level in range(depth):
        sides = [own.reshape(trees, -1, 2) for own in (places, values, weights)]
        needed = (sides[0] >= 0).any(axis=2) | (sides[1][..., 0] != sides[1][..., 1])
        needed |= level == depth - 1
        levels.append([alike.nodes[np.nonzero(needed)[0], level], *(own[needed] for own in sides)])
        places = np.where(needed, count + needed.cumsum().reshape(trees, -1) - 1, -1)
        values, weights, count = sides[1][..., 0], sides[2].sum(axis=2), count + needed.sum()
    return Branches(places[:, 0], *map(np.concatenate, zip(*levels, strict=True)))


def joined(parts: Sequence[Branches]) -> Branches:
    starts = np.cumsum([0] + [len(part.nodes) for part in parts])
    moved = [
        (p.roots + start, p.nodes, np.where(p.below < 0, -1, p.below + start), p.values, p.weights)
        for p, start in zip(parts, starts, strict=False)
    ]
    return Branches(*map(np.concatenate, zip(*moved, strict=True)))


def trace_paths(branches: Branches) -> Paths:
    below, roots, count = branches.below, branches.roots, len(branches.nodes)
    is_node = below >= 0
    levels = [roots]
    while len(deeper := below[levels[-1]][is_node[levels[-1]]]):
        levels.append(deeper)

    # These arrays have a spare last entry, which all the leaves share.
    sizes, totals, means = np.zeros(count + 1, np.int64), np.zeros(count + 1), np.zeros(count + 1)
    ratios = np.full((count, 2), 0.5)
    for level in reversed(levels):
        own, inner = below[level], is_node[level]
        weights = np.where(inner, totals[own], branches.weights[level])
        total = weights.sum(axis=1, keepdims=True)
        ratios[level] = shares = np.divide(weights, total, out=ratios[level], where=total > 0)
        means[level] = (shares * np.where(inner, means[own], branches.values[level])).sum(axis=1)
        sizes[level], totals[level] = sizes[own].sum(axis=1) + 1, total[:, 0]

    # Branch 2n leaves node n on the left, and branch 2n + 1 on the right.
    arrival = np.full(count, -1)
    arrival[below[is_node]] = np.flatnonzero(is_node)
    earlier = _earlier_branches(branches.nodes[:, PLAYER], arrival, np.concatenate(levels))
    depth, entered, players, tree = np.zeros((4, count), np.int64)
    entered[roots], players[roots] = 2 * (sizes[roots].cumsum() - sizes[roots]), 1
    tree[roots], kept = np.arange(len(roots)), np.ones(count)
    for level in levels[1:]:
        (parent, side), same = np.divmod(arrival[level], 2), earlier[level]
        depth[level], tree[level] = depth[parent] + 1, tree[parent]
        entered[level] = entered[parent] + 1 + 2 * side * sizes[below[parent, 0]]
        players[level] = players[parent] + (same < 0)
        kept[level] = np.where(same < 0, 1, kept[same // 2] * ratios.ravel()[same])

    reached, most = np.concatenate(levels), np.zeros(len(roots), np.int64)
    visits = np.empty(2 * len(reached), np.int32)
    visits[entered[reached]] = 2 * reached
    visits[entered[reached] + 2 * sizes[reached] - 1] = 2 * reached + 1
    np.maximum.at(most, tree, players)

    def slot(branch: Array) -> Array:
        return np.where(branch < 0, 0, 2 * depth[branch // 2] + 1 + branch % 2)

    return Paths(
        branches.nodes,
        np.column_stack([slot(arrival), 2 * depth + 1, slot(earlier)]),
        kept,
        ratios,
        np.where(is_node, 1, branches.values),
        visits,
        np.column_stack([2 * sizes[roots], most]),
        float(means[roots].sum()),
    )


def _earlier_branches(players: Array, arrival: Array, nodes: Array) -> Array:
    """For each node, the last branch above it that leaves a node of the same player, or -1."""
    earlier, branch = np.full(len(players), -1), arrival[nodes]
    while len(nodes):
        found = (branch < 0) | (players[branch // 2] == players[nodes])
        earlier[nodes[found]] = branch[found]
        nodes, branch = nodes[~found], arrival[branch[~found] // 2]
    return earlier
