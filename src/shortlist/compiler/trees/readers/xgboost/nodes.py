"""XGBoost's trees: parallel arrays in which a leaf is a node without a left child."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Members, Tests, Tree
from shortlist.compiler.trees.readers.arrays import cut, joined
from shortlist.compiler.trees.readers.checks import expect
from shortlist.inputs.frame import Array
from shortlist.runtime.trees.settings import MISSING_KEY

Entry = Mapping[str, Any]
_NO_CHILD = -1


def read_trees(
    entries: Sequence[Entry], outputs: Sequence[int], weights: Sequence[float]
) -> tuple[Tests, tuple[Tree, ...]]:
    """Every node gets a test and a value. Validation drops those that are never reached."""
    sizes = np.array([len(entry["left_children"]) for entry in entries], np.int64)
    starts = np.cumsum(sizes) - sizes

    def column(key: str, dtype: type) -> Array:
        expect([len(e[key]) for e in entries] == sizes.tolist(), f"{key} for each node")
        return joined((np.asarray(entry[key], dtype) for entry in entries), dtype)

    conditions = column("split_conditions", np.float32)
    links = np.column_stack([column("left_children", np.int64), column("right_children", np.int64)])
    is_leaf = links[:, 0] == _NO_CHILD
    inside = (links > 0) & (links < np.repeat(sizes, sizes)[:, None])
    expect(sizes.all() and inside[~is_leaf].all(), "the children of a node to be in its tree")
    targets = np.where(inside, links, 0) + np.repeat(starts, sizes)[:, None]
    children = np.where(is_leaf[targets], ~links, links)

    trees = []
    for entry, start, output, weight in zip(
        entries, starts.tolist(), outputs, weights, strict=True
    ):
        own = slice(start, start + len(entry["left_children"]))
        leaves = _leaves(entry, conditions[own], is_leaf[own]).astype(np.float64) * weight
        cover = np.asarray(entry.get("sum_hessian", ()), np.float32).astype(np.float64)
        if is_leaf[start]:
            trees.append(Tree(np.arange(0), leaves[:1], None, output, leaf_weights=cover[:1]))
        else:
            tests = np.arange(own.start, own.stop)
            trees.append(Tree(tests, leaves, children[own], output, None, cover, cover))

    missing = column("default_left", np.int64) == 0
    members = {
        start + node: Members(
            np.append(codes, MISSING_KEY) if missing[start + node] else codes, True
        )
        for entry, start in zip(entries, starts.tolist(), strict=True)
        for node, codes in _category_sets(entry)
    }
    # x < t fails just when x is above the float32 before t.
    border = np.nextafter(conditions, np.float32(-np.inf)).astype(np.float64)
    border[list(members)] = 0
    features = column("split_indices", np.int64)
    return Tests(features, border, missing, np.zeros_like(missing), members), tuple(trees)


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
