import shutil
import time

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import shortlist
from shortlist.errors import ExpiredError
from testkit.faces import CASCADE, FEATURES, declare, place, train
from testkit.servers import serve, wait_for

WEIGHTS = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32) / 64
LAYERS = 40


def save_network(path):
    """About 80 million operations for each row of six values."""
    nodes = [onnx.helper.make_node("MatMul", ["x", "first"], ["h0"])]
    for layer in range(LAYERS):
        nodes.append(onnx.helper.make_node("MatMul", [f"h{layer}", "w"], [f"m{layer}"]))
        nodes.append(onnx.helper.make_node("Sigmoid", [f"m{layer}"], [f"h{layer + 1}"]))
    nodes.append(onnx.helper.make_node("MatMul", [f"h{LAYERS}", "last"], ["score"]))
    weights = {"first": WEIGHTS[:6], "w": WEIGHTS, "last": WEIGHTS[:, :1]}
    graph = onnx.helper.make_graph(
        nodes,
        "deep",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 6])],
        [onnx.helper.make_tensor_value_info("score", onnx.TensorProto.FLOAT, ["n", 1])],
        [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    opset = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opset, ir_version=9), path)


@pytest.fixture(scope="module")
def popular():
    return train([[clicks] for clicks in range(4)] * 9, [0, 1, 2, 3] * 9, ["item_clicks"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, ranker, trained, popular):
    folder = tmp_path_factory.mktemp("pipelines")
    shutil.copy(ranker.path, place(folder, "ranker"))
    trained.light.save_model(place(folder, "light") / "model.cbm")
    popular.save_model(place(folder, "popular") / "model.cbm")
    save_network(place(folder, "deep") / "model.onnx")
    (folder / "features.toml").write_text(FEATURES)
    declare(folder, "cascade", CASCADE)
    declare(folder, "hurried", 'fallback = true\nstage = [{model = "ranker"}, {model = "deep"}]')
    declare(folder, "live", 'stage = [{model = "ranker"}, {model = "popular"}]')
    declare(folder, "broken", 'stage = [{model = "ranker", output = "click"}]')
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serve(folder, "--poll-seconds", 0.05) as server, shortlist.Client(server.address) as made:
        yield made


def test_a_pipeline_is_called_like_a_model_and_follows_new_versions(
    client, folder, ranker, trained
):
    ranking = client.rank("cascade", ranker.x, top_k=5, stages=True)
    light = trained.light.predict(ranker.x[:, [1, 0]])
    assert set(ranking.indices) == set(np.argsort(-light, stable=True)[:5])
    assert_allclose(ranking.scores, ranker.scores[ranking.indices], atol=1e-6)
    assert_allclose(ranking.stages["light"], light, atol=1e-6)
    assert ranking.versions == {"cascade": "1", "light": "1", "ranker": "1"}
    assert np.isnan(client.score("cascade", ranker.x)).sum() == 395

    opposite = train(ranker.x[:, [1, 0]], -ranker.scores, ["Clicks", "bm25"])
    opposite.save_model(place(folder, "light", 2) / "model.cbm")
    wait_for(lambda: client.rank("cascade", ranker.x).versions["light"] == "2")
    stages = client.rank("cascade", ranker.x, stages=True).stages
    assert_allclose(stages["light"], opposite.predict(ranker.x[:, [1, 0]]), atol=1e-6)


def test_a_deadline_too_near_for_the_network_gets_the_trees_order(client, ranker):
    assert client.rank("hurried", ranker.x[:3]).flags == ()
    x = np.tile(ranker.x, (200, 1))
    ranking = client.rank("hurried", x, top_k=1, timeout=5)
    assert ranking.flags == ("fallback:ranker",)
    assert ranking.indices.tolist() == [np.argmax(ranker.scores)]
    with pytest.raises(ExpiredError):
        client.score("hurried", x, timeout=5)


def test_live_features_fill_a_later_stage(client, ranker, popular):
    click = {"time": time.time() - 1, "user": 1, "item": 9, "action": "click"}
    client.record([{"id": f"e{number}", **click} for number in range(2)])
    expected = popular.predict([[0], [2]])
    for candidates in ranker.x[:2], dict(zip(ranker.names, ranker.x[:2].T, strict=True)):
        assert_allclose(client.score("live", candidates, ids=[7, 9]), expected, atol=1e-6)


def test_a_pipeline_that_does_not_fit_its_models_says_why(client):
    (broken,) = [entry for entry in client.status().versions if entry.model == "broken"]
    assert broken.state == "failed" and "found click" in broken.reason
