"""LightGBM models, against LightGBM's own predictions."""

import re

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shortlist
from tests.support.trainers import lightgbm_predictions, save_lightgbm, train_lightgbm
from tests.support.trees import (
    ON_VECTORS,
    SEEDS,
    assert_agrees,
    assert_close,
    edge_rows,
    kernels,
    numbers,
    target,
    with_codes,
)

OBJECTIVES = {
    "regression": ("real", {}),
    "regression_l1": ("real", {"reg_sqrt": True}),
    "huber": ("real", {}),
    "fair": ("real", {"reg_sqrt": True}),
    "quantile": ("real", {}),
    "mape": ("real", {}),
    "poisson": ("positive", {}),
    "gamma": ("positive", {}),
    "tweedie": ("positive", {}),
    "binary": ("binary", {"sigmoid": 0.7}),
    "multiclass": ("classes", {"num_class": 3}),
    "multiclassova": ("classes", {"num_class": 3, "sigmoid": 2.5}),
    "cross_entropy": ("fraction", {}),
    "cross_entropy_lambda": ("fraction", {}),
    "lambdarank": ("classes", {}),
    "rank_xendcg": ("classes", {}),
}
BOOSTING = {
    "gbdt": {},
    "dart": {"drop_rate": 0.5, "skip_drop": 0},
    "rf": {"bagging_fraction": 0.7, "bagging_freq": 1},
}
MISSING = [{}, {"zero_as_missing": True}, {"use_missing": False}]
FORMS = ["txt", "json"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(booster, source, x, rng, dtype=np.float64):
    rows = edge_rows(source, x, rng, dtype)
    model = shortlist.load(source)
    assert_agrees(model, rows, *lightgbm_predictions(booster, rows))
    return model


@settings(max_examples=30)
@given(
    seed=SEEDS,
    objective=st.sampled_from(["regression", "binary", "multiclass", "poisson"]),
    boosting=st.sampled_from(sorted(BOOSTING)),
    missing=st.sampled_from(MISSING),
    leaves=st.sampled_from([2, 7, 31, 70]),
    levels=st.sampled_from([3, 40, 100]),
    form=st.sampled_from([*FORMS, "object"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_recipe(
    tmp_path_factory, seed, objective, boosting, missing, leaves, levels, form, dtype
):
    rng = np.random.default_rng(seed)
    x, y = with_codes(rng, *numbers(rng), levels)
    labels, options = OBJECTIVES[objective]
    options = (
        options | BOOSTING[boosting] | missing | {"objective": objective, "boosting": boosting}
    )
    booster = train_lightgbm(x, target(labels, y), categorical=[5], num_leaves=leaves, **options)
    source = save_lightgbm(booster, form, tmp_path_factory.mktemp("lightgbm"))
    assert kernels(check(booster, source, x, rng, dtype)) in ON_VECTORS


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_has_its_own_prediction(objective, rng, tmp_path):
    x, y = numbers(rng)
    labels, options = OBJECTIVES[objective]
    booster = train_lightgbm(x, target(labels, y), objective=objective, **options)
    for form in FORMS:
        check(booster, save_lightgbm(booster, form, tmp_path), x, rng)


@pytest.mark.parametrize("form", FORMS)
def test_a_custom_objective_gives_the_plain_sum(form, rng, tmp_path):
    x, y = numbers(rng)
    booster = train_lightgbm(x, y, objective=lambda score, _: (score - y, np.ones_like(y)))
    check(booster, save_lightgbm(booster, form, tmp_path), x, rng)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("objective", ["regression", "multiclass"])
def test_linear_leaves_fall_back_on_nan(objective, form, rng, tmp_path):
    x, y = with_codes(rng, *numbers(rng))
    labels, options = OBJECTIVES[objective]
    booster = train_lightgbm(
        x, target(labels, y), categorical=[5], objective=objective, linear_tree=True, **options
    )
    source = save_lightgbm(booster, form, tmp_path)
    rows = edge_rows(source, x, rng).clip(-1e3, 1e3)
    model = shortlist.load(source)
    assert_agrees(model, rows, *lightgbm_predictions(booster, rows))
    assert "linear" in kernels(model)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("linear", [False, True])
def test_a_tree_of_one_leaf(linear, form, rng, tmp_path):
    x, y = numbers(rng)
    booster = train_lightgbm(x, y, min_gain_to_split=1e9, linear_tree=linear)
    assert booster.dump_model()["tree_info"][0]["num_leaves"] == 1
    check(booster, save_lightgbm(booster, form, tmp_path), x, rng)


@pytest.mark.parametrize("form", FORMS)
def test_an_infinite_threshold_parts_nan_from_all_numbers(form, rng, tmp_path):
    x, _ = numbers(rng)
    booster = train_lightgbm(x, np.isnan(x[:, 1]) * 1.0)
    assert re.search(r"threshold=inf", booster.model_to_string())
    check(booster, save_lightgbm(booster, form, tmp_path), x, rng)


@pytest.mark.parametrize("threshold", ["0", "1e-36", "-1e-36", "-1.0000000180025095e-35"])
@pytest.mark.parametrize("decision", [0, 2, 4, 6, 8, 10])
def test_values_near_zero_count_as_zero(threshold, decision, rng, tmp_path):
    x = rng.normal(size=(100, 1))
    text = train_lightgbm(x, x[:, 0], rounds=1, num_leaves=2).model_to_string()
    text = re.sub(r"\ntree_sizes=.*", "", text)
    text = re.sub(r"\nthreshold=.*", f"\nthreshold={threshold}", text)
    text = re.sub(r"\ndecision_type=.*", f"\ndecision_type={decision}", text)
    (tmp_path / "model.txt").write_text(text)
    check(lightgbm.Booster(model_str=text), tmp_path / "model.txt", x * 1e-35, rng)


def test_float64_values_that_float32_cannot_tell_apart(rng):
    x = 1.7e9 + rng.permutation(300)[:, None] / 10
    booster = train_lightgbm(x, np.sin(x[:, 0]))
    assert len(np.unique(booster.predict(x))) > len(np.unique(x.astype(np.float32)))
    check(booster, booster, x, rng)


def test_trees_of_over_256_leaves_with_over_255_borders(rng):
    x = rng.normal(size=(3000, 2))
    booster = train_lightgbm(x, rng.normal(size=3000), rounds=3, num_leaves=600, max_bin=1000)
    assert kernels(check(booster, booster, x, rng)) in ON_VECTORS


def test_a_few_leaves_a_billion_times_larger_than_the_rest(rng):
    x, y = numbers(rng)
    booster = train_lightgbm(x, y, rounds=20)
    for tree in (3, 11):
        booster.set_leaf_output(tree, 2, 1e9 / tree)
    check(booster, booster, x, rng)


def test_a_file_with_windows_line_ends_trailing_spaces_and_a_byte_order_mark(rng, tmp_path):
    x, y = numbers(rng)
    booster = train_lightgbm(x, y)
    path = tmp_path / "model"
    text = booster.model_to_string().replace("\n", " \n")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    check(booster, path, x, rng)


def test_the_wrapper_stops_early_and_names_its_classes(rng):
    x, y = numbers(rng)
    labels = np.array([7, 3, 5])[target("classes", y)]
    wrapper = lightgbm.LGBMClassifier(learning_rate=0.9, verbose=-1, n_jobs=1)
    stopping = [lightgbm.early_stopping(3, verbose=False)]
    wrapper.fit(x[:200], labels[:200], eval_X=x[200:], eval_y=labels[200:], callbacks=stopping)
    model = shortlist.load(wrapper)
    assert_close(model.score(x), wrapper.predict_proba(x))
    assert model.schema.outputs == ("3", "5", "7")
    assert not model.schema.named and model.schema.absent == "zero"
