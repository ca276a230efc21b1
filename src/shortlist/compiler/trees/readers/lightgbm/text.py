"""Parses what `Booster.save_model` writes: a header, then a block of `key=value` lines a tree."""

import json
import re
from collections.abc import Mapping

import numpy as np

from shortlist.compiler.trees.forest import Linear
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.fields import fields
from shortlist.compiler.trees.readers.lightgbm.saved import (
    CATEGORICAL,
    SavedLightGBM,
    SavedTree,
    Seen,
    writer_of,
)
from shortlist.inputs.frame import Array

Block = Mapping[str, str]
_HEADER = fields(
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output boost_from_average feature_names feature_infos monotone_constraints tree_sizes"
)
_TREE = fields(
    "num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child "
    "leaf_value leaf_weight leaf_count internal_value internal_weight internal_count shrinkage "
    "cat_boundaries cat_threshold is_linear leaf_const num_features leaf_features leaf_coeff"
)


def parse_text(text: str) -> SavedLightGBM:
    text = "\n".join(line.rstrip(" \t\r") for line in text.split("\n"))
    body, ended, footer = text.partition("\nend of trees")
    head, *blocks = body.split("\nTree=")
    header = _block(head if blocks else head.strip().partition("\n\n")[0])
    trees = [_block(block.partition("\n\n")[0].partition("\n")[2]) for block in blocks]
    if not ended:  # Early versions have no such line.
        expect("\nfeature importances:" in body, "an 'end of trees' line")
        footer = body
    writer = writer_of(header.get("version"))
    writer.check_keys(header, _HEADER, "the header")
    writer.check_keys({key for tree in trees for key in tree}, _TREE, "a tree")
    if "tree_sizes" in header:
        count = len(header["tree_sizes"].split())
        expect(count == len(blocks), f"{count} trees, found {len(blocks)}")
    names = header["feature_names"].split(" ")
    infos = header["feature_infos"].split()
    expect(len(names) == len(infos) == int(header["max_feature_idx"]) + 1, "a name for each input")
    declared = re.search(r"\n\[categorical_feature: ([\d,]+)\]", footer)
    levels = re.search(r"\npandas_categorical:(.*)", footer)
    seen = {at: _seen(info) for at, info in enumerate(infos) if info != "none"}
    if "\nfeature_importances:" in footer and any(each.categorical for each in seen.values()):
        # The names of categories come last, so losing them would not show in any other way.
        expect(levels or "\nend of parameters" in footer, "an 'end of parameters' line")
    return SavedLightGBM(
        writer=writer,
        names=names,
        objective=header.get("objective", ""),
        outputs=int(header.get("num_tree_per_iteration") or header["num_class"]),
        averaged="average_output" in header,
        trees=list(map(_tree, trees)),
        seen=seen,
        declared=frozenset(map(int, declared[1].split(",") if declared else ())),
        levels=(json.loads(levels[1]) if levels else None) or (),
    )


def _block(text: str) -> Block:
    pairs = (line.partition("=") for line in text.split("\n") if line)
    return {key: value for key, _, value in pairs}


def _seen(info: str) -> Seen:
    values = [float(value) for value in info.strip("[]").split(":")]
    return Seen(min(values), max(values), categorical=not info.startswith("["))


def _array(block: Block, key: str, count: int, dtype: type = np.int64) -> Array:
    words = block.get(key, "").split()
    if len(words) != count:
        raise ValueError(f"expected {count} values for a tree's {key}, found {len(words)}")
    return np.array(words, dtype)


def _tree(block: Block) -> SavedTree:
    leaves = int(block["num_leaves"])
    nodes = leaves - 1
    threshold = _array(block, "threshold", nodes, np.float64)
    decision = _array(block, "decision_type", nodes)
    sides = [_array(block, side, nodes) for side in ("left_child", "right_child")]
    return SavedTree(
        feature=_array(block, "split_feature", nodes),
        threshold=threshold,
        decision=decision,
        children=np.column_stack(sides),
        members=_members(block, threshold, np.flatnonzero(decision & CATEGORICAL)),
        leaves=_array(block, "leaf_value", leaves, np.float64),
        linear=_linear(block, leaves) if int(block.get("is_linear", 0)) else None,
        leaf_counts=np.array(block.get("leaf_count", "").split() or ["0"], np.float64),
    )


def _members(block: Block, threshold: Array, nodes: Array) -> dict[int, Array]:
    """The threshold of a categorical node numbers its bitset, a run of 32-bit words."""
    if not len(nodes):
        return {}
    count = int(block["num_cat"])
    bounds = _array(block, "cat_boundaries", count + 1)
    words = _array(block, "cat_threshold", bounds[-1], np.uint32)
    expect(
        sorted(threshold[nodes].tolist()) == list(range(count))
        and bounds[0] == 0
        and (np.diff(bounds) >= 0).all(),
        "a set of categories for each categorical split",
    )
    codes = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    firsts = np.searchsorted(codes, 32 * bounds)
    return {
        node: codes[firsts[at] : firsts[at + 1]] - 32 * bounds[at]
        for node, at in zip(nodes.tolist(), map(int, threshold[nodes]), strict=True)
    }


def _linear(block: Block, leaves: int) -> Linear:
    start = np.append(0, np.cumsum(_array(block, "num_features", leaves)))
    return Linear(
        constant=_array(block, "leaf_const", leaves, np.float64),
        start=start,
        feature=_array(block, "leaf_features", start[-1]),
        coefficient=_array(block, "leaf_coeff", start[-1], np.float64),
    )
