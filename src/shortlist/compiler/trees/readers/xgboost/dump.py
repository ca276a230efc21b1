"""Reads the JSON of XGBoost's `dump_model`, as the LTR plugins and Vespa hold it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import (
    LeafNode,
    SplitNode,
    assemble,
    below,
    from_nested,
)
from shortlist.compiler.trees.readers.columns import UsedFeatures
from shortlist.compiler.trees.readers.describe import outputs_of
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.compiler.trees.readers.xgboost.convert import read_linear
from shortlist.compiler.trees.readers.xgboost.fields import NEWEST
from shortlist.compiler.trees.readers.xgboost.nodes import Entry, category_test
from shortlist.compiler.trees.readers.xgboost.objective import transform_of
from shortlist.errors import ModelError, preview
from shortlist.runtime.trees.settings import Transform

_WRITER = Writer("XGBoost's dump_model")
_NODE = fields("nodeid depth split split_condition yes no missing children leaf gain cover")
_NUMBERED = r"(f|xgboost_input_|)(0|[1-9][0-9]{0,8})"
"""How XGBoost, and Vespa's tools, name a column that had no name."""
_CONSTANT = (
    "a dump does not record base_score, so a constant may be missing from the raw scores, which "
    "leaves their order alone; nor does it record classes or DART's weights"
)


def is_dump(document: Any) -> bool:
    if isinstance(document, dict):
        return "splits" in document
    first = document[0] if document else None
    if isinstance(first, str):  # The list of texts that `get_dump` gives.
        return '"nodeid"' in first or '"bias"' in first
    return isinstance(first, dict) and ("nodeid" in first or first.keys() == {"bias", "weight"})


def dump_forest(document: Any, names: Sequence[str] | None) -> Forest:
    objective = None
    if isinstance(document, dict):
        _WRITER.check(document, fields("objective splits"))
        objective, document = document.get("objective"), document["splits"]
    roots = [json.loads(root) if isinstance(root, str) else root for root in document]
    columns = UsedFeatures(_NUMBERED)
    if "bias" in roots[0]:
        forest = _linear(roots, columns)
    else:
        trees = [from_nested(root, partial(_node, columns)) for root in roots]
        tests, built = assemble([replace(tree, border=below(tree.border)) for tree in trees])
        forest = Forest("XGBoost", (), tests, built, np.zeros(1))
    transform = Transform() if objective is None else transform_of(objective, NEWEST)
    if transform.function == "softmax":
        raise ModelError("a dump does not say which class a tree belongs to; use `save_model`")
    notes = {"objective": objective or "not recorded: the plain sum", "constant": _CONSTANT}
    forest = replace(forest, transform=transform, absent="missing", notes=notes)
    return columns.placed(forest, names)


def _node(columns: UsedFeatures, node: Entry) -> SplitNode | LeafNode:
    _WRITER.check_keys(node, _NODE, "a node")
    cover = node.get("cover", np.nan)
    if "leaf" in node:
        if isinstance(node["leaf"], list):
            raise ModelError("a dump with several values in a leaf is not read; use `save_model`")
        return LeafNode(node["leaf"], cover)
    if "split_condition" not in node:
        raise ModelError(
            f"the dump has no threshold for {preview([node['split']])}, which its feature map "
            "calls an indicator; give it the type q there and dump again, or use `save_model`"
        )
    children = {child["nodeid"]: child for child in node["children"]}
    yes, no = children[node["yes"]], children[node["no"]]
    missing_is_yes = children[node.get("missing", node["no"])] is yes
    feature, condition = columns.index(str(node["split"])), node["split_condition"]
    if isinstance(condition, list):
        members = category_test(np.array(condition, np.int64), missing_is_yes)
        return SplitNode(feature, 0, missing_is_yes, no, yes, cover, members)
    return SplitNode(feature, condition, not missing_is_yes, yes, no, cover)


def _linear(roots: Sequence[Entry], columns: UsedFeatures) -> Forest:
    (root,) = roots
    outputs = len(root["bias"])
    width = len(root["weight"]) // outputs
    for at in range(width):
        columns.index(f"f{at}")
    trees, bias = read_linear([*root["weight"], *root["bias"]], width, outputs)
    tests, _ = assemble([])
    return Forest("XGBoost", (), tests, trees, bias, outputs_of(outputs))
