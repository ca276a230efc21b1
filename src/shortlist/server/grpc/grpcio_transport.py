"""Serves the table of methods through grpcio's own server."""

import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc
import grpc.aio

from shortlist.errors import InputError
from shortlist.server.grpc.methods import Methods, Streaming, Unary, status_of
from shortlist.server.security import Access, Security
from shortlist.server.settings import Settings


class _Context:
    def __init__(self, context: Any) -> None:
        self._context, left = context, context.time_remaining()
        self.deadline: float | None = None if left is None else time.monotonic() + left

    def headers(self) -> Iterable[tuple[str, str]]:
        return tuple(self._context.invocation_metadata())


class _Handlers(grpc.GenericRpcHandler):
    """Every method is declared as a stream, so that it gets control before a message is read."""

    def __init__(self, methods: Methods, security: Security) -> None:
        self._security = security
        self._handlers = {
            path: self._unary(method) if isinstance(method, Unary) else self._streaming(method)
            for path, method in methods.items()
        }

    def service(self, handler_call_details: Any) -> Any:
        return self._handlers.get(handler_call_details.method)

    def _authenticate(self, context: Any, access: Access) -> None:
        if self._security.has_tokens:
            self._security.check(dict(context.invocation_metadata()).get("authorization"), access)

    def _unary(self, method: Unary) -> Any:
        async def handle(_: object, context: Any) -> bytes:
            try:
                self._authenticate(context, method.access)
                data = await context.read()
                if not isinstance(data, bytes):
                    raise InputError("expected a message, found none")
                return await method.answer(data, _Context(context))
            except Exception as error:
                _fail(context, error)
                return b""

        return grpc.stream_unary_rpc_method_handler(handle)

    def _streaming(self, method: Streaming) -> Any:
        async def handle(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
            try:
                self._authenticate(context, method.access)
                async for reply in method.answer(requests):
                    yield reply
            except Exception as error:
                _fail(context, error)

        return grpc.stream_stream_rpc_method_handler(handle)


def _fail(context: Any, error: Exception) -> None:
    """An abort would raise through the handler, and its traceback would hold on to the message."""
    code, details = status_of(error)
    context.set_code(code)
    context.set_details(details)


def grpcio_server(methods: Methods, settings: Settings, security: Security) -> grpc.aio.Server:
    options = {
        "grpc.so_reuseport": int(settings.workers > 1),
        "grpc.max_receive_message_length": settings.max_message_bytes,
        "grpc.enable_channelz": 0,
        "grpc.http2.max_frame_size": 4 << 20,
        # A caller sends only this much until its call is admitted, so a refusal is cheap.
        "grpc.http2.lookahead_bytes": 128 << 10,
        "grpc.http2.bdp_probe": 0,
        "grpc.server.max_pending_requests": settings.max_unread,
        "grpc.server.max_pending_requests_hard_limit": settings.max_unread,
        "grpc.max_connection_age_ms": 120_000,
    }
    return grpc.aio.server(handlers=[_Handlers(methods, security)], options=list(options.items()))
