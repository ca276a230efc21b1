"""Parses what `save_model(format="json")` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.trees.forest import Tree
from shortlist.compiler.trees.readers.catboost import saved
from shortlist.compiler.trees.readers.catboost.objective import loss_of, section
from shortlist.compiler.trees.readers.fields import Writer, fields
from shortlist.compiler.trees.readers.nested import flatten
from shortlist.errors import ModelError, preview

_SEVERAL_TARGETS = ("MultiRMSE", "MultiLogloss", "MultiCrossEntropy", "SurvivalAft")
_PLACE = "feature_id feature_name feature_index flat_feature_index"
_SPLIT = fields(
    "split_index split_type float_feature_index cat_feature_index border value "
    "ctr_target_border_idx"
)
_NODE = fields("left right value weight", split=_SPLIT)
_DOCUMENT = fields(
    "model_info scale_and_bias ctr_data trees",
    features_info=fields(
        "cat_features_hash text_features embedding_features",
        float_features=fields(f"{_PLACE} borders has_nans nan_value_treatment"),
        categorical_features=fields(f"{_PLACE} values"),
        ctrs=fields(
            "identifier ctr_type target_border_idx prior_numerator prior_denomerator shift scale "
            "borders",
            elements=fields(
                "combination_element cat_feature_index float_feature_index border value"
            ),
        ),
    ),
    oblivious_trees=fields("leaf_values leaf_weights", splits=_SPLIT),
)
_COUNTS = fields("hash_map hash_stride counter_denominator")


def parse_export(document: Mapping[str, Any]) -> saved.SavedCatBoost:
    features, info = document["features_info"], document.get("model_info") or {}
    for kind in ("embedding", "text"):
        if features.get(f"{kind}_features"):
            raise saved.unsupported_features(kind)
    writer = saved.writer_of(info)
    writer.check(document, _DOCUMENT)
    categories = features.get("categorical_features") or ()
    entries = features.get("ctrs") or ()
    writer.check_keys(
        (entry["ctr_type"] for entry in entries), fields(" ".join(saved.KINDS)), "ctrs"
    )
    ctrs = [_ctr(entry) for entry in entries]
    _refuse_merged_tables(ctrs, info)
    tables = document.get("ctr_data") or {}
    writer.check(list(tables.values()), _COUNTS, "ctr_data")
    identifiers = {ctr.table: entry["identifier"] for ctr, entry in zip(ctrs, entries, strict=True)}
    one_hots = [(e["feature_index"], v) for e in categories for v in e.get("values") or ()]
    splits = (own for tree in document.get("oblivious_trees") or () for own in tree["splits"] or ())
    if not one_hots and any(split.get("split_type") == "OneHotFeature" for split in splits):
        raise ModelError("an early CatBoost left the one-hot values out of this JSON; use the .cbm")
    scale, bias = document.get("scale_and_bias", (1, 0))
    bias = np.array(bias or 0, np.float64, ndmin=1)
    if "trees" in document:
        trees = [_nested(tree, writer) for tree in document["trees"] or ()]
    else:
        trees = [_oblivious(tree) for tree in document["oblivious_trees"] or ()]
    return saved.SavedCatBoost(
        numerics=[_numeric(entry, writer) for entry in features.get("float_features") or ()],
        categories=[saved.Feature(*_place(entry)) for entry in categories],
        one_hots=one_hots,
        ctrs=ctrs,
        tables={table: _counts(tables[key]) for table, key in identifiers.items() if key in tables},
        trees=trees,
        dimensions=trees[0].leaves.shape[1] if trees else len(bias),
        scale=float(scale),
        bias=bias,
        info=info,
    )


def _place(entry: Mapping[str, Any]) -> tuple[int, int, str]:
    name = entry.get("feature_id") or entry.get("feature_name") or ""
    return entry["feature_index"], entry["flat_feature_index"], name


def _numeric(entry: Mapping[str, Any], writer: Writer) -> saved.Numeric:
    treatment = entry.get("nan_value_treatment", "AsIs")
    if treatment not in ("AsIs", "AsFalse", "AsTrue"):
        raise writer.unknown(f"the nan_value_treatment {preview([treatment])}")
    borders = np.array(entry["borders"] or (), np.float32)
    return saved.Numeric(*_place(entry), borders, entry["has_nans"] and treatment == "AsTrue")


def _ctr(entry: Mapping[str, Any]) -> saved.Ctr:
    parts: dict[str, list[Any]] = {
        "cat_feature_value": [],
        "float_feature": [],
        "cat_feature_exact_value": [],
    }
    for element in entry["elements"]:
        parts[element["combination_element"]].append(element)
    categories, borders, one_hots = parts.values()
    projection = saved.Projection(
        tuple(part["cat_feature_index"] for part in categories),
        tuple((part["float_feature_index"], float(np.float32(part["border"]))) for part in borders),
        tuple((part["cat_feature_index"], part["value"]) for part in one_hots),
    )
    return saved.Ctr(
        table=saved.TableId(projection, entry["ctr_type"]),
        target_border=entry["target_border_idx"],
        prior_numerator=entry["prior_numerator"],
        prior_denominator=entry["prior_denomerator"],  # Misspelt in every file.
        shift=entry["shift"],
        scale=entry["scale"],
        borders=np.array(entry["borders"], np.float32),
    )


def _refuse_merged_tables(ctrs: Sequence[saved.Ctr], info: Mapping[str, Any]) -> None:
    """The export keeps one table per projection and kind, however many targets were counted."""
    kinds = {ctr.table.kind for ctr in ctrs}.difference(saved.FREQUENCIES)
    options = section(info, "params").get("cat_feature_params") or {}
    groups = [options.get("simple_ctrs"), options.get("combinations_ctrs")]
    groups += (options.get("per_feature_ctrs") or {}).values()
    cut_twice = any(
        len({repr(d.get("target_binarization")) for d in group or () if d["ctr_type"] == kind}) > 1
        for group in groups
        for kind in kinds
    )
    if cut_twice or (kinds and loss_of(info).startswith(_SEVERAL_TARGETS)):
        raise ModelError(
            "CatBoost's JSON export drops CTR tables when a model counts several targets, or one "
            "target cut in several ways; save the original model as .cbm"
        )


def _counts(entry: Mapping[str, Any]) -> saved.Counts:
    cells = np.array(entry["hash_map"], object).reshape(-1, entry["hash_stride"])
    keys = np.array([int(key) for key in cells[:, 0]], np.uint64)
    filled = keys != saved.EMPTY_KEY
    rows = cells[filled, 1:].astype(np.float64)
    return saved.Counts(keys[filled], rows, entry["counter_denominator"])


def _oblivious(tree: Mapping[str, Any]) -> Tree:
    tests = np.array([split["split_index"] for split in tree["splits"] or ()], np.int64)
    values = np.array(tree["leaf_values"], np.float64).reshape(1 << len(tests), -1)
    return Tree(tests, values, leaf_weights=np.array(tree.get("leaf_weights") or (), np.float64))


def _nested(root: Mapping[str, Any], writer: Writer) -> Tree:
    nodes, leaves, children = flatten(root, "left", "right")
    writer.check(nodes + leaves, _NODE, "trees")
    tests = np.array([node["split"]["split_index"] for node in nodes], np.int64)
    values = np.array([leaf["value"] for leaf in leaves], np.float64).reshape(len(leaves), -1)
    weights = np.array([leaf.get("weight", 0) for leaf in leaves], np.float64)
    return Tree(tests, values, children if nodes else None, leaf_weights=weights)
