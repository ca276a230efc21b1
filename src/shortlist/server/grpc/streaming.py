"""A call with streams of small messages, such as reflection or a health watch."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from shortlist.errors import InputError, OverloadedError
from shortlist.server.admission.inflating import check_size, inflate_small
from shortlist.server.grpc import headers as grpc_headers
from shortlist.server.grpc.calls import MOST_UNSENT_BYTES, PREFIX, GrpcCall
from shortlist.server.grpc.methods import SMALL_BYTES, Payload, Streaming, status_of

_MOST_UNREAD_MESSAGES = 64


class StreamingCall(GrpcCall):
    _method: Streaming

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._buffer, self._responded = bytearray(), False
        self._messages: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._await(asyncio.create_task(self._serve()))

    def receive(self, pieces: list[bytes], end: bool) -> None:
        buffer = self._buffer
        buffer += b"".join(pieces)
        self.receiving = not end
        while len(buffer) >= PREFIX.size:
            compressed, length = PREFIX.unpack_from(buffer)
            check_size(length, SMALL_BYTES)
            if len(buffer) < PREFIX.size + length:
                break
            message = bytes(buffer[PREFIX.size : PREFIX.size + length])
            del buffer[: PREFIX.size + length]
            if compressed:
                self._check_compression(compressed)
                message = inflate_small(message, SMALL_BYTES)
            if self._messages.qsize() >= _MOST_UNREAD_MESSAGES:
                raise OverloadedError("too many messages on one stream; read the replies first")
            self._messages.put_nowait(message)
        if end:
            if buffer:
                raise InputError("expected whole messages, found the last one cut short")
            self._messages.put_nowait(None)

    async def _requests(self) -> AsyncIterator[Payload]:
        while (message := await self._messages.get()) is not None:
            yield message

    async def _serve(self) -> None:
        connection = self._connection
        connection.send_headers(self._stream, grpc_headers.RESPONSE)
        self._responded = True
        try:
            async for reply in self._method.answer(self._requests()):
                if connection.unsent_bytes > MOST_UNSENT_BYTES:
                    raise OverloadedError("too many replies on this connection are unread")
                connection.send(self._stream, PREFIX.pack(0, len(reply)) + reply)
                connection.flush()
        except Exception as error:
            self._task = None
            self.fail(error)
        else:
            self._task, self.since = None, monotonic()
            connection.send_trailers(self._stream, grpc_headers.OK)
            self.close()
            connection.flush()

    def _send_status(self, error: Exception) -> None:
        if self._responded:
            self._connection.send_trailers(self._stream, grpc_headers.trailers(*status_of(error)))
        else:
            super()._send_status(error)
