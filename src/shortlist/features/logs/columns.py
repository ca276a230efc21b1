"""Columns as Arrow, for the files that logs and training rows are written to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.features.state.keys import ABSENT, as_codes, spelled
from shortlist.inputs.casts import is_text
from shortlist.inputs.frame import Arrow, Column


def to_arrow(column: Column) -> Arrow:
    """A vector becomes a list."""
    if not isinstance(column, np.ndarray):
        return column
    values = pa.array(column.ravel(), pa.string() if column.dtype == object else None)
    for axis in reversed(range(1, column.ndim)):
        lists = int(np.prod(column.shape[:axis]))
        values = pa.ListArray.from_arrays(np.arange(lists + 1) * column.shape[axis], values)
    return values


def id_text(column: Column, name: str) -> Arrow:
    """Ids are written as text, so that files agree whichever way callers spelt them."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    if is_text(column):
        text: Arrow = column
        return pc.if_else(pc.equal(text, ""), None, text).cast(pa.string())
    texts: dict[int, str] = {}
    codes = as_codes(column, name, texts)
    return pa.array(spelled(codes, texts), pa.string(), mask=codes == ABSENT)
