"""Whatever holds the caller's rows, the frame has the same names and values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from shortlist.errors import InputError
from shortlist.inputs.casts import as_numbers, as_tensor
from shortlist.inputs.ids import as_ids
from shortlist.inputs.request import as_request
from shortlist.inputs.tables import as_context, as_frame
from shortlist.schema import Input

COLUMNS = {
    "price": [0.5, None, 2.25],
    "seller": [2**62 + 1, -3, 0],
    "city": ["Oslo", None, "007"],
    "new": [True, False, True],
    "rating": [4.0, 3.5, 1e300],
    "vector": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
}
ARROW = pa.table(COLUMNS)
HOLDERS = {
    "dict": COLUMNS,
    "dict of Arrow": dict(zip(COLUMNS, ARROW.columns, strict=True)),
    "dict of pandas": dict(pd.DataFrame(COLUMNS).items()),
    "dict of polars": pl.DataFrame(COLUMNS).to_dict(),
    "rows": ARROW.to_pylist(),
    "pandas": pd.DataFrame(COLUMNS, index=[9, 4, 4]),
    "pandas, nullable": pd.DataFrame(COLUMNS).astype(
        {"price": "Float64", "seller": "Int64", "new": "boolean", "city": "string"}
    ),
    "pandas, categorical": pd.DataFrame(COLUMNS).astype({"city": "category"}),
    "pandas on Arrow": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": ARROW,
    "Arrow batch": ARROW.to_batches()[0],
    "Arrow chunks": pa.concat_tables([ARROW[:1], ARROW[1:]]),
    "Arrow slice": pa.concat_tables([ARROW[1:], ARROW]).combine_chunks()[2:],
    "polars": pl.DataFrame(COLUMNS),
    "polars, typed": pl.DataFrame(COLUMNS).cast(
        {"city": pl.Categorical, "vector": pl.Array(pl.Float64, 2)}
    ),
}


def values(frame, position):
    listed = frame.column(position).tolist()
    return [None if value != value else value for value in listed]


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_columns(holder):
    frame = as_frame(HOLDERS[holder])
    assert (frame.rows, frame.width) == (3, len(COLUMNS))
    assert {name: values(frame, at) for at, name in enumerate(frame.names)} == COLUMNS


@pytest.mark.parametrize(
    "holder", [ARROW[:0], pd.DataFrame(COLUMNS)[:0], pl.DataFrame(COLUMNS)[:0]]
)
def test_a_table_without_rows_keeps_its_names(holder):
    frame = as_frame(holder)
    assert (frame.rows, frame.names, frame.width) == (0, tuple(COLUMNS), len(COLUMNS))


def test_taking_rows_takes_them_from_every_column():
    frame = as_frame(COLUMNS).take(np.array([2, 2, 0]))
    for position, column in enumerate(COLUMNS.values()):
        assert values(frame, position) == [column[2], column[2], column[0]]


def test_context_is_one_row():
    shared = {"hour": 9, "share": 0.5, "gap": None, "city": "Oslo", "history": np.arange(3)}
    frame = as_context({**shared, "seller": np.uint64(2**64 - 1), "weight": np.float32(2)})
    found = [values(frame, position) for position in range(frame.width)]
    assert found == [[9], [0.5], [None], ["Oslo"], [[0, 1, 2]], [2**64 - 1], [2.0]]


def test_masked_values_are_missing():
    frame = as_frame(np.ma.masked_array([[1, 2], [3, 4]], [[0, 1], [0, 0]]))
    assert values(frame, 1) == [None, 4]


def test_a_record_array_has_names():
    frame = as_frame(np.array([(1, 0.5, "x")], [("a", ">i4"), ("b", "f4"), ("c", "U1")]))
    assert frame.names == ("a", "b", "c")
    assert [values(frame, position) for position in range(3)] == [[1], [0.5], ["x"]]


def test_an_odd_column_is_an_error_only_when_read():
    frame = as_frame(pd.DataFrame({"day": pd.to_datetime(["2024-01-01"]), "x": [1.0]}))
    assert values(frame, 1) == [1.0]
    with pytest.raises(InputError, match=r"'day'.*timestamp"):
        frame.column(0)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros(3), "reshape"),
        (np.zeros((2, 2, 2)), "matrix"),
        ("rows.csv", "found str"),
        ([1.0, 2.0], "row 0"),
        ([[1, 2], [3]], "row 1: expected 2 values"),
        ([{"a": 1}, {"b": 1}], "row 1: has other names"),
        ({"a": [1, 2], "b": [1]}, "'b': expected 2 values"),
        ({"a": [1, 2], "b": 1}, "'b'.*context"),
        (pd.Series([1.0, 2.0]), "matrix"),
        (pl.Series([1.0, 2.0]), "matrix"),
    ],
)
def test_other_shapes_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        as_frame(data)


@pytest.mark.parametrize(
    ("column", "spec", "message"),
    [
        ([1.0, 2.5], Input("x", "int64"), "row 1, input 'x': expected int64, found 2.5"),
        ([1, None], Input("x", "int64"), "row 1, input 'x'.*null"),
        ([1, 2**31], Input("x", "int32"), "row 1"),
        ([1, 2**63], Input("x", "int64"), "row 1"),
        ([None, "many"], Input("x"), "row 1.*'many'"),
        ([[1, 2]], Input("x", shape=(3,)), r"shape \(3,\)"),
        ([[1, 2], [3]], Input("x", shape=(2,)), "row 1"),
    ],
)
def test_no_value_is_bent_to_fit(column, spec, message):
    with pytest.raises(InputError, match=message):
        as_tensor(as_frame({"x": column}).column(0), spec)


@pytest.mark.parametrize("column", [{0: 0.5, 1: 2.5}, {0.5, 2.5}])
def test_the_keys_of_a_dict_or_set_are_not_a_column(column):
    with pytest.raises(InputError, match="'x'"):
        as_frame({"x": column}).column(0)


def test_a_column_of_nulls_is_missing_numbers():
    assert np.isnan(as_numbers(as_frame({"x": [None, None]}).column(0), "x")).all()


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([1, 2**64 - 1], [1, 2**64 - 1]),
        ([-(2**63), 2**63 - 1], [-(2**63), 2**63 - 1]),
        ([-1, 2**63 + 1], ["-1", str(2**63 + 1)]),
        ([np.int64(1), np.uint64(2**63 + 1)], [1, 2**63 + 1]),
        ([7, "007"], ["7", "007"]),
        (["a", 2**70], ["a", str(2**70)]),
        (range(2), [0, 1]),
        (np.array(["a", "b"]), ["a", "b"]),
        (np.array([1, 2], object), [1, 2]),
        (pd.Index([3, 4]), [3, 4]),
        (pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
        (pl.Series([3, 4]), [3, 4]),
        ([], []),
    ],
)
def test_ids_keep_their_value(ids, expected):
    assert as_ids(ids).tolist() == expected


@pytest.mark.parametrize(
    "ids", [7, "abc", [1.5], [True], [[1, 2]], [1, None], ["a", None], {1, 2}, {1: 2}, ["\ud800"]]
)
def test_other_things_are_not_ids(ids):
    with pytest.raises(InputError, match="'ids'"):
        as_ids(ids)


def test_each_candidate_needs_one_id():
    with pytest.raises(InputError, match="each of 2 candidates, found 3"):
        as_request(np.zeros((2, 1)), ids=[1, 2, 3])


def test_categories_can_mix_text_integers_and_nulls():
    assert values(as_frame({"k": ["a", 7, np.int64(8), None]}), 0) == ["a", "7", "8", None]


def test_a_sparse_pandas_column_has_its_fill_value():
    table = pd.DataFrame({"k": pd.arrays.SparseArray([0.0, 2.0], fill_value=0.0)})
    assert values(as_frame(table), 0) == [0, 2]


@pytest.mark.filterwarnings("error")
def test_a_column_of_times_is_passed_over_quietly():
    times = pd.date_range("2024", periods=1, tz="UTC")
    table = pd.DataFrame({"k": [1.5], "time": times, "day": pd.period_range("2024", periods=1)})
    assert values(as_frame(table), 0) == [1.5]


def test_a_polars_type_that_arrow_lacks():
    with pytest.raises(InputError, match="128"):
        as_frame(pl.DataFrame({"k": [1]}).cast(pl.Int128))
