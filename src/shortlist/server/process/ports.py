"""Takes the server's ports before anything is loaded, and keeps other servers off them."""

import socket
from dataclasses import dataclass

from shortlist.errors import InputError
from shortlist.server.settings import Settings


@dataclass(frozen=True)
class Ports:
    """Bound, and not yet listening."""

    grpc: socket.socket
    http: socket.socket

    @classmethod
    def take(cls, settings: Settings) -> "Ports":
        if settings.port and settings.port == settings.http_port:
            raise InputError(f"--port and --http-port are both {settings.port}; change one")
        grpc = _bind(settings.host, settings.port, "--port")
        if settings.workers > 1 and settings.grpc_transport == "grpcio":
            # Each worker's grpcio binds a socket of its own. Had this been set for the bind above,
            # a port in use would be shared in silence.
            grpc.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return cls(grpc, _bind(settings.host, settings.http_port, "--http-port"))


def address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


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
