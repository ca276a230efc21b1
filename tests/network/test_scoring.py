"""A compiled network as its callers use it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import shortlist
from shortlist.errors import InputError
from shortlist.runtime.network.attention_format1.program import AttentionProgram, AttentionStep
from tests.support.networks import ById, Graph, assert_close, floats, table, whole

USERS = {"u": floats(10, 40), "country": np.arange(10)}
ITEMS = {"i": floats(10, 120), "genre": np.arange(10) % 5}
LIVE = {"c": floats(5, 4), "slot": np.arange(5)}
CONTEXT = {"hour": np.int64(9)}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    g = Graph()
    sizes = {"country": 10, "genre": 5, "slot": 7, "hour": 24}
    fields = [g.Gather(g.weights(n, 4), g.input(name, dtype=np.int64)) for name, n in sizes.items()]
    x = g.Concat(*fields, g.input("u", 40), g.input("i", 120), g.input("c", 4), axis=1)
    hidden = g.Relu(g.layer(x, 180, 48))
    model = g.model(click=g.Sigmoid(g.layer(hidden, 48, 1)), watch=g.layer(hidden, 48, 2))
    return ById(model, tmp_path_factory.mktemp("net"), USERS, ITEMS, context=["hour"])


def test_outputs_keep_their_names_and_raw_values(net):
    net.check(LIVE, CONTEXT)
    assert net.model.schema.outputs == ("click", "watch_0", "watch_1")
    call = {"ids": range(5), "user": 1, "context": CONTEXT}
    scores, raw = net.model.score(LIVE, **call), net.model.score(LIVE, raw=True, **call)
    assert_close(np.column_stack([1 / (1 + np.exp(-raw[:, 0])), raw[:, 1:]]), scores)


def test_profiles_in_the_request_score_as_if_cached(net):
    expected = net.model.score(LIVE, ids=range(5), user=3, context=CONTEXT)
    user = {name: values[3] for name, values in USERS.items()}
    items = {name: values[:5] for name, values in ITEMS.items()}
    assert_close(net.model.score(LIVE | items, context=CONTEXT | user), expected)
    fresh = table(items) | {"item_id": [100, 101, 102, 103, 104]}
    found = net.model.score(LIVE, ids=fresh["item_id"], items=fresh, user=3, context=CONTEXT)
    assert_close(found, expected)


def test_rows_may_differ_in_user_and_context(net):
    rows = {name: values[:5] for name, values in (USERS | ITEMS).items()} | LIVE
    rows["hour"] = np.arange(5)
    assert_close(net.model.score(rows), whole(net.source, rows))


def test_a_candidate_input_may_be_given_once(net):
    found = net.model.score({"c": LIVE["c"]}, ids=range(5), user=1, context=CONTEXT | {"slot": 2})
    feed = net.joined(1, list(range(5)), {"c": LIVE["c"]}, CONTEXT | {"slot": np.int64(2)})
    assert_close(found, whole(net.source, feed))


def test_a_large_request_is_run_in_chunks(net):
    rows = 100_000
    live = {"c": floats(rows, 4), "slot": np.arange(rows) % 7}
    net.check(live, CONTEXT, ids=np.arange(rows) % 10)


@pytest.mark.parametrize("bad", [-1, 7, 2**40, None, 1.5])
def test_a_bad_embedding_id_is_named(net, bad):
    with pytest.raises(InputError) as caught:
        net.model.score(LIVE | {"slot": [0, 1, 2, bad, 4]}, ids=range(5), user=1, context=CONTEXT)
    assert (caught.value.row, caught.value.column) == (3, "slot")


def test_a_bad_id_in_a_table_is_named(net, tmp_path):
    with pytest.raises(InputError, match=r"genre.*from 0 to 4, found 5"):
        ById(net.source, tmp_path, USERS, ITEMS | {"genre": np.arange(10)})


def test_spans_are_the_valid_ids(net):
    spans = {spec.name: spec.span for spec in net.model.schema.inputs if spec.span}
    assert spans == {"country": (0, 9), "genre": (0, 4), "slot": (0, 6), "hour": (0, 23)}


def test_ids_in_a_packed_input_are_checked_by_column(tmp_path):
    g = Graph()
    x = g.input("x", 3)
    ids = g.Add(g.Cast(g.Slice(x, [1], [3], [1]), to=7), [0, 10])
    source = g.model(
        y=g.Add(g.ReduceSum(g.Gather(g.weights(15), ids), [1]), g.Slice(x, [0], [1], [1]))
    )
    onnx.save(source, tmp_path / "packed.onnx", save_as_external_data=True, size_threshold=50)
    model, x = shortlist.load(tmp_path / "packed.onnx"), np.array([[-99, 9, 4], [99, 0, 0]], "f")
    assert_close(model.score(x), whole(tmp_path / "packed.onnx", {"x": x}))
    with pytest.raises(InputError, match=r"row 1, input 'x'.*to 4, found 5.0 at position 2"):
        model.score(np.array([[0, 0, 0], [0, 0, 5]], "f"))


def test_a_computed_id_out_of_range_names_its_row():
    g = Graph()
    ids = g.Mul(g.input("x", dtype=np.int64), np.int64(2))
    with pytest.raises(InputError, match="row 2, input 'x'"):
        shortlist.load(g.model(y=g.Gather(g.weights(10), ids))).score({"x": [0, 4, 5, 1]})


@pytest.mark.parametrize(
    "change",
    [{"start": 1}, {"pitch": 9}, {"stride": 9}, {"operands": (1,)}, {"operands": ()}, {"width": 2}],
)
def test_a_kernel_program_that_reads_too_far_is_refused(change):
    row, dense = (
        AttentionStep("row", 3),
        AttentionStep("dense", 1, (0,), start=0, stride=1, pitch=2),
    )
    assert AttentionProgram(2, 3, 6, (row, dense), (1,))
    with pytest.raises(ValueError, match="step"):
        AttentionProgram(2, 3, 6, (row, replace(dense, **change)), (1,))


def test_an_attention_kernel_that_the_first_release_compiled_still_runs():
    folder = Path(__file__).parent / "format1"
    model, items, history = shortlist.load(folder / "attention"), floats(20, 4), np.arange(12)
    assert "Attention" in model.engine.describe()
    expected = whole(folder / "source.onnx", {"i": items, "history": np.tile(history, (20, 1))})
    assert_close(model.score({"i": items}, context={"history": history}), expected)
