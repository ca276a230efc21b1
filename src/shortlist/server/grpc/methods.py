"""The table of gRPC methods, which every transport serves.

A method works on a message's bytes. A ShortlistError that it raises becomes the call's status.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from shortlist.errors import InputError, ShortlistError
from shortlist.server.security import Access
from shortlist.server.telemetry import logs
from shortlist.wire.status import code_of

M = TypeVar("M", bound=Message)

Payload = bytes | memoryview
"""One whole message, decompressed. Its bytes never change, so arrays may point into it."""

SMALL_BYTES = 8 << 10
"""The largest message of a probe or a stream."""
_LONGEST_DETAILS = 600
"""Details travel percent-encoded in a header, and clients drop a reply whose headers pass 8 KB."""


class CallContext(Protocol):
    """What a method may know of its call besides the message."""

    @property
    def deadline(self) -> float | None:
        """On the clock of `time.monotonic`."""

    def headers(self) -> Iterable[tuple[str, str]]: ...


@dataclass(frozen=True, slots=True)
class Unary:
    """A method with one request and one reply."""

    answer: Callable[[Payload, CallContext], Coroutine[Any, Any, bytes]]
    access: Access = "write"
    """The token that it needs: a full one unless it says otherwise."""
    probe: bool = False
    """It is cheap and takes only a small message, so it is answered even under overload."""
    eager: bool = False
    """It starts outside any task, and gets one only if it has to wait. Until then it must not use
    `asyncio.timeout` or `asyncio.wait_for`."""


@dataclass(frozen=True, slots=True)
class Streaming:
    """A method with streams of small messages. Like a probe, it is answered under overload."""

    answer: Callable[[AsyncIterator[Payload]], AsyncIterator[bytes]]
    access: Access = "write"


Methods = Mapping[str, Unary | Streaming]
"""By path, as in /shortlist.v1.Ranker/Score."""


def service(name: str, **methods: Unary | Streaming) -> Methods:
    return {f"/{name}/{method}": how for method, how in methods.items()}


def service_names(methods: Methods) -> list[str]:
    return list(dict.fromkeys(path.split("/")[1] for path in methods))


def parse(shape: type[M], data: Payload) -> M:
    try:
        return shape.FromString(bytes(data))
    except DecodeError:
        name = shape.DESCRIPTOR.full_name
        raise InputError(f"expected a {name}, found bytes that are not one") from None


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """A fault's own words go only to the log."""
    if isinstance(error, ShortlistError):
        return code_of(error), str(error)[:_LONGEST_DETAILS].encode(errors="replace").decode()
    try:
        raise error
    except Exception:
        logs.fault("call_failed")
    return StatusCode.INTERNAL, "internal error; see the server's log"
