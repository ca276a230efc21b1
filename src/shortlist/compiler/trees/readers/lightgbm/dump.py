"""Parses the JSON of `Booster.dump_model`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Linear
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.compiler.trees.readers.lightgbm import saved
from shortlist.compiler.trees.readers.nested import Node, flatten
from shortlist.errors import ModelError, preview

_DOCUMENT = fields(
    "name version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output feature_names feature_infos monotone_constraints feature_importances "
    "pandas_categorical",
    tree_info=fields("tree_index num_leaves num_cat shrinkage tree_structure"),
)
_NODE = fields(
    "split_index split_feature split_gain threshold decision_type default_left missing_type "
    "internal_value internal_weight internal_count left_child right_child "
    "leaf_index leaf_value leaf_weight leaf_count leaf_const leaf_features leaf_coeff"
)
_INFINITY = 1e300
"""JSON has no infinity, so the dump writes this."""
_DECISIONS = {
    (comparison, left, missing): kind | left * saved.DEFAULT_LEFT | number << 2
    for comparison, kind in (("<=", 0), ("==", saved.CATEGORICAL))
    for left in (False, True)
    for number, missing in enumerate(saved.MISSING_TYPES)
}


def parse_dump(document: Mapping[str, Any]) -> saved.SavedLightGBM:
    writer = saved.writer_of(document.get("version"))
    writer.check(document, _DOCUMENT)
    if "objective" not in document and "average_output" not in document:
        raise ModelError(
            "before version 2.2.3 LightGBM's dump does not record the objective; give the text "
            "that `save_model` writes"
        )
    names = document["feature_names"]
    expect(len(names) == document["max_feature_idx"] + 1, "a name for each input")
    infos = document.get("feature_infos", {})
    return saved.SavedLightGBM(
        writer=writer,
        names=names,
        objective=document.get("objective", ""),
        outputs=document["num_tree_per_iteration"],
        averaged=bool(document.get("average_output")),
        trees=[_tree(entry["tree_structure"], writer) for entry in document["tree_info"]],
        seen={at: _seen(infos[name]) for at, name in enumerate(names) if name in infos},
        declared=frozenset(),
        levels=document.get("pandas_categorical") or (),
    )


def _seen(info: Mapping[str, Any]) -> saved.Seen:
    return saved.Seen(info["min_value"], info["max_value"], bool(info["values"]))


def _tree(root: Node, writer: Writer) -> saved.SavedTree:
    nodes, leaves, children = flatten(root, "left_child", "right_child")
    writer.check_keys({key for node in (*nodes, *leaves) for key in node}, _NODE, "a node")
    kinds = [(n["decision_type"], n["default_left"], n["missing_type"]) for n in nodes]
    if unknown := set(kinds).difference(_DECISIONS):
        raise writer.unknown(f"the kind of split {preview(unknown, 1)}")
    decisions = [_DECISIONS[kind] for kind in kinds]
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
    )


def _linear(leaves: Sequence[Node]) -> Linear:
    return Linear(
        constant=np.array([leaf["leaf_const"] for leaf in leaves], np.float64),
        start=np.cumsum([0, *(len(leaf["leaf_features"]) for leaf in leaves)]),
        feature=np.array([at for leaf in leaves for at in leaf["leaf_features"]], np.int64),
        coefficient=np.array([c for leaf in leaves for c in leaf["leaf_coeff"]], np.float64),
    )
