"""Reads a matrix, DataFrame, Arrow table or dict as a `Frame`, copying as little as it can."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.inputs.casts import as_numbers, as_text
from shortlist.inputs.columns import as_column, from_arrow, holds_plain_numbers, plain_numbers
from shortlist.inputs.frame import EMPTY, Column, Frame, Levels
from shortlist.inputs.limits import MAX_SLOW_COLUMNS, check_columns, check_slow_columns

_KINDS = "a matrix, a DataFrame, an Arrow table, a dict of columns or a list of rows"
_DIGITS = re.compile("0|[1-9][0-9]{0,14}")
_FLOATS, _INTEGERS = (float, np.floating), (int, np.integer)


def as_frame(data: Any) -> Frame:
    if isinstance(data, np.ndarray):
        return _from_ndarray(data)
    if data is None:
        return EMPTY
    if isinstance(data, Frame):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, list | tuple):
        return _from_rows(data)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _from_pandas(data)
    if hasattr(data, "column_names"):
        return _from_arrow(data)
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        return _from_polars(data)
    if hasattr(data, "toarray"):
        raise InputError(
            "found a sparse matrix, whose absent entries trainers read differently; pass a dense "
            "one with 0 (CatBoost, LightGBM) or NaN (XGBoost) for them"
        )
    if hasattr(data, "__array__"):
        return _from_ndarray(np.asarray(data))
    raise InputError(f"expected {_KINDS}, found {type(data).__name__}")


def as_context(values: Mapping[str, Any] | Frame | None) -> Frame:
    """One row of the values that all candidates share."""
    if values is None:
        return EMPTY
    if isinstance(values, Frame):
        return values
    if not isinstance(values, Mapping):
        raise InputError(f"expected context as a dict by input name, found {type(values).__name__}")
    if len(values) > MAX_SLOW_COLUMNS:
        check_columns(len(values))
        check_slow_columns(sum(not holds_plain_numbers([value]) for value in values.values()))
    numbers = []
    others: dict[int, Column] = {}
    for position, value in enumerate(values.values()):
        if value is None or isinstance(value, _FLOATS):
            numbers.append(value)
        elif isinstance(value, _INTEGERS) and -(2**63) <= value < 2**63:
            others[position] = np.array([value], np.int64)
        else:
            others[position] = as_column([value])
    matrix = np.array([numbers], np.float64) if numbers else None
    return Frame(1, matrix, tuple(map(str, values)), others)


def _from_ndarray(array: Any) -> Frame:
    if array.dtype.names:
        fields = _from_mapping({name: array[name] for name in array.dtype.names})
        return replace(fields, ordered=True)
    if array.ndim != 2:
        raise InputError(
            f"expected a matrix with one row per candidate, found shape {array.shape}; "
            "for one candidate use reshape(1, -1)"
        )
    if array.dtype.kind in "biuf":
        return Frame(len(array), plain_numbers(array))
    return _from_columns(None, [as_column(column) for column in array.T.tolist()], len(array))


def _from_rows(rows: Sequence[Any]) -> Frame:
    if not rows:
        return EMPTY
    first = rows[0]
    by_name = isinstance(first, Mapping)
    kinds: Any = Mapping if by_name else (list, tuple, np.ndarray)
    for index, row in enumerate(rows):
        if not isinstance(row, kinds):
            found = type(row).__name__
            raise InputError(
                f"expected every row as a list or every row as a dict, found {found}", index
            )
        if by_name and row.keys() != first.keys():
            odd = preview(row.keys() ^ first.keys())
            raise InputError(
                f"has other names than row 0 ({odd}); give a missing value as null", index
            )
        if len(row) != len(first):
            raise InputError(f"expected {len(first)} values as in row 0, found {len(row)}", index)
    check_columns(len(first))
    cells: Any = (
        [[row[name] for row in rows] for name in first] if by_name else zip(*rows, strict=True)
    )
    names = tuple(map(str, first)) if by_name else None
    return _from_columns(names, _as_columns(list(cells)), len(rows), ordered=not by_name)


def _as_columns(cells: Sequence[Sequence[Any]]) -> list[Column]:
    if len(cells) > MAX_SLOW_COLUMNS:
        check_slow_columns(sum(not holds_plain_numbers(column) for column in cells))
    return list(map(as_column, cells))


def _from_mapping(data: Mapping[Any, Any]) -> Frame:
    if not data:
        return EMPTY
    rows = None
    for name, values in data.items():
        if (
            isinstance(values, str | bytes)
            or not hasattr(values, "__len__")
            or getattr(values, "ndim", 1) == 0
        ):
            reason = "expected one value per candidate; give a value that all share in context"
            raise InputError(reason, column=str(name))
        if rows is not None and len(values) != rows:
            reason = f"expected {rows} values as in the other columns, found {len(values)}"
            raise InputError(reason, column=str(name))
        rows = len(values)
    columns = list(map(as_column, data.values()))
    return _from_columns(tuple(map(str, data)), columns, rows or 0, ordered=False)


def _from_columns(
    names: tuple[str, ...] | None, columns: Sequence[Column], rows: int, ordered: bool = True
) -> Frame:
    floats, others = [], {}
    for position, column in enumerate(columns):
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind == "f":
            floats.append(column)
        else:
            others[position] = column
    return Frame(rows, np.array(floats).T if floats else None, names, others, ordered)


def _from_polars(table: Any) -> Frame:
    try:
        exported = table.to_arrow()
    except ValueError as error:
        raise InputError(
            f"expected columns that Arrow can hold, found one it cannot ({error}); cast or drop it"
        ) from None
    return _from_arrow(exported)


def _from_arrow(table: Any) -> Frame:
    import pyarrow as pa

    if isinstance(table, pa.Table):
        batches = table.combine_chunks().to_batches()
        table = batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)
    floats, others = [], {}
    for position, kind in enumerate(table.schema.types):
        if kind.id in (pa.lib.Type_FLOAT, pa.lib.Type_DOUBLE):
            floats.append(position)
        else:
            others[position] = from_arrow(table.column(position))
    matrix = None
    if floats:
        numbers = table.select(floats) if others else table
        matrix = numbers.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    return Frame(table.num_rows, matrix, tuple(table.schema.names), others)


def _as_levels(column: Column, levels: Any, named: bool) -> Column:
    """Keeps the names of categories from passing for codes, as numbers without a name do."""
    if levels.dtype.kind not in "iuf":
        if not all(isinstance(level, str) and _DIGITS.fullmatch(level) for level in levels):
            return column if named else as_text(column)
        if np.array_equal(levels.astype(np.int64), np.arange(len(levels))):
            return column
        column, levels = from_arrow(column.cast("int64")), levels.astype(np.int64)  # type: ignore[union-attr]
    elif np.array_equal(levels, np.arange(len(levels))):
        return column if named else as_text(column)
    rounds = not isinstance(column, np.ndarray) and max(abs(levels)) >= 2**53
    return column if rounds else as_numbers(column, "").view(Levels)


def _from_pandas(table: Any) -> Frame:
    # Taking a Series out of a DataFrame is slow, so numbers leave it one dtype at a time.
    groups: dict[Any, list[int]] = defaultdict(list)
    others: dict[int, Column] = {}
    labels, unique = table.columns.tolist(), table.columns.is_unique
    names = None if labels and labels == list(range(len(labels))) else tuple(map(str, labels))
    for position, dtype in enumerate(table.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            groups["floats" if dtype.kind == "f" else dtype].append(position)
        else:
            series = table[labels[position]] if unique else table.iloc[:, position]
            # For other dtypes `values` warns, as it does for time zones.
            others[position] = as_column(series.values if dtype.name == "object" else series.array)
            if dtype.name == "category":
                others[position] = _as_levels(others[position], dtype.categories, names is not None)
    matrix = None
    for group, positions in groups.items():
        part = table if len(positions) == table.shape[1] else table.take(positions, axis=1)
        values = plain_numbers(part.to_numpy())
        if isinstance(group, str):
            matrix = values
        else:
            others.update(zip(positions, values.T, strict=True))
    return Frame(len(table), matrix, names, others)
