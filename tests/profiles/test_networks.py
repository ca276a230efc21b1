"""A network by id, against the whole graph in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import shortlist
from shortlist.errors import InputError

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
ranker (int64[n] item_id, float[n, 3] content, float[n, 4] taste, float[n, 1] hour,
        float[n, 1] match) => (float[n, 1] score) {
    embedded = Gather(embeddings, item_id)
    joined = Concat<axis = 1>(embedded, content, taste, hour, match)
    first = MatMul(joined, w1)
    hidden = Tanh(first)
    logit = MatMul(hidden, w2)
    score = %s(logit)
}
"""
RNG = np.random.default_rng(0)
CONTENT, TASTE = RNG.standard_normal((60, 3), np.float32), RNG.standard_normal((5, 4), np.float32)
WEIGHTS = {"embeddings": (60, 8), "w1": (17, 6), "w2": (6, 1)}
USERS = {"user_id": list("abcd"), "taste": TASTE[:4]}


def items(ids):
    return {"item_id": list(ids), "content": CONTENT[list(ids)].tolist()}


def network(last="Sigmoid"):
    model, rng = onnx.parser.parse_model(GRAPH % last), np.random.default_rng(1)
    for name, shape in WEIGHTS.items():
        weights = rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def request(ids):
    return {"candidates": {"match": np.array(ids) / 60}, "ids": ids, "context": {"hour": 0.5}}


def check(scores, source, ids, user, profiles=None):
    profiles, rows = profiles or ids, len(ids)
    feed = {
        "item_id": np.array(profiles),
        "content": CONTENT[profiles],
        "taste": TASTE[[user] * rows],
        "hour": np.full((rows, 1), 0.5, np.float32),
        "match": (np.array(ids)[:, None] / 60).astype(np.float32),
    }
    (expected,) = onnxruntime.InferenceSession(source.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(scores, expected[:, 0], atol=1e-5)


def compiled(source, folder, **options):
    options = {"users": USERS, "items": items(range(50)), "context": ["hour"], **options}
    return shortlist.load(shortlist.compile(source, folder, **options))


@pytest.fixture(scope="module", params=["Sigmoid", "Softmax<axis = 0>"])
def source(request):
    """The second compares the candidates of a request with each other."""
    return network(request.param)


@pytest.fixture(scope="module")
def model(source, tmp_path_factory):
    return compiled(source, tmp_path_factory.mktemp("network"))


def test_stored_profiles(model, source):
    check(model.score(**request([7, 49, 0, 7]), user="c"), source, [7, 49, 0, 7], 2)


def test_new_items_among_stored_ones(model, source):
    scores = model.score(**request([55, 7, 51]), user="c", items=items([51, 55]))
    check(scores, source, [55, 7, 51], 2)


def test_whole_profiles_in_the_request(model, source):
    columns = {"match": [55 / 60, 7 / 60], "content": CONTENT[[55, 7]]}
    scores = model.score(columns, ids=[55, 7], user="e", context={"hour": 0.5, "taste": TASTE[4]})
    check(scores, source, [55, 7], 4)


def test_an_unknown_item_takes_no_part(model, source):
    ranking = model.rank(**request([7, 55, 9]), user="c")
    assert (ranking.ids[-1], ranking.scored.tolist()) == (55, [True, True, False])
    check(ranking.scores[:2], source, ranking.ids[:2], 2)


def test_a_csv_table_a_default_and_an_update(tmp_path):
    source, path = network(), tmp_path / "items.csv"
    pd.DataFrame(items(range(50))).to_csv(path, index=False)
    compiled(
        source, tmp_path / "1", items=path, default_item={"item_id": 59, "content": CONTENT[59]}
    )
    model = shortlist.load(shortlist.update(tmp_path / "1", tmp_path / "2", items=items([55])))
    check(model.score(**request([7, 55, 56]), user="a"), source, [7, 55, 56], 0, [7, 55, 59])


@pytest.mark.parametrize("bad_id", [60, -1])
def test_an_id_past_the_embeddings_is_located(model, source, tmp_path, bad_id):
    table = {**items(range(3)), "item_id": [0, bad_id, 2]}
    with pytest.raises(InputError, match="row 2, column 'item_id'"):
        compiled(source, tmp_path, items=table)
    with pytest.raises(InputError, match="items: row 1, input 'item_id'"):
        model.score(**request([bad_id]), user="a", items=table)


def test_all_items_of_a_network(model):
    call = {"user": "c", "context": {"hour": 0.5, "match": 0.25}, "top_k": 5}
    found, expected = model.rank(all_items=True, **call), model.rank(ids=range(50), **call)
    assert found.ids == expected.ids
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)


POOLED = """
<ir_version: 8, opset_import: ["" : 17]>
pooled (float[n, length] tags, float[n, 1] price) => (float[n, 1] score) <int64[1] axes = {1}> {
    total = ReduceSum(tags, axes)
    root = Sqrt(price)
    score = Mul(total, root)
}
"""


def test_one_column_changes_beside_a_vector_and_nan_is_unscored(tmp_path):
    table = {"item_id": [1, 2, 3], "tags": [[1.0, 2.0]] * 3, "price": [1.0] * 3}
    shortlist.compile(onnx.parser.parse_model(POOLED), tmp_path, items=table)
    shortlist.update(tmp_path, tmp_path, items={"item_id": [2], "tags": [[3.0, 4.0]]})
    shortlist.update(tmp_path, tmp_path, items={"item_id": [1, 2, 3], "price": [-1.0, 4.0, 9.0]})
    model = shortlist.load(tmp_path)
    ranking = model.rank(ids=[1, 2, 3])
    assert (ranking.ids, ranking.scores[:2].tolist()) == ([2, 3, 1], [14, 9])
    assert (ranking.scored.tolist(), ranking.flags) == ([True, True, False], ("nan_score",))
    with pytest.raises(InputError, match="row 1: the model gave no score"):
        model.score(ids=[2, 1])
    with pytest.raises(InputError, match="only tree ensembles can be explained"):
        model.explain(ids=[2])
