"""Puts the HTTP routes together, behind the guards and the admission rule."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, cast

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from shortlist.errors import ExpiredError, OverloadedError, ShortlistError
from shortlist.server.admission.gate import OVERLOADED
from shortlist.server.admission.inflating import check_size
from shortlist.server.admission.tickets import TICKET, Ticket
from shortlist.server.admission.timed import Timed
from shortlist.server.core import Core
from shortlist.server.http import plain, rerank
from shortlist.server.http.bodies import CORE
from shortlist.server.http.connection import HttpConnection
from shortlist.server.http.failures import failure
from shortlist.server.http.guards import Guard
from shortlist.server.inference import http_face
from shortlist.server.process.listener import Listener
from shortlist.server.process.ports import Ports
from shortlist.server.security import Security


class HttpTransport:
    def __init__(
        self,
        core: Core,
        security: Security,
        metrics: Callable[[], bytes],
        routes: Iterable[web.AbstractRouteDef],
    ) -> None:
        self._core, self._security, self._guard = core, security, Guard(security)

        @web.middleware
        async def entrance(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._serve(request, handler)

        async def scrape(_: web.Request) -> web.Response:
            body = await asyncio.to_thread(metrics)
            return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})

        app = web.Application(middlewares=[entrance])
        app[CORE] = core
        app.add_routes([*plain.routes(), *rerank.routes(), *http_face.routes()])
        app.add_routes([web.get("/metrics", scrape), *routes])
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=core.settings.drain_seconds
        )

    async def start(self, ports: Ports, listener: Listener) -> None:
        # aiohttp would log each request that it cannot parse, with its bytes and perhaps a token.
        quiet = logging.getLogger("shortlist.aiohttp")
        quiet.disabled = True
        await self._runner.setup()
        server = cast(web.Server, self._runner.server)
        listener.listen(
            ports.http,
            lambda peer: HttpConnection(server, self._core, peer, quiet),
            self._security.ssl_context,
        )

    async def stop(self, seconds: float) -> None:
        """Accepted requests have this long to finish."""
        await asyncio.wait([asyncio.create_task(self._runner.cleanup())], timeout=seconds)

    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        core, connection = self._core, cast(HttpConnection, request.protocol)
        peer, ticket = connection.peer, None
        peer.greeted, peer.active_at = True, monotonic()
        try:
            try:
                self._guard.check(request)
                if request.method not in ("GET", "HEAD"):
                    ticket = core.gate.admit(peer, peer.active_at, None)
                    self._reserve(ticket, request.content_length or 0)
            except ShortlistError as error:
                core.reject(error)
                raise
            finally:
                connection.take_body()
            if core.tracer is not None:
                core.tracer.follow(request.headers.items())
            response = await (
                self._admitted(ticket, handler(request)) if ticket else handler(request)
            )
        except Exception as error:
            response = failure(request, error)
        finally:
            if ticket is not None:
                core.gate.release(ticket)
        peer.active_at = monotonic()
        if peer.active_at > peer.renew_at or core.stopping:
            response.force_close()
        return response

    def _reserve(self, ticket: Ticket | None, size: int) -> None:
        check_size(size, self._core.settings.max_message_bytes)
        if ticket is None:
            raise OverloadedError(OVERLOADED)
        self._core.gate.reserve(ticket, size)

    async def _admitted(self, ticket: Ticket, handling: Any) -> web.StreamResponse:
        gate, gave_up_after = self._core.gate, None
        TICKET.set(ticket)
        try:
            return await Timed(handling, gate.spend)
        except asyncio.CancelledError:
            gave_up_after = monotonic() - ticket.arrived
            raise
        except ExpiredError:
            gave_up_after = (ticket.deadline or monotonic()) - ticket.arrived
            raise
        finally:
            gate.learn_patience(gave_up_after)
