"""CatBoost's categories: hashes, one-hot splits, and CTRs with their combinations."""

import catboost
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shortlist
from shortlist.compiler.trees.readers import read_forest
from tests.support.trainers import catboost_predictions, save_catboost, train_catboost
from tests.support.trees import (
    CITIES,
    ON_VECTORS,
    ROWS,
    SEEDS,
    assert_agrees,
    assert_close,
    beside,
    kernels,
    tables,
    target,
)

CATEGORIES = ["city", "device", "shop", "member"]
LOSSES = {
    "RMSE": ("real", "RawFormulaVal"),
    "Logloss": ("binary", "Probability"),
    "MultiClass": ("classes", "Probability"),
}
CTRS = [
    ["Borders", "Counter"],
    ["Borders:TargetBorderCount=3:Prior=0.3:Prior=-1"],
    ["Buckets:TargetBorderCount=2"],
    ["BinarizedTargetMeanValue:TargetBorderCount=4"],
    ["Counter:Prior=0.5:CtrBorderCount=200"],
]


def shoppers(rng, unseen=False):
    """The target depends on categories crossed with each other and with a number."""
    frame = pd.DataFrame(
        {
            "city": rng.choice(CITIES + ["Atlantis", "oslo"] * unseen, ROWS),
            "price": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS)),
            "device": rng.choice(["web", "app"] + ["tv"] * unseen, ROWS),
            "shop": rng.choice([-7, 0, 1, 12, 2**40] + [5] * unseen, ROWS),
            "age": rng.normal(size=ROWS),
            "member": rng.random(ROWS) < 0.5,
        }
    )
    odd = frame.city.str.len() % 2 == 1
    y = (
        2 * (odd ^ (frame.device == "web"))
        + 2 * (odd ^ (frame.shop > 0))
        + 2 * ((frame.shop > 1) ^ (frame.price > 0))
        + frame.member * frame.age
    )
    return frame, y.to_numpy() + rng.normal(size=ROWS) / 10


def train(frame, y, **options):
    return train_catboost(frame, y, CATEGORIES, **{"max_ctr_complexity": 3} | options)


def awkward(trained, rng):
    frame, _ = shoppers(rng, unseen=True)
    borders = np.array([*trained.get_borders()[1], 0, np.nan, np.inf, -np.inf])
    return frame.assign(price=rng.choice(beside(borders, np.float32), ROWS))


@pytest.fixture(scope="module")
def crossed():
    rng = np.random.default_rng(1)
    trained = train(*shoppers(rng), iterations=60, depth=5, nan_mode="Max")
    return trained, shortlist.load(trained), awkward(trained, rng)


@settings(max_examples=20)
@given(
    seed=SEEDS,
    loss=st.sampled_from(sorted(LOSSES)),
    ctrs=st.sampled_from(CTRS),
    policy=st.sampled_from(["SymmetricTree", "SymmetricTree", "Depthwise", "Lossguide"]),
    one_hot=st.sampled_from([0, 2, 5, 255]),
    nan_mode=st.sampled_from(["Min", "Max"]),
    form=st.sampled_from(["cbm", "json"]),
)
def test_any_recipe(tmp_path_factory, seed, loss, ctrs, policy, one_hot, nan_mode, form):
    rng = np.random.default_rng(seed)
    frame, y = shoppers(rng)
    labels, kind = LOSSES[loss]
    if loss != "RMSE":  # Only a regression's target can be cut in a chosen number of places.
        ctrs = [ctr.partition(":Target")[0] for ctr in ctrs]
    trained = train(
        frame,
        target(labels, y),
        iterations=15,
        loss_function=loss,
        simple_ctr=ctrs,
        combinations_ctr=ctrs,
        grow_policy=policy,
        one_hot_max_size=one_hot,
        nan_mode=nan_mode,
    )
    model = shortlist.load(save_catboost(trained, form, tmp_path_factory.mktemp("catboost")))
    rows = awkward(trained, rng)
    assert_agrees(model, rows, *catboost_predictions(trained, rows, kind))
    assert kernels(model) in ([{"oblivious"}] if policy == "SymmetricTree" else ON_VECTORS)


@pytest.mark.parametrize("ctrs", CTRS, ids=" ".join)
def test_each_type_of_ctr(ctrs, tmp_path):
    rng = np.random.default_rng(0)
    trained = train(*shoppers(rng), iterations=15, simple_ctr=ctrs, combinations_ctr=ctrs)
    rows = awkward(trained, rng)
    for form in ("cbm", "json"):
        path = save_catboost(trained, form, tmp_path)
        assert read_forest(path).combinations
        assert_close(shortlist.load(path).score(rows), trained.predict(rows))


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_keys_of_categories_borders_and_one_hot_values(crossed, form, tmp_path):
    trained, _, rows = crossed
    path = save_catboost(trained, form, tmp_path)
    forest = read_forest(path)
    in_keys = {test in forest.tests.members for c in forest.combinations for test in c.tests}
    assert in_keys == {True, False} and any(len(c.inputs) > 1 for c in forest.combinations)
    assert_close(shortlist.load(path).score(rows), trained.predict(rows))


@pytest.mark.parametrize("form", ["pandas", "reordered", "arrow", "polars", "lists"])
def test_every_kind_of_table(crossed, form):
    trained, model, rows = crossed
    table = tables(rows.astype({"city": "category", "shop": "category"}))[form]
    assert_close(model.score(table), trained.predict(rows))


def test_a_bare_matrix_of_objects(crossed):
    trained, model, rows = crossed
    assert_close(model.score(rows.to_numpy(object)), trained.predict(rows))


@pytest.mark.parametrize("values", [[None, None], np.array([np.nan, 1])])
def test_a_null_is_not_reported_as_a_float(crossed, values):
    _, model, rows = crossed
    with pytest.raises(shortlist.ShortlistError, match=r"row 0, input 'shop'.*a null"):
        model.score(rows[:2].to_dict("list") | {"shop": values})


def test_integers_and_booleans_hash_as_their_decimal_text(crossed):
    trained, model, rows = crossed
    text = rows.astype({"member": int}).astype({"shop": str, "member": str})
    assert_close(model.score(text), trained.predict(rows))


@pytest.mark.parametrize("value", [1.5, None])
def test_floats_and_none_are_not_categories(crossed, value):
    _, model, rows = crossed
    with pytest.raises(shortlist.ShortlistError, match="shop"):
        model.score(rows[:2].to_dict("list") | {"shop": [1, value]})


def test_a_shrunk_model_ignores_the_ctrs_it_lost(crossed):
    trained, _, rows = crossed
    shrunk = trained.copy()
    shrunk.shrink(3)
    assert_close(shortlist.load(shrunk).score(rows), shrunk.predict(rows))


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("several", {"loss_function": "MultiRMSE"}),
        ("labels", {"loss_function": "MultiLogloss"}),
        ("real", {"simple_ctr": ["Borders:TargetBorderCount=1", "Borders:TargetBorderCount=4"]}),
    ],
)
def test_tables_that_differ_only_in_their_target(labels, options, tmp_path):
    rng = np.random.default_rng(2)
    frame, y = shoppers(rng)
    trained = train(frame, target(labels, y), iterations=40, **options)
    rows = awkward(trained, rng)
    model = shortlist.load(save_catboost(trained, "cbm", tmp_path))
    assert_close(model.score(rows, raw=True), trained.predict(rows))
    with pytest.raises(shortlist.ShortlistError, match=r"drops CTR tables.*\.cbm"):
        shortlist.load(save_catboost(trained, "json", tmp_path))


def test_a_sum_of_models_with_tables_of_their_own():
    rng = np.random.default_rng(3)
    parts = [train(*shoppers(rng)) for _ in range(2)]
    rows = awkward(parts[0], rng)
    for policy in ("IntersectingCountersAverage", "LeaveMostDiversifiedTable"):
        total = catboost.sum_models(parts, ctr_merge_policy=policy)
        assert_close(shortlist.load(total).score(rows), total.predict(rows))
