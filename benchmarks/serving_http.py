"""An HTTP/1.1 caller that is cheap enough to overload the server from one core."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from shortlist.loadtest.samples import NOT_SENT
from shortlist.loadtest.targets import Failure, Send

_LENGTH = re.compile(rb"(?i)\ncontent-length: *(\d+)")
_CONNECTIONS = 400
"""Of one pool. The generator can watch about a thousand in all."""


class _Caller(asyncio.Protocol):
    """One connection. It sends a whole request before it looks at the reply, as most clients do."""

    def connection_made(self, transport: Any) -> None:
        self.transport, self._received = transport, b""
        self._reply: asyncio.Future[tuple[int, bytes]] = asyncio.Future()

    def post(self, head: bytes, body: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._reply, self._received = asyncio.Future(), b""
        self.transport.write(head + body if len(body) < 1 << 16 else head + body[: 1 << 12])
        if len(body) >= 1 << 16:
            self.transport.write(memoryview(body)[1 << 12 :])
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if ended and length and len(body) >= int(length[1]) and not self._reply.done():
            self._reply.set_result((int(head[9:12]), body))
            if b"connection: close" in head.lower():
                self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._reply.done():
            self._reply.set_result((0, b"the connection was lost"))


@dataclass(frozen=True)
class HttpTarget:
    """A pool that opens a connection whenever none is idle, and drops one whose request expires."""

    address: str
    path: str
    headers: Mapping[str, str]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        loop, (host, port) = asyncio.get_running_loop(), self.address.rsplit(":", 1)
        lines = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST {self.path} HTTP/1.1\r\nHost: {host}\r\n{lines}Content-Length: %d\r\n\r\n"
        idle: list[_Caller] = []
        free = asyncio.Semaphore(_CONNECTIONS)

        async def send(message: bytes, timeout: float) -> bytes:
            if free.locked():
                raise Failure(NOT_SENT, "every connection is busy")
            async with free:
                return await post(message, timeout)

        async def post(message: bytes, timeout: float) -> bytes:
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            caller = (
                idle.pop() if idle else (await loop.create_connection(_Caller, host, int(port)))[1]
            )
            timer = loop.call_later(timeout, caller.transport.abort)
            status, reply = await caller.post((head % len(message)).encode(), message)
            timer.cancel()
            idle.append(caller)
            if status != 200:
                raise Failure(f"HTTP {status}" if status else "DEADLINE_EXCEEDED", reply.decode())
            return reply

        try:
            yield send
        finally:
            for caller in idle:
                caller.transport.abort()
