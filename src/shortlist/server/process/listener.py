"""Accepts connections on both ports, within one limit, and drops those that stall."""

import asyncio
import random
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from shortlist.monitoring import CounterMetric, GaugeMetric
from shortlist.server.admission.gate import Gate
from shortlist.server.admission.tickets import Sender
from shortlist.server.settings import Settings

_FIRST_REQUEST_SECONDS = 10.0
_EVICTABLE_SECONDS = 1.0
_SWEEP_SECONDS = 0.5
_ACCEPTS_AT_ONCE = 32
_FILES_SHARE = 0.75
"""Of the process's limit on open files. Models, stores and logs need the rest."""

_OPEN = GaugeMetric("connections", "Open connections, on both ports.")
_DROPPED = CounterMetric("dropped_connections", "Connections that the server cut off.", "reason")


class Peer(Sender):
    """One connection, from the moment that it is accepted."""

    def __init__(self, peers: set["Peer"], longest_age: float) -> None:
        self._peers = peers
        self.plain_socket: socket.socket | None = None
        """Unless it speaks TLS."""
        self.active_at = monotonic()
        self.renew_at = self.active_at + longest_age * random.uniform(0.9, 1.1)
        self.greeted = False
        """Whether it has sent a request's headers, or HTTP/2's opening."""
        self.transport: asyncio.Transport | None = None
        self.opening: asyncio.Task[None] | None = None
        self.on_sweep: Callable[[float], None] | None = None
        """Called about twice a second, with the time."""
        self.unsent, self.unsent_since = 0, 0.0
        peers.add(self)
        _OPEN.set(len(peers))

    def closed(self) -> None:
        self._peers.discard(self)
        self.transport = self.on_sweep = None
        _OPEN.set(len(self._peers))

    def drop(self, reason: str) -> None:
        _DROPPED.add(1, reason)
        if self.transport is not None:
            self.transport.abort()
        elif self.opening is not None:
            self.opening.cancel()
        self.closed()


MakeProtocol = Callable[[Peer], asyncio.BaseProtocol]
"""The protocol sets `peer.transport`, and calls `peer.closed()` when its connection is lost."""


class Listener:
    """Make and call it on the event loop."""

    def __init__(self, settings: Settings, gate: Gate) -> None:
        self._settings, self._gate, self._loop = settings, gate, asyncio.get_running_loop()
        self._unsent = 0
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = settings.max_connections
        if files != resource.RLIM_INFINITY:
            self._most = min(self._most, int(files * _FILES_SHARE))
        self._peers: set[Peer] = set()
        self._sockets: list[socket.socket] = []
        self._sweep()
        for reason in "silent", "not_reading", "limit":
            _DROPPED.add(0, reason)

    def listen(
        self,
        bound: socket.socket,
        make: MakeProtocol,
        tls: Callable[[], ssl.SSLContext | None],
        *,
        spread: bool = False,
    ) -> None:
        """All workers share the socket. With `spread`, chance and not speed picks among them."""
        chance = 1 / self._settings.workers if spread else 1

        def watch() -> None:
            if bound in self._sockets:
                self._loop.add_reader(bound.fileno(), accept)

        def rest(seconds: float) -> None:
            self._loop.remove_reader(bound.fileno())
            self._loop.call_later(seconds, watch)

        def accept() -> None:
            for _ in range(_ACCEPTS_AT_ONCE):
                if random.random() >= chance:
                    return rest(0.001)
                try:
                    self._open(bound.accept()[0], make, tls())
                except (BlockingIOError, ConnectionAbortedError):
                    break
                except OSError:  # Out of files or memory.
                    self._evict()
                    return rest(0.05)
            return None

        bound.setblocking(False)
        bound.listen(4096)
        self._sockets.append(bound)
        watch()

    def stop(self) -> None:
        """Close the ports. Open connections go on."""
        while self._sockets:
            self._loop.remove_reader(self._sockets[-1].fileno())
            self._sockets.pop().close()

    def _open(self, sock: socket.socket, make: MakeProtocol, tls: ssl.SSLContext | None) -> None:
        if len(self._peers) >= self._most and not self._evict():
            _DROPPED.add(1, "limit")
            sock.close()
            return
        peer = Peer(self._peers, self._settings.max_connection_age)
        peer.plain_socket = None if tls else sock

        async def connect() -> None:
            with suppress(OSError):  # Such as a failed TLS handshake.
                await self._loop.connect_accepted_socket(
                    lambda: make(peer), sock, ssl=tls, ssl_shutdown_timeout=2 if tls else None
                )

        def connected(_: object) -> None:
            peer.opening = None
            if peer.transport is None:
                peer.closed()

        peer.opening = asyncio.create_task(connect())
        peer.opening.add_done_callback(connected)

    def _evict(self) -> bool:
        """Make room, at the cost of a connection that never spoke, or has long been quiet."""
        peer = min(self._peers, key=lambda peer: (peer.greeted, peer.active_at), default=None)
        if peer is None or (peer.greeted and peer.active_at > monotonic() - _EVICTABLE_SECONDS):
            return False
        peer.drop("limit")
        return True

    def _sweep(self) -> None:
        self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        now, timeout = monotonic(), self._settings.peer_timeout
        silent_since = now - min(timeout, _FIRST_REQUEST_SECONDS)
        for peer in list(self._peers):
            unsent = peer.transport.get_write_buffer_size() if peer.transport else 0
            if not unsent or unsent != peer.unsent:
                peer.unsent, peer.unsent_since = unsent, now
            if not peer.greeted and peer.active_at < silent_since:
                peer.drop("silent")
            elif peer.unsent_since < now - timeout:
                peer.drop("not_reading")
            elif peer.on_sweep is not None:
                peer.on_sweep(now)
        earlier, self._unsent = self._unsent, sum(peer.unsent for peer in self._peers)
        self._gate.count_bytes(self._unsent - earlier)
