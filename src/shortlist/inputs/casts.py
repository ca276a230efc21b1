"""Gives a column the type that an input needs, or says which cell does not fit."""

import numpy as np

from shortlist.errors import InputError
from shortlist.inputs.frame import Array, Arrow, Column, Unreadable
from shortlist.schema import Input


def is_text(column: Column) -> bool:
    return not isinstance(column, np.ndarray) and column.type == "large_string"  # type: ignore[union-attr]


def as_text(column: Column) -> Column:
    """Numbers in decimal, true as "1" and NaN as a null."""
    import pyarrow as pa

    if isinstance(column, np.ndarray):
        column = pa.array(
            column.view(np.uint8) if column.dtype == bool else column, from_pandas=True
        )
    return column if isinstance(column, Unreadable) else column.cast(pa.large_string())


def as_numbers(column: Column, name: str) -> Array:
    """The column's numbers, with NaN for a null."""
    if isinstance(column, np.ndarray):
        return column
    arrow: Arrow = column
    if is_text(arrow) and arrow.null_count < len(arrow):
        row = int(np.argmax(arrow.is_valid()))
        raise InputError(
            f"expected a number, found the text {arrow[row].as_py()[:80]!r}", row, name
        )
    numbers: Array = arrow.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return numbers


def as_tensor(column: Column, spec: Input) -> Array:
    """A dense array of the input's dtype and shape. No integer is rounded or wrapped on the way."""
    values = _shaped(as_numbers(column, spec.name), spec)
    if values.dtype == spec.dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(spec.dtype)
    if cast.dtype.kind != "f" and not np.can_cast(values.dtype, cast.dtype):
        wrong = np.argwhere(cast != values)
        if len(wrong):
            found = values[tuple(wrong[0])]
            reason = f"expected {spec.dtype}, found {'a null' if np.isnan(found) else found}"
            raise InputError(reason, int(wrong[0][0]), spec.name)
    return cast


def _shaped(values: Array, spec: Input) -> Array:
    found = values.shape[1:]
    if found == spec.shape:
        return values
    if len(found) == len(spec.shape):
        if all(want in (size, -1) for want, size in zip(spec.shape, found, strict=True)):
            return values
    elif -1 not in spec.shape and np.prod(found) == spec.width:
        return values.reshape(len(values), *spec.shape)
    expected = f"shape {spec.shape}" if spec.shape else "one number"
    raise InputError(f"expected {expected} per row, found shape {found}", column=spec.name)
