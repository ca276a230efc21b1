"""Gives a column the wanted type, or says which cell does not fit."""

import json
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError, preview
from shortlist.files.options import Options
from shortlist.inputs.frame import Arrow
from shortlist.inputs.times import as_seconds
from shortlist.schema import Input

__all__ = ["MISSING", "NUMBER", "TEXT", "TIME", "convert", "input_type", "is_list", "is_string"]

NUMBER = pa.float64()
TIME = pa.timestamp("us", "UTC")
TEXT = pa.string()
"""When asked for, it reads an empty cell as null."""
MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "null", "NULL", "Null", "None", "\\N")
"""How a missing number is spelled, besides NaN."""

# Other spellings of numbers, as patterns for Arrow, each with its plain form.
_SIGNS = ((r"^(?:\((\d.*)\)|(\d.*)-|\x{2212}(.*))$", r"-\1\2\3"), (r"^\+", ""))
_WORDS = (("(?i)^true$", "1"), ("(?i)^false$", "0"))
_ZERO_FRACTION = (r"^(-?\d+)\.0*$", r"\1")
_THOUSANDS = r"^-?[1-9]\d?\d?((,\d\d\d)+\.\d+|(,\d\d\d){%d,}|([ ']\d\d\d)+(\.\d+)?)$"
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")

_FAILURES = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def is_string(kind: Arrow) -> bool:
    return bool(kind.id in (pa.lib.Type_STRING, pa.lib.Type_LARGE_STRING, pa.lib.Type_STRING_VIEW))


def is_list(kind: Arrow) -> bool:
    return bool(kind.id in (pa.lib.Type_LIST, pa.lib.Type_LARGE_LIST, pa.lib.Type_FIXED_SIZE_LIST))


def input_type(spec: Input, stored: Arrow) -> Arrow | None:
    """What to ask of a column of type `stored` for a model's input. Only text needs parsing."""
    if not is_string(stored.value_type if pa.types.is_dictionary(stored) else stored):
        return None
    if not spec.dtype.startswith(("float", "int", "bool")):
        return None
    kind = NUMBER if spec.dtype.startswith("float") else pa.int64()
    return pa.list_(kind) if spec.shape else kind


def convert(
    column: Arrow, kind: Arrow, name: str, options: Options, decimal: str | None = None
) -> Arrow:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_string(column.type):
        column = column.cast(TEXT)
    if kind == TIME:
        micros = np.rint(as_seconds(column, name, options.times) * 1e6)
        return pa.array(micros, from_pandas=True).cast(pa.int64(), safe=False).cast(TIME)
    if column.type != TEXT:
        exact = not (pa.types.is_floating(kind) and pa.types.is_integer(column.type))
        return _checked(lambda part: part.cast(kind, safe=exact), column, kind, name)
    if is_string(kind):
        return pc.if_else(pc.equal(column, ""), None, column).cast(kind)
    if is_list(kind):
        return _checked(lambda part: _vectors(part, kind), column, kind, name)
    return _checked(lambda part: _numbers(part, kind, decimal), column, kind, name)


def _checked(cast: Callable[[Arrow], Arrow], column: Arrow, kind: Arrow, name: str) -> Arrow:
    try:
        return cast(column)
    except _FAILURES:
        low, high = 0, len(column)
    # Arrow does not say which cell it failed on.
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cast(column[low:middle])
            low = middle
        except _FAILURES:
            high = middle
    found = column[low].as_py() if len(column) else str(column.type)
    reason = f"expected {_expected(kind)}, found {preview([found])}; {_advice(found, kind)}"
    raise InputError(reason, low if len(column) else None, name)


def _expected(kind: Arrow) -> str:
    if is_list(kind):
        return "a vector such as [1, 2, 3]"
    if pa.types.is_integer(kind):
        return "an integer of up to 64 bits"
    return "a number" if pa.types.is_floating(kind) else str(kind)


def _advice(found: object, kind: Arrow) -> str:
    digits = str(found).strip(" -").replace(",", "").replace(".", "")
    if pa.types.is_floating(kind) and digits.isdigit():
        return "if that is its decimal mark say so with --decimal, or else take the marks out"
    return "correct the cell, or empty it if the value is missing"


def _numbers(text: Arrow, kind: Arrow, decimal: str | None) -> Arrow:
    """Each step is taken only if the cheaper ones before it leave a cell that is no number."""
    if decimal == "," and len(text):
        validity, offsets, data = text.buffers()
        buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().translate(_SWAPPED_MARKS))]
        text = pa.Array.from_buffers(TEXT, len(text), buffers, offset=text.offset)
    with suppress(pa.ArrowInvalid):
        return text.cast(kind)
    with suppress(pa.ArrowInvalid):
        return _without_missing(text).cast(kind)
    text = _without_missing(pc.utf8_normalize(text, "NFKC"))
    for spelling, plain in _SIGNS:
        text = pc.replace_substring_regex(text, spelling, plain)
    # Unless the decimal mark is known, "1,234" could be either of two numbers and is left to fail.
    grouped = pc.match_substring_regex(text, _THOUSANDS % (1 if decimal else 2))
    text = pc.if_else(grouped, pc.replace_substring_regex(text, "[, ']", ""), text)
    for spelling, plain in _WORDS if pa.types.is_floating(kind) else (*_WORDS, _ZERO_FRACTION):
        text = pc.replace_substring_regex(text, spelling, plain)
    return text.cast(kind)


def _without_missing(text: Arrow) -> Arrow:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)


def _vectors(text: Arrow, kind: Arrow) -> Arrow:
    """From "[1, 2]", numpy's "[1 2]" or a bare "1;2". Nested brackets are read in row order."""
    text = pc.if_else(pc.equal(text, ""), None, text)
    spaced = pc.replace_substring_regex(text.fill_null(""), r"[\[\](){},;|]", " ")
    words = pc.ascii_split_whitespace(spaced)
    flat = words.flatten()
    filled = pc.not_equal(flat, "")
    before = np.r_[0, np.cumsum(filled.to_numpy(zero_copy_only=False))]
    offsets = pa.array(before[words.offsets.to_numpy()], pa.int32())
    values = _numbers(flat.filter(filled), kind.value_type, None)
    return pa.ListArray.from_arrays(offsets, values, mask=text.is_null()).cast(kind)


def as_text(column: Arrow) -> Arrow:
    """Any column as the text that a delimited file holds for it. Nested values become JSON."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    try:
        return column.cast(TEXT)
    except _FAILURES:
        return pa.array([_spelled(value) for value in column.to_pylist()], TEXT)


def _spelled(value: object) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(value)
