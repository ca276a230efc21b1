"""Training data, awkward rows and comparisons for the tests of every tree library."""

import numpy as np
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

from shortlist.compiler.trees.readers import read_forest

ROWS = 300
BATCH_SIZES = (0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
SEEDS = st.integers(0, 2**16)
CITIES = ["Oslo", "Zürich", "東京", "", "São Paulo", "a,b", "007", "x" * 70, "🙂"]

_BAND = 1.0000000180025095e-35
_LARGEST = float(np.finfo(np.float32).max)
_SPECIAL = [np.nan, np.nan, 0.0, -0.0, np.inf, -np.inf, _LARGEST, -_LARGEST, _BAND, -_BAND, 1e-36]
_ODD_CODES = [np.nan, -1, -0.5, -1.5, 0.5, 1.9, 31, 32, 64, 1000, 2**24, 1e10]


def numbers(rng, rows=ROWS):
    """Five features (plain, with NaN, half zeros, few values, constant) and a target from them."""
    x = rng.normal(size=(rows, 5))
    x[rng.random(rows) < 0.5, 2] = 0
    x[:, 3], x[:, 4] = rng.integers(-3, 4, rows), 1
    gaps = rng.random(rows) < 0.2
    y = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(x[:, 3]) + 2 * gaps + rng.normal(size=rows) / 4
    x[gaps, 1] = np.nan
    return x, y


def with_codes(rng, x, y, levels=40):
    """The same with a column of category codes at the end, some of them missing."""
    codes = rng.integers(0, levels, len(x))
    y = y + rng.normal(size=levels)[codes] * 2
    return np.column_stack([x, np.where(rng.random(len(x)) < 0.1, np.nan, codes)]), y


def target(kind, y):
    """Labels of the kind that an objective accepts."""
    rank = y.argsort().argsort() / len(y)
    return {
        "real": y,
        "positive": np.exp(y / 3),
        "fraction": rank,
        "binary": (rank > 0.7).astype(int),
        "classes": (rank * 3).astype(int),
        "several": np.column_stack([y, np.cos(y)]),
        "labels": np.column_stack([rank > 0.5, np.cos(y) > 0]).astype(int),
    }[kind]


def edge_rows(source, x, rng, dtype=np.float64, rows=ROWS):
    """Rows of `x` with cells moved onto and beside the model's borders, or to special values."""
    forest = read_forest(source)
    edges = x[rng.integers(0, len(x), rows)].astype(dtype)
    for column, spec in enumerate(forest.inputs):
        if spec.dtype == "category":
            choices = [(np.array(_ODD_CODES), 0.3)]
        else:
            borders = forest.tests.border[forest.tests.feature == column]
            choices = [(beside(borders, dtype), 0.6), (beside(np.array(_SPECIAL), dtype), 0.15)]
        for values, share in choices:
            if len(values):
                moved = rng.random(rows) < share
                edges[moved, column] = rng.choice(values, moved.sum())
    return edges


def beside(values, dtype):
    """The values and their neighbours, both in float32 and in `dtype`."""
    with np.errstate(over="ignore"):
        casts = [values.astype(np.float32), values.astype(dtype)]
        steps = [np.nextafter(cast, toward) for cast in casts for toward in (-np.inf, np.inf)]
    return np.concatenate(casts + steps)


def tables(frame):
    """One pandas table in each of the forms that callers hold it in."""
    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    plain = frame.astype({n: object for n in frame if frame[n].dtype == "category"})
    return {
        "pandas": frame,
        "reordered": frame[frame.columns[::-1]],
        "arrow": arrow,
        "polars": pl.from_arrow(pa.Table.from_pandas(plain, preserve_index=False)),
        "lists": arrow.to_pydict(),
    }


def assert_close(found, expected, tolerance=1e-6):
    expected = np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    with np.errstate(invalid="ignore"):
        near = np.abs(found - expected) <= tolerance * np.maximum(1, np.abs(expected))
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    wrong = ~(same | (near & np.isfinite(expected)))
    assert not wrong.any(), (np.argwhere(wrong)[:5], found[wrong][:5], expected[wrong][:5])


def assert_agrees(model, x, raw, predicted, tolerance=1e-6):
    """At full size and in every batch size around the vector widths."""
    assert_close(model.score(x, raw=True), raw, tolerance)
    assert_close(model.score(x), predicted, tolerance)
    for size in BATCH_SIZES:
        assert_close(model.score(x[:size], raw=True), raw[:size], tolerance)


ON_VECTORS = [{"cursor"}, {"levels"}, {"cursor", "levels"}]
"""The kernels of trees that are not oblivious, unless they are very large or deep."""


def kernels(model):
    """Those that score a full batch. Trees without a split count as oblivious."""
    return model.engine.kernels(ROWS)
