"""What cannot be hoisted stays online, and what cannot be scored is refused."""

import numpy as np
import onnx
import pytest
from onnx import helper

import shortlist
from shortlist.errors import InputError, ModelError
from shortlist.runtime.kernels.isa import available
from tests.support.networks import ById, Graph, assert_close, floats, table, whole

USERS, ITEMS = {"u": floats(10, 40)}, {"i": floats(10, 120)}


def branch(g, x):
    def graph(op):
        result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [result])

    test = g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
    return g.If(test, then_branch=graph("Tanh"), else_branch=graph("Relu"))


MIXERS = {
    "softmax": lambda g, x: g.Softmax(x, axis=0),
    "centring": lambda g, x: g.Sub(x, g.ReduceMean(x, axes=[0])),
    "running sum": lambda g, x: g.CumSum(x, np.int64(0)),
    "reversal": lambda g, x: g.Slice(x, [-1], [-(2**62)], [0], [-1]),
    "listwise": lambda g, x: g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x))), x),
    "scramble": lambda g, x: g.Reshape(g.Transpose(x), [-1, 8]),
    "batch size": lambda g, x: g.Div(x, g.Cast(g.Shape(x, end=1), to=1)),
    "first row": lambda g, x: g.Add(x, g.Gather(x, np.int64(0))),
    "layer norm": lambda g, x: g.LayerNormalization(x, np.ones(1, np.float32), axis=0),
    "subgraph": branch,
}


@pytest.mark.parametrize("mixer", MIXERS)
def test_what_mixes_rows_stays_online(tmp_path, mixer):
    g = Graph()
    item = MIXERS[mixer](g, g.layer(g.input("i", 120), 120, 8))
    model = g.model(y=g.head(g.Concat(item, g.input("u", 40), axis=1), 48))
    net = ById(model, tmp_path, USERS, ITEMS)
    for ids in ([4], [1, 2, 3], np.arange(300) % 10):
        net.check(ids=ids)
    assert net.bytes_per("item") == 8 * 4
    assert net.model.engine.mixes_rows
    assert "run as exported" in net.facts["Stays online"]


def test_an_unknown_operator_stays_online(tmp_path):
    g = Graph()
    item = g.Shrink(g.layer(g.input("i", 120), 120, 8))
    net = ById(
        g.model(y=g.head(g.Concat(item, g.input("u", 40), axis=1), 48)), tmp_path, USERS, ITEMS
    )
    net.check()
    assert "Shrink" in net.facts["Stays online"]
    assert net.remaining == 48 * 48 + 48
    assert not net.model.engine.mixes_rows


def test_a_recurrent_user_tower_is_cached(tmp_path):
    g = Graph()
    steps = g.Transpose(g.Reshape(g.input("u", 40), [-1, 5, 8]), perm=[1, 0, 2])
    states = g.GRU(steps, g.weights(1, 18, 8) / 3, g.weights(1, 18, 6) / 3, hidden_size=6)
    last = g.Squeeze(g.Gather(states, np.int64(-1)), [0])
    model = g.model(y=g.ReduceSum(g.Mul(last, g.layer(g.input("i", 120), 120, 6)), [1]))
    net = ById(model, tmp_path, USERS, ITEMS)
    net.check()
    assert (net.bytes_per("user"), net.remaining) == (24, 6)


@pytest.mark.parametrize("batch", [1, "declared"])
def test_a_batch_of_one_is_made_dynamic(batch):
    g = Graph(batch)
    model = g.model(y=g.head(g.Reshape(g.input("x", 2, 3), [1, 6]), 6))
    x = floats(7, 2, 3)
    expected = np.concatenate([whole(model, {"x": row[None]}) for row in x])
    assert_close(shortlist.load(model).score({"x": x}), expected)


def test_a_fixed_batch_that_is_unsafe_to_raise_is_refused():
    g = Graph(1)
    with pytest.raises(ModelError, match=r"fixed at 1.*Softmax.*dynamic first axis"):
        shortlist.load(g.model(y=g.Softmax(g.input("x", 3), axis=0)))
    g = Graph(32)
    with pytest.raises(ModelError, match="dynamic first axis"):
        shortlist.load(g.model(y=g.head(g.input("x", 3), 3)))


def test_someone_elses_batch_of_one(data):
    path = data / "models/onnx_ncf/ncf.onnx"
    model, items = shortlist.load(path), np.arange(0, 3706, 500)
    feeds = [{"user_input_0": np.array([[9]]), "item_input_0": np.array([[i]])} for i in items]
    found = model.score({"item_input_0": items}, context={"user_input_0": 9})
    assert_close(found, np.concatenate([whole(path, feed) for feed in feeds]))


def test_an_input_that_the_source_takes_once_is_context():
    g = Graph()
    query = g.layer(g.input("query", 5, batch=1), 5, 3)
    model = g.model(y=g.MatMul(g.input("x", 3), g.Transpose(query)))
    x, query = floats(6, 3), floats(1, 5)
    found = shortlist.load(model).score({"x": x}, context={"query": query[0]})
    assert_close(found, whole(model, {"x": x, "query": query}))


def test_a_source_that_squeezes_one_row_away_still_scores_it():
    g = Graph()
    model = g.model(y=g.head(g.Squeeze(g.Unsqueeze(g.input("x", 3), [2])), 3))
    x = floats(2, 3)
    assert_close(shortlist.load(model).score(x[:1]), whole(model, {"x": x})[:1])


def test_an_old_opset(tmp_path):
    g = Graph(opset=9)
    x = g.Concat(
        g.Unsqueeze(g.input("u", 40), axes=[1]), g.Unsqueeze(g.input("i", 120), axes=[1]), axis=2
    )
    net = ById(g.model(y=g.head(g.Squeeze(x, axes=[1]), 160)), tmp_path, USERS, ITEMS)
    net.check()
    assert net.bytes_per("item") == 48 * 4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.ReduceSum(x), "one row"),
        (lambda g, x: g.Add(x, g.RandomUniformLike(x)), "random"),
        (lambda g, x: g.NoSuchOperator(x), "cannot load"),
    ],
)
def test_what_cannot_be_scored_is_refused(build, message):
    g = Graph()
    with pytest.raises(ModelError, match=message):
        shortlist.load(g.model(y=build(g, g.input("x", 3))))


@pytest.mark.parametrize("keep", [0, 0.1, 0.5, 0.99])
def test_a_truncated_file_is_refused(tmp_path, keep):
    g = Graph()
    data = g.model(y=g.head(g.input("x", 3), 3)).SerializeToString()
    (tmp_path / "cut.onnx").write_bytes(data[: int(len(data) * keep)])
    with pytest.raises(ModelError):
        shortlist.load(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"a": (0, 3), "b": (2, 5)}, "overlap at column 2"),
        ({"a": (0, 7)}, "7 or more"),
        ({"a": (3, 3)}, "start < stop"),
        ({"x": (0, 2)}, "rename"),
    ],
)
def test_bad_ranges_are_refused(tmp_path, ranges, message):
    g = Graph()
    with pytest.raises(InputError, match=message):
        shortlist.compile(g.model(y=g.head(g.input("x", 6), 6)), tmp_path / "b", ranges=ranges)


def deep(g):
    x = g.Concat(g.input("u", 40), g.input("i", 120), g.input("c", 4), axis=1)
    return g.model(y=g.Sigmoid(g.head(g.Relu(g.layer(x, 164, 128)), 128, 64)))


def test_int8_keeps_the_ranking_and_ignores_other_rows(tmp_path):
    live = {"c": floats(200, 4)}
    net = ById(deep(Graph()), tmp_path, USERS, ITEMS, int8=True, sample=table(live))
    ids = list(np.arange(200) % 10)
    found = net.model.score(live, ids=ids, user=2)
    error = np.abs(found - whole(net.source, net.joined(2, ids, live))).max()
    assert 1e-5 < error < 0.02
    assert "keep their order" in net.facts["int8"]
    assert_close(net.model.score({"c": live["c"][:9]}, ids=ids[:9], user=2), found[:9])


def test_int8_is_refused_without_a_sample_or_agreement(tmp_path):
    with pytest.raises(InputError, match="at least 100 real rows"):
        ById(deep(Graph()), tmp_path, USERS, ITEMS, int8=True)
    outlier = floats(200, 4)
    outlier[0] = 1e4
    with pytest.raises(ModelError, match="int8 keeps the order of"):
        ById(deep(Graph()), tmp_path, USERS, ITEMS, int8=True, sample=table({"c": outlier}))


@pytest.mark.parametrize("counted", ["position", "size"])
def test_a_threshold_beyond_the_traced_batches_is_not_taken_for_a_constant(tmp_path, counted):
    g = Graph()
    y = g.head(g.Concat(g.input("i", 120), g.input("u", 40), axis=1), 160)
    count = g.Gather(g.Shape(y), np.int64(0))
    if counted == "position":
        count = g.Unsqueeze(g.Range(np.int64(0), count, np.int64(1)), [1])
    model = g.model(y=g.Sub(y, g.Cast(g.Greater(count, np.int64(100)), to=1)))
    ById(model, tmp_path, USERS, ITEMS).check(ids=np.arange(300) % 10)


def test_int8_invents_no_score_for_a_null(tmp_path):
    live = {"c": floats(200, 4)}
    net = ById(deep(Graph()), tmp_path, USERS, ITEMS, int8=True, sample=table(live))
    live["c"][1, 2] = np.nan
    ranking = net.model.rank({"c": live["c"][:3]}, ids=range(3), user=2)
    assert ranking.scored.tolist() == [True, True, False]
    assert ranking.ids[-1] == 1


@pytest.mark.parametrize("isa", available())
def test_int8_scores_rows_outside_the_samples_range_in_floats(tmp_path, monkeypatch, isa):
    monkeypatch.setenv("SHORTLIST_ISA", isa)
    live, ids = {"c": floats(200, 4)}, list(np.arange(200) % 10)
    net = ById(deep(Graph()), tmp_path, USERS, ITEMS, int8=True, sample=table(live))
    far = np.arange(200) % 3 == 0
    live["c"][far] = np.sign(live["c"][far]) * 30
    expected = whole(net.source, net.joined(2, ids, live))
    several_users = net.joined(2, ids, live) | {"u": USERS["u"][[2] * 199 + [3]]}
    for found in (net.model.score(live, ids=ids, user=2), net.model.score(several_users)):
        assert_close(found[far], expected[far])
        assert 1e-5 < np.abs(found - expected)[:199].max() < 0.02
