"""A checked batch of events, in columns, cut down to what the declared features need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_digest

from shortlist.features.declarations import Counter, Declarations
from shortlist.features.state.keys import (
    ABSENT,
    Texts,
    code_of,
)
from shortlist.inputs.frame import Array, Arrow

REQUEST_ID = "request_id"
REQUIRED = ("action", "user", "item")
MOST_PLAYS = 2**16 - 1
EVENT_ID = np.dtype("V16")
"""The hash of an event's id."""
CARRIED = np.dtype([("real", "<f8"), ("whole", "<i8")])
"""An item attribute that an event carries: NaN if it has none. `whole` keeps a long id exact."""


@dataclass(frozen=True)
class Events:
    ids: Array
    times: Array
    codes: Mapping[str, Array]
    """Of the action, the user, the item and each field that something is counted by."""
    amounts: Mapping[str, Array]
    """Feedback and summed fields, with 0 where an event has none."""
    carried: Mapping[str, Array]
    """By the name of each attribute that a session gives."""
    texts: Texts
    """Of the items."""
    actions: frozenset[str]
    log_rows: Arrow = None
    """The events as a table for the event log, if there is one."""

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Array) -> "Events":
        codes, amounts, carried = (
            {name: values[rows] for name, values in columns.items()}
            for columns in (self.codes, self.amounts, self.carried)
        )
        log_rows = None if self.log_rows is None else self.log_rows.take(rows)
        ids, times = self.ids[rows], self.times[rows]
        return Events(ids, times, codes, amounts, carried, self.texts, self.actions, log_rows)

    def of(self, *actions: str) -> Array:
        """True for the events with one of these actions."""
        found: Array = self.codes["action"] == code_of(actions[0])
        return found | self.of(*actions[1:]) if actions[1:] else found

    def counted(self, counter: Counter) -> tuple[Array, Array]:
        """The rows that add to a counter, and how much each adds."""
        wanted = self.of(*counter.action)
        for name in counter.by:
            wanted &= self.codes[name] != ABSENT
        rows = np.flatnonzero(wanted)
        return rows, self.amounts[counter.sum][rows] if counter.sum else np.ones(len(rows))

    def lacking(self, declarations: Declarations) -> dict[str, Array]:
        """For each field that a counter is by, the events that it cannot count for want of it."""
        found: dict[str, Array] = {}
        for counter in declarations.counter.values():
            for name in set(counter.by).difference(REQUIRED):
                if (rows := (self.codes[name] == ABSENT) & self.of(*counter.action)).any():
                    found[name] = rows | found.get(name, False)
        return found


def joined(batches: Sequence[Events]) -> Events:
    if len(batches) == 1:
        return batches[0]

    def columns(parts: list[Mapping[str, Array]]) -> dict[str, Array]:
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    log_rows = None
    if batches[0].log_rows is not None:
        import pyarrow as pa

        log_rows = pa.concat_batches([batch.log_rows for batch in batches])
    return Events(
        np.concatenate([batch.ids for batch in batches]),
        np.concatenate([batch.times for batch in batches]),
        columns([batch.codes for batch in batches]),
        columns([batch.amounts for batch in batches]),
        columns([batch.carried for batch in batches]),
        {code: text for batch in batches for code, text in batch.texts.items()},
        frozenset().union(*(batch.actions for batch in batches)),
        log_rows,
    )


def id_hashes(ids: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(map(xxh3_128_digest, ids)), EVENT_ID)


def first_of_each(ids: Array) -> Array:
    """True for the first event with each id."""
    halves = np.sort(np.ascontiguousarray(ids).view("<u8")[::2])
    first = np.full(len(ids), (halves[1:] != halves[:-1]).all())
    if not first.all():
        first[np.unique(ids.view(f"S{ids.itemsize}"), return_index=True)[1]] = True
    return first


def none_carried(count: int) -> Array:
    return np.full(count, np.array((np.nan, 0), CARRIED))
