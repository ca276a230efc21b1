"""What every format supplies: a file is parts, and a part is chunks that know their place."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.inputs.frame import Array, Arrow

Types: TypeAlias = Mapping[str, Arrow | None]
"""The columns to read, each with its Arrow type, or with None to leave it as it is stored."""


@dataclass(frozen=True)
class Place:
    """Where some rows are in their file."""

    file: str
    rows: range | Array
    """From 1, not counting the header."""
    lines: Array | None = None

    def locate(self, error: InputError) -> InputError:
        """The same refusal, for a reader who has the file open."""
        where = [self.file]
        if error.row is not None:
            line = "" if self.lines is None else f" (line {self.lines[error.row]})"
            where.append(f"row {self.rows[error.row]}{line}")
        if error.column is not None:
            where.append(f"column {error.column!r}")
        return InputError(f"{', '.join(where)}: {error.reason}")

    @contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.locate(error) from None


@dataclass(frozen=True)
class Chunk(Place):
    data: Arrow = field(kw_only=True)
    """A pyarrow.RecordBatch with the columns in the order asked for. It may have no rows."""
    size: float = field(kw_only=True)
    """Its share of `Table.size`."""
    records: Arrow | None = field(default=None, kw_only=True)
    """Each row of a delimited file as it was written, with its line end."""


Loader: TypeAlias = Callable[[], Chunk]
"""Does the costly half of reading a chunk, on any thread."""


class Part(Protocol):
    """A stretch of a file that another process can read. Its chunks do not depend on `types`."""

    def loaders(self, types: Types) -> Iterator[Loader]:
        """A format may give a column in any type from which `convert` gets the wanted one."""


@dataclass(frozen=True)
class ColumnRoles:
    """What a file without names of its own says about its columns."""

    features: tuple[str, ...] | None = None
    """The columns that stand for a model's inputs, in order."""
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class OpenFile:
    """One open file."""

    name: str
    format: str
    schema: Arrow
    size: float
    parts: Callable[[], Iterator[Part]]
    rows: int | None = None
    layout: ColumnRoles = field(default_factory=ColumnRoles)
    separator: str | None = None
    decimal: str | None = None
    quotes: bool = True


def batch_of(columns: Mapping[str, Arrow], rows: int) -> Arrow:
    """A RecordBatch that keeps its length even with no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{file}: cannot decode the text ({error}); save it as UTF-8, or give its --encoding"
        ) from None
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {file}: {reason}") from None
