"""What all gRPC services here share: handlers on raw bytes, deadlines and errors."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from shortlist.errors import InputError, ShortlistError
from shortlist.server.telemetry import logs
from shortlist.wire.status import code_of

M = TypeVar("M", bound=Message)

_LONGEST_DETAILS = 600
"""Details travel percent-encoded in a header, and clients drop a reply whose headers pass 8 KB."""


def unary(
    answer: Callable[[bytes, Any], Awaitable[bytes]], admit: Callable[[float], None] | None = None
) -> Any:
    """A method whose refusals become status codes, and whose faults show only in the log.

    Receiving is much of a call's cost, so `admit` sees the time left before that. To get control
    so early, the method is declared as a stream, which looks the same on the wire.
    """

    async def handle(_: object, context: Any) -> bytes | None:
        try:
            if admit is not None and (left := context.time_remaining()) is not None:
                admit(left)
            data = await context.read()
            if not isinstance(data, bytes):
                raise InputError("expected a message, found none")
            return await answer(data, context)
        except ShortlistError as error:
            code, details = code_of(error), str(error)
        except Exception:
            logs.fault("call_failed")
            code, details = grpc.StatusCode.INTERNAL, "internal error; see the server's log"
        # An abort would raise through this frame, and its traceback would hold on to the message.
        context.set_code(code)
        context.set_details(details[:_LONGEST_DETAILS].encode(errors="replace").decode())
        return b""

    return grpc.stream_unary_rpc_method_handler(handle)


def service(name: str, methods: Mapping[str, Any]) -> grpc.GenericRpcHandler:
    return grpc.method_handlers_generic_handler(name, dict(methods))


def deadline_of(context: Any) -> float | None:
    """On the clock of `time.monotonic`."""
    remaining = context.time_remaining()
    return None if remaining is None else time.monotonic() + remaining


def parse(shape: type[M], data: bytes) -> M:
    try:
        return shape.FromString(data)
    except DecodeError:
        name = shape.DESCRIPTOR.full_name
        raise InputError(f"expected a {name}, found bytes that are not one") from None
