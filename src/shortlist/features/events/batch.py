"""A checked batch of events, in columns, cut down to what the declared features need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Counter, Declarations
from shortlist.features.events.times import as_seconds, check_times
from shortlist.features.state.keys import ABSENT, Texts, as_codes, code_of, plain_action, spelled
from shortlist.inputs.binding import Names
from shortlist.inputs.casts import as_numbers, is_text
from shortlist.inputs.frame import Array, Column, Frame

FEEDBACK = ("finished", "watch_time", "plays", "liked", "shared")
_REQUIRED = ("action", "user", "item")
LONGEST_ID = 256
LARGEST_AMOUNT = 1e18
"""Far enough below the largest float32 that no sum becomes infinite."""


@dataclass(frozen=True)
class Events:
    ids: list[bytes]
    times: Array
    codes: Mapping[str, Array]
    """Of the action, the user, the item and each field that something is counted by."""
    amounts: Mapping[str, Array]
    """Feedback and summed fields, with 0 where an event has none."""
    texts: Texts
    """Of the items."""
    actions: frozenset[str]

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Array) -> "Events":
        return Events(
            [self.ids[row] for row in rows.tolist()],
            self.times[rows],
            {name: codes[rows] for name, codes in self.codes.items()},
            {name: amounts[rows] for name, amounts in self.amounts.items()},
            self.texts,
            self.actions,
        )

    def firsts(self) -> Array:
        """True for the first event with each id."""
        rows = dict(zip(reversed(self.ids), reversed(range(len(self))), strict=True))
        first = np.zeros(len(self), bool)
        first[list(rows.values())] = True
        return first

    def of(self, *actions: str) -> Array:
        """True for the events with one of these actions."""
        found: Array = np.logical_or.reduce([self.codes["action"] == code_of(a) for a in actions])
        return found

    def counted(self, counter: Counter) -> tuple[Array, Array]:
        """The rows that add to a counter, and how much each adds."""
        wanted = self.of(*counter.action)
        for name in counter.by:
            wanted &= self.codes[name] != ABSENT
        rows = np.flatnonzero(wanted)
        return rows, self.amounts[counter.sum][rows] if counter.sum else np.ones(len(rows))


def joined(batches: Sequence[Events]) -> Events:
    if len(batches) == 1:
        return batches[0]
    return Events(
        list(chain.from_iterable(batch.ids for batch in batches)),
        np.concatenate([batch.times for batch in batches]),
        {name: np.concatenate([b.codes[name] for b in batches]) for name in batches[0].codes},
        {name: np.concatenate([b.amounts[name] for b in batches]) for name in batches[0].amounts},
        {code: text for batch in batches for code, text in batch.texts.items()},
        frozenset().union(*(batch.actions for batch in batches)),
    )


def find_field(names: Names, name: str) -> int | None:
    """`user_id` and `item_id` stand for `user` and `item`."""
    position = names.find(name)
    return names.find(f"{name}_id") if position is None and name in ("user", "item") else position


def key_fields(declarations: Declarations) -> list[str]:
    return [*_REQUIRED, *sorted(declarations.everything.fields.difference(_REQUIRED))]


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


def read_events(frame: Frame, declarations: Declarations) -> Events:
    """Raises InputError for the first bad cell, so that a batch is taken whole or not at all."""
    columns, everything = EventColumns(frame), declarations.everything
    times = as_seconds(columns.require("time"))
    check_times(times)
    spellings: dict[str, dict[int, str]] = {name: {} for name in _REQUIRED}
    codes = {
        name: _present(as_codes(columns.require(name), name, spellings[name]), name)
        for name in _REQUIRED
    }
    texts = spellings["item"]
    distinct, places = np.unique(codes["action"], return_inverse=True)
    actions = list(map(plain_action, spelled(distinct, spellings["action"])))
    codes["action"] = np.array(list(map(code_of, actions)), np.int64)[places]
    if long := [code for code, text in texts.items() if len(text) > LONGEST_ID]:
        row = int(np.isin(codes["item"], long).argmax())
        raise InputError(f"expected an id of at most {LONGEST_ID} characters", row, "item")
    for name in everything.fields - codes.keys():
        column = columns.get(name)
        codes[name] = np.full(frame.rows, ABSENT) if column is None else as_codes(column, name)
    amounts = {n: amounts_of(columns.get(n), n, frame.rows) for n in number_fields(declarations)}
    return Events(_ids(columns.require("id")), times, codes, amounts, texts, frozenset(actions))


def _present(codes: Array, name: str) -> Array:
    if (absent := codes == ABSENT).any():
        raise InputError("expected an integer or text, found none", int(absent.argmax()), name)
    return codes


def _ids(column: Column) -> list[bytes]:
    """Ids stay as they are, unhashed: those made in order then share the store's pages."""
    values: Any = column
    if is_text(column):
        encoded = values.fill_null("").view("large_binary")
        ids: list[bytes] = encoded.to_numpy(zero_copy_only=False).tolist()
    else:
        codes = _present(as_codes(column, "id"), "id")
        exact = isinstance(column, np.ndarray) and column.dtype.kind == "f"
        ids = [b"%d" % number for number in (codes if exact else values).tolist()]
    lengths = np.fromiter(map(len, ids), np.intp, len(ids))
    if (wrong := (lengths == 0) | (lengths > LONGEST_ID)).any():
        row = int(wrong.argmax())
        raise InputError(f"expected 1 to {LONGEST_ID} bytes, found {lengths[row]}", row, "id")
    return ids


def amounts_of(column: Column | None, name: str, rows: int) -> Array:
    if column is None:
        return np.zeros(rows)
    amounts = as_numbers(column, name).astype(np.float64)
    if amounts.ndim != 1:
        raise InputError("expected a number, found a list", column=name)
    if (wrong := np.abs(amounts) > LARGEST_AMOUNT).any():
        row = int(wrong.argmax())
        raise InputError(f"expected at most {LARGEST_AMOUNT}, found {amounts[row]}", row, name)
    amounts[np.isnan(amounts)] = 0
    return amounts
