"""Checks a table of events, and reads from it the fields that the declared features need."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.batch import (
    CARRIED,
    MOST_PLAYS,
    REQUIRED,
    Events,
    id_hashes,
    none_carried,
)
from shortlist.features.events.times import check_times
from shortlist.features.state.keys import (
    ABSENT,
    as_bytes,
    as_codes,
    code_of,
    plain_action,
    spelled,
)
from shortlist.inputs.binding import Names
from shortlist.inputs.casts import as_numbers, is_text
from shortlist.inputs.frame import Array, Column, Frame
from shortlist.inputs.times import as_seconds

FEEDBACK = ("finished", "watch_time", "plays", "liked", "shared")
LONGEST_ID = 256
LARGEST_AMOUNT = 1e18
"""Far enough below the largest float32 that no sum becomes infinite."""


def find_field(names: Names, name: str) -> int | None:
    """`user_id` and `item_id` stand for `user` and `item`."""
    position = names.find(name)
    return names.find(f"{name}_id") if position is None and name in ("user", "item") else position


def key_fields(declarations: Declarations) -> list[str]:
    return [*REQUIRED, *sorted(declarations.everything.fields.difference(REQUIRED))]


def number_fields(declarations: Declarations) -> list[str]:
    summed = {counter.sum for counter in declarations.counter.values() if counter.sum}
    return sorted(summed.union(FEEDBACK if declarations.session else ()))


class EventColumns:
    """A table's columns by name."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._names = frame, Names(frame.names or ())

    def get(self, name: str) -> Column | None:
        position = find_field(self._names, name)
        return None if position is None else self._frame.column(position)

    def require(self, name: str) -> Column:
        column = self.get(name) if self._frame.rows else np.empty(0, np.int64)
        if column is None:
            found = preview(self._frame.names or (), 12) or "no names"
            raise InputError(f"expected {name!r} in every event, found {found}")
        return column

    def codes(self, name: str) -> Array:
        """Of an optional field."""
        column = self.get(name)
        return np.full(self._frame.rows, ABSENT) if column is None else as_codes(column, name)

    def amounts(self, name: str) -> Array:
        """Of an optional field, with 0 where an event has none."""
        if (column := self.get(name)) is None:
            return np.zeros(self._frame.rows)
        amounts = as_numbers(column, name).astype(np.float64)
        if amounts.ndim != 1:
            raise InputError("expected a number, found a list", column=name)
        amounts[np.isnan(amounts)] = 0
        _refuse(np.abs(amounts) > LARGEST_AMOUNT, f"at most {LARGEST_AMOUNT}", amounts, name)
        return amounts

    def carried(self, name: str) -> Array:
        """Only a single number, or its text, can stand in for an item's attribute."""
        found = none_carried(self._frame.rows)
        with suppress(InputError):
            column: Any = self.get(name)
            if isinstance(column, np.ndarray) and column.ndim == 1:
                found["real"] = column
                found["whole"] = np.where(np.abs(found["real"]) < 2**63, column, 0)
            elif column is not None and not isinstance(column, np.ndarray):
                distinct = column.dictionary_encode(null_encoding="encode")
                values = np.array(list(map(_carried, distinct.dictionary.tolist())), CARRIED)
                found = values[distinct.indices.to_numpy()]
        return found


def _carried(value: str | int | None) -> tuple[float, int]:
    if str(code := code_of(value)) == str(value):
        return code, code
    with suppress(ValueError, TypeError):
        real = float(value)  # type: ignore[arg-type]
        return real, int(real) if abs(real) < 2**63 else 0
    return np.nan, 0


def read_events(frame: Frame, declarations: Declarations, also: Sequence[str] = ()) -> Events:
    """Raises InputError for the first bad cell, so that a batch is taken whole or not at all.

    `also` names more fields to give the codes of.
    """
    columns = EventColumns(frame)
    times = as_seconds(columns.require("time"))
    check_times(times)
    texts: dict[int, str] = {}
    words: dict[int, str] = {}
    codes = {
        name: _present(as_codes(columns.require(name), name, spellings), name)
        for name, spellings in zip(REQUIRED, (words, None, texts), strict=True)
    }
    distinct = np.sort(np.unique(codes["action"]))
    actions = list(map(plain_action, spelled(distinct, words)))
    places = distinct.searchsorted(codes["action"])
    codes["action"] = np.array(list(map(code_of, actions)), np.int64)[places]
    if long := [code for code, text in texts.items() if len(text) > LONGEST_ID]:
        row = int(np.isin(codes["item"], long).argmax())
        raise InputError(f"expected an id of at most {LONGEST_ID} characters", row, "item")
    codes |= {
        n: columns.codes(n) for n in (*declarations.everything.fields, *also) if n not in codes
    }
    amounts = {name: columns.amounts(name) for name in number_fields(declarations)}
    if any(session.value == "plays" for session in declarations.session.values()):
        plays = amounts["plays"]
        wrong = plays != plays.clip(0, MOST_PLAYS) // 1
        _refuse(wrong, f"a count from 0 to {MOST_PLAYS}", plays, "plays")
    carried = {name: columns.carried(name) for name in declarations.carried()}
    ids = id_hashes(_ids(columns.require("id")))
    return Events(ids, times, codes, amounts, carried, texts, frozenset(actions))


def _refuse(wrong: Array, expected: str, values: Array, name: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"expected {expected}, found {values[row]}", row, name)


def _present(codes: Array, name: str) -> Array:
    if (absent := codes == ABSENT).any():
        raise InputError("expected an integer or text, found none", int(absent.argmax()), name)
    return codes


def _ids(column: Column) -> list[bytes]:
    values: Any = column
    if is_text(column):
        ids = as_bytes(values.fill_null("") if values.null_count else values)
    else:
        codes = _present(as_codes(column, "id"), "id")
        exact = isinstance(column, np.ndarray) and column.dtype.kind == "f"
        ids = [b"%d" % number for number in (codes if exact else values).tolist()]
    lengths = np.fromiter(map(len, ids), np.intp, len(ids))
    _refuse((lengths == 0) | (lengths > LONGEST_ID), f"1 to {LONGEST_ID} bytes", lengths, "id")
    return ids
