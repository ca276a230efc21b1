"""A field that a reader does not know is refused by name, wherever it may change the scores."""

import json
import re
import struct

import flatbuffers
import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.errors import ModelError
from tests.support.trainers import save_catboost, train_catboost, train_lightgbm, train_xgboost
from tests.support.trees import numbers

X, Y = numbers(np.random.default_rng(0))
FRAME = pd.DataFrame({"a": X[:, 0], "band": pd.Categorical(np.round(Y).astype(int).astype(str))})
NOTES = {"model_info", "attributes", "feature_importances", "feature_infos", "ctr_data"}
"""Objects whose keys are the user's or the data's."""


def objects(value, path=()):
    """The first JSON object at each kind of place."""
    if isinstance(value, list):
        yield from objects(value[0], path) if value else ()
    elif isinstance(value, dict):
        if not NOTES.intersection(path[-1:]):
            yield value
        for key, inner in list(value.items()):
            if not NOTES.intersection(path[-1:]) or path[-1] == "ctr_data":
                yield from objects(inner, (*path, key))


def catboost_json(folder, **options):
    trained = train_catboost(FRAME, Y, ["band"], depth=2, iterations=3, **options)
    return save_catboost(trained, "json", folder).read_text()


@pytest.mark.parametrize(
    ("save", "writer"),
    [
        (lambda _: train_xgboost(FRAME, Y, 1, booster="dart").save_raw("json"), r"XGBoost \d+\.\d"),
        (lambda _: json.dumps(train_lightgbm(FRAME, Y, 1).dump_model()), r"LightGBM, format v\d"),
        (catboost_json, r"CatBoost \d+\.\d"),
        (lambda folder: catboost_json(folder, grow_policy="Depthwise"), r"CatBoost \d+\.\d"),
    ],
    ids=["xgboost", "lightgbm", "catboost", "depthwise"],
)
def test_a_new_key_in_any_object(save, writer, tmp_path):
    document, path = json.loads(save(tmp_path)), tmp_path / "changed"
    places = list(objects(document))
    assert len(places) > 8
    for place in places:
        place["novel"] = 1
        path.write_text(json.dumps(document))
        del place["novel"]
        with pytest.raises(ModelError, match=f"'novel' in .* is not known.*saved by {writer}"):
            shortlist.load(path)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("label_index", "novel=1\nlabel_index", "'novel' in the header"),
        ("shrinkage", "novel=1\nshrinkage", "'novel' in a tree"),
        ("objective=regression", "objective=regression novel:2", "'novel' in the objective"),
        (r"decision_type=\d+", "decision_type=18", "decision_type 18"),
        (r"version=v\d", "version=v9", "format v9"),
    ],
)
def test_lightgbm_text(old, new, reason, tmp_path):
    text = train_lightgbm(X, Y, 1).model_to_string()
    (tmp_path / "model").write_text(re.sub(old, new, text, count=1))
    with pytest.raises(ModelError, match=reason) as caught:
        shortlist.load(tmp_path / "model")
    assert "damaged" not in str(caught.value)


def test_a_lightgbm_dump_from_before_the_objective_was_in_it(tmp_path):
    dump = train_lightgbm(X, Y > 0, 1, objective="binary").dump_model()
    del dump["objective"], dump["average_output"]
    (tmp_path / "model").write_text(json.dumps(dump))
    with pytest.raises(ModelError, match="does not record the objective"):
        shortlist.load(tmp_path / "model")


def test_a_new_field_in_a_cbm(tmp_path):
    builder = flatbuffers.Builder()
    version = builder.CreateString("FlabuffersModel_v1")
    builder.StartObject(20)
    builder.PrependInt32Slot(19, 1, 0)
    trees = builder.EndObject()
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(0, version, 0)
    builder.PrependUOffsetTRelativeSlot(1, trees, 0)
    builder.Finish(builder.EndObject())
    body = builder.Output()
    (tmp_path / "model").write_bytes(b"CBM1" + struct.pack("<I", len(body)) + body)
    with pytest.raises(ModelError, match="field number 19 of TModelTrees is not known"):
        shortlist.load(tmp_path / "model")
