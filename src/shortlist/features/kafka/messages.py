"""Turns a topic's JSON messages into calls, and finds the messages that a call refuses.

A message is an event, or one of these profile changes:

    {"upsert": {"items": [{"item_id": 7, "price": 0.5}]}}      or "users"
    {"remove": {"items": [9]}}                                 or "users"
    {"forget": {"user": 42}}
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, repeat
from typing import Any, Protocol

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from shortlist.errors import InputError, preview
from shortlist.features.declarations import Declarations
from shortlist.features.events.frames import flattened, loose_column, time_column
from shortlist.features.events.mapping import NESTED, OTHER_NAMES, Reading, by_action
from shortlist.inputs.casts import as_numbers
from shortlist.inputs.frame import EMPTY, Array, Column, Frame, Unreadable
from shortlist.schema import fold

CHANGES = frozenset(("upsert", "remove", "forget"))
Body = dict[str, Any]
Reject = Callable[["Message", str], None]


class Message(Protocol):
    """As confluent-kafka gives it."""

    def value(self) -> Any: ...
    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...


def parsed(messages: list[Message], reject: Reject) -> tuple[list[Message], list[Body]]:
    """Those that are JSON objects, and the objects."""
    try:
        bodies = [orjson.loads(message.value()) for message in messages]
        if set(map(type, bodies)) <= {dict}:
            return messages, bodies
    except orjson.JSONDecodeError:
        pass
    kept, bodies = [], []
    for message in messages:
        try:
            body = orjson.loads(message.value() or b"")
        except orjson.JSONDecodeError as error:
            reject(message, f"expected JSON: {error}")
            continue
        if isinstance(body, dict):
            kept.append(message)
            bodies.append(body)
        else:
            reject(message, f"expected one JSON object, found {preview([body])}")
    return kept, bodies


def change_of(body: Body) -> str | None:
    return next(iter(body)) if len(body) == 1 and body.keys() <= CHANGES else None


def send_apart(
    send: Callable[[list[Message], list[Body]], None],
    messages: list[Message],
    bodies: list[Body],
    reject: Reject,
) -> None:
    """A call takes all or nothing, so what it refuses is halved until each bad one is alone."""
    try:
        if messages:
            send(messages, bodies)
    except InputError as error:
        if len(messages) == 1:
            return reject(messages[0], str(error.at_row(None)).removeprefix("row 0, "))
        for half in slice(len(messages) // 2), slice(len(messages) // 2, None):
            send_apart(send, messages[half], bodies[half], reject)
    return None


def events_of(
    messages: list[Message], bodies: list[Body], declarations: Declarations, reading: Reading
) -> Frame:
    keys = _keys(bodies)
    if NESTED in keys.get(NESTED, ()):
        bodies = [dict(flattened(body, row)) for row, body in enumerate(bodies)]
        keys = _keys(bodies)
    fields: dict[str, Column] = {}
    for name in reading.fields(declarations):
        mapped = reading.columns.get(name)
        values = _values(bodies, keys, [mapped] if mapped else [name, OTHER_NAMES.get(name, name)])
        if name == "id":
            fields[name] = loose_column(_with_ids(values, messages))
        elif name == "time" and values:
            fields[name] = time_column(values, reading.options.times)
        elif values:
            fields[name] = loose_column(values)
    if not reading.actions:
        return EMPTY.extended(fields, len(bodies))
    happened = {
        action: _numbers(_values(bodies, keys, [key]) or [0] * len(bodies), key)
        if key
        else np.ones(len(bodies))
        for action, key in reading.actions.items()
    }
    fields, rows = by_action(fields, happened)
    return EMPTY.extended(fields, len(rows))


def _keys(bodies: list[Body]) -> dict[str, list[str]]:
    """The spellings of each key."""
    spellings = defaultdict(list)
    for key in sorted(set().union(*bodies)):
        spellings[fold(key)].append(key)
    return spellings


def _values(bodies: list[Body], keys: dict[str, list[str]], names: Sequence[str]) -> list[Any]:
    """Of the first of these names that each message has, in any letter case. Empty if none has."""
    found = (key for name in names for key in sorted(keys.get(fold(name), ()), key=name.__ne__))
    values: list[Any] = []
    for key in dict.fromkeys(found):
        more = list(map(dict.get, bodies, repeat(key)))
        values = (
            [b if a is None else a for a, b in zip(values, more, strict=True)] if values else more
        )
    return values


def _numbers(values: list[Any], name: str) -> Array:
    column = loose_column(values)
    if isinstance(column, Unreadable) or (numbers := as_numbers(column, name)).ndim != 1:
        raise InputError("expected a number, true or false", column=name)
    return numbers


def _with_ids(ids: list[Any], messages: list[Message]) -> list[Any]:
    """A message's place is its id. Its time tells it from one in a topic that was made anew."""
    if ids and None not in ids:
        return ids
    topic = xxh3_64_hexdigest(messages[0].topic().encode())
    return [
        f"{topic}:{m.partition()}:{m.offset()}:{m.timestamp()[1]}" if given is None else given
        for given, m in zip(ids or [None] * len(messages), messages, strict=True)
    ]


def change_runs(
    messages: list[Message], bodies: list[Body]
) -> Iterator[tuple[list[Message], list[Body]]]:
    """Neighbouring changes that one call can take together, in order."""
    for _, run in groupby(zip(messages, bodies, strict=True), lambda pair: _shape(pair[1])):
        some, theirs = zip(*run, strict=True)
        yield list(some), list(theirs)


def _shape(body: Body) -> object:
    try:
        action, table, rows = _change(body)
    except InputError:
        return id(body)
    return action, table, {frozenset(row) for row in rows} if action == "upsert" else None


def change_call(bodies: list[Body]) -> tuple[str, dict[str, Any]]:
    """The client's method and its keywords, for one run."""
    action, table, _ = _change(bodies[0])
    rows = [row for body in bodies for row in _change(body)[2]]
    return action, {table: rows[0] if action == "forget" else rows}


def _change(body: Body) -> tuple[str, str, list[Any]]:
    [(action, arguments)] = body.items()
    tables = ("user",) if action == "forget" else ("items", "users")
    if not isinstance(arguments, dict) or len(arguments) != 1 or arguments.keys() - tables:
        raise InputError(f'expected "{action}" to hold one of {preview(tables)}')
    [(table, given)] = arguments.items()
    rows = given if isinstance(given, list) and action != "forget" else [given]
    if action == "upsert" and not all(isinstance(row, dict) for row in rows):
        raise InputError(f'expected "{table}" as a list of objects, one for each profile')
    return action, table, rows
