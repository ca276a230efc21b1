"""An HTTP/2 connection on an event loop. libnghttp2 does the framing, HPACK and flow control.

This is the only file that knows the `ngh2` binding. The server and the load generator subclass it.
"""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import ngh2
from ngh2 import Setting

Headers = Sequence[tuple[bytes, bytes]]

NO_ERROR, REFUSED_STREAM, CANCEL = 0, 7, 8
"""Reasons for the end of a stream."""

_READ_BYTES, _WRITE_BYTES = 1 << 20, 256 << 10
_EVENTS_BEFORE_A_PAUSE = 2000
"""After a read of so many frames, other connections are read before this one is again."""
_LINGER_SECONDS = 2.0
_LIMITS = ngh2.Configuration(
    # Callers reset a stream at each missed deadline, so resets are limited only as a flood.
    stream_reset_rate_limit=(20_000, 100_000),
    max_inbound_header_count=256,
)
_DATA, _REQUEST, _RESPONSE, _CLOSED = (
    ngh2.DataReceived,
    ngh2.RequestReceived,
    ngh2.ResponseReceived,
    ngh2.StreamClosed,
)
_NOTICES = {
    ngh2.SettingsReceived: "on_settings",
    ngh2.SettingsAcknowledged: "on_settings_acknowledged",
    ngh2.PingAcknowledged: "on_ping_acknowledged",
    ngh2.GoAwayReceived: "on_goaway",
    ngh2.ConnectionClosed: "_close",
}


class _ReadBuffer(threading.local):
    """All connections of a loop read into one buffer, since each read is consumed at once."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_BYTES))


_read_buffer = _ReadBuffer()


class Http2Connection(asyncio.BufferedProtocol):
    """What is sent goes out at the end of the present read, or else at the next `flush`.

    Sending on a stream that has been closed does nothing.
    """

    transport: asyncio.Transport

    def __init__(self, *, server: bool, most_streams: int = 0) -> None:
        self._session = ngh2.Connection(ngh2.Role.SERVER if server else ngh2.Role.CLIENT, _LIMITS)
        self._session.initiate_connection(
            {Setting.MAX_CONCURRENT_STREAMS: most_streams} if server else {Setting.ENABLE_PUSH: 0}
        )
        self._buffer = _read_buffer.view
        self._unwanted: list[int] = []
        self._handling = self._blocked = self._flush_due = False
        self.ended = False

    def on_headers(self, stream: int, headers: Headers, end: bool) -> None:
        """A request, a response or trailers. `end` says that the peer sends no more on it."""

    def on_data(self, stream: int, pieces: list[bytes], end: bool) -> None:
        """The payloads of the frames that one read brought for a stream."""

    def on_stream_closed(self, stream: int, reason: int) -> None:
        pass

    def on_settings(self) -> None:
        """The peer has sent its settings."""

    def on_settings_acknowledged(self) -> None:
        pass

    def on_ping_acknowledged(self) -> None:
        pass

    def on_goaway(self) -> None:
        """The peer takes no new streams."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_WRITE_BYTES)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended = True

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self.ended:
            return
        try:
            self._session.receive_data(self._buffer[:nbytes])
        except (ngh2.NGH2Error, ValueError):
            self.ended = True
            self.transport.abort()
            return
        events = self._session.events()
        self._handle(events)
        if len(events) > _EVENTS_BEFORE_A_PAUSE and not self.transport.is_closing():
            self.transport.pause_reading()
            asyncio.get_running_loop().call_later(0.001, self._resume_reading)

    def _resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        """Output now stays in the session, which ends the connection if the peer floods it."""
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        asyncio.get_running_loop().call_soon(self.flush)

    def flush_soon(self) -> None:
        """In one write with whatever else is sent in this turn of the loop."""
        if not (self._handling or self._flush_due):
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        self._flush_due = False
        if not self._handling:
            self._handle(())

    def _handle(self, events: Sequence[Any]) -> None:
        """Dispatch and send by turns, since sending closes streams, which is an event too."""
        session, self._handling = self._session, True
        try:
            while True:
                self._dispatch(events)
                if self.ended or self._blocked:
                    return
                output = session.data_to_send(_WRITE_BYTES)
                if self._unwanted and len(output) < _WRITE_BYTES:
                    output += self._reset_unwanted()
                if output:
                    self.transport.write(output)
                events = session.events()
                if not events and len(output) < _WRITE_BYTES:
                    return
        finally:
            self._handling = False

    def _dispatch(self, events: Sequence[Any]) -> None:
        pieces: dict[int, list[bytes]] = {}
        for event in events:
            kind = type(event)
            if kind is _DATA:
                stream = event.stream_id
                if stream in pieces:
                    pieces[stream].append(event.data)
                else:
                    pieces[stream] = [event.data]
                if event.end_stream:
                    self.on_data(stream, pieces.pop(stream), True)
            elif kind is _REQUEST or kind is _RESPONSE:
                self.on_headers(event.stream_id, event.headers, event.end_stream)
            elif kind is _CLOSED:
                self.on_stream_closed(event.stream_id, event.error_code)
            elif kind is ngh2.TrailersReceived:
                self.on_data(event.stream_id, pieces.pop(event.stream_id, []), False)
                self.on_headers(event.stream_id, event.headers, True)
            elif kind in _NOTICES:
                getattr(self, _NOTICES[kind])()
        if pieces:
            for stream, unfinished in pieces.items():
                self.on_data(stream, unfinished, False)

    def _reset_unwanted(self) -> bytes:
        """Only after the responses have gone out, or the resets would overtake them."""
        for stream in self._unwanted:
            self.reset(stream, NO_ERROR)
        self._unwanted.clear()
        return self._session.data_to_send()

    def _close(self) -> None:
        """The peer closes first if it will: closing on unread input would drop our last bytes."""
        self.ended = True
        if self.transport.is_closing() or not self.transport.can_write_eof():
            self.transport.close()
        else:
            self.transport.write_eof()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.close)

    @property
    def unsent_bytes(self) -> int:
        """Of bodies, waiting for the peer to open its window or to read."""
        return self._session.queued_body_size()

    def request(self, headers: Headers) -> int:
        """Open a stream, whose body follows through `send`. It gives 0 if no more can be opened."""
        try:
            return self._session.send_request(headers)
        except ngh2.NGH2Error:
            return 0

    def respond(self, stream: int, headers: Headers, body: bytes, trailers: Headers) -> None:
        session = self._session
        try:
            session.send_response(stream, headers)
            session.send_data(stream, body)
            session.send_trailers(stream, trailers)
        except ngh2.NGH2Error:
            pass

    def refuse(self, stream: int, headers: Headers, *, still_sending: bool) -> None:
        """Respond with headers alone, and tell a peer that is `still_sending` to stop."""
        try:
            self._session.send_response(stream, headers, end_stream=True)
        except ngh2.NGH2Error:
            return
        if still_sending:
            self._unwanted.append(stream)

    def send_headers(self, stream: int, headers: Headers) -> None:
        with suppress(ngh2.NGH2Error):
            self._session.send_response(stream, headers)

    def send(self, stream: int, data: bytes, *, end: bool = False) -> None:
        try:
            self._session.send_data(stream, data, end_stream=end)
        except ngh2.NGH2Error:
            return

    def send_trailers(self, stream: int, trailers: Headers) -> None:
        with suppress(ngh2.NGH2Error):
            self._session.send_trailers(stream, trailers)

    def reset(self, stream: int, reason: int) -> None:
        try:
            self._session.reset_stream(stream, reason)
        except ngh2.NGH2Error:
            return

    def announce(self, *, window: int, frame: int) -> None:
        """How much the peer may send on a new stream before it hears from us, and in one frame."""
        with suppress(ngh2.NGH2Error):
            self._session.update_settings(
                {Setting.INITIAL_WINDOW_SIZE: window, Setting.MAX_FRAME_SIZE: frame}
            )

    def open_window(self, stream: int, window: int) -> None:
        """Stream 0 stands for the whole connection."""
        try:
            self._session.set_local_window_size(window, stream_id=stream)
        except ngh2.NGH2Error:
            return

    def announce_goaway(self) -> None:
        """Ask the peer to open no more streams. Its answer to the ping shows that it has heard."""
        with suppress(ngh2.NGH2Error):
            self._session.send_shutdown_notice()
            self.flush()  # A ping would be sent ahead of it.
            self._session.ping()

    def goaway(self) -> None:
        """Take no more streams, and close once the open ones are done."""
        with suppress(ngh2.NGH2Error):
            self._session.send_goaway()
