"""Categories that a model's file cannot tell apart are refused, never guessed at."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import shortlist
from shortlist.inputs.request import Call, as_request
from shortlist.wire.requests import read_call, write_call


def shops(levels):
    rng = np.random.default_rng(0)
    shop = pd.Categorical.from_codes(rng.integers(-1, len(levels), 300), levels)
    return pd.DataFrame({"price": rng.normal(size=300), "shop": shop}), np.sin(shop.codes * 3.0)


def sliced(frame, y):
    data = xgboost.DMatrix(frame, y, enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, data, 6)[:4]
    return shortlist.load(booster), booster.predict(data)


def test_levels_do_not_pass_for_codes():
    frame, y = shops([10, 20, 30])
    model, expected = sliced(frame, y)
    for part in frame, frame.dropna():
        sent = read_call(write_call(Call("", as_request(part))), 1000).request
        for request in as_request(part), sent:
            with pytest.raises(shortlist.ShortlistError, match=r"shop.*cat\.codes"):
                model.evaluate(request)
    coded = frame.assign(shop=frame.shop.cat.codes.replace(-1, np.nan))
    np.testing.assert_allclose(model.score(coded), expected, atol=2e-5)


def test_levels_that_are_their_own_codes_are_scored():
    frame, y = shops([0, 1, 2])
    model, expected = sliced(frame, y)
    np.testing.assert_allclose(model.score(frame), expected, atol=2e-5)


def test_a_number_and_a_text_of_one_spelling_are_refused():
    frame, y = shops([1, "1", "x"])
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(frame, y), 3)
    with pytest.raises(shortlist.ShortlistError, match="both spelled '1'"):
        shortlist.load(booster)
