"""Other people's model files, old and new, agree with their library or are refused."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import shortlist
from shortlist.errors import ModelError
from tests.support.trainers import catboost_predictions, lightgbm_predictions, xgboost_predictions
from tests.support.trees import ROWS, assert_agrees, assert_close, edge_rows

REFUSED = {
    "jvm_model_with_num_cat_and_text_features.cbm": "text features",
}
WORDS = [*"abcdefghijklmnopqrstuvwxyz?0123456789", "Private", "Male", "Husband", "White", "Sales"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def files(data, *patterns):
    found = [path for pattern in patterns for path in sorted((data / "models").glob(pattern))]
    assert found
    return [path for path in found if path.name not in REFUSED]


def rows_for(path, model, rng):
    codes = rng.integers(0, 25, (ROWS, len(model.schema.inputs)))
    return edge_rows(path, codes, rng)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(data, name):
    with pytest.raises(ModelError, match=REFUSED[name]):
        shortlist.load(next((data / "models").glob(f"*/{name}")))


def test_catboost(data, rng):
    for path in files(data, "*/*.cbm"):
        trained, model = catboost.CatBoost().load_model(path), shortlist.load(path)
        rows = rows_for(path, model, rng).astype(object)
        # A column of this one knows 0.0 and 1.0, which Shortlist also finds under 0 and 1.
        words = [word for word in WORDS if word not in "01" or "cloudness" not in path.name]
        for column in trained.get_cat_feature_indices():
            rows[:, column] = rng.choice(words, ROWS).tolist()
        kind = (
            "Probability" if len(trained.classes_) or "mushroom" in path.name else "RawFormulaVal"
        )
        assert_agrees(model, rows, *catboost_predictions(trained, rows, kind))


def test_catboost_on_the_rows_it_was_trained_on(data):
    folder = data / "models/catboost_upstream"
    rows = pd.read_csv(folder / "mushrooms.csv", header=None).to_numpy(object)[:, 1:]
    trained = catboost.CatBoost().load_model(folder / "mushroom_model.cbm")
    scores = shortlist.load(folder / "mushroom_model.cbm").score(rows, raw=True)
    assert_close(scores, trained.predict(rows, thread_count=1))


def test_lightgbm_text(data, rng):
    for path in files(data, "lleaves/*.txt", "treelite/*.txt"):
        model = shortlist.load(path)
        rows = rows_for(path, model, rng)
        assert_agrees(model, rows, *lightgbm_predictions(lightgbm.Booster(model_file=path), rows))


def test_lightgbm_dumps(data, rng):
    for path in files(data, "vespa/lgbm_dump_*.json"):
        model, dump = shortlist.load(path), json.loads(path.read_text())
        rows = rows_for(path, model, rng)
        booster = lightgbm.Booster(model_str=as_model_text(dump))
        assert_agrees(model, rows, *lightgbm_predictions(booster, rows))
        named = [spec for spec in model.schema.inputs if spec.dtype == "category"]
        assert len(named) == len(dump["pandas_categorical"])
        frame = pd.DataFrame(rows, columns=dump["feature_names"])
        for spec, levels in zip(named, dump["pandas_categorical"], strict=True):
            frame[spec.name] = pd.Categorical(rng.choice(levels, ROWS), levels[::-1])
        assert_close(model.score(frame), booster.predict(frame))


def test_xgboost(data, rng):
    for path in files(data, "*/*.ubj"):
        model = shortlist.load(path)
        rows = rows_for(path, model, rng)
        expected = xgboost_predictions(xgboost.Booster({"nthread": 1}, model_file=path), rows)
        assert_agrees(model, rows, *expected, 2e-5)


def test_vespas_dump_scores_as_its_booster_does_but_for_a_constant(data, rng):
    folder = data / "models/vespa"
    names = folder / "binary_breast_cancer-features.txt"
    model = shortlist.load(folder / "binary_breast_cancer.json", names=names)
    rows = rows_for(folder / "binary_breast_cancer.ubj", model, rng)
    booster = xgboost.Booster({"nthread": 1}, model_file=folder / "binary_breast_cancer.ubj")
    assert np.ptp(model.score(rows) - xgboost_predictions(booster, rows)[0]) < 2e-5
    assert model.schema.inputs[0].name == "mean_radius"


def as_model_text(dump):
    """LightGBM cannot load its own dump, so this writes one out in the form that it can."""
    names = dump["feature_names"]
    header = {
        key: dump[key] for key in ("num_class", "label_index", "max_feature_idx", "objective")
    }
    header |= {"feature_names": " ".join(names), "feature_infos": "none " * len(names)}
    lines = ["tree", *(f"{key}={value}" for key, value in header.items()), ""]
    for at, tree in enumerate(dump["tree_info"]):
        fields = tree_fields(tree["tree_structure"])
        lines += [f"Tree={at}", *(f"{k}={' '.join(map(str, v))}" for k, v in fields.items()), ""]
    lines += ["end of trees", "", f"pandas_categorical:{json.dumps(dump['pandas_categorical'])}"]
    return "\n".join(lines) + "\n"


def tree_fields(root):
    parts = [root]
    for part in parts:
        parts += [part[side] for side in ("left_child", "right_child") if side in part]
    number = {id(p): p["split_index"] if "split_index" in p else ~p["leaf_index"] for p in parts}
    parts.sort(key=lambda part: abs(number[id(part)]))
    nodes = [part for part in parts if "split_index" in part]
    sets = [node for node in nodes if node["decision_type"] == "=="]
    return {
        "num_leaves": [len(nodes) + 1],
        "num_cat": [len(sets)],
        "split_feature": [node["split_feature"] for node in nodes],
        "threshold": [sets.index(node) if node in sets else node["threshold"] for node in nodes],
        "decision_type": [
            (n in sets)
            + 2 * n["default_left"]
            + {"None": 0, "Zero": 4, "NaN": 8}[n["missing_type"]]
            for n in nodes
        ],
        "left_child": [number[id(node["left_child"])] for node in nodes],
        "right_child": [number[id(node["right_child"])] for node in nodes],
        "leaf_value": [part["leaf_value"] for part in parts if "leaf_value" in part],
        "cat_boundaries": range(len(sets) + 1),
        "cat_threshold": [sum(1 << int(c) for c in node["threshold"].split("||")) for node in sets],
    }
