"""Where requests go. The generator knows only bytes out and bytes back."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

import grpc

from shortlist.client.connection import Connection

Send = Callable[[bytes, float], Awaitable[bytes]]
"""Takes a message and a timeout in seconds. Returns the reply or raises `Failure`."""


class Failure(Exception):
    def __init__(self, status: str, details: str) -> None:
        super().__init__(status, details)
        self.status, self.details = status, details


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
        async with self.connection.open(grpc.aio) as channel:
            call, metadata = channel.unary_unary(self.method), self.connection.metadata

            async def send(message: bytes, timeout: float) -> bytes:
                try:
                    reply: bytes = await call(message, timeout=timeout, metadata=metadata)
                except grpc.aio.AioRpcError as error:
                    raise Failure(error.code().name, error.details() or "") from None
                return reply

            yield send
