"""Takes the server's ports before anything is loaded, and keeps other servers off them."""

import fcntl
import os
import resource
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from shortlist.errors import InputError
from shortlist.server.settings import Settings

_HIGH_DESCRIPTOR, _SPARE = 1 << 16, 8


@dataclass(frozen=True)
class Ports:
    """Bound, and not yet listening."""

    grpc: socket.socket
    """gRPC makes its own socket. This one only holds the port."""
    http: socket.socket

    @classmethod
    def take(cls, settings: Settings) -> "Ports":
        if settings.port and settings.port == settings.http_port:
            raise InputError(f"--port and --http-port are both {settings.port}; change one")
        grpc = _bind(settings.host, settings.port, "--port")
        if settings.workers > 1:
            # Only now: had it been set for the bind, a port in use would be shared in silence.
            grpc.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return cls(grpc, _bind(settings.host, settings.http_port, "--http-port"))


def address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def closed_first(port: int) -> Iterator[None]:
    """If the process is killed in this block, gRPC's listener closes before its connections do.

    Otherwise a caller can reconnect to the dying listener, and then backs off and fails its calls.
    Linux releases the highest descriptors first, so this holds a very high copy.
    """
    high = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _HIGH_DESCRIPTOR) - _SPARE
    with ExitStack() as stack:
        for found in psutil.Process().net_connections("tcp") if sys.platform == "linux" else ():
            if found.status == psutil.CONN_LISTEN and found.laddr[1] == port:
                stack.callback(os.close, fcntl.fcntl(found.fd, fcntl.F_DUPFD_CLOEXEC, high))
        yield


def _bind(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    place = host.strip("[]"), port
    try:
        bound = socket.socket(family)
        try:
            # Without SO_REUSEADDR, this also shuts out a server that is starting at the same time.
            bound.bind(place)
        except OSError:
            # Connections of a server that has just stopped may still be closing.
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(place)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error.strerror}; change {flag} or --host"
        ) from None
    return bound
