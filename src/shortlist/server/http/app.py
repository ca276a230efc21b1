"""Puts the HTTP routes together, behind the guards."""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from shortlist.errors import ShortlistError
from shortlist.server.core import Core
from shortlist.server.http import plain
from shortlist.server.http.bodies import CORE, INTAKE, Intake
from shortlist.server.http.failures import failure
from shortlist.server.http.guards import Guard
from shortlist.server.inference import http_face
from shortlist.server.security import Security

_READ_BUFFER_BYTES = 1 << 20
"""Large enough that the socket is not paused and resumed within an ordinary request."""
_IDLE_SECONDS = 650
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""


async def start_http(
    core: Core,
    security: Security,
    sock: socket.socket,
    *,
    metrics: Callable[[], bytes],
    routes: Iterable[web.AbstractRouteDef] = (),
) -> web.AppRunner:
    """Serve on a bound socket. `await runner.cleanup()` finishes the accepted requests."""
    # aiohttp would log each request that it cannot parse, with its bytes and perhaps a token.
    quiet = logging.getLogger("shortlist.aiohttp")
    quiet.disabled = True
    runner = web.AppRunner(
        _application(core, security, metrics, routes),
        access_log=None,
        logger=quiet,
        auto_decompress=False,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_SECONDS,
        read_bufsize=_READ_BUFFER_BYTES,
        shutdown_timeout=core.settings.drain_seconds,
    )
    await runner.setup()
    await web.SockSite(runner, sock, ssl_context=security.ssl_context(), backlog=1024).start()
    return runner


def _application(
    core: Core,
    security: Security,
    metrics: Callable[[], bytes],
    routes: Iterable[web.AbstractRouteDef],
) -> web.Application:
    guard = Guard(security)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            guard.check(request)
        except ShortlistError as error:
            core.reject(error)
            return failure(request, error)
        if core.tracer is not None:
            core.tracer.follow(request.headers.items())
        try:
            return await handler(request)
        except Exception as error:
            return failure(request, error)

    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})

    app = web.Application(middlewares=[guarded])
    app[CORE] = core
    app[INTAKE] = Intake(core.settings.max_message_bytes, core.settings.max_queue_bytes)
    app.add_routes([*plain.routes(), *http_face.routes(), web.get("/metrics", scrape), *routes])
    return app
