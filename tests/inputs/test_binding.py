"""Inputs bind by name, or by position in a bare matrix, and score as the trainer does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shortlist
from shortlist.errors import InputError


@pytest.fixture(scope="module")
def model(ranker):
    return shortlist.load(ranker.path)


@pytest.fixture
def columns(ranker):
    return dict(zip(ranker.names, ranker.x.T, strict=True))


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "backwards": lambda x: x[::-1, ::-1],
    "strided": lambda x: np.repeat(x, 2, axis=1)[::3, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], (70, 6)),
    "misaligned": misaligned,
    "one row": lambda x: x[:1],
    "no rows": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", ">f4", "i1", "u2", "i8", ">i4", "?"])
def test_any_layout_and_dtype(model, ranker, layout, dtype):
    x = LAYOUTS[layout](np.abs(ranker.x[:130] * 1.5).astype(dtype))
    expected = ranker.model.predict(np.array(x, np.float32, order="C")) if len(x) else []
    np.testing.assert_allclose(model.score(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    "holder", [dict, pd.DataFrame, pa.table, pl.DataFrame, lambda c: pa.table(c).to_pylist()]
)
def test_names_bind_in_any_order_among_other_columns(model, ranker, columns, holder):
    table = {"title": ["x"] * 400, **dict(reversed(columns.items())), "label": np.arange(400)}
    np.testing.assert_allclose(model.score(holder(table)), ranker.scores, atol=1e-6)


@pytest.mark.parametrize("holder", [np.ndarray.tolist, pd.DataFrame, lambda x: x.astype(object)])
def test_rows_without_names_bind_by_position(model, ranker, holder):
    np.testing.assert_allclose(model.score(holder(ranker.x)), ranker.scores, atol=1e-6)


def test_letter_case_and_spaces_do_not_matter(model, ranker, columns):
    table = {name.upper().replace("_", " "): values for name, values in columns.items()}
    np.testing.assert_allclose(model.score(table), ranker.scores, atol=1e-6)


@pytest.mark.parametrize("value", [1, 0.25, np.float32(-1), True, None])
def test_context_stands_for_a_constant_column(model, ranker, columns, value):
    x = ranker.x.copy()
    x[:, 4] = value
    del columns["query_len"]
    for candidates in (columns, np.delete(x, 4, axis=1)):
        scores = model.score(candidates, context={"query_len": value})
        np.testing.assert_allclose(scores, ranker.model.predict(x), atol=1e-6)


@pytest.mark.parametrize("width", [0, 5, 7])
def test_a_bare_matrix_has_exactly_the_width(model, width):
    with pytest.raises(InputError, match=f"expected 6 columns.*found {width}"):
        model.score(np.zeros((3, width)))


def test_a_missing_column_is_named(model, columns):
    del columns["clicks"]
    with pytest.raises(InputError, match=r"missing 1 .*'clicks'"):
        model.score(columns)


def test_a_duplicate_column_is_named(model, ranker):
    x, names = ranker.x[:, [0, 1, 2, 3, 4, 5, 1]], [*ranker.names, "clicks"]
    for table in (pd.DataFrame(x, columns=names), pa.table(list(x.T), names=names)):
        with pytest.raises(InputError, match=r"'clicks'.*duplicates"):
            model.score(table)


@pytest.mark.parametrize(
    ("context", "message"),
    [({"query_len": 1}, "both"), ({"hour": 1}, "'hour'"), ([1], "dict")],
)
def test_context_that_does_not_fit(model, columns, context, message):
    with pytest.raises(InputError, match=message):
        model.score(columns, context=context)


@pytest.mark.parametrize("value", ["three", [1, 2], {"a": 1}])
def test_a_context_value_of_the_wrong_kind_is_named(model, columns, value):
    del columns["query_len"]
    with pytest.raises(InputError, match="'query_len'"):
        model.score(columns, context={"query_len": value})


def test_ids_label_the_ranking_of_a_model_without_tables(model, ranker):
    ranking = model.rank(ranker.x[[0, 1, 0]], ids=["a", "b", "c"], user=5)
    assert ranking.ids == (["a", "c", "b"] if ranker.scores[0] > ranker.scores[1] else list("bac"))
    assert ranking.scored.all() and (ranking.fresh, ranking.unknown) == (0, 0)
