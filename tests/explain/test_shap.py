"""SHAP values against each trainer's own, and against their definition."""

from dataclasses import replace
from itertools import product
from math import comb
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost

import shortlist
from shortlist import Model
from shortlist.compiler.profiles.roles import Roles
from shortlist.compiler.trees.compile import compile_forest
from shortlist.compiler.trees.forest import Linear, Tree
from shortlist.runtime.kernels.isa import available
from tests.support.forests import random_forest
from tests.support.trainers import train_catboost, train_lightgbm, train_xgboost

ROWS = 300
CATEGORIES = ["city", "shop", "member"]


def shoppers(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=["price", "age", "stars", "unused"])
    frame = frame.assign(
        unused=0.0,
        city=pd.Categorical(rng.choice(list("abcdefg"), ROWS)),
        shop=pd.Categorical(rng.choice([3, 10, 11, 50], ROWS)),
        member=pd.Categorical(rng.choice(["yes", "no"], ROWS)),
    )
    odd = frame.city.cat.codes % 2 == 1
    y = 2 * (odd ^ (frame.price > 0)) + 2 * (odd ^ (frame.shop.cat.codes > 1)) + frame.stars
    y += (frame.member == "yes") * frame.age
    frame.loc[rng.random(ROWS) < 0.2, "age"] = np.nan
    return frame, y.to_numpy()


def assert_explains(model, rows, expected):
    found = model.explain(rows)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(found.sum(axis=-1), model.score(rows, raw=True), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 40, "depth": 5, "max_ctr_complexity": 3},
        {"depth": 9},
        {"depth": 11, "iterations": 3},
        {"grow_policy": "Depthwise"},
        {"loss_function": "MultiClass"},
        {"loss_function": "Logloss", "one_hot_max_size": 10},
    ],
    ids=str,
)
def test_catboost(options):
    (frame, y), rows = shoppers(0), shoppers(1)[0][:140]
    labels = {"MultiClass": np.digitize(y, [1, 3]), "Logloss": y > 2}
    trained = train_catboost(
        frame, labels.get(options.get("loss_function"), y), CATEGORIES, **options
    )
    trained.set_scale_and_bias(1, np.add(trained.get_scale_and_bias()[1], 0.25).tolist())
    pool = catboost.Pool(rows, cat_features=CATEGORIES)
    expected = trained.get_feature_importance(pool, "ShapValues", thread_count=1)
    assert_explains(shortlist.load(trained), rows, expected)


def test_catboost_trees_of_uneven_depth():
    """CatBoost 1.2's own values do not add up to its score for these, so they are no reference."""
    frame, y = shoppers(0)
    numbers = frame.drop(columns=CATEGORIES)
    trained = train_catboost(numbers, y, grow_policy="Lossguide", depth=8)
    found = shortlist.load(trained).explain(numbers)
    np.testing.assert_allclose(found.sum(axis=1), trained.predict(numbers), rtol=0, atol=1e-9)
    np.testing.assert_allclose(found[:, -1], trained.predict(numbers).mean(), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"num_leaves": 90, "min_data_in_leaf": 1},
        {"boosting": "dart", "zero_as_missing": True},
        {"bagging_freq": 1, "bagging_fraction": 0.5},
        {"objective": "multiclass", "num_class": 3},
    ],
    ids=str,
)
def test_lightgbm(options):
    (frame, y), rows = shoppers(0), shoppers(1)[0]
    booster = train_lightgbm(frame, np.digitize(y, [1, 3]), **options)
    expected = booster.predict(rows, pred_contrib=True, num_threads=1)
    assert_explains(shortlist.load(booster), rows, expected.reshape(ROWS, -1, 8).squeeze())


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 9},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.6, "gamma": 1},
        {"objective": "multi:softprob", "num_class": 3},
    ],
    ids=str,
)
def test_xgboost(options):
    (frame, y), rows = shoppers(0), shoppers(1)[0]
    booster = train_xgboost(frame, np.digitize(y, [1, 3]), **options)
    expected = booster.predict(xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True)
    assert_explains(shortlist.load(booster), rows, expected)


def test_inputs_stored_by_id_count_too(tmp_path):
    frame, y = shoppers(0)
    trained = train_catboost(frame, y, CATEGORIES, iterations=30)
    items = frame[["price", "shop"]].assign(item_id=np.arange(ROWS))
    users = frame[["age", "city"]].assign(user_id=np.arange(ROWS))
    model = shortlist.load(shortlist.compile(trained, tmp_path / "b", items=items, users=users))
    ids = np.arange(ROWS)[::-2]
    found = model.explain(frame[["stars"]].iloc[ids], ids=ids, user=7, context={"member": "no"})
    whole = frame.iloc[ids].assign(age=frame.age[7], city=frame.city[7], member="no")
    pool = catboost.Pool(whole, cat_features=CATEGORIES)
    np.testing.assert_allclose(found, trained.get_feature_importance(pool, "ShapValues"), atol=1e-5)


def expected_score(forest, x, known):
    """The mean score of each row, if only the inputs marked in `known` are."""
    tests = forest.tests

    def below(tree, node):
        if node < 0:
            return tree.leaves[~node, 0], tree.leaf_weights[~node]
        (left, on_left), (right, on_right) = (below(tree, child) for child in tree.children[node])
        feature, border = tests.feature[tree.tests[node]], tests.border[tree.tests[node]]
        share = on_right / (on_left + on_right) if on_left + on_right else 0.5
        share = x[:, feature] > border if known[feature] else share
        return left + share * (right - left), on_left + on_right

    return forest.bias + sum(below(tree, 0)[0] for tree in forest.trees) + np.zeros(len(x))


@pytest.mark.parametrize("isa", available())
def test_the_definition_holds_on_every_instruction_set(isa, monkeypatch):
    monkeypatch.setenv("SHORTLIST_ISA", isa)
    forest = random_forest(0, 3, leaves=[2, 9, 70], width=5)
    x = np.random.default_rng(0).normal(size=(133, 5)).astype(np.float32)
    scores = {known: expected_score(forest, x, known) for known in product([0, 1], repeat=5)}
    expected = np.column_stack([np.zeros(x.shape), scores[(0,) * 5]])
    for known, at in product(scores, range(5)):
        if not known[at]:
            gain = scores[(*known[:at], 1, *known[at + 1 :])] - scores[known]
            expected[:, at] += gain / (5 * comb(4, sum(known)))
    model = Model(compile_forest(forest, Roles()))
    for rows in 1, 17, 133:
        np.testing.assert_allclose(model.explain(x[:rows]), expected[:rows], rtol=0, atol=1e-12)
    oblivious = Model(compile_forest(random_forest(0, 8, depths=[0, 1, 5, 9], width=5), Roles()))
    np.testing.assert_allclose(oblivious.explain(x).sum(axis=1), oblivious.score(x), atol=1e-6)


def test_a_linear_model_is_explained_by_its_terms():
    def term(at, slope):
        linear = Linear(np.zeros(1), np.array([0, 1]), np.array([at]), np.array([slope]))
        return Tree(np.empty(0, int), np.zeros((1, 1)), linear=linear)

    forest = replace(random_forest(0, 1, depths=[1], width=3), trees=(term(0, 2.0), term(2, -1.0)))
    found = Model(compile_forest(forest, Roles())).explain([[1.5, 9.0, 4.0], [np.nan, 9.0, 1.0]])
    assert found.tolist() == [[3, 0, -4, *forest.bias], [0, 0, -1, *forest.bias]]


def test_a_model_that_cannot_be_explained_says_why():
    forest = random_forest(0, 2, leaves=[4])
    bare = replace(forest, trees=tuple(replace(tree, leaf_weights=None) for tree in forest.trees))
    linear = random_forest(0, 2, leaves=[4], linear=True)
    for refused, reason in (bare, "reached each leaf"), (linear, "linear leaves"):
        with pytest.raises(shortlist.ShortlistError, match=f"cannot be explained.*{reason}"):
            Model(compile_forest(refused, Roles())).explain(np.zeros((1, 7)))
    released = shortlist.load(Path(__file__).parents[1] / "bundles/format1/lightgbm")
    with pytest.raises(shortlist.ShortlistError, match=r"format 1.*compile it again"):
        released.explain(np.zeros((1, len(released.schema.inputs))))
