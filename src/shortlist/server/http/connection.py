"""An HTTP connection that reads no further into a large body until its request is admitted."""

import asyncio
import logging
from time import monotonic
from typing import cast

from aiohttp import web

from shortlist.errors import OverloadedError
from shortlist.server.admission.gate import OVERLOADED
from shortlist.server.core import Core
from shortlist.server.http.shedding import REFUSAL, Shedder
from shortlist.server.process.listener import Peer

_READ_BUFFER_BYTES = 1 << 20
"""Large enough that the socket is not paused and resumed within an ordinary request."""
_IDLE_SECONDS = 650
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""
_LARGE_READ_BYTES = 64 << 10
_OVERLOAD = OverloadedError(OVERLOADED)


class HttpConnection(web.RequestHandler):
    def __init__(self, server: web.Server, core: Core, peer: Peer, logger: logging.Logger) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            logger=logger,
            auto_decompress=False,
            keepalive_timeout=_IDLE_SECONDS,
            read_bufsize=_READ_BUFFER_BYTES,
        )
        self.peer, self._core = peer, core
        self._shedder = Shedder(self._refuses, peer.plain_socket)
        self._wants_body = False
        self._holding: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.peer.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.peer.closed()

    def data_received(self, data: bytes) -> None:
        if data and not (data := self._shedder.filter(data)):
            return
        unasked = not self._wants_body
        super().data_received(data)
        if unasked and len(data) >= _LARGE_READ_BYTES and self.transport and not self._holding:
            self.transport.pause_reading()
            # The handler comes first, unless the headers are still not whole.
            self._holding = asyncio.get_running_loop().call_later(1, self._resume)

    def _refuses(self, length: int) -> bool:
        """Only while the server is shedding already, and for a body that is not too large."""
        core, now, transport = self._core, monotonic(), self.transport
        if now > core.gate.shedding_until or length > core.settings.max_message_bytes:
            return False
        if not transport or transport.get_write_buffer_size() or now > self.peer.renew_at:
            return False
        if not core.gate.refuses(self.peer, now, None):
            return False
        self.peer.greeted, self.peer.active_at = True, now
        core.reject(_OVERLOAD)
        transport.write(REFUSAL)
        return True

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        finished = await super().finish_response(request, resp, start_time)
        self._shedder.answered()
        request.content.on_eof(self._body_ended)
        return finished

    def take_body(self) -> None:
        """The request has been admitted, or refused, and then its body is read to be dropped."""
        self._wants_body = True
        self._resume()

    def _body_ended(self) -> None:
        self._wants_body = False

    def _resume(self) -> None:
        if self._holding is not None:
            self._holding.cancel()
            self._holding = None
            if self.transport is not None and not self.transport.is_closing():
                self.transport.resume_reading()
