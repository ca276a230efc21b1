"""Serves the table of methods on the event loop, with libnghttp2 for HTTP/2.

It sees a call's headers before its message, so a call is authenticated and admitted, or refused,
before its bytes are taken.
"""

import asyncio
from time import monotonic

from grpc import StatusCode

from shortlist.errors import ExpiredError, InputError, OverloadedError, ShortlistError, preview
from shortlist.http2 import CANCEL, Headers, Http2Connection
from shortlist.server.admission.gate import OVERLOADED
from shortlist.server.core import Core
from shortlist.server.grpc import headers as grpc_headers
from shortlist.server.grpc.calls import MOST_UNSENT_BYTES, GrpcCall, UnaryCall
from shortlist.server.grpc.methods import Methods, Streaming, Unary, status_of
from shortlist.server.grpc.streaming import StreamingCall
from shortlist.server.process.listener import Listener, Peer
from shortlist.server.process.ports import Ports
from shortlist.server.security import Security

_MOST_STREAMS = 2048
_MOST_UNQUEUED_CALLS = 128
"""Probes and streams on one connection. They need no ticket, and some need no token."""
_FRAME_BYTES, _WINDOW_BYTES = 1 << 20, 8 << 20
"""A connection gets these once a call of its has been admitted."""
_SHEDDING_WINDOW_BYTES = 1024
"""Under overload a call sends only this much until it is admitted, so that a refusal is cheap."""
_GOAWAY_SECONDS = 1.0

_OVERLOAD = OverloadedError(OVERLOADED)
_OVERLOAD_RESPONSE = grpc_headers.refusal(StatusCode.RESOURCE_EXHAUSTED, OVERLOADED)
_NOT_GRPC = ((b":status", b"415"),)


class Nghttp2Transport:
    def __init__(self, methods: Methods, core: Core, security: Security) -> None:
        self.methods = {path.encode(): method for path, method in methods.items()}
        self.core, self.security = core, security
        self.connections: set[_GrpcConnection] = set()
        self.stopping = False

    async def start(self, ports: Ports, listener: Listener) -> None:
        listener.listen(
            ports.grpc,
            lambda peer: _GrpcConnection(self, peer),
            lambda: self.security.ssl_context("h2"),
            spread=True,
        )

    async def stop(self, seconds: float) -> None:
        """Accepted calls have this long to finish."""
        self.stopping, end = True, monotonic() + seconds
        for connection in list(self.connections):
            connection.retire()
        while self.connections and monotonic() < end:
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.transport.abort()


class _GrpcConnection(Http2Connection):
    def __init__(self, server: Nghttp2Transport, peer: Peer) -> None:
        super().__init__(server=True, most_streams=_MOST_STREAMS)
        self._server, self._core, self._peer = server, server.core, peer
        self._calls: dict[int, GrpcCall] = {}
        self._unqueued: set[int] = set()
        self._window = 0
        """What was last announced for new streams, or 0 for HTTP/2's default."""
        self._retiring = False
        self._just_refused: Headers | None = None
        """The headers of a call that was refused for overload within the present read."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._peer.transport, self._peer.on_sweep = self.transport, self._sweep
        self._server.connections.add(self)
        if self._server.stopping:
            self.retire()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._server.connections.discard(self)
        self._peer.closed()
        for stream in list(self._calls):
            self.on_stream_closed(stream, CANCEL)

    def buffer_updated(self, nbytes: int) -> None:
        self._just_refused = None
        Http2Connection.buffer_updated(self, nbytes)

    def on_settings(self) -> None:
        self._peer.greeted = True

    def on_headers(self, stream: int, headers: Headers, end: bool) -> None:
        if headers == self._just_refused:  # Most of a refusal's cost would be deciding it again.
            self._core.reject(_OVERLOAD)
            self.refuse(stream, _OVERLOAD_RESPONSE, still_sending=not end)
        elif stream not in self._calls:
            try:
                self._open(stream, headers, end)
            except ShortlistError as error:
                self._core.reject(error)
                self.refuse(stream, grpc_headers.refusal(*status_of(error)), still_sending=not end)
        if end:
            self.on_data(stream, [], True)

    def _open(self, stream: int, fields: Headers, end: bool) -> None:
        core, security, headers = self._core, self._server.security, dict(fields)
        method = self._server.methods.get(headers.get(b":path", b""))
        if (
            method is None
            or headers.get(b":method") != b"POST"
            or not headers.get(b"content-type", b"").startswith(b"application/grpc")
        ):
            return self.refuse(stream, _unknown(headers), still_sending=not end)
        if security.has_tokens:
            security.check(headers.get(b"authorization", b"").decode("latin-1"), method.access)
        self._peer.active_at = now = monotonic()
        timeout = headers.get(b"grpc-timeout")
        deadline = None if timeout is None else now + grpc_headers.seconds(timeout)
        if isinstance(method, Streaming) or method.probe:
            return self._open_unqueued(stream, method, headers, deadline)

        ticket = None
        if not self._calls or self.unsent_bytes < MOST_UNSENT_BYTES:
            ticket = core.gate.admit(self._peer, now, deadline)
        if ticket is None:
            self._just_refused = fields
            self.on_headers(stream, fields, end)
            return self._set_window(_SHEDDING_WINDOW_BYTES)
        self._calls[stream] = UnaryCall(self, core, stream, headers, now, deadline, ticket, method)
        if self._window != _WINDOW_BYTES:
            self.open_window(stream, _WINDOW_BYTES)
            if not self._window or now > core.gate.shedding_until:
                self._set_window(_WINDOW_BYTES)
        return None

    def _open_unqueued(
        self,
        stream: int,
        method: Unary | Streaming,
        headers: dict[bytes, bytes],
        deadline: float | None,
    ) -> None:
        if len(self._unqueued) >= _MOST_UNQUEUED_CALLS:
            raise OverloadedError("too many health checks or streams are open on this connection")
        self._unqueued.add(stream)
        kind = UnaryCall if isinstance(method, Unary) else StreamingCall
        self._calls[stream] = kind(
            self, self._core, stream, headers, monotonic(), deadline, None, method
        )

    def _set_window(self, size: int) -> None:
        if size != self._window:
            if not self._window:
                self.open_window(0, _WINDOW_BYTES)
            self._window = size
            self.announce(window=size, frame=_FRAME_BYTES)

    def on_settings_acknowledged(self) -> None:
        """A smaller window has also shrunk those of the calls that were admitted before it."""
        for stream, call in self._calls.items():
            if call.receiving and call.ticket is not None:
                self.open_window(stream, _WINDOW_BYTES)

    def on_data(self, stream: int, pieces: list[bytes], end: bool) -> None:
        call = self._calls.get(stream)
        if call is not None and call.receiving:
            try:
                call.receive(pieces, end)
            except ShortlistError as error:
                self._core.reject(error)
                call.fail(error)

    def on_stream_closed(self, stream: int, reason: int) -> None:
        call = self._calls.pop(stream, None)
        if call is not None:
            if not call.answered or call.unsent:
                if call.ticket is not None and not call.started:
                    self._core.reject(asyncio.CancelledError())
                call.close()
            if self._unqueued:
                self._unqueued.discard(stream)

    def retire(self) -> None:
        """Have the peer take its next calls to a new connection. No call is lost on the way."""
        if not self._retiring:
            self._retiring = True
            self.announce_goaway()
            self.flush()
            asyncio.get_running_loop().call_later(_GOAWAY_SECONDS, self.on_ping_acknowledged)

    def on_ping_acknowledged(self) -> None:
        if self._retiring and not self.ended:
            self.goaway()
            self.flush()

    def _sweep(self, now: float) -> None:
        if now > self._peer.renew_at:
            self.retire()
        timeout = self._core.settings.peer_timeout
        for stream, call in list(self._calls.items()):
            stalled = now - call.since > timeout
            error: ShortlistError | None = None
            if call.answered:
                if stalled:
                    self.reset(stream, CANCEL)
                    call.close()
            elif call.receiving and isinstance(call, UnaryCall):
                if call.deadline is not None and call.deadline < now:
                    error = ExpiredError("the deadline passed before the whole message had come")
                elif stalled:
                    error = InputError(f"expected the whole message within {timeout:g} seconds")
            if error is not None:
                self._core.reject(error)
                call.fail(error)
        self.flush()


def _unknown(headers: dict[bytes, bytes]) -> Headers:
    if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
        return _NOT_GRPC
    asked = b"%b %b" % (headers.get(b":method", b""), headers.get(b":path", b""))
    reason = f"no such method as {preview([asked.decode('latin-1').removeprefix('POST ')])}"
    return grpc_headers.refusal(StatusCode.UNIMPLEMENTED, reason)
