"""A user's table of profiles, as the compiler needs it before the model's inputs are known."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shortlist.errors import InputError
from shortlist.files import NUMBER, Options, Table, open_table
from shortlist.files.chunks import Chunk, Place
from shortlist.files.convert import convert, is_string
from shortlist.inputs.casts import is_text
from shortlist.inputs.frame import Arrow, Frame
from shortlist.inputs.tables import as_frame
from shortlist.inputs.times import moment
from shortlist.runtime.engine import StoredScope
from shortlist.schema import DataType, Input

HEAD_ROWS = 512
SAMPLE_ROWS = 20_000

_GUESSES = (pa.int64(), NUMBER, pa.list_(pa.int64()), pa.list_(NUMBER))
_KEPT: dict[str, DataType] = {"float16": "float32", "float32": "float32", "float64": "float64"}


@dataclass(frozen=True)
class Profiles:
    scope: StoredScope
    table: Table
    key: str
    head: Frame
    """The first rows, for the compiler to learn the names from and to check itself on."""
    attributes: tuple[Input, ...]
    default: Table | None
    time: float
    """When the profiles were current, in seconds since 1970."""

    def locate(self, error: InputError) -> InputError | None:
        """The error with its place in the file, if it is about a column of `head`."""
        if error.column is None or self.table.find(error.column) is None:
            return None
        return locate(_first_chunks(self.table, HEAD_ROWS), error)


def locate(places: Sequence[Place], error: InputError) -> InputError:
    """For an error whose row counts through all of these places."""
    row = error.row
    for place in places:
        if row is None or row < len(place.rows):
            return place.locate(InputError(error.reason, row, error.column))
        row -= len(place.rows)
    return error


def open_profiles(
    scope: StoredScope,
    source: object,
    key: str,
    default: object,
    attributes: Sequence[str],
    options: Options | None,
    as_of: object = None,
) -> Profiles | None:
    if source is None:
        if default is not None or attributes:
            what = "attributes need" if attributes else f"a default {scope} needs"
            raise InputError(f"{what} a table of {scope}s; give one with --{scope}s")
        return None
    table = open_keyed(source, key, options)
    current = table_time(table, as_of)
    table.require(key, f"the ids (--{scope}-key names another)")
    head = _first_rows(table, HEAD_ROWS)
    names = {name: table.require(name, "an attribute") for name in attributes}
    try:
        kept = tuple(_attribute(table, head, name, stored) for name, stored in names.items())
    except InputError as error:
        raise locate(_first_chunks(table, HEAD_ROWS), error) from None
    if isinstance(default, Mapping):
        default = {name: _one_row(value) for name, value in default.items()}
    fallback = None if default is None else open_table(default, options)
    return Profiles(scope, table, key, head, kept, fallback, current)


def table_time(table: Table | None, as_of: object) -> float:
    """Unless the user says, a table is as old as its oldest file, and one in memory is new."""
    now = time.time()
    if as_of is None:
        files = () if table is None else table.files
        return min([now, *(file.stat().st_mtime for file in files)])
    with suppress(ValueError):
        as_of = float(as_of) if isinstance(as_of, str) else as_of
    try:
        given = moment(as_of)
    except InputError as error:
        raise InputError(f"as_of: {error}") from None
    if not given <= now:
        raise InputError(f"expected as_of in the past, found {as_of}; live changes would be lost")
    return given


def open_keyed(source: object, key: str, options: Options | None) -> Table:
    return open_table(source, replace(options or Options(), expect=(key,)))


def read_sample(source: object, options: Options | None) -> Frame:
    if isinstance(source, np.ndarray):
        return as_frame(source[:SAMPLE_ROWS])
    return _first_rows(open_table(source, options), SAMPLE_ROWS)


def _one_row(value: object) -> object:
    return value[np.newaxis] if isinstance(value, np.ndarray) else [value]


def _first_chunks(table: Table, count: int) -> list[Chunk]:
    chunks, rows = [], 0
    for load in table.loaders():
        chunks.append(load())
        if (rows := rows + chunks[-1].data.num_rows) >= count:
            break
    if not rows:
        raise InputError(f"{table.name}: expected at least one row, found none")
    return chunks


def _first_rows(table: Table, count: int) -> Frame:
    """Text that spells numbers or vectors is read as such."""
    head = pa.concat_batches([chunk.data for chunk in _first_chunks(table, count)])[:count]
    columns = [_guessed(column, table.sources[0].decimal) for column in head.columns]
    return as_frame(pa.record_batch(columns, names=table.names))


def _guessed(column: Arrow, decimal: str | None) -> Arrow:
    for kind in _GUESSES if is_string(column.type) else ():
        with suppress(InputError):
            return convert(column, kind, "", Options(), decimal)
    return column


def _attribute(table: Table, head: Frame, name: str, stored: str) -> Input:
    """The type in which to keep a column. `head` is the table's first rows."""
    column = head.column(table.names.index(stored))
    if is_text(column):
        return Input(name, "category")
    if not isinstance(column, np.ndarray):
        column = np.empty(0, np.int64)
    spec = Input(name, _KEPT.get(column.dtype.name, "int64"), column.shape[1:])
    wider = replace(spec, dtype="float64")
    for choice in dict.fromkeys([spec, wider]):
        if _all_fit(table, choice):
            return choice
    return wider if spec.shape else Input(name, "category")


def _all_fit(table: Table, spec: Input) -> bool:
    """A column of text can start with integers, and go on with fractions or with words."""
    types = table.types_for([spec])
    if None in types.values():
        return True
    try:
        return all(chunk.data for chunk in table.chunks(types))
    except InputError:
        return False
