from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import shortlist
from shortlist.batch.job import Job, Scoring
from shortlist.errors import InputError
from shortlist.files import open_table
from shortlist.files.formats import parquet as columnar
from shortlist.progress import notice

RNG = np.random.default_rng(0)
FEED = """
<ir_version: 9, opset_import: ["" : 18]>
feed (float[n, 2] taste, float[n, 2] topic, float[n] hour, float[n] price) => (float[n] y) {
    axis = Constant<value_ints = [1]>()
    both = Mul(taste, topic)
    match = ReduceSum<keepdims = 0>(both, axis)
    cost = Mul(hour, price)
    y = Sub(match, cost)
}
"""
LISTWISE = """
<ir_version: 9, opset_import: ["" : 18]>
listwise (float[n] price) => (float[n] y) { y = Softmax<axis = 0>(price) }
"""


def scores(model, source, **scoring):
    job = Job(model, open_table(source), Scoring(**scoring))
    return np.concatenate([scored.values[:, 0] for scored in job.scores()])


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feed")
    onnx.save(onnx.parser.parse_model(FEED), folder / "feed.onnx")
    users = pd.DataFrame({"user_id": ["007", "7", "ann"], "taste": list(floats(3, 2))})
    items = pd.DataFrame({"item_id": np.arange(20) + 2**62, "topic": list(floats(20, 2))})
    shortlist.compile(
        folder / "feed.onnx", folder / "1", users=users, items=items, context=["hour"]
    )
    log = pd.DataFrame(
        {
            "user_id": RNG.choice(users.user_id, 60),
            "item_id": RNG.choice(items.item_id, 60),
            "hour": RNG.choice(floats(3), 60),
            "price": floats(60),
        }
    )
    joined = log.merge(users, how="left").merge(items, how="left")
    session = onnxruntime.InferenceSession(folder / "feed.onnx")
    (expected,) = session.run(
        None, {i.name: np.stack(joined[i.name], dtype="f") for i in session.get_inputs()}
    )
    model = shortlist.load(folder / "1")
    return SimpleNamespace(model=model, log=log, joined=joined, expected=expected)


@pytest.mark.parametrize("rows", ["log", "joined"])
def test_a_network_takes_ids_or_whole_profiles(tmp_path, feed, rows):
    table = getattr(feed, rows)
    table.to_csv(tmp_path / "in.csv", index=False)
    for source in table, tmp_path / "in.csv":
        np.testing.assert_allclose(scores(feed.model, source), feed.expected, atol=1e-5)


@pytest.mark.parametrize("column, stranger", [("item_id", 5), ("user_id", "07")])
def test_an_unknown_id_is_refused_or_left_unscored(feed, column, stranger):
    log = feed.log.copy()
    log.loc[41, column] = stranger
    with pytest.raises(InputError, match=f"row 42, column '{column}': no profile"):
        scores(feed.model, log)
    expected = np.where(log.index == 41, np.nan, feed.expected)
    np.testing.assert_allclose(scores(feed.model, log, allow_unknown=True), expected, atol=1e-5)


def test_trees_take_ids_and_context_columns(tmp_path, ranker):
    rows = pd.DataFrame(ranker.x, columns=ranker.names).assign(item_id=range(400))
    items = rows[["item_id", "freshness", "length"]]
    shortlist.compile(ranker.path, tmp_path / "1", items=items, context=["query_len"])
    model = shortlist.load(tmp_path / "1")
    log = rows.drop(columns="freshness")[::-1]
    with pytest.raises(InputError, match="--ignore length"):
        scores(model, log)
    np.testing.assert_allclose(
        scores(model, log, ignore=["length"]), ranker.scores[::-1], atol=1e-6
    )


def test_a_listwise_network_gets_whole_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "MOST_ROWS", 7)
    onnx.save(onnx.parser.parse_model(LISTWISE), tmp_path / "listwise.onnx")
    model = shortlist.load(tmp_path / "listwise.onnx")
    rows = pd.DataFrame({"query": np.arange(30) % 4, "price": floats(30)})
    with pytest.raises(InputError, match="--group"):
        scores(model, rows)
    weights = np.exp(rows.price)
    expected = weights / weights.groupby(rows["query"]).transform("sum")
    np.testing.assert_allclose(scores(model, rows, group="query"), expected, atol=1e-6)


def test_a_row_for_which_a_network_gives_nan_is_refused_or_left_empty(tmp_path):
    onnx.save(
        onnx.parser.parse_model(LISTWISE.replace("Softmax<axis = 0>", "Sqrt")), tmp_path / "m.onnx"
    )
    model, rows = shortlist.load(tmp_path / "m.onnx"), {"price": [4.0, -1.0]}
    with pytest.raises(InputError, match="row 2: the model gave no number"):
        scores(model, rows)
    np.testing.assert_equal(scores(model, rows, allow_unknown=True), [2, np.nan])


def test_integer_ids_that_pandas_wrote_as_floats_are_found(tmp_path, ranker):
    items = pd.DataFrame(ranker.x, columns=ranker.names).assign(item_id=range(400))
    shortlist.compile(ranker.path, tmp_path / "1", items=items)
    (tmp_path / "in.csv").write_text("item_id,note\n7.0,a\n9,b\n7.5,c\n")
    found = scores(shortlist.load(tmp_path / "1"), tmp_path / "in.csv", allow_unknown=True)
    np.testing.assert_allclose(found, [*ranker.scores[[7, 9]], np.nan], atol=1e-6)


def test_the_default_profile_is_not_used_in_silence(tmp_path, caplog, ranker):
    items = pd.DataFrame(ranker.x, columns=ranker.names).assign(item_id=range(400))
    default = dict(zip(ranker.names, ranker.x[3].tolist(), strict=True))
    shortlist.compile(ranker.path, tmp_path / "1", items=items, default_item=default)
    notice.cache_clear()
    found = scores(shortlist.load(tmp_path / "1"), {"item_id": [7, 999]})
    np.testing.assert_allclose(found, ranker.scores[[7, 3]], atol=1e-6)
    assert "default profile" in caplog.text
