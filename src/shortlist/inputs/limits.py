"""Limits on the size of a request, checked by counts before the work that they bound."""

from shortlist.errors import TooLargeError

MAX_COLUMNS = 100_000
MAX_SLOW_COLUMNS = 5_000
"""Columns of text, lists or integers with nulls. Each takes tens of microseconds to read."""


def check_candidates(count: int, most: int) -> None:
    if count > most:
        raise TooLargeError(f"expected at most {most} candidates, found {count}; split the request")


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise TooLargeError(f"expected at most {MAX_COLUMNS} columns, found {count}")


def check_slow_columns(count: int) -> None:
    if count > MAX_SLOW_COLUMNS:
        raise TooLargeError(
            f"expected at most {MAX_SLOW_COLUMNS} columns of text, lists or integers with nulls, "
            f"found {count}; send numbers as floats, or as one list"
        )
