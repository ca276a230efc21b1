"""The trees of one `TreeEnsembleRegressor`, `TreeEnsembleClassifier` or `TreeEnsemble` node."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from shortlist.compiler.trees.readers.assemble import NO_CHILD, NodeArrays
from shortlist.compiler.trees.readers.checks import MAX_OUTPUTS, expect, limited
from shortlist.compiler.trees.readers.onnx import UnsupportedGraphError
from shortlist.compiler.trees.readers.onnx.equalities import with_category_sets
from shortlist.inputs.frame import Array

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")
"""In the order of their numbers in `TreeEnsemble`, which has no leaves among its nodes."""
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(len(_MODES))
_NUMBERS = {
    (mode if mode == "LEAF" else f"BRANCH_{mode}").encode(): at for at, mode in enumerate(_MODES)
}
_POSTS = ("NONE", "SOFTMAX", "LOGISTIC")
_FUNCTIONS = dict(zip(_POSTS, ("identity", "softmax", "sigmoid"), strict=True))


@dataclass(frozen=True)
class Ensemble:
    trees: list[NodeArrays]
    bias: Array
    function: str = "identity"
    labels: tuple[Any, ...] = ()
    """Of a classifier. Of two classes, the one output is the second's."""

    def scaled(self, factor: float) -> "Ensemble":
        trees = [replace(tree, values=tree.values * factor) for tree in self.trees]
        return replace(self, trees=trees, bias=self.bias * factor)


@dataclass(frozen=True)
class _Nodes:
    """Those of all trees, tree after tree, and the weights that the leaves add to the outputs."""

    starts: Array
    modes: Array
    feature: Array
    threshold: Array
    nan_is_true: Array
    branches: Array
    """Shape (nodes, 2): where a row goes if the test is true, and if it is false."""
    weight_nodes: Array
    weight_outputs: Array
    weights: Array


def read_ensemble(node: onnx.NodeProto, precision: str) -> Ensemble:
    given = {entry.name: _value(entry) for entry in node.attribute}
    given |= {name.removesuffix("_as_tensor"): value for name, value in given.items()}
    labels = given.get("classlabels_int64s") or [
        label.decode() for label in given.get("classlabels_strings", ())
    ]
    outputs = limited(len(labels) or given["n_targets"], MAX_OUTPUTS, "outputs")
    if node.op_type == "TreeEnsemble":
        nodes, post = (
            _from_roots(given),
            dict(enumerate(_POSTS)).get(given.get("post_transform", 0)),
        )
        total = {0: b"AVERAGE", 1: b"SUM"}.get(given.get("aggregate_function", 1))
    else:
        nodes = _from_ids(given, "class" if labels else "target")
        post = given.get("post_transform", b"NONE").decode()
        total = given.get("aggregate_function", b"SUM")
    if post not in _FUNCTIONS or total not in (b"SUM", b"AVERAGE"):
        raise UnsupportedGraphError("its post_transform or aggregate_function has no counterpart")
    function = _FUNCTIONS[post]
    bias = np.array(given.get("base_values", ()), np.float64)
    weights = nodes.weights / (len(nodes.starts) if total == b"AVERAGE" else 1)
    feeds = nodes.weight_outputs
    if len(labels) == 2:
        shares = _second_class(feeds, function)
        bias = np.array([bias @ shares if len(bias) == 2 and feeds.any() else bias[-1:].sum()])
        weights, feeds = weights * shares[feeds], np.zeros_like(feeds)
        function = "sigmoid" if function == "softmax" else function
    elif not len(bias):
        bias = np.zeros(outputs)
    trees = _trees(replace(nodes, weights=weights, weight_outputs=feeds), precision)
    return Ensemble(trees, bias, function, tuple(labels))


def _second_class(feeds: Array, function: str) -> Array:
    """How much each of two classes adds to the raw score of the second."""
    if len(np.unique(feeds)) == 1:  # Whichever class they name, all weights are the second's.
        return np.ones(2)
    return np.array([-1.0 if function == "softmax" else 0.0, 1.0])


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _from_ids(given: Mapping[str, Any], prefix: str) -> _Nodes:
    """The older operators know a node by its tree's id and its own. A tree's root comes first."""

    def keys(trees: str, nodes: str) -> Array:
        return np.asarray((np.array(given[trees], np.int64) << 32) + given[nodes])

    own = keys("nodes_treeids", "nodes_nodeids")
    order = np.argsort(own)

    def places(trees: str, nodes: str, wanted: Array | slice) -> Array:
        sought = keys(trees, nodes)
        found: Array = order[np.minimum(np.searchsorted(own[order], sought), len(own) - 1)]
        expect((own[found] == sought)[wanted].all(), "ids of nodes that exist")
        return found

    modes = np.array([_NUMBERS[mode] for mode in given["nodes_modes"]])
    sides = [
        places("nodes_treeids", f"nodes_{side}nodeids", modes != _LEAF)
        for side in ("true", "false")
    ]
    return _Nodes(
        starts=np.flatnonzero(np.diff(own >> 32, prepend=-1)),
        modes=modes,
        feature=np.array(given["nodes_featureids"], np.int64),
        threshold=np.array(given["nodes_values"], np.float64),
        nan_is_true=np.array(given.get("nodes_missing_value_tracks_true") or modes * 0, bool),
        branches=np.column_stack(sides),
        weight_nodes=places(f"{prefix}_treeids", f"{prefix}_nodeids", slice(None)),
        weight_outputs=np.array(given[f"{prefix}_ids"], np.int64),
        weights=np.array(given[f"{prefix}_weights"], np.float64),
    )


def _from_roots(given: Mapping[str, Any]) -> _Nodes:
    """`TreeEnsemble` lists leaves apart from nodes. They are put into their trees here."""
    inner, leaves = len(given["nodes_modes"]), len(given["leaf_weights"])
    sides = [
        np.array(given[f"nodes_{side}nodeids"]) + inner * np.array(given[f"nodes_{side}leafs"])
        for side in ("true", "false")
    ]
    branches, starts = np.column_stack(sides).tolist(), []
    order: list[int] = []
    for root in given["tree_roots"]:
        starts.append(len(order))
        reached = [root]
        for node in reached:  # Grows as it is read.
            expect(len(reached) <= inner + leaves, "trees")
            reached += dict.fromkeys(branches[node]) if node < inner else ()
        order += reached
    expect(len(set(order)) == len(order), "no node with two parents")
    places = np.zeros(inner + leaves, np.int64)
    places[order] = np.arange(len(order))

    def column(values: Any, at_leaves: int = 0) -> Array:
        return np.append(values, np.full(leaves, at_leaves))[order]

    used = np.array([node - inner for node in order if node >= inner])
    return _Nodes(
        starts=np.array(starts),
        modes=column(given["nodes_modes"], _LEAF),
        feature=column(given["nodes_featureids"]),
        threshold=column(given["nodes_splits"]).astype(np.float64),
        nan_is_true=column(given.get("nodes_missing_value_tracks_true") or [0] * inner) != 0,
        branches=np.column_stack([places[column(side)] for side in sides]),
        weight_nodes=places[used + inner],
        weight_outputs=np.array(given["leaf_targetids"])[used],
        weights=given["leaf_weights"].astype(np.float64)[used],
    )


def _trees(nodes: _Nodes, precision: str) -> list[NodeArrays]:
    modes, threshold = nodes.modes, nodes.threshold.astype(precision)
    if np.isin(modes, (_NEQ, _MEMBER)).any():
        raise UnsupportedGraphError("it has BRANCH_NEQ or BRANCH_MEMBER nodes")
    border = np.where(np.isin(modes, (_LT, _GTE)), np.nextafter(threshold, -np.inf), threshold)
    true_is_right = np.isin(modes, (_GT, _GTE))
    children = np.where(true_is_right[:, None], nodes.branches[:, ::-1], nodes.branches)
    missing = nodes.nan_is_true == true_is_right
    by_node = np.argsort(nodes.weight_nodes, kind="stable")
    bounds = [*nodes.starts.tolist(), len(modes)]
    owned = np.split(by_node, np.searchsorted(nodes.weight_nodes[by_node], bounds[1:-1]))
    trees = []
    for start, end, weights in zip(bounds, bounds[1:], owned, strict=False):
        own, feeds = slice(start, end), nodes.weight_outputs[weights]
        first = int(feeds.min()) if len(feeds) else 0
        values = np.zeros(
            (end - start, limited(feeds.max(initial=0) + 1 - first, MAX_OUTPUTS, "outputs"))
        )
        np.add.at(
            values, (nodes.weight_nodes[weights] - start, feeds - first), nodes.weights[weights]
        )
        links = np.where(modes[own, None] == _LEAF, NO_CHILD, children[own] - start)
        tree = NodeArrays(nodes.feature[own], border[own], missing[own], links, values, first)
        trees.append(with_category_sets(tree, modes[own] == _EQ))
    return trees
