"""The forest with exact leaves and their training weights, which a bundle keeps for explaining."""

from dataclasses import dataclass

import numpy as np
from pydantic import ConfigDict, with_config

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.indexing import COLUMN
from shortlist.runtime.structures import is_array
from shortlist.runtime.trees.tables import Tables
from shortlist.runtime.trees.validation import below, require, within

WEIGHTED = "shap"
"""The name of its files in a bundle."""
PLAYER = 3
"""The field of a node after those of its test."""


@dataclass(frozen=True)
class WeightedTrees:
    """Trees of one output and as many nodes, all oblivious or none."""

    output: int
    nodes: Array
    """int32 of shape (trees, nodes, 4): column, border, mask and player."""
    children: Array | None
    """int32 of shape (trees, nodes, 2) as in `Tree`, or None for oblivious trees."""
    leaves: Array
    weights: Array
    """Both float64 of shape (trees, leaves)."""


@dataclass(frozen=True)
class LinearTerm:
    """`coefficient * x` of a linear model, or `missing` where x is NaN."""

    output: int
    input: int
    coefficient: float
    missing: float


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class WeightedForest:
    """A player is what a test depends on: one input or, for CatBoost's CTRs, several together."""

    bias: Array
    """float64 by output. It includes the trees that give one value whatever the input."""
    players: tuple[tuple[int, ...], ...] = ()
    """The inputs of each, which share its value equally."""
    trees: tuple[WeightedTrees, ...] = ()
    terms: tuple[LinearTerm, ...] = ()
    refusal: str = ""
    """Why the model cannot be explained, if it cannot."""


def validate_weighted(forest: WeightedForest, tables: Tables, inputs: int) -> None:
    outputs = len(tables.bias)
    require(is_array(forest.bias, "f8", outputs), "the explanations' bias")
    require(all(own and below(own, inputs) for own in forest.players), "a player's inputs")
    require(
        below([a.output for a in forest.trees] + [t.output for t in forest.terms], outputs),
        "an output",
    )
    require({term.input for term in forest.terms} <= set(tables.linear_inputs), "a term's input")
    for alike in forest.trees:
        require(
            is_array(alike.nodes, "i4", None, None, 4) and alike.nodes.size > 0, "weighted nodes"
        )
        require(within(alike.nodes[..., COLUMN], tables.columns), "a weighted node's column")
        require(within(alike.nodes[..., PLAYER], len(forest.players)), "a node's player")
        trees, nodes, _ = alike.nodes.shape
        leaves = 1 << min(nodes, 32) if alike.children is None else nodes + 1
        for values in alike.leaves, alike.weights:
            require(is_array(values, "f8", trees, leaves), "weighted leaves")
        if alike.children is not None:
            require(is_array(alike.children, "i4", trees, nodes, 2), "a node's children")
            # Every leaf, and every node but the root, is the child of exactly one node.
            each_once = np.delete(np.arange(-leaves, nodes), leaves)
            found = np.sort(alike.children.reshape(trees, -1))
            require(bool((found == each_once).all()), "a node's children")
