"""Recognises a model file by its content."""

import codecs
import json
import re
from collections.abc import Sequence
from typing import Any

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.catboost.cbm import MAGIC, parse_cbm
from shortlist.compiler.trees.readers.catboost.convert import catboost_forest
from shortlist.compiler.trees.readers.catboost.export import parse_export
from shortlist.compiler.trees.readers.lightgbm.convert import lightgbm_forest
from shortlist.compiler.trees.readers.lightgbm.dump import parse_dump
from shortlist.compiler.trees.readers.lightgbm.text import parse_text
from shortlist.compiler.trees.readers.search import plugin, ranklib, solr
from shortlist.compiler.trees.readers.xgboost import ubjson
from shortlist.compiler.trees.readers.xgboost.convert import xgboost_forest
from shortlist.compiler.trees.readers.xgboost.dump import dump_forest, is_dump
from shortlist.errors import ModelError, preview

_EXPECTED = (
    "expected a CatBoost (.cbm, JSON), LightGBM (text, dump_model JSON), XGBoost (JSON, UBJ, "
    "JSON dump), RankLib, Solr, LTR plugin or ONNX model"
)
_SAVE_XGBOOST = "save the booster with `save_model('model.json')`"
_REFUSED = {
    rb"\x80[\x02-\x05]|c(copy_reg|catboost|lightgbm|xgboost)": (
        "a pickle (or joblib file) can run any code, so it is never opened; load it yourself, "
        "then call `save_model`, or pass the object to `shortlist.compile`"
    ),
    rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|PK\x03\x04": (
        "this is an archive or a compressed pickle; unpack it, and give the file that "
        "`save_model` wrote (for PyTorch, an ONNX export)"
    ),
    # The oldest has no signature: 136 bytes of numbers, then the objective's length and name.
    rb"binf|bs64|CONFIG-offset|.{137}\0{7}(reg|binary|multi|rank|count|survival):": (
        f"XGBoost's legacy binary format is not read; load it in XGBoost 3.0 or older and "
        f"{_SAVE_XGBOOST}"
    ),
    rb"booster\[0\]|0:(\[|leaf=)": (
        f"XGBoost's text dump is not read; {_SAVE_XGBOOST}, or dump it with `dump_format='json'`"
    ),
    rb"(gbdt|dart|goss)\r?\n": "LightGBM's format before 2.0 is not read; train with a newer one",
    rb"\s*(#include|#if|### |import |<\?xml|<PMML)": (
        "this is a model exported as source code or PMML, which is not read; give the file that "
        "the trainer's `save_model` writes by default"
    ),
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "this is a protobuf, such as ONNX or CoreML; give an ONNX file the suffix .onnx"
    ),
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "expected UTF-8 text, found UTF-16; save it again as UTF-8",
}


def parse(data: bytes, names: Sequence[str] | None = None) -> Forest:
    """`names` are for the formats that do not list their columns."""
    if data.startswith(MAGIC):
        return catboost_forest(parse_cbm(data))
    if re.match(rb"\{[iUIlL#]", data):
        return _from_document(ubjson.decode(data), names)
    data = data.removeprefix(codecs.BOM_UTF8)
    for signature, reason in _REFUSED.items():
        if re.match(signature, data, re.DOTALL):
            raise ModelError(reason)
    if re.match(rb"\s*tree[ \t\r]*\n", data):
        return lightgbm_forest(parse_text(_text(data)))
    if re.match(ranklib.SIGNATURE, data):
        return ranklib.ranklib_forest(_text(data), names)
    if re.match(rb"\s*[{\[]", data):
        # Not orjson: XGBoost writes NaN and Infinity, which it refuses.
        return _from_document(json.loads(_text(data)), names)
    raise ModelError(f"{_EXPECTED}, found a file that starts with {data[:24]!r}")


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        found = data[max(error.start - 10, 0) : error.end + 10]
        raise ModelError(f"expected UTF-8 text, found {found!r}; convert it to UTF-8") from None


def _from_document(document: Any, names: Sequence[str] | None) -> Forest:
    if is_dump(document):
        return dump_forest(document, names)
    if solr.is_solr(document):
        return solr.solr_forest(document, names)
    if isinstance(document, list):
        raise ModelError(f"{_EXPECTED}, found a JSON list")
    if plugin.is_upload(document):
        return plugin.upload_forest(document, names)
    if plugin.is_linear(document):
        return plugin.linear_forest(document, names)
    return _from_trainers_document(document)


def _from_trainers_document(document: Any) -> Forest:
    if "features_info" in document:
        return catboost_forest(parse_export(document))
    if "tree_info" in document:
        return lightgbm_forest(parse_dump(document))
    if "boosters" in document:
        raise ModelError("a LightGBM CVBooster has a model for each fold; give one of `.boosters`")
    if "learner_train_param" in document.get("learner", ()):
        raise ModelError(f"this is XGBoost's configuration, which has no trees; {_SAVE_XGBOOST}")
    if "learner" in document:
        return xgboost_forest(document)
    if document.keys() == {"Config", "Model"}:  # XGBoost's checkpoint.
        return xgboost_forest(document["Model"])
    raise ModelError(f"{_EXPECTED}, found JSON with the keys {preview(document) or 'none'}")
