"""Every refusal says where, what was expected, what was found and what to do."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from numpy.typing import NDArray


class ShortlistError(Exception):
    """The base of every error that Shortlist raises on purpose."""


class ModelError(ShortlistError):
    """A model file or bundle that is damaged, or that cannot be scored rightly."""


class InputError(ShortlistError):
    """A request, table or option that does not fit.

    `row` (from 0) and `column` locate a bad cell, so that a caller which knows the file it came
    from can say so.
    """

    def __init__(self, reason: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(reason, row, column)
        self.reason, self.row, self.column = reason, row, column

    def __str__(self) -> str:
        row = [] if self.row is None else [f"row {self.row}"]
        column = [] if self.column is None else [f"input {self.column!r}"]
        return f"{', '.join(row + column)}: {self.reason}" if row or column else self.reason

    def at_row(self, row: int | None) -> Self:
        """The same error at another row."""
        return type(self)(self.reason, row, self.column)


@contextmanager
def among(rows: "Sequence[int] | NDArray[Any]", shared: Container[str] = ()) -> Iterator[None]:
    """Moves an error in a part of a table to its row in the whole. The part holds these `rows`.

    An error in one of the `shared` columns, which have a single row for all, stays where it is.
    """
    try:
        yield
    except InputError as error:
        if error.row is None or error.column in shared:
            raise
        raise error.at_row(int(rows[error.row])) from None


class TooLargeError(InputError):
    """A request past a stated limit. Sending it again cannot help."""


class NotFoundError(ShortlistError):
    """The server has no such model or version."""


class UnauthenticatedError(ShortlistError):
    """The call carried no valid token."""


class ForbiddenError(ShortlistError):
    """The token does not allow this call."""


class OverloadedError(ShortlistError):
    """The server's queue is full. Try again later, or elsewhere."""


class ExpiredError(ShortlistError):
    """The deadline passed before the answer was ready."""


class UnavailableError(ShortlistError):
    """The server, or a store behind it, cannot be reached."""


def repeated(names: Iterable[str]) -> list[str]:
    """The names that come more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def preview(values: Iterable[object], most: int = 5) -> str:
    """The first few values, each cut short, for a message whose size must not follow the input."""
    shown = [repr(value)[:80] for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))
