"""Reads the JSON of Solr's `MultipleAdditiveTreesModel` and `LinearModel`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import (
    LeafNode,
    SplitNode,
    assemble,
    from_nested,
    linear_trees,
)
from shortlist.compiler.trees.readers.checks import expect
from shortlist.compiler.trees.readers.columns import UsedFeatures
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.compiler.trees.readers.search.normalisers import Normaliser, normalised
from shortlist.errors import ModelError, preview

Entry = Mapping[str, Any]
_WRITER = Writer("Solr")
_MODEL = fields(
    "class name store",
    features=fields("name", norm=fields("class", params=fields("min max avg std"))),
    params=fields("weights isNullSameAsZero", trees=fields("weight root")),
)
_NODE = fields("feature threshold missing left right value")
_LISTS = ("models", "managedList")
"""Where the model store's reply, and its file, list the models."""
_SLACK = np.float32(1e-6)
"""Solr adds this to every threshold."""


def is_solr(document: Any) -> bool:
    return any("solr.ltr" in str(model.get("class")) for model in _models(document))


def solr_forest(document: Any, names: Sequence[str] | None) -> Forest:
    model, *others = models = _models(document)
    if others:
        listed = preview(each.get("name") for each in models)
        raise ModelError(f"expected one Solr model, found {listed}; save the one you want alone")
    kind, params = model["class"].rpartition(".")[2], model.get("params") or {}
    if kind == "DefaultWrapperModel":
        raise ModelError(f"this only points to {preview([params['resource']])}; give that file")
    if kind not in ("MultipleAdditiveTreesModel", "LinearModel"):
        raise ModelError(
            f"Solr's {preview([kind])} is not read, only its MultipleAdditiveTreesModel and "
            "LinearModel; export a network to ONNX"
        )
    _WRITER.check(model, _MODEL)
    own, columns = [feature["name"] for feature in model["features"]], UsedFeatures()
    if kind == "LinearModel":
        tests, _ = assemble([])
        weights = np.array([_float(params["weights"][name]) for name in own])
        trees = linear_trees([columns.index(name) for name in own], weights)
    else:
        read = partial(_node, columns, frozenset(own))
        tests, trees = assemble(
            [from_nested(t["root"], partial(read, _float(t["weight"]))) for t in params["trees"]]
        )
    forest = Forest("Solr", (), tests, trees, np.zeros(1), notes={"objective": kind})
    normalisers = {f["name"]: _normaliser(f["norm"]) for f in model["features"] if f.get("norm")}
    nan_is_zero = str(params.get("isNullSameAsZero", True)).lower() != "false"
    forest = normalised(columns.placed(forest, names or own), normalisers, nan_is_zero)
    return forest if nan_is_zero else replace(forest, absent="missing")


def _models(document: Any) -> list[Entry]:
    if isinstance(document, dict):
        document = next((document[key] for key in _LISTS if key in document), [document])
    return (
        [each for each in document if isinstance(each, dict)] if isinstance(document, list) else []
    )


def _float(value: object) -> np.float32:
    """Java also reads a number that ends in f or d."""
    return np.float32(value.strip().rstrip("fFdD") if isinstance(value, str) else float(value))  # type: ignore[arg-type]


def _node(
    columns: UsedFeatures, known: frozenset[str], weight: float, node: Entry
) -> SplitNode | LeafNode:
    _WRITER.check_keys(node, _NODE, "a node")
    if "feature" not in node:
        expect(node.keys().isdisjoint(("left", "right")), "a feature in every node that splits")
        return LeafNode(float(weight) * float(_float(node.get("value", 0))))
    if node["feature"] not in known:  # Solr ends the walk at a feature that the model lacks.
        return LeafNode(0)
    border = float(_float(node["threshold"]) + _SLACK)
    missing = node.get("missing") != "left"
    return SplitNode(columns.index(node["feature"]), border, missing, node["left"], node["right"])


def _normaliser(norm: Entry) -> Normaliser:
    kind = norm["class"].rpartition(".")[2]
    params = {name: _float(value) for name, value in (norm.get("params") or {}).items()}
    if kind == "MinMaxNormalizer":
        return params["min"], params["max"] - params["min"]
    if kind in ("StandardNormalizer", "IdentityNormalizer"):
        return params.get("avg", np.float32(0)), params.get("std", np.float32(1))
    raise _WRITER.unknown(f"the normaliser {preview([kind])}")
