"""What an optional service, such as live features, gives to a worker."""

from collections.abc import Sequence
from typing import Protocol

from aiohttp import web

from shortlist.server.core import Core
from shortlist.server.grpc.methods import Methods


class Service(Protocol):
    """A service may use the core. The core never knows a service."""

    def grpc_methods(self, core: Core) -> Methods:
        """Health and reflection list them, if their .proto is in protobuf's default pool."""

    def http_routes(self) -> Sequence[web.RouteDef]:
        """A handler finds the core in `request.app[CORE]`. Mark one that writes with `@writes`."""

    async def close(self) -> None:
        """Called once the server has drained."""
