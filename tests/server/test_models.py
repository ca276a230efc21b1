"""Each kind of model over gRPC, from one repository, against the library that trained it."""

import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import InputError
from testkit.servers import serve, wait_for

QUICK = {"iterations": 30, "verbose": False, "thread_count": 1, "allow_writing_files": False}
NETWORK = """
<ir_version: 9, opset_import: ["" : 17]>
feed (float[n, 2] taste, float[n, 2] topic, float[n, 1] age) => (float[n, 1] score)
<float[5, 1] w = {0.5, -1.0, 2.0, 0.25, -0.75}> {
    joined = Concat<axis = 1>(taste, topic, age)
    sum = MatMul(joined, w)
    score = Sigmoid(sum)
}
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`add(name, save)` has `save` write version 1 of a model, and waits until it is served."""
    root = tmp_path_factory.mktemp("models")
    with serve(root, "--poll-seconds", 0.05) as server, shortlist.Client(server.address) as client:

        def add(name, save):
            (hidden := root / name / ".1").mkdir(parents=True)
            save(hidden)
            hidden.rename(root / name / "1")
            (status,) = wait_for(
                lambda: [
                    v for v in client.status().versions if v.model == name and v.state != "loading"
                ]
            )
            assert status.state == "serving", status.reason

        yield SimpleNamespace(server=server, client=client, add=add)


def test_a_ranker_trained_on_real_queries(data, served):
    import catboost

    folder = data / "catboost_querywise"
    train, test = (pd.read_csv(folder / part, sep="\t", header=None) for part in ("train", "test"))
    model = catboost.CatBoostRanker(loss_function="YetiRank", **QUICK)
    model.fit(train.iloc[:, 5:].to_numpy(), train[2], group_id=train[1].astype(str))
    x = test.iloc[:, 5:].to_numpy("f")
    expected = model.predict(x)
    served.add("search", lambda folder: model.save_model(folder / "model.cbm"))
    assert_allclose(served.client.score("search", x), expected, atol=1e-6)

    if shutil.which("grpcurl"):
        request = json.dumps({"model": "search", "rows": x[:20].tolist()})
        method = "shortlist.v1.Ranker/Score"
        command = ["grpcurl", "-plaintext", "-d", request, served.server.address, method]
        reply = json.loads(subprocess.check_output(command))
        assert_allclose(reply["scores"], expected[:20], atol=1e-6)


def test_categories_and_several_outputs(served):
    import catboost

    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "shop": rng.choice(["a", "b", "é", "", "long name"], 300),
            "price": rng.normal(size=300),
            "brand": rng.integers(2**40, 2**40 + 9, 300),
        }
    )
    labels = (table.shop == "é") + (table.price > 0).astype(int) * (table.brand % 2)
    model = catboost.CatBoostClassifier(cat_features=["shop", "brand"], depth=3, **QUICK)
    model.fit(table, labels)
    served.add("shops", lambda folder: shortlist.compile(model, folder))
    table.loc[0, "shop"] = "never seen"
    expected = model.predict_proba(table)
    assert_allclose(served.client.score("shops", table), expected, atol=1e-6)

    last = served.client.describe("shops").schema.outputs[-1]
    best = served.client.rank("shops", table, output=last, top_k=1)
    assert_allclose(best.scores[0, -1], expected[:, -1].max(), atol=1e-6)
    with pytest.raises(InputError, match="output to rank by"):
        served.client.rank("shops", table)


def test_a_network_by_ids(served, tmp_path):
    rng = np.random.default_rng(0)
    taste, topic, age = (rng.normal(size=shape).astype("f") for shape in [(1, 2), (3, 2), (3, 1)])
    onnx.save(onnx.parser.parse_model(NETWORK), path := tmp_path / "feed.onnx")
    whole = {"taste": taste.repeat(3, 0), "topic": topic, "age": age}
    expected = onnxruntime.InferenceSession(path).run(None, whole)[0].ravel()
    users = {"user_id": [42], "taste": taste}
    items = {"item_id": ["a", "b"], "topic": topic[:2]}
    served.add("feed", lambda folder: shortlist.compile(path, folder, users=users, items=items))
    client, columns, ids = served.client, {"age": age}, ["a", "b", "new"]

    description = client.describe("feed")
    assert (sorted(description.item_ids), description.user_ids) == (["a", "b"], (42,))
    fresh = {"item_id": ["new"], "topic": topic[2:]}
    found = client.score("feed", columns, ids=ids, user=42, items=fresh)
    assert_allclose(found, expected, atol=1e-5)
    ranking = client.rank("feed", columns, ids=ids, user=42)
    assert (ranking.ids[-1], ranking.scored.tolist()) == ("new", [True, True, False])
    with pytest.raises(InputError, match="'new'"):
        client.score("feed", columns, ids=ids, user=42)
    for name in "fresh_profiles", "unknown_ids":
        assert served.server.metric(f"shortlist_{name}_total", model="feed") == 1


def test_live_features_and_the_request_log_are_wired_in(ranker, publish, tmp_path):
    root, log = tmp_path / "repo", tmp_path / "log"
    publish(root / "ranker" / "1", 1)
    counter = '[counter.clicks]\naction = "click"\nby = ["item"]\nwindow = "1h"\n'
    (root / "features.toml").write_text(counter)
    table = pd.DataFrame(ranker.x[:2], columns=ranker.names).assign(clicks=[1, 0])
    with serve(root, "--request-log", log) as server, shortlist.Client(server.address) as client:
        assert "clicks" not in [spec.name for spec in client.describe("ranker").schema.inputs]
        client.record([{"id": "e", "time": time.time(), "user": 1, "item": 7, "action": "click"}])
        found = client.score("ranker", table.drop(columns="clicks"), ids=[7, 9], user=1)
    assert_allclose(found, ranker.model.predict(table) + 1, atol=1e-5)
    assert list(log.rglob("*.parquet"))
