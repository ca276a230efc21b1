"""Parses the JSON of `Booster.dump_model`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Linear
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.lightgbm import saved
from shortlist.compiler.trees.readers.nested import Node, flatten

_INFINITY = 1e300
"""JSON has no infinity, so the dump writes this."""
_DECISIONS = {
    (comparison, left, missing): kind | left * saved.DEFAULT_LEFT | number << 2
    for comparison, kind in (("<=", 0), ("==", saved.CATEGORICAL))
    for left in (False, True)
    for number, missing in enumerate(saved.MISSING_TYPES)
}


def parse_dump(document: Mapping[str, Any]) -> saved.SavedLightGBM:
    names = document["feature_names"]
    expect(len(names) == document["max_feature_idx"] + 1, "a name for each input")
    infos = document.get("feature_infos", {})
    return saved.SavedLightGBM(
        names=names,
        objective=document.get("objective", ""),
        outputs=document["num_tree_per_iteration"],
        averaged=bool(document.get("average_output")),
        trees=[_tree(entry["tree_structure"]) for entry in document["tree_info"]],
        seen={at: _seen(infos[name]) for at, name in enumerate(names) if name in infos},
        declared=frozenset(),
        levels=document.get("pandas_categorical") or (),
    )


def _seen(info: Mapping[str, Any]) -> saved.Seen:
    return saved.Seen(info["min_value"], info["max_value"], bool(info["values"]))


def _tree(root: Node) -> saved.SavedTree:
    nodes, leaves, children = flatten(root, "left_child", "right_child")
    decisions = [
        _DECISIONS[n["decision_type"], n["default_left"], n["missing_type"]] for n in nodes
    ]
    members = {
        at: np.array(str(nodes[at]["threshold"]).split("||"), np.int64)
        for at, decision in enumerate(decisions)
        if decision & saved.CATEGORICAL
    }
    expect(all((codes >= 0).all() for codes in members.values()), "no negative category")
    threshold = np.array(
        [0 if at in members else node["threshold"] for at, node in enumerate(nodes)], np.float64
    )
    return saved.SavedTree(
        feature=np.array([node["split_feature"] for node in nodes], np.int64),
        threshold=np.where(np.abs(threshold) >= _INFINITY, threshold * np.inf, threshold),
        decision=np.array(decisions, np.int64),
        children=children,
        members=members,
        leaves=np.array([leaf["leaf_value"] for leaf in leaves], np.float64),
        linear=_linear(leaves) if any("leaf_const" in leaf for leaf in leaves) else None,
        leaf_counts=np.array([leaf.get("leaf_count", 0) for leaf in leaves], np.float64),
        node_counts=np.array([node.get("internal_count", np.nan) for node in nodes], np.float64),
    )


def _linear(leaves: Sequence[Node]) -> Linear:
    return Linear(
        constant=np.array([leaf["leaf_const"] for leaf in leaves], np.float64),
        start=np.cumsum([0, *(len(leaf["leaf_features"]) for leaf in leaves)]),
        feature=np.array([at for leaf in leaves for at in leaf["leaf_features"]], np.int64),
        coefficient=np.array([c for leaf in leaves for c in leaf["leaf_coeff"]], np.float64),
    )
