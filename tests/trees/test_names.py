"""`names=` lets a model that was trained on a bare array take named columns."""

import json

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import Ridge

import shortlist
from shortlist.errors import InputError
from tests.support.trainers import train_catboost, train_lightgbm, train_xgboost
from tests.support.trees import assert_close, numbers

X, Y = numbers(np.random.default_rng(0))
NAMES = ["bm25", "title match", "âge", "d", "e"]
SHUFFLED = {name: X[:, NAMES.index(name)] for name in sorted(NAMES)}


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(X, Y)


@pytest.mark.parametrize("train", [train_catboost, train_lightgbm, train_xgboost])
def test_columns_bind_by_the_names_given(train):
    trained = train(X, Y)
    expected = getattr(trained, "inplace_predict", trained.predict)(X)
    model = shortlist.load(trained, names=NAMES)
    assert_close(model.score(SHUFFLED), expected, 2e-5)
    assert_close(model.score(X), expected, 2e-5)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{at}\t{name}\tq\r\n" for at, name in enumerate(NAMES)),
        "".join(f"{at} {name} float\n" for at, name in reversed(list(enumerate(NAMES)))),
        "\ufeff# One name a line\n" + "\n\n".join(NAMES),
        ", ".join(NAMES),
        "".join(f'"{at}";"{name}";"q"\n' for at, name in enumerate(NAMES)),
        json.dumps(NAMES),
        json.dumps({"featureset": {"features": [{"name": name} for name in NAMES]}}),
    ],
    ids=["xgboost", "spaces", "lines", "header", "spreadsheet", "json", "feature set"],
)
def test_feature_maps(booster, text, tmp_path):
    (tmp_path / "map").write_text(text)
    model = shortlist.load(booster, names=str(tmp_path / "map"))
    assert [spec.name for spec in model.schema.inputs] == NAMES


def test_bundles_keep_names_and_take_them(booster, tmp_path):
    items = {"item_id": np.arange(len(X)), "bm25": X[:, 0]}
    named = shortlist.compile(booster, tmp_path / "named", names=",".join(NAMES), items=items)
    rest = {name: column for name, column in SHUFFLED.items() if name != "bm25"}
    assert_close(shortlist.load(named).score(rest, ids=items["item_id"]), booster.predict(X))
    bare = shortlist.compile(booster, tmp_path / "bare")
    assert_close(shortlist.load(bare, names=NAMES).score(SHUFFLED), booster.predict(X))


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (NAMES[:4], "5 columns, found 4"),
        ([*NAMES[:4], "d"], "'d' twice"),
        ([*NAMES[:4], 5], "as text"),
        (set(NAMES), "in the order of the columns"),
        ("maps/absent.txt", "does not exist"),
    ],
    ids=["few", "twice", "number", "set", "absent"],
)
def test_names_that_do_not_fit(booster, names, reason):
    with pytest.raises(InputError, match=reason):
        shortlist.load(booster, names=names)


def test_names_from_training_are_never_overruled():
    booster = train_lightgbm(pd.DataFrame(X, columns=NAMES), Y)
    assert_close(shortlist.load(booster, names=NAMES).score(SHUFFLED), booster.predict(X))
    with pytest.raises(InputError, match="its own names"):
        shortlist.load(booster, names=NAMES[::-1])


def test_the_columns_of_a_networks_one_matrix():
    x = np.nan_to_num(X).astype(np.float32)
    trained = Ridge().fit(x, Y)
    model = shortlist.load(to_onnx(trained, x[:1]), names=NAMES)
    columns = {name: np.nan_to_num(column) for name, column in SHUFFLED.items()}
    for rows in (columns, x):
        assert_close(model.score(rows), trained.predict(x), 1e-5)
    for names in (NAMES[:4], [*NAMES, "f"]):
        with pytest.raises(InputError, match=r"5 columns, found 4|shape \(batch, 6"):
            shortlist.load(to_onnx(trained, x[:1]), names=names)
