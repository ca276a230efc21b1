"""Hands messages to a server or a store until it takes them, and sets the bad ones aside."""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import orjson

from shortlist.errors import (
    ExpiredError,
    InputError,
    NotFoundError,
    OverloadedError,
    UnavailableError,
)
from shortlist.features.declarations import Declarations, declare
from shortlist.features.events.ingest import EventTarget, Ingested
from shortlist.features.events.mapping import Reading
from shortlist.features.kafka import messages as parsing
from shortlist.features.kafka.messages import Body, Message, change_of, send_apart
from shortlist.features.serving.messages import Receipt

T = TypeVar("T")
_DECLARATIONS_SECONDS = 10.0
"""How often they are asked for again, since a server that restarts may need other fields."""
_SHOWN_REJECTS = 20


class Stopped(Exception):
    """The command was told to stop while some messages had not been delivered."""


class Delivery:
    def __init__(
        self, target: EventTarget, reading: Reading, rejects: Path, stop: threading.Event
    ) -> None:
        self._target, self._reading, self._rejects, self._stop = target, reading, rejects, stop
        self.tally, self._rejected = Ingested(), list[bytes]()
        self._declared, self._declared_at = Declarations(), -_DECLARATIONS_SECONDS

    def deliver(self, messages: list[Message]) -> bool:
        """Returns once each is stored or set aside: True if one erased a user.

        Reading that one again would erase what the user has done since.
        """
        messages, bodies = parsing.parsed(messages, self._reject)
        start, forgot = 0, False
        if min(map(len, bodies), default=2) > 1:
            send_apart(self._record, messages, bodies, self._reject)
        else:
            for at in (at for at, body in enumerate(bodies) if change_of(body) == "forget"):
                self._mixed(messages[start:at], bodies[start:at])
                send_apart(self._change, [messages[at]], [bodies[at]], self._reject)
                start, forgot = at + 1, True
            self._mixed(messages[start:], bodies[start:])
        self._write_rejects()
        return forgot

    def _mixed(self, messages: list[Message], bodies: list[Body]) -> None:
        """Changes go first, so that an event finds the attributes of an item that is new."""
        changes, events = (
            [at for at, body in enumerate(bodies) if (change_of(body) is None) == plain]
            for plain in (False, True)
        )
        runs = parsing.change_runs([messages[at] for at in changes], [bodies[at] for at in changes])
        for run in runs:
            send_apart(self._change, *run, self._reject)
        own = [messages[at] for at in events], [bodies[at] for at in events]
        send_apart(self._record, *own, self._reject)

    def _record(self, messages: list[Message], bodies: list[Body]) -> None:
        def attempt() -> Receipt:
            events = parsing.events_of(messages, bodies, self._declarations(), self._reading)
            return self._target.record(events)

        self.tally.add(self._patiently(attempt))

    def _declarations(self) -> Declarations:
        if time.monotonic() > self._declared_at + _DECLARATIONS_SECONDS:
            self._declared = declare(self._target.declarations())
            self._declared_at = time.monotonic()
        return self._declared

    def check(self) -> None:
        """Refuses a mapping that would set every message aside. A server may have no features."""
        try:
            self._reading.fields(self._declarations())
        except NotFoundError:
            print("the server has no live features, so only changes are taken", file=sys.stderr)

    def _change(self, messages: list[Message], bodies: list[Body]) -> None:
        method, arguments = parsing.change_call(bodies)
        if not hasattr(self._target, method):
            raise InputError("a profile change needs --server")
        try:
            self._patiently(partial(getattr(self._target, method), **arguments))
        except NotFoundError as error:
            raise InputError(str(error)) from None
        self.tally.changes += len(messages)

    def _patiently(self, call: Callable[[], T]) -> T:
        pause = 0.05
        while True:
            try:
                return call()
            except (UnavailableError, OverloadedError, ExpiredError) as error:
                print(f"trying again in {pause:.2g} s: {error}", file=sys.stderr, flush=True)
            if self._stop.wait(pause):
                raise Stopped
            pause, self._declared_at = min(2 * pause, 2.0), -_DECLARATIONS_SECONDS

    def _reject(self, message: Message, reason: str) -> None:
        place = {"topic": message.topic(), "partition": message.partition()}
        place["offset"] = message.offset()
        text = (message.value() or b"").decode(errors="backslashreplace")
        self._rejected.append(orjson.dumps({**place, "reason": reason, "message": text}) + b"\n")
        self.tally.rejected += 1
        if self.tally.rejected <= _SHOWN_REJECTS:
            where = f"partition {place['partition']}, offset {place['offset']}"
            print(f"set aside in {self._rejects}: {where}: {reason}", file=sys.stderr, flush=True)

    def _write_rejects(self) -> None:
        lines, self._rejected = b"".join(self._rejected), []
        try:
            if lines:
                self._rejects.touch(0o600)
                with self._rejects.open("ab") as file:
                    file.write(lines)
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            print(f"cannot write {self._rejects}: {error.strerror}", file=sys.stderr)
            print(lines.decode(), end="", file=sys.stderr, flush=True)
