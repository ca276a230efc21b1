"""XGBoost models, against XGBoost's own predictions."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

import shortlist
from shortlist.compiler.trees.lower import lower
from shortlist.compiler.trees.readers import read_forest
from shortlist.compiler.trees.verify import verify
from tests.support.trainers import save_xgboost, train_xgboost, xgboost_predictions
from tests.support.trees import (
    ON_VECTORS,
    ROWS,
    SEEDS,
    assert_agrees,
    assert_close,
    edge_rows,
    kernels,
    numbers,
    tables,
    target,
    with_codes,
)

TOLERANCE = 2e-5
"""XGBoost sums in float32."""
OBJECTIVES = {
    "reg:squarederror": ("several", {}),
    "reg:squaredlogerror": ("positive", {}),
    "reg:pseudohubererror": ("real", {}),
    "reg:absoluteerror": ("real", {}),
    "reg:quantileerror": ("real", {"quantile_alpha": [0.2, 0.8]}),
    "reg:logistic": ("fraction", {}),
    "reg:gamma": ("positive", {}),
    "reg:tweedie": ("positive", {}),
    "count:poisson": ("positive", {}),
    "survival:cox": ("positive", {}),
    "survival:aft": ("positive", {}),
    "binary:logistic": ("labels", {}),
    "binary:logitraw": ("binary", {}),
    "binary:hinge": ("binary", {}),
    "multi:softprob": ("classes", {"num_class": 3}),
    "rank:ndcg": ("classes", {}),
    "rank:pairwise": ("classes", {}),
    "rank:map": ("binary", {}),
}
STYLES = [
    {},
    {"booster": "dart", "rate_drop": 0.5},
    {"num_parallel_tree": 3, "subsample": 0.7},
    {"grow_policy": "lossguide", "max_leaves": 20},
    {"multi_strategy": "multi_output_tree"},
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(booster, source, x, rng, dtype=np.float32):
    rows = edge_rows(source, x, rng, dtype)
    model = shortlist.load(source)
    assert_agrees(model, rows, *xgboost_predictions(booster, rows), TOLERANCE)
    return model


@settings(max_examples=30)
@given(
    seed=SEEDS,
    objective=st.sampled_from(["reg:squarederror", "binary:logistic", "multi:softprob"]),
    style=st.sampled_from(STYLES),
    depth=st.integers(1, 8),
    levels=st.sampled_from([3, 40, 100]),
    base=st.sampled_from([{}, {"base_score": 0.2}]),
    form=st.sampled_from(["json", "ubj", "object"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_recipe(tmp_path_factory, seed, objective, style, depth, levels, base, form, dtype):
    rng = np.random.default_rng(seed)
    x, y = with_codes(rng, *numbers(rng), levels)
    labels, options = OBJECTIVES[objective]
    options = options | style | base | {"objective": objective, "max_depth": depth}
    types = None if "multi_strategy" in style else [*"qqqqqc"]  # XGBoost cannot do both.
    booster = train_xgboost(x, target(labels, y), types=types, **options)
    source = save_xgboost(booster, form, tmp_path_factory.mktemp("xgboost"))
    assert kernels(check(booster, source, x, rng, dtype)) - {"oblivious"} in ON_VECTORS


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("base", [{}, {"base_score": 0.3}])
def test_each_objective_has_its_own_base_and_prediction(objective, base, rng, tmp_path):
    x, y = numbers(rng)
    labels, options = OBJECTIVES[objective]
    booster = train_xgboost(x, target(labels, y), objective=objective, **options, **base)
    check(booster, save_xgboost(booster, "json", tmp_path), x, rng)


def test_softmax_gives_probabilities_and_not_a_class(rng):
    x, y = numbers(rng)
    wrapper = xgboost.XGBClassifier(objective="multi:softmax", n_estimators=4, n_jobs=1)
    wrapper.fit(x, target("classes", y))
    assert_close(shortlist.load(wrapper).score(x), wrapper.predict_proba(x), TOLERANCE)


def test_an_older_file_has_a_plain_base_score(rng, tmp_path):
    x, y = numbers(rng)
    booster = train_xgboost(x, target("binary", y), objective="binary:logistic", base_score=0.25)
    document = json.loads(booster.save_raw("json"))
    document["learner"]["learner_model_param"]["base_score"] = "2.5E-1"
    for newer in ("cats", "iteration_indptr"):
        del document["learner"]["gradient_booster"]["model"][newer]
    (tmp_path / "old.json").write_text(json.dumps(document))
    assert check(booster, tmp_path / "old.json", x, rng).schema.absent == "missing"


def test_labels_that_are_almost_never_or_always_true(rng):
    x, y = numbers(rng)
    labels = np.column_stack([y > 0, np.tile([0, 1e-8, 1 - 1e-7, 1], (len(y), 1))])
    booster = train_xgboost(x, labels, objective="binary:logistic")
    raw, _ = xgboost_predictions(booster, x)
    assert_close(shortlist.load(booster).score(x, raw=True), raw, TOLERANCE)


@pytest.mark.parametrize("gamma", [5, 1e9])
def test_pruned_nodes_are_left_behind(gamma, rng):
    x, y = numbers(rng)
    booster = train_xgboost(x, y, tree_method="exact", max_depth=6, gamma=gamma)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(int(tree["tree_param"]["num_deleted"]) for tree in trees)
    assert all(len(tree.leaves) == len(tree.tests) + 1 for tree in read_forest(booster).trees)
    check(booster, booster, x, rng)


def test_trees_of_over_256_leaves(rng):
    x = rng.normal(size=(3000, 2))
    booster = train_xgboost(x, np.sin(9 * x).sum(axis=1), 2, max_depth=30, max_bin=1000)
    assert kernels(check(booster, booster, x, rng)) in ON_VECTORS


@pytest.mark.parametrize("style", STYLES[:3])
def test_early_stopping_ends_at_the_best_iteration(style, rng, tmp_path):
    x, y = numbers(rng)
    labels = target("classes", y)
    wrapper = xgboost.XGBClassifier(learning_rate=1, early_stopping_rounds=3, n_jobs=1, **style)
    wrapper.fit(x[:200], labels[:200], eval_set=[(x[200:], labels[200:])], verbose=False)
    assert wrapper.best_iteration + 1 < wrapper.get_booster().num_boosted_rounds()
    for source in (wrapper, save_xgboost(wrapper, "json", tmp_path)):
        assert_close(shortlist.load(source).score(x), wrapper.predict_proba(x), TOLERANCE)
    note = read_forest(wrapper).notes["early stopping"]
    assert f"best_iteration {wrapper.best_iteration}" in note


def listings(rng, cities):
    frame = pd.DataFrame(
        {
            "price": rng.normal(size=ROWS),
            "city": pd.Categorical(rng.choice([*cities, None], ROWS), cities),
            "shop": pd.Categorical(rng.choice([30, 2, 0, 7], ROWS)),
        }
    )
    return frame, frame.price + np.sin(3.0 * frame.city.cat.codes) + np.sin(frame.shop.astype(int))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_categories_by_name(form, rng, tmp_path):
    cities = ["Oslo", "Lima", "New York", "Accra", "Pune"]
    booster = train_xgboost(*listings(rng, cities))
    model = shortlist.load(save_xgboost(booster, form, tmp_path))
    rows, _ = listings(rng, sorted(cities))
    for table in tables(rows).values():
        assert_close(model.score(table), booster.inplace_predict(rows), TOLERANCE)
    unseen, missing = (
        rows.assign(city="Atlantis"),
        rows.assign(city=rows.city.where(rows.price > 9)),
    )
    assert_close(model.score(unseen), booster.inplace_predict(missing), TOLERANCE)


def test_names_that_xgboost_garbled_are_not_trusted(rng):
    frame, y = listings(rng, ["Oslo", "東京都"])
    booster = train_xgboost(frame, y)
    model = shortlist.load(booster)
    assert "'city' as codes" in read_forest(booster).notes["categories"]
    coded = frame.assign(city=frame.city.cat.codes.where(frame.city.notna()))
    assert_close(model.score(coded), booster.inplace_predict(frame), TOLERANCE)
    with pytest.raises(shortlist.ShortlistError, match="city"):
        model.score(frame)


def test_a_slice_has_lost_its_names_and_says_so(rng):
    frame, y = listings(rng, ["Oslo", "Lima"])
    booster = train_xgboost(frame, y)[:4]
    assert "'city', 'shop' as codes" in read_forest(booster).notes["categories"]
    with pytest.raises(shortlist.ShortlistError, match=r"'city'.*no names.*cat\.codes"):
        shortlist.load(booster).score(frame)


def test_a_very_wide_model_is_checked_in_little_memory(rng, tmp_path):
    document = json.loads(train_xgboost(*numbers(rng)).save_raw("json"))
    document["learner"]["learner_model_param"]["num_feature"] = "200000"
    (tmp_path / "wide.json").write_text(json.dumps(document))
    forest = read_forest(tmp_path / "wide.json")
    lowered, _ = lower(forest, forest.inputs)
    tracemalloc.start()
    verify(forest, lowered)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300e6


def test_a_booster_uses_the_trees_after_its_best_iteration(rng, tmp_path):
    x, y = numbers(rng)
    held = [(xgboost.DMatrix(x[200:], y[200:]), "held")]
    options, data = {"eta": 1, "nthread": 1}, xgboost.DMatrix(x[:200], y[:200])
    stopped = xgboost.train(options, data, 50, evals=held, early_stopping_rounds=2, verbose_eval=0)
    booster = xgboost.train(options, data, 3, xgb_model=stopped)
    for form in ("object", "json"):
        model = check(booster, save_xgboost(booster, form, tmp_path), x, rng)
        assert "as Booster.predict does" in model.engine.describe()["early stopping"]


@pytest.mark.parametrize("objective", ["rank:ndcg", "binary:logistic", "multi:softprob"])
def test_gblinear(objective, rng, tmp_path):
    x, y = numbers(rng)
    labels, options = OBJECTIVES[objective]
    booster = train_xgboost(
        x, target(labels, y), booster="gblinear", max_depth=None, objective=objective, **options
    )
    expected = (booster.predict(xgboost.DMatrix(x), output_margin=raw) for raw in (True, False))
    assert_agrees(shortlist.load(save_xgboost(booster, "ubj", tmp_path)), x, *expected, TOLERANCE)
