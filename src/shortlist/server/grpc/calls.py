"""One call on an HTTP/2 stream: its messages in, its method, and its messages and status out."""

import asyncio
import struct
from collections.abc import Coroutine, Iterable
from time import monotonic
from typing import Any

from shortlist.errors import ExpiredError, InputError, ShortlistError
from shortlist.http2 import Http2Connection
from shortlist.server.admission.inflating import check_coding, check_size, inflate, inflate_small
from shortlist.server.admission.tickets import TICKET, Ticket
from shortlist.server.admission.timed import Timed
from shortlist.server.core import Core
from shortlist.server.grpc import headers as grpc_headers
from shortlist.server.grpc.methods import SMALL_BYTES, Payload, Unary, status_of

PREFIX = struct.Struct(">BI")
"""Ahead of each message: whether it is compressed, and its length."""
_LARGE_REPLY_BYTES = 64 << 10
MOST_UNSENT_BYTES = 8 << 20
"""A connection whose peer leaves this much unread gets no new replies."""


class GrpcCall:
    """What both kinds of call share. It is also the method's `CallContext`."""

    def __init__(
        self,
        connection: Http2Connection,
        core: Core,
        stream: int,
        headers: dict[bytes, bytes],
        now: float,
        deadline: float | None,
        ticket: Ticket | None,
        method: Any,
    ) -> None:
        self._method = method
        self._chunks: list[Payload] = []
        self.unsent = 0
        """The bytes of a large reply, which count against the budget until they have left."""
        self._connection, self._core, self._stream = connection, core, stream
        self._headers, self.deadline, self.ticket = headers, deadline, ticket
        self._task: asyncio.Task[Any] | None = None
        self.receiving, self.started, self.answered = True, False, False
        self.since = now
        """When it began, or was answered: it has been waiting for its peer since then."""

    def headers(self) -> Iterable[tuple[str, str]]:
        return ((k.decode("latin-1"), v.decode("latin-1")) for k, v in self._headers.items())

    def receive(self, pieces: list[bytes], end: bool) -> None:
        """A ShortlistError from here is for `fail`."""
        raise NotImplementedError

    def fail(self, error: Exception) -> None:
        """End the call with this error's status. Its method is cancelled, if it still runs."""
        if not self.answered:
            self._send_status(error)
            self.close()
            self.since = monotonic()
            self._connection.flush_soon()

    def close(self) -> None:
        """The stream has closed, or needs nothing more."""
        self.answered, self.receiving = True, False
        if self.ticket is not None:
            self._core.gate.release(self.ticket)
            self.ticket = None
        if self._task is not None:
            self._task.cancel()
        if self.unsent:
            self._core.gate.count_bytes(-self.unsent)
            self.unsent = 0
        self._chunks.clear()

    def _send_status(self, error: Exception) -> None:
        response = grpc_headers.refusal(*status_of(error))
        self._connection.refuse(self._stream, response, still_sending=self.receiving)

    def _check_compression(self, flag: int) -> None:
        if flag > 1:
            raise InputError(f"expected a message's compressed flag as 0 or 1, found {flag}")
        check_coding(self._headers.get(b"grpc-encoding", b"identity").decode("latin-1"))

    def _await(self, task: asyncio.Task[Any]) -> None:
        self._task = task
        if self.deadline is not None:
            expired = ExpiredError("the deadline passed before the answer was ready")
            timer = task.get_loop().call_later(self.deadline - monotonic(), self.fail, expired)
            task.add_done_callback(lambda _: timer.cancel())


class UnaryCall(GrpcCall):
    _method: Unary
    _compressed, _received, _expected = 0, 0, -1

    def receive(self, pieces: list[bytes], end: bool) -> None:
        chunks, ticket, gate = self._chunks, self.ticket, self._core.gate
        self.receiving = not end
        chunks += pieces
        self._received += sum(map(len, pieces))
        if self._expected < 0 and self._received >= PREFIX.size:
            self._take_prefix()
        received = self._received
        if received > self._expected >= 0 or len(chunks) > 1024 + (received >> 8):
            raise InputError("expected one message, in frames of a usual size, found more")
        if ticket is not None:
            ticket.received = received
            if received > ticket.size:
                gate.reserve(ticket, received)
        if not end:
            return
        if received != self._expected:
            raise InputError("expected one whole message, found none or only a part")
        if ticket is None or gate.has_turn(ticket):
            self._start()
        else:
            gate.wait_for_turn(self._start)

    def _take_prefix(self) -> None:
        chunks, core = self._chunks, self._core
        if len(chunks[0]) < PREFIX.size:
            chunks[:] = [b"".join(chunks)]
        first = chunks[0]
        self._compressed, self._expected = compressed, size = PREFIX.unpack_from(first)
        check_size(size, SMALL_BYTES if self.ticket is None else core.settings.max_message_bytes)
        if compressed:
            self._check_compression(compressed)
        if self.ticket is not None:
            core.gate.reserve(self.ticket, size)
        self._received -= PREFIX.size
        # A view saves copying a large frame.
        chunks[0] = (first if len(first) < 4096 else memoryview(first))[PREFIX.size :]

    def _start(self) -> float | None:
        """Most calls are answered before this returns, with no task and no future."""
        if self.answered:
            return None
        self.started = True
        start, ticket, gate, chunks = monotonic(), self.ticket, self._core.gate, self._chunks
        if ticket is not None:
            if self.deadline is not None and self.deadline <= start:
                expired = ExpiredError("the deadline passed while the request was queued")
                self._core.reject(expired)
                self.fail(expired)
                return None
            TICKET.set(ticket)
        message = chunks[0] if len(chunks) == 1 else b"".join(chunks)
        chunks.clear()
        work = self._inflated(message) if self._compressed else self._method.answer(message, self)
        if not self._method.eager:
            self._continue(work, None)
            return gate.pace
        try:
            awaited = work.send(None)
        except StopIteration as done:
            self._reply(done.value)
        except Exception as error:
            self.fail(error)
        else:
            self._continue(work, (awaited,))
        if ticket is not None:
            gate.spend(monotonic() - start)
        return 0.0

    async def _inflated(self, message: Payload) -> bytes:
        core = self._core
        try:
            if self.ticket is None:
                message = inflate_small(message, SMALL_BYTES)
            else:
                most = core.settings.max_message_bytes
                message = await inflate(message, most, core.gate, self.ticket)
        except ShortlistError as error:
            core.reject(error)
            raise
        return await self._method.answer(message, self)

    def _continue(self, work: Coroutine[Any, Any, bytes], begun: tuple[Any] | None) -> None:
        task = asyncio.create_task(Timed(work, self._core.gate.spend, begun))
        task.add_done_callback(self._finished)
        self._await(task)

    def _finished(self, task: asyncio.Task[bytes]) -> None:
        self._task = None
        if task.cancelled():
            self.fail(ExpiredError("the call was cancelled"))
        elif isinstance(error := task.exception(), Exception):
            self.fail(error)
        elif not self.answered:
            self._reply(task.result())

    def _reply(self, reply: bytes) -> None:
        size, connection = len(reply), self._connection
        body = PREFIX.pack(0, size) + reply
        connection.respond(self._stream, grpc_headers.RESPONSE, body, grpc_headers.OK)
        self.close()
        self.since = monotonic()
        if size > _LARGE_REPLY_BYTES:
            self.unsent = size
            self._core.gate.count_bytes(size)
        connection.flush_soon()
