"""Tables from files and from memory, and what is refused in them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shortlist
from shortlist.compiler.profiles import builder as profiles
from shortlist.errors import InputError
from shortlist.inputs.ids import as_ids
from shortlist.schema import Key
from testkit.profiles import ITEM


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(profiles, "chunk_bytes", lambda: 2048 * 70)


def save(columns, path, **options):
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path, row_group_size=100)
    else:
        pd.DataFrame(columns, dtype=object).to_csv(path, index=False, **options)
    return path


def check(catalogue, model, ids, rows):
    catalogue.check(model.score(catalogue.live(len(ids)), ids=ids, user="u3"), rows, 3)


SOURCES = {
    "parquet": lambda items, folder: save(items, folder / "items.parquet"),
    "csv": lambda items, folder: str(save(items, folder / "items.csv")),
    "semicolons": lambda items, folder: save(
        {name.upper(): values for name, values in items.items()}, folder / "items.csv", sep=";"
    ),
    "pandas": lambda items, _: pd.DataFrame(items),
    "pandas index": lambda items, _: pd.DataFrame(items).set_index("item_id"),
    "polars": lambda items, _: pl.DataFrame(items),
}


@pytest.mark.parametrize("source", SOURCES)
def test_any_source(catalogue, tmp_path, source):
    items = {**catalogue.items(), "title": ["other columns are ignored"] * 300}
    model = catalogue.compile(tmp_path / "bundle", items=SOURCES[source](items, tmp_path))
    assert model.schema.item_key == Key("item_id", "integer")
    assert [spec.name for spec in model.schema.scoped("item")] == ITEM
    check(catalogue, model, np.arange(300) * 10, range(300))


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        ([-(2**63), -1, 2**63 - 1], "integer"),
        ([0, 2**63, 2**64 - 1], "integer"),
        ([-1, 2**64 - 1, 2**64], "string"),
        (["007", "7", "07"], "string"),
        (["NA", "a,b", "\u732b"], "string"),
    ],
)
def test_the_ids_of_a_csv_file_stay_as_written(catalogue, tmp_path, ids, kind):
    items = save(catalogue.items(range(3), ids), tmp_path / "items.csv")
    model = catalogue.compile(tmp_path / "bundle", items=items)
    assert model.schema.item_key.dtype == kind
    check(catalogue, model, [str(value) for value in ids], range(3))
    for row, value in enumerate(ids):
        check(catalogue, model, [value], [row])


def test_a_late_string_makes_all_ids_strings(catalogue, tmp_path):
    items = save(catalogue.items(ids=[*range(299), "007"]), tmp_path / "items.csv")
    model = catalogue.compile(tmp_path / "bundle", items=items)
    check(catalogue, model, ["007", "7"], [299, 7])
    check(catalogue, model, [7], [7])


def test_other_key_columns_and_a_default_from_a_file(catalogue, tmp_path):
    items = {"video": range(3), **catalogue.columns(ITEM, [0, 1, 2])}
    default = save(catalogue.columns(ITEM, [390]), tmp_path / "default.csv")
    model = catalogue.compile(tmp_path / "b", items=items, item_key="video", default_item=default)
    check(catalogue, model, [2, 3], [2, 390])


def test_an_empty_cell_is_a_missing_value(catalogue, ranker, tmp_path):
    items = {**catalogue.items([0]), "clicks": [None]}
    x = ranker.x[:1].copy()
    x[0, ranker.names.index("clicks")] = np.nan
    for name in ("items.csv", "items.parquet"):
        model = catalogue.compile(tmp_path / "bundle", items=save(items, tmp_path / name))
        scores = model.score(catalogue.live(1), ids=[0], user="u0")
        np.testing.assert_allclose(scores, ranker.model.predict(x), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [
        ("a.parquet", "item_id", 70, "row 251, column 'item_id': .*duplicate of 70"),
        ("a.parquet", "item_id", None, "row 251, column 'item_id': .*null"),
        ("a.csv", "item_id", 70, r"row 251 \(line 252\), column 'item_id': .*duplicate of 70"),
        ("a.csv", "item_id", None, r"row 251 \(line 252\), column 'item_id': .*null"),
        ("a.csv", "clicks", "many", r"row 251 \(line 252\), column 'clicks': .*'many'"),
        ("a.parquet", "author", None, "row 251, column 'author': .*null"),
        ("a.parquet", "tags", None, "row 251, column 'tags': .*null"),
        ("a.parquet", "tags", [1], "row 251, column 'tags': "),
    ],
)
def test_a_bad_cell_is_located(catalogue, tmp_path, name, column, value, message):
    items = {**catalogue.items(), "author": range(300), "tags": [[1, 2]] * 300}
    items = {name: list(values) for name, values in items.items()}
    items[column][250] = value
    path = save(items, tmp_path / name)
    with pytest.raises(InputError, match=f"{name}, {message}"):
        catalogue.compile(tmp_path / "bundle", items=path, attributes=["author", "tags"])
    assert list(tmp_path.iterdir()) == [path]


def test_options_that_do_not_fit(catalogue, tmp_path):
    items = catalogue.items(range(2))
    for options, message in [
        ({"item_key": "video"}, "expected a column 'video'.*--item-key"),
        ({"items": catalogue.items([])}, "at least one row"),
        ({"items": {"item_id": [1], "title": ["x"]}}, "no column of the items table"),
        ({"items": {**items, "query_len": [1, 2]}}, "'query_len' is in both"),
        ({"items": {**items, "item_id": [1.5, 2.5]}}, "integers or strings"),
        (
            {"items": save({**items, "item_id": ["1.0", f"{2**60}.0"]}, tmp_path / "a.csv")},
            "lost digits",
        ),
        ({"items": tmp_path / "absent.csv"}, "absent.csv"),
        ({"context": ["hour"]}, "'hour'"),
        ({"users": None, "default_user": {"query_len": 1}}, "needs a table of users"),
        ({"default_item": {"clicks": 1}}, "default item: .*'freshness', 'length'"),
        ({"default_item": pa.table(items)}, "default item: expected one row, found 2"),
        ({"attributes": ["author"]}, "expected a column 'author'"),
        ({"int8": True}, "only for an ONNX"),
    ]:
        with pytest.raises(InputError, match=message):
            catalogue.compile(tmp_path / "bundle", **options)


def test_attributes_of_a_csv_file(catalogue, tmp_path):
    more = {"clicks": range(2**60, 2**60 + 600), "price": [1] * 599 + [0.5], "tags": ["1 2"] * 600}
    items = save({**catalogue.items([0] * 600, range(600)), **more}, tmp_path / "items.csv")
    names = [*more, "item_id"]
    model = catalogue.compile(tmp_path / "bundle", items=items, attributes=names)
    columns, _ = model.attributes(names, as_ids([599]))
    assert [columns[name].tolist() for name in names] == [[2**60 + 599], [0.5], [[1, 2]], [599]]


@pytest.mark.parametrize("name", ["items.csv", "items.parquet"])
def test_text_attributes(catalogue, tmp_path, name):
    brands = ["7"] * 597 + ["\u732b, Inc.", None, "acme"]
    items = save({**catalogue.items([0] * 600, range(600)), "brand": brands}, tmp_path / name)
    model = catalogue.compile(tmp_path / "bundle", items=items, attributes=["brand"])
    columns, found = model.attributes(["brand", "clicks"], as_ids([599, 598, 597, 600, 0]))
    assert columns["brand"].tolist() == ["acme", None, brands[597], None, "7"]
    assert found.tolist() == [True, True, True, False, True]
    assert columns["clicks"][0] == catalogue.ranker.x[0, 1]


def test_ids_that_pandas_wrote_as_floats(catalogue, tmp_path):
    for ids, asked in ([7.0, 9.0], [7, 9]), (["1.0", "1.5"], ["1.0", "1.5"]):
        items = save(catalogue.items(range(2), ids), tmp_path / "items.csv")
        check(catalogue, catalogue.compile(tmp_path / "bundle", items=items), asked, [0, 1])


def test_the_work_survives_pickling(catalogue, tmp_path):
    def copied(value):
        return pickle.loads(pickle.dumps(value))

    def mapper(step, pieces):
        return (copied(copied(step)(copied(piece))) for piece in pieces)

    model = catalogue.compile(tmp_path, mapper=mapper, default_item=catalogue.profile(ITEM, 390))
    check(catalogue, model, [2990, 0, 1], [299, 0, 390])


def test_context_wins_over_a_column_of_the_same_name(catalogue, ranker, tmp_path):
    model = shortlist.load(
        shortlist.compile(ranker.path, tmp_path, items=catalogue.items(), context="length")
    )
    assert [spec.name for spec in model.schema.scoped("context")] == ["length"]
