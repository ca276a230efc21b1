"""Each rewrite gives the source's scores, and leaves no more work or bytes than it should."""

import tracemalloc

import numpy as np
import pytest

import shortlist
from shortlist.errors import InputError, TooLargeError
from shortlist.runtime.kernels.isa import available
from tests.support.networks import ById, Graph, assert_close, floats, whole

USERS, ITEMS, LIVE = {"u": floats(10, 40)}, {"i": floats(10, 120)}, {"c": floats(40, 4)}


def joined(g):
    return g.Concat(g.input("u", 40), g.input("i", 120), g.input("c", 4), axis=1)


def test_first_layer_splits_through_batch_norm(tmp_path):
    g = Graph()
    statistics = [g.weights(48), g.weights(48), g.weights(48), np.full(48, 2, np.float32)]
    hidden = g.Relu(g.BatchNormalization(g.layer(joined(g), 164, 48), *statistics))
    net = ById(g.model(y=g.layer(hidden, 48, 1)), tmp_path, USERS, ITEMS)
    net.check(LIVE)
    assert net.bytes_per("item") == net.bytes_per("user") == 48 * 4
    assert net.remaining <= 4 * 48 + 4 * 48 + 1
    assert not net.model.engine.is_linear


def test_two_towers_leave_a_dot_product(tmp_path):
    g = Graph()
    user, item = g.layer(g.input("u", 40), 40, 16), g.layer(g.input("i", 120), 120, 16)
    towers = [g.LpNormalization(g.Tanh(tower)) for tower in (user, item)]
    net = ById(g.model(y=g.ReduceSum(g.Mul(*towers), [1])), tmp_path, USERS, ITEMS)
    net.check()
    assert (net.bytes_per("item"), net.remaining) == (64, 16)
    assert net.model.engine.is_linear


def test_fm_sums_split_through_one_shared_table(tmp_path):
    g = Graph()
    ids = g.Concat(g.input("u", 9, dtype=np.int64), g.input("i", 11, dtype=np.int64), axis=1)
    fields = g.Gather(g.weights(50, 8), ids)
    square_of_sum = g.Pow(g.ReduceSum(fields, [1], keepdims=0), 2.0)
    sum_of_squares = g.ReduceSum(g.Mul(fields, fields), [1], keepdims=0)
    model = g.model(y=g.Mul(g.ReduceSum(g.Sub(square_of_sum, sum_of_squares), [1]), 0.5))
    rows = g.rng.integers(50, size=(10, 20))
    net = ById(model, tmp_path, {"u": rows[:, :9]}, {"i": rows[:, 9:]})
    net.check()
    assert net.bytes_per("item") == (8 + 1) * 4


@pytest.mark.parametrize("einsum", [False, True])
def test_cross_layers_become_scalars(tmp_path, einsum):
    g = Graph()
    x = first = joined(g)
    for _ in range(3):
        weights = g.weights(164, 1) / 4
        dot = g.Einsum(x, weights, equation="bi,ij->bj") if einsum else g.MatMul(x, weights)
        x = g.Add(g.Add(g.Mul(first, dot), g.weights(164)), x)
    net = ById(g.model(y=g.layer(x, 164, 1)), tmp_path, USERS, ITEMS)
    net.check(LIVE)
    assert net.bytes_per("item") == 4 * 4
    assert net.remaining < 60


def attention(g, activation):
    keys = g.Gather(g.weights(30, 8) * 4, g.input("history", 12, dtype=np.int64))
    query = g.Expand(g.Unsqueeze(g.layer(g.input("i", 120), 120, 8), [1]), [1, 12, 1])
    pairs = g.Concat(query, keys, g.Sub(query, keys), g.Mul(query, keys), axis=2)
    x = g.layer(g.Reshape(pairs, [-1, 32]), 32, 20)
    if activation == "dice":
        centred = g.Sub(x, g.ReduceMean(x, axes=[1]))
        spread = g.Sqrt(g.ReduceSum(g.Add(g.Pow(centred, 2.0), 1e-3), [1]))
        gate = g.Sigmoid(g.Mul(g.Div(centred, spread), 300.0))
        x = g.Add(g.Mul(gate, x), g.Mul(g.Mul(g.Sub(1.0, gate), 0.3), x))
    else:
        x = g.PRelu(x, g.weights(20)) if activation == "PRelu" else getattr(g, activation)(x)
    weights = g.Softmax(g.Reshape(g.layer(x, 20, 1), [-1, 12]))
    pooled = g.ReduceSum(g.Mul(g.Unsqueeze(weights, [2]), keys), [1], keepdims=0)
    return g.model(y=g.head(g.Concat(pooled, g.input("u", 40), axis=1), 48))


HISTORIES = np.random.default_rng(0).integers(30, size=(10, 12))


@pytest.mark.parametrize("activation", ["Relu", "PRelu", "Sigmoid", "dice", "Tanh"])
def test_attention_caches_nothing_expanded(tmp_path, activation):
    net = ById(attention(Graph(), activation), tmp_path, USERS | {"history": HISTORIES}, ITEMS)
    for count in (1, 15, 16, 17, 40):
        net.check(ids=np.arange(count) % 10)
    assert "Kernel" in net.facts
    assert net.bytes_per("item") <= 8 * 4
    assert net.bytes_per("user") < 2000
    assert net.remaining < 12 * 32 * 20


@pytest.mark.parametrize("isa", available())
def test_attention_on_a_history_in_the_context(tmp_path, monkeypatch, isa):
    monkeypatch.setenv("SHORTLIST_ISA", isa)
    net = ById(attention(Graph(), "dice"), tmp_path, USERS, ITEMS, context=["history"])
    net.check(context={"history": HISTORIES[2]})
    assert "Kernel" in net.facts
    everyone = USERS | ITEMS | {"history": HISTORIES}
    assert_close(net.model.score(everyone), whole(net.source, everyone))


def test_a_wide_layer_on_a_few_numbers_is_not_cached(tmp_path):
    g = Graph()
    x = g.Concat(g.input("u", 40), g.input("i", 2), axis=1)
    net = ById(g.model(y=g.head(x, 42, 256)), tmp_path, USERS, {"i": floats(10, 2)})
    net.check()
    assert net.bytes_per("item") == 8


def test_the_tiny_addend_of_an_empty_history_stays(tmp_path):
    g = Graph()
    history = g.input("history", 12, dtype=np.int64)
    mask = g.Cast(g.Greater(history, np.int64(0)), to=1)
    total = g.MatMul(g.Unsqueeze(mask, [1]), g.Gather(g.weights(30, 8), history))
    mean = g.Div(g.Squeeze(total, [1]), g.Add(g.ReduceSum(mask, [1]), 1e-16))
    model = g.model(y=g.head(g.Concat(mean, g.input("i", 120), axis=1), 128))
    net = ById(model, tmp_path, {"history": HISTORIES * (np.arange(10) != 1)[:, None]}, ITEMS)
    net.check(user=1)
    assert np.isfinite(net.model.score(ids=[0, 1], user=1)).all()


@pytest.mark.parametrize("fixed", [False, True])
def test_a_difference_of_large_inputs_is_not_multiplied_out(tmp_path, fixed):
    g = Graph()
    times = {
        name: 1.6e9 + 128 * floats(10, 40, at + 1)[..., 0].round() for at, name in enumerate("nt")
    }
    now, uploaded = g.input("n", 40), g.input("t", 40)
    age = g.Div(g.Sub(now, 1.6e9 if fixed else uploaded), 128.0)
    x = g.Concat(age, g.input("u", 40), g.input("i", 120), axis=1)
    model = g.model(y=g.Sigmoid(g.head(x, 200)))
    net = ById(model, tmp_path, USERS, ITEMS | {"t": times["t"]}, context=[] if fixed else ["n"])
    net.check(*([{"n": times["n"]}] if fixed else [None, {"n": times["n"][0]}]))


def test_a_history_of_any_length_is_pooled_once(tmp_path):
    g = Graph()
    keys = g.Gather(g.weights(30, 64), g.input("history", "length", dtype=np.int64))
    x = g.Concat(g.ReduceSum(keys, [1], keepdims=0), joined(g), axis=1)
    net = ById(g.model(y=g.head(x, 228)), tmp_path, USERS, ITEMS, context=["history"])
    for length in (0, 1, 12):
        net.check(LIVE, {"history": HISTORIES[0, :length]})
    with pytest.raises(TooLargeError, match="history"):
        net.check(LIVE, {"history": np.zeros(20_000, int)})
    assert net.remaining < 500


def test_attention_over_a_history_of_any_length(tmp_path):
    g = Graph()
    keys = g.Gather(g.weights(30, 8), g.input("history", "length", dtype=np.int64))
    query = g.Unsqueeze(g.layer(g.input("i", 120), 120, 8), [1])
    weights = g.Softmax(g.MatMul(query, g.Transpose(keys, perm=[0, 2, 1])))
    x = g.Concat(g.Squeeze(g.MatMul(weights, keys), [1]), g.input("u", 40), axis=1)
    net = ById(g.model(y=g.head(x, 48)), tmp_path, USERS, ITEMS, context=["history"])
    for length in (1, 7, 3000):
        net.check(context={"history": np.arange(length) % 30}, ids=np.arange(100) % 10)
    assert net.bytes_per("item") == 8 * 4


def test_statistics_under_hashed_keys(tmp_path):
    g = Graph()
    user, item = g.input("u", 2, dtype=np.int64), g.input("i", 2, dtype=np.int64)
    keys = g.Concat(user, item, g.Add(g.Mul(user, np.int64(1_000_003)), item), axis=1)
    counts = g.Gather(np.abs(g.weights(97, 6)), g.Mod(keys, np.int64(97)))
    rates = g.MatMul(g.Log(g.Add(counts, 1.0)), g.weights(6, 30))
    ids = g.rng.integers(2**40, size=(10, 4))
    net = ById(
        g.model(y=g.head(g.Flatten(rates), 180)), tmp_path, {"u": ids[:, :2]}, {"i": ids[:, 2:]}
    )
    net.check()
    assert net.remaining < 180 * 48 / 2


def test_ranges_of_a_packed_input(tmp_path):
    g = Graph()
    model = g.model(y=g.head(g.input("x", 164), 164))
    net = ById(model, tmp_path, USERS, ITEMS, ranges={"i": (42, 162), "u": (0, 40)})
    feed = net.joined(2, list(range(10)), {"x": LIVE["c"][:10]})
    packed = np.hstack([feed["u"], feed["x"][:, :2], feed["i"], feed["x"][:, 2:]])
    found = net.model.score({"x": feed["x"]}, ids=range(10), user=2)
    assert_close(found, whole(model, {"x": packed}))
    assert net.remaining < 500


def test_the_packed_matrix_is_scored_rightly_or_refused(tmp_path):
    g, packed = Graph(), floats(5, 164)
    model = g.model(y=g.head(g.input("x", 164), 164))
    net = ById(model, tmp_path, USERS, ITEMS, ranges={"i": (44, 164), "u": (4, 44)})
    assert_close(net.model.score(packed), whole(model, {"x": packed}))
    net = ById(model, tmp_path, USERS, ITEMS, ranges={"i": (42, 162), "u": (0, 40)})
    assert net.model.score(packed[:, :4], ids=range(5), user=0).shape == (5,)
    with pytest.raises(InputError, match="give 'u', 'x', 'i' by name"):
        net.model.score(packed)


def test_fields_that_share_an_embedding_table_share_its_memory(tmp_path):
    g = Graph()
    weights = g.weights(100_000, 8)
    shared = g.constant(weights)
    fields = [g.Gather(shared, g.input(f"k{at}", dtype=np.int64)) for at in range(30)]
    model = g.model(y=g.head(g.Concat(*fields, axis=1), 240))
    shortlist.compile(model, tmp_path / "imports")
    tracemalloc.start()
    shortlist.compile(model, tmp_path / "bundle")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * weights.nbytes
