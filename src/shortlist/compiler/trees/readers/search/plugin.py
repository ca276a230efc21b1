"""Reads a model as the LTR plugin of OpenSearch or Elasticsearch takes it in or gives it out."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.names import names_in_feature_set
from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import assemble, linear_trees
from shortlist.compiler.trees.readers.columns import UsedFeatures
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.compiler.trees.readers.search.normalisers import Normaliser, normalised
from shortlist.compiler.trees.readers.search.ranklib import ranklib_forest
from shortlist.compiler.trees.readers.xgboost.convert import xgboost_forest
from shortlist.compiler.trees.readers.xgboost.dump import dump_forest
from shortlist.errors import InputError, preview

Entry = Mapping[str, Any]
_WRITER = Writer("the LTR plugin")
_NORMALISER = fields(standard=fields("mean standard_deviation"), min_max=fields("minimum maximum"))


def is_upload(document: Entry) -> bool:
    return "definition" in _layers(document)[-1]


def is_linear(document: Entry) -> bool:
    """The plugins' linear model is nothing but a weight by name."""
    return bool(document) and all(type(weight) in (int, float) for weight in document.values())


def linear_forest(weights: Entry, names: Sequence[str] | None) -> Forest:
    columns, (tests, _) = UsedFeatures(), assemble([])
    features = [columns.index(name) for name in weights]
    trees = linear_trees(features, np.array(list(weights.values()), np.float32))
    forest = Forest("LTR plugin", (), tests, trees, np.zeros(1), notes={"objective": "linear"})
    return columns.placed(forest, names)


def upload_forest(document: Entry, names: Sequence[str] | None) -> Forest:
    *outer, model = _layers(document)
    _WRITER.check(model, fields("type definition feature_normalizers"), "the model")
    for layer in outer:
        if "feature_set" in layer:
            own = names_in_feature_set(layer["feature_set"])
            if names is not None and list(names) != own:
                raise InputError(
                    "the model has its own feature set, which differs; leave names out"
                )
            names = own
    kind, definition = model["type"], model["definition"]
    if kind == "model/ranklib":
        forest = ranklib_forest(definition, names)
    else:
        forest = _from_json(kind, definition, names)
    if not (given := model.get("feature_normalizers")):
        return forest
    if not forest.named:
        raise InputError(
            f"the model numbers its features but normalises {preview(given)} by name; give its "
            "feature set as names"
        )
    normalisers = {name: _normaliser(entry) for name, entry in given.items()}
    return normalised(forest, normalisers, nan_is_zero=forest.absent == "zero")


def _layers(document: Entry) -> list[Entry]:
    layers = [document]
    while isinstance(inner := layers[-1].get("_source", layers[-1].get("model")), dict):
        layers.append(inner)
    return layers


def _from_json(kind: str, definition: Any, names: Sequence[str] | None) -> Forest:
    document = json.loads(definition) if isinstance(definition, str) else definition
    if kind == "model/linear":
        return linear_forest(document, names)
    if kind == "model/xgboost+json":
        return dump_forest(document, names)
    if kind != "model/xgboost+json+raw":
        raise _WRITER.unknown(f"the model type {preview([kind])}")
    # The plugin finds this model's columns by name, in a feature set of any order.
    forest, columns = xgboost_forest(document), UsedFeatures()
    if names is None or not forest.named or forest.codings:
        return forest
    for spec in forest.inputs:
        columns.index(spec.name)
    return columns.placed(forest, names)


def _normaliser(entry: Entry) -> Normaliser:
    _WRITER.check(entry, _NORMALISER, "feature_normalizers")
    ((kind, saved),) = entry.items()
    params = {name: np.float32(value) for name, value in saved.items()}
    if kind == "standard":
        return params["mean"], params["standard_deviation"]
    return params["minimum"], params["maximum"] - params["minimum"]
