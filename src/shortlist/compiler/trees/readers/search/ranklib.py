"""Reads RankLib's models: a line `## Kind`, more comments, then XML trees or a line of weights."""

from collections.abc import Sequence
from functools import partial
from xml.etree import ElementTree

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import (
    LeafNode,
    NodeArrays,
    SplitNode,
    assemble,
    from_nested,
    linear_trees,
)
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.columns import UsedFeatures
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.errors import ModelError, preview

SIGNATURE = (
    rb"(?i)\s*(<ensemble>|## *(LambdaMART|MART|Random Forests|Linear Regression|Coordinate Ascent"
    rb"|AdaRank|RankBoost|RankNet|LambdaRank|ListNet)\s)"
)
_WRITER = Writer("RankLib")
_LINEAR = ("linear regression", "coordinate ascent", "adarank")
_TREES = ("lambdamart", "mart", "random forests")


def ranklib_forest(text: str, names: Sequence[str] | None) -> Forest:
    lines = [line.strip() for line in text.strip().splitlines()]
    title = lines[0].removeprefix("##").strip() if lines[0].startswith("##") else "LambdaMART"
    kind, body = title.lower(), " ".join(line for line in lines if not line.startswith("##"))
    terms = [term.split(":") for term in body.split()] if kind not in _TREES else []
    columns, bias = UsedFeatures(r"(ranklib_)(\d+)", first=1), 0.0
    if kind in _TREES:
        tests, trees = assemble(_ensembles(body, columns, bagged=kind == "random forests"))
    elif kind == "rankboost":
        tests, trees = assemble([_stump(columns, *term) for term in terms])
    elif kind in _LINEAR:
        if kind == "linear regression":
            bias = sum(float(weight) for number, weight in terms if number == "0")
            terms = [term for term in terms if term[0] != "0"]
        tests, _ = assemble([])
        features = [_column(columns, number) for number, _ in terms]
        trees = linear_trees(features, np.array([weight for _, weight in terms], np.float64))
    else:
        raise ModelError(
            f"RankLib's {preview([title])} is not read, only its trees and linear models; export "
            "a network to ONNX"
        )
    expect(trees or terms, "trees or weights")
    forest = Forest("RankLib", (), tests, trees, np.array([bias]), notes={"objective": title})
    return columns.placed(forest, names)


def _column(columns: UsedFeatures, number: str) -> int:
    return columns.index(f"ranklib_{int(number)}")


def _split(
    columns: UsedFeatures, number: str, threshold: float, left: object, right: object
) -> SplitNode:
    """RankLib takes a missing value for 0."""
    return SplitNode(_column(columns, number), threshold, threshold < 0, left, right)


def _stump(columns: UsedFeatures, number: str, threshold: str, weight: str) -> NodeArrays:
    root = _split(columns, number, float(threshold), LeafNode(0), LeafNode(float(weight)))
    return from_nested(root, lambda node: node)


def _ensembles(body: str, columns: UsedFeatures, bagged: bool) -> list[NodeArrays]:
    """A random forest is the mean of several ensembles."""
    try:
        # Inside an element there can be no DTD, and so no entity that expands.
        ensembles = ElementTree.fromstring(f"<model>{body}</model>")
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    expect(bagged or len(ensembles) == 1, "one ensemble")
    _WRITER.check_keys((part.tag for part in ensembles), fields("ensemble"), "the model")
    trees = []
    for tree in (tree for ensemble in ensembles for tree in ensemble):
        _WRITER.check_keys([tree.tag, *tree.attrib], fields("tree id weight"), "an ensemble")
        (root,) = tree
        weight = float(np.float32(tree.attrib["weight"])) / len(ensembles)
        trees.append(from_nested(root, partial(_node, columns, weight)))
    return trees


_PARTS = fields("feature threshold split output")


def _node(columns: UsedFeatures, weight: float, node: ElementTree.Element) -> SplitNode | LeafNode:
    tags = [part.tag.lower() for part in node]
    _WRITER.check_keys(tags, _PARTS, "a split")
    if tags == ["output"]:
        return LeafNode(float(np.float32(node[0].text)) * weight)
    expect(tags == ["feature", "threshold", "split", "split"], "a feature, a threshold, two splits")
    # Like RankLib, this goes by the order of the two sides and not by their `pos`.
    feature, threshold, left, right = node
    return _split(columns, feature.text or "", float(np.float32(threshold.text or "")), left, right)
