"""Serves the table of methods through grpcio's own server, as a reference for the other transport.

Calls wait inside grpcio before they can be admitted, and it decompresses them before they can be
measured, so it neither holds its goodput nor keeps to the byte budget under overload.
"""

import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc
import grpc.aio

from shortlist.errors import InputError, OverloadedError, ShortlistError
from shortlist.server.admission.gate import OVERLOADED
from shortlist.server.admission.inflating import check_size
from shortlist.server.admission.tickets import Sender
from shortlist.server.admission.timed import Timed
from shortlist.server.core import Core
from shortlist.server.grpc.methods import SMALL_BYTES, Methods, Streaming, Unary, status_of
from shortlist.server.process.listener import Listener
from shortlist.server.process.ports import Ports, address
from shortlist.server.security import Access, Security
from shortlist.server.settings import Settings


class _Context:
    def __init__(self, context: Any) -> None:
        self._context, left = context, context.time_remaining()
        self.deadline: float | None = None if left is None else time.monotonic() + left

    def headers(self) -> Iterable[tuple[str, str]]:
        return tuple(self._context.invocation_metadata())


class GrpcioTransport(grpc.GenericRpcHandler):
    def __init__(self, methods: Methods, core: Core, security: Security) -> None:
        self._core, self._security = core, security
        self._handlers = {
            path: self._unary(method) if isinstance(method, Unary) else self._streaming(method)
            for path, method in methods.items()
        }
        self._server = grpc.aio.server(handlers=[self], options=_options(core.settings))

    async def start(self, ports: Ports, _: Listener) -> None:
        target, credentials = address(ports.grpc), self._security.grpc_credentials()
        ports.grpc.close()
        try:
            if credentials is None:
                self._server.add_insecure_port(target)
            else:
                self._server.add_secure_port(target, credentials)
        except RuntimeError:
            raise InputError(f"cannot listen on {target}; choose another with --port") from None
        await self._server.start()

    async def stop(self, seconds: float) -> None:
        await self._server.stop(seconds)

    def service(self, handler_call_details: Any) -> Any:
        return self._handlers.get(handler_call_details.method)

    def _authenticate(self, context: Any, access: Access) -> None:
        if self._security.has_tokens:
            self._security.check(dict(context.invocation_metadata()).get("authorization"), access)

    def _unary(self, method: Unary) -> Any:
        core, gate = self._core, self._core.gate

        async def handle(_: object, context: Any) -> bytes:
            call, ticket = _Context(context), None
            try:
                try:
                    self._authenticate(context, method.access)
                    if not method.probe:
                        ticket = gate.admit(Sender(), time.monotonic(), call.deadline)
                        if ticket is None:
                            raise OverloadedError(OVERLOADED)
                    data = await context.read()
                    if not isinstance(data, bytes):
                        raise InputError("expected one whole message, found none")
                    if ticket is None:
                        check_size(len(data), SMALL_BYTES)
                    else:
                        gate.reserve(ticket, len(data))
                        await gate.turn(ticket)
                except ShortlistError as error:
                    core.reject(error)
                    raise
                return await Timed(method.answer(data, call), gate.spend)
            except Exception as error:
                _fail(context, error)
                return b""
            finally:
                if ticket is not None:
                    gate.release(ticket)

        # Declared as a stream, it gets control before the message is read. The wire is the same.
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


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        ("grpc.server.max_pending_requests", settings.max_unread),
        ("grpc.server.max_pending_requests_hard_limit", settings.max_unread),
        ("grpc.max_connection_age_ms", int(settings.max_connection_age * 1000)),
        ("grpc.http2.max_ping_strikes", 0),
    ]
