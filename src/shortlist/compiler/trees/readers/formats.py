"""Recognises a model file by its content."""

import codecs
import json
import re
from typing import Any

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.catboost.cbm import MAGIC, parse_cbm
from shortlist.compiler.trees.readers.catboost.convert import catboost_forest
from shortlist.compiler.trees.readers.catboost.export import parse_export
from shortlist.compiler.trees.readers.lightgbm.convert import lightgbm_forest
from shortlist.compiler.trees.readers.lightgbm.dump import parse_dump
from shortlist.compiler.trees.readers.lightgbm.text import parse_text
from shortlist.compiler.trees.readers.xgboost import ubjson
from shortlist.compiler.trees.readers.xgboost.convert import xgboost_forest
from shortlist.errors import ModelError, preview

_EXPECTED = (
    "expected a CatBoost (.cbm, JSON), LightGBM (text, dump_model JSON), XGBoost (JSON, UBJ) or "
    "ONNX model"
)
_SAVE_XGBOOST = "save the booster with `save_model('model.json')`"
_XGBOOST_DUMP = f"an XGBoost dump lacks the base_score and the objective; {_SAVE_XGBOOST}"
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
    rb"booster\[0\]|0:(\[|leaf=)": _XGBOOST_DUMP,
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model; run `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "expected UTF-8 text, found UTF-16; save it again as UTF-8",
}


def parse(data: bytes) -> Forest:
    if data.startswith(MAGIC):
        return catboost_forest(parse_cbm(data))
    if re.match(rb"\{[iUIlL#]", data):
        return _from_document(ubjson.decode(data))
    data = data.removeprefix(codecs.BOM_UTF8)
    for signature, reason in _REFUSED.items():
        if re.match(signature, data, re.DOTALL):
            raise ModelError(reason)
    if re.match(rb"\s*tree[ \t\r]*\n", data):
        return lightgbm_forest(parse_text(data.decode()))
    if re.match(rb"\s*[{\[]", data):
        # Not orjson: XGBoost writes NaN and Infinity, which it refuses.
        return _from_document(json.loads(data))
    raise ModelError(f"{_EXPECTED}, found a file that starts with {data[:24]!r}")


def _from_document(document: Any) -> Forest:
    if isinstance(document, list):
        raise ModelError(
            _XGBOOST_DUMP if "nodeid" in str(document[:1]) else f"{_EXPECTED}, found a JSON list"
        )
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
    raise ModelError(f"{_EXPECTED}, found JSON with the keys {preview(document) or 'none'}")
