"""A gRPC client for unary calls, which costs a fraction of grpcio's time for each."""

import asyncio
import ssl
import struct
from collections.abc import Callable
from functools import lru_cache
from math import ceil, inf
from time import monotonic
from urllib.parse import unquote

from grpc import StatusCode

from shortlist.http2 import CANCEL, REFUSED_STREAM, Headers, Http2Connection

_PREFIX = struct.Struct(">BI")
_WINDOW_BYTES = 16 << 20
_STATUSES = {b"%d" % code.value[0]: code.name for code in StatusCode}


class Failure(Exception):
    """Why a request got no reply."""

    def __init__(self, status: str, details: str) -> None:
        super().__init__(status, details)
        self.status, self.details = status, details


Done = Callable[[bytes | Failure], None]
_EXPIRED = Failure("DEADLINE_EXCEEDED", "Deadline Exceeded")


class _Call:
    __slots__ = ("chunks", "deadline", "done", "message", "place")

    def __init__(self, message: bytes, deadline: float, done: Done) -> None:
        self.message, self.deadline, self.done = message, deadline, done
        self.chunks: list[bytes] = []
        self.place: tuple[_Link, int] | None = None
        """Its connection and stream."""


class Channel:
    """One connection, made anew when the server renews or drops it."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, headers: Headers) -> None:
        self._host, self._port, self._tls, self._headers = host, port, tls, tuple(headers)
        self._loop = asyncio.get_running_loop()
        self._link: _Link | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._calls: dict[_Call, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf

    async def __call__(self, message: bytes, timeout: float) -> bytes:
        answered: asyncio.Future[bytes | Failure] = self._loop.create_future()
        self.start(message, timeout, lambda r: None if answered.done() else answered.set_result(r))
        self.flush()
        if isinstance(reply := await answered, Failure):
            raise Failure(reply.status, reply.details)
        return reply

    def start(self, message: bytes, timeout: float, done: Done) -> None:
        """The call leaves at the next `flush`, or at the end of the read that is being handled."""
        call = _Call(message, monotonic() + timeout, done)
        self._calls[call] = None
        if call.deadline < self._timer_at:
            self._expire_at(call.deadline)
        self.send(call, timeout)

    def flush(self) -> None:
        if self._link is not None:
            self._link.flush()

    def close(self) -> None:
        for pending in self._timer, self._connecting:
            if pending is not None:
                pending.cancel()
        if self._link is not None:
            self._link.transport.abort()

    def send(self, call: _Call, timeout: float) -> None:
        link, stream = self._link, 0
        if link is not None and link.usable:
            stream = link.request((*self._headers, _timeout_header(ceil(timeout * 1000))))
        if link is None or not stream:
            call.place = None
            self._connecting = self._connecting or asyncio.create_task(self._connect())
            return
        link.send(stream, _PREFIX.pack(0, len(call.message)))
        link.send(stream, call.message, end=True)
        link.calls[stream], call.place = call, (link, stream)

    def finish(self, call: _Call, outcome: bytes | Failure) -> None:
        del self._calls[call]
        call.done(outcome)

    async def _connect(self) -> None:
        failure = None
        try:
            _, self._link = await self._loop.create_connection(
                lambda: _Link(self), self._host, self._port, ssl=self._tls
            )
        except OSError as error:
            failure = Failure("UNAVAILABLE", f"cannot connect: {error}")
            await asyncio.sleep(0.02)  # Or a closed loop would spin.
        self._connecting = None
        for call in [call for call in self._calls if call.place is None]:
            if failure is None:
                self.send(call, call.deadline - monotonic())
            else:
                self.finish(call, failure)
        self.flush()

    def _expire_at(self, moment: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = moment
        self._timer = self._loop.call_later(max(moment - monotonic(), 0.001), self._expire)

    def _expire(self) -> None:
        now, links = monotonic(), set()
        for call in [call for call in self._calls if call.deadline <= now]:
            if call.place is not None:
                link, stream = call.place
                del link.calls[stream]
                link.reset(stream, CANCEL)
                links.add(link)
            self.finish(call, _EXPIRED)
        self._timer, self._timer_at = None, inf
        if self._calls:
            self._expire_at(min(call.deadline for call in self._calls))
        for link in links:
            link.flush()
        self.flush()


class _Link(Http2Connection):
    def __init__(self, channel: Channel) -> None:
        super().__init__(server=False)
        self._channel, self.usable = channel, True
        self.calls: dict[int, _Call] = {}
        self.announce(window=_WINDOW_BYTES, frame=1 << 20)
        self.open_window(0, _WINDOW_BYTES)

    def on_data(self, stream: int, pieces: list[bytes], end: bool) -> None:
        if (call := self.calls.get(stream)) is not None:
            call.chunks += pieces

    def on_headers(self, stream: int, headers: Headers, end: bool) -> None:
        if end and (call := self.calls.pop(stream, None)) is not None:
            failure = _failure(headers)
            self._channel.finish(call, failure or b"".join(call.chunks)[_PREFIX.size :])
            if failure:
                self.reset(stream, CANCEL)  # Its message may not have left yet.

    def on_stream_closed(self, stream: int, reason: int) -> None:
        if (call := self.calls.pop(stream, None)) is None:
            return
        if reason == REFUSED_STREAM:  # The server never saw it.
            self._channel.send(call, call.deadline - monotonic())
            self._channel.flush()
        else:
            details = f"the stream ended without a status, with HTTP/2 code {reason}"
            self._channel.finish(
                call, Failure("CANCELLED" if reason == CANCEL else "INTERNAL", details)
            )

    def on_goaway(self) -> None:
        self.usable = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.usable, calls, self.calls = False, self.calls, {}
        for call in calls.values():
            self._channel.finish(call, Failure("UNAVAILABLE", "the connection was lost"))
        self._channel.flush()


@lru_cache(256)
def _timeout_header(milliseconds: int) -> tuple[bytes, bytes]:
    return b"grpc-timeout", b"%dm" % max(milliseconds, 1)


@lru_cache(64)
def _failure(trailers: Headers) -> Failure | None:
    fields = dict(trailers)
    status = _STATUSES.get(fields.get(b"grpc-status", b""), "UNKNOWN")
    details = fields.get(b"grpc-message", b"HTTP status " + fields.get(b":status", b"200"))
    return None if status == "OK" else Failure(status, unquote(details.decode(errors="replace")))
