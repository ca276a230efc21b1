"""LightGBM's categories by pandas name, and which column each list of names belongs to."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.compiler.trees.readers import read_forest
from tests.support.trainers import save_lightgbm, train_lightgbm
from tests.support.trees import CITIES, ROWS, assert_close, tables

SIZES = ["small", "medium", "large"]


def listings(seed, unseen=False):
    rng = np.random.default_rng(seed)
    cities = CITIES[::-1] + ["Atlantis"] * unseen
    frame = pd.DataFrame(
        {
            "unit price": rng.normal(size=ROWS),
            "city": pd.Categorical(rng.choice([*cities, None], ROWS), rng.permutation(cities)),
            "country": pd.Categorical(["NO"] * ROWS),
            "seller": rng.integers(0, 30, ROWS),
            "shop": pd.Categorical(rng.choice([30, 2, 0, -5] + [1] * unseen, ROWS)),
            "size": pd.Categorical(rng.choice(SIZES, ROWS), SIZES, ordered=True),
            "weight": pd.Categorical(rng.choice([0.5, 2.0, 2.5], ROWS)),
        }
    )
    effects = [np.sin(3.0 * frame[name].cat.codes) for name in ("city", "shop", "size", "weight")]
    return frame, frame["unit price"] + np.sin(frame.seller) + sum(effects)


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(*listings(0), rounds=20)


@pytest.mark.parametrize("form", ["txt", "json"])
def test_names_map_to_the_codes_of_training(booster, form, tmp_path):
    rows, _ = listings(1, unseen=True)
    model = shortlist.load(save_lightgbm(booster, form, tmp_path))
    for table in tables(rows).values():
        assert_close(model.score(table), booster.predict(rows))


def test_a_bare_matrix_holds_codes(booster):
    frame, _ = listings(0)
    codes = frame.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(float)
    assert_close(shortlist.load(booster).score(codes), booster.predict(codes))


def test_beside_text_a_number_does_not_pass_for_a_code(booster):
    frame, model = listings(0)[0], shortlist.load(booster)
    with pytest.raises(shortlist.ShortlistError, match=r"'shop'.*write it as text"):
        model.score(frame.to_numpy(object))
    frame["weight"] = pd.Categorical([None] * ROWS, frame.weight.cat.categories)
    assert_close(model.score(frame.astype({"shop": str}).to_numpy(object)), booster.predict(frame))


@pytest.mark.parametrize("form", ["txt", "json"])
def test_an_integer_column_declared_categorical_has_no_names(form, tmp_path):
    frame, y = listings(0)
    booster = train_lightgbm(frame, y, 20, ["city", "seller", "shop", "weight"])
    rows, _ = listings(1, unseen=True)
    model = shortlist.load(save_lightgbm(booster, form, tmp_path))
    assert_close(model.score(rows), booster.predict(rows))


@pytest.mark.parametrize(
    ("levels", "delivered"),
    [(["2", "1", "10"], int), ([True, False], bool), ([2**60 + 1, 2**60], int)],
)
@pytest.mark.parametrize("label", ["kind", 0])
def test_names_that_arrive_as_numbers(levels, delivered, label):
    codes = np.arange(ROWS) % len(levels)
    frame = pd.DataFrame({label: pd.Categorical.from_codes(codes, levels)})
    booster = train_lightgbm(frame, codes * 1.0)
    model = shortlist.load(booster)
    for rows in (frame, {str(label): frame[label].astype(delivered).to_numpy()}):
        assert_close(model.score(rows), booster.predict(frame))


def twins(levels):
    """Either column could have been the ordered category."""
    rng = np.random.default_rng(0)
    codes, count = rng.integers(0, 3, (2, ROWS))
    frame = pd.DataFrame({"count": count, "size": pd.Categorical.from_codes(codes, levels, True)})
    return frame, codes, train_lightgbm(frame, codes * 2.0 + count)


def test_text_names_of_an_unknown_column_are_not_guessed():
    frame, codes, booster = twins(SIZES)
    model = shortlist.load(booster)
    assert "as codes" in read_forest(booster).notes["categories"]
    assert_close(model.score(frame.assign(size=codes)), booster.predict(frame))
    with pytest.raises(shortlist.ShortlistError, match="size"):
        model.score(frame)


def test_numeric_names_of_an_unknown_column_are_refused():
    with pytest.raises(shortlist.ShortlistError, match=r"'count', 'size'.*cat\.codes"):
        shortlist.load(twins([10, 20, 30])[2])


def test_column_names_with_a_space_at_either_end():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=[" age", "income "])
    booster = train_lightgbm(frame, frame.sum(axis=1))
    assert_close(shortlist.load(booster).score(frame), booster.predict(frame))
