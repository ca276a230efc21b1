"""XGBoost's trees: parallel arrays in which a leaf is a node without a left child."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Members
from shortlist.compiler.trees.readers.arrays import cut
from shortlist.compiler.trees.readers.assemble import NO_CHILD, NodeArrays, below
from shortlist.compiler.trees.readers.checks import expect, limited
from shortlist.compiler.trees.readers.xgboost.fields import Version
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import MISSING_KEY

Entry = Mapping[str, Any]
_MOST_CODES = 1 << 16


def read_tree(entry: Entry, output: int, weight: float, version: Version) -> NodeArrays:
    conditions = np.asarray(entry["split_conditions"], np.float32)
    sides = [np.asarray(entry[side], np.int64) for side in ("left_children", "right_children")]
    missing = np.asarray(entry["default_left"], np.int64) == 0
    return NodeArrays(
        feature=np.asarray(entry["split_indices"], np.int64),
        border=below(conditions),
        missing=missing,
        children=np.column_stack(sides),
        values=_leaves(entry, conditions, sides[0] == NO_CHILD).astype(np.float64) * weight,
        output=output,
        weights=np.asarray(entry.get("sum_hessian", ()), np.float32),
        members={
            node: category_test(codes, missing[node], version)
            for node, codes in _category_sets(entry)
        },
    )


def category_test(codes: Array, missing_goes_right: bool, version: Version = ()) -> Members:
    """The listed codes go right."""
    if not missing_goes_right:
        return Members(codes, True)
    if version[:2] != (1, 6):
        return Members(np.append(codes, MISSING_KEY), True)
    # In this release a code outside the split's bitset, of whole 32-bit words, counts as missing.
    size = limited(int(codes.max()) // 32 * 32 + 32, _MOST_CODES, "categories in XGBoost 1.6")
    return Members(np.setdiff1d(np.arange(size), codes), False)


def _leaves(entry: Entry, conditions: Array, is_leaf: Array) -> Array:
    width = int(entry["tree_param"].get("size_leaf_vector", 1))
    if width <= 1:
        return conditions[:, None]
    if "leaf_weights" not in entry:
        return np.asarray(entry["base_weights"], np.float32).reshape(len(is_leaf), width)
    # Since version 3.2 a leaf's right child is its row among the leaves.
    rows = np.where(is_leaf, entry["right_children"], 0)
    values = np.asarray(entry["leaf_weights"], np.float32).reshape(-1, width)
    expect((rows >= 0).all() and len(rows) < 2 * len(values), "a vector for each leaf")
    return values[rows]


def _category_sets(entry: Entry) -> Iterator[tuple[int, Array]]:
    nodes = list(map(int, entry.get("categories_nodes", ())))
    expect(
        nodes == np.flatnonzero(entry.get("split_type", ())).tolist(),
        "a set of categories for each categorical split",
    )
    if not nodes:
        return
    codes = np.asarray(entry["categories"], np.int64)
    sizes = np.asarray(entry["categories_sizes"], np.int64)
    expect(
        nodes[-1] < len(entry["left_children"])
        and (codes >= 0).all()
        and (sizes >= 0).all()
        and sizes.sum() == len(codes)
        and np.array_equal(entry["categories_segments"], np.cumsum(sizes) - sizes),
        "sets of category codes that lie end to end",
    )
    yield from zip(nodes, cut(codes, sizes), strict=True)
