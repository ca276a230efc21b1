"""Counts of missing, outlying and unseen values, and drift from a sample."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Model
from shortlist.compiler.drift import with_reference
from shortlist.compiler.driver import build
from shortlist.inputs.binding import bind
from shortlist.inputs.request import as_request
from shortlist.inputs.tables import as_frame
from shortlist.runtime.engine import Batch
from shortlist.runtime.health import InputHealth
from tests.support.trainers import train_catboost, train_lightgbm


def listings(seed, rows=2000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": rng.normal(size=rows),
            "listed": (rng.random(rows) < 0.95).astype(int),
            "city": pd.Categorical(rng.choice(list("abcdefghijkl"), rows)),
            "device": pd.Categorical(rng.choice(["web", "app"], rows)),
        }
    )
    return frame, frame.price + 3 * frame.listed + frame.city.cat.codes % 3 + (
        frame.device == "web"
    )


@pytest.fixture(scope="module", params=["CatBoost", "LightGBM"])
def bundle(request):
    if request.param == "LightGBM":
        return build(train_lightgbm(*listings(0), rounds=20))
    return build(train_catboost(*listings(0), ["city", "device"], iterations=30))


def counted(bundle, candidates, most_rows=10_000, **arguments):
    request, health = as_request(candidates, **arguments), InputHealth(bundle, Model(bundle).engine)
    binding = bind(bundle.schema, request.layout)
    counts = health.count(
        Batch(request.rows, binding, request.candidates, request.context), most_rows
    )
    return counts, health.drift(counts.bins)


def test_ordinary_rows_raise_no_alarm(bundle):
    for own in bundle, with_reference(bundle, as_frame(listings(0)[0])):
        counts, drift = counted(own, listings(1)[0])
        assert counts.values.tolist() == [2000] * 4
        assert not counts.missing.any() and not counts.unseen.any() and counts.outside.sum() < 5
        assert np.isnan(drift).all() if own is bundle else (drift < 0.03).all()


def test_missing_outlying_and_unseen_values_are_counted(bundle):
    rows = listings(1, 10)[0].astype({"city": str}).drop(columns="device")
    rows.loc[:2, "price"], rows.loc[3:4, "price"], rows.loc[:3, "city"] = np.nan, 1e6, "Atlantis"
    counts, _ = counted(bundle, rows, context={"device": "web"})
    assert counts.values.tolist() == [10, 10, 10, 1]
    assert counts.missing.tolist() == [3, 0, 0, 0]
    assert counts.outside.tolist() == [2, 0, 0, 0]
    assert (counts + counts).unseen.tolist() == [0, 0, 8, 0]


def test_each_input_drifts_by_itself(bundle):
    referenced, rows = with_reference(bundle, as_frame(listings(0)[0])), listings(1)[0]
    for at, change in enumerate([rows.price + 1, np.arange(2000) % 2, "a", "tv"]):
        counts, drift = counted(referenced, rows.assign(**{rows.columns[at]: change}), 500)
        assert (drift > 0.25).tolist() == [index == at for index in range(4)]
    assert counts.unseen.tolist() == [0, 0, 0, 500]


def test_a_sample_may_lack_inputs_but_not_hold_wrong_ones(bundle):
    rows = listings(1)[0]
    _, drift = counted(with_reference(bundle, as_frame(rows[["price"]].assign(label=1))), rows)
    assert drift[0] == 0 and np.isnan(drift[1:]).all()
    for wrong in rows.assign(price="free"), rows.add_prefix("other_"):
        with pytest.raises(shortlist.ShortlistError, match=r"sample: .*price"):
            with_reference(bundle, as_frame(wrong))
