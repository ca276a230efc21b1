"""An HTTP connection that reads no further into a large body until its request is admitted."""

import asyncio
import logging
from typing import cast

from aiohttp import web

from shortlist.server.process.listener import Peer

_READ_BUFFER_BYTES = 1 << 20
"""Large enough that the socket is not paused and resumed within an ordinary request."""
_IDLE_SECONDS = 650
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""
_LARGE_READ_BYTES = 64 << 10


class HttpConnection(web.RequestHandler):
    def __init__(self, server: web.Server, peer: Peer, logger: logging.Logger) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            logger=logger,
            auto_decompress=False,
            keepalive_timeout=_IDLE_SECONDS,
            read_bufsize=_READ_BUFFER_BYTES,
        )
        self.peer = peer
        self._wants_body = False
        self._holding: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.peer.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.peer.closed()

    def data_received(self, data: bytes) -> None:
        unasked = not self._wants_body
        super().data_received(data)
        if unasked and len(data) >= _LARGE_READ_BYTES and self.transport and not self._holding:
            self.transport.pause_reading()
            # The handler comes first, unless the headers are still not whole.
            self._holding = asyncio.get_running_loop().call_later(1, self._resume)

    def take_body(self) -> None:
        """The request has been admitted, or refused, and then its body is read to be dropped."""
        self._wants_body = True
        self._resume()

    def await_headers(self, answered: web.BaseRequest) -> None:
        answered.content.on_eof(self._body_ended)

    def _body_ended(self) -> None:
        self._wants_body = False

    def _resume(self) -> None:
        if self._holding is not None:
            self._holding.cancel()
            self._holding = None
            if self.transport is not None and not self.transport.is_closing():
                self.transport.resume_reading()
