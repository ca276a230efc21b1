"""A folder as MLflow or Spark writes it stands for the model in it."""

import json
import pickle

import numpy as np
import pytest
import xgboost
import yaml

import shortlist
from shortlist.errors import ModelError
from tests.support.trainers import train_lightgbm
from tests.support.trees import assert_close, numbers

X, Y = numbers(np.random.default_rng(0))
NAMES = [*"edcba"]
COLUMNS = dict(sorted(zip(NAMES, X.T, strict=True)))


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(X, Y)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def mlmodel(**flavours):
    columns = json.dumps([{"type": "double", "name": name} for name in NAMES])
    return yaml.safe_dump({"flavors": flavours, "signature": {"inputs": columns}})


def test_mlflow_gives_the_file_and_its_signature_the_names(booster, tmp_path):
    files = {"MLmodel": mlmodel(lightgbm={"data": "model.lgb"}), "conda.yaml": "name: env"}
    write(tmp_path, {**files, "model.lgb": booster.model_to_string()})
    assert_close(shortlist.load(tmp_path).score(COLUMNS), booster.predict(X))


def test_a_part_file_among_sparks_markers(booster, tmp_path):
    files = {"_SUCCESS": "", ".part-00001-a.txt.crc": "crc", "part-00000-a.txt": ""}
    write(tmp_path, {**files, "part-00001-a.txt": booster.model_to_string()})
    assert_close(shortlist.load(tmp_path).score(X), booster.predict(X))


def test_a_file_beside_its_names(booster, tmp_path):
    write(tmp_path, {"model.txt": booster.model_to_string(), "names.txt": "\n".join(NAMES)})
    assert_close(shortlist.load(tmp_path).score(COLUMNS), booster.predict(X))


def test_xgboost_on_spark_cuts_its_file_into_lines_and_stops_early(tmp_path):
    wrapper = xgboost.XGBRegressor(learning_rate=1, early_stopping_rounds=2, n_jobs=1)
    wrapper.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], verbose=False)
    text = wrapper.get_booster().save_raw("json")
    lines = b"".join(text[at : at + 101] + b"\n" for at in range(0, len(text), 101))
    metadata = json.dumps({"paramMap": {"missing": np.nan, "features_cols": NAMES}})
    write(tmp_path, {"metadata/part-00000": metadata, "model/part-00000-a.txt": lines})
    assert_close(shortlist.load(tmp_path).score(COLUMNS), wrapper.predict(X), 2e-5)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"MLmodel": mlmodel(sklearn={"pickled_model": "model.pkl"})}, "pickled"),
        ({"MLmodel": mlmodel(lightgbm={"data": "a"}), "a": pickle.dumps([])}, "pickle"),
        ({"MLmodel": mlmodel(xgboost={"data": "../other.json"})}, "lies outside"),
        ({"MLmodel": "flavors: ["}, "cannot make sense"),
        ({"metadata/part-00000": '{"paramMap": {"missing": 0.0}}'}, "missing=0.0"),
        ({"metadata/part-00000": '{"class": "GBTRegressionModel"}'}, "GBTRegressionModel"),
        ({"metadata/part-0": "{}", "stages/0_Scaler_a/b": "", "stages/1_X/b": ""}, "0_Scaler_a"),
        ({"a.txt": "tree", "b.txt": "tree"}, "found 'a.txt', 'b.txt'"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_what_is_refused(files, reason, tmp_path):
    with pytest.raises(ModelError, match=reason):
        shortlist.load(write(tmp_path, files))
