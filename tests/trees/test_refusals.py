"""What is not a model that can be scored rightly is refused by name, with what to do."""

import gzip
import json
import os
import pickle
import struct
import subprocess
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import shortlist
from shortlist.compiler.trees.readers import read_forest
from shortlist.errors import ModelError
from shortlist.runtime.bundle import read_bundle
from tests.support.trainers import save_catboost, train_catboost, train_lightgbm, train_xgboost
from tests.support.trees import assert_close, numbers

X, Y = numbers(np.random.default_rng(0))


@pytest.fixture(scope="module")
def booster():
    return train_xgboost(X, Y)


def refused(source, reason):
    with pytest.raises(ModelError, match=reason) as caught:
        shortlist.load(source)
    assert "\n" not in str(caught.value)
    assert not isinstance(source, os.PathLike) or str(source) in str(caught.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"a,b\n1,2\n", "expected a CatBoost.*starts with"),
        (b'{"weights": []}', "keys 'weights'"),
        (b"[1, 2]", "JSON list"),
        (b"[" * 100_000, "nested more deeply"),
        (b"{U\x01a" + b"[" * 100_000, "nested more deeply"),
        (b"\x08\x07\x12\x08CatBoost", "suffix .onnx"),
        (b"#include <string>", "source code"),
        (b"tree\nfeature_names=pr\xe9is", "UTF-8"),
        (b"{U\x01a[$d#L" + struct.pack(">q", 2**60), "length that fits"),
        (b"CBM1\xff\xff\xff\xff", "cut short"),
        (b"binf" + bytes(200), "legacy binary.*save_model"),
        (struct.pack("<fI128xQ", 0.5, 30, 15) + b"binary:logistic", "legacy binary.*save_model"),
        (gzip.compress(b"tree\n", mtime=0), "unpack"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tree\n".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_hold_no_model(content, reason, tmp_path):
    (tmp_path / "model.bin").write_bytes(content)
    refused(tmp_path / "model.bin", reason)


def test_a_missing_file_and_a_pipe(tmp_path):
    refused(tmp_path / "absent.cbm", "No such file|not exist")
    os.mkfifo(tmp_path / "pipe.cbm")
    with pytest.raises(ModelError, match="pipe or device"):
        read_forest(tmp_path / "pipe.cbm")


@pytest.mark.parametrize("protocol", range(6))
def test_pickles(booster, protocol, tmp_path):
    (tmp_path / "model.json").write_bytes(pickle.dumps(booster, protocol))
    refused(tmp_path / "model.json", "pickle.*save_model")


@pytest.mark.parametrize("compress", [0, 3])
def test_joblib_files(booster, compress, tmp_path):
    joblib.dump(booster, tmp_path / "model.joblib", compress)
    refused(tmp_path / "model.joblib", "pickle.*save_model")


def test_xgboosts_text_dump(booster, tmp_path):
    booster.dump_model(tmp_path / "dump")
    refused(tmp_path / "dump", "text dump.*save_model")


def test_xgboost_configuration(booster, tmp_path):
    (tmp_path / "config.json").write_text(booster.save_config())
    refused(tmp_path / "config.json", "configuration.*save_model")


def test_an_xgboost_wrapper_with_its_own_missing_value():
    wrapper = xgboost.XGBRegressor(n_estimators=2, missing=-999, n_jobs=1)
    refused(wrapper.fit(np.nan_to_num(X, nan=-999), Y), "missing=-999.*get_booster")


@pytest.mark.parametrize("kind", ["text", "embedding"])
def test_text_and_embedding_features(kind):
    words = np.where(Y > 0, "red shoes sale", "blue winter coat")
    frame = pd.DataFrame({"title": words if kind == "text" else list(X[:, [0, 3]])})
    pool = catboost.Pool(frame, Y > 0, **{f"{kind}_features": ["title"]})
    refused(train_catboost(pool, loss_function="Logloss", iterations=2), f"{kind} features")


def test_ctrs_without_their_tables(tmp_path):
    frame = pd.DataFrame({"band": np.round(Y).astype(int)})
    path = save_catboost(train_catboost(frame, Y, ["band"]), "json", tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ctr_data": {}}))
    refused(path, "tables it lacks")
    refused(train_catboost(frame, Y, ["band"], final_ctr_computation_mode="Skip"), "it lacks")


def test_unknown_objectives(booster, tmp_path):
    texts = {
        "RMSE": save_catboost(train_catboost(X, Y), "json", tmp_path).read_text(),
        "regression": train_lightgbm(X, Y).model_to_string(),
        "reg:squarederror": booster.save_raw("json").decode(),
    }
    for known, text in texts.items():
        (tmp_path / "model").write_text(text.replace(known, "novel"))
        refused(tmp_path / "model", "objective 'novel' is not known")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (catboost.CatBoostRanker, "not trained"),
        (lightgbm.LGBMRanker, "not trained"),
        (xgboost.XGBRanker, "not trained"),
        (xgboost.Booster, "cannot save"),
        (lambda: catboost.Pool(X), "expected a path"),
        (lambda: lightgbm.Dataset(X), "expected a path"),
        (dict, "expected a path"),
    ],
)
def test_objects_that_are_not_trained_models(make, reason):
    refused(make(), reason)


def test_the_content_decides_and_no_training_library_is_imported(booster, tmp_path):
    train_catboost(X, Y).save_model(tmp_path / "a.txt")
    train_lightgbm(X, Y).save_model(tmp_path / "b.json")
    (tmp_path / "c.cbm").write_bytes(booster.save_raw("ubj"))
    assert_close(shortlist.load(tmp_path / "c.cbm").score(X), booster.inplace_predict(X), 2e-5)
    script = (
        "import sys; from shortlist.compiler.trees.readers import read_forest;"
        "print(*(read_forest(path).library for path in sys.argv[1:]),"
        "*{'catboost', 'lightgbm', 'xgboost', 'pandas'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *sorted(tmp_path.iterdir())])
    assert output.split() == [b"CatBoost", b"LightGBM", b"XGBoost"]


def test_a_bundle_path_that_the_system_refuses(tmp_path):
    folder = tmp_path / ("n" * 300)
    with pytest.raises(shortlist.ShortlistError, match="cannot write the bundle"):
        shortlist.compile("model.cbm", folder)
    with pytest.raises(shortlist.ShortlistError, match="cannot open"):
        read_bundle(folder)


def test_the_folds_of_a_cross_validation(tmp_path):
    options = {"verbose": -1, "num_threads": 1}
    result = lightgbm.cv(
        options, lightgbm.Dataset(X, Y), 2, stratified=False, return_cvbooster=True
    )
    result["cvbooster"].save_model(tmp_path / "folds.txt")
    for source in (result["cvbooster"], tmp_path / "folds.txt"):
        refused(source, "a model for each fold")
