"""The one table type behind every interface."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shortlist.errors import InputError

Array: TypeAlias = NDArray[Any]
Arrow: TypeAlias = Any
"""A pyarrow.Array. pyarrow is imported only once a request holds text or nulls."""


@dataclass(frozen=True)
class Unreadable:
    """A column of dates, mixed objects or the like. It is an error only if a model needs it."""

    reason: str
    row: int | None = None


class Levels(np.ndarray[Any, np.dtype[Any]]):
    """The numbers that name the categories of a pandas column, where its codes are others."""


Column: TypeAlias = Array | Arrow | Unreadable
"""Numbers as an ndarray of one row per candidate; text, or integers with nulls, as Arrow."""


@dataclass(slots=True)
class Frame:
    """Columns by position, with or without names.

    Plain numbers lie side by side in `matrix`, in any memory layout, so that a kernel reads the
    caller's own buffer. The positions in `others` are not in it.
    """

    rows: int
    matrix: Array | None = None
    names: tuple[str, ...] | None = None
    others: Mapping[int, Column] = field(default_factory=dict)
    ordered: bool = True
    """False for a dict or a JSON object, whose columns may bind by name only."""

    @property
    def width(self) -> int:
        return len(self.others) + (0 if self.matrix is None else self.matrix.shape[1])

    def matrix_columns(self) -> dict[int, int]:
        """Where each position that is not in `others` lies in the matrix."""
        plain = (position for position in range(self.width) if position not in self.others)
        return {position: column for column, position in enumerate(plain)}

    def column(self, position: int) -> Column:
        if position not in self.others:
            assert self.matrix is not None
            return self.matrix[:, position - sum(other < position for other in self.others)]
        column = self.others[position]
        if isinstance(column, Unreadable):
            raise InputError(
                column.reason, column.row, self.names[position] if self.names else None
            )
        return column

    def take(self, rows: Array) -> "Frame":
        """The rows at these indices."""
        matrix = None if self.matrix is None else self.matrix[rows]
        others = {position: take(column, rows) for position, column in self.others.items()}
        return Frame(len(rows), matrix, self.names, others, self.ordered)

    def extended(self, columns: Mapping[str, Column], rows: int) -> "Frame":
        """This frame, which is named or empty, with more columns on its right."""
        others = {**self.others, **dict(enumerate(columns.values(), self.width))}
        return Frame(rows, self.matrix, (*(self.names or ()), *columns), others, self.ordered)


EMPTY = Frame(0, names=())


def take(column: Column, rows: Array) -> Column:
    if isinstance(column, Unreadable):
        return column
    return column[rows] if isinstance(column, np.ndarray) else column.take(rows)
