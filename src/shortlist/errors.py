"""Every refusal says where, what was expected, what was found and what to do."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice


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
