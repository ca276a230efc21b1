"""Where requests go. The generator knows only bytes out and bytes back."""

import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

import grpc

from shortlist.client.connection import Connection
from shortlist.errors import InputError
from shortlist.loadtest.channel import Channel
from shortlist.loadtest.channel import Failure as Failure

Send = Callable[[bytes, float], Awaitable[bytes]]
"""Takes a message and a timeout in seconds. Returns the reply or raises `Failure`."""


_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|(?!unix:)([^:/]+)):(\d+)")


class Target(Protocol):
    """It is pickled to reach the generator processes."""

    def connect(self) -> AbstractAsyncContextManager[Send]:
        """One connection of its own."""


@dataclass(frozen=True)
class GrpcTarget:
    connection: Connection
    method: str
    """Any unary method, as `/package.Service/Method`."""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        connection = self.connection
        if not (found := _HOST_AND_PORT.fullmatch(connection.address)):
            # Such as dns:///name:port, which grpcio resolves.
            async with GrpcioTarget(connection, self.method).connect() as send:
                yield send
            return
        tls = _tls_context(connection)
        headers = [
            (":method", "POST"),
            (":scheme", "https" if tls else "http"),
            (":path", self.method),
            (":authority", connection.address),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            *(connection.metadata or ()),
        ]
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        channel = Channel(found[1] or found[2], int(found[3]), tls, encoded)
        try:
            yield channel
        finally:
            channel.close()


def _tls_context(connection: Connection) -> ssl.SSLContext | None:
    if not (connection.tls or connection.ca or connection.cert):
        return None
    try:
        context = ssl.create_default_context(cafile=connection.ca and str(connection.ca))
        if connection.cert:
            context.load_cert_chain(connection.cert, connection.key, password=b"")
    except OSError as error:
        raise InputError(f"cannot use the certificates or the key: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Accept what grpcio's clients accept.
    context.set_alpn_protocols(["h2"])
    return context


@dataclass(frozen=True)
class GrpcioTarget:
    """The same through grpcio, as Python callers send it. It costs the generator much more."""

    connection: Connection
    method: str

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        async with self.connection.open(grpc.aio) as channel:
            call, metadata = channel.unary_unary(self.method), self.connection.metadata

            async def send(message: bytes, timeout: float) -> bytes:
                try:
                    reply: bytes = await call(message, timeout=timeout, metadata=metadata)
                except grpc.aio.AioRpcError as error:
                    raise Failure(error.code().name, error.details() or "") from None
                return reply

            yield send
