"""What a server says about the values that its models are sent."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.inputs.request import as_request
from shortlist.runtime.bundle import read_bundle
from shortlist.server.telemetry import input_health
from testkit.servers import serve, wait_for


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    import lightgbm

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2000, 4)), columns=["price", "stars", "age", "sales"])
    rows["brand"] = pd.Categorical(rng.choice(["a", "b", "c"], len(rows)))
    label = rows.iloc[:, :4].sum(axis=1) + rows["brand"].cat.codes
    options = {"verbose": -1, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(rows, label), 20)
    root = tmp_path_factory.mktemp("health")
    shortlist.compile(booster, root / "shop/1", sample=rows)
    (root / "page/1").mkdir(parents=True)
    (root / "page/1/pipeline.toml").write_text('[[stage]]\nmodel = "shop"\n')
    return root, rows


def test_each_fault_shows_on_its_input_even_through_a_pipeline(shop):
    root, rows = shop
    rng = np.random.default_rng(1)
    broken = rows.assign(price=np.nan, stars=rows["stars"] + 100, age=rows["age"].abs(), brand="z")
    with serve(root) as server, shortlist.Client(server.address) as client:

        def gauges(name):
            metric = f"shortlist_input_{name}"
            return {c: server.metric(metric, model="shop", version="1", input=c) for c in rows}

        def sampled():
            client.rank("page", broken.iloc[rng.choice(len(rows), 64)])
            return server.metric("shortlist_input_drift", input="age")

        assert not any(gauges("outside_share").values()), "the warm-up was counted"
        for _ in range(30):
            wait_for(sampled)
        none = dict.fromkeys(rows, 0)
        assert gauges("missing_share") == none | {"price": 1}
        assert gauges("outside_share") == pytest.approx(none | {"stars": 1}, abs=0.02)
        assert gauges("unseen_share") == none | {"brand": 1}
        drift = gauges("drift")
        assert min(drift["age"], drift["stars"], drift["brand"]) > 1 > 0.25 > drift["sales"]


def test_old_samples_fade_and_only_the_worst_inputs_are_shown(shop, monkeypatch):
    root, rows = shop
    clock = [1e9]
    monkeypatch.setattr(input_health, "monotonic", lambda: clock[0])
    monkeypatch.setattr(input_health, "_rested_at", [0.0])
    monkeypatch.setattr(input_health, "MAX_INPUTS", 1)
    model = input_health.WatchedModel(read_bundle(root / "shop/1"))
    model.watch("shop", "1", "")
    for table in rows.assign(sales=np.nan), rows:
        model.evaluate(as_request(table))
        clock[0] += input_health.HALF_LIFE_SECONDS
    missing = next(input_health.input_gauges()).samples
    model.unwatch()
    assert [(s.labels["input"], s.value) for s in missing] == [("sales", pytest.approx(1 / 3))]
