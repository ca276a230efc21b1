"""CatBoost models with numeric features, against CatBoost's own predictions."""

import json

import catboost
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shortlist
from tests.support.trainers import catboost_predictions, save_catboost, train_catboost
from tests.support.trees import (
    ON_VECTORS,
    ROWS,
    SEEDS,
    assert_agrees,
    assert_close,
    edge_rows,
    kernels,
    numbers,
    target,
)

LOSSES = {
    "RMSE": ("real", "RawFormulaVal"),
    "Quantile:alpha=0.8": ("real", "RawFormulaVal"),
    "MultiQuantile:alpha=0.2,0.8": ("real", "RawFormulaVal"),
    "MultiRMSE": ("several", "RawFormulaVal"),
    "YetiRank": ("fraction", "RawFormulaVal"),
    "QuerySoftMax": ("fraction", "RawFormulaVal"),
    "Logloss": ("binary", "Probability"),
    "CrossEntropy": ("fraction", "Probability"),
    "Focal:focal_alpha=0.3;focal_gamma=2": ("binary", "Probability"),
    "MultiClass": ("classes", "Probability"),
    "MultiClassOneVsAll": ("classes", "Probability"),
    "MultiLogloss": ("labels", "Probability"),
    "MultiCrossEntropy": ("labels", "Probability"),
    "Poisson": ("positive", "Exponent"),
    "Tweedie:variance_power=1.5": ("positive", "Exponent"),
    "RMSEWithUncertainty": ("real", "RMSEWithUncertainty"),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(trained, source, x, rng, kind="RawFormulaVal", dtype=np.float32):
    rows = edge_rows(source, x, rng, dtype)
    model = shortlist.load(source)
    assert_agrees(model, rows, *catboost_predictions(trained, rows, kind))
    return model


@settings(max_examples=20)
@given(
    seed=SEEDS,
    loss=st.sampled_from(["RMSE", "Logloss", "MultiClass"]),
    policy=st.sampled_from(["SymmetricTree", "Depthwise", "Lossguide"]),
    depth=st.integers(1, 8),
    nan_mode=st.sampled_from(["Min", "Max"]),
    ignored=st.sampled_from([[], [0], [2, 4]]),
    form=st.sampled_from(["cbm", "json", "object"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_recipe(tmp_path_factory, seed, loss, policy, depth, nan_mode, ignored, form, dtype):
    rng = np.random.default_rng(seed)
    x, y = numbers(rng)
    labels, kind = LOSSES[loss]
    trained = train_catboost(
        x,
        target(labels, y),
        loss_function=loss,
        grow_policy=policy,
        depth=depth,
        nan_mode=nan_mode,
        ignored_features=ignored,
    )
    source = save_catboost(trained, form, tmp_path_factory.mktemp("catboost"))
    model = check(trained, source, x, rng, kind, dtype)
    assert kernels(model) in ([{"oblivious"}] if policy == "SymmetricTree" else ON_VECTORS)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_has_its_own_prediction(loss, rng, tmp_path):
    x, y = numbers(rng)
    labels, kind = LOSSES[loss]
    pool = catboost.Pool(x, target(labels, y), group_id=np.arange(ROWS) // 10)
    trained = train_catboost(pool, loss_function=loss, depth=3)
    for form in ("cbm", "json"):
        check(trained, save_catboost(trained, form, tmp_path), x, rng, kind)


class OwnLogloss:
    def calc_ders_range(self, scores, labels, weights):
        chances = 1 / (1 + np.exp(-np.array(list(scores))))
        return list(zip(list(labels) - chances, chances * (chances - 1), strict=True))


@pytest.mark.filterwarnings("ignore:.*numba")
def test_a_classifier_with_its_own_loss_gives_probabilities(rng):
    x, y = numbers(rng)
    trained = train_catboost(x, y > 0, loss_function=OwnLogloss(), eval_metric="Logloss")
    check(trained, trained, x, rng, "Probability")


def test_depths_from_0_to_16_in_one_model(rng, tmp_path):
    x, y = numbers(rng)
    path = save_catboost(train_catboost(x, y, iterations=30), "json", tmp_path)
    document = json.loads(path.read_text())
    splits = [split for tree in document["oblivious_trees"] for split in tree["splits"]]
    document["oblivious_trees"] = [
        {
            "splits": rng.choice(splits, depth).tolist() or None,
            "leaf_values": rng.normal(size=2**depth).round(6).tolist(),
            "leaf_weights": [1] * 2**depth,
        }
        for depth in range(17)
    ]
    path.write_text(json.dumps(document))
    edited = catboost.CatBoost().load_model(path, format="json")
    assert kernels(check(edited, path, x, rng)) == {"oblivious"}
    check(edited, save_catboost(edited, "cbm", tmp_path), x, rng)


def test_over_255_borders_on_one_feature(rng):
    x = rng.normal(size=(2000, 1))
    trained = train_catboost(x, rng.normal(size=2000), iterations=150, depth=6, border_count=1500)
    assert len(trained.get_borders()[0]) > 255
    check(trained, trained, x, rng)


def test_a_few_leaves_a_billion_times_larger_than_the_rest(rng):
    x, y = numbers(rng)
    trained = train_catboost(x, y, iterations=40)
    leaves = trained.get_leaf_values()
    leaves[np.abs(leaves).argsort()[-3:]] *= 1e9
    trained.set_leaf_values(leaves)
    sizes = np.abs(trained.predict(x))
    assert sizes.max() > 1e8 and sizes.min() < 1
    check(trained, trained, x, rng)


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_scale_and_a_bias_per_output(form, rng, tmp_path):
    x, y = numbers(rng)
    trained = train_catboost(x, target("several", y), loss_function="MultiRMSE")
    trained.set_scale_and_bias(-2.5, [0.25, 7.0])
    check(trained, save_catboost(trained, form, tmp_path), x, rng)


def test_nan_is_high_only_in_features_that_had_it_in_training(rng):
    x, y = numbers(rng)
    trained = train_catboost(x, y, nan_mode="Max", iterations=20)
    model = shortlist.load(trained)
    for column, stand_in in ((0, -np.inf), (1, np.inf)):
        gaps, filled = x.copy(), x.copy()
        gaps[:, column], filled[:, column] = np.nan, stand_in
        assert_close(model.score(gaps), trained.predict(gaps))
        assert_close(model.score(gaps), trained.predict(filled))


def test_ignored_features_keep_their_columns(rng):
    x, y = numbers(rng)
    model = shortlist.load(train_catboost(x, y, ignored_features=[0, 4]))
    assert [spec.used for spec in model.schema.inputs] == [False, True, True, True, False]


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_trees_of_over_256_leaves(form, rng, tmp_path):
    x = rng.normal(size=(3000, 3))
    trained = train_catboost(
        x, np.sin(9 * x).sum(axis=1), grow_policy="Depthwise", depth=12, iterations=2
    )
    assert trained.get_tree_leaf_counts().min() > 256
    assert kernels(check(trained, save_catboost(trained, form, tmp_path), x, rng)) in ON_VECTORS


def test_a_sum_of_models_and_a_shrunk_model(rng):
    x, y = numbers(rng)
    parts = [train_catboost(x, y > cut, loss_function="Logloss") for cut in (0, 1)]
    parts[0].shrink(5, 2)
    total = catboost.sum_models(parts, [0.3, 0.7])
    check(total, total, x, rng, "Probability")


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_outputs_are_named_after_the_classes(form, rng, tmp_path):
    x, y = numbers(rng)
    labels = np.array(["skip", "click", "buy"])[target("classes", y)]
    trained = train_catboost(x, labels, loss_function="MultiClass")
    model = check(trained, save_catboost(trained, form, tmp_path), x, rng, "Probability")
    assert model.schema.outputs == tuple(trained.classes_)


@pytest.mark.parametrize("loss", ["MultiClass", "MultiClassOneVsAll"])
@pytest.mark.parametrize("classes", [{"classes_count": 6}, {"class_names": [4, 1, 0, 2]}])
def test_a_class_that_never_occurred_keeps_its_column(loss, classes, rng):
    x, y = numbers(rng)
    trained = train_catboost(x, 2 * target("classes", y), loss_function=loss, **classes)
    model = check(trained, trained, x, rng, "Probability")
    assert model.schema.outputs == tuple(map(str, trained.classes_))
